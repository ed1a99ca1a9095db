"""Flax networks. Each maps a `Batch` to an `Output`."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn

from pcjax.io.files import with_tuples
from pcjax.models.hybrid import Hybrid, HybridSegmenter
from pcjax.models.layers import Output, Training
from pcjax.models.pointnet import PointNet, PointNetSegmenter
from pcjax.models.pointwise import PointwiseCNN, PointwiseConv, PointwiseSegmenter

__all__ = [
    "Hybrid",
    "HybridSegmenter",
    "Output",
    "PointNet",
    "PointNetSegmenter",
    "PointwiseCNN",
    "PointwiseConv",
    "PointwiseSegmenter",
    "Training",
    "build_network",
]

NETWORKS = {
    "pointnet": PointNet,
    "pointwise": PointwiseCNN,
    "hybrid": Hybrid,
    "pointnet_segment": PointNetSegmenter,
    "pointwise_segment": PointwiseSegmenter,
    "hybrid_segment": HybridSegmenter,
}


def build_network(architecture: Mapping[str, Any], classes: int) -> nn.Module:
    """The network that a config's `model`, or a saved model's architecture, describes."""
    fields = with_tuples(architecture)
    return NETWORKS[fields.pop("name")](classes=classes, **fields)
