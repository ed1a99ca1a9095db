"""A pyramid of voxel grids, and pointwise convolution with one point to a cell.

With one point in each cell, a cell's mean is that point, so the convolution is a gather and a
matrix product. The grids are built from the coarsest down, as an octree, with no sort or search.
All clouds of a batch share each level's table, whose last row is always spare: it stands for an
empty cell.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from pcjax.ops.rows import Count, fold_rows, take, take_rows, whole_turns

SPAN = 1024  # The grid wraps around after so many of its finest cells.
SHRINKING = 2.4  # Each level has room for this many times fewer rows. Surfaces lose 4, trees 2.5.
STEPS = np.array([*itertools.product((-1, 0, 1), repeat=3)], np.int32)[:, ::-1]  # x runs fastest
OCTANTS = np.array([*itertools.product((0, 1), repeat=3)], np.int32)[:, ::-1]
# Seen from each octant, which of its parent's neighbours each neighbour lies in, and where in it.
_REACHED = OCTANTS[:, None] + STEPS[None]
AROUND_PARENT = ((_REACHED // 2 + 1) @ (1, 3, 9)).astype(np.int32)
WITHIN_PARENT = ((_REACHED % 2) @ (1, 2, 4)).astype(np.int32)


class Level(NamedTuple):
    """The occupied cells of one grid, a row for each."""

    rows: Count  # in use
    neighbors: Int[Array, "capacity 27"]
    children: Int[Array, "capacity 8"] | None  # rows of the next finer level
    parents: Int[Array, " capacity"] | None  # rows of the next coarser level


class Pyramid(NamedTuple):
    """The levels, from the finest on. They are wrong if `needed` is above the capacity."""

    levels: tuple[Level, ...]
    row_of: Int[Array, " points"]  # in the finest level, for all clouds one after another
    needed: Count


def _number(slots: Array, real: Array, total: int, capacity: int) -> tuple[Array, Array, Count]:
    """Gives the occupied slots rows in their order: each slot's row, each row's slot, how many."""
    occupied = jnp.zeros(total, jnp.int32).at[jnp.where(real, slots, total)].set(1, mode="drop")
    counts = jnp.cumsum(occupied, dtype=jnp.int32)
    rows = jnp.where(occupied > 0, jnp.minimum(counts, capacity) - 1, capacity - 1)
    places = jnp.where(rows < capacity - 1, rows, capacity)
    slot_of = (
        jnp.zeros(capacity, jnp.int32)
        .at[places]
        .set(jnp.arange(total, dtype=jnp.int32), mode="drop")
    )
    return rows, slot_of, counts[-1]


def _finer_neighbors(coarse: Array, children: Array, slot_of: Array, count: Count) -> Array:
    def turn(_: None, slots: Array, __: Callable) -> tuple[None, Array]:
        around, within = (take(jnp.asarray(x), slots & 7) for x in (AROUND_PARENT, WITHIN_PARENT))
        uncles = take(coarse.ravel(), 27 * (slots >> 3)[:, None] + around)
        return None, take(children, 8 * uncles + within)

    return fold_rows(turn, count, None, slot_of)[1]


def voxel_pyramid(
    cells: Int[Array, "batch points 3"],
    levels: int,
    mask: Bool[Array, "batch points"] | None = None,
    capacity: int | None = None,
) -> Pyramid:
    """The cells that the points occupy, in `levels` grids that each halve the one before.

    `cells` is `floor(points / cell_size)`. `capacity` is the room in the finest level; without
    one, every level has room for all points.
    """
    clouds, points, _ = cells.shape
    real = jnp.ones(clouds * points, bool) if mask is None else jnp.ravel(mask)
    x, y, z = (cells[..., axis].ravel() for axis in range(3))
    sizes = [
        whole_turns(1 + min(int(capacity / SHRINKING**n) + 1 if capacity else len(x), len(x)))
        for n in range(levels)
    ]

    top = levels - 1
    bits = (SPAN >> top).bit_length() - 1

    def slot(cloud: Array, x: Array, y: Array, z: Array) -> Array:
        return functools.reduce(lambda a, b: a << bits | b & (1 << bits) - 1, (x, y, z), cloud)

    cloud = jnp.repeat(jnp.arange(clouds, dtype=jnp.int32), points)
    slots = slot(cloud, x >> top, y >> top, z >> top)
    rows, slot_of, count = _number(slots, real, clouds << 3 * bits, sizes[top])
    corner = [slot_of[:, None] >> shift * bits for shift in (3, 2, 1, 0)]
    neighbors = take(rows, slot(corner[0], *(corner[1 + n] + STEPS[None, :, n] for n in range(3))))

    found, needed = [], [count * SHRINKING**top]
    level = Level(jnp.minimum(count, sizes[top] - 1), neighbors, None, None)
    for n in reversed(range(top)):
        parents = take(rows, slots)
        real &= parents < sizes[n + 1] - 1  # Points that found no room must not fill the spare row.
        slots = 8 * parents + (x >> n & 1) + 2 * (y >> n & 1) + 4 * (z >> n & 1)
        rows, slot_of, count = _number(slots, real, 8 * sizes[n + 1], sizes[n])
        found.append(level._replace(children=rows.reshape(-1, 8)))
        needed.append(count * SHRINKING**n)
        count = jnp.minimum(count, sizes[n] - 1)
        level = Level(
            count, _finer_neighbors(level.neighbors, rows, slot_of, count), None, slot_of >> 3
        )
    row_of = jnp.where(real, take(rows, slots), sizes[0] - 1)
    return Pyramid(
        (level, *found[::-1]), row_of, jnp.ceil(jnp.stack(needed).max()).astype(jnp.int32)
    )


def voxel_means(
    values: Float[Array, "points channels"], pyramid: Pyramid
) -> Float[Array, "capacity channels"]:
    """The mean of the points in each of the finest cells."""
    level, channels = pyramid.levels[0], values.shape[1]
    # A CPU scatters rows fastest if their width is a multiple of four.
    counted = jnp.pad(values, ((0, 0), (0, 4 - channels % 4)), constant_values=1)
    sums = jnp.zeros((len(level.neighbors), counted.shape[1]), values.dtype)
    sums = sums.at[pyramid.row_of].add(counted, mode="promise_in_bounds").at[-1].set(0)
    return sums[:, :channels] / jnp.maximum(sums[:, -1:], 1)


@jax.custom_vjp
def voxel_conv(
    features: Float[Array, "capacity inputs"],
    kernel: Float[Array, "3 3 3 inputs outputs"],
    level: Level,
) -> Float[Array, "capacity outputs"]:
    """`pointwise_conv` on a level's cells. The last row of `features` must be zero."""
    flat = kernel.reshape(-1, kernel.shape[-1])

    def turn(_: None, neighbors: Array, __: Callable) -> tuple[None, Array]:
        return None, take_rows(features, neighbors).reshape(len(neighbors), -1) @ flat

    return fold_rows(turn, level.rows, None, level.neighbors, features)[1]


def _backward(saved: tuple[Array, Array, Level], cotangent: Array) -> tuple[Array, Array, None]:
    """i has j in cell k exactly when j has i in cell 26 - k, so one gather gives both gradients."""
    features, kernel, level = saved
    inputs, cotangent = features.shape[1], cotangent.at[-1].set(0)
    mirrored = kernel.reshape(27, inputs, -1)[::-1].mT.reshape(-1, inputs)

    def turn(total: Array, rows: tuple[Array, Array], keep: Callable) -> tuple[Array, Array]:
        neighbors, own = rows
        gathered = take_rows(cotangent, neighbors).reshape(len(neighbors), -1)
        return total + keep(own).T @ gathered, gathered @ mirrored

    total, back = fold_rows(
        turn, level.rows, jnp.zeros_like(mirrored.T), (level.neighbors, features)
    )
    return back, total.reshape(inputs, 27, -1)[:, ::-1].swapaxes(0, 1).reshape(kernel.shape), None


voxel_conv.defvjp(lambda *inputs: (voxel_conv(*inputs), inputs), _backward)
