"""The U-Net on S3DIS, from raw rooms or a file per room.

pcjax --config=s3dis_unet --config.data.dir=FOLDER
"""

from pcjax.config import base_config, load_config


def get_config():
    config = base_config("s3dis", "unet_segment")
    recipe = load_config("folder_segment")
    for part in ("augment", "loss", "optimizer", "train", "eval"):
        config[part] = recipe[part]
    config.data.update(block_size=2.2, crop_points=16_384, features="colors")
    # One scanner took all these rooms, and they are aligned with the axes.
    config.data.update(tint=0.05, drop_features=0.1, thinning=0.6)
    config.augment.update(scale=(0.9, 1.1), rotate=False)
    config.model.widths = (16, 32, 48, 64, 96)
    config.loss.class_weights = "sqrt"
    config.optimizer.muon_iterations = 4  # Each costs a GPU a hundred launches a step.
    config.train.automatic_steps = (4800, 30_000)
    config.eval.every_epochs = 0
    return config
