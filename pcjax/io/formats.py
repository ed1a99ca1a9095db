"""Reading and writing by file suffix."""

import contextlib
import importlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pcjax.errors import InputError
from pcjax.io.cloud import Cloud
from pcjax.io.columns import table_to_cloud
from pcjax.io.files import replacing

Input = str | os.PathLike[str] | Cloud | np.ndarray

# Modules are imported when first needed, since some of their libraries are slow to load.
READERS = {
    ".off": "meshes.read_off",
    ".obj": "meshes.read_obj",
    ".stl": "meshes.read_stl",
    ".ply": "ply.read",
    ".pcd": "pcd.read",
    **dict.fromkeys((".las", ".laz"), "las.read"),
    **dict.fromkeys((".xyz", ".txt", ".csv", ".tsv", ".asc", ".pts"), "text.read"),
    ".npy": "arrays.read_npy",
    ".npz": "arrays.read_npz",
    ".bin": "arrays.read_kitti",
}
WRITERS = {
    ".ply": "ply.write",
    ".pcd": "pcd.write",
    **dict.fromkeys((".las", ".laz"), "las.write"),
    **dict.fromkeys((".xyz", ".txt", ".csv"), "text.write"),
    ".npz": "arrays.write_npz",
}
SIGNATURES = {
    rb"ply\s*\nformat": (".ply",),
    rb"LASF": (".las", ".laz"),
    rb"C?N?OFF(\s*\n|\d)": (".off",),
    rb"# \.PCD|VERSION [\d.]+\s+FIELDS": (".pcd",),
    rb"\x93NUMPY": (".npy",),
    rb"PK\x03\x04": (".npz", ".zip", ".xlsx"),
}
CLASS_NAMES = "classes.txt"
NOT_DATA = re.compile(rf"\..*|{CLASS_NAMES}|(readme|licen[cs]e|changelog)(\W.*)?", re.IGNORECASE)


@contextlib.contextmanager
def naming(subject: object) -> Iterator[None]:
    """Starts the message of any `InputError` with the file that it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error.__cause__


def _function(table: dict[str, str], path: Path, verb: str) -> Callable[..., Any]:
    if path.suffix.lower() not in table:
        raise InputError(f"pcjax {verb} {', '.join(table)}, and not {path.suffix or 'this'}.")
    module, name = table[path.suffix.lower()].split(".")
    return getattr(importlib.import_module(f"pcjax.io.{module}"), name)


def read(path: str | Path, columns: str | Sequence[str] | None = None) -> Cloud:
    """Reads a cloud or mesh, by its suffix.

    `columns` names the columns of a text, NPY or `.bin` file, as in "x,y,z,intensity,_,label",
    where "_" skips one. A file that cannot be read raises an `InputError` that names it.
    """
    path = Path(path)
    names = columns.split(",") if isinstance(columns, str) else columns
    with naming(path):
        if not path.is_file():
            raise InputError("there is no such file.")
        reader = _function(READERS, path, "reads")
        try:
            _check_signature(path)
            cloud = reader(path, names if columns else None)
        except InputError:
            raise
        except Exception as error:  # Each library has its own errors for a damaged file.
            reason = " ".join(str(error).split())[:200]
            raise InputError(
                f"it cannot be read as {path.suffix[1:].upper()}, and may be truncated or "
                f"misnamed ({type(error).__name__}: {reason})."
            ) from error
        if not len(cloud.points):
            raise InputError("it has no points.")
    return cloud


@contextlib.contextmanager
def reading(x: Any, columns: str | None) -> Iterator[Cloud]:
    """Any `Input` as a cloud. Errors about it name its file."""
    is_path = isinstance(x, str | os.PathLike)
    cloud = read(x, columns) if is_path else x
    with naming(x if is_path else "The cloud"):
        if not isinstance(cloud, Cloud):
            cloud = table_to_cloud(np.asarray(x), columns.split(",") if columns else None)
        yield cloud


def _check_signature(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        raise InputError("it is empty.")
    for signature, suffixes in SIGNATURES.items():
        if re.match(signature, start) and path.suffix.lower() not in suffixes:
            raise InputError(f"it is really a {' or '.join(suffixes)} file. Rename or convert it.")


def write(path: str | Path, cloud: Cloud) -> None:
    """Writes a cloud, by the suffix. The file appears whole or not at all.

    Only PLY and NPZ keep faces.
    """
    path = Path(path)
    with naming(path):
        writer = _function(WRITERS, path, "writes")
        if not len(cloud.points):
            raise InputError("the cloud has no points.")
        with replacing(path) as scratch:
            writer(scratch, cloud)


def entries(folder: Path) -> list[Path]:
    """A folder's subfolders and readable files, without hidden files, READMEs and the like."""

    def is_data(path: Path) -> bool:
        if path.is_dir():
            return not path.name.startswith(".") and path.name != "__MACOSX"
        return path.suffix.lower() in READERS and not NOT_DATA.fullmatch(path.name)

    return sorted(filter(is_data, folder.iterdir()))


def find_files(path: Path) -> list[Path]:
    """The file itself, or the data files anywhere below a folder, in order."""
    return (
        [file for entry in entries(path) for file in find_files(entry)] if path.is_dir() else [path]
    )
