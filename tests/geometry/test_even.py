import jax
import numpy as np
import pytest
import trimesh
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from pcjax import Cloud
from pcjax.export.strays import without_dust
from pcjax.geometry import even, sampling


def ball(count, seed=0):
    points = np.random.default_rng(seed).normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True) * [1, 0.9, 0.8]


def chosen(cloud, count=256, method="even"):
    found = sampling.sample(cloud, count, (), method=method)
    return found.rows[: found.real] + found.centre, found.strays


def test_each_point_is_the_farthest_from_those_before():
    points = ball(300) * 1e-3 + 4e6
    picks = even.farthest(points, 60)
    for number in range(1, 60):
        assert picks[number] == cdist(points, points[picks[:number]]).min(1).argmax()
    assert len(set(even.farthest(np.repeat(ball(4), 5, 0), 12))) == 12


@pytest.mark.parametrize("times", [5, 100])
def test_a_dense_side_does_not_outweigh_the_rest(times):
    dense = ball(1000 * times, 1)
    scan = Cloud(np.vstack([ball(1000), dense[dense[:, 0] > 0.5]]))
    points, strays = chosen(scan)
    assert len(points) == 256 and not strays and 0.2 < np.mean(points[:, 0] > 0.5) < 0.35
    assert np.mean(chosen(scan, method="random")[0][:, 0] > 0.5) > 0.55


@pytest.mark.parametrize("count", [1000, 20_000])
def test_dust_is_left_out_although_it_is_farthest(count):
    dust = np.random.default_rng(1).uniform(-1.1, 1.1, (count // 50, 3))
    points, strays = chosen(Cloud(np.vstack([ball(count) / 2, dust])))
    assert np.linalg.norm(points, axis=1).max() < 0.75 and 0.8 < strays / len(dust) <= 1
    assert chosen(Cloud(ball(count)))[1] == 0


def test_an_export_finds_the_same_dust():
    rng, function, total = np.random.default_rng(0), jax.jit(without_dust), 0
    for real, dusty in ((600, 0), (600, 8), (600, 30), (500, 20), (90, 3)):
        points = np.vstack([rng.uniform(-3, 3, (dusty, 3)), ball(600 - dusty)]).astype("f4")
        expected = even.find_dust(points[:real].astype(float), np.ones(real, int))
        kept = function(points, np.arange(600) < real)
        np.testing.assert_array_equal(kept, np.pad(~expected, (0, 600 - real)))
        total += expected.sum()
    assert total > 45


@pytest.mark.parametrize("method", ["even", "random"])
def test_the_order_of_points_faces_and_vertices_changes_nothing(method):
    rng, mesh = np.random.default_rng(0), trimesh.creation.capsule()
    order = rng.permutation(len(mesh.vertices))
    faces = np.roll(rng.permutation(np.argsort(order)[mesh.faces]), 1, 1)
    for first, second in (
        (Cloud(ball(5000)), Cloud(rng.permutation(ball(5000)))),
        (Cloud(mesh.vertices, faces=mesh.faces), Cloud(mesh.vertices[order], faces=faces)),
    ):
        np.testing.assert_array_equal(*(chosen(x, method=method)[0] for x in (first, second)))


def test_a_pose_and_a_unit_change_no_choice():
    turn, mesh = Rotation.random(rng=0).as_matrix(), trimesh.convex.convex_hull(ball(40))
    for points, faces in ((ball(5000), None), (mesh.vertices, mesh.faces)):
        moved = chosen(Cloud(points @ turn * 1000 + 5e5, faces=faces))[0]
        expected = chosen(Cloud(points, faces=faces))[0]
        np.testing.assert_allclose((moved - 5e5) @ turn.T / 1000, expected, atol=1e-5)


def test_stored_clouds_tell_how_they_were_sampled():
    assert even.is_even(np.array([chosen(Cloud(ball(3000, seed)))[0] for seed in range(3)]))
    assert not even.is_even(np.array([ball(256, seed) for seed in range(3)]))
