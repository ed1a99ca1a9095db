"""The hybrid network on blocks of your own scenes, from a folder of labelled ones.

pcjax --config=folder_hybrid --config.data.dir=FOLDER
"""

from pcjax.config import base_config


def get_config():
    config = base_config("scenes", "hybrid_segment")
    config.augment.update(scale=(0.9, 1.1), jitter=0.0)
    config.loss.update(class_weights="sqrt")
    config.optimizer.update(name="adamw", learning_rate=1e-2, weight_decay=0.05)
    config.optimizer.update(schedule="cosine", warmup_fraction=0.03)
    config.train.update(batch_size=8, epochs=None, automatic_steps=(300, 3000), norm_decay=0.95)
    config.eval.every_epochs = 25
    return config
