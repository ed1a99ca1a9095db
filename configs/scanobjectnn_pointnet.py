"""PointNet on ScanObjectNN's hardest variant, PB_T50_RS. Published: 68.2% overall accuracy.

pcjax --config=scanobjectnn_pointnet --config.data.dir=FOLDER
"""

from pcjax.config import base_config


def get_config():
    config = base_config("scanobjectnn", "pointnet")
    return config
