"""Reading and writing by file suffix."""

import contextlib
import functools
import os
import pkgutil
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcjax.errors import InputError
from pcjax.io.cloud import Cloud
from pcjax.io.columns import Names, table_columns, to_cloud
from pcjax.io.files import replacing
from pcjax.io.limits import check_cloud
from pcjax.io.storing import Chunks, Columns
from pcjax.io.text import open_text

Input = str | os.PathLike[str] | Cloud | np.ndarray


class Format(NamedTuple):
    """A kind of file. Writers are given the target's suffix, and yield its bytes."""

    suffixes: tuple[str, ...]
    read: Callable[[Path, Names], Cloud]
    write: Callable[[Cloud, str], Chunks] | None = None
    copy: Callable[[Cloud, Path, Columns, str], Chunks] | None = None  # a file with more fields
    signature: bytes | None = None  # a pattern for its first bytes
    holds_faces: bool = False


def _later[Result](name: str) -> Callable[..., Result]:
    """A function whose module is imported when it is called, since some libraries load slowly."""
    resolve = functools.cache(pkgutil.resolve_name)
    return lambda *arguments: resolve(f"pcjax.io.{name}")(*arguments)


def _writable(
    suffixes: str, module: str, signature: bytes | None = None, holds_faces: bool = False
) -> Format:
    read, write, copy = (f"{module}:{name}" for name in ("read", "write", "copy"))
    kinds = tuple(suffixes.split())
    return Format(kinds, _later(read), _later(write), _later(copy), signature, holds_faces)


ZIP = rb"PK\x03\x04"
FORMATS = (
    Format((".off",), _later("meshes:read_off"), signature=rb"C?N?OFF(\s*\n|\d)"),
    Format((".obj",), _later("meshes:read_obj")),
    Format((".stl",), _later("meshes:read_stl")),
    Format((".glb",), _later("assemblies:read_gltf"), signature=rb"glTF"),
    Format((".gltf",), _later("assemblies:read_gltf")),
    Format((".3mf",), _later("assemblies:read_3mf"), signature=ZIP),
    Format((".e57",), _later("e57:read"), signature=rb"ASTM-E57"),
    _writable(".ply", "ply", rb"ply\s*\nformat", holds_faces=True),
    _writable(".pcd", "pcd", rb"# \.PCD|VERSION [\d.]+\s+FIELDS"),
    _writable(".las .laz", "las", rb"LASF"),
    # These differ in their separators, so a copy from one to another is written anew.
    _writable(".xyz .txt .asc", "tables"),
    _writable(".csv", "tables"),
    _writable(".tsv", "tables"),
    Format((".pts",), _later("tables:read")),
    Format((".npy",), _later("arrays:read_npy"), signature=rb"\x93NUMPY"),
    _writable(".npz", "arrays", ZIP, holds_faces=True),
    Format((".bin",), _later("arrays:read_kitti")),
)
READERS = {suffix: kind for kind in FORMATS for suffix in kind.suffixes}
WRITERS = {suffix: kind for suffix, kind in READERS.items() if kind.write}
COPC = ".copc.laz"
CLASS_NAMES = "classes.txt"
NOT_DATA = re.compile(rf"\..*|{CLASS_NAMES}|(readme|licen[cs]e|changelog)(\W.*)?", re.IGNORECASE)


@contextlib.contextmanager
def naming(subject: object) -> Iterator[None]:
    """Starts the message of any `InputError` with the file that it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error.__cause__


def _find(table: dict[str, Format], path: Path, verb: str) -> Format:
    if path.suffix.lower() not in table:
        raise InputError(f"pcjax {verb} {', '.join(table)}, and not {path.suffix or 'this'}.")
    return table[path.suffix.lower()]


def _check_signature(path: Path, own: Format) -> None:
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        raise InputError("it is empty.")
    kinds = [kind for kind in FORMATS if kind.signature and re.match(kind.signature, start)]
    if kinds and own not in kinds:
        suffixes = [suffix for kind in kinds[::-1] for suffix in kind.suffixes]
        suffixes += [".zip", ".xlsx"] * start.startswith(b"PK")
        raise InputError(f"it is really a {' or '.join(suffixes)} file. Rename or convert it.")


def labels_file(path: Path) -> Path:
    """Where Semantic3D keeps the labels of a scan, one on each line."""
    return path.with_suffix(".labels")


def _read_labels(path: Path, points: int) -> np.ndarray:
    with open_text(path) as file, contextlib.suppress(ValueError):
        labels = np.loadtxt(file, np.int64, ndmin=1) if path.stat().st_size else np.zeros(0)
        if labels.shape == (points,):
            return labels
    raise InputError(
        f"{path.name} beside it must have one whole number on each of {points:,} lines. Copy it "
        "again if it is truncated, or move it away."
    )


@contextlib.contextmanager
def explaining(path: Path) -> Iterator[Format]:
    """Around the reading of a file in the format that it yields: any error names its cause."""
    if not path.is_file():
        raise InputError("there is no such file.")
    kind = _find(READERS, path, "reads")
    try:
        _check_signature(path, kind)
        yield kind
    except InputError:
        raise
    except MemoryError as error:
        raise InputError("it does not fit in memory. Split it into tiles.") from error
    except PermissionError as error:
        raise InputError("there is no permission to read it.") from error
    except Exception as error:  # Each library has its own errors for a damaged file.
        raise InputError(
            f"it cannot be read as {path.suffix[1:].upper()}, and may be truncated or "
            f"misnamed ({_reason(error)})."
        ) from error


def read(path: str | Path, columns: str | Sequence[str] | None = None) -> Cloud:
    """Reads a cloud or mesh, by its suffix.

    `columns` names the columns of a text, NPY or `.bin` file, as in "x,y,z,intensity,_,label",
    where "_" skips one. A file that cannot be read raises an `InputError` that names it.
    """
    path = Path(path)
    names = columns.split(",") if isinstance(columns, str) else columns
    with naming(path):
        with explaining(path) as kind:
            cloud = kind.read(path, names if columns else None)
        if not len(cloud.points):
            raise InputError("it has no points.")
        check_cloud(cloud)
        if not cloud.has_labels and (beside := labels_file(path)).is_file():
            cloud.labels = _read_labels(beside, len(cloud.points))
    return cloud


@contextlib.contextmanager
def reading(x: Input, columns: str | None) -> Iterator[Cloud]:
    """Any `Input` as a cloud. Errors about it name its file."""
    if isinstance(x, str | os.PathLike):
        cloud = read(Path(x), columns)
        with naming(x):
            yield cloud
        return
    with naming("The cloud"):
        names = columns.split(",") if columns else None
        cloud = x if isinstance(x, Cloud) else to_cloud(table_columns(np.asarray(x), names))
        check_cloud(cloud)
        yield cloud


def target_format(path: Path) -> Format:
    """The format that a file of this name must have."""
    if path.name.lower().endswith(COPC):
        raise InputError(f"pcjax writes LAZ with no COPC index. End the name in .laz, not {COPC}.")
    return _find(WRITERS, path, "writes")


def encode(cloud: Cloud, path: Path) -> Chunks:
    """The bytes of a cloud, in the format that the path names."""
    kind = target_format(path)
    assert kind.write
    if not len(cloud.points):
        raise InputError("the cloud has no points.")
    if cloud.faces is not None and not kind.holds_faces:
        raise InputError(
            f"the mesh's {len(cloud.faces):,} faces would be lost in a {path.suffix} file. Write "
            "a PLY or NPZ file, or remove them."
        )
    return kind.write(cloud, path.suffix.lower())


def _reason(error: Exception) -> str:
    words = str(error).partition("; use `usecols`")[0].split()  # NumPy's advice is for programmers.
    return f"{type(error).__name__}: {' '.join(words)[:200]}"


def save(path: Path, chunks: Chunks, make_folder: bool = False) -> None:
    """Writes a file whole or not at all. Errors name it, and not the scratch file."""
    try:
        if make_folder:
            path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch, scratch.open("wb") as file:
            file.writelines(chunks)
    except InputError:
        raise
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    except Exception as error:  # Each compressor has its own errors.
        raise InputError(f"it could not be written ({_reason(error)}).") from error


def write(path: str | Path, cloud: Cloud) -> None:
    """Writes a cloud, by the suffix. The file appears whole or not at all.

    Fields or faces that the format cannot hold raise an `InputError`.
    """
    with naming(path):
        save(Path(path), encode(cloud, Path(path)))


def entries(folder: Path) -> list[Path]:
    """A folder's subfolders and readable files, without hidden files, READMEs and runs."""

    def is_data(path: Path) -> bool:
        if path.is_dir():
            is_run = (path / "config.json").exists() and (path / "metrics.jsonl").exists()
            return not (is_run or path.name.startswith(".") or path.name == "__MACOSX")
        return path.suffix.lower() in READERS and not NOT_DATA.fullmatch(path.name)

    found = sorted(filter(is_data, folder.iterdir()))
    # Beside a glTF file, a .bin holds its vertices and is no KITTI scan.
    has_buffers = any(path.suffix.lower() == ".gltf" for path in found)
    return [path for path in found if not (has_buffers and path.suffix.lower() == ".bin")]


def find_files(path: Path) -> list[Path]:
    """The file itself, or the data files anywhere below a folder, in order."""
    return (
        [file for entry in entries(path) for file in find_files(entry)] if path.is_dir() else [path]
    )
