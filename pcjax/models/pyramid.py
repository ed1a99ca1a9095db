"""The pyramid: Pointwise CNN's convolution, around fewer and fewer points, in wider cells."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pcjax import ops
from pcjax.config.keys import POINTS, POSITIVE, WIDTH, key, several
from pcjax.datasets.batch import Batch
from pcjax.errors import InputError
from pcjax.models.calling import Output
from pcjax.models.hybrid import local_shape, mean_pool
from pcjax.models.layers import Mask, Network, PointUnit, PooledUnit
from pcjax.models.pointwise import NeighborCells
from pcjax.ops.norm import Deferred, activate, count_real, keep_real

GAIN = 4  # Coordinates and features are few beside the cells' channels, so they are amplified.


def farthest_first(
    points: Float[Array, "batch points 3"], count: int, mask: Mask
) -> Int[Array, "batch points"]:
    """An order that starts with `count` farthest points, so that each level is a prefix of it.

    The first is the outermost point, so the stored order has no effect.
    """
    clouds, total, _ = points.shape
    places = jnp.arange(total, dtype=jnp.int32)[None]
    reach = (points**2).sum(2)
    outermost = (reach if mask is None else jnp.where(mask, reach, -1)).argmax(1)[:, None]
    swapped = jnp.where(places == 0, outermost, jnp.where(places == outermost, 0, places))
    real = None if mask is None else ops.group(mask, swapped)
    chosen = ops.group(swapped, ops.farthest_points(ops.group(points, swapped), count, real))
    # A cloud with too few points repeats its first choice, whose rank stays the lowest.
    ranks = jnp.full((clouds, total), count, jnp.int32)
    ranks = ranks.at[jnp.arange(clouds)[:, None], chosen].min(places[:, :count])
    return jnp.argsort(ranks, 1)


class Pyramid(Network):
    """A dense head on each level's max and mean, for any order and number of points."""

    centres: tuple[int, ...] = key((256, 64), "The farthest points of each level.", several(POINTS))
    cell_sizes: tuple[float, ...] = key(
        (0.14, 0.3),
        "The side of each of a centre's 27 cells, by level.",
        several(POSITIVE, kind=float),
    )
    widths: tuple[int, ...] = key((96, 192), "The channels of each level.", several(WIDTH))
    block_channels: int = key(24, "What a convolution reads of the level below.", WIDTH)
    pool_width: int = key(512, "The channels that are max-pooled at each level.", WIDTH)
    head_widths: tuple[int, ...] = (256, 256)
    quarter_turns: bool = key(
        False, "For `data.align` with z up and no features: predicts the mean of the four turns."
    )

    @nn.compact
    def __call__(self, batch: Batch, training: bool = False) -> Output:
        if not len(self.centres) == len(self.cell_sizes) == len(self.widths):
            raise InputError("model.centres, cell_sizes and widths need an entry for each level.")
        mask = batch.mask
        points, features = (keep_real(jnp.asarray(x), mask) for x in (batch.points, batch.features))
        order = farthest_first(points, min(self.centres[0], points.shape[1]), mask)
        self.sow("intermediates", "order", order)
        points, features, mask = jax.tree.map(
            lambda x: ops.group(x, order), (points, features, mask)
        )
        # Features may be vectors, which would have to turn too.
        turns = 4 if self.quarter_turns and not (training or features.shape[2]) else 1
        x, y, z = jnp.unstack(points, axis=2)
        footprints = ((x, y), (-y, x), (-x, -y), (y, -x))[:turns]
        points = jnp.concatenate([jnp.stack([*footprint, z], 2) for footprint in footprints])
        features, mask = jax.tree.map(lambda x: jnp.concatenate([x] * turns), (features, mask))
        output = self.dense_head(self.pooled(points, features, mask, training, turns), training)
        return jax.tree.map(lambda x: x.reshape(turns, len(order), -1).mean(0), output)

    def pooled(
        self, points: Array, features: Array, mask: Mask, training: bool, turns: int
    ) -> Array:
        """The max and the mean of every level, for points in the order of `farthest_first`."""
        below, pooled = None, []
        levels = zip(self.centres, self.cell_sizes, self.widths, strict=True)
        for level, (centres, size, width) in enumerate(levels):
            count = min(centres, points.shape[1])
            cells = NeighborCells(size, centres=count, copies=turns)(points, mask)[1]
            if below is None:
                shape = local_shape(points, cells, size, count_real(points, mask))
                inputs = [shape, points[:, :count] / size, GAIN * features[:, :count]]
            else:
                unit = PointUnit(self.block_channels, name=f"narrow_{level}")
                # A linear map of the cell means is a pointwise convolution.
                means, _ = ops.cell_means(activate(*unit(below, mask, training)), cells)
                own = activate(below.linear[:, :count], below.affine)
                inputs = [means.reshape(len(points), count, -1), own, GAIN * points[:, :count]]
            points, mask = points[:, :count], None if mask is None else mask[:, :count]
            joined = Deferred(jnp.concatenate(inputs, -1))
            below = PointUnit(width, name=f"level_{level}")(joined, mask, training)
            if not level:
                below = PointUnit(width, name="second")(below, mask, training)
            pool = PooledUnit(self.pool_width, name=f"pool_{level}" if level else "pool")
            pooled += [pool(below, mask, training)[0], mean_pool(below, mask)]
        return jnp.concatenate(pooled, -1)
