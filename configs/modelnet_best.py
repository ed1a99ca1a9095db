"""The pyramid with center loss: the most accurate network on ModelNet40. See docs/results.md.

pcjax --config=modelnet_best
"""

from pcjax.config import base_config


def get_config():
    config = base_config("modelnet40", "pyramid")
    config.data.z_up = True
    config.augment.update(rotate=False, scale=(0.8, 1.25), shift=0.1, jitter=0.0)
    config.loss.update(center_weight=0.0005, label_smoothing=0.2)
    config.optimizer.update(name="adamw", learning_rate=4e-3, weight_decay=0.05)
    config.optimizer.update(schedule="cosine", warmup_fraction=0.02)
    config.train.update(epochs=40, norm_decay=0.9)
    config.eval.every_epochs = 0
    return config
