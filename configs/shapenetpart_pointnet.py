"""PointNet's part segmenter on ShapeNetPart, with the original recipe. Published: 83.7 mean IoU.

pcjax --config=shapenetpart_pointnet --config.data.dir=FOLDER
"""

from pcjax.config import base_config


def get_config():
    config = base_config("shapenetpart", "pointnet_parts")
    config.augment.update(rotate=False, jitter=0.0)
    config.optimizer.update(stage_fraction=337_620 / (200 * 12_137), stage_factor=0.5)
    config.train.epochs = 200
    return config
