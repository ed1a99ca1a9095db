"""The shapes that a run's augmentation leaves with no label, as the trained network sees them."""

import itertools

import jax
import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from pcjax.datasets.augment import augment
from pcjax.datasets.batch import Batch, Examples, training_batch
from pcjax.tasks.forward import Forward

MOST_DECOYS = 256


def embed_decoys(
    forward: Forward, train: Examples, config: ConfigDict
) -> Float[np.ndarray, "decoys width"] | None:
    """None if the first batch has no such shape."""
    if not config.augment.extra:
        return None
    change = jax.jit(lambda key, x: augment(key, x, config.augment, forward.preprocessing))

    def decoys_at(step: int) -> Batch:
        batch = training_batch(train, config.seed, step, config.train.batch_size)
        batch = jax.device_get(change(jax.random.key(step), batch))
        return jax.tree.map(lambda x: x[batch.labels < 0], batch)

    if not (each := len(decoys_at(0).ids)):
        return None
    steps = range(min(-(-MOST_DECOYS // each), len(train)))
    decoys = jax.tree.map(lambda *parts: np.concatenate(parts), *map(decoys_at, steps))
    size = forward.batch_size()
    parts = map(np.array, itertools.batched(range(len(decoys.ids)), size))
    work = ((None, jax.tree.map(lambda x, part=part: x[part], decoys)) for part in parts)
    return np.concatenate([output.embedding for _, output in forward.stream(work, size)])
