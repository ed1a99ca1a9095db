"""Ground, floors and intensity, on synthetic scenes in voxels unless a test says otherwise."""

import numpy as np
import pytest

import pcjax
from pcjax.datasets.scenes.synthetic import sample_room
from pcjax.geometry import floors, surroundings, terrain
from pcjax.geometry.buckets import SIDE, Buckets
from pcjax.geometry.preprocessing import Blocks, Preprocessing


def heights(ground, points):
    return ground.heights(np.ascontiguousarray((points - points.min(0)).T, "f4"))


def landscape(surface, seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(0, 200, (2, 120_000))
    return rng, np.stack([x, y, surface(x, y) + rng.normal(0, 0.05, len(x))], 1)


@pytest.mark.parametrize("seed", range(3))
def test_the_ground_is_found_under_roofs_and_trees_and_over_noise(seed):
    rng, points = landscape(lambda x, y: 0.25 * x + 6 * np.sin(y / 25), seed)
    true = np.zeros(len(points))
    roof = (np.abs(points[:, :2] - (60, 70)) < (25, 15)).all(1)
    true[roof] = points[roof, 2].max() + 12 - points[roof, 2]
    crowns = (np.abs(points[:, :2] - 140) < 30).all(1) & (rng.random(len(points)) < 0.85)
    true[crowns] = rng.uniform(8, 40, crowns.sum())
    noise = rng.random(len(points)) < 0.002
    true[noise] = -rng.uniform(4, 100, noise.sum())
    points[:, 2] += true
    error = np.abs(heights(terrain, points) - true)
    assert (error[~roof] < 0.75).mean() > 0.985 and (error[roof] < 4).mean() > 0.98


@pytest.mark.parametrize(
    "surface",
    [
        lambda x, y: np.maximum(60 - 0.03 * ((x - 100) ** 2 + (y - 100) ** 2), 0),  # a steep hill
        lambda x, y: (x > 160) * np.minimum(30 + 2 * (x - 160), 85),  # a cliff with a sheer foot
    ],
)
def test_hills_and_cliffs_are_ground(surface):
    assert (np.abs(heights(terrain, landscape(surface)[1])) < 2.5).mean() > 0.97


def test_the_ground_of_real_surveys(real_data):
    for path in sorted(real_data.glob("lidarhd/train/*.laz")):
        cloud = pcjax.read(path)
        metres = 0.4 * heights(terrain, cloud.points / 0.4)
        assert np.median(np.abs(metres[cloud.labels == 2])) < (1 if "coast" in path.name else 0.1)
        # The feet of walls are in that class too.
        assert (metres[cloud.labels == 6] < 1).sum() <= 0.15 * (cloud.labels == 6).sum()


@pytest.mark.parametrize("slab", [0.2, 0.5, 1.0])
def test_each_storey_has_its_own_floor_whatever_lies_under_it(slab):
    rng, room = np.random.default_rng(0), sample_room(1, 500).points
    storeys = [room + np.array([0, 0, n * (np.ptp(room[:, 2]) + slab)]) for n in range(3)]
    noise = rng.permutation(room)[: len(room) // 30] * (1, 1, 0)
    noise[:, 2] = -rng.uniform(1, 10, len(noise))
    found = 0.05 * heights(floors, np.concatenate([*storeys, noise]) / 0.05)
    assert np.abs(found[: -len(noise)] - np.tile(room[:, 2], 3)).max() < 0.05


@pytest.mark.parametrize("voxel", [0.03, 0.12])
def test_storeys_are_told_apart_at_any_voxel(voxel):
    room = sample_room(1, 500).points
    points = np.concatenate([room, room + np.array([0, 0, np.ptp(room[:, 2]) + 0.25])])
    points = np.ascontiguousarray((points - points.min(0)).T / voxel, np.float32)
    levels = points[2] - floors.heights(points, 2.7 / voxel)
    np.testing.assert_array_equal(
        floors.storeys(levels, 2.7 / voxel), np.arange(2 * len(room)).reshape(2, -1)
    )


def test_intensity_is_judged_by_its_surroundings_and_not_by_the_sensors_gain():
    rng, points = landscape(lambda x, y: 0 * x)
    settings = Preprocessing(1, "z", ("intensity",), blocks=Blocks(40, 1))
    dark = np.abs(points[:, 1] - 100) < 3
    intensity = np.where(dark, 0.1, 0.5) * rng.uniform(0.9, 1.1, len(points))
    intensity[0] = np.nan
    first, second = (
        surroundings.describe(
            np.vstack([points.T, gain * intensity], dtype="f4"), settings, slice(None)
        )[3]
        for gain in (1, 0.003)
    )
    np.testing.assert_allclose(first, second, atol=2e-3)
    assert np.isnan(first).sum() == 1 and first[dark].max() < -2 < np.nanmin(first[~dark])


@pytest.mark.parametrize("seed", range(4))
def test_tiles_hold_every_point_once_and_keep_to_their_limits(seed):
    rng, buckets = np.random.default_rng(seed), Buckets()
    points = rng.normal(0, rng.uniform(100, 600, 3), (30_000, 3)) + np.array([1e7, -2e6, 500])
    numbers, seen = np.arange(len(points)), rng.random(len(points)) < 0.9
    for part in np.array_split(numbers, 3):
        buckets.add(points[part].T, [part], seen[part])
    found = []
    for box in buckets.boxes(4000, 1024, 48):
        tile = buckets.tile(box)
        own = tile.table[3, : tile.own].astype(int)
        np.testing.assert_allclose(
            tile.table[:3, : tile.own].T + tile.origin - 0.318, points[own], atol=2e-3
        )
        assert np.ptp(box, axis=0).max() * SIDE + 96 <= 1024
        assert tile.own <= 4000 or np.ptp(box, axis=0).max() == 1
        found.append(own)
    np.testing.assert_array_equal(np.sort(np.concatenate(found)), numbers[seen])
