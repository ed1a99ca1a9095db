"""Recognising one scan in another, whatever their format, rounding, order, crop or offset."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from pcjax.geometry.strays import position_keys

LEAST_POINTS = 30  # Fewer shared points than this may be chance, unless they are all there are.
COARSEST_GRID = 0.02  # of a cloud's size; a wider gap between coordinates is shape, not rounding
GRID_SAMPLE = 100_000


class Sketch(NamedTuple):
    """Enough of a cloud to find it in another. Stacked sketches have a further first axis."""

    probes: Float[np.ndarray, "probes 3"]  # a random choice of its points
    low: Float[np.ndarray, " 3"]
    high: Float[np.ndarray, " 3"]
    form: Float[np.ndarray, " 9"]  # sides, mean and spread, free of position and scale
    step: Float[np.ndarray, ""]  # of the grid that its coordinates were rounded to
    positions: Float[np.ndarray, ""]  # the number of different ones


def sketch(points: Float[np.ndarray, "points 3"], probes: int) -> Sketch:
    """Of finite points. It has at most `probes` of them."""
    axes = np.sort(np.ascontiguousarray(points[:GRID_SAMPLE].T))
    low, high = (np.array([extreme(x) for x in points.T]) for extreme in (np.min, np.max))
    size, gaps = max((high - low).max(), 1e-30), np.diff(axes)
    step = np.sort(gaps.min(1, where=gaps > 0, initial=COARSEST_GRID * size))[1]
    largest = np.abs(axes).max()
    if largest < 1e30 and np.array_equal(axes.astype(np.float32), axes):
        step = max(step, float(np.spacing(np.float32(largest))))
    form = np.concatenate([high - low, axes.mean(1) - low, axes.std(1)]) / size
    positions = 1 + np.count_nonzero(np.diff(np.sort(position_keys(points))))
    chosen = np.random.default_rng(0).choice(len(points), min(probes, len(points)), replace=False)
    return Sketch(points[chosen], low, high, form, step + 1e-6 * size, np.asarray(positions))


def boxes_meet(first: Sketch, second: Sketch) -> bool:
    """Whether the two may share points as they lie."""
    slack = first.step + second.step
    return bool(((first.low <= second.high + slack) & (second.low <= first.high + slack)).all())


class Finder:
    """Looks for the probes of other clouds among the points of one."""

    def __init__(self, points: Float[np.ndarray, "points 3"], own: Sketch) -> None:
        from scipy.spatial import KDTree  # Slow to import.

        self._tree, self._own = KDTree(points, compact_nodes=False, balanced_tree=False), own

    def _present(self, probes: np.ndarray, tolerance: float) -> np.ndarray:
        return self._tree.query(probes, p=np.inf, distance_upper_bound=tolerance)[0] < np.inf

    def _beyond_chance(self, probes: np.ndarray, tolerance: float) -> np.ndarray:
        """The probes that are present, or none if as many would be in any cloud this dense."""
        found = self._present(probes, tolerance)
        if not len(probes) or found.mean() < 0.1:
            return probes[:0]
        aside = (probes + 4 * tolerance * axis for axis in np.eye(3)[:2])
        chance = max(self._present(moved, tolerance).mean() for moved in aside)
        clear = found.mean() - chance > 0.9 * (1 - chance) or found.mean() > 20 * chance
        return probes[found & clear]

    def shared(self, other: Sketch) -> Float[np.ndarray, "found 3"]:
        """The other cloud's probes that this one has too, in the same place."""
        own, probes = self._own, other.probes
        tolerance = float(0.505 * (own.step + other.step))
        inside = ((probes >= own.low - tolerance) & (probes <= own.high + tolerance)).all(1)
        return self._beyond_chance(probes[inside], tolerance)

    def is_moved_copy(self, other: Sketch) -> bool:
        """Whether the other cloud is this one, with another offset or unit."""
        own = self._own
        if own.positions != other.positions:
            return False
        scale = (own.high - own.low).max() / max((other.high - other.low).max(), 1e-30)
        tolerance = float(1.5 * (own.step + scale * other.step))
        found = self._beyond_chance((other.probes - other.low) * scale + own.low, tolerance)
        return len(found) >= 0.95 * len(other.probes)
