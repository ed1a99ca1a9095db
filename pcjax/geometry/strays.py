"""Points that are not part of an object: fillers for missing returns, and far strays.

A network scales each object by its farthest point, so one stray would shrink all the rest.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

STRAY_SHARE = 0.05  # More points than this, however far out, are a part of the object.
LEAST_GAP = 0.3  # between a stray and the rest, in radii of the rest
GAP_IN_SPACINGS = 6  # A sparse cloud has wide gaps of its own: about 1 / sqrt(points) radii.
FILLER_SHARE, FILLER_REPEATS = 0.01, 10
SPIKE_GAP, SPIKE_FACE_SHARE = 3.0, 0.02


def position_keys(points: Float[np.ndarray, "points 3"]) -> Float[np.ndarray, " points"]:
    """A number for each position, which sorts far faster than rows do."""
    return points[:, 0] + points[:, 1] * 2**-0.5 + points[:, 2] * (np.pi / 10)


def _fillers(points: np.ndarray) -> np.ndarray:
    """Repeated zeros, and any other position that is repeated far more often than the rest."""
    sums = position_keys(points)
    ordered = np.sort(sums)
    if (ordered[1:] != ordered[:-1]).all():
        return np.zeros(len(points), bool)
    _, places, counts = np.unique(sums, return_inverse=True, return_counts=True)
    most = max(FILLER_SHARE * len(points), FILLER_REPEATS * np.median(counts))
    zeros = ~points.any(1)
    return (counts[places] > most) | (zeros & (zeros.sum() > 1))


def _beyond_a_gap(points: np.ndarray, least_gap: float) -> np.ndarray:
    """The few points that a wide gap cuts off, along an axis or in distance from the middle."""
    count, axes = len(points), np.ascontiguousarray(points.T)
    few = max(int(STRAY_SHARE * count), 1)
    ordered = np.sort(axes)
    middle = ordered[:, count // 2, None]
    distances = np.sqrt(((axes - middle).clip(-1e150, 1e150) ** 2).sum(0))
    # The outermost values of each of seven measures, rising.
    tails = np.vstack([np.sort(distances), ordered, -ordered[:, ::-1]])[:, -few - 1 :]
    gap = max(least_gap, GAP_IN_SPACINGS / count**0.5) * tails[0, 0]
    wide = np.diff(tails) > gap
    if not (gap and wide.any()):
        return np.zeros(count, bool)
    limits = np.where(wide.any(1), tails[np.arange(7), wide.argmax(1)], np.inf)
    return (np.vstack([distances, axes, -axes]) > limits[:, None]).any(0)


def find_strays(points: Float[np.ndarray, "points 3"]) -> Bool[np.ndarray, " points"]:
    """The fillers and strays among finite points. Some points are always left."""
    found = _fillers(points)
    if found.all():
        return ~found
    if (~found).sum() >= 8:
        found[~found] = _beyond_a_gap(points[~found], LEAST_GAP)
    return found


def find_spikes(
    points: Float[np.ndarray, "points 3"], faces: Int[np.ndarray, "faces 3"]
) -> Bool[np.ndarray, " faces"]:
    """The few faces of a mesh that all reach out to one far position.

    A CAD model may have few corners on its largest parts, so nothing else is judged by vertices.
    """
    used = np.flatnonzero(np.bincount(faces.ravel(), minlength=len(points)))
    far = np.zeros(len(points), bool)
    far[used] = _beyond_a_gap(points[used], SPIKE_GAP)
    spikes = far[faces].any(1)
    one_position = far.any() and not np.ptp(points[far], axis=0).any()
    return spikes & (one_position and spikes.mean() <= SPIKE_FACE_SHARE)
