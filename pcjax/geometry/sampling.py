"""From a cloud or mesh of any size to a fixed number of rows. One input always gives the same."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from pcjax.errors import InputError
from pcjax.geometry import even
from pcjax.geometry.features import LABELS, feature
from pcjax.geometry.preprocessing import BY_ORDER, EVEN, Preprocessing, turn_upright, width
from pcjax.geometry.strays import find_spikes, find_strays, position_keys
from pcjax.io.cloud import Cloud

# For each point that even sampling wants: the draws on a mesh, and the most points of a cloud.
DRAWS_PER_POINT, MOST_EXAMINED = 4, 128


class Sample(NamedTuple):
    """An object as a network's input, before it is normalised."""

    rows: Float[np.ndarray, "num_points channels"]  # centred xyz and the fields, then zeros
    real: int  # rows before the padding
    centre: Float[np.ndarray, " 3"]  # what was subtracted from the coordinates
    non_finite: int  # points that were left out as NaN, infinite or withheld
    strays: int  # points, or faces and points drawn on them, that were left out as strays


def _in_own_order(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """The faces, each with its winding, in an order that neither the file nor the pose decides."""
    keys = position_keys(points)
    corners = np.sort(keys[faces])
    faces = faces[np.lexsort(corners.T)]
    # The distance from the middle comes first, and the position breaks its ties.
    offsets = points - points[faces].mean((0, 1))
    radii = np.linalg.norm(offsets / (np.abs(offsets[faces]).max() or 1), axis=1).round(6)
    firsts = np.lexsort((keys[faces], radii[faces]))[:, :1]
    faces = np.take_along_axis(faces, (firsts + np.arange(3)) % 3, 1)
    return faces[np.lexsort(radii[faces].T)]


def _choose(
    points: np.ndarray, count: int, method: str, keep_strays: bool
) -> tuple[np.ndarray, int]:
    """The places of up to `count` of a cloud's points, and how many were left out as dust."""
    places, dust = np.arange(len(points)), 0
    if len(points) > count and method != BY_ORDER:
        places = np.argsort(position_keys(points))
    if len(places) > (most := count * (MOST_EXAMINED if method == EVEN else 1)):
        places = np.random.default_rng(0).choice(places, most, replace=False)
    if method == EVEN:
        kept, counts = even.thinned(points[places], even.CANDIDATES * count)
        places = places[kept]
        if not keep_strays:
            found = even.find_dust(points[places], counts)
            places, dust = places[~found], counts[found].sum() * len(points) // counts.sum()
        places = places[even.farthest(points[places], count)]
    return places, dust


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
    method: str = BY_ORDER,
) -> Sample:
    """Points on a mesh's faces, or of a cloud or a mesh's `vertices`, by one of the `SAMPLINGS`.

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
        chosen, dust = _choose(cloud.points[places], num_points, method, keep_strays)
        real, strays = np.hstack([table[places[chosen]] for table in tables]), strays + dust
    else:
        faces = cloud.faces[usable[cloud.faces].all(1)]
        if len(faces) and not keep_strays:
            found = find_spikes(cloud.points, faces)
            faces, strays = faces[~found], found.sum()
        blended = [
            None if name == "normals" and not cloud.has(name) else feature(cloud, name, model)
            for name in fields
        ]
        if len(faces) and method != BY_ORDER:
            faces = _in_own_order(np.nan_to_num(cloud.points, posinf=0, neginf=0), faces)
        drawn = num_points * (DRAWS_PER_POINT if method == EVEN else 1)
        real = _on_surface(cloud, faces, [cloud.points, *blended], drawn)
        if not keep_strays:
            found = find_strays(real[:, :3])
            real, strays = real[~found], strays + found.sum()
        real = real[even.farthest(real[:, :3], num_points)]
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
