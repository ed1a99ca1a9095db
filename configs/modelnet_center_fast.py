"""The network and loss of `modelnet_center` in half an hour. It is not the paper's recipe.

pcjax --config=modelnet_center_fast
"""

from pcjax.config import load_config


def get_config():
    config = load_config("modelnet_center")
    config.augment.update(rotate=False, scale=(0.8, 1.25), shift=0.1, jitter=0.0)
    config.optimizer.update(name="adamw", learning_rate=2e-3, weight_decay=0.05)
    config.optimizer.update(schedule="cosine", warmup_fraction=0.03)
    config.train.update(epochs=44, batch_size=64, norm_decay=0.9)
    config.train.update(
        coarse_fraction=0.98, coarse_points=64, coarse_doublings=3, coarse_even=True
    )
    config.eval.every_epochs = 0
    return config
