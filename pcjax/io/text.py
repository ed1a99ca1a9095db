"""What every text format shares: decoding, rows of numbers, and adding cells to lines."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np
from jaxtyping import Float

from pcjax.errors import InputError
from pcjax.io.storing import Chunks, Columns, holds

CUT = "It is truncated: copy or export it again."
BLOCK_LINES, TAIL_BYTES = 1 << 14, 8192


def open_text(path: Path) -> TextIO:
    """UTF-8. Other bytes can only matter in a comment, or in a cell that is then refused."""
    return path.open(encoding="utf-8-sig", errors="replace")


def exact_lines(path: Path) -> Iterator[str]:
    """Lines that `encoded` turns back into the same bytes, whatever those were."""
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        yield from file


def encoded(lines: Iterable[str]) -> Chunks:
    """Lines as blocks of bytes."""
    for block in itertools.batched(lines, BLOCK_LINES):
        yield "".join(block).encode(errors="surrogateescape")


def as_text(cell: str) -> str:
    """What a spreadsheet would run as a formula gets a leading quote."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def cell_rows(columns: Columns) -> Iterator[tuple[str, ...]]:
    """Each row's cells, with enough digits to read back the same numbers."""
    for start in range(0, len(next(iter(columns.values()))), BLOCK_LINES):
        parts = (column[start : start + BLOCK_LINES] for column in columns.values())
        yield from zip(*(part.astype(str).tolist() for part in parts), strict=True)


def appended(line: str, cells: Iterable[str]) -> str:
    """A line of words with more words, before its trailing spaces and its line end."""
    words = line.rstrip()
    return ("\t" if "\t" in words else " ").join([words, *cells]) + line[len(words) :]


def with_cells(lines: Iterable[str], added: Columns, skipped: int = 0) -> Iterator[str]:
    """Adds a row of `added` to each line that is not blank, after the first `skipped` of them."""
    rows = itertools.chain(itertools.repeat((), skipped), cell_rows(added))
    for line in lines:
        cells = () if line.isspace() else next(rows, ())
        yield appended(line, cells) if cells else line


def read_numbers(lines: Iterator[str], rows: int, width: int) -> Float[np.ndarray, "rows width"]:
    """The rows that a header announced."""
    first = list(itertools.islice(lines, 1))  # NumPy warns if there is no line at all.
    body = itertools.chain(first, itertools.islice(lines, rows - 1))
    table = np.loadtxt(body, comments=None, ndmin=2) if first else np.zeros((0, width))
    if len(table) != rows:
        raise InputError(f"it has {len(table):,} of its {rows:,} rows. {CUT}")
    if table.shape[1] != width:
        raise InputError(f"its rows have {table.shape[1]} values, but its header names {width}.")
    return table


def as_declared(column: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Whole numbers get their type. Digits for a float may say more than 32 bits can hold."""
    differs = dtype.kind != "f" and column.dtype != dtype
    return column.astype(dtype) if differs and holds(dtype, column) else column


def check_no_more_rows(lines: Iterable[str]) -> None:
    """Refuses rows beyond those that the header counts, which would be dropped unnoticed."""
    if (line := next(iter(lines), None)) and re.match(r"\s*[-+.\d]", line):
        raise InputError(f"it has more rows than its header says, from {line.strip()[:60]!r} on.")


def open_end(path: Path) -> Sequence[str]:
    """The last lines of a file that stops with no line end, and so may be cut. Otherwise none."""
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
        tail = file.read()
    return () if tail.endswith((b"\n", b"\r")) else tail.decode(errors="replace").splitlines()


def check_last_number(path: Path) -> None:
    """Refuses a file that ends in mid-number, which shows if its rows have fixed decimals."""
    *above, last = open_end(path)[1:][-50:] or [""]
    ends = (re.search(r"\d\.(\d+)$", line[-40:]) for line in reversed(above))
    decimals = [end[1] for end in itertools.takewhile(bool, ends) if end]
    end = re.search(r"(?:[,;|] ?-?\d*|\s-?\d+|\s-)\.?(\d*)$", last[-40:])
    # A last line with no decimals at all is a face or a remark.
    if not end or "." not in last or len(decimals) < 2 or len("".join(decimals)) < 6:
        return
    # Only a fixed number of decimals leaves trailing zeros.
    fixed = len(set(map(len, decimals))) == 1 and any(digits[-1] == "0" for digits in decimals)
    if fixed and len(end[1]) < len(decimals[0]) and last.count(".") <= above[-1].count("."):
        raise InputError(
            f"its last line, {last[:60]!r}, has fewer decimals than the others and no line end. "
            f"{CUT} If it is whole, add a line end."
        )
