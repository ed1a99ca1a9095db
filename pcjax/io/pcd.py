"""PCD in its three encodings. pypcd4 refuses old versions and empty padding, and drops the grid."""

import itertools
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import lzf
import numpy as np

from pcjax.errors import InputError
from pcjax.io import text
from pcjax.io.cloud import Cloud
from pcjax.io.columns import Names, free_name, to_cloud
from pcjax.io.limits import check_counts, check_size
from pcjax.io.storing import Chunks, Columns, holds, to_columns, to_rows, widened

MAX_HEADER_BYTES, MAX_LZF_RATIO = 1 << 18, 90
CHANNELS = {"red": 16, "green": 8, "blue": 0, "alpha": 24}  # bit offsets in PCL's packed colour
NORMALS = {"nx": "normal_x", "ny": "normal_y", "nz": "normal_z"}
PADDING = "_"
SIZES = struct.Struct("<II")  # before compressed data: its size, and its size when unpacked


class Header(NamedTuple):
    """The lines before the data, and what they say."""

    lines: list[bytes]
    names: list[str]
    dtypes: list[np.dtype]  # with the count as their shape
    points: int
    encoding: str


def _read_header(path: Path) -> Header:
    with path.open("rb") as file:
        start = file.read(MAX_HEADER_BYTES)
    end = re.search(rb"[\r\n][ \t]*DATA[ \t]+\w+[ \t]*(\r?\n|\r)", start)
    lines = start[: end.end() if end else 0].splitlines(keepends=True)
    words = (line.decode("utf-8-sig", "replace").split() for line in lines)
    entries = {key: values for key, *values in filter(None, words)}
    if missing := [
        key for key in ("DATA", "FIELDS", "SIZE", "TYPE", "POINTS") if key not in entries
    ]:
        raise InputError(f"its header has no {missing[0]} line. It is truncated, or not PCD.")
    names, points, encoding = entries["FIELDS"], int(entries["POINTS"][0]), entries["DATA"][0]
    counts = list(map(int, entries.get("COUNT", "1" * len(names))))
    check_counts(points, columns=sum(counts))
    if not points:
        raise InputError("it has no points.")
    if encoding not in ("ascii", "binary", "binary_compressed"):
        raise InputError(f"its DATA is {encoding}, and not ascii, binary or binary_compressed.")
    dtypes = [
        np.dtype((f"<{kind.lower()}{size}", () if count == 1 else (count,)))
        for _, kind, size, count in zip(
            names, entries["TYPE"], entries["SIZE"], counts, strict=True
        )
    ]
    return Header(lines, names, dtypes, points, encoding)


def _read_body(path: Path, header: Header) -> tuple[memoryview, memoryview]:
    """The binary data, unpacked, and whatever follows it."""
    data = np.fromfile(path, np.uint8, offset=sum(map(len, header.lines))).data
    if header.encoding == "binary":
        row_bytes = sum(dtype.itemsize for dtype in header.dtypes)
        check_size(header.points, row_bytes, len(data))
        return data[: header.points * row_bytes], data[header.points * row_bytes :]
    packed, size = SIZES.unpack_from(data)
    end = SIZES.size + packed
    check_size(header.points, max(end, size / MAX_LZF_RATIO) / header.points - 1e-9, len(data))
    return memoryview(lzf.decompress(bytes(data[SIZES.size : end]), size)), data[end:]


def _binary_columns(path: Path, header: Header) -> list[np.ndarray]:
    data, _ = _read_body(path, header)
    if header.encoding == "binary":
        table = np.frombuffer(data, [(str(n), dtype) for n, dtype in enumerate(header.dtypes)])
        return [table[str(n)] for n in range(len(header.dtypes))]
    # Compressed data holds one field after another, and PCL leaves out the padding.
    sizes = [dtype.itemsize * header.points for dtype in header.dtypes]
    if sum(sizes) != len(data):
        sizes = [size * (name != PADDING) for name, size in zip(header.names, sizes, strict=True)]
    if sum(sizes) != len(data):
        raise InputError("its data does not have the size that its header gives. It is damaged.")
    return [
        np.frombuffer(data[end - size : end], dtype.base).reshape(header.points, *dtype.shape)
        if size
        else np.zeros((header.points, 0))
        for dtype, size, end in zip(header.dtypes, sizes, itertools.accumulate(sizes), strict=True)
    ]


def _ascii_columns(path: Path, header: Header) -> list[np.ndarray]:
    def lines() -> Iterator[str]:
        with text.open_text(path) as file:
            body = itertools.islice(file, len(header.lines), None)
            yield from itertools.filterfalse(str.isspace, body)

    def words(index: int) -> list[str]:
        return [line.split()[index] for line in itertools.islice(lines(), header.points)]

    counts = [dtype.shape[0] if dtype.shape else 1 for dtype in header.dtypes]
    check_size(header.points, 1, path.stat().st_size - sum(map(len, header.lines)))
    table = text.read_numbers(rest := lines(), header.points, sum(counts))
    text.check_no_more_rows(rest)
    text.check_last_number(path)
    columns, starts = [], itertools.accumulate(counts, initial=0)
    for name, dtype, count, at in zip(header.names, header.dtypes, counts, starts, strict=False):
        column = table[:, at : at + count] if dtype.shape else table[:, at]
        if dtype in (np.int64, np.uint64):  # A float would lose their last digits.
            column = np.array(words(at), dtype)
        elif name in ("rgb", "rgba") and dtype.kind == "f":
            # PCL prints the float that has the colour's bits. Others print the bits as an integer.
            is_integer = holds(np.uint32, column) and all(map(str.isdecimal, words(at)))
            column = column.astype(np.uint32 if is_integer else np.float32)
        columns.append(text.as_declared(column, dtype.base))
    return columns


def read(path: Path, _: Names) -> Cloud:
    """Organised clouds are flattened, with their NaN rows."""
    header = _read_header(path)
    is_ascii = header.encoding == "ascii"
    columns = (_ascii_columns if is_ascii else _binary_columns)(path, header)
    named, lost = list[tuple[str, np.ndarray]](), None
    for name, column in zip(header.names, columns, strict=True):
        if (
            name in ("rgb", "rgba")
            and column.ndim == 1
            and "red" not in [*header.names, *dict(named)]
        ):
            is_float = column.dtype.kind == "f"
            bits = column.astype("f4", copy=False).view("u4") if is_float else column.astype("u4")
            if is_ascii and is_float:  # The bits of a light, opaque colour are printed as nan.
                lost = np.isnan(column)
                bits = np.where(lost, 0, bits)
            channels = list(CHANNELS.items())[: len(name)]
            named += [(channel, (bits >> at).astype(np.uint8)) for channel, at in channels]
        elif name != PADDING and column.size:
            named.append((name, column))
    cloud = to_cloud(named)
    if lost is not None and (count := np.count_nonzero(lost & cloud.usable())):
        cloud.fields[free_name("partial_colors", cloud.fields)] = cloud.fields.pop("colors")
        cloud.refusals["colors"] = (
            f"the colours of {count:,} points were saved as nan, and are lost. Save the cloud "
            "again as binary PCD."
        )
    return cloud


def _entries(columns: Columns) -> dict[str, list[str]]:
    """The words that describe the columns in each line of a header."""
    return {
        "FIELDS": list(columns),
        "SIZE": [str(column.itemsize) for column in columns.values()],
        "TYPE": [column.dtype.kind.upper() for column in columns.values()],
        "COUNT": ["1"] * len(columns),
    }


def write(cloud: Cloud, _: str) -> Chunks:
    """Binary. Coordinates are floats, as PCL expects, unless that would change them."""
    columns = to_columns(cloud)
    if holds(np.float32, cloud.points):
        columns.update({axis: columns[axis].astype(np.float32) for axis in "xyz"})
    if "colors" in cloud.fields and columns["red"].dtype == np.uint8 and "rgb" not in columns:
        parts = [
            columns.pop(color).astype(np.uint32) << CHANNELS[color] for color in [*CHANNELS][:3]
        ]
        columns["rgb"] = (parts[0] | parts[1] | parts[2]).view(np.float32)
    if "normals" in cloud.fields and not set(NORMALS.values()) & set(columns):
        columns = {NORMALS.get(name, name): column for name, column in columns.items()}
    count = len(cloud.points)
    lines = ["VERSION 0.7", *(" ".join([key, *words]) for key, words in _entries(columns).items())]
    lines += [f"WIDTH {count}", "HEIGHT 1", "VIEWPOINT 0 0 0 1 0 0 0", f"POINTS {count}"]
    yield "\n".join([*lines, "DATA binary\n"]).encode()
    yield to_rows(columns).data


def copy(cloud: Cloud, source: Path, added: Columns, _: str) -> Chunks:
    """The file's own bytes, with more fields at the end of each point."""
    header, entries, lines = _read_header(source), _entries(added), text.exact_lines(source)
    size = header.points * sum(d.itemsize for d in header.dtypes)
    size += sum(column.nbytes for column in added.values())
    if header.encoding == "binary_compressed" and size >= 2**32:
        raise InputError("compressed PCD holds at most 4 GB. Choose a .ply output.")
    yield from text.encoded(
        text.appended(line, entries.get("".join(line.lstrip("\ufeff").split()[:1]), ()))
        for line in (line.decode(errors="surrogateescape") for line in header.lines)
    )
    if header.encoding == "ascii":
        body = itertools.islice(lines, len(header.lines), None)
        yield from text.encoded(text.with_cells(body, added))
        return
    data, rest = _read_body(source, header)
    if header.encoding == "binary":
        yield widened(data, added).data
    else:
        fields = b"".join([data, *(to_rows({name: added[name]}).data for name in added)])
        packed = lzf.compress(fields, len(fields) + len(fields) // 16 + 64)  # Noise grows a little.
        yield SIZES.pack(len(packed), len(fields)) + packed
    yield rest
