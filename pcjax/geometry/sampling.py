"""From a cloud or mesh of any size to a fixed number of rows. One input always gives the same."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from pcjax.errors import InputError
from pcjax.geometry.features import LABELS, feature
from pcjax.geometry.preprocessing import Preprocessing, turn_upright, width
from pcjax.geometry.strays import find_spikes, find_strays
from pcjax.io.cloud import Cloud


class Sample(NamedTuple):
    """An object as a network's input, before it is normalised."""

    rows: Float[np.ndarray, "num_points channels"]  # centred xyz and the fields, then zeros
    real: int  # rows before the padding
    centre: Float[np.ndarray, " 3"]  # what was subtracted from the coordinates
    non_finite: int  # points that were left out as NaN, infinite or withheld
    strays: int  # points, or faces and points drawn on them, that were left out as strays


def _on_surface(
    cloud: Cloud, faces: np.ndarray, tables: list[np.ndarray | None], count: int
) -> np.ndarray:
    """Points spread over the faces by area, with blended fields. None stands for face normals."""
    corners = cloud.points[faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    areas = np.nan_to_num(np.linalg.norm(normals, axis=1), posinf=0)
    if not areas.sum():
        raise InputError("its faces have no area, so it has no shape.")
    rng = np.random.default_rng(0)
    # One draw in each equal share of the area: more even than independent draws.
    targets = (rng.permutation(count) + rng.random(count)) / count * areas.sum()
    chosen = np.searchsorted(areas.cumsum(), targets, "right").clip(max=np.flatnonzero(areas)[-1])
    weights, flat = (
        rng.dirichlet(np.ones(3), count)[..., None],
        normals[chosen] / areas[chosen, None],
    )
    return np.hstack([flat if t is None else (t[faces[chosen]] * weights).sum(1) for t in tables])


def sample(
    cloud: Cloud,
    num_points: int,
    fields: tuple[str, ...],
    model: Preprocessing | None = None,
    keep_strays: bool = False,
    up: str | None = None,
    vertices: bool = False,
) -> Sample:
    """A mesh is sampled by area, and a cloud or a mesh's `vertices` by a uniform random choice.

    A field's NaN values, such as normals that could not be estimated, become zero. If the file's
    format has a vertical axis of its own, the rows are turned so that it becomes `up`.
    """
    usable = cloud.usable()
    places, strays = np.flatnonzero(usable), 0
    if not len(places):
        raise InputError("it has no finite point.")
    if cloud.faces is None or vertices or LABELS in fields:  # Labels cannot be blended.
        tables = [cloud.points, *(feature(cloud, name, model) for name in fields)]
        if not keep_strays and cloud.faces is None:  # Vertices far apart may span a face.
            found = find_strays(cloud.points if usable.all() else cloud.points[places])
            places, strays = places[~found], found.sum()
        if len(places) > num_points:
            places = np.random.default_rng(0).choice(places, num_points, replace=False)
        real = np.hstack([table[places] for table in tables])
    else:
        faces = cloud.faces[usable[cloud.faces].all(1)]
        if len(faces) and not keep_strays:
            found = find_spikes(cloud.points, faces)
            faces, strays = faces[~found], found.sum()
        blended = [
            None if name == "normals" and not cloud.has(name) else feature(cloud, name, model)
            for name in fields
        ]
        real = _on_surface(cloud, faces, [cloud.points, *blended], num_points)
        if not keep_strays:
            found = find_strays(real[:, :3])
            real, strays = real[~found], strays + found.sum()
    if not np.ptp(real[:, :3], axis=0).any():
        raise InputError("all its points are in one place, so it has no shape.")
    real[:, :3] -= (centre := real[:, :3].mean(0))  # while still in float64
    if not 1e-15 < np.abs(real[:, :3]).max() < 1e15:
        raise InputError("its extent is beyond the limits of 1e-15 to 1e15, so it may be damaged.")
    rows = np.zeros((num_points, 3 + width(fields)), np.float32)
    rows[: len(real)] = np.nan_to_num(real, posinf=0, neginf=0)
    if up and cloud.stored.up:
        rows = turn_upright(rows, cloud.stored.up, up, "normals" in fields)
    return Sample(rows, len(real), centre, int((~usable).sum()), int(strays))
