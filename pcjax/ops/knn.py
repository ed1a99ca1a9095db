"""The points nearest to each query, and the distance to each point's k-th nearest neighbour."""

from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from pcjax.ops import looping
from pcjax.ops.rows import take_rows
from pcjax.ops.selection import GROUP, among_groups, lowest, padded
from pcjax.ops.tiles import Index, Tiles, for_near_tiles


def closest(
    queries: Float[Array, "queries 3"],
    points: Float[Array, "points 3"],
    keep: int,
    clouds: int = 1,
    others_only: bool = False,
) -> tuple[Float[Array, "queries keep"], Int[Array, "queries keep"]]:
    """The lowest squared distances and their points. What is not finite is infinitely far.

    `clouds` is the number that are searched at once, which share a turn's room. With `others_only`,
    the queries are the points, and none finds itself.
    """
    side = min(GROUP, max(round((len(points) / keep) ** 0.5), 1))  # Both selections are then alike.
    # A cloud that needs several rounds of groups is padded here, so that no large table has to be.
    whole = side * GROUP**2 if len(points) > 2 * GROUP**3 * keep else side
    axes = padded(jnp.where(jnp.isfinite(points), points, jnp.inf).T, whole)
    groups = axes.reshape(len(axes), side, -1)
    places = jnp.arange(axes.shape[1], dtype=jnp.int32).reshape(side, -1)

    def turn(block: Array, own: Array) -> tuple[Array, Array]:
        def squares(others: Iterable[Array], place: Array) -> Array:
            # Differences, and no matrix product, which a GPU would round to TF32.
            axes = zip(block, others, strict=True)
            found = jnp.asarray(sum((query[:, None] - other) ** 2 for query, other in axes))
            return jnp.where(place == own[:, None], jnp.inf, found) if others_only else found

        def members(chosen: Array) -> Array:
            tables = [*groups, places][: len(groups) + others_only]
            found = [take_rows(x.T, chosen).reshape(len(own), -1) for x in tables]
            flat = lax.optimization_barrier(squares(found[: len(groups)], found[-1]))
            return flat.reshape(*chosen.shape, side)

        parts = (squares(groups[:, n, None], places[n, None]) for n in range(side))
        return among_groups(parts, members, keep)

    sizes = looping.sizes()
    most = max(sizes.distances_per_turn // (clouds * len(points)) // 8 * 8, 8)
    rows = min(most, sizes.queries_per_turn or most, len(queries))
    blocks = -padded(jnp.where(jnp.isfinite(queries), -queries, jnp.inf).T, rows)
    numbers = jnp.arange(blocks.shape[1], dtype=jnp.int32).reshape(-1, rows)
    blocks = blocks.reshape(len(blocks), -1, rows).swapaxes(0, 1)
    found = lax.map(lambda x: turn(*x), (blocks, numbers))
    return jax.tree.map(lambda x: x.reshape(-1, keep)[: len(queries)], found)


def knn_radii(tiles: Tiles, k: int) -> Float[Array, "tiles clouds points"]:
    """A point is not its own neighbour. With fewer than k others, the farthest counts."""
    coordinates, clouds = tiles.coordinates, tiles.ids.shape[1]
    keep = min(k, tiles.ids.shape[0] * tiles.ids.shape[2])

    def nearest(queries: Array, others: Array, own_tile: bool = False) -> Array:
        return jax.vmap(lambda q, x: closest(q.T, x.T, keep, clouds, own_tile)[0])(queries, others)

    def visitor(tile: Index) -> Callable[[Index, Array], Array]:
        def merge(query: Index, best: Array) -> Array:
            def both() -> Array:
                found = nearest(coordinates[query], coordinates[tile])
                joined = jnp.concatenate([best[query], found], -1).reshape(-1, 2 * keep)
                return lowest(joined, keep)[0].reshape(found.shape)

            return best.at[query].set(lax.cond(query == tile, lambda: best[query], both))

        return merge

    best = lax.map(lambda tile: nearest(tile, tile, True), coordinates)
    if len(coordinates) > 1:
        # The k-th distance within a point's own tile bounds how far it must look.
        reach = 1.001 * jnp.sqrt(best[..., -1])[:, :, None]
        best = for_near_tiles(tiles, coordinates - reach, coordinates + reach, visitor, best)
    return jnp.sqrt(jnp.where(best < jnp.inf, best, 0).max(-1))
