"""OFF, OBJ and STL."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pcjax.errors import InputError
from pcjax.io.cloud import Cloud, triangulate
from pcjax.io.columns import check_size, to_cloud
from pcjax.io.text import open_text

STL_HEADER_BYTES, STL_FACE_BYTES = 84, 50


def read_off(path: Path, _: Sequence[str] | None) -> Cloud:
    """Read here because trimesh drops colours and normals, and cannot say which line is wrong."""
    with open_text(path) as file:
        numbered = [(n, line.partition("#")[0].strip()) for n, line in enumerate(file, 1)]
    numbered = [(number, line) for number, line in numbered if line]
    # Many ModelNet files run the counts straight on from the keyword.
    keyword = re.fullmatch(r"(C?N?)OFF\s*(.*)", numbered[0][1], re.IGNORECASE) if numbered else None
    if keyword is None:
        raise InputError('it does not start with "OFF".')
    body = numbered[1:] if keyword[2] else numbered[2:]
    vertices, faces = map(int, (keyword[2] or numbered[1][1]).split()[:2])
    if not 0 < vertices <= vertices + faces <= len(body):
        raise InputError(
            f"its header claims {vertices:,} vertices and {faces:,} faces, but it ends at line "
            f"{numbered[-1][0]}. It is empty or truncated."
        )

    def parse(rows: list[tuple[int, str]], convert: Any) -> list[Any]:
        parsed = []
        for number, line in rows:
            try:
                parsed.append(convert(line.split()))
            except (ValueError, IndexError) as error:
                raise InputError(
                    f"line {number} is cut short or damaged: {line[:60]!r}."
                ) from error
        return parsed

    names = ["x", "y", "z"] + ["nx", "ny", "nz"] * ("N" in keyword[1].upper())
    names += ["red", "green", "blue"] * ("C" in keyword[1].upper())
    table = parse(body[:vertices], lambda words: [float(words[k]) for k in range(len(names))])
    polygons = parse(
        body[vertices : vertices + faces],
        lambda words: [int(words[k + 1]) for k in range(int(words[0]))],
    )
    return to_cloud(dict(zip(names, np.array(table).T, strict=True)), triangulate(polygons))


def _load_with_trimesh(file: Any, kind: str, **options: Any) -> Cloud:
    import trimesh  # Slow to import.

    parts = trimesh.load_scene(file, kind, process=False, **options).geometry.values()
    if not parts:
        raise InputError(f"it has no vertices, or is not an {kind.upper()} file.")
    starts = np.cumsum([0, *(len(part.vertices) for part in parts)])
    faces = [
        np.reshape(getattr(part, "faces", ()), (-1, 3)) + start
        for part, start in zip(parts, starts, strict=False)
    ]
    cloud = Cloud(np.concatenate([part.vertices for part in parts]), faces=np.concatenate(faces))
    if all(part.visual.kind == "vertex" and len(part.visual.vertex_colors) for part in parts):
        colors = np.concatenate([part.visual.vertex_colors[:, :3] for part in parts])
        cloud.fields["colors"] = colors.astype(np.float32) / 255
    return cloud


def read_obj(path: Path, _: Sequence[str] | None) -> Cloud:
    """Vertices with their colours, and faces."""
    with open_text(path) as file:
        rows = [
            line.partition("#")[0].split() for line in file.read().replace("\\\n", " ").split("\n")
        ]
    # trimesh splits a vertex for each texture coordinate and material, so it is shown neither.
    # It also counts negative indices from the end of the file, and not from their own line.
    lines, vertices = [], 0
    for row in rows:
        if row[:1] == ["v"]:
            vertices += 1
            lines.append(" ".join(row))
        elif row[:1] == ["f"]:
            corners = [int(corner.partition("/")[0]) for corner in row[1:]]
            lines.append(" ".join(["f", *(str(c if c > 0 else vertices + 1 + c) for c in corners)]))
    return _load_with_trimesh(io.StringIO("\n".join(lines) + "\n"), "obj", maintain_order=True)


def read_stl(path: Path, _: Sequence[str] | None) -> Cloud:
    """Three vertices for each face, as the file stores them."""
    data = path.read_bytes()
    if b"\0" in data[:1000]:
        faces = int.from_bytes(data[STL_HEADER_BYTES - 4 : STL_HEADER_BYTES], "little")
        check_size(faces, STL_FACE_BYTES, len(data) - STL_HEADER_BYTES)
        data = data[: STL_HEADER_BYTES + faces * STL_FACE_BYTES]
    elif b"endsolid" not in data[-1000:].lower():
        raise InputError('it does not end with "endsolid". It is truncated, or not an STL file.')
    return _load_with_trimesh(io.BytesIO(data), "stl")
