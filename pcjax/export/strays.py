"""`find_strays` and `find_dust` with static shapes, so that an export can leave them out too."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from pcjax.geometry import even
from pcjax.geometry.strays import (
    FILLER_REPEATS,
    FILLER_SHARE,
    GAP_IN_SPACINGS,
    LEAST_GAP,
    STRAY_SHARE,
)
from pcjax.ops.grouping import nearest

type Points = Float[Array, "points 3"]
type Mask = Bool[Array, " points"]


def _fillers(points: Points, real: Mask) -> Mask:
    order = jnp.lexsort((*points.T, ~real))
    ordered = points[order]
    groups = jnp.cumsum((ordered != jnp.roll(ordered, 1, 0)).any(1).at[0].set(False))
    counts = jnp.zeros(len(points), jnp.int32).at[groups].add(real[order].astype(jnp.int32))
    falling, used = -jnp.sort(-counts), (counts > 0).sum()
    median = (falling[(used - 1) // 2] + falling[used // 2]) / 2
    most = jnp.maximum(FILLER_SHARE * real.sum(), FILLER_REPEATS * median)
    zeros = real & ~points.any(1)
    return jnp.zeros_like(real).at[order].set(counts[groups] > most) | (zeros & (zeros.sum() > 1))


def _beyond_a_gap(points: Points, real: Mask) -> Mask:
    count, axes = real.sum(), points.T
    few = jnp.maximum((STRAY_SHARE * count).astype(jnp.int32), 1)
    middle = jnp.sort(jnp.where(real[None], axes, jnp.inf))[:, count // 2, None]
    distances = jnp.sqrt(((axes - middle) ** 2).sum(0))
    measures = jnp.where(real[None], jnp.vstack([distances, axes, -axes]), -jnp.inf)
    tails, _ = lax.top_k(measures, max(int(STRAY_SHARE * len(points)), 1) + 1)
    gap = jnp.maximum(LEAST_GAP, GAP_IN_SPACINGS / jnp.sqrt(count)) * tails[0, few]
    wide = (tails[:, :-1] - tails[:, 1:] > gap) & (jnp.arange(tails.shape[1] - 1)[None] < few)
    limits = jnp.where(wide, tails[:, 1:], jnp.inf).min(1, keepdims=True)
    return (measures > limits).any(0) & (gap > 0) & (count >= 8)


def without_dust(points: Points, real: Mask) -> Mask:
    """The real points that `geometry.even.find_dust` leaves."""
    if len(points) < even.LEAST_POINTS:
        return real

    def mean(values: Array, chosen: Mask) -> Array:
        return jnp.where(chosen, values.T, 0).sum(-1) / jnp.maximum(chosen.sum(), 1)

    points -= mean(points, real)[None]
    points /= jnp.maximum(jnp.abs(points * real[:, None]).max(), 1e-30)
    room = nearest(points[None], points[None], even.NEIGHBORS, real[None]).distance[0, :, -1] ** 2
    rank = jnp.ceil((1 - even.SPARSE_SHARE) * real.sum() - 1e-3).astype(jnp.int32) - 1
    usual = jnp.sort(jnp.where(real, room, jnp.inf))[rank]
    sparse = real & (room > even.SPARSER * usual) & (usual > 0) & (real.sum() >= even.LEAST_POINTS)
    groups = points[nearest(points[None], points[None], 2 * even.NEIGHBORS, sparse[None]).index[0]]
    middle = mean(points, sparse)
    spread = mean((points - middle[None]) ** 2, sparse).sum() ** 0.5
    offset = jnp.linalg.norm(middle - mean(points, real & ~sparse)) / jnp.maximum(spread, 1e-30)
    bulky = mean(even.bulk(groups), sparse) > even.LEAST_BULK + even.BULK_PER_OFFSET * offset
    return real & ~(sparse & (bulky | (sparse.sum() < 2 * even.NEIGHBORS)))


def without_strays(points: Points, real: Mask) -> Mask:
    """The real points that are neither fillers nor strays."""
    if len(points) < 2:
        return real
    kept = real & ~_fillers(points, real)
    return jnp.where(kept.any(), kept & ~_beyond_a_gap(points, kept), real)
