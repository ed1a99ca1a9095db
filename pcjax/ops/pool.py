"""Linear map, batch norm, ReLU and max over points, without the [batch, points, outputs] tensor.

With y = x W:

1. The norm's moments follow from those of x: mean(y) = mean(x) W, var(y_c) = w_cᵀ Cov(x) w_c.
2. Norm and ReLU are monotonic in each channel, so the pool can come first. Where gamma is
   negative they decrease, and the winner is the point with the lowest y.
3. Only the winners carry a gradient through the pool, so the backward pass is sparse.

Each cloud is centred before its product. That keeps float32 accurate, and it takes care of the
padding: a zeroed row stands at the cloud's mean, which never exceeds the cloud's maximum.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from pcjax.ops import norm
from pcjax.ops.looping import column_blocks, map_clouds, map_columns, scan_clouds
from pcjax.ops.norm import Deferred, Moments

GROUP = 32  # XLA's argmax is far slower than its max, so a max over groups narrows the search.

type Summary = tuple[Array, tuple[Array, Array]]
type Saved = tuple[Deferred, Array, Array | None, Array, Array]


def fused_pool(
    features: Deferred,
    kernel: Float[Array, "inputs outputs"],
    gamma: Float[Array, " outputs"],
    beta: Float[Array, " outputs"],
    mask: Bool[Array, "batch points"] | None = None,
    *,
    moments: Moments | None = None,
    axis_name: str | None = None,
) -> tuple[Float[Array, "batch outputs"], Moments]:
    """`max over real points of relu(batch_norm(features @ kernel))`, and the norm's moments.

    With no `moments` they are those of the real points on all devices, as in training. Products
    over points are taken in the kernel's dtype.
    """
    sign = jnp.where(gamma < 0, -1, 1).astype(gamma.dtype)[None]
    signed = kernel * sign.astype(kernel.dtype)
    kernel = kernel.astype(gamma.dtype)

    def highest(linear: Array, mask: Array | None) -> tuple[Array, Array]:
        mean, centred = norm.center(norm.activate(linear, features.affine), mask)
        tops = map_columns(lambda block: norm.matmul(centred, block, block.dtype).max(0), blocks)
        return tops, mean

    def exact(left: Array, right: Array) -> Array:
        return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)

    if moments is None:
        scatter, (tops, means) = _summarize(features, signed, mask)
        counts = norm.count_real(features.linear, mask)
        # Cov(x) is small, but rounding can leave w Cov w a little below zero.
        squares = jnp.maximum((kernel * exact(scatter, kernel)).sum(0), 0)
        means = exact(means, kernel)
        moments = norm.merge_moments(counts, means, squares, axis_name)
    else:
        blocks = column_blocks(signed)
        tops, means = map_clouds(highest, features.linear, mask)
        means = exact(means, kernel)
    deviation = tops * sign + (means - moments.mean[None])
    scale = norm.fold_norm(moments, gamma, beta).scale
    return norm.activate(deviation, norm.Affine(scale, beta)), moments


@jax.jit
def _highest(rows: Array) -> tuple[Array, Array]:
    """Per column, the highest value and the first row that has it; in range even for NaN."""
    if len(rows) > GROUP:
        tops, numbers = rows.max(0), jnp.arange(len(rows), dtype=jnp.float32)[:, None]
        return tops, jnp.where(rows == tops[None], numbers, len(rows) - 1).min(0).astype(jnp.int32)
    tops, first = rows[0], jnp.zeros(rows.shape[1], jnp.int32)
    for number in range(1, len(rows)):  # Written out, they fuse into one pass.
        row = lax.index_in_dim(rows, number, keepdims=False)
        tops, first = lax.max(tops, row), jnp.where(row > tops, number, first)
    return tops, first


def _winners(centred: Array, kernel: Array) -> tuple[Array, Array]:
    """The maximum and the argmax of each column of `centred @ kernel`."""
    padded = jnp.pad(centred, ((0, -len(centred) % GROUP), (0, 0)), mode="edge")
    groups = norm.matmul(padded, kernel, kernel.dtype).reshape(-1, GROUP, kernel.shape[1])
    tops, group = _highest(groups.max(1))
    members = jnp.take_along_axis(groups, group[None, None], 0, mode="promise_in_bounds")[0]
    return tops, jnp.minimum(group * GROUP + _highest(members)[1], len(centred) - 1)


@jax.custom_vjp
def _summarize(features: Deferred, kernel: Array, mask: Array | None) -> Summary:
    """With x centred per cloud: the sum of xᵀx, each cloud's max of x W, and each cloud's mean."""
    return _summarize_forward(features, kernel, mask)[0]


def _summarize_forward(
    features: Deferred, kernel: Array, mask: Array | None
) -> tuple[Summary, Saved]:
    def one_cloud(linear: Array, mask: Array | None) -> tuple[Array, tuple[Array, Array, Array]]:
        mean, centred = norm.center(norm.activate(linear, features.affine), mask)
        top, winner = map_columns(lambda block: _winners(centred, block), blocks)
        return norm.matmul(centred.T, centred, kernel.dtype), (top, winner, mean)

    blocks = column_blocks(kernel)
    scatter, per_cloud = scan_clouds(one_cloud, features.linear, mask)
    tops, winners, means = per_cloud
    return (scatter, (tops, means)), (features, kernel, mask, winners, means)


def _summarize_backward(saved: Saved, cotangents: Summary) -> tuple[Deferred, Array, None]:
    features, kernel, mask, winners, means = saved
    d_scatter, (d_tops, d_means) = cotangents
    symmetric, columns = d_scatter + d_scatter.T, kernel.T.astype(d_tops.dtype)

    def one_cloud(
        linear: Array, mask: Array | None, winner: Array, mean: Array, d_top: Array, d_mean: Array
    ) -> tuple[tuple[norm.Affine | norm.Widened | None, Array], Array]:
        inputs, pull = jax.vjp(norm.activate, linear, features.affine)
        centred = norm.keep_real(inputs - mean[None], mask)
        d_columns = d_top[:, None] * centred.at[winner].get(mode="promise_in_bounds")
        d_centred = norm.matmul(centred, symmetric, kernel.dtype)
        d_centred = d_centred.at[winner].add(d_top[:, None] * columns, mode="promise_in_bounds")
        d_linear, d_affine = pull(norm.keep_real(d_centred + d_mean[None], mask))
        return (d_affine, d_columns), d_linear

    # Centring sends minus the winners' gradient to the mean. A padded winner is a constant zero.
    if mask is not None:
        d_tops = jnp.where(jnp.take_along_axis(mask, winners, 1), d_tops, 0)
    counts = jnp.maximum(norm.count_real(features.linear, mask), 1)
    d_means = (d_means - d_tops @ columns) / counts[:, None]
    totals, d_linear = scan_clouds(
        one_cloud, features.linear, mask, winners, means, d_tops, d_means
    )
    d_affine, d_columns = totals
    return Deferred(d_linear, d_affine), d_columns.T.astype(kernel.dtype), None


_summarize.defvjp(_summarize_forward, _summarize_backward)
