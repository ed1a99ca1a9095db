"""NPY, NPZ and KITTI's raw floats. Nothing is unpickled."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pcjax.errors import InputError
from pcjax.io.cloud import Cloud
from pcjax.io.columns import NAME_THEM, SPELLINGS, check_size, plain_name, table_to_cloud, to_cloud

KITTI_COLUMNS = ("x", "y", "z", "intensity")
TRIPLES = {
    **dict.fromkeys(("points", "xyz", "coords", "coord", "pos", "vertices"), "points"),
    **dict.fromkeys(("colors", "color", "colours", "rgb"), "colors"),
    **dict.fromkeys(("normals", "normal"), "normals"),
}


def _read_array(file: Any, size: int) -> np.ndarray:
    old = np.lib.format.read_magic(file) == (1, 0)
    header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
    shape, _, dtype = header(file)
    if dtype.hasobject:
        raise InputError("it holds pickled objects, which are never loaded. Save plain arrays.")
    if shape:
        check_size(shape[0], np.prod(shape[1:], dtype=float) * dtype.itemsize, size - file.tell())
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


def read_npy(path: Path, names: Sequence[str] | None) -> Cloud:
    """A row per point, or a structured array."""
    with path.open("rb") as file:
        return table_to_cloud(_read_array(file, path.stat().st_size), names)


def read_npz(path: Path, names: Sequence[str] | None) -> Cloud:
    """One table, or arrays by name. Those that do not have a row per point are left out."""
    arrays = {}
    with zipfile.ZipFile(path) as zipped:
        for member in zipped.infolist():
            with zipped.open(member) as file:
                arrays[plain_name(Path(member.filename).stem)] = _read_array(file, member.file_size)
    faces = arrays.pop("faces", None)
    tables = [name for name in arrays if TRIPLES.get(name) == "points" or len(arrays) == 1]
    if tables and arrays[tables[0]].shape[1:] != (3,):
        cloud = table_to_cloud(arrays.pop(tables[0]), names)
        rest = to_cloud(
            {**dict(zip("xyz", cloud.points.T, strict=True)), **_columns(arrays, len(cloud.points))}
        )
        labels = cloud.labels if rest.labels is None else rest.labels
        return Cloud(cloud.points, {**cloud.fields, **rest.fields}, labels, faces)
    if tables:
        arrays["points"] = arrays.pop(tables[0])
    elif "x" not in arrays:
        raise InputError(f"it needs an array named points, but has {', '.join(arrays)}.")
    return to_cloud(_columns(arrays, len(arrays.get("points", arrays.get("x", ())))), faces)


def _columns(arrays: dict[str, np.ndarray], points: int) -> dict[str, np.ndarray]:
    columns: dict[str, np.ndarray] = {}
    for name, array in arrays.items():
        if name in TRIPLES and array.shape == (points, 3):
            columns.update(zip(SPELLINGS[TRIPLES[name]][0].split(), array.T, strict=True))
        elif array.shape[:1] == (points,):
            columns[name] = array[:, 0] if array.shape[1:] == (1,) else array
    return columns


def write_npz(path: Path, cloud: Cloud) -> None:
    """`points`, `labels`, `faces`, and each field under its own name."""
    arrays = {"points": cloud.points, "labels": cloud.labels, "faces": cloud.faces}
    for name in cloud.fields:
        if name in arrays or cloud.field(name).dtype.hasobject:
            raise InputError(f"the field {name} has a reserved name, or holds Python objects.")
    with path.open("wb") as file:
        present: Any = {k: v for k, v in {**arrays, **cloud.fields}.items() if v is not None}
        np.savez(file, **present)


def read_kitti(path: Path, names: Sequence[str] | None) -> Cloud:
    """float32 rows of x, y, z and intensity, unless `names` says otherwise."""
    width = len(names or KITTI_COLUMNS)
    if path.stat().st_size % (4 * width):
        raise InputError(f"its size is not whole rows of {width} floats, or it is cut. {NAME_THEM}")
    table = np.fromfile(path, "<f4").reshape(-1, width)
    if names is None and ((table[:, 3] < 0) | (table[:, 3] > 255)).any():
        raise InputError(f"its fourth column is no intensity, so it is not KITTI's. {NAME_THEM}")
    return table_to_cloud(table, names or KITTI_COLUMNS)
