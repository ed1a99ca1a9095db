"""Compact tiles of a cloud. Work between two tiles is quadratic, so only near ones meet."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from pcjax.ops import looping
from pcjax.ops.bitsets import WORD

type Index = int | Int[Array, ""]


class Tiles(NamedTuple):
    """The tiles of a few clouds. Padding lies at +infinity."""

    coordinates: Float[Array, "tiles clouds 3 points"]
    ids: Int[Array, "tiles clouds points"]  # each point's place in its cloud

    @property
    def real(self) -> Bool[Array, "tiles clouds points"]:
        """False for padding."""
        return self.coordinates[:, :, 0] < jnp.inf


def layout(points: int) -> tuple[int, int]:
    """How often a cloud is halved, and the points of each tile then, in whole words."""
    levels = (-(-points // looping.sizes().points_per_tile) - 1).bit_length()
    return levels, -(-points // (WORD << levels)) * WORD


def split(points: Float[Array, "clouds points 3"], mask: Bool[Array, "clouds points"]) -> Tiles:
    """The leaves of a balanced k-d tree that always cuts the longest side."""
    clouds, count, _ = points.shape
    levels, size = layout(count)
    padding = ((0, 0), (0, (size << levels) - count), (0, 0))
    points = jnp.pad(jnp.where(mask[..., None], points, jnp.inf), padding, constant_values=jnp.inf)
    ids = lax.broadcasted_iota(jnp.int32, points.shape[:2], 1)
    for level in range(levels):
        points, ids = points.reshape(clouds, 1 << level, -1, 3), ids.reshape(clouds, 1 << level, -1)
        extent = jnp.where(points < jnp.inf, points, -jnp.inf).max(2) - points.min(2)
        keys = jnp.take_along_axis(points, extent.argmax(-1)[..., None, None], 3)[..., 0]
        order = jnp.argsort(keys, 2)
        points = jnp.take_along_axis(points, order[..., None], 2)
        ids = jnp.take_along_axis(ids, order, 2)
    points, ids = points.reshape(clouds, -1, size, 3), ids.reshape(clouds, -1, size)
    return Tiles(points.transpose(1, 0, 3, 2), ids.swapaxes(0, 1))


def for_near_tiles[Carry](
    tiles: Tiles,
    low: Float[Array, "tiles clouds 3 points"],
    high: Float[Array, "tiles clouds 3 points"],
    visitor: Callable[[Index], Callable[[Index, Carry], Carry]],
    carry: Carry,
) -> Carry:
    """Folds `visitor(tile)(query tile, carry)` over the tiles and the query tiles that reach them.

    Each point reaches from `low` to `high`. `visitor(tile)` is called once for each tile.
    """
    count = len(tiles.ids)
    if count == 1:
        return visitor(0)(0, carry)
    real = tiles.real[:, :, None]
    lowest, highest = tiles.coordinates.min(3), jnp.where(real, tiles.coordinates, -jnp.inf).max(3)
    low, high = jnp.where(real, low, jnp.inf).min(3), jnp.where(real, high, -jnp.inf).max(3)

    def one_tile(tile: Array, carry: Carry) -> Carry:
        near = ((low <= highest[tile][None]) & (high >= lowest[tile][None])).all(2).any(1)
        queries, visit = jnp.flatnonzero(near, size=count), visitor(tile)
        return lax.fori_loop(0, near.sum(), lambda turn, carry: visit(queries[turn], carry), carry)

    return lax.fori_loop(0, count, one_tile, carry)
