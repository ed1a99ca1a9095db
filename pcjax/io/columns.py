"""Between a file's columns and a `Cloud`: one name and one scale for each known field."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pcjax.errors import InputError
from pcjax.io.cloud import Cloud, Fields

# The first spelling of each is the one that is written.
SPELLINGS = {
    "points": ["x y z", "easting northing elevation", "easting northing height"],
    "colors": ["red green blue", "r g b", "diffuse_red diffuse_green diffuse_blue", "rf gf bf"],
    "normals": ["nx ny nz", "normal_x normal_y normal_z", "normalx normaly normalz"],
    "intensity": ["intensity", "reflectance"],
    "labels": ["label", "labels", "class", "classification"],
}
NAME_THEM = 'Name the columns, as in --columns=x,y,z,red,green,blue ("_" skips one).'
UNNAMED = "column_"


def plain_name(name: str) -> str:
    """Lower case, with no unit, no punctuation and no "scalar_" from CloudCompare."""
    name = re.sub(r"\(.*?\)|\[[^\d]*?\]", "", name.lower())
    return re.sub(r"\W+", "_", name).strip("_").removeprefix("scalar_")


def spelling(kind: str, names: Any) -> list[str] | None:
    """The columns among `names` that make up a known field."""
    found = (option.split() for option in SPELLINGS[kind])
    return next((option for option in found if all(name in names for name in option)), None)


def _stack(columns: Fields, names: list[str], dtype: Any = None) -> np.ndarray:
    return np.stack([columns[name] for name in names], 1, dtype=dtype, casting="unsafe")


def _unit_range(values: np.ndarray, maxima: tuple[int, ...]) -> np.ndarray:
    """Whole numbers, and floats above 1, are counts up to the first maximum that holds them."""
    top = np.nanmax(values, initial=0)
    if values.dtype.kind == "f" and top <= 1.001:
        return values.astype(np.float32)
    return values.astype(np.float32) / next((m for m in maxima if top <= m), maxima[-1])


def to_cloud(named: Mapping[str, Any], faces: Any = None) -> Cloud:
    """A cloud from columns by name. A column may be a function that returns it."""
    columns = Fields()
    for name, values in named.items():
        if (key := plain_name(name)) in columns:
            raise InputError(f"two columns are named {key}. {NAME_THEM}")
        if key:
            columns[key] = values
    known = {kind: names for kind in SPELLINGS if (names := spelling(kind, columns))}
    if "points" not in known:
        raise InputError(f"it has no x, y and z among its columns {', '.join(columns)}.")

    labels = None
    if "labels" in known:
        codes = columns[known["labels"][0]]
        if codes.dtype.kind == "f" and not np.isnan(codes).all():
            codes = np.where(np.isnan(codes), -1, codes)  # An empty cell is an unlabelled point.
        if codes.dtype.kind in "iub" or (codes.dtype.kind == "f" and (codes % 1 == 0).all()):
            labels = codes.astype(np.int64)
        else:
            del known["labels"]  # Names or fractions are no label codes, and stay a field.
    used = {name for names in known.values() for name in names}
    for name in sorted(used):
        if not callable(columns.data[name]) and columns[name].dtype.kind not in "iufb":
            raise InputError(f"its column {name} does not hold numbers.")

    fields = Fields()
    if "colors" in known:
        fields["colors"] = lambda: _unit_range(_stack(columns, known["colors"]), (255, 65535))
    if "normals" in known:
        fields["normals"] = functools.partial(_stack, columns, known["normals"], np.float32)
    if "intensity" in known:
        fields["intensity"] = lambda: _unit_range(columns[known["intensity"][0]], (65535,))
    for name, values in columns.data.items():
        if name not in used:  # A column may not pass for a known field, whose scale it lacks.
            fields[f"extra_{name}" if name in SPELLINGS else name] = values
    points = np.empty((len(columns[known["points"][0]]), 3))
    for axis, name in enumerate(known["points"]):
        points[:, axis] = columns.pop(name)  # The fields keep `columns` alive.
    return Cloud(points, fields, labels, faces)


def name_columns(columns: Sequence[np.ndarray], names: Sequence[str] | None) -> dict[str, Any]:
    """Columns by name. With no names they are x, y, z, and what else is unmistakable."""
    if names is None:
        names = _evident_names(columns)
    if len(names) != len(columns):
        raise InputError(f"it has {len(columns)} columns, but {len(names)} are named.")
    named = [(plain_name(name), column) for name, column in zip(names, columns, strict=True)]
    named = [(name, column) for name, column in named if name]
    if len(dict(named)) < len(named):
        raise InputError(f"two of its columns have one name: {', '.join(names)}. {NAME_THEM}")
    return dict(named)


def _evident_names(columns: Sequence[np.ndarray]) -> list[str]:
    if len(columns) < 3:
        raise InputError(f"it has {len(columns)} columns, and needs x, y and z.")
    first = columns[0]
    wide = len(columns) > 3 and len(first) > 2 and first.dtype.kind in "if"
    if wide and first[0] in (0, 1) and (np.diff(first) == 1).all():
        raise InputError(f"its first column counts the rows, so it may not be x. {NAME_THEM}")
    names = ["x", "y", "z"]
    # Only whole triples are safe: in x y z i r g b and x y z r g b label, all four are counts.
    while len(columns) % 3 == 0 and len(names) < len(columns):
        triple = np.stack(columns[len(names) : len(names) + 3], 1)
        if triple.dtype.kind not in "iuf":
            break
        triple = triple[np.isfinite(triple).all(1)].astype(np.float64)
        if "nx" not in names and (np.abs((triple**2).sum(1) - 1) < 0.03).mean() > 0.9:
            names += ["nx", "ny", "nz"]
        elif "red" not in names and ((triple % 1 == 0) & (triple >= 0) & (triple <= 255)).all():
            names += ["red", "green", "blue"]
        else:
            break
    return names + [f"{UNNAMED}{number + 1}" for number in range(len(names), len(columns))]


def table_to_cloud(table: np.ndarray, names: Sequence[str] | None = None) -> Cloud:
    """A cloud from an array with a row per point, or from a structured array."""
    if table.dtype.names:
        return to_cloud({name: table[name].ravel() for name in table.dtype.names})
    if table.ndim != 2 or table.dtype.kind not in "iuf":
        raise InputError(f"it needs numbers of shape [points, 3 or more], not {list(table.shape)}.")
    if table.shape[0] == 3 and table.shape[1] > 12 and names is None:
        raise InputError(f"its shape is {list(table.shape)}. Transpose it to a row per point.")
    return to_cloud(name_columns(list(table.T), names))


def to_columns(cloud: Cloud, text: bool = False) -> dict[str, np.ndarray]:
    """A cloud as named columns, numeric unless `text` allows more.

    Colour has 8 bits where that loses nothing, else 16. Intensity that was read from counts is
    written as those counts.
    """
    columns = dict(zip("xyz", cloud.points.T, strict=True))
    for name in cloud.fields:
        table, names = cloud.field(name), [plain_name(name)]
        if table.dtype.kind not in "iufb" + "U" * text:
            raise InputError(f"the field {name} holds text. Write a CSV or NPZ file, or remove it.")
        if name in ("colors", "normals"):
            names = SPELLINGS[name][0].split()
        elif table.shape[1] > 1:
            names = [f"{names[0]}_{index}" for index in range(table.shape[1])]
        if table.shape[1] != len(names):
            raise InputError(f"the field {name} must be [N, 3].")
        if name == "colors":
            table = np.nan_to_num(_unit_range(table, (255, 65535))).clip(0, 1)
            table = np.rint(table * 65535).astype(np.uint16)
            table = table if (table % 257).any() else (table // 257).astype(np.uint8)
        elif name == "intensity" and table.dtype.kind == "f":
            counts = np.rint(np.nan_to_num(table).clip(0, 1) * 65535).astype(np.uint16)
            table = counts if np.array_equal(_unit_range(counts, (65535,)), table) else table
        elif table.dtype.kind == "b":
            table = table.astype(np.uint8)
        if clash := [column for column in names if column in columns or not column]:
            raise InputError(f"the field {name} would be written as {clash[0]!r}. Rename it.")
        columns.update(zip(names, table.T, strict=True))
    if cloud.labels is not None:
        labels = np.asarray(cloud.labels)
        if labels.shape != (len(cloud.points),) or "label" in columns:
            raise InputError(
                "labels must have one code per point, and no field may be named label."
            )
        if (labels.astype(np.int32) != labels).any():
            raise InputError("labels must be whole numbers that fit in 32 bits.")
        columns["label"] = labels.astype(np.int32)
    return columns


def to_records(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """Columns as a packed, little-endian structured array."""
    dtype = [(name, column.dtype.newbyteorder("<")) for name, column in columns.items()]
    return np.rec.fromarrays(list(columns.values()), np.dtype(dtype)).view(np.ndarray)


def check_size(rows: int, row_bytes: float, available: int) -> None:
    """Refuses a header that claims more rows than the file can hold, before any is read."""
    if not 0 <= rows * row_bytes <= available:
        raise InputError(
            f"its header claims {rows:,} rows, but only {max(available, 0):,} bytes follow. "
            "It is truncated or damaged: copy or export it again."
        )
