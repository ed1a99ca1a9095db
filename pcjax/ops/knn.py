"""The distance from each point to its k-th nearest neighbour."""

import functools
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from pcjax.ops.bitsets import take
from pcjax.ops.tiles import Index, Tiles, for_near_tiles

GROUP = 8


def _closeness(queries: Array, others: Iterable[Array]) -> Array:
    """Negated squared distances, with xyz on the first axis; -infinity where there is no point."""
    # Differences, and no matrix product, which a GPU would round to TF32.
    squares = sum((query - other) ** 2 for query, other in zip(queries, others, strict=True))
    return jnp.where(jnp.isnan(squares), -jnp.inf, -squares)


def closest(
    queries: Float[Array, "3 queries"], others: Float[Array, "3 points"], keep: int, side: int
) -> tuple[Float[Array, "queries keep"], Int[Array, "queries keep"]]:
    """The `keep` highest closenesses and their points. `side` must divide the number of points.

    top_k is far slower than max. So it runs on the best of each group of `side` points, and then
    on the members of the best groups.
    """
    groups = others.reshape(len(others), side, -1)
    if side <= GROUP:  # Written out, they fuse into one pass.
        each = (_closeness(queries[..., None], groups[:, n, None]) for n in range(side))
        tops = functools.reduce(jnp.maximum, each)
    else:
        tops = _closeness(queries[..., None, None], groups[:, None]).max(1)
    _, chosen = lax.top_k(tops, min(keep, tops.shape[1]))
    members = [take(axis.T, chosen).reshape(len(chosen), -1) for axis in groups]
    found = _closeness(queries[..., None], members)
    missing = ((0, 0), (0, max(keep - found.shape[1], 0)))
    best, places = lax.top_k(jnp.pad(found, missing, constant_values=-jnp.inf), keep)
    own_group = jnp.take_along_axis(chosen, places // side, 1, mode="clip")
    return best, places % side * tops.shape[1] + own_group


def knn_radii(tiles: Tiles, k: int) -> Float[Array, "tiles clouds points"]:
    """A point is not its own neighbour. With fewer than k others, the farthest counts."""
    coordinates = tiles.coordinates
    keep = min(k + 1, tiles.ids.shape[0] * tiles.ids.shape[2])

    nearest = jax.vmap(lambda queries, others: closest(queries, others, keep, GROUP)[0])

    def visitor(tile: Index) -> Callable[[Index, Array], Array]:
        def merge(query: Index, best: Array) -> Array:
            def both() -> Array:
                found = nearest(coordinates[query], coordinates[tile])
                return lax.top_k(jnp.concatenate([best[query], found], -1), keep)[0]

            return best.at[query].set(lax.cond(query == tile, lambda: best[query], both))

        return merge

    best = lax.map(lambda tile: nearest(tile, tile), coordinates)
    if len(coordinates) > 1:
        # The k-th distance within a point's own tile bounds how far it must look.
        reach = 1.001 * jnp.sqrt(-best[..., -1])[:, :, None]
        best = for_near_tiles(tiles, coordinates - reach, coordinates + reach, visitor, best)
    return jnp.sqrt(jnp.where(best > -jnp.inf, -best, 0).max(-1))
