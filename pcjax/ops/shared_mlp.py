"""One layer of PointNet's shared MLP: the same linear map on every point."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from pcjax.ops import norm
from pcjax.ops.looping import scan_clouds
from pcjax.ops.norm import Deferred, Moments


def shared_layer(
    features: Deferred,
    kernel: Float[Array, "*batch inputs outputs"],
    gamma: Float[Array, " outputs"],
    beta: Float[Array, " outputs"],
    mask: Bool[Array, "batch points"] | None = None,
    *,
    moments: Moments | None = None,
    axis_name: str | None = None,
) -> tuple[Deferred, Moments]:
    """Linear map, batch norm and ReLU, with the moments that the norm used.

    With no `moments` they are those of the real points on all devices, as in training. A kernel
    per cloud lets a T-Net's transform ride along: (x A) W = x (A W). Products are taken in the
    kernel's dtype.
    """
    if moments is None:
        kernels = jnp.broadcast_to(kernel, (len(features.linear), *kernel.shape[-2:]))
        squares, (linear, means) = _project(features, kernels, mask)
        moments = norm.merge_moments(norm.count_real(linear, mask), means, squares, axis_name)
    else:
        linear = norm.matmul(norm.activate(*features), kernel, kernel.dtype).astype(kernel.dtype)
    return Deferred(linear, norm.fold_norm(moments, gamma, beta)), moments


@jax.custom_vjp
def _project(features: Deferred, kernels: Array, mask: Array | None) -> Any:
    """The products, each cloud's mean of them, and the summed squares about those means."""

    def one_cloud(linear: Array, kernel: Array, mask: Array | None) -> Any:
        output = norm.matmul(norm.activate(linear, features.affine), kernel, kernel.dtype)
        mean, deviation = norm.center(output, mask)
        return (deviation**2).sum(0), (output.astype(kernel.dtype), mean)

    return scan_clouds(one_cloud, features.linear, kernels, mask)


def _project_forward(features: Deferred, kernels: Array, mask: Array | None) -> Any:
    squares, outputs = _project(features, kernels, mask)
    return (squares, outputs), (features, kernels, mask, outputs)


def _project_backward(saved: Any, cotangents: Any) -> Any:
    """One visit to each cloud; its activations are recomputed, which is cheaper than reading."""
    features, kernels, mask, outputs = saved
    d_squares, d_outputs = cotangents

    def one_cloud(linear: Array, kernel: Array, mask: Any, outputs: Any, d_outputs: Any) -> Any:
        (output, mean), (d_output, d_mean) = outputs, d_outputs
        d_mean = d_mean / jnp.maximum(norm.count_real(output, mask), 1)
        deviation = output.astype(mean.dtype) - mean[None]
        through_moments = norm.keep_real(d_mean[None] + 2 * d_squares[None] * deviation, mask)
        d_output = d_output.astype(mean.dtype) + through_moments
        inputs, pull = jax.vjp(norm.activate, linear, features.affine)
        d_linear, d_affine = pull(norm.matmul(d_output, kernel.T, kernel.dtype))
        d_kernel = norm.matmul(inputs.T, d_output, kernel.dtype).astype(kernel.dtype)
        return d_affine, (d_linear, d_kernel)

    d_affine, (d_linear, d_kernels) = scan_clouds(
        one_cloud, features.linear, kernels, mask, outputs, d_outputs
    )
    return Deferred(d_linear, d_affine), d_kernels, None


_project.defvjp(_project_forward, _project_backward)
