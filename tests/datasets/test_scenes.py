"""Voxels, blocks, label codes and the scene layouts."""

import logging

import h5py
import numpy as np
import pytest
from helpers import tile

import pcjax
from pcjax import InputError
from pcjax.config import base_config
from pcjax.datasets.loading import load_dataset
from pcjax.datasets.scenes import folder, s3dis
from pcjax.datasets.scenes.codes import LabelCodes
from pcjax.datasets.scenes.synthetic import sample_room
from pcjax.geometry import grid, scene
from pcjax.geometry.preprocessing import Blocks, Preprocessing


def load(name, root, **settings):
    data = base_config(name).data
    data.update(dir=str(root), **settings)
    return load_dataset(data, 0)


def test_any_codes_come_back_unchanged():
    codes = LabelCodes((-7, 4, 65, 2**40), ignored=(255,))
    assert codes.encode(np.array([65, 255, 5, -7, 2**40, 2**41])).tolist() == [2, -1, 4, 0, 3, 4]
    assert codes.decode(np.array([3, -1, 0])).tolist() == [2**40, 255, -7]
    assert LabelCodes((-1, 0), ()).unlabelled == -2


@pytest.mark.parametrize("spread", [3, 1e8])
def test_voxels_are_those_of_a_plain_search(spread):
    points = np.tile(np.random.default_rng(0).uniform(-spread, spread, (200, 3)), (2, 1))
    firsts, places = grid.group(points, 0.7, 0.3)
    cells = np.floor(points / 0.7 - 0.3)
    np.testing.assert_array_equal(firsts[places], (cells[:, None] == cells).all(2).argmax(1))


@pytest.mark.parametrize("seed", range(12))
def test_blocks_hold_their_points_and_every_tiling_covers_all(seed):
    rng = np.random.default_rng(seed)
    size = 10 ** rng.uniform(-2, 3)
    points = (rng.uniform(0, rng.uniform(0.1, 5, 3), (2000, 3)).round(1 + seed % 3)) * size
    points[0] = rng.normal(0, 10.0**seed, 3)
    prepared = scene.prepare(
        pcjax.Cloud(points),
        Preprocessing(1, "z", blocks=Blocks(size, size / 50, size)),
        "z",
        seed % 2,
    )
    columns, xy = grid.Columns(prepared.rows, prepared.keys, size), prepared.rows[:, :2]
    for overlap in (1, 3):
        covered = np.zeros(len(xy), bool)
        for corner in grid.covering_corners(prepared.rows, prepared.extent, size, overlap):
            members, offsets = columns.members(corner), (xy - corner) / size
            expected = ((offsets >= -2e-5) & (offsets <= 1 + 2e-5)).all(1)
            np.testing.assert_array_equal(np.sort(members), np.flatnonzero(expected))
            covered[members] = True
        assert covered.all()


def test_s3dis_blocks_are_pointnets(tmp_path):
    room = sample_room(0, density=150)
    room.points = room.points.round(3) + 7
    pcjax.write(tmp_path / "Area_1_office_1.ply", room)
    pcjax.write(tmp_path / "Area_6_office_1.ply", sample_room(1, density=150))
    source = load("s3dis", tmp_path).train
    xyz = room.points - room.points.min(0)
    extent, expected = xyz.max(0), []
    for x, y in np.ndindex(*(np.ceil((extent[:2] - 1) / 0.5).astype(int) + 1)):
        inside = (np.abs(xyz[:, :2] - (x / 2 + 0.5, y / 2 + 0.5)) <= 0.5 + 1e-9).all(1)
        centred = xyz[inside] - (*(xyz[inside, :2].min(0) + 0.5), 0)
        channels = centred, room.fields["colors"][inside], xyz[inside] / extent, room.labels[inside]
        expected += [np.column_stack(channels)] * int(inside.sum() >= 100)
    batch = source.batch(np.arange(len(source)))
    for *channels, mask, labels, rows in zip(*batch[:4], expected, strict=True):
        got = np.column_stack([*channels, labels])[mask]
        np.testing.assert_allclose(np.sort(got, 0), np.sort(rows, 0), atol=1e-5)
        assert (labels[~mask] == -1).all()


def test_raw_s3dis_keeps_a_room_with_damaged_lines(tmp_path, caplog):
    for area in (1, 5):
        root = tmp_path / f"Area_{area}/office_1/Annotations"
        root.mkdir(parents=True)
        (root.parent / "office_1.txt").write_text("0 0 0 1 1 1\n")
        (root / "stairs_1.txt").write_text("\n2 2 1 0 0 255\n")
        (root / "wall_3 (1).txt").write_text(f"1 0 {area} 9 9 9\n")
        (root / "ceiling_1.txt").write_bytes(
            b"0 0 3 1 2 3\n1 1 3 185\x00187 182\n1 1\x100 3 1 2 3\n"
        )
    listing = s3dis.list_rooms(tmp_path, 5)
    logging.getLogger("pcjax").addHandler(caplog.handler)
    room = listing.test[0].read()
    assert [file.name for file in listing.train] == ["Area_1_office_1"]
    assert room.labels.tolist() == [0, 12, 2] and room.fields["colors"][1].tolist() == [0, 0, 1]
    assert "ceiling_1.txt: line 2" in caplog.text and "line 3" in caplog.text
    assert listing.description == "S3DIS rooms of 2 areas, tested on Area 5"
    assert len(load("s3dis", tmp_path, test_area=5).classes) == 13
    with pytest.raises(InputError, match="no room of that area"):
        load("s3dis", tmp_path, test_area=2)


def write_blocks(path, data, labels):
    with h5py.File(path, "w") as file:
        file["data"], file["label"] = data.astype("f4"), labels.astype("u1")


def write_stored_s3dis(root):
    rng = np.random.default_rng(0)
    data, labels = rng.random((12, 32, 9)), rng.integers(13, size=(12, 32))
    write_blocks(root / "ply_data_all_2.h5", data[:7], labels[:7])
    write_blocks(root / "ply_data_all_10.h5", data[7:], labels[7:])
    (root / "all_files.txt").write_text("x/ply_data_all_2.h5\nx/ply_data_all_10.h5\n")
    (root / "room_filelist.txt").write_text("".join(f"Area_{n // 2 + 1}_wc_1\n" for n in range(12)))
    return data, labels


def test_stored_s3dis_blocks_follow_their_lists(tmp_path):
    data, labels = write_stored_s3dis(tmp_path)
    dataset = load("s3dis", tmp_path, num_points=32, test_area=4, validation_scenes="Area_1_wc_1")
    batch = dataset.test.batch(np.arange(2))
    np.testing.assert_allclose(np.concatenate(batch[:2], -1), data[6:8], rtol=1e-6)
    np.testing.assert_array_equal(batch.labels, labels[6:8])
    assert (len(dataset.train), len(dataset.validation)) == (8, 2)
    assert dataset.description == "S3DIS, HDF5 blocks of 6 areas, tested on Area 4"
    write_blocks(tmp_path / "ply_data_all_10.h5", data[7:], labels[7:] + 13)
    with pytest.raises(InputError, match=r"all_10\.h5 has the label"):
        load("s3dis", tmp_path, num_points=32)


@pytest.mark.slow
def test_six_folds_test_each_area_once(tmp_path):
    _, labels = write_stored_s3dis(tmp_path)
    config = pcjax.load_config("s3dis_pointwise")
    config.data.update(dir=str(tmp_path), num_points=32, six_folds=True)
    config.model.update(layers=1, widths=(2,))
    config.train.update(batch_size=4, steps=1)
    results = pcjax.train(config, tmp_path / "run")
    assert np.sum(results["confusion"], 1).tolist() == np.bincount(labels.ravel()).tolist()
    assert len(results["folds"]) == 6 and "block-level" in results["protocol"]["points"]


def test_scenenn_has_the_papers_split_and_is_turned_to_z(tmp_path):
    data = np.zeros((2, 4, 12))
    data[..., 3:9] = 0, 1, 0, 0.1, 0.2, 0.3
    data[..., 9:] = (5, 1, 9), (6, 1, 9), (5, 3, 9), (5, 1, 8)
    for name in ("005", "014", "011", "999"):
        write_blocks(tmp_path / f"scenenn_seg_{name}.hdf5", data, np.full((2, 4), 40))
    dataset = load("scenenn", tmp_path, num_points=4)
    batch = dataset.test.batch(np.arange(1))
    assert (len(dataset.train), len(dataset.test), len(dataset.classes)) == (4, 2, 41)
    np.testing.assert_allclose(batch.points[0], [(-1, -1, 0), (0, -1, 0), (-1, -1, 2), (-1, 0, 0)])
    np.testing.assert_allclose(batch.features[0, 2], (0, 0, 1, 0.1, 0.2, 0.3, 0, 0, 2))


def test_a_folder_gives_the_same_blocks_in_metres_and_millimetres(tmp_path):
    found = []
    for unit in (1, 1000):
        (tmp_path / str(unit)).mkdir()
        for seed in range(2):
            room = sample_room(seed)
            room.points *= unit
            pcjax.write(tmp_path / f"{unit}/{seed}.ply", room)
        found.append(load("scenes", tmp_path / str(unit)))
    metres, millimetres = (dataset.preprocessing.blocks.size for dataset in found)
    assert 0.5 * 2.5 < metres < 0.65 * 3.2  # The rooms' height sets it.
    assert millimetres == pytest.approx(1000 * metres)
    assert found[0].preprocessing.features == ("colors",)
    first, second = (
        dataset.train.batch(np.arange(2), [(0, 1, 0), (0, 1, 1)]).points for dataset in found
    )
    np.testing.assert_allclose(first.std(1), second.std(1), atol=0.03)


def test_a_single_scene_is_split_by_region(tmp_path):
    pcjax.write(tmp_path / "only.las", cloud := tile(0))
    dataset = load("scenes", tmp_path, validation_fraction=0.25)
    parts = [s.scenes[0].read().points for s in (dataset.train, dataset.validation, dataset.test)]
    assert len(np.unique(np.concatenate(parts), axis=0)) == len(cloud.points)
    assert [round(len(part) / len(cloud.points), 1) for part in parts] == [0.6, 0.2, 0.2]
    assert (parts[0].max(0) < parts[2].min(0)).any() or (parts[1].max(0) < parts[2].min(0)).any()


def test_sparse_scenes_still_give_blocks(tmp_path):
    for seed in range(2):
        pcjax.write(tmp_path / f"{seed}.ply", tile(seed).select(np.arange(60)))
    batch = load("scenes", tmp_path, block_size=1.0).train.batch(np.arange(4), [(0, 0, 0)] * 4)
    assert batch.mask.any(1).all() and np.isfinite(batch.points).all()


def test_unusable_scene_folders_name_the_cause(tmp_path):
    pcjax.write(tmp_path / "good.las", tile(0))
    for name in ("bare.ply", "bare.las"):
        pcjax.write(tmp_path / name, pcjax.Cloud(tile(1).points))
        with pytest.raises(InputError, match=f"{name}: it has no labels"):
            load("scenes", tmp_path)
        (tmp_path / name).unlink()
    with pytest.raises(InputError, match="1 classes that are not ignored"):
        load("scenes", tmp_path, ignore=(2, 6))
    with pytest.raises(InputError, match="lacks the feature intensity"):  # It is zero throughout.
        load("scenes", tmp_path, features="intensity")
    with pytest.raises(InputError, match="one unit"):
        load("scenes", tmp_path, block_size=0.01)
    with pytest.raises(InputError, match="names attic"):
        load("scenes", tmp_path, validation_scenes="attic")
    pcjax.write(tmp_path / "copy.ply", pcjax.read(tmp_path / "good.las"))
    with pytest.raises(InputError, match="held out, but has the same points as"):
        load("scenes", tmp_path)


def test_class_names_come_with_or_without_codes(tmp_path):
    path = tmp_path / "classes.txt"
    for text, names in (
        ("\ufefffloor\r\n2nd floor\r\n\r\n", {0: "floor", 1: "2nd floor"}),
        ("2,ground\n\n65: low tree\n", {2: "ground", 65: "low tree"}),
        ('"2.0","ground",\n,\n', {2: "ground"}),
        ("floor\n\nwall\n", "line 2 is blank"),
        ("2 ground\nroof\n", "has no code"),
    ):
        path.write_text(text, "utf-8")
        if isinstance(names, dict):
            assert folder.class_names(path) == names
        else:
            with pytest.raises(InputError, match=names):
                folder.class_names(path)


def test_real_rooms(real_data):
    dataset = load("s3dis", real_data / "s3dis_rooms", validation_scenes="office_3, office_16")
    splits = dataset.train, dataset.validation, dataset.test
    assert [len(split.scenes) for split in splits] == [24, 2, 6]
    assert len(dataset.test.labels) == 360_731
