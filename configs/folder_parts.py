"""Label the parts of your own objects, from a folder of labelled ones.

pcjax --config=folder_parts --config.data.dir=FOLDER
"""

from pcjax.config import base_config, load_config


def get_config():
    config = base_config("parts", "hybrid_segment")
    recipe = load_config("folder_hybrid")
    parts = "augment", "loss", "optimizer", "train", "eval"
    config.update({part: recipe[part].to_dict() for part in parts})
    return config
