"""Pointwise CNN on ObjectNN, with its ModelNet recipe. Published: 65.1% overall accuracy.

pcjax --config=objectnn_pointwise --config.data.dir=FOLDER
"""

from pcjax.config import load_config


def get_config():
    config = load_config("modelnet_pointwise")
    config.data.name = "objectnn"
    return config
