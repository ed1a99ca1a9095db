"""`modelnet_scans`, trained further with scans that are not level: the bundled model.

pcjax --config=modelnet_best
pcjax --config=modelnet_scans
pcjax --config=modelnet_tilts
"""

from pcjax.config import load_config


def get_config():
    config = load_config("modelnet_scans")
    config.seed = 1
    config.data.split_seed = 0
    config.augment.scale = (0.9, 1.1)
    config.augment.extra = {**config.augment.extra.to_dict(), "tilt": {"name": "tilt"}}
    config.optimizer.learning_rate = 2.5e-3
    config.train.update(init_from="runs/modelnet_scans", epochs=70)
    return config
