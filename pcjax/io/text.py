"""XYZ, TXT, CSV and PTS: a row per point, as scanners and spreadsheets save them."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from pcjax.errors import InputError
from pcjax.io.cloud import Cloud
from pcjax.io.columns import (
    NAME_THEM,
    name_columns,
    plain_name,
    spelling,
    to_cloud,
    to_columns,
    to_records,
)

SHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!")
MISSING = ("", "na", "n/a", "null", *map(str.lower, SHEET_ERRORS))
COMMENT = re.compile(rf"(?!{'|'.join(map(re.escape, SHEET_ERRORS))})(#|//|%)")
MAX_PREAMBLE_LINES, MAX_LINE_LENGTH = 1000, 100_000
PTS_COLUMNS = {4: "x y z intensity", 7: "x y z intensity red green blue"}


class Layout(NamedTuple):
    """What the lines up to the first point say."""

    skipped: int  # lines before the first point
    delimiter: str | None  # None: any white space
    first_row: list[str]
    header: list[str] | None
    announced: int | None  # from a line that holds only the number of points


def open_text(path: Path) -> TextIO:
    """UTF-8. Other bytes can only matter in a comment, or in a cell that is then refused."""
    return path.open(encoding="utf-8-sig", errors="replace")


def _cells(line: str, delimiter: str | None) -> list[str]:
    line = re.sub(rf"\s(?!%){COMMENT.pattern}.*", "", line.rstrip("\n"))
    if delimiter is None:
        return [cell.strip('"') for cell in line.split()]
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _number(cell: str) -> float | None:
    try:
        return None if "_" in cell else float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None


def _delimiter_of_points(line: str) -> tuple[str | None] | None:
    """The delimiter that splits a line into the most numbers, if the line is a point at all."""

    def numbers(delimiter: str | None) -> int:
        cells = _cells(line, delimiter)
        count = sum(_number(cell) is not None or cell in SHEET_ERRORS for cell in cells)
        return count if count >= 3 or count == 2 > len(cells) - 2 else 0

    best = max((";", "\t", ",", "|", None), key=numbers)
    return (best,) if numbers(best) else None


def _layout(file: TextIO) -> Layout:
    preamble: list[str] = []
    for line in itertools.islice(
        iter(lambda: file.readline(MAX_LINE_LENGTH), ""), MAX_PREAMBLE_LINES
    ):
        if "\0" in line:
            raise InputError("it is binary or UTF-16, not UTF-8 text. Save it as UTF-8.")
        if not COMMENT.match(line.lstrip(' \t"')) and (found := _delimiter_of_points(line)):
            break
        preamble.append(line)
    else:
        raise InputError("it has no line with three numbers, x, y and z.")
    delimiter, row, header, count = found[0], _cells(line, found[0]), None, None
    unknown_header = None
    for line in preamble:
        uncommented = line.lstrip("#/% ")
        names = _cells(re.sub(r"\s*[(\[][^\d]*?[)\]]", "", uncommented), delimiter)
        if len(names) < len(row):
            names = re.split(r"[\s,;]+", uncommented.strip())
        if spelling("points", list(map(plain_name, names))) and len(names) >= len(row):
            header = names
        elif line.strip(" \t\n,;").isdigit():
            count = int(line.strip(" \t\n,;"))
        elif len(_cells(line, delimiter)) == len(row) and not COMMENT.match(line):
            unknown_header = unknown_header or _cells(line, delimiter)
    return Layout(len(preamble), delimiter, row, header or unknown_header, count)


def _read_quickly(file: TextIO, layout: Layout) -> list[np.ndarray]:
    """A plain table of numbers. Anything else is a ValueError."""
    table = np.loadtxt(
        file, comments=None, delimiter=layout.delimiter, skiprows=layout.skipped, ndmin=2
    )
    return list(table.T)


def _rows(file: TextIO, layout: Layout, counts: list[int]) -> Iterator[tuple[int, list[str]]]:
    for number, line in itertools.islice(enumerate(file, 1), layout.skipped, None):
        cells = _cells(line.rstrip("\x1a"), layout.delimiter)
        comment = COMMENT.match(line.lstrip(' \t"'))
        if counts and len(cells) == 1 and cells[0].isdigit():
            counts.append(int(cells[0]))  # A PTS file has a count before each scan.
        elif cells and not comment and cells != layout.header:
            yield number, cells


def _read_carefully(file: TextIO, layout: Layout, counts: list[int]) -> list[np.ndarray]:
    """Quotes, decimal commas, empty cells and text columns, with the line of any mistake."""
    width = len(layout.header or layout.first_row)
    lines, rows = [], []
    for number, cells in _rows(file, layout, counts):
        short_allowed = layout.delimiter is not None and layout.header and len(cells) >= 3
        if len(cells) > width or (len(cells) < width and not short_allowed):
            raise InputError(f"line {number} has {len(cells)} values, where {width} are expected.")
        lines.append(number)
        rows.append(cells + [""] * (width - len(cells)))

    columns, commas, dots = [], [], False
    for cells in map(list, zip(*rows, strict=True)):
        values = [np.nan if cell.lower() in MISSING else _number(cell) for cell in cells]
        if None not in values:
            commas += [cell for cell in cells if "," in cell]
            dots = dots or any("." in cell for cell in cells)
            columns.append(np.array(values))
        elif layout.header and all(value is None or np.isnan(value) for value in values):
            columns.append(np.array(cells))
        else:
            wrong = values.index(None)
            raise InputError(
                f"line {lines[wrong]} has {cells[wrong][:40]!r}, which is not a number."
            )
    grouped = all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in commas)
    if commas and (dots or (grouped and layout.delimiter != ";")):
        raise InputError(
            f"the comma in {commas[0]!r} could mark decimals or thousands. Save the file with "
            "decimal points and no thousands separator."
        )
    return columns


def read(path: Path, names: Sequence[str] | None) -> Cloud:
    """`names` replaces the file's own header."""
    with open_text(path) as file:
        layout = _layout(file)
        counts = [] if layout.announced is None else [layout.announced]
        try:
            file.seek(0)
            columns = _read_quickly(file, layout)
        except ValueError:
            file.seek(0)
            columns = _read_carefully(file, layout, counts)
    if counts and sum(counts) != len(columns[0]):
        raise InputError(f"it announces {sum(counts):,} points but has {len(columns[0]):,}.")

    if (
        names is None
        and layout.header
        and not spelling("points", list(map(plain_name, layout.header)))
    ):
        raise InputError(f"its header, {', '.join(layout.header)}, has no x, y and z. {NAME_THEM}")
    names = names or layout.header
    leica = names is None and path.suffix.lower() == ".pts" and len(columns) in PTS_COLUMNS
    named: dict[str, Any] = name_columns(
        columns, PTS_COLUMNS[len(columns)].split() if leica else names
    )
    if leica and (named["intensity"] % 1 == 0).all() and np.abs(named["intensity"]).max() <= 2048:
        named["intensity"] = ((named["intensity"] + 2048) / 4095).clip(0, 1)
    return to_cloud(named)


def as_text(cell: str) -> str:
    """What a spreadsheet would run as a formula gets a leading quote."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def write(path: Path, cloud: Cloud) -> None:
    """A header, then a row per point, with enough digits to read back the same numbers."""
    columns = to_columns(cloud, text=True)
    texts = [name for name, column in columns.items() if column.dtype.kind == "U"]
    for name in texts:
        cells = (as_text(cell).replace('"', '""') for cell in columns[name].tolist())
        columns[name] = np.array([f'"{cell}"' for cell in cells])
    records = to_records(columns)
    delimiter, start = (
        (",", "") if path.suffix.lower() == ".csv" else ("\t" if texts else " ", "//")
    )
    names = records.dtype.names or ()
    digits = ["%.9g" if records.dtype[name] == np.float32 else "%s" for name in names]
    row = delimiter.join(digits) + "\n"
    with path.open("w", encoding="utf-8") as file:
        file.write(start + delimiter.join(names) + "\n")
        for first in range(0, len(records), 65536):
            file.writelines(row % values for values in records[first : first + 65536].tolist())
