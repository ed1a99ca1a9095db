"""Label each point of your own scenes with the U-Net, from a folder of labelled ones.

pcjax --config=folder_segment --config.data.dir=FOLDER
"""

from pcjax.config import base_config


def get_config():
    config = base_config("scenes", "unet_segment")
    config.augment.update(scale=(0.8, 1.25), symmetries=True, shift=0.4, jitter=0.0)
    config.loss.extra = {"iou": {"name": "soft_iou", "weight": 1.0}}
    config.optimizer.update(name="muon", learning_rate=2e-2, weight_decay=0.05, clip_norm=1.0)
    config.optimizer.update(schedule="cosine", warmup_fraction=0.03)
    config.train.update(batch_size=4, epochs=None, automatic_steps=(3200, 12_000))
    config.eval.every_epochs = 100
    return config
