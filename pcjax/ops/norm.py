"""Batch norm and ReLU, split so that each costs no pass over memory of its own.

A layer leaves its linear output together with the scale and shift of its batch norm. The next
layer applies them, and the ReLU, to one cloud at a time, just before its own product.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

EPSILON = 1e-3  # TensorFlow's default, which PointNet uses.


class Moments(NamedTuple):
    """Per-channel mean and biased variance."""

    mean: Float[Array, " channels"]
    variance: Float[Array, " channels"]


class Affine(NamedTuple):
    """A batch norm as `x * scale + shift`."""

    scale: Float[Array, " channels"]
    shift: Float[Array, " channels"]


class Widened(NamedTuple):
    """A norm and a whole further layer, whose output is cheaper to recompute than to store."""

    before: "Affine | Widened | None"  # the affine of the narrow features
    kernel: Float[Array, "channels wide"]
    after: Affine


class Deferred(NamedTuple):
    """Per-point features `relu(linear * scale + shift)`, or just `linear` with no affine."""

    linear: Float[Array, "batch points channels"]
    affine: Affine | Widened | None = None

    @property
    def width(self) -> int:
        """The channels of the features."""
        return (self.affine.kernel if isinstance(self.affine, Widened) else self.linear).shape[-1]


def fold_norm(moments: Moments, gamma: Array, beta: Array) -> Affine:
    """gamma * (x - mean) / sqrt(variance + epsilon) + beta, as one scale and shift."""
    scale = gamma * lax.rsqrt(moments.variance + EPSILON)
    return Affine(scale, beta - moments.mean * scale)


def activate(
    linear: Float[Array, "... channels"], affine: Affine | Widened | None
) -> Float[Array, "... width"]:
    """The features that a `Deferred` stands for, in float32 or wider."""
    if isinstance(affine, Widened):
        wide = matmul(activate(linear, affine.before), affine.kernel, affine.kernel.dtype)
        return activate(wide, affine.after)
    linear = linear.astype(jnp.promote_types(linear.dtype, jnp.float32))
    if affine is None:
        return linear
    scale, shift = (lax.broadcast_to_rank(part, linear.ndim) for part in affine)
    return jax.nn.relu(linear * scale + shift)


def matmul(left: Array, right: Array, dtype: DTypeLike) -> Array:
    """A product of operands rounded to `dtype`, accumulated in float32 or wider."""
    wide = jnp.promote_types(dtype, jnp.float32)
    return jnp.matmul(left.astype(dtype), right.astype(dtype), preferred_element_type=wide)


def keep_real(rows: Float[Array, "points channels"], mask: Bool[Array, " points"] | None) -> Array:
    """Zeroes the padding."""
    return rows if mask is None else jnp.where(mask[..., None], rows, 0)


def count_real(rows: Array, mask: Array | None) -> Array:
    """The number of real rows in each cloud of `rows`, as a float."""
    dtype = jnp.promote_types(rows.dtype, jnp.float32)
    if mask is None:
        return jnp.full(rows.shape[:-2], rows.shape[-2], dtype)
    return mask.sum(-1, dtype=dtype)


def center(rows: Float[Array, "points channels"], mask: Array | None) -> tuple[Array, Array]:
    """One cloud's mean, and its rows less that mean, with zeros for padding."""
    mean = keep_real(rows, mask).sum(0) / jnp.maximum(count_real(rows, mask), 1)
    return mean, keep_real(rows - mean[None], mask)


def sum_devices[Tree](tree: Tree, axis_name: str | None) -> Tree:
    """The sum over the named device axis, if there is one."""
    return tree if axis_name is None else lax.psum(tree, axis_name)


def merge_moments(
    counts: Float[Array, " groups"],
    means: Float[Array, "groups channels"],
    squares: Float[Array, " channels"] | float,
    axis_name: str | None,
) -> Moments:
    """The moments of all groups on all devices, from each group's own mean.

    `squares` is this device's sum of squared deviations from those means. No large numbers are
    subtracted, so a large mean costs no accuracy (Chan's formula).
    """
    count = counts.sum()
    mean = (counts[:, None] * means).sum(0) / jnp.maximum(count, 1)
    squares += (counts[:, None] * (means - mean[None]) ** 2).sum(0)
    if axis_name is None:
        return Moments(mean, squares / jnp.maximum(count, 1))
    # Each device is a group in its turn, so that the devices meet only once.
    devices = lax.all_gather(jnp.stack([jnp.full_like(mean, count), mean, squares]), axis_name)
    return merge_moments(devices[:, 0, 0], devices[:, 1], devices[:, 2].sum(0), None)
