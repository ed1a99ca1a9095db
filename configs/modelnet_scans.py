"""`modelnet_best`, fine-tuned for any heading and for the defects of scans.

pcjax --config=modelnet_best
pcjax --config=modelnet_scans
"""

from pcjax.config import load_config


def get_config():
    config = load_config("modelnet_best")
    config.data.update(align=True, sampling="even", validation_fraction=0.05)
    config.model.update(dropout=0.2, quarter_turns=True)
    config.augment.update(scan=0.36, symmetries=True, scale=(0.85, 1.18), shift=0.03)
    config.augment.extra = {"decoys": {"name": "decoys", "count": 2}}
    config.loss.extra = {"doubt": {"name": "doubt"}}
    config.train.update(init_from="runs/modelnet_best", epochs=140, batch_size=64)
    return config
