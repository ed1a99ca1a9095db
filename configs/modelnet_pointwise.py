"""Pointwise CNN on ModelNet40, with the authors' recipe. Published: 86.1% overall accuracy.

pcjax --config=modelnet_pointwise
"""

from pcjax.config import base_config


def get_config():
    config = base_config("modelnet40", "pointwise")
    config.data.num_points = 2048
    config.optimizer.name = "sgd"
    config.optimizer.schedule = "constant"  # The authors' first decay comes after their last step.
    config.train.epochs = 200
    return config
