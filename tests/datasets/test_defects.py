import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from pcjax import InputError
from pcjax.datasets import augment, defects
from pcjax.datasets.batch import Source
from pcjax.geometry.preprocessing import Preprocessing
from pcjax.losses.terms import doubt
from pcjax.models import Output

SETTINGS, KEY = Preprocessing(500, "z"), jax.random.key(0)
POINTS = np.random.default_rng(0).normal(size=(1, 500, 3)).repeat(24, 0).astype("f4")
POINTS /= np.linalg.norm(POINTS, axis=2, keepdims=True)
BALLS = Source.of(POINTS, np.ones(24), np.full(24, 450)).batch(np.arange(24))


def test_a_scan_is_a_part_of_the_real_points_framed_as_in_prediction():
    scan = jax.jit(lambda p: defects.scan(KEY, BALLS, p, preprocessing=SETTINGS, axis_name=None))
    clean, spoilt = jax.device_get((scan(0.0), scan(0.5)))
    np.testing.assert_allclose(clean.points, SETTINGS.normalize(POINTS, BALLS.mask), atol=1e-6)
    kept = spoilt.mask.sum(1)
    assert not spoilt.mask[:, 450:].any() and 45 < kept.min() < 225 < 400 < kept.max()
    np.testing.assert_allclose(spoilt.points.sum(1), 0, atol=1e-3)
    np.testing.assert_allclose(np.linalg.norm(spoilt.points, axis=2).max(1), 1, 1e-5)


@pytest.mark.parametrize("up", [1, 2])
def test_a_view_sees_the_near_half_of_a_ball_from_beside_or_above(up):
    view = jax.vmap(lambda key: defects._seen(key, POINTS[0], np.ones(500, bool), up))
    seen = np.asarray(jax.jit(view)(jax.random.split(KEY, 50)))
    middles = seen @ POINTS[0] / seen.sum(1, keepdims=True)
    assert 100 < seen.sum(1).min() < seen.sum(1).max() < 325
    assert np.linalg.norm(middles, axis=1).mean() > 0.35  # A half sphere has 0.5.
    assert middles[:, up].min() > -0.2 and middles[:, up].mean() > 0.15
    assert np.abs(np.delete(middles, up, 1).mean(0)).max() < 0.15


@pytest.mark.parametrize("up", ["y", "z"])
def test_some_clouds_lean_with_their_normals_to_any_side_and_no_further_than_asked(up):
    axes, column = np.tile(np.eye(3, dtype="f4"), (400, 1, 1)), "xyz".index(up)
    batch = Source.of(np.concatenate([axes, axes], 2), np.zeros(400)).batch(np.arange(400))
    settings = Preprocessing(3, up, ("normals",))
    found = augment.tilt(KEY, batch, 30, 0.5, preprocessing=settings, axis_name=None)
    turns = Rotation.from_matrix(np.asarray(found.points)).as_rotvec(degrees=True)
    angles = np.linalg.norm(turns, axis=1)
    assert 160 < np.count_nonzero(angles) < 240 and 28 < angles.max() < 30.01
    assert np.abs(turns[:, column]).max() < 1e-3 and np.abs(turns.mean(0)).max() < 1.5
    np.testing.assert_array_equal(found.features, found.points)


def test_decoys_are_blobs_planes_and_lines_and_only_they_are_doubted():
    batch = jax.jit(lambda: defects.decoys(KEY, BALLS, 20, preprocessing=SETTINGS))()
    sides = np.linalg.svd(np.asarray(batch.points[:20]), compute_uv=False)
    assert set((sides > 0.15 * sides[:, :1]).sum(1)) == {1, 2, 3}
    assert batch.labels.tolist() == [-1] * 20 + [1] * 4 and (batch.points[20:] == POINTS[20:]).all()
    logits = np.zeros((24, 2), "f4")
    logits[[0, 23], 0] = np.log(3)
    expected = (-np.log([0.75, 0.25]).mean() - np.log(2)) / 24
    assert doubt(Output(logits, logits), batch, axis_name=None) == pytest.approx(expected, 1e-4)
    with pytest.raises(InputError, match="decoys"):
        defects.decoys(KEY, BALLS, 24, preprocessing=SETTINGS)
