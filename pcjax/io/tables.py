"""XYZ, TXT, CSV and PTS: a row per point, as scanners and spreadsheets save them."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcjax.errors import InputError
from pcjax.io import text
from pcjax.io.cloud import Cloud
from pcjax.io.columns import (
    KNOWN,
    NAME_THEM,
    SPELLINGS,
    UNNAMED,
    Names,
    name_columns,
    plain_name,
    to_cloud,
)
from pcjax.io.storing import Chunks, Columns, to_columns
from pcjax.io.table_layout import Layout, content, names_points, number, read_layout, rows, trimmed

PTS_COLUMNS = {4: "x y z intensity", 7: "x y z intensity red green blue"}
EXACT_INTEGERS = 2**53  # A float has every whole number below this.
PLAIN_NUMBERS = "Use plain numbers with decimal points, and no units or thousands separators."


class Table(NamedTuple):
    """What a copy must know about the file."""

    layout: Layout
    decimal_comma: bool


def _read_plain(path: Path, layout: Layout) -> list[np.ndarray] | None:
    """A table of nothing but numbers, which NumPy reads ten times as fast as `csv`."""
    separator = layout.separator.strip(" ") or None
    with text.open_text(path) as file, contextlib.suppress(ValueError):
        table = np.loadtxt(
            file, comments=None, delimiter=separator, skiprows=layout.skipped, ndmin=2
        )
        size = max(np.fmax.reduce(table, None), -np.fmin.reduce(table, None))
        if table.shape[1] == layout.width and size < EXACT_INTEGERS:
            return list(table.T)
    return None


def _read_cells(path: Path, layout: Layout, counts: list[int]) -> tuple[list[int], list[list[str]]]:
    """The line and the cells of each point."""
    width, lines, points = layout.width, [], []
    # Spreadsheets may leave out the empty cells at the end of a row.
    least = 3 if layout.header and layout.separator != " " else len(trimmed(layout.first_row))
    short = ""
    with text.open_text(path) as file:
        for kind, line, cells in rows(file, layout):
            if kind == "count":
                counts.append(int(cells[0]))
            elif kind == "point":
                short = ""
                if len(cells) != width:
                    problem = f"line {line} has {len(cells)} values, where {width} are expected."
                    if len(cells) < least or len(trimmed(cells)) > width:
                        raise InputError(f"{problem} Correct it, unless the file is truncated.")
                    short = problem * (len(cells) < min(width, len(layout.first_row)))
                    cells = (cells + [""] * width)[:width]
                lines.append(line)
                points.append(cells)
    if short and text.open_end(path):
        raise InputError(f"{short} {text.CUT}")
    return lines, points


def _column(cells: list[str], lines: list[int], name: str | None) -> np.ndarray:
    """Numbers, or else text. `name` is None in the place of an unnamed x, y or z."""
    values = [number(cell) if cell else np.nan for cell in cells]
    if None not in values:
        column = np.array(values)
        if (np.abs(column) >= EXACT_INTEGERS).any() and all(
            c.strip("-").isdecimal() for c in cells
        ):
            whole = np.array([int(cell) for cell in cells])
            return whole if whole.dtype.kind in "iu" else np.array(cells)
        return column
    all_text = all(value is None or value != value for value in values)
    if name is not None and (name not in KNOWN or (all_text and name in SPELLINGS["labels"])):
        return np.array(cells)
    wrong = values.index(None)
    raise InputError(
        f"line {lines[wrong]} has {cells[wrong][:40]!r}, which is not a number. "
        + (NAME_THEM if all_text and name is None else PLAIN_NUMBERS)
    )


def _has_decimal_comma(numeric: list[list[str]], lines: list[int], separator: str) -> bool:
    """Refuses commas that could as well mark thousands."""
    commas = [(n, c) for cells in numeric for n, c in zip(lines, cells, strict=True) if "," in c]
    if not commas:
        return False
    grouped = all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for _, cell in commas)
    if (grouped and separator != ";") or any("." in cell for cells in numeric for cell in cells):
        raise InputError(
            f"line {commas[0][0]} has {commas[0][1]!r}, whose comma could mark decimals or "
            f"thousands. {PLAIN_NUMBERS}"
        )
    return True


def _read_mixed(
    path: Path, layout: Layout, names: Names, counts: list[int]
) -> tuple[list[np.ndarray], bool]:
    """Quotes, decimal commas, empty cells and text columns, with the line of any mistake."""
    lines, points = _read_cells(path, layout, counts)
    table = [list(map(str.strip, cells)) for cells in zip(*points, strict=True)]
    while not any(table[-1]) and len(table) > len(trimmed(list(names or "xyz"))):
        table.pop()  # Each row ends with a separator.
    keys = itertools.chain(map(plain_name, names) if names else [None] * 3, itertools.repeat(""))
    columns = [_column(cells, lines, key) for cells, key in zip(table, keys, strict=False)]
    numeric = [cells for cells, c in zip(table, columns, strict=True) if c.dtype.kind == "f"]
    return columns, _has_decimal_comma(numeric, lines, layout.separator)


def read(path: Path, names: Names) -> Cloud:
    """`names` replaces the file's own header."""
    with text.open_text(path) as file:
        layout = read_layout(file)
    if layout.header and layout.separator == " " and layout.width != len(layout.first_row):
        if names is None:
            raise InputError(
                f"its header has {layout.width} words, but line {layout.skipped + 1} has "
                f"{len(layout.first_row)} values. {NAME_THEM}"
            )
        layout = layout._replace(header=None, header_line=None)
    if names is None and layout.header and not names_points(layout.header):
        raise InputError(f"its header, {', '.join(layout.header)}, has no x, y and z. {NAME_THEM}")
    counts = [] if layout.announced is None else [layout.announced]
    columns, decimal_comma = _read_plain(path, layout), False
    if columns is None:
        columns, decimal_comma = _read_mixed(path, layout, names or layout.header, counts)
    if counts and sum(counts) != len(columns[0]):
        raise InputError(
            f"it announces {sum(counts):,} points but has {len(columns[0]):,}. Correct the count, "
            "unless the file is truncated."
        )
    text.check_last_number(path)

    names = names or (layout.header and layout.header[: len(columns)])
    is_pts = path.suffix.lower() == ".pts"
    if is_pts and not names and len(columns) in PTS_COLUMNS:
        names = PTS_COLUMNS[len(columns)].split()
    cloud = to_cloud(name_columns(columns, names), signed=is_pts)
    cloud.stored.layout = Table(layout, decimal_comma)
    cloud.stored.names += layout.header or []
    return cloud


def write(cloud: Cloud, suffix: str) -> Chunks:
    """A header, then a row per point."""
    columns = to_columns(cloud, text=True)
    texts = [name for name, column in columns.items() if column.dtype.kind == "U"]
    for name in texts:
        cells = (text.as_text(cell).replace('"', '""') for cell in columns[name].tolist())
        columns[name] = np.array([f'"{cell}"' for cell in cells])
    separator = {".csv": ",", ".tsv": "\t"}.get(suffix, "\t" if texts else " ")
    yield f"{'//' * (suffix not in ('.csv', '.tsv'))}{separator.join(columns)}\n".encode()
    yield from text.encoded(f"{separator.join(cells)}\n" for cells in text.cell_rows(columns))


def _extended(line: str, separator: str, surplus: int, cells: Sequence[str], end: int) -> str:
    """Puts cells after the last column of `line[:end]`, which has `surplus` empty cells more."""
    if separator == " ":
        return text.appended(line[:end], cells) + line[end:]
    for _ in range(surplus):
        end = line.rindex(separator, 0, end)
    return line[:end] + separator.join([""] * (1 + max(-surplus, 0)) + list(cells)) + line[end:]


def _copied_lines(cloud: Cloud, source: Path, added: Columns) -> Iterator[str]:
    assert isinstance(cloud.stored.layout, Table)
    layout, decimal_comma = cloud.stored.layout
    separator, names, lines = layout.separator, list(added), text.exact_lines(source)
    first = next(lines)
    yield "\ufeff" * first.startswith("\ufeff")
    first = first.removeprefix("\ufeff")
    lines, ahead = itertools.tee(itertools.chain([first], lines))
    if layout.header is None:  # The new fields need names, so the others get theirs too.
        own = itertools.chain(cloud.stored.names, itertools.repeat(""))
        own_names = [plain_name(next(own)) or f"{UNNAMED}{n + 1}" for n in range(layout.width)]
        mark = "" if source.suffix.lower() in (".csv", ".tsv") else "# "
        line_end = first[len(first.rstrip("\r\n")) :] or "\n"
    for index, line in enumerate(itertools.islice(lines, layout.skipped)):
        if index == layout.header_line:
            line = _extended(line, layout.header_separator, 0, names, len(line.rstrip("\r\n")))
        yield line
    if layout.header is None:
        yield mark + separator.join(own_names + names) + line_end

    new, done = text.cell_rows(added), layout.skipped
    quote = '"' * (separator == ",")
    for kind, last, own_cells in rows(ahead, layout):
        *above, line = itertools.islice(lines, last - done)
        done, surplus = last, len(own_cells) - layout.width
        if kind in ("point", "header"):
            cells = names if kind == "header" else next(new, None)
            if cells is None:
                raise InputError(f"{source} changed after it was read.")
            if decimal_comma:
                cells = [quote + cell.replace(".", ",") + quote for cell in cells]
            line = _extended(line, separator, surplus, cells, len(content(line)))
        yield from above
        yield line


def copy(cloud: Cloud, source: Path, added: Columns, _: str) -> Chunks:
    """The file's own lines, with more cells."""
    return text.encoded(_copied_lines(cloud, source, added))
