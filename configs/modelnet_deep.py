"""The deeper PointNet of Li et al. on ModelNet40. Published: 89.35% overall accuracy.

pcjax --config=modelnet_deep
"""

from pcjax.config import load_config


def get_config():
    config = load_config("modelnet_pointnet")
    config.model.local_widths = (64, 64, 64)
    return config
