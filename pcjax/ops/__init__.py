"""Pure array functions: no config and no files."""

from pcjax.ops.conv import cell_means, pointwise_conv
from pcjax.ops.farthest import farthest_points
from pcjax.ops.grouping import Neighbors, ball_query, group, interpolate, nearest
from pcjax.ops.neighbors import Cells, neighbor_cells, room_for
from pcjax.ops.norm import Deferred, Moments, activate
from pcjax.ops.order import morton_order, xyz_order
from pcjax.ops.pool import fused_pool
from pcjax.ops.shared_mlp import shared_layer
from pcjax.ops.voxels import voxel_conv, voxel_pyramid

__all__ = [
    "Cells",
    "Deferred",
    "Moments",
    "Neighbors",
    "activate",
    "ball_query",
    "cell_means",
    "farthest_points",
    "fused_pool",
    "group",
    "interpolate",
    "morton_order",
    "nearest",
    "neighbor_cells",
    "pointwise_conv",
    "room_for",
    "shared_layer",
    "voxel_conv",
    "voxel_pyramid",
    "xyz_order",
]
