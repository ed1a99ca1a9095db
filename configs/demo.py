"""A small PointNet with center loss on synthetic shapes. It needs no data, and about a minute.

pcjax --config=demo
"""

from pcjax.config import base_config


def get_config():
    config = base_config("synthetic", "pointnet")
    config.data.num_points = 256
    config.model.transforms = False
    config.model.global_widths = (64, 128, 256)
    config.model.head_widths = (128, 64)
    config.loss.center_weight = 0.0005
    config.optimizer.learning_rate = 3e-3
    config.optimizer.schedule = "cosine"
    config.train.epochs = 10
    config.train.norm_decay = 0.9
    config.train.log_every_steps = 20
    config.eval.every_epochs = 2
    return config
