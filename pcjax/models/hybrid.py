"""The hybrid networks: Pointwise CNN's cells see local shape, and PointNet's pool the whole."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from pcjax import ops
from pcjax.config.keys import DILATION, POSITIVE, WIDTH, key, several
from pcjax.datasets.batch import Batch
from pcjax.models.calling import Output
from pcjax.models.layers import Mask, Network, PointUnit, PooledUnit, glorot
from pcjax.models.pointwise import NeighborCells
from pcjax.ops.norm import Deferred, activate, count_real, keep_real

CENTRES = np.indices((3, 3, 3), np.float32)[::-1].reshape(3, 27).T - 1  # of the cells, as xyz
ROOT_FLOOR = 0.002  # in cell sizes: below it the root is a line, so that rounding is not amplified
DENSITY_POINTS = 256  # Counts are scaled to a cloud of this many points.


def local_shape(
    points: Float[Array, "batch points 3"],
    cells: ops.Cells,
    cell_size: float,
    totals: Float[Array, " batch"] | None = None,
) -> Float[Array, "batch centres channels"]:
    """For each cell: the offset of its points' mean, in cell sizes, and 1. Zeros if it is empty.

    Given each cloud's number of real points, it is finer. It takes the signed root of the offset
    from the cell's own centre, which tells a flat surface from a slightly wavy one. It adds the
    root of each cell's share of the cloud, which tells one sheet from two close ones.
    """
    scaled = jnp.concatenate([points / cell_size, jnp.ones_like(points[..., :1])], -1)
    means, counts = ops.cell_means(scaled, cells)
    origins = scaled[:, : counts.shape[1]].at[..., 3].set(0)[:, :, None]
    if totals is not None:
        origins += np.pad(CENTRES, ((0, 0), (0, 1)))[None, None]
    shape = (means - origins * means[..., 3:]).reshape(*counts.shape[:2], -1)
    if totals is None:
        return shape
    density = jnp.sqrt(counts * (DENSITY_POINTS / jnp.maximum(totals, 1))[:, None, None])
    return jnp.concatenate([shape * lax.rsqrt(jnp.abs(shape) + ROOT_FLOOR), density], -1)


def mean_pool(features: Deferred, mask: Mask) -> Float[Array, "batch channels"]:
    """The mean over the real points, amplified, since means vary less than maxima do."""
    total = keep_real(activate(*features), mask).sum(1)
    return 4 * total / count_real(features.linear, mask)[:, None]


class HybridTrunk(Network):
    """What both hybrid networks start with."""

    cell_size: float = key(0.12, "The side of each of a point's 27 cells.", POSITIVE)
    fine_shape: bool = key(True, "Amplifies small offsets and sees density. For clean shapes.")
    width: int = key(128, "Of the first layer and the residual blocks.", WIDTH)
    block_dilations: tuple[int, ...] = key(
        (), "A residual convolution for each.", several(DILATION, 0)
    )
    block_channels: int = key(16, "What a block's convolution reads.", WIDTH)
    global_widths: tuple[int, ...] = key(
        (128, 1024), "Shared layers after the blocks. The last is pooled.", several(WIDTH, 2)
    )

    def encode(self, batch: Batch, training: bool) -> tuple[Deferred, Deferred, Array]:
        """Each point's local features, and the pool's input and output."""
        mask = batch.mask
        points, features = (keep_real(jnp.asarray(x), mask) for x in (batch.points, batch.features))
        cells = NeighborCells(self.cell_size, (1, *self.block_dilations))(points, mask)
        totals = count_real(points, mask) if self.fine_shape else None
        shape = local_shape(points, cells[1], self.cell_size, totals)
        # Coordinates and features are few beside the shape's channels, so they are amplified.
        inputs = jnp.concatenate([shape, points / self.cell_size, 4 * features], -1)
        local = PointUnit(self.width, name="first")(Deferred(inputs), mask, training)

        for index, dilation in enumerate(self.block_dilations):
            narrow = PointUnit(self.block_channels, name=f"narrow_{index}")(local, mask, training)
            # A linear map of the cell means is a pointwise convolution.
            means, _ = ops.cell_means(activate(*narrow), cells[dilation])
            around = Deferred(means.reshape(*points.shape[:2], -1))
            change = PointUnit(self.width, name=f"block_{index}")(around, mask, training)
            local = Deferred(activate(*local) + activate(*change))

        x = local
        for index, width in enumerate(self.global_widths[:-1]):
            x = PointUnit(width, name=f"global_{index}")(x, mask, training)
        pooled, _ = PooledUnit(self.global_widths[-1], name="pool")(x, mask, training)
        return local, x, pooled


class Hybrid(HybridTrunk):
    """A dense head on max- and mean-pooled features, for any order and number of points."""

    @nn.compact
    def __call__(self, batch: Batch, training: bool = False) -> Output:
        _, last, highest = self.encode(batch, training)
        return self.dense_head(
            jnp.concatenate([highest, mean_pool(last, batch.mask)], -1), training
        )


class HybridSegmenter(HybridTrunk):
    """A per-point head on the local features and the block's pooled ones."""

    cell_size: float = 0.15
    fine_shape: bool = False
    width: int = 64
    block_dilations: tuple[int, ...] = (1, 2, 4)
    global_widths: tuple[int, ...] = (64, 256)
    head_widths: tuple[int, ...] = (128, 64)
    dropout: float = 0.0

    @nn.compact
    def __call__(self, batch: Batch, training: bool = False) -> Output:
        x, _, pooled = self.encode(batch, training)
        context = nn.relu(nn.Dense(self.width, kernel_init=glorot, name="context")(pooled))
        for index, width in enumerate(self.head_widths):
            unit = PointUnit(width, name=f"head_{index}")
            x = unit(x, batch.mask, training, context=None if index else context)
        embedding = activate(*x)
        return Output(self.classify(embedding, training), embedding)
