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
    """In turns of a few clouds, which bounds the table of distances."""
    clouds, count, _ = points.shape
    pairs = count * queries.shape[1]
    most = min(looping.clouds_per_turn(clouds, count), looping.sizes().distances_per_turn // pairs)
    together = looping.largest_divisor(clouds, most)
    return lax.map(
        lambda cloud: closest(cloud[0], cloud[1], k, together),
        (queries, points),
        batch_size=together if together > 1 else None,
    )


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
    found, index = _search(*lax.stop_gradient((queries, marked)), k)
    filled = (found < jnp.inf) & (found <= radius**2)
    index = jnp.where(filled, index, jnp.where(found < jnp.inf, index, 0)[..., :1])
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
