"""Pointwise CNN on S3DIS, with the authors' recipe. Published: 81.5% on the blocks of Area 6.

pcjax --config=s3dis_pointwise --config.data.dir=FOLDER
"""

from pcjax.config import base_config


def get_config():
    config = base_config("s3dis", "pointwise_segment")
    config.augment.update(rotate=False, jitter=0.0)
    config.optimizer.update(name="sgd", schedule="constant")
    config.train.update(batch_size=128, epochs=200)
    config.eval.blocks = True
    return config
