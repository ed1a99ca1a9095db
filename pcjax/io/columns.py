"""From a file's columns to a `Cloud`: one name for each known field."""

import collections
import functools
import itertools
import re
from collections.abc import Collection, Container, Iterable, Sequence

import numpy as np
from jaxtyping import Int

from pcjax.errors import InputError
from pcjax.io import scales
from pcjax.io.cloud import Cloud, Column, Fields, Polygons, Stored, triangulate
from pcjax.io.limits import check_counts

# The first spelling of each is the one that is written.
SPELLINGS = {
    "points": ["x y z", "easting northing elevation", "easting northing height"],
    "colors": ["red green blue", "r g b", "diffuse_red diffuse_green diffuse_blue", "rf gf bf"],
    "normals": ["nx ny nz", "normal_x normal_y normal_z", "normalx normaly normalz"],
    "intensity": ["intensity", "signed_intensity", "reflectance"],
    "labels": ["label", "labels", "class", "classification"],
}
KNOWN = {name for options in SPELLINGS.values() for option in options for name in option.split()}
NAME_THEM = 'Name the columns, as in --columns=x,y,z,red,green,blue ("_" skips one).'
UNNAMED = "column_"
BLOCK_ROWS = 1 << 14

type Names = Sequence[str] | None


@functools.lru_cache(1024)
def plain_name(name: str, brackets: bool = False) -> str:
    """Lower case, with no punctuation, no "scalar_" from CloudCompare, and no unit in brackets."""
    name = name.lower() if brackets else re.sub(r"\(.*?\)|\[[^\d]*?\]", "", name.lower())
    return re.sub(r"_?\W+_?" if brackets else r"\W+", "_", name).strip("_").removeprefix("scalar_")


def free_name(name: str, taken: Container[str]) -> str:
    """The name itself, or the first of name_2, name_3 and so on that is not taken."""
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(free for free in itertools.chain([name], numbered) if free not in taken)


def field_names(names: Sequence[str]) -> list[str]:
    """A distinct plain name for each column, or "" for one that has none."""
    plain, keys = [plain_name(name) for name in names], list[str]()
    uses, spelled = collections.Counter(plain), collections.Counter(map(str.lower, names))
    for name, key in zip(names, plain, strict=True):
        if key in KNOWN and spelled[name.lower()] > 1:
            raise InputError(f"two of its columns have one name, {name}. {NAME_THEM}")
        if uses[key] > 1 or not key:  # The brackets may hold an axis, and not a unit.
            key = plain_name(name, brackets=True)
        keys.append(free_name(key, {*keys, *plain}) if key and key in keys else key)
    return keys


def spelling(kind: str, names: Collection[str]) -> list[str] | None:
    """The columns among `names` that make up a known field."""
    for option in map(str.split, SPELLINGS[kind]):
        if option[0] in names and all(name in names for name in option):
            return option
    return None


def _labels(name: str, codes: np.ndarray) -> Int[np.ndarray, " points"] | None:
    """None for names, fractions and placeholders, which stay a field."""
    if codes.dtype.kind not in "iufb" or codes.ndim > 1:
        return None
    if codes.dtype.kind == "f":
        codes = np.where(np.isnan(codes), -1, codes)  # An empty cell is an unlabelled point.
        if not (np.abs(codes) < 2**63).all() or (codes != np.rint(codes)).any():
            return None
    # LAS always has a classification, in which 0 means that a point was never classified.
    return None if name == "classification" and not codes.any() else codes.astype(np.int64)


def _side_by_side(columns: Sequence[np.ndarray], dtype: type) -> np.ndarray:
    """In blocks that fit the processor's cache, which is twice as quick as `np.stack`."""
    table: np.ndarray = np.empty((len(columns[0]), len(columns)), dtype)
    for start in range(0, len(table), BLOCK_ROWS):
        for axis, column in enumerate(columns):
            table[start : start + BLOCK_ROWS, axis] = column[start : start + BLOCK_ROWS]
    return table


def to_cloud(
    named: Iterable[tuple[str, Column]], polygons: Polygons | None = None, signed: bool = False
) -> Cloud:
    """A cloud from (name, column) pairs. `signed` says that the format's intensity is signed."""
    pairs, columns = list(named), Fields()
    stored = Stored([name for name, _ in pairs], polygons=polygons)
    for number, (key, (_, column)) in enumerate(zip(field_names(stored.names), pairs, strict=True)):
        if key:
            columns[key] = column
        else:
            stored.skipped[f"{UNNAMED}{number + 1}"] = column() if callable(column) else column

    def numbers(kind: str) -> list[np.ndarray]:
        for name in known[kind]:
            if columns[name].dtype.kind not in "iufb" or columns[name].ndim > 1:
                raise InputError(f"its column {name} does not hold one number for each point.")
        return [columns[name] for name in known[kind]]

    known = {kind: names for kind in SPELLINGS if (names := spelling(kind, columns.data))}
    if "points" not in known:
        raise InputError(f"it has no x, y and z among its columns {', '.join(columns)}.")
    faces = None if polygons is None else triangulate(polygons)
    fields, used = Fields(), list(known["points"])
    cloud = Cloud(_side_by_side(numbers("points"), np.float64), fields, faces=faces, stored=stored)
    for kind, names in known.items():
        try:
            if kind == "labels":
                cloud.labels = _labels(names[0], columns[names[0]])
            elif kind == "normals":
                fields[kind] = functools.partial(_side_by_side, numbers(kind), np.float32)
            elif kind == "colors":
                stored.scaled[kind] = scales.colors(numbers(kind))
            elif kind == "intensity":
                is_signed = signed or names == ["signed_intensity"]
                stored.scaled[kind] = scales.intensity(numbers(kind), is_signed)
        except InputError as error:  # The file is still of use to whatever does not need the field.
            cloud.refusals[kind] = str(error)
        if scaled := stored.scaled.get(kind):
            fields[kind] = scaled.nominal
            cloud.other_scales |= {kind: scaled.factors()} if scaled.factors() else {}
        if kind in fields or (kind == "labels" and cloud.labels is not None):
            used += names
    for name, column in columns.data.items():
        if name not in used:  # A column may not pass for a known field, whose scale it lacks.
            fields[free_name(f"extra_{name}", columns) if name in SPELLINGS else name] = column
    return cloud


def name_columns(columns: Sequence[np.ndarray], names: Names) -> list[tuple[str, np.ndarray]]:
    """Columns with their names. With no names they are x, y, z, and what else is unmistakable."""
    names = names or _evident_names(columns)
    if len(names) != len(columns):
        raise InputError(f"it has {len(columns)} columns, but {len(names)} are named.")
    return list(zip(names, columns, strict=True))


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
        triple = columns[len(names) : len(names) + 3]
        if any(column.dtype.kind not in "iuf" for column in triple):
            break
        rows = _side_by_side(triple, np.float64)
        rows = rows[np.isfinite(rows).all(1)]
        unit = np.count_nonzero(np.abs((rows**2).sum(1) - 1) < 0.03)
        if "nx" not in names and unit > 0.9 * len(rows):
            names += ["nx", "ny", "nz"]
        elif "red" not in names and len(rows) and (rows == np.rint(rows).clip(0, 255)).all():
            names += ["red", "green", "blue"]
        else:
            break
    return names + [f"{UNNAMED}{number + 1}" for number in range(len(names), len(columns))]


def table_columns(table: np.ndarray, names: Names = None) -> list[tuple[str, np.ndarray]]:
    """The named columns of an array with a row per point, or of a structured array."""
    if table.dtype.names:
        return [(name, table.ravel()[name]) for name in table.dtype.names]
    if table.ndim != 2 or table.dtype.kind not in "iuf":
        raise InputError(f"it needs numbers of shape [points, 3 or more], not {list(table.shape)}.")
    if table.shape[0] == 3 and table.shape[1] > 12 and names is None:
        raise InputError(f"its shape is {list(table.shape)}. Transpose it to a row per point.")
    check_counts(len(table), columns=table.shape[1])
    return name_columns(list(table.T), names)
