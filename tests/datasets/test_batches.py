import jax
import numpy as np
import pytest

from pcjax import Cloud, InputError
from pcjax.config import base_config
from pcjax.datasets.augment import AugmentKeys, augment
from pcjax.datasets.batch import Batch, Source, training_batch
from pcjax.geometry import sampling
from pcjax.geometry.preprocessing import Preprocessing, turn, turn_upright


def test_each_epoch_has_every_example_once():
    source = Source.of(np.zeros((10, 2, 3)), np.zeros(10))
    ids = np.concatenate([training_batch(source, 3, step, 4).ids for step in range(5)])
    assert sorted(ids[:10]) == sorted(ids[10:]) == list(range(10))
    assert ids[:10].tolist() != ids[10:].tolist()


def test_the_processes_shares_make_up_the_batch():
    source = Source.of(np.zeros((10, 2, 3)), np.zeros(10))
    shares = [training_batch(source, 3, 1, 6, (index, 3)).ids for index in range(3)]
    np.testing.assert_array_equal(np.concatenate(shares), training_batch(source, 3, 1, 6).ids)


def test_fewer_points_are_real_ones_with_their_own_labels():
    places = np.tile(np.arange(20), (3, 1))
    source = Source.of(np.repeat(places[..., None], 4, 2), places, np.array([20, 12, 3]))
    few = training_batch(source, 0, 5, 3, points=8)
    assert few.mask.sum(1).tolist() == [[8, 8, 3][n] for n in few.ids]
    assert few.labels[few.ids == 1].max() < 12
    assert all(len(set(row)) == 8 for row in few.labels)
    np.testing.assert_array_equal(few.points[..., 0], few.labels)
    again = training_batch(source.subset([0]), 0, 5, 2, points=8).labels
    assert again[0].tolist() != again[1].tolist()  # One example twice in a batch is drawn twice.


@pytest.mark.parametrize(("up", "axis"), [("y", 1), ("z", 2)])
def test_augmentation_keeps_the_vertical_and_normals_normal(up, axis):
    points, normal = np.random.default_rng(0).normal(size=(3, 9, 3)), np.ones(3) / 3**0.5
    points -= (points @ normal)[..., None] * normal  # a slanted plane
    batch = Source.of(np.concatenate([points, 0 * points + normal], 2), np.zeros(3)).batch(
        np.arange(3)
    )
    settings = base_config().augment
    settings.update(jitter=0.0, symmetries=True)
    key, layout = jax.random.key(0), Preprocessing(9, up, ("normals",))
    turned = augment(key, batch, settings, layout)
    np.testing.assert_array_equal(turned.points[..., axis], batch.points[..., axis])
    assert np.abs(turned.points - batch.points).max() > 0.1
    settings.scale = (0.5, 2)
    scaled = augment(key, batch, settings, layout)
    np.testing.assert_allclose((scaled.points * scaled.features).sum(-1), 0, atol=1e-5)


def test_the_papers_augmentation_is_any_heading_and_a_little_noise():
    batch = Source.of(np.tile([1.0, 0, 0], (2000, 5, 1)), np.zeros(2000)).batch(np.arange(2000))
    key = jax.random.key(0)
    x, y, z = augment(key, batch, base_config().augment, Preprocessing(5, "y")).points.T
    assert y.std() == pytest.approx(0.01, rel=0.03) and np.abs(y).max() <= 0.05
    assert x.std(0).max() < 0.03  # All of a cloud's points turn together.
    headings, _ = np.histogram(np.arctan2(z[0], x[0]), 8, (-np.pi, np.pi))
    np.testing.assert_allclose(headings, 250, rtol=0.2)


def test_symmetries_are_the_squares_eight_and_thinning_empties_no_cloud():
    batch = Source.of(np.tile([1.0, 2, 3], (200, 50, 1)), np.zeros(200)).batch(np.arange(200))
    settings, key = base_config().augment, jax.random.key(0)
    settings.update(rotate=False, jitter=0.0, symmetries=True, thin=0.9)
    changed = augment(key, batch, settings, Preprocessing(50, "z"))
    found = set(map(tuple, np.round(changed.points[:, 0], 4).tolist()))
    assert found == {
        (a * x, b * y, 3) for x, y in ((1, 2), (2, 1)) for a in (-1, 1) for b in (-1, 1)
    }
    assert changed.mask[:, 0].all() and changed.mask.mean() == pytest.approx(0.55, abs=0.06)


@pytest.mark.parametrize("up", ["y", "z"])
def test_alignment_squares_a_box_whatever_its_heading_and_padding(up):
    rng, layout = np.random.default_rng(0), Preprocessing(900, up, ("normals",), align=True)
    box = rng.uniform(-1, 1, (900, 3))
    box[np.arange(900), np.arange(900) % 3] = rng.choice([-1, 1], 900)
    normals, box = np.trunc(box), box * (3, 2, 1)
    angles = rng.uniform(0, 2 * np.pi, 8)
    rows = np.concatenate([turn(np.tile(x, (8, 1, 1)), angles, up) for x in (box, normals)], 2)
    rows = np.pad(rows + np.repeat([9, 0], 3), ((0, 0), (0, 5), (0, 0))).astype("f4")
    mask = np.tile(np.arange(905) < 900, (8, 1))
    aligned = layout.normalize(rows, mask)
    np.testing.assert_allclose(aligned, np.broadcast_to(aligned[0], aligned.shape), atol=1e-4)
    assert np.abs(aligned[:, :900, 3:]).max(2).min() > np.cos(np.radians(0.5))
    np.testing.assert_allclose(jax.jit(layout.normalize)(rows, mask), aligned, atol=1e-4)

    settings, key = base_config().augment, jax.random.key(0)
    batch = augment(key, Source.of(aligned, np.zeros(8)).batch(np.arange(8)), settings, layout)
    assert np.abs(batch.features[:, :900]).max(2).min() > 0.999 and batch.points.std(0).max() > 0.3


def test_turning_upright_is_a_rotation():
    turned = turn_upright(np.eye(3), "y", "z", normals=False)
    assert turned[1].tolist() == [0, 0, 1] and np.linalg.det(turned) == 1
    np.testing.assert_array_equal(turn_upright(turned, "z", "y", normals=False), np.eye(3))


def test_meshes_are_sampled_by_area():
    corners = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 5], [3, 0, 5], [0, 3, 5]])
    rows, count, *_ = sampling.sample(
        Cloud(corners, faces=[[0, 1, 2], [3, 4, 5]]), 1000, ("normals",)
    )
    assert count == 1000 and (rows[:, 2] < -1).sum() == pytest.approx(100, abs=1)
    np.testing.assert_allclose(rows[:, 3:], [[0, 0, 1]] * 1000)


def test_large_clouds_are_sampled_throughout_and_nan_is_left_out():
    points = np.arange(100_000.0)[:, None] * [1, 0, 0] + 4.8e6
    points[::2] = np.nan
    rows, *_ = sampling.sample(Cloud(points), 1000, ())
    assert np.histogram(rows[:, 0], 4)[0].min() > 200 and np.ptp(rows[:, 0]) > 95_000


@pytest.mark.parametrize(
    ("cloud", "fields", "message"),
    [
        (Cloud(np.ones((5, 3))), (), "in one place"),
        (Cloud(np.full((5, 3), np.nan)), (), "no finite point"),
        (Cloud(np.eye(3), faces=[[0, 1, 1]]), (), "no area"),
        (Cloud(np.eye(3)), ("intensity",), "lacks the feature intensity"),
        (Cloud(np.eye(3), {"column_4": np.ones(3)}), ("intensity",), "--columns"),
    ],
)
def test_unusable_clouds(cloud, fields, message):
    with pytest.raises(InputError, match=message):
        sampling.sample(cloud, 8, fields)


def test_padding_does_not_change_normalisation():
    rows = np.random.default_rng(0).normal(size=(2, 8, 3)).astype("f4")
    layout, mask = (
        Preprocessing(8, "z", ("size",), (1.0,), (2.0,)),
        np.tile(np.arange(8) < 5, (2, 1)),
    )
    np.testing.assert_allclose(
        layout.normalize(rows, mask)[:, :5], layout.normalize(rows[:, :5]), atol=1e-6
    )


def test_tumbling_gives_every_orientation_alike_and_turns_the_normals_too():
    axes = np.tile(np.eye(3, dtype="f4"), (4000, 1, 1))
    settings = AugmentKeys(rotate=False, jitter=0.0, tumble=True)
    batch = Batch(axes, axes, None, None, None)
    turned = augment(jax.random.key(0), batch, settings, Preprocessing(3, "z", ("normals",)))
    np.testing.assert_allclose(turned.points @ turned.features.mT, axes, atol=1e-5)
    assert (np.linalg.det(turned.points) > 0).all() and np.abs(turned.points.mean(0)).max() < 0.04
