"""PointNet on S3DIS, with the original recipe. Published: 47.6 mIoU over six folds.

pcjax --config=s3dis_pointnet --config.data.dir=FOLDER
"""

from pcjax.config import base_config


def get_config():
    config = base_config("s3dis", "pointnet_segment")
    config.augment.update(rotate=False, jitter=0.0)
    # The rate halves every 300,000 blocks, of 50 epochs on about 20,000.
    config.optimizer.update(stage_fraction=0.3, stage_factor=0.5)
    config.train.update(batch_size=24, epochs=50)
    config.eval.blocks = True
    return config
