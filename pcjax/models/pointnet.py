"""PointNet's networks (Qi et al., 2017), with the variants of Li et al."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pcjax.datasets.batch import Batch
from pcjax.models.layers import DenseUnit, Output, PointUnit, PooledUnit, Training, dropout, glorot
from pcjax.ops.norm import Deferred, activate, keep_real

TNET_WIDTHS, TNET_HEAD_WIDTHS = (64, 128, 1024), (512, 256)
SEGMENT_HEAD_NORM_DECAY = 0.9  # The original leaves these units out of its schedule.


def _coordinate_init(key: Array, shape: tuple[int, int], dtype: Any = float) -> Array:
    """The original's first layer is a 1 x 3 convolution, so Glorot counts 3 x the outputs."""
    bound = (6 / (shape[0] * (1 + shape[1]))) ** 0.5
    return jax.random.uniform(key, shape, dtype, -bound, bound)


class TNet(nn.Module):
    """Predicts each cloud's alignment matrix, which starts as the identity."""

    dtype: Any = "float32"

    @nn.compact
    def __call__(
        self, x: Deferred, mask: Any, training: Training | None
    ) -> Float[Array, "batch size size"]:
        size = x.linear.shape[-1]
        for index, width in enumerate(TNET_WIDTHS[:-1]):
            init = _coordinate_init if x.affine is None else glorot
            x = PointUnit(width, self.dtype, init, name=f"point_{index}")(x, mask, training)
        pooled, _ = PooledUnit(TNET_WIDTHS[-1], self.dtype, name="pool")(x, mask, training)
        for index, width in enumerate(TNET_HEAD_WIDTHS):
            pooled = DenseUnit(width, name=f"head_{index}")(pooled, training)
        offset = nn.Dense(size * size, kernel_init=nn.initializers.zeros, name="matrix")(pooled)
        return offset.reshape(-1, size, size) + jnp.eye(size, dtype=offset.dtype)[None]


class PointNet(nn.Module):
    """Shared layers, max pooling and a dense head. The fields are the config's `model`."""

    classes: int
    transforms: bool = True
    local_widths: Sequence[int] = (64, 64)
    global_widths: Sequence[int] = (64, 128, 1024)
    head_widths: Sequence[int] = (512, 256)
    dropout: float = 0.3
    inner_dropout: float = 0.0
    dtype: Any = "float32"

    @nn.compact
    def __call__(
        self, batch: Batch, training: Training | None = None, capacity: int | None = None
    ) -> Output:
        """`capacity` belongs to networks that search for neighbours; this one does not."""
        mask: Any = batch.mask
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
                embedding = dropout(embedding, self.inner_dropout, training, index)
            embedding = DenseUnit(width, name=f"head_{index}")(embedding, training)
        classifier = nn.Dense(self.classes, kernel_init=glorot, name="classifier")
        logits = classifier(dropout(embedding, self.dropout, training, 0))
        return Output(logits, embedding, input_transform, feature_transform)


class PointNetSegmenter(nn.Module):
    """Each point's widest features, joined with the block's pooled ones, feed a per-point head."""

    classes: int
    local_widths: Sequence[int] = (64, 64, 64, 128, 1024)
    context_widths: Sequence[int] = (256, 128)
    head_widths: Sequence[int] = (512, 256)
    dropout: float = 0.3
    dtype: Any = "float32"

    @nn.compact
    def __call__(
        self, batch: Batch, training: Training | None = None, capacity: int | None = None
    ) -> Output:
        """`capacity` belongs to networks that search for neighbours; this one does not."""
        mask: Any = batch.mask
        x = Deferred(keep_real(jnp.concatenate([batch.points, batch.features], -1), mask))
        for index, width in enumerate(self.local_widths[:-1]):
            init = glorot if index else _coordinate_init
            x = PointUnit(width, self.dtype, init, name=f"local_{index}")(x, mask, training)
        context, x = PooledUnit(self.local_widths[-1], self.dtype, name="pool")(x, mask, training)
        for index, width in enumerate(self.context_widths):
            context = DenseUnit(width, name=f"context_{index}")(context, training)

        fixed = training and training._replace(norm_decay=SEGMENT_HEAD_NORM_DECAY)
        for index, width in enumerate(self.head_widths):
            unit = PointUnit(width, self.dtype, name=f"head_{index}")
            x = unit(x, mask, fixed, context=None if index else context)
        embedding = activate(*x)
        classifier = nn.Dense(self.classes, kernel_init=glorot, name="classifier")
        return Output(classifier(dropout(embedding, self.dropout, training, 0)), embedding)
