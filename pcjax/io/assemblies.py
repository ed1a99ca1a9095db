"""glTF, GLB and 3MF, which place their parts by a tree of transforms. trimesh reads them."""

import json
from pathlib import Path

import numpy as np
import trimesh

from pcjax.errors import InputError
from pcjax.io.cloud import Cloud
from pcjax.io.columns import Names, to_cloud
from pcjax.io.limits import check_counts

GLB_JSON_START = 20  # bytes, of which the last eight are that chunk's length and type
LOOKS = ("KHR_materials", "KHR_texture", "EXT_texture", "KHR_lights")  # They change no shape.
TRIANGLE_FAN = 6


def _flattened(path: Path) -> Cloud:
    """Every placed copy of every part. They have colours if all their vertices do."""
    scene = trimesh.load_scene(path, process=False, skip_materials=True)
    placed = [scene.graph[node] for node in scene.graph.nodes_geometry]
    shapes = [(matrix, scene.geometry[name]) for matrix, name in placed]
    shapes = [pair for pair in shapes if isinstance(pair[1], trimesh.Trimesh | trimesh.PointCloud)]
    if not shapes:
        raise InputError("it places no mesh and no points.")
    triangles = [getattr(shape, "faces", np.zeros((0, 3), int)) for _, shape in shapes]
    counts = [len(shape.vertices) for _, shape in shapes]
    check_counts(sum(counts), sum(map(len, triangles)))
    points, faces = [], []
    for (matrix, shape), own, first in zip(
        shapes, triangles, np.cumsum([0, *counts]), strict=False
    ):
        points.append(shape.vertices @ matrix[:3, :3].T + matrix[:3, 3])
        # A mirrored part would have its faces inside out.
        faces.append(first + (own[:, ::-1] if np.linalg.det(matrix) < 0 else own))
    columns = list(zip("xyz", np.concatenate(points).T, strict=True))
    if all(
        shape.visual.kind == "vertex" and len(shape.visual.vertex_colors) for _, shape in shapes
    ):
        colors = np.concatenate([shape.visual.vertex_colors[:, :3] for _, shape in shapes])
        columns += zip(("red", "green", "blue"), colors.T, strict=True)
    return to_cloud(columns, np.concatenate(faces) if any(map(len, faces)) else None)


def _check_gltf(header: dict) -> None:
    """trimesh would pass over these, and give another shape."""
    unread = [name for name in header.get("extensionsRequired", ()) if not name.startswith(LOOKS)]
    unread += {"EXT_mesh_gpu_instancing"} & {*header.get("extensionsUsed", ())}
    parts = [part for mesh in header.get("meshes", ()) for part in mesh["primitives"]]
    if any("sparse" in header["accessors"][part["attributes"]["POSITION"]] for part in parts):
        unread.append("sparse positions")
    if any(part.get("mode") == TRIANGLE_FAN for part in parts):
        unread.append("triangle fans")
    if unread:
        raise InputError(f"it uses {unread[0]}. Export it again as plain, uncompressed triangles.")


def read_gltf(path: Path, _: Names) -> Cloud:
    """The default scene. The format has y up."""
    with path.open("rb") as file:
        start = file.read(GLB_JSON_START)
        if path.suffix.lower() == ".glb":
            _check_gltf(json.loads(file.read(int.from_bytes(start[-8:-4], "little"))))
        else:
            _check_gltf(json.loads(start + file.read()))
    cloud = _flattened(path)
    cloud.stored.up = "y"
    return cloud


def read_3mf(path: Path, _: Names) -> Cloud:
    """The items of its build."""
    return _flattened(path)
