"""Classify your own scans or meshes, from a folder of class folders.

pcjax --config=folder_classify --config.data.dir=FOLDER
"""

from pcjax.config import base_config


def get_config():
    config = base_config("folder", "pointnet")
    config.data.num_points = 256
    config.model.transforms = False
    config.model.global_widths = (64, 128, 256)
    config.model.head_widths = (128, 64)
    config.augment.scale = (0.9, 1.1)
    config.loss.center_weight = 0.0005
    config.loss.label_smoothing = 0.1
    config.optimizer.name = "adamw"
    config.optimizer.learning_rate = 3e-3
    config.optimizer.weight_decay = 0.05
    config.optimizer.schedule = "cosine"
    config.optimizer.warmup_fraction = 0.05
    config.train.epochs = None
    config.train.norm_decay = 0.9
    return config
