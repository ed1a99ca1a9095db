"""Flax networks. Each maps a `Batch` to an `Output`."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn

from pcjax.files import with_tuples
from pcjax.models.layers import Output, Training
from pcjax.models.pointnet import PointNet
from pcjax.models.pointwise import PointwiseCNN, PointwiseConv

__all__ = ["Output", "PointNet", "PointwiseCNN", "PointwiseConv", "Training", "build_network"]

NETWORKS = {"pointnet": PointNet, "pointwise": PointwiseCNN}


def build_network(architecture: Mapping[str, Any], classes: int) -> nn.Module:
    """The network that a config's `model`, or a saved model's architecture, describes."""
    fields = with_tuples(architecture)
    return NETWORKS[fields.pop("name")](classes=classes, **fields)
