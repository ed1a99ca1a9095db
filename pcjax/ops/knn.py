"""The distance from each point to its k-th nearest neighbour."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from pcjax.ops.tiles import Tiles, for_near_tiles


def knn_radii(tiles: Tiles, k: int) -> Float[Array, "tiles clouds points"]:
    """A point is not its own neighbour. With fewer than k others, the farthest counts."""
    coordinates = tiles.coordinates
    keep = min(k + 1, tiles.ids.shape[0] * tiles.ids.shape[2])

    def nearest(queries: Array, others: Array) -> Array:
        """Negated squared distances, nearest first; -infinity where there is no point."""
        squares = sum((queries[:, a, :, None] - others[:, a, None, :]) ** 2 for a in range(3))
        missing = ((0, 0), (0, 0), (0, max(keep - others.shape[-1], 0)))
        negated = jnp.where(jnp.isnan(squares), -jnp.inf, -squares)
        return lax.top_k(jnp.pad(negated, missing, constant_values=-jnp.inf), keep)[0]

    def visitor(tile: Any) -> Any:
        def merge(query: Any, best: Array) -> Array:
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
