"""Farthest-point sampling."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from pcjax.errors import InputError

CHOSEN, ABSENT = -1.0, -2.0  # in place of a squared distance


@functools.partial(jax.jit, static_argnames="count")
def farthest_points(
    points: Float[Array, "batch points 3"],
    count: int,
    mask: Bool[Array, "batch points"] | None = None,
) -> Int[Array, "batch count"]:
    """The first real point, and then each time the one that is farthest from all chosen so far.

    A cloud with fewer than `count` real points repeats its first. A NaN point is not real.
    """
    if points.ndim != 3 or count < 1:
        raise InputError(f"It takes [batch, points, 3] and a count, not {points.shape}, {count}.")
    points = lax.stop_gradient(points).astype(jnp.result_type(points, jnp.float32))
    real = jnp.isfinite(points).all(2) & (True if mask is None else mask)
    axes = [jnp.where(real, points[..., axis], 0) for axis in range(points.shape[2])]
    places = jnp.arange(points.shape[1], dtype=jnp.float32 if real.shape[1] < 2**24 else jnp.int32)

    def choose(gaps: Array, _: None) -> tuple[Array, Array]:
        # A CPU vectorises max and min, but not argmax.
        widest = gaps == gaps.max(1, keepdims=True)
        best = jnp.where(widest, places[None], len(places)).min(1, keepdims=True)
        index = best.astype(jnp.int32)
        squares = sum((x - jnp.take_along_axis(x, index, 1, mode="clip")) ** 2 for x in axes)
        return jnp.minimum(gaps, jnp.where(places[None] == best, CHOSEN, squares)), index[:, 0]

    return lax.scan(choose, jnp.where(real, jnp.inf, ABSENT).astype(points.dtype), length=count)[
        1
    ].T
