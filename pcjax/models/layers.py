"""Flax layers that the networks share, and the types of their input and output."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pcjax.ops import norm
from pcjax.ops.norm import Deferred, Moments
from pcjax.ops.pool import fused_pool
from pcjax.ops.shared_mlp import shared_layer
from pcjax.runtime.parallel import SPLIT_KERNEL

glorot = nn.initializers.glorot_uniform()


class Training(NamedTuple):
    """What a network needs in training. Networks take None in its place for inference."""

    keys: PRNGKeyArray  # one per cloud, so that dropout does not depend on the device count
    norm_decay: float | Array = 0.9  # running = decay * running + (1 - decay) * batch
    axis_name: str | None = None  # the devices that batch norm sums over


class Output(NamedTuple):
    """What every network returns: a row per cloud, or in segmentation a row per point."""

    logits: Float[Array, "batch *points classes"]
    embedding: Float[Array, "batch *points width"]  # the classifier's input, before its dropout
    input_transform: Float[Array, "batch 3 3"] | None = None
    feature_transform: Float[Array, "batch size size"] | None = None
    pairs: Int[Array, ""] | None = None  # the capacity that the neighbour search needed


def keep_mask(training: Training, layer: int, rate: float, shape: tuple[int, ...]) -> Array:
    """Which units of one cloud survive the dropout numbered `layer`, for each cloud."""

    def draw(key: Array) -> Array:
        return jax.random.bernoulli(jax.random.fold_in(key, layer), 1 - rate, shape)

    return jax.vmap(draw)(training.keys)


def dropout(x: Array, rate: float, training: Training | None, layer: int) -> Array:
    """Inverted dropout."""
    if training is None or not rate:
        return x
    return jnp.where(keep_mask(training, layer, rate, x.shape[1:]), x / (1 - rate), 0)


class WideDense(nn.Module):
    """A dense layer whose kernel is far larger than its input.

    In training each device may hold only some of the kernel's rows. The devices then exchange
    inputs, which is much cheaper than summing the kernel's gradient and updating every copy.
    """

    width: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch inputs"], training: Training | None
    ) -> Float[Array, "batch width"]:
        shape = (x.shape[1], self.width)
        kernel = self.variable(
            "params", SPLIT_KERNEL, lambda: glorot(self.make_rng("params"), shape)
        ).value
        bias = self.param("bias", nn.initializers.zeros, (self.width,))[None]
        if training is None or len(kernel) == x.shape[1]:
            return x @ kernel + bias
        # With the clouds last, none of the three large products needs a transposed copy.
        rows = lax.all_to_all(x.T, training.axis_name, 0, 1, tiled=True)
        return lax.psum_scatter(rows.T @ kernel, training.axis_name, tiled=True) + bias


class Unit(nn.Module):
    """The state of a linear map, batch norm and ReLU.

    The map has no bias, because the norm would subtract it again.
    """

    width: int
    dtype: Any = "float32"  # of products over points; parameters and moments stay float32
    kernel_init: Callable[..., Array] = glorot

    def normalized(
        self, operation: Callable[..., Any], inputs: int, training: Training | None
    ) -> Any:
        """Runs `operation(kernel, gamma, beta, moments=, axis_name=)` and tracks its moments."""
        kernel = self.param("kernel", self.kernel_init, (inputs, self.width))
        gamma = self.param("scale", nn.initializers.ones, (self.width,))
        beta = self.param("shift", nn.initializers.zeros, (self.width,))
        mean = self.variable("batch_stats", "mean", jnp.zeros_like, beta)
        variance = self.variable("batch_stats", "variance", jnp.ones_like, beta)
        if training is None:
            running = Moments(mean.value, variance.value)
            return operation(kernel, gamma, beta, moments=running, axis_name=None)[0]
        output, moments = operation(kernel, gamma, beta, moments=None, axis_name=training.axis_name)
        for variable, value in zip((mean, variance), moments, strict=True):
            variable.value += (1 - training.norm_decay) * (value - variable.value)
        return output


class PointUnit(Unit):
    """A unit shared by all points.

    `transform` [batch, inputs, inputs] is applied first. `context` [batch, channels] acts as if it
    were appended to the features of each of its cloud's points.
    """

    @nn.compact
    def __call__(
        self,
        x: Deferred,
        mask: Any,
        training: Training | None,
        transform: Array | None = None,
        context: Array | None = None,
    ) -> Deferred:
        def operation(kernel: Array, gamma: Array, beta: Array, **keywords: Any) -> Any:
            if context is not None:
                kernel, keywords["offsets"] = kernel[: x.width], context @ kernel[x.width :]
            if transform is not None:
                kernel = jnp.einsum("bij,jk->bik", transform, kernel)
            return shared_layer(x, kernel.astype(self.dtype), gamma, beta, mask, **keywords)

        inputs = x.width + (0 if context is None else context.shape[-1])
        return self.normalized(operation, inputs, training)


class PooledUnit(Unit):
    """A unit shared by all points. Returns the maximum over the real ones, and its own output."""

    @nn.compact
    def __call__(
        self, x: Deferred, mask: Any, training: Training | None
    ) -> tuple[Float[Array, "batch width"], Deferred]:
        def operation(kernel: Array, gamma: Array, beta: Array, **statistics: Any) -> Any:
            kernel = kernel.astype(self.dtype)
            pooled, moments = fused_pool(x, kernel, gamma, beta, mask, **statistics)
            widened = norm.Widened(x.affine, kernel, norm.fold_norm(moments, gamma, beta))
            return (pooled, Deferred(x.linear, widened)), moments

        return self.normalized(operation, x.width, training)


class DenseUnit(Unit):
    """A unit on one vector per cloud."""

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch inputs"], training: Training | None
    ) -> Float[Array, "batch width"]:
        def operation(
            kernel: Array, gamma: Array, beta: Array, moments: Any, axis_name: Any
        ) -> Any:
            linear = x @ kernel
            if moments is None:
                moments = norm.merge_moments(jnp.ones_like(linear[:, 0]), linear, 0.0, axis_name)
            return norm.activate(linear, norm.fold_norm(moments, gamma, beta)), moments

        return self.normalized(operation, x.shape[-1], training)
