"""Flax layers that the networks share."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, PyTree

from pcjax.config.keys import FRACTION, WIDTH, key, several
from pcjax.models.calling import Output, context
from pcjax.ops import norm
from pcjax.ops.devices import cloud_keys
from pcjax.ops.norm import Deferred, Moments
from pcjax.ops.pool import fused_pool
from pcjax.ops.shared_mlp import shared_layer
from pcjax.runtime.parallel import SPLIT_KERNEL

glorot = nn.initializers.glorot_uniform()


type Mask = Bool[Array, "batch points"] | None

SELU_FLOOR = -1.7580993408473766


class Network(nn.Module):
    """The keys that the built-in networks with batch norm share."""

    least_batch = 4  # With one or two clouds, a head's batch norm erases its input.

    classes: int
    head_widths: tuple[int, ...] = key(
        (512, 256), "The head. Its last layer is the embedding.", several(WIDTH)
    )
    dropout: float = key(0.3, "The share that is dropped before the classifier.", FRACTION)

    def classify(self, embedding: Array, training: bool) -> Array:
        """The logits. Fine-tuning replaces the layer of this name."""
        classifier = nn.Dense(self.classes, kernel_init=glorot, name="classifier")
        return classifier(Dropout(self.dropout)(embedding, training))

    def dense_head(self, x: Float[Array, "batch inputs"], training: bool) -> Output:
        """Dense units on one vector per cloud, and the classifier."""
        for index, width in enumerate(self.head_widths):
            x = Dropout(self.dropout)(x, training) if index else x
            x = DenseUnit(width, name=f"head_{index}")(x, training)
        return Output(self.classify(x, training), x)


class Dropout(nn.Module):
    """Dropout whose masks do not depend on the number of devices.

    With `selu`, it keeps that activation's mean and variance (Klambauer et al., 2017).
    """

    rate: float
    selu: bool = False

    def __call__(self, x: Float[Array, "batch ..."], training: bool) -> Float[Array, "batch ..."]:
        if not (training and self.rate):
            return x
        key = self.make_rng("clouds" if self.has_rng("clouds") else "dropout")
        keys = cloud_keys(key, len(x), context().axis_name)
        kept = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - self.rate, x.shape[1:]))(keys)
        if not self.selu:
            return jnp.where(kept, x / (1 - self.rate), 0)
        scale = ((1 - self.rate) * (1 + self.rate * SELU_FLOOR**2)) ** -0.5
        return scale * (jnp.where(kept, x, SELU_FLOOR) - self.rate * SELU_FLOOR)


class WideDense(nn.Module):
    """A dense layer whose kernel is far larger than its input.

    In training each device may hold only some of the kernel's rows. The devices then exchange
    inputs, which is much cheaper than summing the kernel's gradient and updating every copy.
    """

    width: int

    @nn.compact
    def __call__(self, x: Float[Array, "batch inputs"]) -> Float[Array, "batch width"]:
        shape = (x.shape[1], self.width)
        kernel = self.variable(
            "params", SPLIT_KERNEL, lambda: glorot(self.make_rng("params"), shape)
        ).value
        bias = self.param("bias", nn.initializers.zeros, (self.width,))[None]
        if len(kernel) == x.shape[1]:
            return x @ kernel + bias
        # With the clouds last, none of the three large products needs a transposed copy.
        rows = lax.all_to_all(x.T, context().axis_name, 0, 1, tiled=True)
        return lax.psum_scatter(rows.T @ kernel, context().axis_name, tiled=True) + bias


class Unit(nn.Module):
    """The state of a linear map, batch norm and ReLU.

    The map has no bias, because the norm would subtract it again.
    """

    width: int
    dtype: str = "float32"  # of products over points; parameters and moments stay float32
    kernel_init: Callable[..., Array] = glorot
    decay: float | None = None  # of the running averages, in place of the run's own

    def normalized(self, operation: Callable[..., PyTree], inputs: int, training: bool) -> PyTree:
        """Runs `operation(kernel, gamma, beta, moments=, axis_name=)` and tracks its moments."""
        kernel = self.param("kernel", self.kernel_init, (inputs, self.width))
        gamma = self.param("scale", nn.initializers.ones, (self.width,))
        beta = self.param("shift", nn.initializers.zeros, (self.width,))
        mean = self.variable("batch_stats", "mean", jnp.zeros_like, beta)
        variance = self.variable("batch_stats", "variance", jnp.ones_like, beta)
        if not training:
            running = Moments(mean.value, variance.value)
            return operation(kernel, gamma, beta, moments=running, axis_name=None)[0]
        output, moments = operation(
            kernel, gamma, beta, moments=None, axis_name=context().axis_name
        )
        decay = context().norm_decay if self.decay is None else self.decay
        if not self.is_initializing():
            for variable, value in zip((mean, variance), moments, strict=True):
                variable.value += (1 - decay) * (value - variable.value)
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
        mask: Mask,
        training: bool,
        transform: Array | None = None,
        context: Array | None = None,
    ) -> Deferred:
        def operation(kernel: Array, gamma: Array, beta: Array, **keywords: PyTree) -> PyTree:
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
        self, x: Deferred, mask: Mask, training: bool
    ) -> tuple[Float[Array, "batch width"], Deferred]:
        def operation(kernel: Array, gamma: Array, beta: Array, **statistics: PyTree) -> PyTree:
            kernel = kernel.astype(self.dtype)
            pooled, moments = fused_pool(x, kernel, gamma, beta, mask, **statistics)
            widened = norm.Widened(x.affine, kernel, norm.fold_norm(moments, gamma, beta))
            return (pooled, Deferred(x.linear, widened)), moments

        return self.normalized(operation, x.width, training)


class DenseUnit(Unit):
    """A unit on one vector per cloud."""

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch inputs"], training: bool
    ) -> Float[Array, "batch width"]:
        def operation(
            kernel: Array, gamma: Array, beta: Array, moments: Moments | None, axis_name: str | None
        ) -> PyTree:
            linear = x @ kernel
            if moments is None:
                moments = norm.merge_moments(jnp.ones_like(linear[:, 0]), linear, 0.0, axis_name)
            return norm.activate(linear, norm.fold_norm(moments, gamma, beta)), moments

        return self.normalized(operation, x.shape[-1], training)
