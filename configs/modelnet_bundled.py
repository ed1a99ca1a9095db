"""`modelnet_hybrid`, fine-tuned for any heading and for sparse clouds.

pcjax --config=modelnet_hybrid
pcjax --config=modelnet_bundled
"""

from pcjax.config import load_config


def get_config():
    config = load_config("modelnet_hybrid")
    config.data.align = True
    config.augment.update(symmetries=True, scale=(0.8, 1.25), thin=0.6)
    config.optimizer.learning_rate = 1e-3
    config.train.update(init_from="runs/modelnet_hybrid", epochs=24, coarse_fraction=0.6)
    config.eval.every_epochs = 0
    return config
