"""From a `Cloud` to the columns and rows that writers store."""

from collections.abc import Buffer, Iterator, Mapping

import numpy as np
from jaxtyping import Shaped, UInt8

from pcjax.errors import InputError
from pcjax.io import scales
from pcjax.io.cloud import Cloud
from pcjax.io.columns import SPELLINGS, plain_name

type Columns = Mapping[str, np.ndarray]
# A file's bytes, in pieces. Whatever a writer can refuse, it refuses before the first piece.
type Chunks = Iterator[Buffer]


def holds(dtype: np.dtype | type, values: np.ndarray) -> bool:
    """Whether the values would come back unchanged from another type."""
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        back = cast.astype(values.dtype)
    return np.array_equal(cast, values, True) and np.array_equal(back, values, True)


def to_words(fractions: np.ndarray) -> np.ndarray:
    """Fractions of full brightness as 16-bit counts."""
    return np.rint(np.nan_to_num(fractions).clip(0, 1) * np.float64(scales.WORD)).astype(np.uint16)


def brightness(cloud: Cloud, name: str) -> Shaped[np.ndarray, "points width"]:
    """Colours or intensity as their file held them, or else as counts of 8 or 16 bits."""
    table, scaled = cloud.field(name), cloud.stored.scaled.get(name)
    if scaled and np.array_equal(scaled.nominal(), cloud.fields[name], equal_nan=True):
        table = scaled.stored().reshape(table.shape)
        kind = {scales.BYTE: np.uint8, scales.WORD: np.uint16}.get(scaled.span)
        return table.astype(kind) if kind and not scaled.low and holds(kind, table) else table
    if name == "colors":
        words = to_words(scales.colors(list(table.T)).nominal())
        return words if (words % 257).any() else (words // 257).astype(np.uint8)
    words = to_words(table)
    are_counts = np.array_equal(words.astype(np.float32) / scales.WORD, table)
    return words if table.dtype.kind == "f" and are_counts else table


def to_columns(cloud: Cloud, text: bool = False) -> dict[str, np.ndarray]:
    """A cloud as named columns, numeric unless `text` allows more."""
    columns = dict(zip("xyz", cloud.points.T, strict=True))
    for name in cloud.fields:
        table, names = cloud.field(name), [plain_name(name)]
        if table.dtype.kind not in "iufb" + "U" * (text and name not in SPELLINGS):
            held = "text" if table.dtype.kind in "USOT" else f"values of type {table.dtype}"
            raise InputError(
                f"the field {name} holds {held}. Write {'an' if text else 'a CSV or'} NPZ file, "
                "or remove it."
            )
        if name in ("colors", "normals", "intensity"):
            names = SPELLINGS[name][0].split()
        elif table.shape[1] > 1:
            names = [f"{names[0]}_{index}" for index in range(table.shape[1])]
        if table.shape[1] != len(names):
            raise InputError(f"the field {name} must be [N, {len(names)}].")
        if name in ("colors", "intensity"):
            table = brightness(cloud, name)
        if table.dtype.kind == "b" or table.dtype == np.float16:  # Few formats have these types.
            table = table.astype(np.uint8 if table.dtype.kind == "b" else np.float32)
        if clash := [column for column in names if column in columns or not column]:
            raise InputError(f"the field {name} would be written as {clash[0]!r}. Rename it.")
        columns.update(zip(names, table.T, strict=True))
    if cloud.labels is not None:
        labels = np.asarray(cloud.labels)
        if labels.shape != (len(cloud.points),) or "label" in columns:
            raise InputError(
                "labels must have one code per point, and no field may be named label."
            )
        if labels.dtype.kind not in "iufb" or not holds(np.int64, labels):
            raise InputError("labels must be whole numbers.")
        columns["label"] = labels.astype(np.int32 if holds(np.int32, labels) else np.int64)
    return columns


def to_rows(columns: Columns, order: str = "<") -> UInt8[np.ndarray, "points bytes"]:
    """Columns as packed binary rows."""
    dtype = np.dtype([("", order + column.dtype.str[1:]) for column in columns.values()])
    records = np.rec.fromarrays(list(columns.values()), dtype).view(np.ndarray)
    return records.view(np.uint8).reshape(len(records), dtype.itemsize)


def widened(data: Buffer, added: Columns, order: str = "<") -> UInt8[np.ndarray, "points bytes"]:
    """Binary rows of equal length, each with the added columns at its end."""
    new = to_rows(added, order)
    return np.hstack([np.frombuffer(data, np.uint8).reshape(len(new), -1), new])
