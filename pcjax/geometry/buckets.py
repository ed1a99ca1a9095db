"""A scene of any size, sorted into square buckets, and the tiles that it is worked on in.

The grid starts from the coordinates' own zero. So the place where a file was cut, and the order of
its points, change nothing. Lengths are in voxels.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from pcjax.geometry.grid import REACH
from pcjax.io.shelf import Shelf

SIDE = 64
HALO = 2  # buckets around a tile, for the ground filter
FINENESS = 1024  # steps in a voxel. On them, float32 adds a bucket's corner without rounding.
GRID_SHIFT = 0.318  # Voxel faces avoid the round numbers that scanners and walls favour.
FARTHEST = 2.0**24  # in height

type Box = Int[np.ndarray, "2 2"]  # the first bucket, and the one past the last


class Tile(NamedTuple):
    """The points of some buckets, followed by those of the halo around them."""

    table: Float[np.ndarray, "channels points"]  # xyz from the origin, then the further columns
    origin: Float[np.ndarray, " 3"]
    core: Box  # in voxels from the origin
    own: int  # points before the halo


class Buckets:
    """Points with further columns. A stored point's number counts them as they are stored."""

    def __init__(self) -> None:
        self.shelf, self.stored, self.channels, self.bottom = Shelf(), 0, 0, 0.0
        # A row for each bucket of each `add`: x, y, points, first number, place on the shelf
        self.pieces = np.zeros((0, 5), np.int64)

    def add(
        self,
        axes: Sequence[np.ndarray],
        columns: Sequence[np.ndarray],
        seen: Bool[np.ndarray, " points"],
    ) -> Int[np.ndarray, " seen"]:
        """Stores the seen points, and returns their places in the input, in the stored order."""
        places = np.flatnonzero(seen)
        if not len(places):
            return places
        chosen = slice(None) if len(places) == len(seen) else places
        x, y, z = (np.floor((values[chosen] + GRID_SHIFT) * FINENESS) + 0.5 for values in axes)
        if not self.stored:
            self.bottom = float(np.median(z[:: len(z) // 999 + 1]) // (SIDE * FINENESS) * SIDE)
        cells = [np.floor(v / (SIDE * FINENESS)).clip(-REACH, REACH) for v in (x, y)]
        across, along = ((cell - cell.min()).astype(np.int64) for cell in cells)
        keys = across * (along.max() + 1) + along
        order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")

        rows = np.empty((len(places), 3 + len(columns)), np.float32)
        for number, (values, cell) in enumerate(zip((x, y), cells, strict=True)):
            rows[:, number] = (values / FINENESS - cell * SIDE).clip(0, SIDE - 0.5 / FINENESS)
        rows[:, 2] = (z / FINENESS - self.bottom).clip(-FARTHEST, FARTHEST)
        for number, column in enumerate(columns, 3):
            rows[:, number] = column[chosen]
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        at = self.shelf.put(rows.take(order, 0)) + starts * rows[0].nbytes
        counts, buckets = np.diff(starts, append=len(rows)), (cell[order[starts]] for cell in cells)
        pieces = np.stack([*buckets, counts, self.stored + starts, at], 1).astype(np.int64)
        self.pieces = np.concatenate([self.pieces, pieces])
        self.stored, self.channels = self.stored + len(rows), rows.shape[1]
        return places[order]

    def within(self, box: Box) -> Bool[np.ndarray, " pieces"]:
        """Which pieces lie in a box."""
        return ((self.pieces[:, :2] >= box[0]) & (self.pieces[:, :2] < box[1])).all(1)

    def read(self, chosen: np.ndarray, origin: np.ndarray) -> Float[np.ndarray, "channels points"]:
        """The points of some pieces, measured from `origin`."""
        pieces = self.pieces[chosen]
        counts, ends = pieces[:, 2], pieces[:, 2].cumsum()
        rows = np.empty((counts.sum(), self.channels), np.float32)
        for end, (_, _, count, _, at) in zip(ends, pieces, strict=True):
            self.shelf.fill(rows[end - count : end], at)
        table = np.ascontiguousarray(rows.T)
        for axis in (0, 1):
            table[axis] += np.repeat((pieces[:, axis] * SIDE - origin[axis]).astype("f4"), counts)
        table[2] += np.float32(self.bottom - origin[2])
        return table

    def tile(self, box: Box, neighbors: Sequence["Buckets"] = ()) -> Tile:
        """With the halo, which the neighbours add their points to."""
        wider, core = box + np.array([[-HALO], [HALO]]), self.within(box)
        origin = np.array([*wider[0] * SIDE, self.bottom])
        order = np.concatenate([np.flatnonzero(core), np.flatnonzero(self.within(wider) & ~core)])
        tables = [self.read(order, origin)]
        tables += [
            other.read(near, origin) for other in neighbors if (near := other.within(wider)).any()
        ]
        table = np.concatenate(tables, 1) if len(tables) > 1 else tables[0]
        return Tile(table, origin, (box - wider[0]) * SIDE, int(self.pieces[core, 2].sum()))

    def boxes(self, most_points: int, widest: float, margin: float) -> Iterator[Box]:
        """Few boxes that cover the scene, each with at most so many points and so wide a side.

        Both limits include a `margin` in voxels around the box. A single bucket may exceed them.
        """
        buckets, places = np.unique(self.pieces[:, :2], axis=0, return_inverse=True)
        counts, edge = np.bincount(places, self.pieces[:, 2]), margin / SIDE

        def split(own: np.ndarray) -> Iterator[Box]:
            low, high = own.min(0), own.max(0) + 1
            shares = np.minimum(buckets + 1, high + edge) - np.maximum(buckets, low - edge)
            load = shares.clip(0).prod(1) @ counts / most_points
            sides, axis = high - low, (high - low).argmax()
            if sides[axis] == 1 or (load <= 1 and (sides[axis] + 2 * edge) * SIDE <= widest):
                yield np.stack([low, high])
                return
            # Halving again and again could leave every tile half full, with more halo to run.
            fits = np.sqrt((sides + 2 * edge).prod() / max(load, 1e-9))
            parts = max(np.ceil(sides[axis] / max(min(fits, widest / SIDE) - 2 * edge, 1)), 2)
            first = own[:, axis] < low[axis] + max(sides[axis] * (parts // 2) // parts, 1)
            yield from split(own[first])
            yield from split(own[~first])

        return split(buckets) if self.stored else iter(())
