"""Formats whose parts or scans each have a transform."""

import json

import numpy as np
import pye57
import pytest
import trimesh
from scipy.spatial.transform import Rotation

import pcjax
from pcjax import InputError
from pcjax.geometry import sampling
from pcjax.io.formats import find_files


def matrix(seed, mirrored=False):
    moved = np.eye(4)
    moved[:3, :3] = Rotation.random(rng=seed).as_matrix() * (2, -1 if mirrored else 1, 1)
    moved[:3, 3] = 10 * np.random.default_rng(seed).normal(size=3)
    return moved


def write_scene(path, scene):
    if path.suffix != ".gltf":
        scene.export(path)
        return path
    for name, content in trimesh.exchange.gltf.export_gltf(scene).items():
        (path if name.endswith(".gltf") else path.with_name(name)).write_bytes(content)
    return path


@pytest.mark.parametrize("suffix", [".glb", ".gltf", ".3mf"])
def test_parts_lie_where_their_nodes_put_them(tmp_path, suffix):
    box, scene = trimesh.creation.box((1, 2, 3)), trimesh.Scene()
    scene.geometry["box"] = box
    scene.graph.update("arm", matrix=matrix(0))
    scene.graph.update("hand", "arm", matrix=matrix(1), geometry="box")
    scene.graph.update("foot", matrix=matrix(2, mirrored=True), geometry="box")
    cloud = pcjax.read(path := write_scene(tmp_path / f"a{suffix}", scene))
    places = matrix(0) @ matrix(1), matrix(2, mirrored=True)
    expected = np.concatenate([trimesh.transform_points(box.vertices, m) for m in places])
    np.testing.assert_allclose(np.sort(cloud.points, 0), np.sort(expected, 0), atol=1e-5)
    assert np.linalg.det(cloud.points[cloud.faces]).sum() / 6 == pytest.approx(6 * 4 + 6 * 2, 1e-4)
    assert find_files(tmp_path) == [path] and not cloud.has("colors")
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="truncated"):
        pcjax.read(path)


def test_gltf_has_y_up_and_keeps_its_colours(tmp_path):
    rng = np.random.default_rng(0)
    points, colors = rng.random((50, 3)), rng.integers(0, 256, (50, 3), np.uint8)
    path = write_scene(tmp_path / "a.glb", trimesh.Scene(trimesh.PointCloud(points, colors)))
    cloud = pcjax.read(path)
    np.testing.assert_allclose(cloud.fields["colors"] * 255, colors, atol=1e-4)
    rows = sampling.sample(cloud, 50, (), up="z").rows
    np.testing.assert_allclose(rows[:, 2], points[:, 1] - points[:, 1].mean(), atol=1e-6)


def test_a_compressed_gltf_is_refused_with_the_cause(tmp_path):
    path = write_scene(tmp_path / "a.gltf", trimesh.Scene(trimesh.creation.box()))
    header = {**json.loads(path.read_text()), "extensionsRequired": ["EXT_meshopt_compression"]}
    path.write_text(json.dumps(header))
    with pytest.raises(InputError, match="EXT_meshopt_compression"):
        pcjax.read(path)


def test_the_scans_of_an_e57_file_are_moved_by_their_poses(tmp_path):
    rng, path, expected = np.random.default_rng(0), tmp_path / "a.e57", []
    colors = rng.integers(0, 256, (100, 3), np.uint8)
    with pye57.E57(str(path), "w") as file:
        for seed in range(2):
            local, turn = rng.normal(size=(100, 3)), Rotation.random(rng=seed)
            scan = {f"cartesian{axis}": x.copy() for axis, x in zip("XYZ", local.T, strict=True)}
            scan["cartesianInvalidState"] = 2 * (np.arange(100) == 7).astype("b")
            if seed:
                scan["intensity"] = np.linspace(-5, 15, 100, dtype="f4")
                for name, values in zip(("Red", "Green", "Blue"), colors.T, strict=True):
                    scan[f"color{name}"] = values.copy()
            offset = np.array([500_000.5, 4_800_000, seed])
            file.write_scan_raw(scan, rotation=turn.as_quat(scalar_first=True), translation=offset)
            local[7] = np.nan
            expected.append(turn.apply(local) + offset)
    cloud = pcjax.read(path)
    np.testing.assert_allclose(cloud.points, np.concatenate(expected), atol=1e-5, rtol=0)
    np.testing.assert_allclose(cloud.fields["intensity"][100:], np.linspace(0, 1, 100), atol=1e-6)
    np.testing.assert_allclose(cloud.fields["colors"][100:] * 255, colors, atol=1e-4)
    assert np.isnan(cloud.fields["colors"][:100]).all() and cloud.fields["scan"].sum() == 100
    pcjax.write(tmp_path / "a.ply", cloud)
    np.testing.assert_array_equal(pcjax.read(tmp_path / "a.ply").points, cloud.points)
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(InputError, match="truncated"):
        pcjax.read(path)
    assert path.exists()
