"""The hybrid network on S3DIS, from raw rooms or a file per room.

pcjax --config=s3dis_hybrid --config.data.dir=FOLDER
"""

from pcjax.config import base_config, load_config


def get_config():
    config = base_config("s3dis", "hybrid_segment")
    recipe = load_config("folder_hybrid")
    config.update(
        {part: recipe[part].to_dict() for part in ("augment", "loss", "optimizer", "train")}
    )
    config.data.update(block_size=2.0, features="colors", wander=True)
    config.augment.update(rotate=False, symmetries=True)  # These rooms are aligned with the axes.
    config.train.epochs = 100
    config.eval.every_epochs = 25
    return config
