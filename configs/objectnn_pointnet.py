"""PointNet on ObjectNN. Published by Hua et al., with no settings: 65.6% overall accuracy.

pcjax --config=objectnn_pointnet --config.data.dir=FOLDER
"""

from pcjax.config import base_config


def get_config():
    config = base_config("objectnn", "pointnet")
    return config
