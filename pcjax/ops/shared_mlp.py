"""One layer of PointNet's shared MLP: the same linear map on every point."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from pcjax.ops import norm
from pcjax.ops.looping import map_clouds, pieces_per_cloud, scan_clouds
from pcjax.ops.norm import Deferred, Moments


class Weights(NamedTuple):
    """What all clouds share, or what each has of its own. The other holds None in that place."""

    affine: norm.Affine | norm.Widened | None
    kernel: Array | None
    offset: Array | None


type Outputs = tuple[Array, Array]  # the products, and each cloud's mean of them
type Saved = tuple[Array, Weights, Weights, Array | None, Outputs]


def shared_layer(
    features: Deferred,
    kernel: Float[Array, "*batch inputs outputs"],
    gamma: Float[Array, " outputs"],
    beta: Float[Array, " outputs"],
    mask: Bool[Array, "batch points"] | None = None,
    *,
    offsets: Float[Array, "batch outputs"] | None = None,
    moments: Moments | None = None,
    axis_name: str | None = None,
) -> tuple[Deferred, Moments]:
    """Linear map, batch norm and ReLU, with the moments that the norm used.

    With no `moments` they are those of the real points on all devices, as in training. A kernel
    per cloud lets a T-Net's transform ride along: (x A) W = x (A W). `offsets` are added before
    the norm, so that a cloud's global feature is multiplied once and not for each point. Products
    are taken in the kernel's dtype.
    """
    clouds, points, _ = features.linear.shape
    pieces = pieces_per_cloud(points)

    def cut(x: Array) -> Array:
        return x.reshape(clouds * pieces, points // pieces, *x.shape[2:])

    linear, mask = jax.tree.map(cut, (features.linear, mask))
    shared = Weights(features.affine, kernel if kernel.ndim == 2 else None, None)
    own = Weights(None, kernel if kernel.ndim == 3 else None, offsets)
    own = jax.tree.map(lambda x: jnp.repeat(x, pieces, 0), own)
    if moments is None:
        squares, (output, means) = _project(linear, shared, own, mask)
        moments = norm.merge_moments(norm.count_real(output, mask), means, squares, axis_name)
    elif isinstance(features.affine, norm.Widened):
        output = map_clouds(lambda linear, own: _product(linear, shared, own), linear, own)
    else:
        output = _product(linear, shared, own)
    output = output.astype(kernel.dtype).reshape(clouds, points, kernel.shape[-1])
    return Deferred(output, norm.fold_norm(moments, gamma, beta)), moments


def _kernel(shared: Weights, own: Weights) -> Array:
    return next(kernel for kernel in (shared.kernel, own.kernel) if kernel is not None)


def _product(linear: Array, shared: Weights, own: Weights) -> Array:
    kernel = _kernel(shared, own)
    output = norm.matmul(norm.activate(linear, shared.affine), kernel, kernel.dtype)
    return output if own.offset is None else output + own.offset[..., None, :]


@jax.custom_vjp
def _project(
    linear: Array, shared: Weights, own: Weights, mask: Array | None
) -> tuple[Array, Outputs]:
    """The summed squares of the products about each cloud's mean, and the outputs."""

    def one_cloud(linear: Array, own: Weights, mask: Array | None) -> tuple[Array, Outputs]:
        output = _product(linear, shared, own)
        mean, deviation = norm.center(output, mask)
        return (deviation**2).sum(0), (output.astype(_kernel(shared, own).dtype), mean)

    return scan_clouds(one_cloud, linear, own, mask)


def _project_forward(
    linear: Array, shared: Weights, own: Weights, mask: Array | None
) -> tuple[tuple[Array, Outputs], Saved]:
    squares, outputs = _project(linear, shared, own, mask)
    return (squares, outputs), (linear, shared, own, mask, outputs)


def _project_backward(
    saved: Saved, cotangents: tuple[Array, Outputs]
) -> tuple[Array, Weights, Weights, None]:
    """One visit to each cloud; its activations are recomputed, which is cheaper than reading."""
    linear, shared, own, mask, outputs = saved
    d_squares, d_outputs = cotangents

    def one_cloud(
        linear: Array, own: Weights, mask: Array | None, outputs: Outputs, d_outputs: Outputs
    ) -> tuple[Weights, tuple[Array, Weights]]:
        (output, mean), (d_output, d_mean) = outputs, d_outputs
        d_mean = d_mean / jnp.maximum(norm.count_real(output, mask), 1)
        deviation = output.astype(mean.dtype) - mean[None]
        through_moments = norm.keep_real(d_mean[None] + 2 * d_squares[None] * deviation, mask)
        d_output, kernel = d_output.astype(mean.dtype) + through_moments, _kernel(shared, own)
        inputs, pull = jax.vjp(norm.activate, linear, shared.affine)
        d_linear, d_affine = pull(
            norm.matmul(d_output, kernel.T, kernel.dtype).astype(inputs.dtype)
        )
        d_kernel = norm.matmul(inputs.T, d_output, kernel.dtype)
        d_shared = Weights(d_affine, None if shared.kernel is None else d_kernel, None)
        d_offset = None if own.offset is None else d_output.sum(0)
        d_own = Weights(None, None if own.kernel is None else d_kernel, d_offset)
        return d_shared, (d_linear, d_own)

    d_shared, per_cloud = scan_clouds(one_cloud, linear, own, mask, outputs, d_outputs)
    d_linear, d_own = per_cloud
    d_shared, d_own = jax.tree.map(lambda d, x: d.astype(x.dtype), (d_shared, d_own), (shared, own))
    return d_linear, d_shared, d_own, None


_project.defvjp(_project_forward, _project_backward)
