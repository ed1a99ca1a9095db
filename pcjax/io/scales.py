"""From the stored numbers of colours and intensity to fractions of full brightness."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

from pcjax.errors import InputError

BYTE, WORD = 255, 65535
SIGNED_LOW, SIGNED_SPAN = -2048, 4095  # the intensity of Leica's PTS and of Semantic3D
SAMPLE_ROWS = 4096


class Scaled(NamedTuple):
    """A field's stored columns, and what their numbers mean."""

    columns: Sequence[np.ndarray]
    span: int
    low: int = 0
    other_spans: tuple[int, ...] = ()  # where the format leaves the scale open

    def stored(self) -> Shaped[np.ndarray, "points *channels"]:
        """The numbers in the file."""
        return np.stack(self.columns, 1) if len(self.columns) > 1 else self.columns[0]

    def nominal(self) -> Float[np.ndarray, "points *channels"]:
        """The numbers as fractions."""
        return (self.stored().astype(np.float32) - self.low) / self.span

    def factors(self) -> tuple[float, ...]:
        """What turns the fractions into each other reading."""
        return tuple(self.span / span for span in sorted(set(self.other_spans) - {self.span}))


def _sample(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Evenly spaced values that are neither 0 nor missing, which mean the same at any scale."""
    step = len(columns[0]) // SAMPLE_ROWS + 1
    values = np.concatenate([column[::step] for column in columns], dtype=np.float64)
    values = values[np.isfinite(values) & (values != 0)]
    return (
        _sample([c[c != 0][: SAMPLE_ROWS - 1] for c in columns])
        if step > 1 > len(values)
        else values
    )


def _most(truths: np.ndarray) -> bool:
    return bool(2 * np.count_nonzero(truths) > len(truths))


def _top(columns: Sequence[np.ndarray]) -> float:
    return max(float(np.fmax.reduce(column, initial=0)) for column in columns)


def _are_counts(columns: Sequence[np.ndarray], sample: np.ndarray) -> bool:
    """Floats that are only ever 0 or 1 are fractions."""
    whole, large = sample % 1 == 0, np.abs(sample) > 1
    return columns[0].dtype.kind in "iu" or _most(whole & large) or (whole.all() and large.any())


def colors(columns: Sequence[np.ndarray]) -> Scaled:
    """The type gives the scale. With no type, most values must agree, so no single one decides."""
    kind = np.result_type(*columns).newbyteorder("=")
    if kind in (np.uint8, np.int8):
        return Scaled([column.astype(np.uint8, copy=False) for column in columns], BYTE)
    sample = _sample(columns)
    if kind == np.uint16:
        fits_byte = (sample <= BYTE).all() and _top(columns) <= BYTE
        return Scaled(columns, WORD, other_spans=(BYTE,) * bool(fits_byte))
    if _most(sample > BYTE):
        return Scaled(columns, WORD)
    top = _top(columns)
    if _most(sample >= 2) or _are_counts(columns, sample):
        return Scaled(columns, BYTE, other_spans=(WORD, 1) if top == 1 else (WORD,))
    is_open = top > 1.001 or (sample == 1).all()
    return Scaled(columns, 1, other_spans=(BYTE if top <= BYTE else WORD,) * bool(is_open))


def intensity(columns: Sequence[np.ndarray], signed: bool = False) -> Scaled:
    """Types of 8 and 16 bits give the scale. Other whole numbers are 16-bit counts, or `signed`."""
    (values,) = columns
    if values.dtype.kind in "iu" and values.itemsize <= 2:
        kind = np.iinfo(values.dtype.newbyteorder("="))
        return Scaled(columns, kind.max - kind.min, kind.min, (WORD,) * (kind.min == 0))
    sample, top = _sample(columns), _top(columns)
    if not _are_counts(columns, sample):
        spans = (BYTE, WORD) if top > 1.001 else ()
        return Scaled(columns, 1, other_spans=spans)
    bottom = float(np.fmin.reduce(values, initial=0))
    if signed and not _most(sample > -SIGNED_LOW):
        return Scaled(columns, SIGNED_SPAN, SIGNED_LOW)
    if bottom == 0:
        return Scaled(columns, WORD, other_spans=(BYTE,) * (top <= BYTE))
    # A lone -1 or -9999 more likely marks a missing value than a signed scale.
    if max(top, -bottom) <= -SIGNED_LOW and len(np.unique(sample[sample < 0])) > 1:
        return Scaled(columns, SIGNED_SPAN, SIGNED_LOW)
    raise InputError(
        f"its intensity runs from {bottom:g} to {top:g}, so it is neither unsigned counts nor "
        "plainly signed ones. Store it from 0 to 1, with NaN where it is missing, or name the "
        "column signed_intensity if its range is -2048 to 2047."
    )
