"""Pointwise CNN (Hua et al., 2018): the convolution layer and its two networks."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pcjax import ops
from pcjax.datasets.batch import Batch
from pcjax.models.layers import Output, Training, WideDense, dropout, glorot, keep_mask

SELU_FLOOR = -1.7580993408473766
ORDERS = {"xyz": ops.xyz_order, "morton": ops.morton_order}


class PointwiseConv(nn.Module):
    """`ops.pointwise_conv` with its weights. Like the authors' layer, it has no bias."""

    width: int

    @nn.compact
    def __call__(
        self, features: Float[Array, "batch points inputs"], cells: ops.Cells
    ) -> Float[Array, "batch points width"]:
        shape = (*[cells.kernel_size] * 3, features.shape[-1], self.width)
        return ops.pointwise_conv(features, self.param("kernel", glorot, shape), cells)


def most_pairs(cells: Sequence[ops.Cells]) -> Array:
    """The capacity that all of these cells fit in."""
    return jnp.stack([one.needed for one in cells]).max()


def alpha_dropout(x: Array, rate: float, training: Training | None, layer: int) -> Array:
    """Dropout that keeps SELU's mean and variance (Klambauer et al., 2017)."""
    if training is None or not rate:
        return x
    scale = ((1 - rate) * (1 + rate * SELU_FLOOR**2)) ** -0.5
    dropped = jnp.where(keep_mask(training, layer, rate, x.shape[1:]), x, SELU_FLOOR)
    return scale * (dropped - rate * SELU_FLOOR)


def _sorted(batch: Batch, order: str) -> Batch:
    """The points in order. The head needs every slot, so real points fill the padding."""

    def pick(arrays: Any, indices: Array) -> Any:
        return tuple(jnp.take_along_axis(x, indices[..., None], 1) for x in arrays)

    arrays: Any = jnp.asarray(batch.points), jnp.asarray(batch.features)
    if batch.mask is not None:
        mask = jnp.asarray(batch.mask)
        repeats = jnp.arange(mask.shape[1])[None] % jnp.maximum(mask.sum(1, keepdims=True), 1)
        arrays = pick(arrays, jnp.take_along_axis(jnp.argsort(~mask), repeats, 1))
    points, features = pick(arrays, ORDERS[order](arrays[0]))
    return batch._replace(points=points, features=features, mask=None)


class PointwiseTrunk(nn.Module):
    """The chain of convolutions that both networks start with. Fields are the config's `model`.

    Widths, dilations and cell sizes are per layer, and repeat if there are more layers than values.
    """

    classes: int
    layers: int = 4
    widths: Sequence[int] = (9,)
    dilations: Sequence[int] = (1, 2, 3, 4)
    cell_sizes: Sequence[float] = (0.1,)
    kernel_size: int = 3
    k: int = 0
    inputs: str = "xyz"
    concatenate: bool = True
    residual: bool = False
    activation: str = "selu"
    activate_logits: bool = True

    def convolve(self, batch: Batch, capacity: int | None) -> tuple[Array, list[ops.Cells]]:
        """The features that the head reads, and each layer's cells."""
        x = batch.points if self.inputs == "xyz" else jnp.ones_like(batch.points)
        x = jnp.concatenate([x, batch.features], -1)
        layer_cells, outputs = self._search(batch, capacity), []
        for index, cells in enumerate(layer_cells):
            layer = PointwiseConv(self.widths[index % len(self.widths)], name=f"conv_{index}")
            y = getattr(jax.nn, self.activation)(layer(x, cells))
            x = (x + y) * 0.5**0.5 if self.residual and index and x.shape == y.shape else y
            outputs.append(x)
        return jnp.concatenate(outputs, -1) if self.concatenate else x, layer_cells

    def output(self, logits: Array, embedding: Array, cells: Sequence[ops.Cells]) -> Output:
        """The network's result."""
        logits = jax.nn.selu(logits) if self.activate_logits else logits
        return Output(logits, embedding, pairs=most_pairs(cells))

    def _search(self, batch: Batch, capacity: int | None) -> list[ops.Cells]:
        """Each layer's cells, from one search per cell size."""
        sizes: Any = (None,) if self.k else self.cell_sizes
        wanted = [
            (sizes[index % len(sizes)], self.dilations[index % len(self.dilations)])
            for index in range(self.layers)
        ]
        found = {}
        for size in dict.fromkeys(size for size, _ in wanted):
            dilations = sorted({dilation for other, dilation in wanted if other == size})
            cells = ops.neighbor_cells(
                batch.points,
                size,
                dilations,
                mask=batch.mask,
                kernel_size=self.kernel_size,
                k=self.k or None,
                capacity=capacity,
            )
            found.update(
                {(size, dilation): c for dilation, c in zip(dilations, cells, strict=True)}
            )
        return [found[key] for key in wanted]


class PointwiseCNN(PointwiseTrunk):
    """Convolutions on sorted points, flattened into a dense head, which fixes the point count."""

    order: str = "xyz"
    head_width: int = 512
    dropout: float = 0.5

    @nn.compact
    def __call__(
        self, batch: Batch, training: Training | None = None, capacity: int | None = None
    ) -> Output:
        """`capacity` is that of `ops.neighbor_cells`, and is needed under jit."""
        x, cells = self.convolve(_sorted(batch, self.order), capacity)
        hidden = WideDense(self.head_width, name="head")(x.reshape(len(x), -1), training)
        embedding = getattr(jax.nn, self.activation)(hidden)
        drop = alpha_dropout if self.activation == "selu" else dropout
        classifier = nn.Dense(self.classes, kernel_init=glorot, name="classifier")
        return self.output(classifier(drop(embedding, self.dropout, training, 0)), embedding, cells)


class PointwiseSegmenter(PointwiseTrunk):
    """Fully convolutional: one more convolution, on the first layer's cells, gives the logits."""

    @nn.compact
    def __call__(
        self, batch: Batch, training: Training | None = None, capacity: int | None = None
    ) -> Output:
        """`capacity` is that of `ops.neighbor_cells`, and is needed under jit."""
        x, cells = self.convolve(batch, capacity)
        return self.output(PointwiseConv(self.classes, name="classifier")(x, cells[0]), x, cells)
