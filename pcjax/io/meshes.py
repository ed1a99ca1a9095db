"""OFF, OBJ and STL. trimesh rescales colours, splits vertices, and names no line in errors."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pcjax.errors import InputError
from pcjax.io import text
from pcjax.io.cloud import Cloud
from pcjax.io.columns import Names, to_cloud
from pcjax.io.limits import check_counts, check_size

STL_HEADER_BYTES = 84
STL_FACE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
COLORS = ["red", "green", "blue", "alpha"]

type Line = tuple[int, str]


def _lines(path: Path) -> list[Line]:
    """The number and text of each line that is more than a comment. A backslash joins the next."""
    lines, start = [], ""
    with text.open_text(path) as file:
        for number, line in enumerate(file, 1):
            line = start + line.partition("#")[0].strip()
            start = f"{line[:-1]} " if line.endswith("\\") else ""
            if line and not start:
                lines.append((number, line))
    return lines


def _parse[Row](lines: Sequence[Line], convert: Callable[[list[str]], Row]) -> list[Row]:
    parsed = []
    for number, line in lines:
        try:
            parsed.append(convert(line.split()))
        except (ValueError, IndexError) as error:
            raise InputError(
                f"line {number} is cut short or damaged: {line[:60]!r}. Correct it, or export the "
                "file again if it is truncated."
            ) from error
    return parsed


def read_off(path: Path, _: Names) -> Cloud:
    """Vertices with their normals and colours, and faces."""
    lines = _lines(path)
    # Many ModelNet files run the counts straight on from the keyword.
    keyword = re.fullmatch(r"(C?N?)OFF\s*(.*)", lines[0][1], re.IGNORECASE) if lines else None
    if keyword is None:
        raise InputError('it does not start with "OFF".')
    body = lines[1:] if keyword[2] else lines[2:]
    vertices, faces = map(int, (keyword[2] or lines[1][1]).split()[:2])
    check_counts(vertices, faces)
    if not 0 < vertices <= vertices + faces <= len(body):
        raise InputError(
            f"its header claims {vertices:,} vertices and {faces:,} faces, but it ends at line "
            f"{lines[-1][0]}. It is empty or truncated."
        )
    names = ["x", "y", "z"] + ["nx", "ny", "nz"] * ("N" in keyword[1].upper())
    if "C" in keyword[1].upper():
        names += COLORS[: max(3, len(body[0][1].split()) - len(names))]
    table = _parse(body[:vertices], lambda words: [float(words[k]) for k in range(len(names))])
    polygons = _parse(
        body[vertices : vertices + faces],
        lambda words: [int(words[k + 1]) for k in range(int(words[0]))],
    )
    text.check_last_number(path)
    return to_cloud(zip(names, np.array(table).T, strict=True), polygons)


def read_obj(path: Path, _: Names) -> Cloud:
    """Vertices with their colours, and faces."""
    vertices: list[list[float]] = []
    polygons: list[list[int]] = []

    def add(words: list[str]) -> None:
        if words[0] == "v":
            vertices.append([float(words[k]) for k in range(1, max(4, len(words)))])
        elif words[0] == "f":
            corners = [int(corner.partition("/")[0]) for corner in words[1:]]
            # A negative index counts back from its own line.
            polygons.append([c + len(vertices) if c < 0 else c - 1 for c in corners])

    def check_whole(words: list[str]) -> None:
        """A last line with no line end must be as complete as those above it."""
        match words:
            case ["v", *_]:
                is_whole = len(vertices[-1]) >= len(vertices[-2:][0])
            case ["f", *corners]:
                forms = {re.sub(r"-?\d+", "0", corner) for corner in corners}
                is_whole = len(corners) >= 3 and len(forms) == 1
            case ["vn", *values]:
                normals = sum(line.startswith("vn") for _, line in lines)
                is_whole = len(values) == 3 and (bool(polygons) or normals >= len(vertices))
            case _:  # Texture coordinates come before the faces that use them.
                is_whole = words[0] != "vt" or bool(polygons)
        if not is_whole:
            raise ValueError

    lines = _lines(path)
    _parse(lines, add)
    if text.open_end(path):
        _parse(lines[-1:], check_whole)
    if not vertices:
        raise InputError("it has no vertices, or is not an OBJ file.")
    text.check_last_number(path)
    # A lone fourth value is a weight for curves.
    least, most = min(map(len, vertices)), max(map(len, vertices))
    names = ["x", "y", "z", *COLORS][: min(least, 7) if least >= 6 else 3]
    table = np.array([values[: len(names)] for values in vertices])
    cloud = to_cloud(zip(names, table.T, strict=True), polygons)
    if least < 6 <= most:
        cloud.refusals["colors"] = "only some of its vertices have a colour. Give all of them one."
    return cloud


def read_stl(path: Path, _: Names) -> Cloud:
    """Three vertices for each face, as the file stores them."""
    with path.open("rb") as file:
        start = file.read(1000)
    if b"\0" in start:
        faces = int.from_bytes(start[STL_HEADER_BYTES - 4 : STL_HEADER_BYTES], "little")
        check_counts(faces=faces)
        check_size(faces, STL_FACE.itemsize, path.stat().st_size - STL_HEADER_BYTES)
        points = np.fromfile(path, STL_FACE, faces, offset=STL_HEADER_BYTES)["corners"]
    else:
        lines = [(number, line.lower()) for number, line in _lines(path)]
        if not any("endsolid" in line for _, line in lines[-3:]):
            raise InputError(
                'it does not end with "endsolid". It is truncated, or not an STL file.'
            )
        corners = [
            (n, corner)
            for n, line in lines
            for corner in re.findall(r"(?<!\S)vertex\s.*", line)
            if "solid " not in line
        ]
        points = np.array(_parse(corners, lambda words: [float(words[k]) for k in (1, 2, 3)]))
        if len(points) % 3:
            raise InputError(f"it has {len(points):,} vertices, which is not three for each face.")
    return Cloud(points.reshape(-1, 3), faces=np.arange(points.size // 3))
