"""PointNet on ModelNet40, with the original recipe. Published: 89.2% overall accuracy.

pcjax --config=modelnet_pointnet
"""

from pcjax.config import base_config


def get_config():
    return base_config("modelnet40", "pointnet")
