"""A ModelNet40 model, fine-tuned for the defects of scans. It is the bundled model's last stage.

pcjax --config=modelnet_scans --config.train.init_from=runs/modelnet40
"""

from pcjax.config import load_config


def get_config():
    config = load_config("modelnet_bundled")
    config.data.update(sampling="even", validation_fraction=0.05)
    config.augment.update(scan=0.2, thin=0.3, scale=(0.85, 1.18), shift=0.05)
    config.augment.extra = {"decoys": {"name": "decoys"}}
    config.loss.extra = {"doubt": {"name": "doubt"}}
    config.train.update(init_from="modelnet40", epochs=22, coarse_fraction=0.8, coarse_even=True)
    return config
