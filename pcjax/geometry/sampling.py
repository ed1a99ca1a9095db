"""From a cloud or mesh of any size to a fixed number of rows. One input always gives the same."""

import numpy as np
from jaxtyping import Float

from pcjax.errors import InputError
from pcjax.geometry.preprocessing import WIDTHS, width
from pcjax.io.cloud import Cloud
from pcjax.io.columns import NAME_THEM, UNNAMED


def feature(cloud: Cloud, name: str) -> Float[np.ndarray, "points width"]:
    """A field that a network needs."""
    if not cloud.has(name):
        unnamed = any(field.startswith(UNNAMED) for field in cloud.fields)
        present = ", ".join(["xyz", *filter(cloud.has, cloud.fields)])
        raise InputError(
            f"it lacks the feature {name}, and has {present}. "
            + (NAME_THEM if unnamed else f"Add {name}, or use a model trained without it.")
        )
    table = cloud.field(name)
    if table.shape[1] != WIDTHS.get(name, 1) or table.dtype.kind not in "iufb":
        raise InputError(f"its field {name} must hold {WIDTHS.get(name, 1)} number(s) per point.")
    return table


def _on_surface(cloud: Cloud, fields: tuple[str, ...], count: int) -> np.ndarray:
    """Points spread over the faces by area, with their vertices' fields blended."""
    assert cloud.faces is not None
    corners = cloud.points[cloud.faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    areas = np.nan_to_num(np.linalg.norm(normals, axis=1), posinf=0)
    if not areas.sum():
        raise InputError("its faces have no area, so it has no shape.")
    rng = np.random.default_rng(0)
    # One draw in each equal share of the area: more even than independent draws.
    targets = (rng.permutation(count) + rng.random(count)) / count * areas.sum()
    chosen = np.searchsorted(areas.cumsum(), targets, "right").clip(max=np.flatnonzero(areas)[-1])
    weights, faces = rng.dirichlet(np.ones(3), count)[..., None], cloud.faces[chosen]
    parts = [(corners[chosen] * weights).sum(1)]
    for name in fields:
        if name == "normals" and name not in cloud.fields:
            parts.append(normals[chosen] / areas[chosen, None])
        else:
            parts.append((feature(cloud, name)[faces] * weights).sum(1))
    return np.concatenate(parts, 1)


def _among_points(cloud: Cloud, fields: tuple[str, ...], count: int) -> np.ndarray:
    """A uniform random choice among the finite points, wherever they are in the file."""
    tables = [cloud.points, *(feature(cloud, name) for name in fields)]
    finite = np.flatnonzero(np.isfinite(cloud.points).all(1))
    if len(finite) > count:
        finite = np.random.default_rng(0).choice(finite, count, replace=False)
    return np.concatenate([table[finite] for table in tables], 1)


def count_non_finite(cloud: Cloud) -> int:
    """The points that no network sees."""
    return int((~np.isfinite(cloud.points).all(1)).sum())


def sample(
    cloud: Cloud, num_points: int, fields: tuple[str, ...]
) -> tuple[Float[np.ndarray, "num_points channels"], int]:
    """Rows of centred xyz and the fields, padded with zeros, and the number of real ones.

    A field's NaN values, such as normals that could not be estimated, become zero.
    """
    real = (_among_points if cloud.faces is None else _on_surface)(cloud, fields, num_points)
    if not len(real):
        raise InputError("it has no finite point.")
    if not np.ptp(real[:, :3], axis=0).any():
        raise InputError("all its points are in one place, so it has no shape.")
    real[:, :3] -= real[:, :3].mean(0)  # while still in float64
    if not 1e-15 < np.abs(real[:, :3]).max() < 1e15:
        raise InputError("its extent is beyond 1e-15 to 1e15, so it is probably damaged.")
    rows = np.zeros((num_points, 3 + width(fields)), np.float32)
    rows[: len(real)] = np.nan_to_num(real, posinf=0, neginf=0)
    return rows, len(real)
