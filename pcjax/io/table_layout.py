"""Which lines of a text table are its header, its points, and neither."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple, TextIO

from pcjax.errors import InputError
from pcjax.io.columns import plain_name, spelling
from pcjax.io.limits import check_counts

if TYPE_CHECKING:
    from _csv import Reader

SEPARATORS = (";", "\t", ",", "|", " ")
SHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!")
MISSING = {"na", "n/a", "null", *map(str.lower, SHEET_ERRORS)}
MARK = rf"(?!{'|'.join(map(re.escape, SHEET_ERRORS))})(?:#|//|%)"
# A comment is a whole line, or follows numbers. After a word, as in "pole #3", it is text.
COMMENT = re.compile(rf'[\s"]*{MARK}|([-+.,;|\d\seE]*\d) \s*(?!%){MARK}')
MAX_PREAMBLE_LINES, MAX_LINE_LENGTH = 1000, 1_000_000


class Layout(NamedTuple):
    """What the lines up to the first point say."""

    skipped: int  # lines before the first point
    separator: str  # " " stands for any run of spaces and tabs
    first_row: list[str]
    header: list[str] | None
    header_line: int | None  # counted from 0
    header_separator: str
    announced: int | None  # from a line that holds only the number of points

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.header or self.first_row)


def content(line: str) -> str:
    """A line without its comment and its end."""
    if ("#" in line or "/" in line or "%" in line) and (comment := COMMENT.match(line)):
        return comment[1] or ""
    return line.rstrip("\r\n\x1a")


def split(lines: Iterable[str], separator: str, strict: bool = False) -> "Reader":
    """The cells of each row. A quoted cell may hold separators and line ends."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    lines = (f"{line}\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def number(cell: str) -> float | None:
    """NaN for a cell that marks a missing value, and None for text."""
    try:
        return None if "_" in cell else float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return float("nan") if cell.strip().lower() in MISSING else None


def trimmed(cells: list[str]) -> list[str]:
    """Without the empty cells at the end."""
    while cells and not cells[-1].strip():
        cells = cells[:-1]
    return cells


def names_points(names: Iterable[str]) -> bool:
    """Whether x, y and z are among the names."""
    return spelling("points", [plain_name(name) for name in names]) is not None


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(split([line], separator))]


def _names(line: str, separator: str) -> list[str]:
    line = line.lstrip("#/% ").rstrip("\n")
    # In "X (m) Y (m)", the units are no columns.
    return _cells(re.sub(r"\s+(?=[(\[])", "", line) if separator == " " else line, separator)


def _header(preamble: list[str], separator: str, row: list[str]) -> tuple[int, str] | None:
    """The last line that names x, y and z, or else the last with a cell for each column."""
    lines, width = list(enumerate(preamble))[::-1], len(trimmed(row))
    for (index, line), own in itertools.product(lines, (separator, *SEPARATORS)):
        names = _names(line, own)
        # A comment may speak of x, y and z without being a header.
        if names_points(names) and (content(line) or len(trimmed(names)) in (width, len(row))):
            return index, own
    for index, line in lines:
        if len(trimmed(_cells(content(line), separator))) == width:
            return index, separator
    return None


def _count_numbers(cells: list[str]) -> int:
    return sum(number(cell) is not None for cell in cells)


def read_layout(file: TextIO) -> Layout:
    """The first point is the first line with three numbers, or with any below a header."""
    preamble: list[str] = []
    announced, named_with = None, None  # the separator of a line that names x, y and z
    while len(preamble) < MAX_PREAMBLE_LINES and (line := file.readline(MAX_LINE_LENGTH)):
        text = content(line)
        splits = {mark: _cells(text, mark) for mark in SEPARATORS if mark in text or mark == " "}
        separator = max(splits, key=lambda mark: _count_numbers(splits[mark]))
        if named_with and named_with != " " and len(splits.get(named_with, ())) >= 3:
            separator = named_with
        row, count = splits[separator], _count_numbers(splits[separator])
        words = sum(map(bool, row)) - count
        naming = (mark for mark in splits if words and names_points(_names(text, mark)))
        if len(trimmed(row)) == 1 and row[0].isdecimal():
            announced = int(row[0])
        elif not named_with and (own := next(naming, None)):
            named_with = own
        # Two numbers and one word are a damaged point, which must not pass for a title.
        elif count >= 3 or (count == 2 and words <= 1) or (count and named_with):
            break
        if "\0" in line:
            raise InputError("it is binary or UTF-16, not UTF-8 text. Save it as UTF-8.")
        preamble.append(line)
    else:
        raise InputError("it has no line with three numbers, x, y and z.")
    check_counts(announced or 0, columns=len(row))
    index, mark = _header(preamble, separator, row) or (None, separator)
    header = None if index is None else _names(preamble[index], mark)
    return Layout(len(preamble), separator, row, header, index, mark, announced)


def rows(lines: Iterable[str], layout: Layout) -> Iterator[tuple[str, int, list[str]]]:
    """For each row from the first point on: what it is, the number of its last line, its cells."""
    body = map(content, itertools.islice(lines, layout.skipped, None))
    reader, header = split(body, layout.separator, strict=True), layout.header
    line = layout.skipped
    try:
        for cells in reader:
            line, filled = layout.skipped + reader.line_num, trimmed(cells)
            if not filled:
                kind = "blank"
            elif layout.announced is not None and len(filled) == 1 and cells[0].strip().isdecimal():
                kind = "count"  # A PTS file has one before each scan.
            elif header and cells[0].strip() == header[0] and list(map(str.strip, cells)) == header:
                kind = "header"  # Files that were joined end to end repeat it.
            else:
                kind = "point"
            yield kind, line, cells
    except csv.Error as error:
        raise InputError(
            f'line {line + 1} opens a " that does not close at the end of a cell. Close it, or '
            "export the file again if it is truncated."
        ) from error
