"""Voxels, and the square columns that scenes are cut into. Coordinates have z up."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

REACH = 1 << 29  # Cells are numbered from -REACH to REACH; points beyond share the outermost.
STRIPS_PER_BLOCK = 4
TOLERANCE = 2e-5  # of a block's side: a point on an edge belongs to the blocks on both sides


def cell_of(values: np.ndarray, side: float, shift: float = 0.0) -> Int[np.ndarray, "..."]:
    """The number of the cell that each value falls in. The cells start at `shift` sides."""
    return np.floor(values / np.float64(side) - shift).clip(-REACH, REACH).astype(np.int64)


def _keys(axes: Iterable[np.ndarray]) -> np.ndarray:
    """One number for each combination of cell numbers."""
    keys = np.zeros((), np.int64)
    for cells in axes:
        cells -= cells.min()
        if (int(keys.max()) + 1) * (int(cells.max()) + 1) >= 2**63:
            keys = np.unique(keys, return_inverse=True)[1]  # Their ranks always fit.
        keys = keys * (cells.max() + 1) + cells
    return keys


def group(
    points: Float[np.ndarray, "points axes"], side: float, shift: float = 0.0
) -> tuple[Int[np.ndarray, " cells"], Int[np.ndarray, " points"]]:
    """The first point of each occupied cell, and each point's place among those cells."""
    keys = _keys(cell_of(values, side, shift) for values in points.T)
    order = np.argsort(keys)
    keys = keys[order]
    starts = np.concatenate([[True], keys[1:] != keys[:-1]])
    del keys
    places = np.empty(len(points), np.min_scalar_type(-len(points) - 1))
    places[order] = np.cumsum(starts, dtype=places.dtype) - 1
    return np.minimum.reduceat(order, np.flatnonzero(starts)), places


def count_cells(points: Float[np.ndarray, "points axes"], side: float) -> int:
    """How many cells the points occupy."""
    keys = np.sort(_keys(cell_of(values, side) for values in points.T))
    return 1 + int(np.count_nonzero(keys[1:] != keys[:-1]))


def _strip_keys(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return x * (4 * REACH) + y


class Columns(NamedTuple):
    """Finds the points of any block, in time that does not depend on the size of the scene."""

    points: Float[np.ndarray, "points channels"]  # sorted by their keys
    keys: Int[np.ndarray, " points"]
    size: float

    @staticmethod
    def keys_of(points: np.ndarray, size: float) -> Int[np.ndarray, " points"]:
        """What to sort the points by, for blocks of this side."""
        return _strip_keys(*(cell_of(points[:, axis], size / STRIPS_PER_BLOCK) for axis in (0, 1)))

    def members(self, corner: Float[np.ndarray, " 2"]) -> Int[np.ndarray, " members"]:
        """The points of the block with this low corner."""
        low, high = corner - TOLERANCE * self.size, corner + (1 + TOLERANCE) * self.size
        (x0, y0), (x1, y1) = cell_of(np.stack([low, high]), self.size / STRIPS_PER_BLOCK)
        strips = np.arange(x0, x1 + 1)
        starts, ends = (np.searchsorted(self.keys, _strip_keys(strips, y)) for y in (y0, y1 + 1))
        near = np.concatenate(list(map(np.arange, starts, ends)))
        x, y = self.points[near, 0], self.points[near, 1]
        return near[(x >= low[0]) & (x <= high[0]) & (y >= low[1]) & (y <= high[1])]


def training_corners(
    points: np.ndarray, extent: np.ndarray, size: float
) -> Float[np.ndarray, "blocks 2"]:
    """PointNet's blocks: half a side apart, from the scene's low corner until they cover it."""
    stride = size / 2
    last = np.ceil(np.maximum(extent[:2] - size, 0) / stride - TOLERANCE)
    occupied = cell_of(points[group(points[:, :2], stride)[0], :2], stride)
    corners = np.concatenate([occupied - step for step in ((0, 0), (0, 1), (1, 0), (1, 1))])
    return np.unique(corners.clip(0, last), axis=0) * stride


def covering_corners(
    points: np.ndarray, extent: np.ndarray, size: float, overlap: int
) -> Float[np.ndarray, "blocks 2"]:
    """`overlap` staggered tilings, each of which covers every point.

    A block that would jut out of the scene is pushed in, so that it sees as much as the others.
    """
    found = []
    for shift in np.arange(overlap) / overlap:
        axes = []
        for values, side in zip(points.T[:2], extent, strict=False):
            inside = (values >= 0) & (values <= side + TOLERANCE * size / 2)
            axes.append(2 * cell_of(values, size, shift) + inside)
        firsts = np.unique(_keys(axis.copy() for axis in axes), return_index=True)[1]
        cells, inside = np.divmod(np.stack([axis[firsts] for axis in axes], 1), 2)
        corners = (cells + shift) * size
        found.append(np.where(inside, corners.clip(0, np.maximum(extent[:2] - size, 0)), corners))
    return np.unique(np.concatenate(found), axis=0)
