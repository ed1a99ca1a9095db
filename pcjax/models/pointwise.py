"""Pointwise CNN (Hua et al., 2018): the convolution layer and the recognition network."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pcjax import ops
from pcjax.data.batch import Batch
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


def alpha_dropout(x: Array, rate: float, training: Training | None, layer: int) -> Array:
    """Dropout that keeps SELU's mean and variance (Klambauer et al., 2017)."""
    if training is None or not rate:
        return x
    scale = ((1 - rate) * (1 + rate * SELU_FLOOR**2)) ** -0.5
    dropped = jnp.where(keep_mask(training, layer, rate, x.shape[1:]), x, SELU_FLOOR)
    return scale * (dropped - rate * SELU_FLOOR)


def _sorted(batch: Batch, order: str) -> tuple[Array, Array]:
    """Points and features in order. The head needs every slot, so real points fill the padding."""

    def pick(arrays: Any, indices: Array) -> Any:
        return tuple(jnp.take_along_axis(x, indices[..., None], 1) for x in arrays)

    arrays: Any = jnp.asarray(batch.points), jnp.asarray(batch.features)
    if batch.mask is not None:
        mask = jnp.asarray(batch.mask)
        repeats = jnp.arange(mask.shape[1])[None] % jnp.maximum(mask.sum(1, keepdims=True), 1)
        arrays = pick(arrays, jnp.take_along_axis(jnp.argsort(~mask), repeats, 1))
    return pick(arrays, ORDERS[order](arrays[0]))


class PointwiseCNN(nn.Module):
    """Convolutions on sorted points, flattened into a dense head. Fields are the config's `model`.

    The head ties the network to one point count. Widths, dilations and cell sizes are per layer,
    and repeat if there are more layers than values.
    """

    classes: int
    layers: int = 4
    widths: Sequence[int] = (9,)
    dilations: Sequence[int] = (1, 2, 3, 4)
    cell_sizes: Sequence[float] = (0.1,)
    kernel_size: int = 3
    k: int = 0
    order: str = "xyz"
    inputs: str = "xyz"
    concatenate: bool = True
    residual: bool = False
    activation: str = "selu"
    head_width: int = 512
    dropout: float = 0.5
    activate_logits: bool = False

    @nn.compact
    def __call__(
        self, batch: Batch, training: Training | None = None, capacity: int | None = None
    ) -> Output:
        """`capacity` is that of `ops.neighbor_cells`, and is needed under jit."""
        points, features = _sorted(batch, self.order)
        x = points if self.inputs == "xyz" else jnp.ones_like(points)
        x = jnp.concatenate([x, features], -1)
        activation = getattr(jax.nn, self.activation)

        layer_cells, outputs = self._search(points, capacity), []
        for index, cells in enumerate(layer_cells):
            width = self.widths[index % len(self.widths)]
            y = activation(PointwiseConv(width, name=f"conv_{index}")(x, cells))
            x = (x + y) * 0.5**0.5 if self.residual and index and x.shape == y.shape else y
            outputs.append(x)

        flat = (jnp.concatenate(outputs, -1) if self.concatenate else x).reshape(len(x), -1)
        embedding = activation(WideDense(self.head_width, name="head")(flat, training))
        drop = alpha_dropout if self.activation == "selu" else dropout
        classifier = nn.Dense(self.classes, kernel_init=glorot, name="classifier")
        logits = classifier(drop(embedding, self.dropout, training, 0))
        pairs = jnp.stack([cells.needed for cells in layer_cells]).max()
        return Output(
            jax.nn.selu(logits) if self.activate_logits else logits, embedding, pairs=pairs
        )

    def _search(self, points: Array, capacity: int | None) -> list[ops.Cells]:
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
                points,
                size,
                dilations,
                kernel_size=self.kernel_size,
                k=self.k or None,
                capacity=capacity,
            )
            found.update(
                {(size, dilation): c for dilation, c in zip(dilations, cells, strict=True)}
            )
        return [found[key] for key in wanted]
