"""PointNet's networks (Qi et al., 2017), with the variants of Li et al."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pcjax.config.keys import FRACTION, WIDTH, key, one_of, several
from pcjax.datasets.batch import Batch
from pcjax.models.calling import Output
from pcjax.models.layers import DenseUnit, Dropout, Mask, Network, PointUnit, PooledUnit, glorot
from pcjax.ops.norm import Deferred, activate, keep_real

SEGMENT_HEAD_NORM_DECAY = 0.9  # The original leaves these units out of its schedule.


def _coordinate_init(key: Array, shape: tuple[int, int], dtype: type = float) -> Array:
    """The original's first layer is a 1 x 3 convolution, so Glorot counts 3 x the outputs."""
    bound = (6 / (shape[0] * (1 + shape[1]))) ** 0.5
    return jax.random.uniform(key, shape, dtype, -bound, bound)


class TNet(nn.Module):
    """Predicts each cloud's alignment matrix, which starts as the identity."""

    dtype: str = "float32"
    widths: tuple[int, ...] = (64, 128, 1024)
    head_widths: tuple[int, ...] = (512, 256)

    @nn.compact
    def __call__(self, x: Deferred, mask: Mask, training: bool) -> Float[Array, "batch size size"]:
        size = x.linear.shape[-1]
        for index, width in enumerate(self.widths[:-1]):
            init = _coordinate_init if x.affine is None else glorot
            x = PointUnit(width, self.dtype, init, name=f"point_{index}")(x, mask, training)
        pooled, _ = PooledUnit(self.widths[-1], self.dtype, name="pool")(x, mask, training)
        for index, width in enumerate(self.head_widths):
            pooled = DenseUnit(width, name=f"head_{index}")(pooled, training)
        offset = nn.Dense(size * size, kernel_init=nn.initializers.zeros, name="matrix")(pooled)
        return offset.reshape(-1, size, size) + jnp.eye(size, dtype=offset.dtype)[None]


class SharedLayers(Network):
    """The keys of both of PointNet's networks."""

    local_widths: tuple[int, ...] = key(
        (64, 64), "The first layers that all points share.", several(WIDTH)
    )
    dtype: str = key("float32", "Of the products over points.", one_of("float32", "bfloat16"))


class PointNet(SharedLayers):
    """Shared layers, max pooling and a dense head."""

    transforms: bool = key(True, "Both T-Nets.")
    global_widths: tuple[int, ...] = key(
        (64, 128, 1024),
        "Shared layers after the feature transform. The last is pooled.",
        several(WIDTH, 2),
    )
    inner_dropout: float = key(0.0, "Within the head. PointNet's released code has 0.3.", FRACTION)

    @nn.compact
    def __call__(self, batch: Batch, training: bool = False) -> Output:
        mask = batch.mask
        points = keep_real(jnp.asarray(batch.points), mask)
        input_transform = feature_transform = None
        if self.transforms:
            tnet = TNet(self.dtype, name="input_tnet")
            input_transform = tnet(Deferred(points), mask, training)
            points = points @ input_transform
        x = Deferred(jnp.concatenate([points, keep_real(jnp.asarray(batch.features), mask)], -1))
        for index, width in enumerate(self.local_widths):
            init = glorot if index else _coordinate_init
            x = PointUnit(width, self.dtype, init, name=f"local_{index}")(x, mask, training)

        if self.transforms:
            feature_transform = TNet(self.dtype, name="feature_tnet")(x, mask, training)
        for index, width in enumerate(self.global_widths[:-1]):
            unit = PointUnit(width, self.dtype, name=f"global_{index}")
            x = unit(x, mask, training, None if index else feature_transform)
        pool = PooledUnit(self.global_widths[-1], self.dtype, name="pool")
        embedding, _ = pool(x, mask, training)

        for index, width in enumerate(self.head_widths):
            if index:
                embedding = Dropout(self.inner_dropout)(embedding, training)
            embedding = DenseUnit(width, name=f"head_{index}")(embedding, training)
        return Output(
            self.classify(embedding, training), embedding, input_transform, feature_transform
        )


class PointNetSegmenter(SharedLayers):
    """Each point's widest features, joined with the block's pooled ones, feed a per-point head."""

    local_widths: tuple[int, ...] = (64, 64, 64, 128, 1024)
    context_widths: tuple[int, ...] = key(
        (256, 128), "Dense layers on the pooled vector.", several(WIDTH)
    )

    @nn.compact
    def __call__(self, batch: Batch, training: bool = False) -> Output:
        mask = batch.mask
        x = Deferred(keep_real(jnp.concatenate([batch.points, batch.features], -1), mask))
        for index, width in enumerate(self.local_widths[:-1]):
            init = glorot if index else _coordinate_init
            x = PointUnit(width, self.dtype, init, name=f"local_{index}")(x, mask, training)
        context, x = PooledUnit(self.local_widths[-1], self.dtype, name="pool")(x, mask, training)
        for index, width in enumerate(self.context_widths):
            context = DenseUnit(width, name=f"context_{index}")(context, training)

        for index, width in enumerate(self.head_widths):
            unit = PointUnit(width, self.dtype, decay=SEGMENT_HEAD_NORM_DECAY, name=f"head_{index}")
            x = unit(x, mask, training, context=None if index else context)
        embedding = activate(*x)
        return Output(self.classify(embedding, training), embedding)


class PointNetParts(SharedLayers):
    """The head sees every shared layer, their pool, and the features, which hold the category."""

    local_widths: tuple[int, ...] = (64, 128, 128)
    global_widths: tuple[int, int] = key(
        (512, 2048), "The two shared layers after the feature transform.", several(WIDTH, 2, 2)
    )
    head_widths: tuple[int, ...] = (256, 256, 128)
    dropout: float = 0.0
    inner_dropout: float = key(0.2, "Between the layers of the head.", FRACTION)

    @nn.compact
    def __call__(self, batch: Batch, training: bool = False) -> Output:
        mask, dtype = batch.mask, self.dtype
        points, features = (keep_real(jnp.asarray(x), mask) for x in batch[:2])
        tnet = TNet(dtype, head_widths=(128, 128), name="input_tnet")
        input_transform = tnet(Deferred(points), mask, training)
        layers = [Deferred(points @ input_transform)]
        for index, width in enumerate(self.local_widths):
            init = glorot if index else _coordinate_init
            layers += [
                PointUnit(width, dtype, init, name=f"local_{index}")(layers[-1], mask, training)
            ]
        feature_transform = TNet(dtype, (256, 1024), name="feature_tnet")(
            layers[-1], mask, training
        )
        unit = PointUnit(self.global_widths[0], dtype, name="global_0")
        layers += [unit(layers[-1], mask, training, feature_transform)]
        pooled, last = PooledUnit(self.global_widths[1], dtype, name="pool")(
            layers[-1], mask, training
        )

        x = jnp.concatenate([*(activate(*layer) for layer in (*layers[1:], last)), features], -1)
        for index, width in enumerate(self.head_widths):
            x = Dropout(self.inner_dropout)(x, training) if index else x
            unit = PointUnit(width, dtype, name=f"head_{index}")
            x = activate(*unit(Deferred(x), mask, training, context=None if index else pooled))
        return Output(self.classify(x, training), x, input_transform, feature_transform)
