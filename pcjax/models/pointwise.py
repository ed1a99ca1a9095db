"""Pointwise CNN (Hua et al., 2018): the convolution layer and its two networks."""

import dataclasses
import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from pcjax import ops
from pcjax.config.keys import DILATION, FRACTION, POSITIVE, WIDTH, between, key, one_of, several
from pcjax.datasets.batch import Batch
from pcjax.models.calling import Output, context
from pcjax.models.layers import Dropout, Mask, WideDense, glorot
from pcjax.ops.search import MAX_PAIRS
from pcjax.runtime.parallel import SPLIT_KERNEL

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


class NeighborCells(nn.Module):
    """`ops.neighbor_cells` with a capacity that training and prediction size and enlarge."""

    cell_size: float | None
    dilations: tuple[int, ...] = (1,)
    kernel_size: int = 3
    k: int | None = None
    centres: int | None = None
    copies: int = 1  # of each cloud, which the network has made. The capacity is for one of them.

    def __call__(
        self, points: Float[Array, "batch points 3"], mask: Mask = None
    ) -> dict[int, ops.Cells]:
        """The cells of each dilation, from one search."""
        dilations, capacity = sorted(set(self.dilations)), context().capacity
        found = ops.neighbor_cells(
            points,
            self.cell_size,
            dilations,
            mask=mask,
            kernel_size=self.kernel_size,
            k=self.k,
            centres=self.centres,
            capacity=capacity and min(self.copies * capacity, MAX_PAIRS - 1),
        )
        if not self.is_initializing():
            self.sow("pairs", "needed", [-(-cells.needed // self.copies) for cells in found])
        return dict(zip(dilations, found, strict=True))


def _sorted(batch: Batch, order: str) -> Batch:
    """The points in order. The head needs every slot, so real points fill the padding."""

    def pick(arrays: list[Array], indices: Array) -> list[Array]:
        return [jnp.take_along_axis(x, indices[..., None], 1) for x in arrays]

    arrays = [jnp.asarray(batch.points), jnp.asarray(batch.features)]
    if batch.mask is not None:
        mask = jnp.asarray(batch.mask)
        repeats = jnp.arange(mask.shape[1])[None] % jnp.maximum(mask.sum(1, keepdims=True), 1)
        arrays = pick(arrays, jnp.take_along_axis(jnp.argsort(~mask), repeats, 1))
    points, features = pick(arrays, ORDERS[order](arrays[0]))
    return batch._replace(points=points, features=features, mask=None)


class PointwiseTrunk(nn.Module):
    """The chain of convolutions that both networks start with."""

    classes: int
    layers: int = key(4, "Convolutions.", between(1, 256))
    widths: tuple[int, ...] = key((9,), "For each layer. A short list repeats.", several(WIDTH))
    dilations: tuple[int, ...] = key(
        (1, 2, 3, 4), "Likewise. 1 turns à-trous off.", several(DILATION)
    )
    cell_sizes: tuple[float, ...] = key((0.1,), "Likewise.", several(POSITIVE, kind=float))
    kernel_size: int = key(3, "Cells along each axis.", one_of(1, 3, 5, 7, 9, 11))
    k: int = key(0, "If set, a point's k-th nearest neighbour sizes its cells.", between(0, 4096))
    inputs: str = key("xyz", "The first layer's features.", one_of("xyz", "ones"))
    concatenate: bool = key(True, "The head reads every layer, and not only the last.")
    residual: bool = key(False, "(input + output) / √2 after each later layer of equal width.")
    activation: str = key("selu", "SELU comes with alpha dropout.", one_of("selu", "relu"))
    activate_logits: bool = key(True, "SELU on the logits, as in the authors' code.")

    def convolve(self, batch: Batch) -> tuple[Array, list[ops.Cells]]:
        """The features that the head reads, and each layer's cells."""
        x = batch.points if self.inputs == "xyz" else jnp.ones_like(batch.points)
        x = jnp.concatenate([x, batch.features], -1)
        layer_cells, outputs = self._search(batch), []
        for index, cells in enumerate(layer_cells):
            layer = PointwiseConv(self.widths[index % len(self.widths)], name=f"conv_{index}")
            y = getattr(jax.nn, self.activation)(layer(x, cells))
            x = (x + y) * 0.5**0.5 if self.residual and index and x.shape == y.shape else y
            outputs.append(x)
        return jnp.concatenate(outputs, -1) if self.concatenate else x, layer_cells

    def output(self, logits: Array, embedding: Array) -> Output:
        """The network's result."""
        return Output(jax.nn.selu(logits) if self.activate_logits else logits, embedding)

    def _search(self, batch: Batch) -> list[ops.Cells]:
        """Each layer's cells, from one search per cell size."""
        sizes = itertools.cycle([None] if self.k else self.cell_sizes)
        wanted = list(itertools.islice(zip(sizes, itertools.cycle(self.dilations)), self.layers))
        found = {}
        for size in dict.fromkeys(size for size, _ in wanted):
            dilations = tuple(dilation for other, dilation in wanted if other == size)
            search = NeighborCells(size, dilations, self.kernel_size, self.k or None)
            found[size] = search(batch.points, batch.mask)
        return [found[size][dilation] for size, dilation in wanted]


class PointwiseCNN(PointwiseTrunk):
    """Convolutions on sorted points, flattened into a dense head, which fixes the point count."""

    fixed_points = True

    order: str = key("xyz", "How the points are sorted for the head.", one_of(*ORDERS))
    head_width: int = key(512, "Of the head, which is the embedding.", WIDTH)
    dropout: float = key(0.5, "The share that is dropped before the classifier.", FRACTION)

    @nn.compact
    def __call__(self, batch: Batch, training: bool = False) -> Output:
        x, _ = self.convolve(_sorted(batch, self.order))
        hidden = WideDense(self.head_width, name="head")(self.flatten(x))
        embedding = getattr(jax.nn, self.activation)(hidden)
        dropped = Dropout(self.dropout, self.activation == "selu")(embedding, training)
        classifier = nn.Dense(self.classes, kernel_init=glorot, name="classifier")
        return self.output(classifier(dropped), embedding)

    def flatten(self, x: Float[Array, "batch points channels"]) -> Float[Array, "batch inputs"]:
        """What the head reads."""
        return x.reshape(len(x), -1)


class TiedPointwiseCNN(PointwiseCNN):
    """A way to train `PointwiseCNN`, in which each run of sorted points shares the head's weights.

    Points that follow each other along x lie anywhere in y and z, so their order is noise, which a
    free head learns by heart. With shared weights the head needs only each run's mean.
    """

    fixed_points = False

    runs: int = 32

    @classmethod
    def of(cls, network: PointwiseCNN, runs: int) -> "TiedPointwiseCNN":
        """The same network, with so many runs."""
        names = (field.name for field in dataclasses.fields(network))
        return cls(**{name: getattr(network, name) for name in names}, runs=runs)

    def flatten(self, x: Float[Array, "batch points channels"]) -> Float[Array, "batch inputs"]:
        return super().flatten(x.reshape(len(x), self.runs, -1, x.shape[2]).mean(2))

    def untie(self, params: PyTree, points: int) -> PyTree:
        """The parameters with which `PointwiseCNN` gives the same output for so many points."""
        kernel, length = params["head"][SPLIT_KERNEL], points // self.runs
        rows = (kernel / length).reshape(self.runs, -1).repeat(length, 0)
        head = {**params["head"], SPLIT_KERNEL: rows.reshape(-1, self.head_width)}
        return {**params, "head": head}


class PointwiseSegmenter(PointwiseTrunk):
    """Fully convolutional: one more convolution, on the first layer's cells, gives the logits."""

    @nn.compact
    def __call__(self, batch: Batch, training: bool = False) -> Output:
        x, cells = self.convolve(batch)
        return self.output(PointwiseConv(self.classes, name="classifier")(x, cells[0]), x)
