"""Farthest-point sampling."""

import functools
from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from pcjax.errors import InputError
from pcjax.ops import looping
from pcjax.ops.order import morton_codes
from pcjax.ops.rows import take

CHOSEN, ABSENT = -1.0, -2.0  # in place of a squared distance
NO_PLACE = 2**31 - 128  # the most that both float32 and int32 hold
BUCKET = 128  # points that follow each other on the Z-order curve
NEAR_BUCKETS = 8, 16, 64  # Shapes are static, so a step takes the least of these that is enough.


def _first_widest(gaps: Array, places: Array) -> tuple[Array, Array]:
    """Along the last axis. A CPU vectorises max and min, but not argmax."""
    widest = gaps.max(-1)
    return widest, jnp.where(gaps == widest[..., None], places, NO_PLACE).min(-1)


def _narrowed(
    gaps: Array, places: Array, axes: Iterable[Array], point: Iterable, best: Array
) -> Array:
    squares = sum((x - own) ** 2 for x, own in zip(axes, point, strict=True))
    return jnp.minimum(gaps, jnp.where(places == best, CHOSEN, squares))


def _among_all(axes: Array, gaps: Array, places: Array, count: int) -> Array:
    def choose(gaps: Array, _: None) -> tuple[Array, Array]:
        best = _first_widest(gaps, places[None])[1][:, None]
        point = (jnp.take_along_axis(x, best.astype(jnp.int32), 1, mode="clip") for x in axes)
        return _narrowed(gaps, places[None], axes, point, best), best[:, 0]

    return lax.scan(choose, gaps, length=count)[1].T


def _in_buckets(axes: Array, gaps: Array, places: Array, count: int) -> Array:
    """For one cloud. A new point changes only the buckets that are nearer than their widest gap."""
    codes = morton_codes(axes.T[None])[0]
    _, order = lax.sort_key_val(codes, places.astype(jnp.int32), is_stable=False)
    order = jnp.pad(order, (0, -len(order) % BUCKET), mode="edge").reshape(-1, BUCKET)
    buckets, ids = axes[:, order], places[order]
    low, high = buckets.min(2), buckets.max(2)

    def choose(state: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], Array]:
        best = _first_widest(*state[1:])[1]
        point = take(axes.T, best.astype(jnp.int32))
        reach = sum((x.clip(a, b) - x) ** 2 for x, a, b in zip(point, low, high, strict=True))
        near = (0.999 * reach <= state[1]).astype(jnp.float32)

        def update(size: int, gaps: Array, *tops: Array) -> tuple[Array, ...]:
            some = lax.top_k(near, size)[1] if size < len(ids) else slice(None)
            own = _narrowed(gaps[some], ids[some], buckets[:, some], point, best)
            changed = own, *_first_widest(own, ids[some])
            return tuple(x.at[some].set(y) for x, y in zip((gaps, *tops), changed, strict=True))

        updates = [functools.partial(update, size) for size in (*NEAR_BUCKETS, len(ids))]
        return lax.switch((near.sum() > jnp.array(NEAR_BUCKETS)).sum(), updates, *state), best

    # Each bucket's gaps, its widest gap, and the first point that has it.
    start: tuple[Array, ...] = gaps[order], *_first_widest(gaps[order], ids)
    return lax.scan(choose, start, length=count)[1]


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
    # Padding lies on the first real point, so that it widens no box.
    first = jnp.take_along_axis(points, real.argmax(1)[:, None, None], 1)
    first = jnp.where(jnp.isfinite(first), first, 0)
    axes = jnp.where(real[..., None], points, first).transpose(2, 0, 1)
    places = jnp.arange(points.shape[1], dtype=jnp.float32 if real.shape[1] < 2**24 else jnp.int32)
    gaps = jnp.where(real, jnp.inf, ABSENT).astype(points.dtype)
    least = looping.sizes().points_for_buckets
    if least is None or len(places) < least or len(axes) != 3 or count < 2 * BUCKET:
        return _among_all(axes, gaps, places, count).astype(jnp.int32)
    found = lax.map(lambda x: _in_buckets(x[0], x[1], places, count), (axes.swapaxes(0, 1), gaps))
    return found.astype(jnp.int32)
