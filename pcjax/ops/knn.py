"""The distance from each point to its k-th nearest neighbour."""

import functools
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from pcjax.ops.bitsets import take
from pcjax.ops.tiles import Index, Tiles, for_near_tiles

GROUP = 8  # top_k is far slower than max, so a max over groups narrows the search.


def _closeness(queries: Array, others: Iterable[Array]) -> Array:
    """Negated squared distances, with xyz on the first axis; -infinity where there is no point."""
    # Differences, and no matrix product, which a GPU would round to TF32.
    squares = sum((query - other) ** 2 for query, other in zip(queries, others, strict=True))
    return jnp.where(jnp.isnan(squares), -jnp.inf, -squares)


def _nearest(
    queries: Float[Array, "3 points"], others: Float[Array, "3 points"], keep: int
) -> Array:
    """The `keep` highest closenesses. They lie in the `keep` groups whose own best is highest."""
    groups = others.reshape(3, GROUP, -1)
    tops = functools.reduce(
        jnp.maximum, (_closeness(queries[..., None], groups[:, n, None]) for n in range(GROUP))
    )
    _, chosen = lax.top_k(tops, min(keep, tops.shape[1]))
    members = [take(axis.T, chosen).reshape(len(chosen), -1) for axis in groups]
    found = _closeness(queries[..., None], members)
    missing = ((0, 0), (0, max(keep - found.shape[1], 0)))
    return lax.top_k(jnp.pad(found, missing, constant_values=-jnp.inf), keep)[0]


def knn_radii(tiles: Tiles, k: int) -> Float[Array, "tiles clouds points"]:
    """A point is not its own neighbour. With fewer than k others, the farthest counts."""
    coordinates = tiles.coordinates
    keep = min(k + 1, tiles.ids.shape[0] * tiles.ids.shape[2])

    nearest = jax.vmap(functools.partial(_nearest, keep=keep))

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
