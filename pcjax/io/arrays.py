"""NPY, NPZ and KITTI's raw floats. Nothing is unpickled."""

import io
import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from pcjax.errors import InputError
from pcjax.io.cloud import Cloud
from pcjax.io.columns import NAME_THEM, SPELLINGS, Names, field_names, table_columns, to_cloud
from pcjax.io.limits import check_counts, check_size
from pcjax.io.storing import Chunks, Columns, brightness

KITTI_COLUMNS = ("x", "y", "z", "intensity")
TRIPLES = {
    **dict.fromkeys(("points", "xyz", "coords", "coord", "pos", "vertices"), "points"),
    **dict.fromkeys(("colors", "color", "colours", "rgb"), "colors"),
    **dict.fromkeys(("normals", "normal"), "normals"),
}


def _read_array(file: IO[bytes], size: int) -> np.ndarray:
    old = np.lib.format.read_magic(file) == (1, 0)
    header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
    shape, _, dtype = header(file)
    if dtype.hasobject:
        raise InputError("it holds pickled objects, which are never loaded. Save plain arrays.")
    if shape:
        check_counts(shape[0])
        check_size(shape[0], math.prod(shape[1:]) * dtype.itemsize, size - file.tell())
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


def read_npy(path: Path, names: Names) -> Cloud:
    """A row per point, or a structured array."""
    with path.open("rb") as file:
        return to_cloud(table_columns(_read_array(file, path.stat().st_size), names))


def read(path: Path, names: Names) -> Cloud:
    """NPZ: one table, or arrays by name. Those that do not have a row per point are left out."""
    arrays, others = {}, []
    with zipfile.ZipFile(path) as zipped:
        members = zipped.infolist()
        spelled = [Path(member.filename).name.removesuffix(".npy") for member in members]
        for key, member in zip(field_names(spelled), members, strict=True):
            with zipped.open(member) as file:
                arrays[key] = _read_array(file, member.file_size)
    faces = arrays.pop("faces", None)
    if faces is not None and (faces.dtype.kind not in "iuf" or (faces % 1).any()):
        raise InputError("its faces are not whole numbers.")
    tables = [name for name in arrays if TRIPLES.get(name) == "points"]
    if not tables and "x" not in arrays:
        tables = [name for name, array in arrays.items() if array.ndim > 1 or array.dtype.names]
        if len(tables) != 1:
            raise InputError(f"it needs an array named points, but has {', '.join(arrays)}.")
    named = []
    if tables:
        table = arrays.pop(tables[0])
        named = table_columns(table, list("xyz") if table.shape[1:] == (3,) else names)
    points = len(named[0][1] if named else arrays["x"])
    for name, array in arrays.items():
        triple = SPELLINGS[TRIPLES[name]][0].split() if name in TRIPLES else []
        if array.shape == (points, 3) and triple and triple[0] not in [*dict(named), *arrays]:
            named += zip(triple, array.T, strict=True)
        elif array.shape[:1] == (points,):
            named.append((name, array[:, 0] if array.shape[1:] == (1,) else array))
        else:
            others.append(f"array {name}")
    cloud = to_cloud(named, faces if faces is None or faces.ndim == 2 else faces.reshape(-1, 3))
    cloud.stored.names += spelled
    cloud.stored.others = others
    return cloud


def _archive(start: bytes, arrays: Columns) -> Chunks:
    """An archive's bytes with more arrays, which are compressed as its first one is."""
    with zipfile.ZipFile(buffer := io.BytesIO(start), "a") as zipped:
        zipped.compression = next((m.compress_type for m in zipped.infolist()), zipfile.ZIP_STORED)
        for name, array in arrays.items():
            with zipped.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.asarray(array), allow_pickle=False)
    yield buffer.getbuffer()


def write(cloud: Cloud, _: str) -> Chunks:
    """NPZ: `points`, `labels`, `faces`, and each field under its own name."""
    arrays = {"points": cloud.points, "labels": cloud.labels, "faces": cloud.faces}
    for name in cloud.fields:
        if name in arrays or cloud.field(name).dtype.hasobject:
            raise InputError(f"the field {name} has a reserved name, or holds Python objects.")
        arrays[name] = cloud.fields[name]
        if name in cloud.stored.scaled:
            arrays[name] = brightness(cloud, name).reshape(np.shape(cloud.fields[name]))
    yield b""
    yield from _archive(b"", {name: array for name, array in arrays.items() if array is not None})


def copy(cloud: Cloud, source: Path, added: Columns, _: str) -> Chunks:
    """The archive's own members, and one for each added field."""
    yield b""
    yield from _archive(source.read_bytes(), added)


def read_kitti(path: Path, names: Names) -> Cloud:
    """float32 rows of x, y, z and intensity, unless `names` says otherwise."""
    width = len(names or KITTI_COLUMNS)
    points, rest = divmod(path.stat().st_size, 4 * width)
    check_counts(points)
    if rest:
        raise InputError(
            f"its size is not whole rows of {width} floats, or it is truncated. {NAME_THEM}"
        )
    table = np.fromfile(path, "<f4").reshape(-1, width)
    if names is None and ((table[:, 3] < 0) | (table[:, 3] > 255)).any():
        raise InputError(f"its fourth column is no intensity, so it is not KITTI's. {NAME_THEM}")
    return to_cloud(table_columns(table, names or KITTI_COLUMNS))
