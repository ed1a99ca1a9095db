"""The network and loss of `modelnet_pointwise` in half an hour. It is not the paper's recipe.

pcjax --config=modelnet_pointwise_fast
"""

from pcjax.config import load_config


def get_config():
    config = load_config("modelnet_pointwise")
    config.data.num_points = 1024
    config.model.cell_sizes = (0.14,)  # Twice the area holds as many points as the paper's cell.
    config.augment.update(rotate=False, scale=(0.85, 1.18), shift=0.02, jitter=0.0)
    config.optimizer.update(name="muon", learning_rate=1e-2, adam_share=0.15, muon_iterations=4)
    config.optimizer.update(weight_decay=0.05, schedule="cosine", warmup_fraction=0.02)
    config.train.update(epochs=36, tied_runs=32, coarse_fraction=0.9, coarse_even=True)
    config.train.update(coarse_points=256, coarse_doublings=1)
    config.eval.every_epochs = 0
    return config
