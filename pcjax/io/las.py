"""LAS and LAZ, through laspy."""

import copy
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import laspy
import numpy as np

from pcjax.errors import InputError
from pcjax.io.cloud import Cloud
from pcjax.io.columns import check_size, plain_name, to_cloud, to_columns

MAX_LAZ_POINTS_PER_BYTE = 200  # Real scans take over a byte a point; a flat grid about 1/20.


def read(path: Path, _: Sequence[str] | None) -> Cloud:
    """Every dimension. `classification` becomes the labels, unless there is a `label`."""
    with laspy.open(path) as reader:
        header = reader.header
        packed = header.are_points_compressed
        row_bytes = 1 / MAX_LAZ_POINTS_PER_BYTE if packed else header.point_format.size
        check_size(header.point_count, row_bytes, path.stat().st_size - header.offset_to_point_data)
        return _to_cloud(reader.read())


def _to_cloud(las: laspy.LasData) -> Cloud:
    def dimension(name: str) -> np.ndarray:
        return np.asarray(las[name])

    columns: dict[str, Any] = {}
    for name in las.point_format.dimension_names:
        name = name.lower() if name in ("X", "Y", "Z") else name
        key = plain_name(name)
        columns[f"extra_{key}" if key in columns else key] = functools.partial(dimension, name)
    cloud = to_cloud(columns)
    cloud.las = las
    return cloud


def _copy_header(las: laspy.LasData) -> laspy.LasHeader:
    header = copy.deepcopy(las.header)
    # A COPC index describes the old file's layout.
    header.vlrs = [vlr for vlr in header.vlrs if vlr.user_id != "copc"]
    for vlr in [vlr for vlr in header.evlrs or () if vlr.user_id == "copc"]:
        header.evlrs.remove(vlr)
    return header


def _changes(cloud: Cloud) -> Cloud | None:
    """The fields and labels that differ from those read from LAS; None if anything else does."""
    if cloud.las is None or len(cloud.las.points) != len(cloud.points):
        return None
    before = _to_cloud(cloud.las)
    removed = set(before.fields) - set(cloud.fields)
    if removed or cloud.labels is None or not np.array_equal(before.points, cloud.points):
        return None
    fields = {
        name: values
        for name, values in cloud.fields.items()
        if not np.array_equal(before.fields.pop(name, np.zeros(0)), values, equal_nan=True)
    }
    same_labels = before.labels is not None and np.array_equal(before.labels, cloud.labels)
    return Cloud(cloud.points, fields, None if same_labels else cloud.labels)


def check_classification(cloud: Cloud, codes: Sequence[int]) -> None:
    """Refuses codes that the `classification` of this cloud's LAS file could not hold."""
    most = 255 if cloud.las is None else cloud.las.point_format["classification"].max
    if wrong := [code for code in codes if not 0 <= code <= most]:
        raise InputError(
            f"this LAS classification holds 0 to {most}, and not the code {wrong[0]}. "
            "Leave out --classification, and use the field prediction."
        )


def _header(cloud: Cloud, has_colors: bool) -> laspy.LasHeader:
    """The header that the cloud was read with, if any, or else the finest grid that fits."""
    if cloud.las is None:
        header = laspy.LasHeader(version="1.4", point_format=7 if has_colors else 6)
    else:
        header = _copy_header(cloud.las)
        header.remove_extra_dims(list(header.point_format.extra_dimension_names))
    low, high = cloud.points.min(0), cloud.points.max(0)
    reach = np.maximum(np.abs(low - header.offsets), np.abs(high - header.offsets)) / header.scales
    if cloud.las is None or reach.max() >= 2**31 - 1:
        header.offsets = np.round((low + high) / 2)
        side = np.abs(cloud.points - header.offsets).max()
        header.scales = np.full(3, 10 ** np.ceil(np.log10(max(side, 1) / 2e9)))
    return header


def write(path: Path, cloud: Cloud) -> None:
    """What LAS has no dimension for is stored as extra bytes.

    If the cloud still has the points that it was read with, all that is unchanged stays as it was.
    """
    if not np.isfinite(cloud.points).all():
        raise InputError("LAS cannot hold NaN points. Remove them, or write a PLY or PCD file.")
    changes = _changes(cloud)
    columns = to_columns(changes or cloud)
    if changes:
        header = _copy_header(cloud.las)
        del columns["x"], columns["y"], columns["z"]
        extras = list(header.point_format.extra_dimension_names)
        header.remove_extra_dims([name for name in extras if plain_name(name) in columns])
    else:
        header = _header(cloud, "red" in columns)
    standard = set(header.point_format.standard_dimension_names)
    for name in ("red", "green", "blue"):
        if name in columns and columns[name].dtype == np.uint8:
            columns[name] = columns[name].astype(np.uint16) * 257
    if "intensity" in columns and columns["intensity"].dtype.kind == "f":
        scale = 65535 if np.nanmax(columns["intensity"]) <= 1.001 else 1
        columns["intensity"] = np.rint(columns["intensity"].astype(np.float64) * scale)

    def fits(values: np.ndarray, name: str) -> bool:
        kind = header.point_format[name]
        whole = (values % 1 == 0).all() and kind.min <= values.min() and values.max() <= kind.max
        return bool(kind.kind == laspy.DimensionKind.FloatingPoint or whole)

    free = "label" in columns and "classification" not in cloud.fields
    if free and fits(columns["label"], "classification"):
        columns["classification"] = columns.pop("label")
    for name, values in columns.items():
        if name in standard and not fits(values, name):
            raise InputError(f"the field {name} does not fit LAS's own {name}. Rename or scale it.")
        if name not in standard and name not in ("x", "y", "z"):
            header.add_extra_dim(laspy.ExtraBytesParams(name, values.dtype.newbyteorder("=")))

    las = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(len(cloud.points), header=header))
    if changes:
        for name in set(cloud.las.points.array.dtype.names) - set(columns):
            if name in las.points.array.dtype.names:
                las.points.array[name] = cloud.las.points.array[name]
    for name, values in columns.items():
        whole = (
            name in standard and header.point_format[name].kind != laspy.DimensionKind.FloatingPoint
        )
        las[name] = values.astype(np.int64) if whole else values
    las.write(path)
