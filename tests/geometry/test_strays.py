import numpy as np
import pytest
import trimesh

import pcjax
from pcjax import Cloud
from pcjax.datasets import synthetic
from pcjax.geometry import sampling
from pcjax.geometry.features import feature
from pcjax.geometry.preprocessing import Preprocessing
from pcjax.geometry.strays import find_strays


@pytest.mark.parametrize("seed", range(24))
def test_strays_and_fillers_leave_the_sample_as_it_was(seed):
    rng = np.random.default_rng(seed)
    count, size = int(10 ** rng.uniform(2, 4)), 10 ** rng.uniform(-3, 3)
    clean = size * (synthetic.sample_shape(synthetic.CLASSES[seed % 8], count, rng) + seed % 3)
    directions = rng.normal(size=(rng.integers(1, 4), 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    far = clean.mean(0) + size * directions * 10 ** rng.uniform(0.4, 6, (len(directions), 1))
    fillers = np.full((rng.choice([0, count // 4, 3 * count]), 3), rng.choice([0, -9999]))
    extra = np.vstack([far, fillers])
    dirty = np.insert(clean, rng.integers(count, size=len(extra)), extra, axis=0)
    expected, found = (sampling.sample(Cloud(points), 256, ()) for points in (clean, dirty))
    np.testing.assert_array_equal(found.rows, expected.rows)
    assert (expected.strays, found.strays) == (0, len(extra))


def test_a_second_part_and_a_long_thin_one_are_kept():
    rng = np.random.default_rng(0)
    body, mast = rng.random((1000, 3)), np.linspace([0.5, 0.5, 1], [0.5, 0.5, 4], 40)
    for part in (mast, rng.random((200, 3)) + 9):
        assert not find_strays(np.vstack([body, part])).any()


def test_a_meshs_spike_is_cut_and_a_cones_tip_is_not():
    ball, cone = trimesh.creation.icosphere(3), trimesh.creation.cone(1, 30, sections=64)
    spiked = np.array(ball.vertices)
    spiked[5] = 40, 25, 15
    assert np.abs(sampling.sample(Cloud(spiked, faces=ball.faces), 500, ()).rows).max() < 1.1
    assert sampling.sample(Cloud(cone.vertices, faces=cone.faces), 500, ()).strays == 0


def test_few_real_objects_lose_any_point(real_data):
    clouds = [pcjax.read(path).points for path in real_data.glob("lidar_objects/*/*.xyz")]
    assert np.mean([find_strays(points).any() for points in clouds]) < 0.04


def test_the_model_settles_a_scale_that_the_format_leaves_open():
    counts = np.random.default_rng(0).integers(256, size=(50, 3))
    cloud = Cloud(np.zeros((50, 3)), {"colors": counts / 65535}, other_scales={"colors": (257.0,)})
    usual, dark = (Preprocessing(9, "z", ("colors",), (m,) * 3, (m,) * 3) for m in (0.4, 0.003))
    np.testing.assert_allclose(feature(cloud, "colors", usual), counts / 255, atol=1e-6)
    np.testing.assert_allclose(feature(cloud, "colors", dark), counts / 65535)
    cloud.other_scales.clear()
    np.testing.assert_allclose(feature(cloud, "colors", usual), counts / 65535)
