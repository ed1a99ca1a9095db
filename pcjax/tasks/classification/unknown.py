"""Objects of none of the classes: their embeddings are unlike those of all training objects.

Likeness is the cosine to the nearest of some exemplars (Sun et al., ICML 2022). It tells such
objects apart better than the distance to a class's centre does, since a class has many looks.
"""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool, Float

EXEMPLARS, THRESHOLD, DECOYS = "exemplars", "least_likeness", "decoys"  # among a model's weights
MOST_EXEMPLARS, ROUNDS = 1024, 3
FALSE_ALARMS = 0.07  # the share of known objects that may fall below the threshold
LEARNT_ALARMS = 0.02  # the same among training objects, which are more alike than new ones

type Embeddings = Float[np.ndarray, "objects width"]


def _directions(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)


def likeness(embeddings: Embeddings, exemplars: Embeddings) -> Float[np.ndarray, " objects"]:
    """1 for an object that looks just like an exemplar."""
    return (_directions(embeddings) @ exemplars.astype(np.float32).T).max(1)


def flags(
    embeddings: Embeddings, weights: Mapping[str, np.ndarray]
) -> Bool[np.ndarray, " objects"]:
    """Whether each is unlike all exemplars, or more like a decoy than like any of them."""
    found = likeness(embeddings, weights[EXEMPLARS])
    rival = likeness(embeddings, weights[DECOYS]) if DECOYS in weights else -1
    return found < np.maximum(weights[THRESHOLD], rival)


def calibrate(
    learnt: Embeddings, held_out: Embeddings | None, decoys: Embeddings | None = None
) -> dict[str, np.ndarray]:
    """Exemplars by k-means on the sphere, and the threshold that few of `held_out` fall below.

    `learnt` must be in a random order. With no `held_out`, a quarter of it takes that place.
    """
    share = LEARNT_ALARMS if held_out is None else FALSE_ALARMS
    if held_out is None:
        held_out, learnt = learnt[::4], np.delete(learnt, slice(0, -1, 4), 0)
    directions = _directions(learnt)
    exemplars = directions[:MOST_EXEMPLARS]
    for _ in range(ROUNDS * (len(learnt) > MOST_EXEMPLARS)):
        sums = np.zeros_like(exemplars)
        np.add.at(sums, (directions @ exemplars.T).argmax(1), directions)
        exemplars = _directions(sums)
    exemplars = exemplars.astype(np.float16)
    # A new object is as likely to take any of the n + 1 places among n others.
    ranked = np.sort(likeness(held_out, exemplars))
    place = max(int(share * (len(ranked) + 1)) - 1, 0)
    found = {EXEMPLARS: exemplars, THRESHOLD: np.asarray(ranked[place] - 1e-5, np.float32)}
    return found if decoys is None else found | {DECOYS: _directions(decoys).astype(np.float16)}
