"""PCD in its three encodings, through pypcd4."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pypcd4

from pcjax.errors import InputError
from pcjax.io.cloud import Cloud
from pcjax.io.columns import check_size, to_cloud, to_columns

MAX_HEADER_BYTES, MAX_LZF_RATIO = 65536, 90
CHANNELS = {"red": 16, "green": 8, "blue": 0}  # bit offsets in PCL's packed colour


def read(path: Path, _: Sequence[str] | None) -> Cloud:
    """Organised clouds are flattened, with their NaN rows."""
    with path.open("rb") as file:
        return _read(file, path.stat().st_size)


def _read(file: Any, size: int) -> Cloud:
    start = file.read(MAX_HEADER_BYTES)
    end = re.search(rb"^DATA +(\w+)[ \r]*\n", start, re.MULTILINE)
    claimed = re.search(rb"^POINTS +(\d+)", start, re.MULTILINE)
    if end is None or claimed is None:
        raise InputError("its header has no POINTS or no DATA line. It is truncated, or not PCD.")
    count, ratio = int(claimed[1]), MAX_LZF_RATIO if b"compressed" in end[1] else 1
    if not count:
        raise InputError("it has no points.")
    check_size(count, (5 if end[1] == b"ascii" else 6) / ratio, size - end.end())
    # pypcd4 refuses the older versions, which only lack optional lines, and loose spaces in rows.
    header = re.sub(rb"(?m)^VERSION +0?\.[56]\b", b"VERSION 0.7", start[: end.end()])
    if end[1] == b"ascii" or not start.startswith(header):
        body = start[end.end() :] + file.read()
        if end[1] == b"ascii":
            body = b"\n".join(filter(None, (b" ".join(row.split()) for row in body.splitlines())))
        file = io.BytesIO(header + body)
    file.seek(0)
    records = np.atleast_1d(pypcd4.PointCloud.from_fileobj(file).pc_data)
    if len(records) != count:
        raise InputError(f"it is truncated: {len(records):,} of {count:,} points.")

    columns = {name: records[name] for name in records.dtype.names or () if name[0] not in "_#"}
    for name in {"rgb", "rgba"} & set(columns):
        packed = columns.pop(name)
        # Some writers print the packed integer in a float column, where PCL stores its bits.
        as_number = packed.dtype.kind != "f" or (end[1] == b"ascii" and (packed % 1 == 0).all())
        bits = packed.astype(np.uint32) if as_number else packed.astype("f4").view(np.uint32)
        columns.update({color: (bits >> at).astype(np.uint8) for color, at in CHANNELS.items()})
    return to_cloud(columns)


def write(path: Path, cloud: Cloud) -> None:
    """Binary. Coordinates are floats, as PCL expects, unless that would change them."""
    columns = to_columns(cloud)
    if np.array_equal(cloud.points.astype(np.float32), cloud.points, equal_nan=True):
        columns.update({axis: columns[axis].astype(np.float32) for axis in "xyz"})
    if "red" in columns and columns["red"].dtype == np.uint8:
        parts = [columns.pop(color).astype(np.uint32) << at for color, at in CHANNELS.items()]
        columns["rgb"] = (parts[0] | parts[1] | parts[2]).view(np.float32)
    names = [{"nx": "normal_x", "ny": "normal_y", "nz": "normal_z"}.get(n, n) for n in columns]
    types = [
        np.promote_types(c.dtype, "f4" if c.dtype.kind == "f" else c.dtype)
        for c in columns.values()
    ]
    pypcd4.PointCloud.from_points(list(columns.values()), names, types).save(
        path, pypcd4.Encoding.BINARY
    )
