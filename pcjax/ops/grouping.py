"""The nearest points to each query, and the values at them. Every pair is compared."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Shaped

from pcjax.errors import InputError
from pcjax.ops import looping
from pcjax.ops.knn import closest

LEAST_SQUARE = 1e-8  # PointNet++ adds this to a squared distance before it divides by it.


class Neighbors(NamedTuple):
    """Nearest first. A place that stays empty repeats the first index, at an infinite distance."""

    index: Int[Array, "batch queries k"]  # type: ignore[assignment]
    distance: Float[Array, "batch queries k"]


@jax.jit
def group(
    values: Shaped[Array, "batch points *channels"], index: Int[Array, "batch ..."]
) -> Shaped[Array, "batch ..."]:
    """Each cloud's values at its own indices."""
    return jax.vmap(lambda own, places: own[places])(values, index)


def _search(queries: Array, points: Array, k: int) -> tuple[Array, Array]:
    """In turns of a few clouds and queries, which bounds the table of distances."""
    most = looping.sizes().distances_per_turn
    side = math.ceil(math.sqrt(points.shape[1] / k))  # Both selections then have equal work.
    points = jnp.pad(
        points, ((0, 0), (0, -points.shape[1] % side), (0, 0)), constant_values=jnp.nan
    )
    rows = min(max(most // points.shape[1], 1), queries.shape[1])
    blocks = jnp.pad(queries, ((0, 0), (0, -queries.shape[1] % rows), (0, 0)))

    def in_cloud(cloud: tuple[Array, Array]) -> tuple[Array, Array]:
        own, others = cloud[0].reshape(-1, rows, points.shape[2]), cloud[1].T
        return lax.map(lambda block: closest(block.T, others, k, side), own)

    fitting = range(1, max(most // (rows * points.shape[1]), 1) + 1)[: len(points)]
    together = max(size for size in fitting if len(points) % size == 0)
    found = lax.map(in_cloud, (blocks, points), batch_size=together)
    return jax.tree.map(lambda x: x.reshape(len(points), -1, k)[:, : queries.shape[1]], found)


@functools.partial(jax.jit, static_argnames="k")
def ball_query(
    queries: Float[Array, "batch queries 3"],
    points: Float[Array, "batch points 3"],
    radius: float,
    k: int,
    mask: Bool[Array, "batch points"] | None = None,
) -> Neighbors:
    """The `k` nearest real points within `radius`. A NaN point is not real.

    PointNet++ takes the first `k` in stored order, which makes its result depend on that order.
    """
    if not queries.ndim == points.ndim == 3 or queries.shape[::2] != points.shape[::2] or k < 1:
        raise InputError(
            "It takes queries and points of [batch, any, 3] and a positive k, not "
            f"{list(queries.shape)}, {list(points.shape)} and {k}."
        )
    queries, points = (x.astype(jnp.result_type(x, jnp.float32)) for x in (queries, points))
    marked = points if mask is None else jnp.where(mask[..., None], points, jnp.nan)
    closeness, index = _search(*lax.stop_gradient((queries, marked)), k)
    filled = (closeness > -jnp.inf) & (-closeness <= radius**2)
    index = jnp.where(filled, index, jnp.where(closeness > -jnp.inf, index, 0)[..., :1])
    # Measured again, so that it has a gradient. That of a root at zero is not finite.
    offsets = jnp.where(filled[..., None], group(points, index) - queries[:, :, None], 0)
    squares = (offsets**2).sum(3)
    distance = jnp.sqrt(jnp.where(squares > 0, squares, 1)) * (squares > 0)
    return Neighbors(index, jnp.where(filled, distance, jnp.inf))


def nearest(
    queries: Float[Array, "batch queries 3"],
    points: Float[Array, "batch points 3"],
    k: int,
    mask: Bool[Array, "batch points"] | None = None,
) -> Neighbors:
    """The `k` nearest real points. A query that is among the points finds itself first."""
    return ball_query(queries, points, math.inf, k, mask)


@functools.partial(jax.jit, static_argnames="k")
def interpolate(
    queries: Float[Array, "batch queries 3"],
    points: Float[Array, "batch points 3"],
    values: Float[Array, "batch points channels"],
    k: int = 3,
    mask: Bool[Array, "batch points"] | None = None,
) -> Float[Array, "batch queries channels"]:
    """The mean of the `k` nearest values, weighted by one over the squared distance."""
    index, distance = nearest(queries, points, k, mask)
    filled = jnp.isfinite(distance)[..., None]
    weights = filled / (jnp.where(filled, distance[..., None], 1) ** 2 + LEAST_SQUARE)
    total = (weights * jnp.where(filled, group(values, index), 0)).sum(2)
    return total / jnp.where(filled.any(2), weights.sum(2), 1)
