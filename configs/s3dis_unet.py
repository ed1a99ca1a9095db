"""The U-Net on S3DIS, from raw rooms or a file per room.

pcjax --config=s3dis_unet --config.data.dir=FOLDER
"""

from pcjax.config import base_config, load_config


def get_config():
    config = base_config("s3dis", "unet_segment")
    recipe = load_config("folder_segment")
    parts = "augment", "loss", "optimizer", "train", "eval"
    config.update({part: recipe[part].to_dict() for part in parts})
    config.data.update(block_size=2.0, features="colors")
    config.augment.rotate = False  # These rooms are aligned with the axes.
    return config
