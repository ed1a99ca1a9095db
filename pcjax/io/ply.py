"""PLY, with every vertex property. No permissive library keeps labels and doubles both ways."""

import io
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from pcjax.errors import InputError
from pcjax.io.cloud import Cloud, triangulate
from pcjax.io.columns import check_size, to_cloud, to_columns, to_records

TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2"},
    **{"int": "i4", "uint": "u4", "float": "f4", "double": "f8"},
}
BYTE_ORDERS: dict[str, Any] = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
FACE_LISTS = ("vertex_indices", "vertex_index")
MAX_HEADER_LINES = 10_000


class Property(NamedTuple):
    """One column of an element."""

    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None  # set for a list


class Element(NamedTuple):
    """One table of the file."""

    name: str
    rows: int
    properties: list[Property]


def _read_header(file: BinaryIO) -> tuple[str, list[Element]]:
    encoding, elements = "", []
    if file.readline(16).decode("utf-8-sig", "replace").strip().lower() != "ply":
        raise InputError('it does not start with "ply".')
    for _ in range(MAX_HEADER_LINES):
        match file.readline(4096).decode("utf-8", "replace").split():
            case ["format", encoding, *_] if encoding in BYTE_ORDERS:
                pass
            case ["element", name, rows]:
                elements.append(Element(name, int(rows), []))
            case ["property", *words] if elements and encoding in BYTE_ORDERS:
                split = 3 if words[0] == "list" else 1
                *length, dtype = (
                    np.dtype(TYPES.get(kind, kind)).newbyteorder(BYTE_ORDERS[encoding])
                    for kind in words[split // 3 : split]
                )
                name = " ".join(words[split:])
                elements[-1].properties.append(Property(name, dtype, length[0] if length else None))
            case ["end_header"] if encoding in BYTE_ORDERS:
                return encoding, elements
    raise InputError("its header has no format or no end_header. It is truncated or damaged.")


def _read_binary(data: np.ndarray, element: Element) -> tuple[dict[str, Any], int]:
    """An element's columns, and the bytes that they took."""

    def row_dtype(at: int) -> np.dtype:
        parts: list[Any] = []
        for name, dtype, length_dtype in element.properties:
            if length_dtype is None:
                parts.append((name, dtype))
                continue
            length = int(np.frombuffer(data, length_dtype, 1, at + np.dtype(parts).itemsize)[0])
            parts += [(f"{name} length", length_dtype), (name, dtype, (length,))]
        return np.dtype(parts)

    least = sum((p.length_dtype or p.dtype).itemsize for p in element.properties)
    check_size(element.rows, least, len(data))
    dtype, names = row_dtype(0), [p.name for p in element.properties]
    if element.rows * dtype.itemsize <= len(data):
        table = np.frombuffer(data, dtype, element.rows)
        lengths = [
            table[f"{p.name} length"] for p in element.properties if p.length_dtype is not None
        ]
        if all((length == length[0]).all() for length in lengths):
            return {name: table[name] for name in names}, table.nbytes
    rows, at = [], 0  # The lists differ in length.
    for _ in range(element.rows):
        rows.append(np.frombuffer(data, row_dtype(at), 1, at)[0])
        at += rows[-1].nbytes
    return {name: [row[name] for row in rows] for name in names}, at


def _read_ascii(lines: Any, element: Element) -> dict[str, Any]:
    rows = itertools.islice(lines, element.rows)
    if all(p.length_dtype is None for p in element.properties):
        table = np.loadtxt(rows, ndmin=2, usecols=range(len(element.properties)))
        # Digits written for a float may say more than 32 bits hold, as UTM coordinates do.
        columns: dict[str, Any] = {
            p.name: column if p.dtype.kind == "f" else column.astype(np.int64)
            for p, column in zip(element.properties, table.T, strict=True)
        }
    else:
        columns = {p.name: [] for p in element.properties}
        for row in rows:
            words = row.split()
            for name, _, length_dtype in element.properties:
                length = 1 if length_dtype is None else int(words.pop(0))
                values, words = list(map(float, words[:length])), words[length:]
                if len(values) < length:
                    raise InputError(f"a {element.name} row is cut short: {row.strip()[:60]!r}.")
                columns[name].append(values[0] if length_dtype is None else values)
                if name in FACE_LISTS:
                    break
    if (found := len(next(iter(columns.values())))) != element.rows:
        raise InputError(f"it is truncated: {found:,} of {element.rows:,} {element.name} rows.")
    return columns


def read(path: Path, _: Sequence[str] | None) -> Cloud:
    """ASCII or binary. Polygons become triangles."""
    tables: dict[str, dict[str, Any]] = {}
    with path.open("rb") as file:
        encoding, elements = _read_header(file)
        elements = [element for element in elements if element.rows and element.properties]
        if encoding == "ascii":
            available = path.stat().st_size - file.tell()
            with io.TextIOWrapper(file, "utf-8", "replace") as text:
                lines = (line for line in text if not line.isspace())
                for element in elements:
                    check_size(element.rows, 1, available)
                    tables[element.name] = _read_ascii(lines, element)
        else:
            data = np.fromfile(file, np.uint8)
            for element in elements:
                tables[element.name], used = _read_binary(data, element)
                data = data[used:]
    if "vertex" not in tables:
        raise InputError("it has no points.")
    polygons = [tables["face"][name] for name in FACE_LISTS if name in tables.get("face", {})]
    vertex = next(element for element in elements if element.name == "vertex")
    scalars = [p.name for p in vertex.properties if p.length_dtype is None]
    columns = {name: np.asarray(tables["vertex"][name]) for name in scalars}
    return to_cloud(columns, triangulate(polygons[0]) if polygons else None)


def write(path: Path, cloud: Cloud) -> None:
    """Binary, with coordinates as doubles."""
    names = {np.dtype(code): name for name, code in TYPES.items()}
    columns = to_columns(cloud)
    for name, column in columns.items():
        if column.dtype.newbyteorder("=") not in names:
            columns[name] = column.astype(np.float64)
            if (columns[name].astype(column.dtype) != column).any() and column.dtype.kind != "f":
                raise InputError(f"PLY cannot hold the 64-bit field {name}. Write an NPZ file.")
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(cloud.points)}"]
    header += [f"property {names[c.dtype.newbyteorder('=')]} {name}" for name, c in columns.items()]
    if cloud.faces is not None:
        header += [f"element face {len(cloud.faces)}", "property list uchar int vertex_indices"]
    with path.open("wb") as file:
        file.write("\n".join([*header, "end_header\n"]).encode())
        to_records(columns).tofile(file)
        if cloud.faces is not None:
            corners = dict(zip("abc", cloud.faces.astype(np.int32).T, strict=True))
            to_records({"n": np.full(len(cloud.faces), 3, np.uint8), **corners}).tofile(file)
