"""The losses as pure functions, with one value per example. `terms` puts them to use in training.

Equation numbers are those of Li et al., "Optimized PointNet for 3D Object Classification". The
paper sums cross-entropy and center loss over the batch. Training takes the batch mean of both,
which leaves the meaning of lambda unchanged.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, Int

from pcjax.ops.norm import sum_devices


def class_weights(counts: Int[np.ndarray, " classes"], rule: str) -> Float[np.ndarray, " classes"]:
    """From each class's examples. Only ratios matter, and a class with none gets no weight."""
    power = {"none": 0, "sqrt": 0.5, "inverse": 1}[rule]
    return (counts > 0) * (counts.max() / np.maximum(counts, 1)) ** power


def cross_entropy(
    logits: Float[Array, "batch classes"], labels: Int[Array, " batch"], smoothing: float = 0.0
) -> Float[Array, " batch"]:
    """Equation 1. Smoothing spreads that share of the target evenly over all classes."""
    targets = jax.nn.one_hot(labels, logits.shape[-1], dtype=logits.dtype)
    return optax.softmax_cross_entropy(logits, optax.smooth_labels(targets, smoothing))


def center_loss(
    embeddings: Float[Array, "batch width"],
    labels: Int[Array, " batch"],
    centers: Float[Array, "classes width"],
) -> Float[Array, " batch"]:
    """Equation 2: half the squared distance, summed over the width. Centres get no gradient."""
    return 0.5 * ((embeddings - lax.stop_gradient(centers)[labels]) ** 2).sum(-1)


def update_centers(
    centers: Float[Array, "classes width"],
    embeddings: Float[Array, "batch width"],
    labels: Int[Array, " batch"],
    rate: float,
    axis_name: str | None = None,
) -> Float[Array, "classes width"]:
    """Equation 4: c_j -= rate * sum(c_j - x_i) / (1 + n_j), over class j on all devices.

    Examples with the label -1 belong to no class.
    """
    members = jax.nn.one_hot(labels, len(centers), dtype=centers.dtype).T
    offsets = jnp.matmul(members, centers[labels] - embeddings, precision=lax.Precision.HIGHEST)
    offsets, counts = sum_devices((offsets, members.sum(1, keepdims=True)), axis_name)
    return centers - rate * offsets / (1 + counts)


def orthogonality_penalty(transforms: Float[Array, "batch size size"]) -> Float[Array, " batch"]:
    """The squared Frobenius norm of A Aᵀ - I."""
    products = jnp.matmul(transforms, transforms.mT, precision=lax.Precision.HIGHEST)
    return ((products - jnp.eye(transforms.shape[-1], dtype=products.dtype)[None]) ** 2).sum((1, 2))
