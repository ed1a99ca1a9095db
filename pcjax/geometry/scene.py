"""A cloud as a scene: in its own frame, thinned, and ready to be cut into blocks."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from pcjax.errors import InputError
from pcjax.geometry import grid
from pcjax.geometry.features import check_feature, feature
from pcjax.geometry.preprocessing import (
    RELATIVE_XYZ,
    SCENE_XYZ,
    WIDTHS,
    Preprocessing,
    turn_upright,
    width,
)
from pcjax.io.cloud import Cloud

STRAY_SHARE, STRAY_MARGIN = 0.001, 0.05  # Points this rare and this far out do not set the bounds.
# Coordinates are rounded to this share of the unit, which removes what is left of a large offset.
RESOLUTION = 1e-4
VOXEL_SHIFT = 0.318  # Voxel faces avoid the round numbers that scanners and walls favour.
FARTHEST = 1e6  # in units; float32 tells nothing apart beyond it


class Scene(NamedTuple):
    """Lengths are in the file's unit, from the scene's low corner, with z up."""

    rows: Float[np.ndarray, "kept channels"]  # xyz and the fields, in the order of `keys`
    keys: Int[np.ndarray, " kept"]  # of `grid.Columns`
    extent: Float[np.ndarray, " 3"]
    kept: Int[np.ndarray, " kept"]  # each row's place in the cloud
    row_of: Int[np.ndarray, " points"]  # the row that stands for each point; -1 if it is not finite


def bounds(values: Float[np.ndarray, " points"]) -> tuple[float, float]:
    """The least and the greatest value, without strays."""
    low, high = np.quantile(values, (STRAY_SHARE, 1 - STRAY_SHARE), method="nearest")
    margin = STRAY_MARGIN * (high - low)
    near = (values >= low - margin) & (values <= high + margin)
    return values.min(where=near, initial=low), values.max(where=near, initial=high)


def finite_points(cloud: Cloud) -> Int[np.ndarray, " finite"]:
    """The places of the points that a network may see."""
    finite = np.flatnonzero(cloud.usable())
    if not len(finite):
        raise InputError("it has no finite point.")
    return finite


def _local_points(cloud: Cloud, finite: np.ndarray, up: str, unit: float, scale: float) -> tuple:
    points, extent = np.empty((len(finite), 3), np.float32), np.empty(3)
    for axis, direction in enumerate(turn_upright(np.eye(3), up, "z", False).T):
        source = np.abs(direction).argmax()
        values = cloud.points[finite, source] * (direction[source] * scale / unit)
        low, high = bounds(values)
        values = np.rint((values - low).clip(-FARTHEST, FARTHEST) / RESOLUTION)
        points[:, axis] = values * (RESOLUTION * unit)
        extent[axis] = np.rint(min(high - low, FARTHEST) / RESOLUTION) * (RESOLUTION * unit)
    return points, extent


def prepare(
    cloud: Cloud, settings: Preprocessing, up: str, thin: bool, scale: float = 1.0
) -> Scene:
    """With `thin`, the first point of each voxel stands for the rest. `scale` converts the unit."""
    blocks, fields = settings.blocks, settings.fields
    assert blocks is not None
    for name in set(fields) - {SCENE_XYZ, RELATIVE_XYZ}:
        check_feature(cloud, name)  # A missing one is reported before any work.
    finite = finite_points(cloud)
    points, extent = _local_points(cloud, finite, up, blocks.unit, scale)
    if thin:
        firsts, places = grid.group(points, blocks.spacing, VOXEL_SHIFT)
    else:
        firsts = places = np.arange(len(points))
    keys = grid.Columns.keys_of(points[firsts], blocks.size)
    order = np.argsort(keys, kind="stable")
    firsts, keys = firsts[order], keys[order]
    ranks = np.empty(len(order), places.dtype)
    ranks[order] = np.arange(len(order))
    row_of = np.full(len(cloud.points), -1, places.dtype)
    row_of[finite] = ranks[places]
    kept, points = finite[firsts], points[firsts]
    del finite, firsts, places, order, ranks

    rows, column = np.empty((len(kept), 3 + width(fields)), np.float32), 3
    rows[:, :3] = points
    for name in fields:
        if name in (SCENE_XYZ, RELATIVE_XYZ):
            sides = blocks.unit if name == SCENE_XYZ else np.maximum(extent, blocks.spacing)
            table = points / np.float32(sides)
        else:
            table = np.nan_to_num(feature(cloud, name, settings)[kept], False, 0, 0, 0)
        table = turn_upright(table, up, "z", False) if name == "normals" else table
        rows[:, column : (column := column + WIDTHS.get(name, 1))] = table
    return Scene(rows, keys, extent, kept, row_of)
