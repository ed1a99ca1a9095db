"""The hybrid network on ScanObjectNN's hardest variant, PB_T50_RS.

pcjax --config=scanobjectnn_hybrid --config.data.dir=FOLDER
"""

from pcjax.config import base_config, load_config


def get_config():
    config = base_config("scanobjectnn", "hybrid")
    recipe = load_config("modelnet_hybrid")
    config.update(
        {part: recipe[part].to_dict() for part in ("model", "loss", "optimizer", "train")}
    )
    config.augment.update(scale=(0.9, 1.1), jitter=0.0)  # These scans have any heading.
    return config
