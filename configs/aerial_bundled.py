"""The recipe of the bundled model `aerial`. `launch/aerial` gathers its data.

pcjax --config=aerial_bundled --config.data.dir=FOLDER
"""

from pcjax.config import load_config


def get_config():
    config = load_config("folder_segment")
    config.data.update(ignore=(-1, 0, 1, 7, 18, 64, 65, 66, 67), block_size=18.0, thinning=0.93)
    config.train.steps, config.eval.every_epochs = 7000, 0
    return config
