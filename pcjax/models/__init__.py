"""Flax networks and layers. A network maps a `Batch` to an `Output`."""

from pcjax.models.calling import Context, Output, apply, build_network
from pcjax.models.hybrid import Hybrid, HybridSegmenter
from pcjax.models.pointnet import PointNet, PointNetParts, PointNetSegmenter
from pcjax.models.pointwise import NeighborCells, PointwiseCNN, PointwiseConv, PointwiseSegmenter
from pcjax.models.pyramid import Pyramid
from pcjax.models.unet import UNetSegmenter

__all__ = [
    "Context",
    "Hybrid",
    "HybridSegmenter",
    "NeighborCells",
    "Output",
    "PointNet",
    "PointNetParts",
    "PointNetSegmenter",
    "PointwiseCNN",
    "PointwiseConv",
    "PointwiseSegmenter",
    "Pyramid",
    "UNetSegmenter",
    "apply",
    "build_network",
]
