"""PLY, with every vertex property. No permissive library keeps labels and doubles both ways."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcjax.errors import InputError
from pcjax.io import text
from pcjax.io.cloud import Cloud, triangulate
from pcjax.io.columns import Names, to_cloud
from pcjax.io.limits import check_counts, check_size, check_surplus
from pcjax.io.storing import Chunks, Columns, holds, to_columns, to_rows, widened

TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2"},
    **{"int": "i4", "uint": "u4", "float": "f4", "double": "f8"},
}
TYPE_NAMES = {code: name for name, code in TYPES.items()}
BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
FACE_LISTS = ("vertex_indices", "vertex_index")
MAX_HEADER_BYTES = 1 << 20

type Values = list[Any]  # for each property, an array, or rows of unequal length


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


class Header(NamedTuple):
    """The lines before the data, and what they say."""

    lines: list[bytes]
    order: str  # of bytes, or "=" for ASCII
    elements: list[Element]  # those that hold any data
    after_vertex: int  # the line that follows the last vertex property


def _dtype(kind: str, order: str) -> np.dtype:
    dtype = np.dtype(TYPES.get(kind, kind))
    if dtype.kind not in "iuf":
        raise InputError(f"its header has the type {kind}, which is not a number.")
    return np.dtype(order + dtype.str[1:])


def _read_header(path: Path) -> Header:
    with path.open("rb") as file:
        start = file.read(MAX_HEADER_BYTES)
    if not re.match(rb"(?i)(\xef\xbb\xbf)?\s*ply\s", start):
        raise InputError('it does not start with "ply".')
    end = re.search(rb"[\r\n][ \t]*end_header[ \t]*(\r?\n|\r)", start)
    lines = start[: end.end() if end else 0].splitlines(keepends=True)
    order, elements, after_vertex = "", list[Element](), 0
    for number, line in enumerate(lines, 1):
        match line.decode(errors="replace").split():
            case ["format", encoding, *_]:
                order = BYTE_ORDERS.get(encoding, "")
            case ["element", name, rows]:
                elements.append(Element(name, int(rows), []))
                check_counts(int(rows) * (name == "vertex"), int(rows) * (name == "face"))
            case ["property", *words] if elements and order:
                if words[0] == "list":
                    kinds = _dtype(words[2], order), _dtype(words[1], order)
                    elements[-1].properties.append(Property(" ".join(words[3:]), *kinds))
                else:
                    kind = _dtype(words[0], order)
                    elements[-1].properties.append(Property(" ".join(words[1:]), kind, None))
                check_counts(columns=len(elements[-1].properties))
                after_vertex = number if elements[-1].name == "vertex" else after_vertex
    if not order:
        raise InputError("its header has no format or no end_header. It is truncated or damaged.")
    elements = [element for element in elements if element.rows and element.properties]
    if [element.name for element in elements].count("vertex") != 1:
        raise InputError("it has no points, or more than one vertex element.")
    return Header(lines, order, elements, after_vertex)


def _read_binary(data: np.ndarray, element: Element) -> tuple[Values, np.ndarray | range]:
    """An element's values, and where each of its rows ends."""

    def read_row(at: int) -> tuple[Values, int]:
        row = []
        for _, dtype, length_dtype in element.properties:
            length = 1 if length_dtype is None else int(np.frombuffer(data, length_dtype, 1, at)[0])
            at += 0 if length_dtype is None else length_dtype.itemsize
            check_size(length, dtype.itemsize, len(data) - at)
            values = np.frombuffer(data, dtype, length, at)
            row.append(values[0] if length_dtype is None else values)
            at += values.nbytes
        return row, at

    least = sum((p.length_dtype or p.dtype).itemsize for p in element.properties)
    check_size(element.rows, least, len(data))
    first, size = read_row(0)
    parts: list[tuple[str, np.dtype, tuple[int, ...]]] = []
    for index, (value, p) in enumerate(zip(first, element.properties, strict=True)):
        parts += [] if p.length_dtype is None else [(f"length {index}", p.length_dtype, ())]
        parts.append((str(index), p.dtype, value.shape))
    if element.rows * size <= len(data):
        table = np.frombuffer(data, parts, element.rows)
        if all((table[n] == table[n][0]).all() for n, *_ in parts if n.startswith("length")):
            return [table[str(n)] for n in range(len(first))], range(size, table.nbytes + 1, size)
    rows, ends = [], [0]  # The lists differ in length.
    for _ in range(element.rows):
        row, end = read_row(ends[-1])
        rows.append(row)
        ends.append(end)
    return list(zip(*rows, strict=True)), np.array(ends[1:])


def _read_ascii(lines: Iterator[str], element: Element) -> Values:
    if all(p.length_dtype is None for p in element.properties):
        return list(text.read_numbers(lines, element.rows, len(element.properties)).T)
    columns: Values = [[] for _ in element.properties]
    for row in itertools.islice(lines, element.rows):
        words = row.split()
        for column, (name, _, length_dtype) in zip(columns, element.properties, strict=True):
            length = 1 if length_dtype is None else int(words.pop(0))
            values, words = list(map(float, words[:length])), words[length:]
            if len(values) < length:
                raise InputError(
                    f"the {element.name} {row.strip()[:60]!r} is cut short. {text.CUT}"
                )
            column.append(values[0] if length_dtype is None else values)
            if name in FACE_LISTS:  # Some writers get the properties after it wrong.
                break
    if len(columns[0]) != element.rows:
        raise InputError(
            f"it has {len(columns[0]):,} of {element.rows:,} {element.name} rows. {text.CUT}"
        )
    return columns


def _read_elements(path: Path, header: Header) -> Iterator[Values]:
    offset = sum(map(len, header.lines))
    if header.order != "=":
        data = np.fromfile(path, np.uint8, offset=offset)
        for element in header.elements:
            values, ends = _read_binary(data, element)
            data = data[ends[-1] :]
            yield values
        if isinstance(ends, range) and ends.step > 2:  # Two bytes may be a line end.
            check_surplus(len(data), ends.step)
        return
    with text.open_text(path) as file:
        lines = itertools.filterfalse(str.isspace, itertools.islice(file, len(header.lines), None))
        for element in header.elements:
            check_size(element.rows, 1, path.stat().st_size - offset)
            yield _read_ascii(lines, element)
        text.check_no_more_rows(lines)
    text.check_last_number(path)


def read(path: Path, _: Names) -> Cloud:
    """ASCII or binary. Polygons become triangles."""
    header = _read_header(path)
    columns, polygons, others = [], None, list[str]()
    for element, table in zip(header.elements, _read_elements(path, header), strict=True):
        for (name, dtype, length_dtype), values in zip(element.properties, table, strict=True):
            if element.name == "vertex" and length_dtype is None:
                column = np.asarray(values)
                columns.append((name, text.as_declared(column, dtype)))
            elif element.name == "face" and name in FACE_LISTS:
                polygons = values
            else:
                others.append(f"{element.name} {name}")
    cloud = to_cloud(columns, polygons)
    cloud.stored.others = others
    cloud.stored.names += [other.removeprefix("vertex ") for other in others]
    return cloud


def _properties(columns: Columns) -> list[str]:
    return [f"property {TYPE_NAMES[c.dtype.str[1:]]} {name}" for name, c in columns.items()]


def _face_rows(cloud: Cloud) -> tuple[int, str, np.ndarray]:
    """The count, the length's type and the bytes of the faces, with polygons as they were read."""
    assert cloud.faces is not None
    polygons = cloud.stored.polygons
    if polygons is None or not np.array_equal(triangulate(polygons), cloud.faces):
        polygons = cloud.faces
    if isinstance(polygons, np.ndarray):
        lengths, corners = np.full(len(polygons), polygons.shape[1]), polygons.ravel()
    else:
        lengths = np.array([len(polygon) for polygon in polygons])
        corners = np.fromiter(itertools.chain.from_iterable(polygons), np.int64)
    kind = "uchar" if lengths.max() < 256 else "int"
    prefixes = lengths.astype(f"<{TYPES[kind]}")
    starts = np.repeat(4 * (lengths.cumsum() - lengths), prefixes.itemsize)
    return (
        len(lengths),
        kind,
        np.insert(corners.astype("<i4").view("u1"), starts, prefixes.view("u1")),
    )


def write(cloud: Cloud, _: str) -> Chunks:
    """Binary, with coordinates as doubles."""
    columns = to_columns(cloud)
    for name, column in columns.items():
        if column.dtype.str[1:] not in TYPE_NAMES:
            if not holds(np.float64, column):
                raise InputError(f"PLY cannot hold the 64-bit field {name}. Write an NPZ file.")
            columns[name] = column.astype(np.float64)
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(cloud.points)}"]
    header += _properties(columns)
    if cloud.faces is not None:
        count, kind, faces = _face_rows(cloud)
        header += [f"element face {count}", f"property list {kind} int vertex_indices"]
    yield "\n".join([*header, "end_header\n"]).encode()
    yield to_rows(columns).data
    if cloud.faces is not None:
        yield faces.data


def copy(cloud: Cloud, source: Path, added: Columns, _: str) -> Chunks:
    """The file's own bytes, with more properties at the end of each vertex."""
    header = _read_header(source)
    above, below = header.lines[: header.after_vertex], header.lines[header.after_vertex :]
    line_end = above[-1][len(above[-1].rstrip(b"\r\n")) :]
    yield b"".join([*above, *(line.encode() + line_end for line in _properties(added)), *below])
    place = [element.name for element in header.elements].index("vertex")
    if header.order == "=":
        lines = itertools.islice(text.exact_lines(source), len(header.lines), None)
        skipped = sum(element.rows for element in header.elements[:place])
        yield from text.encoded(text.with_cells(lines, added, skipped))
        return
    data = np.fromfile(source, np.uint8, offset=sum(map(len, header.lines)))
    for element in header.elements[: place + 1]:
        ends = _read_binary(data, element)[1]
        rows, data = data[: ends[-1]], data[ends[-1] :]
        if element.name != "vertex":
            yield rows.data
        elif isinstance(ends, range):
            yield widened(rows.data, added, header.order).data
        else:
            new = to_rows(added, header.order)
            yield np.insert(rows, np.repeat(ends, new.shape[1]), new.ravel()).data
    yield data.data
