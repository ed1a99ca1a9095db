"""PointNet with center loss (Li et al.) on ModelNet40. Published: 89.95% overall accuracy.

pcjax --config=modelnet_center
"""

from pcjax.config import load_config


def get_config():
    config = load_config("modelnet_pointnet")
    config.loss.center_weight = 0.0005
    config.loss.center_rate = 0.3
    return config
