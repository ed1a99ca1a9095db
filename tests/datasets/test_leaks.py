"""No scan is both learnt and scored, and splits stay put."""

import numpy as np
import pytest
from helpers import tile

import pcjax
from pcjax import Cloud, InputError
from pcjax.datasets import synthetic
from pcjax.datasets.scenes.synthetic import sample_room
from pcjax.datasets.splits import held_by_name, held_by_shuffle
from pcjax.tasks.model import load_data

UTM = np.array([500_000, 4_800_000, 100])
COPIES = {
    "same.laz": lambda x: x,
    "reversed.npz": lambda x: x[::-1],
    "rounded.csv": lambda x: x.round(2),
    "thinned.ply": lambda x: x[::3],
    "cropped.pcd": lambda x: x[x[:, 2] < np.quantile(x[:, 2], 0.7)],
    "recentred.xyz": lambda x: (x - x.mean(0)).round(4),
}


def load(name, root, **settings):
    return load_data({"name": name, "dir": str(root), "validation_fraction": 0, **settings}, 0)


def write(path, cloud):
    path.parent.mkdir(parents=True, exist_ok=True)
    pcjax.write(path, cloud if isinstance(cloud, Cloud) else Cloud(cloud))


def shape(seed):
    return 3 * synthetic.sample_shape(("box", "cone")[seed % 2], 400, np.random.default_rng(seed))


def write_objects(root, seeds, offset=0):
    for seed in seeds:
        write(root / "ab"[seed % 2] / f"{seed}.ply", shape(seed) + offset)


@pytest.mark.parametrize("name", COPIES)
@pytest.mark.parametrize("offset", [0, UTM], ids=["local", "utm"])
def test_a_copy_of_a_training_object_is_not_scored(tmp_path, name, offset):
    write_objects(tmp_path / "train", range(8), offset)
    write_objects(tmp_path / "test", range(8, 14), offset)
    write(tmp_path / "test/b" / name, COPIES[name](shape(3) + offset))
    dataset = load("folder", tmp_path)
    assert len(dataset.test) == 6 and "without 1 held-out copies" in dataset.description


def test_twins_under_other_names_never_straddle_a_random_split(tmp_path):
    write_objects(tmp_path, range(30))
    for seed in range(30):
        write(tmp_path / "ab"[seed % 2] / f"export {seed}.laz", shape(seed))
    dataset = load("folder", tmp_path, validation_fraction=0.3, num_points=400)
    sizes = [{round(row.std(), 4) for row in s.rows[s.ids]} for s in dataset.splits.values()]
    assert len(sizes) == 3 and len(set.union(*sizes)) == sum(map(len, sizes))


def test_different_real_objects_are_no_twins(real_data):
    dataset = load("folder", real_data / "lidar_objects", test_fraction=0.5, num_points=16)
    assert sum(map(len, dataset.splits.values())) == 399


@pytest.mark.parametrize("name", COPIES)
@pytest.mark.parametrize("splits", [("train", "test"), ("test", "train")], ids="-".join)
def test_a_copy_of_a_training_scene_is_refused(tmp_path, name, splits):
    for seed, split in enumerate(("train", "test", splits[0])):
        write(tmp_path / split / f"{seed}.ply", room := sample_room(seed, density=100))
    points = COPIES[name](room.points)
    write(tmp_path / splits[1] / name, Cloud(points, labels=np.arange(len(points)) % 2 + 1))
    with pytest.raises(InputError, match=f"same points.*{name}|{name}.*same points"):
        load("scenes", tmp_path, features="")


@pytest.mark.parametrize("grid", [0.001, 0.05])
def test_different_rooms_in_one_place_are_no_copies_even_on_a_coarse_grid(tmp_path, grid):
    for seed, split in enumerate(("train", "train", "test")):
        room = sample_room(seed)
        room.points = (room.points / grid).round() * grid
        write(tmp_path / split / f"{seed}.ply", room)
    assert len(load("scenes", tmp_path).test.scenes[0].read().points) == len(room.points)


def test_the_overlap_of_two_tiles_is_not_scored(tmp_path):
    survey = tile(0, side=80)
    x = survey.points[:, 0] - UTM[0]
    write(tmp_path / "train/west.laz", survey.select(x < 45))
    write(tmp_path / "test/east.ply", survey.select(x > 38))
    scored = load("scenes", tmp_path).test.scenes[0].read().points[:, 0] - UTM[0]
    assert 44.98 < scored.min() < 45.2 and len(scored) > 0.99 * (x > 45).sum()


@pytest.mark.parametrize("seed", range(5))
def test_new_names_move_no_others(seed):
    names, groups = [f"scan_{n}" for n in range(400)], np.arange(400) % 4
    held = held_by_name(names, groups, 0.2, seed, "test")
    assert held.mean() == pytest.approx(0.2, abs=0.06)
    some = np.random.default_rng(seed).permutation(400)[:100]
    fewer = held_by_name([names[n] for n in some], groups[some], 0.2, seed, "test")
    np.testing.assert_array_equal(fewer, held[some])
    assert (held != held_by_name(names, groups, 0.2, seed + 1, "test")).any()
    for fraction in (1e-9, 1 - 1e-9):
        assert held_by_name(names[:2], [0, 0], fraction, seed, "test").sum() == 1


def test_a_shuffle_takes_its_share_of_each_group():
    groups = np.repeat([0, 1, 2, 3], [40, 10, 2, 1])
    assert np.bincount(groups[held_by_shuffle(groups, 0.2, 0)], minlength=4).tolist() == [
        8,
        2,
        1,
        0,
    ]


def test_a_folder_keeps_its_split_as_it_grows_and_under_another_run_seed(tmp_path):
    def tested(seed, **settings):
        data = {"name": "folder", "dir": str(tmp_path), "validation_fraction": 0, **settings}
        test = load_data(data, seed).test
        return {row.tobytes() for row in test.rows[test.ids]}

    write_objects(tmp_path, range(30))
    before = tested(0)
    assert tested(1, split_seed=0) == before != tested(1)
    write_objects(tmp_path, range(100, 104))
    assert before <= tested(0) and len(tested(0)) <= len(before) + 4


@pytest.mark.parametrize(
    ("name", "folders", "odd"),
    [
        ("folder", "train/a train/b test/a unsorted/a", "unsorted"),
        ("folder", "train/a train/b spare/a", "spare"),
        ("folder", "a/train a/later b/train", "later"),
        ("scenes", "train extra", "extra"),
    ],
)
def test_data_beside_split_folders_is_not_silently_trained_on(tmp_path, name, folders, odd):
    for seed, folder in enumerate(folders.split()):
        write(tmp_path / folder / "scan.ply", tile(seed, side=25))
    with pytest.raises(InputError, match=f"{odd}.* is named as no split"):
        load(name, tmp_path)


@pytest.mark.parametrize("name", ["folder", "scenes"])
def test_held_out_files_do_not_decide_the_features(tmp_path, name):
    for seed, folder in enumerate(("train/a", "train/b", "test/a")):
        room = sample_room(seed, density=20)
        write(
            tmp_path / folder / f"{seed}.ply",
            Cloud(room.points, labels=room.labels) if seed == 2 else room,
        )
    with pytest.raises(InputError, match=r"2\.ply: it lacks the feature colors"):
        load(name, tmp_path)


@pytest.mark.parametrize("damage", [lambda data: data[:50], lambda data: data[:-4] + b"oops"])
def test_a_damaged_cache_is_rebuilt(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("PCJAX_CACHE", str(tmp_path / "cache"))
    write_objects(tmp_path / "objects", range(8))
    write(tmp_path / "scenes/only.ply", tile(0))

    def fingerprints():
        return [
            load(*pair).fingerprint()
            for pair in (("folder", tmp_path / "objects"), ("scenes", tmp_path / "scenes"))
        ]

    expected = fingerprints()
    for path in tmp_path.glob("cache/prepared/*/[!.]*"):
        path.write_bytes(damage(path.read_bytes()))
    assert fingerprints() == expected
