"""Pointwise CNN on SceneNN, with the authors' recipe and their split of 56 and 20 scenes.

pcjax --config=scenenn_pointwise --config.data.dir=FOLDER
"""

from pcjax.config import base_config, load_config


def get_config():
    config = base_config("scenenn", "pointwise_segment")
    recipe = load_config("s3dis_pointwise")
    config.update({part: recipe[part].to_dict() for part in ("augment", "optimizer", "train")})
    return config
