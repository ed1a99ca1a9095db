"""The lowest few of many values, for many queries at once.

A CPU's `top_k` takes one query at a time and mispredicts its branches. A sorting network (Batcher,
1968) makes the same comparisons for every query, so they fill the vector registers.
"""

import functools
from collections.abc import Callable, Iterable

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from pcjax.ops import looping

GROUP = 8


def _exchange(rows: Array, partners: Array, lower: np.ndarray | bool) -> Array:
    """Of each row and its partner, the one with the lower value, or else the higher."""
    swap = jnp.where(lower, partners[0] < rows[0], partners[0] > rows[0])
    # With no barrier, XLA would compute each stage again for both of its readers.
    return lax.optimization_barrier(jnp.where(swap[None], partners, rows))


def _merge(rows: Array, length: int, mirrored: bool) -> Array:
    """Sorts each run of `length` rows, which is bitonic, or if `mirrored` has sorted halves."""
    shape = rows.shape
    while length > 1:
        runs = rows.reshape(2, -1, 2, length // 2, shape[2] * shape[3])
        partners = jnp.flip(runs, (2, 3) if mirrored else 2)
        rows = _exchange(runs, partners, np.arange(2).reshape(1, 2, 1, 1) == 0)
        length, mirrored = length // 2, False
    return rows.reshape(shape)


def _sorted_front(values: Array, size: int) -> tuple[Array, Array]:
    """Sorts lists of `size` candidates, and then keeps the better half of two lists at a time."""
    values = lax.optimization_barrier(lax.optimization_barrier(values).T)
    places = lax.broadcasted_iota(values.dtype, values.shape, 0)
    rows = lax.optimization_barrier(jnp.stack([values, places])).reshape(2, size, -1, len(values.T))
    for bits in range(1, size.bit_length()):
        rows = _merge(rows, 1 << bits, mirrored=True)
    while half := rows.shape[2] // 2:
        better = _exchange(rows[:, :, :half], jnp.flip(rows[:, :, half : 2 * half], 1), True)
        rows = jnp.concatenate([_merge(better, size, mirrored=False), rows[:, :, 2 * half :]], 2)
    return rows[0, :, 0].T, rows[1, :, 0].T.astype(jnp.int32)


def padded(table: Array, multiple: int) -> Array:
    """With columns of infinity, up to a multiple."""
    return jnp.pad(table, ((0, 0), (0, -table.shape[1] % multiple)), constant_values=jnp.inf)


def among_groups(
    parts: Iterable[Float[Array, "queries groups"]], members: Callable[[Array], Array], keep: int
) -> tuple[Float[Array, "queries keep"], Int[Array, "queries keep"]]:
    """The lowest values lie in the groups whose own lowest are lowest, so only those are read.

    Part m holds member m of each group g, whose place is m * groups + g. `members(groups)` gives
    the values of some groups, as [queries, some, members].
    """
    bests = lax.optimization_barrier(functools.reduce(jnp.minimum, parts))  # One fused pass.
    count = bests.shape[1]
    _, groups = lowest(bests, min(keep, count))
    values = members(groups.clip(max=count - 1))
    values = jnp.where((groups < count)[..., None], values, jnp.inf)  # Some may be padding.
    best, places = lowest(values.reshape(len(bests), -1), keep)
    slot, member = jnp.divmod(places.astype(jnp.uint32), jnp.uint32(values.shape[2]))
    return best, member.astype(jnp.int32) * count + jnp.take_along_axis(
        groups, slot, 1, mode="clip"
    )


def lowest(
    values: Float[Array, "queries candidates"], keep: int
) -> tuple[Float[Array, "queries keep"], Int[Array, "queries keep"]]:
    """Each query's lowest values in order, and their places. That of an infinity may be any."""
    if values.shape[1] > 2 * GROUP * keep:
        table = padded(values, GROUP).reshape(len(values), GROUP, -1)

        def members(groups: Array) -> Array:
            return jnp.take_along_axis(table, groups[:, None], 2, mode="clip").mT

        return among_groups((table[:, n] for n in range(GROUP)), members, keep)
    if not looping.sizes().sorting_networks:
        best, places = lax.top_k(-padded(values, keep), keep)
        return -best, places
    size = 1 << (keep - 1).bit_length()
    best, places = _sorted_front(padded(values, size), size)
    return best[:, :keep], places[:, :keep]
