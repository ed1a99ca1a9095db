"""A U-Net of pointwise convolutions with one point to a cell, and a head on each point."""

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PyTree

from pcjax import ops
from pcjax.config.keys import POSITIVE, WIDTH, between, key, several
from pcjax.datasets.batch import Batch
from pcjax.models.calling import Output, context
from pcjax.ops.norm import keep_real
from pcjax.ops.rows import Lookup, map_rows, whole_turns
from pcjax.ops.voxels import SPAN, Level, voxel_means

FARTHEST = 2**30  # cells

lecun = nn.initializers.lecun_normal()


def _linear(weights: PyTree, x: Array) -> Array:
    return x @ weights["kernel"] + weights["bias"][None]


def _activate(weights: PyTree, x: Array) -> Array:
    """Layer norm and ReLU. Each row has its own moments, so no result depends on the tile."""
    x -= x.mean(1, keepdims=True)
    x *= lax.rsqrt((x * x).mean(1, keepdims=True) + 1e-5)
    return nn.relu(x * weights["scale"][None] + weights["shift"][None])


def _stem(weights: PyTree, means: Array) -> Array:
    return _linear(weights[1], nn.relu(_linear(weights[0], means)))


def _down(weights: PyTree, children: Array) -> Array:
    return _linear(weights, children.reshape(len(children), -1))


def _up(weights: PyTree, skip: Array, parents: Array) -> Array:
    return skip + _linear(weights, parents)


def _add(_: None, x: Array, change: Array) -> Array:
    return x + change


def _head(weights: PyTree, own: Array, voxel: Array) -> tuple[Array, Array]:
    embedding = nn.relu(_linear(weights[0], jnp.concatenate([voxel, own], 1)))
    return _linear(weights[1], embedding), embedding


def _with_activation(function: PyTree) -> PyTree:
    def both(weights: PyTree, *inputs: Array) -> tuple[Array, Array]:
        x = function(weights[0], *inputs)
        return x, _activate(weights[1], x)

    return both


class Linear(nn.Module):
    """The weights of a dense layer, for a function that `map_rows` runs."""

    @nn.compact
    def __call__(self, inputs: int, outputs: int) -> dict[str, Array]:
        return {
            "kernel": self.param("kernel", lecun, (inputs, outputs)),
            "bias": self.param("bias", nn.initializers.zeros, (outputs,)),
        }


class Stage(nn.Module):
    """`entry` gives a level's features, and each block adds a convolution of their activation."""

    width: int
    blocks: int

    @nn.compact
    def __call__(
        self, level: Level, entry: PyTree, weights: PyTree, *inputs: Array | Lookup
    ) -> tuple[Array, Array]:
        """The features and their activation."""
        for block in range(self.blocks + 1):
            norm = {
                "scale": self.param(f"scale_{block}", nn.initializers.ones, (self.width,)),
                "shift": self.param(f"shift_{block}", nn.initializers.zeros, (self.width,)),
            }
            x, active = map_rows(_with_activation(entry), level.rows, (weights, norm), *inputs)
            if block < self.blocks:
                kernel = self.param(f"kernel_{block}", lecun, (3, 3, 3, self.width, self.width))
                entry, weights, inputs = _add, None, (x, ops.voxel_conv(active, kernel, level))
        return x, active


class UNetSegmenter(nn.Module):
    """A point's logits depend only on the points within `reach`, so it takes tiles of any scene."""

    classes: int
    cell_size: float = key(0.05, "The side of the finest cells.", POSITIVE)
    widths: tuple[int, ...] = key(
        (16, 24, 32, 48, 64), "Of each level. Each has cells twice as wide.", several(WIDTH, 4, 7)
    )
    blocks: int = key(1, "Convolutions at each level on the way down.", between(1, 16))
    head_width: int = key(32, "Of the layer on each point, which is the embedding.", WIDTH)

    @property
    def period(self) -> float:
        """Moving a scene by a multiple of this changes nothing. It is the coarsest cell."""
        return self.cell_size * 2 ** (len(self.widths) - 1)

    @property
    def reach(self) -> float:
        """How far a point's logits see, counted from the faces of its coarsest cell."""
        return self.period * (2 * self.blocks + 1)

    @property
    def span(self) -> float:
        """The widest input. Beyond it the grid wraps around."""
        return self.cell_size * SPAN

    @nn.compact
    def __call__(self, batch: Batch, training: bool = False) -> Output:
        points, features = (keep_real(jnp.asarray(x), batch.mask) for x in batch[:2])
        places = jnp.clip(points / self.cell_size, -FARTHEST, FARTHEST)
        cells = jnp.floor(places)
        pyramid = ops.voxel_pyramid(
            cells.astype(jnp.int32), len(self.widths), batch.mask, context().capacity
        )
        if not self.is_initializing():
            self.sow("pairs", "needed", pyramid.needed)

        # The mean products of the offsets tell a plane from a crown within a single cell.
        offsets = 2 * (places - cells) - 1
        products = [2 * offsets * jnp.roll(offsets, shift, -1) for shift in (0, 1)]
        own = jnp.concatenate([offsets, *products, features], -1)
        own = own.reshape(-1, own.shape[-1])
        channels, first = own.shape[1], self.widths[0]

        levels, skips = pyramid.levels, []
        stem = Linear(name="stem")(channels, 2 * first), Linear(name="down_0")(2 * first, first)
        entry: tuple = _stem, stem, voxel_means(own, pyramid)
        for n, (level, width) in enumerate(zip(levels, self.widths, strict=True)):
            x, active = Stage(width, self.blocks, name=f"encoder_{n}")(level, *entry)
            skips.append(x)
            if n + 1 < len(levels):
                weights = Linear(name=f"down_{n + 1}")(8 * width, self.widths[n + 1])
                entry = _down, weights, Lookup(active, levels[n + 1].children)
        for n in reversed(range(len(levels) - 1)):
            weights = Linear(name=f"up_{n}")(self.widths[n + 1], self.widths[n])
            entry = _up, weights, skips[n], Lookup(active, levels[n].parents)
            _, active = Stage(self.widths[n], 1, name=f"decoder_{n}")(levels[n], *entry)

        head = (
            Linear(name="head")(first + channels, self.head_width),
            Linear(name="classifier")(self.head_width, self.classes),
        )
        count, spare = len(own), whole_turns(len(own)) - len(own)
        voxels = Lookup(active, jnp.pad(pyramid.row_of, (0, spare)))
        real = True if batch.mask is None else jnp.ravel(batch.mask)
        used = jnp.where(real, jnp.arange(count, dtype=jnp.int32), 0).max() + 1
        found = map_rows(_head, used, head, jnp.pad(own, ((0, spare), (0, 0))), voxels)
        return Output(*(x[:count].reshape(*points.shape[:2], -1) for x in found))
