"""Which of a scene's points were measured, and what their shape says of its unit and up axis."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from pcjax.geometry import grid
from pcjax.io.cloud import Cloud

LEAST_POINTS, SAMPLE_POINTS, COLUMN_POINTS = 1000, 50_000, 24
NOISE_CODES = (7, 18)  # in LAS
SAME_GAP, ENCLOSED_SHARE, LEAST_COLUMNS = 0.06, 0.1, 20
OPEN_SHARE = 0.2  # of the points, which lie clear of walls and crowns even in a corridor
USUAL_STOREY = 2.8  # metres
UNITS = {"metres": 1, "feet": 0.3048, "inches": 0.0254, "centimetres": 0.01, "millimetres": 0.001}


class Frame(NamedTuple):
    """What turns a file's coordinates into those of training."""

    up: str = "z"
    across: float = 1.0
    upward: float = 1.0

    def axes(self, points: Float[np.ndarray, "points 3"], unit: float) -> list[np.ndarray]:
        """x, y and z with z up, in this unit."""
        x, y, z = points.T
        y, z, sign = (y, z, 1) if self.up == "z" else (z, y, -1)
        return [x * (self.across / unit), y * (sign * self.across / unit), z * (self.upward / unit)]


def noise(cloud: Cloud, learnt: tuple[int, ...] = ()) -> Bool[np.ndarray, " points"]:
    """The points that a LAS file marks as noise, unless that code is a class of the model."""
    if cloud.labels is None or not cloud.has_las_classes:
        return np.zeros(len(cloud.points), bool)
    return np.isin(cloud.labels, [code for code in NOISE_CODES if code not in learnt])


def measured(cloud: Cloud, learnt: tuple[int, ...] = ()) -> Bool[np.ndarray, " points"]:
    """The usable points, without noise and without missing returns stored as rows of zeros."""
    x, y, z = cloud.points.T
    zeros = (x == 0) & (y == 0) & (z == 0)
    return cloud.usable() & ~noise(cloud, learnt) & ~(zeros & (zeros.sum() > 1))


def sample(cloud: Cloud, most: int) -> Int[np.ndarray, " some"]:
    """The places of some measured points, in a random order."""
    seen = np.flatnonzero(measured(cloud))
    return np.random.default_rng(0).choice(seen, min(most, len(seen)), replace=False)


def _storey(gaps: np.ndarray, side: float) -> float:
    """The gap that many columns share. Under a canopy, each has another."""
    wide = np.sort(gaps[gaps > 2 * side])
    alike = np.searchsorted(wide, wide * (1 + SAME_GAP)) - np.arange(len(wide))
    common = np.flatnonzero(alike >= max(ENCLOSED_SHARE * len(gaps), LEAST_COLUMNS))
    return float(wide[common[-1]]) if len(common) else 0.0


def _offsets(plan: np.ndarray, z: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """How far each column's upper half lies beside its lower one, as at the edge of a roof."""
    counts = np.diff(starts, append=len(z))
    upper = (z > np.repeat(z[starts] + z[starts + counts - 1], counts) / 2)[:, None]
    high, low = (
        np.add.reduceat(plan * half, starts) / np.add.reduceat(1.0 * half, starts).clip(1)
        for half in (upper, ~upper)
    )
    return np.abs(high - low).max(1)


class Shape(NamedTuple):
    """A scene's size, from vertical columns that each hold a few dozen points of a sample."""

    spacing: float  # between points, seen from above
    depth: float  # of a typical column
    relief: float  # the depth of the tall ones
    storey: float  # from floor to ceiling; 0 if it has no ceiling

    @classmethod
    def of(cls, cloud: Cloud, frame: Frame) -> "Shape":
        """All zeros for a scene of too few points."""
        if len(some := sample(cloud, SAMPLE_POINTS)) < LEAST_POINTS:
            return cls(0, 0, 0, 0)
        x, y, z = frame.axes(cloud.points[some], 1)
        plan = np.stack([x - np.median(x), y - np.median(y)], 1)
        side = float(np.quantile(np.abs(plan), 0.95) * (4 * COLUMN_POINTS / len(z)) ** 0.5) or 1.0
        for _ in range(4):
            columns = grid.group(plan, side)[1]
            filling = np.quantile(np.bincount(columns)[columns], OPEN_SHARE)
            used, side = side, side * float(COLUMN_POINTS / filling) ** 0.5
        order = np.lexsort((z, columns))
        z, starts = z[order], np.flatnonzero(np.diff(columns[order], prepend=-1))
        ends = np.append(starts[1:], len(z)) - 1
        gaps = np.diff(z, append=z[-1])
        gaps[ends] = 0
        full = ends - starts >= filling // 4
        depth, relief = np.quantile((z[ends] - z[starts])[full], (0.5, 0.9)).tolist()
        widest = np.maximum.reduceat(gaps, starts)
        widest[_offsets(plan[order], z, starts) > used / 4] = 0
        storey = _storey(widest[full], used)
        share = len(some) / measured(cloud).sum()
        return cls(used * float(share / filling) ** 0.5, depth, relief, storey)


def nearest_unit(metres: float) -> tuple[str, float]:
    """The common unit that is closest to so many metres."""
    return min(UNITS.items(), key=lambda unit: abs(np.log(unit[1] / metres)))
