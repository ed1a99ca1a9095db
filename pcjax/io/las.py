"""LAS and LAZ, through laspy."""

import contextlib
import functools
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

import laspy
import numpy as np

from pcjax.errors import InputError
from pcjax.io import scales
from pcjax.io.cloud import Cloud
from pcjax.io.columns import Names, free_name, plain_name, spelling, to_cloud
from pcjax.io.las_frame import Frame, assemble, check_extra_names, read_frame
from pcjax.io.las_units import metres_per_unit
from pcjax.io.limits import check_counts, check_size
from pcjax.io.storing import Chunks, Columns, holds, to_columns, to_words

MAX_LAZ_POINTS_PER_BYTE = 200  # Real scans take over a byte a point; a flat grid about 1/20.
MAX_GRID_STEP = 0.001
BRIGHTNESS = {"colors": ["red", "green", "blue"], "intensity": ["intensity"]}


class Original(NamedTuple):
    """The file that a cloud was read from."""

    las: laspy.LasData
    frame: Frame


@contextlib.contextmanager
def opened(path: Path) -> Iterator[tuple[laspy.LasReader, Frame]]:
    """A reader of the points, and all else. A header that the file does not bear out is refused."""
    with laspy.open(path, read_evlrs=False) as reader:
        header = reader.header
        packed = header.are_points_compressed
        row_bytes = 1 / MAX_LAZ_POINTS_PER_BYTE if packed else header.point_format.size
        check_counts(header.point_count)
        check_size(header.point_count, row_bytes, path.stat().st_size - header.offset_to_point_data)
        frame = read_frame(path, header.point_count)
        reader.read_evlrs()
        yield reader, frame


def read(path: Path, _: Names) -> Cloud:
    """Every dimension. `classification` becomes the labels, unless there is a `label`."""
    with opened(path) as (reader, frame):
        return as_cloud(Original(reader.read(), frame))


def as_cloud(original: Original) -> Cloud:
    """Its fields are unpacked when they are first used."""
    las = original.las
    no_data = {
        extra.format_name(): extra.no_data
        for record in las.header.vlrs.get("ExtraBytesVlr")
        for extra in record.extra_bytes_structs
        if extra.data_type and extra.no_data is not None
    }

    def dimension(name: str) -> np.ndarray:
        values = np.asarray(las[name])
        if name in no_data and (missing := las.points.array[name] == no_data[name]).any():
            return np.where(missing, np.nan, values)
        return values

    standard = [name.lower() for name in las.point_format.standard_dimension_names]
    named = [(name, name) for name in standard] + [
        (f"extra_{name}" if plain_name(name) in standard else name, name)
        for name in las.point_format.extra_dimension_names
    ]
    cloud = to_cloud((key, functools.partial(dimension, name)) for key, name in named)
    cloud.stored.layout = original
    cloud.stored.las_classes = not spelling(
        "labels", {plain_name(key) for key, _ in named} - {"classification"}
    )
    cloud.stored.units = functools.partial(metres_per_unit, las.header)
    return cloud


def check_classification(cloud: Cloud, codes: Sequence[int]) -> None:
    """Refuses codes that the `classification` of this cloud's LAS file could not hold."""
    most = 255
    if isinstance(cloud.stored.layout, Original):
        most = cloud.stored.layout.las.point_format["classification"].max
    if wrong := [code for code in codes if not 0 <= code <= most]:
        raise InputError(
            f"this LAS classification holds 0 to {most}, and not the code {wrong[0]}. "
            "Leave out --classification, and use the field prediction."
        )


def _check_waveforms(las: laspy.LasData, suffix: str) -> None:
    """lazrs alters the waveform fields of formats 9 and 10 if there are several channels."""
    if suffix == ".laz" and las.point_format.id in (9, 10):
        trial = laspy.LasData(deepcopy(las.header), las.points)
        trial.write(buffer := io.BytesIO(), do_compress=True)
        if laspy.read(buffer.getvalue()).points.array.tobytes() != las.points.array.tobytes():
            raise InputError("compression would alter its waveform fields. Write a .las file.")


def copy_parts(parts: Iterable[tuple[Cloud, Columns]], suffix: str) -> Chunks:
    """The file's own bytes with more extra bytes. A `classification` replaces the file's."""

    def rows(cloud: Cloud, added: Columns) -> tuple[Frame, np.ndarray, int, Columns]:
        assert isinstance(cloud.stored.layout, Original)
        las, frame = cloud.stored.layout
        _check_waveforms(las, suffix)
        points, extras = las.points, dict(added)
        if (codes := extras.pop("classification", None)) is not None:
            points = laspy.PackedPointRecord(points.array.copy(), las.point_format)
            points["classification"] = np.where(codes >= 0, codes, las.classification)
        return frame, points.array, las.point_format.num_extra_bytes, extras

    changed = itertools.starmap(rows, parts)
    frame, points, extra_bytes, extras = next(changed)
    later = ((part[1], part[3]) for part in changed)
    return assemble(
        frame, extra_bytes, itertools.chain([(points, extras)], later), suffix == ".laz"
    )


def copy(cloud: Cloud, _: Path | None, added: Columns, suffix: str) -> Chunks:
    """`copy_parts` for a whole cloud."""
    return copy_parts([(cloud, added)], suffix)


def _only_added(cloud: Cloud) -> Columns | None:
    """The fields that a cloud gained since it was read from LAS. None if anything else changed."""
    original = cloud.stored.layout
    if not isinstance(original, Original) or len(original.las.points) != len(cloud.points):
        return None
    before = as_cloud(original)
    pairs = [(before.points, cloud.points), (before.labels, cloud.labels)]
    pairs += [(values, cloud.fields.get(name)) for name, values in before.fields.items()]
    for old, new in pairs:
        if old is not new and (old is None or new is None or not np.array_equal(old, new, True)):
            return None
    gained = {name: cloud.fields[name] for name in cloud.fields if name not in before.fields}
    added = dict(list(to_columns(Cloud(cloud.points, gained)).items())[3:])
    return None if set(added) & set(map(plain_name, before.stored.names)) else added


def _header(cloud: Cloud) -> laspy.LasHeader:
    """The header that the cloud was read with, if any, or else the finest grid that fits."""
    original = cloud.stored.layout
    if isinstance(original, Original):
        header = deepcopy(original.las.header)
        header.remove_extra_dims(list(header.point_format.extra_dimension_names))
        header.vlrs = [vlr for vlr in header.vlrs if vlr.user_id != "copc"]
        for vlr in [vlr for vlr in header.evlrs or () if vlr.user_id == "copc"]:
            header.evlrs.remove(vlr)
        steps = (cloud.points - header.offsets) / header.scales
        if np.abs(steps).max() < 2**31 - 1 and np.abs(steps - np.rint(steps)).max() < 0.01:
            return header
    else:
        header = laspy.LasHeader(version="1.4", point_format=7 if "colors" in cloud.fields else 6)
        header.global_encoding.wkt = True  # Formats 6 and up require it, even with no CRS.
    header.offsets = np.round((cloud.points.min(0) + cloud.points.max(0)) / 2)
    centred = cloud.points - header.offsets
    step = 10 ** np.ceil(np.log10(max(np.abs(centred).max(), 1) / 2e9))
    if step > MAX_GRID_STEP and np.abs(centred - np.rint(centred / step) * step).max() > 1e-6:
        raise InputError(f"LAS would round points so far apart to {step:g}. Write a PLY file.")
    header.scales = np.full(3, step)
    return header


def _store_brightness(cloud: Cloud, columns: dict[str, np.ndarray]) -> None:
    """LAS has 16-bit counts. What a file held in another form is also kept as extra bytes."""
    for field, names in BRIGHTNESS.items():
        for axis, name in enumerate(names if field in cloud.fields else ()):
            stored = columns[name]
            if stored.dtype.str[1:] in ("u1", "u2"):
                columns[name] = stored.astype(np.uint16) * (257 if stored.itemsize == 1 else 1)
                continue
            if field in cloud.stored.scaled:
                fractions = cloud.field(field)[:, axis]
            else:
                fractions = scales.intensity([stored]).nominal()
            outside = np.mean((fractions < 0) | (fractions > 1))
            # Clipping many values would make up a measurement, and all zeros say there is none.
            columns[name] = to_words(fractions * (outside < 0.05))
            if outside or field in cloud.stored.scaled:
                columns[free_name(f"stored_{name}", columns)] = stored


def _fits(values: np.ndarray, dimension: laspy.DimensionInfo, least: int | None = None) -> bool:
    if dimension.kind == laspy.DimensionKind.FloatingPoint:
        return holds(dimension.dtype, values)
    within = (least or dimension.min) <= values.min() and values.max() <= dimension.max
    return bool(within and holds(np.int64, values))


def write(cloud: Cloud, suffix: str) -> Chunks:
    """What LAS has no dimension for is stored as extra bytes."""
    if not np.isfinite(cloud.points).all():
        raise InputError("LAS cannot hold NaN points. Remove them, or write a PLY or PCD file.")
    if (added := _only_added(cloud)) is not None:
        yield from copy(cloud, None, added, suffix)
        return
    columns, header = to_columns(cloud), _header(cloud)
    del columns["x"], columns["y"], columns["z"]
    _store_brightness(cloud, columns)
    dimensions = {dimension.name: dimension for dimension in header.point_format.dimensions}
    labels = columns.get("label", np.zeros(1))  # All zeros would read back as no labels.
    is_free = cloud.labels is not None and not cloud.has("classification")
    if is_free and labels.any() and _fits(labels, dimensions["classification"]):
        columns["classification"] = columns.pop("label")

    standard, extras, is_new = {}, {}, not isinstance(cloud.stored.layout, Original)
    for name, values in columns.items():
        least = 1 if is_new and name in ("return_number", "number_of_returns") else None
        if name in dimensions and _fits(values, dimensions[name], least):
            is_float = dimensions[name].kind == laspy.DimensionKind.FloatingPoint
            standard[name] = values if is_float else values.astype(np.int64)
        elif name in dimensions or name in header.point_format.dtype().names:
            extras[free_name(f"extra_{name}", columns)] = values
        else:
            extras[name] = values
    standard.setdefault("return_number", np.ones(len(cloud.points), np.uint8))
    standard.setdefault("number_of_returns", standard["return_number"])
    check_extra_names(list(extras))
    yield b""

    kinds = {name: values.dtype.newbyteorder("=") for name, values in extras.items()}
    header.add_extra_dims([laspy.ExtraBytesParams(name, kind) for name, kind in kinds.items()])
    las = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(len(cloud.points), header=header))
    las.x, las.y, las.z = cloud.points.T
    for name, values in standard.items():
        las[name] = values
    for name, values in extras.items():
        las.points.array[name] = values
    _check_waveforms(las, suffix)
    las.write(buffer := io.BytesIO(), do_compress=suffix == ".laz")
    yield buffer.getbuffer()
