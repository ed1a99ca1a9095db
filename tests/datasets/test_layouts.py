"""Each data set's layout, on files that the tests write."""

import shutil

import h5py
import numpy as np
import pytest
from helpers import write_modelnet

import pcjax
from pcjax import InputError
from pcjax.config import base_config
from pcjax.datasets import modelnet, sample_cache
from pcjax.datasets.loading import load_dataset, recognize

TETRAHEDRON = "OFF4 4 0\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n3 0 1 2\n3 0 1 3\n3 0 2 3\n3 1 2 3\n"


def load(name, root, **settings):
    data = base_config(name).data
    data.update({"dir": str(root), "num_points": 16, **settings})
    return load_dataset(data, seed=0)


def write_files(root, names, fields=(), scale=lambda name: 1):
    rng = np.random.default_rng(0)
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        values = {field: rng.random((20, 3) if field == "colors" else 20) for field in fields}
        pcjax.write(root / name, pcjax.Cloud(rng.normal(size=(20, 3)) * scale(name), values))


def test_hdf5_takes_the_first_points_and_modelnet10_its_classes(tmp_path):
    write_modelnet(tmp_path / "release", ("airplane", *modelnet.MODELNET10), train=22, test=11)
    with h5py.File(tmp_path / "release/ply_data_train0.h5") as file:
        stored = file["data"][:, :16]
    np.testing.assert_array_equal(next(load("modelnet40", tmp_path).train.batches()).points, stored)
    ten = load("modelnet10", tmp_path)
    assert ten.classes == modelnet.MODELNET10 and ten.test.example_labels.tolist() == list(
        range(10)
    )


def test_real_modelnet(real_data):
    dataset = load("modelnet40", real_data / "modelnet40_1024")
    assert (len(dataset.train), len(dataset.test), len(dataset.classes)) == (9843, 2468, 40)
    assert "not the papers'" in dataset.description


def test_bad_hdf5(tmp_path):
    path = write_modelnet(tmp_path) / "ply_data_test0.h5"
    with pytest.raises(InputError, match="not a folder"):
        load("modelnet40", tmp_path / "typo")
    with pytest.raises(InputError, match="stores 32 points"):
        load("modelnet40", tmp_path, num_points=33)
    with h5py.File(path, "r+") as file:
        file["data"][4, 0, 0] = np.nan
    with pytest.raises(InputError, match=r"test0\.h5: cloud 4 has non-finite"):
        load("modelnet40", tmp_path)
    with h5py.File(path, "r+") as file:
        file["data"][4, 0, 0], file["label"][2] = 0, 3
    with pytest.raises(InputError, match=r"test0\.h5: cloud 2 has label 3"):
        load("modelnet40", tmp_path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"test0\.h5 is missing, truncated"):
        load("modelnet40", tmp_path)


def test_raw_modelnet(tmp_path):
    for name in ("bed/train/a", "bed/train/b", "bed/test/c", "desk/train/d", "desk/test/e"):
        (path := tmp_path / f"ModelNet40/{name}.off").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(TETRAHEDRON)
    dataset = load("modelnet40", tmp_path)
    assert (dataset.classes, len(dataset.train), len(dataset.test)) == (("bed", "desk"), 3, 2)
    radii = np.linalg.norm(next(dataset.test.batches()).points, axis=2).max(1)
    assert dataset.preprocessing.up == "z" and radii == pytest.approx(1)


def test_resampled_modelnet(tmp_path):
    for split, number in (("train", 1), ("test", 2)):
        shapes = [f"{name}_000{number}" for name in ("night_stand", "bed")]
        (tmp_path / f"modelnet40_{split}.txt").write_text("\n".join(shapes))
        for shape in shapes:
            (tmp_path / shape[:-5]).mkdir(exist_ok=True)
            rows = np.column_stack([np.random.default_rng(0).random((30, 3)), [[0, 1, 0]] * 30])
            np.savetxt(tmp_path / shape[:-5] / f"{shape}.txt", rows, delimiter=",")
    dataset = load(recognize(tmp_path), tmp_path, features="normals")
    assert dataset.classes == ("bed", "night_stand") and dataset.preprocessing.up == "y"
    assert (next(dataset.test.batches()).features == [0, 1, 0]).all()


def test_objectnn(tmp_path):
    write_files(tmp_path, [f"scenenn/{name}.ply" for name in ("005_1", "005_2", "011_3a")])
    (tmp_path / "f00d.obj").write_text("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    header = "fullId,category,subcategory\n"
    (tmp_path / "train.csv").write_text(header + "snn.005_1,Chair,x\nwss.f00d,Bag,y\n")
    (tmp_path / "validation.csv").write_text(header + "snn.005_2,Bag,x\n")
    (tmp_path / "test.csv").write_text("fullId\nsnn.011_3a\n")
    with pytest.raises(InputError, match=r"no test\.csv with the columns"):
        load("objectnn", tmp_path)
    (tmp_path / "evaluation").mkdir()
    (tmp_path / "evaluation/test.csv").write_text(header + "snn.011_3a,Chair,x\n")
    dataset = load(recognize(tmp_path), tmp_path)
    labels = [s.example_labels.tolist() for s in (dataset.train, dataset.validation, dataset.test)]
    assert dataset.classes == ("Bag", "Chair") and labels == [[1, 0], [0], [1]]
    assert dataset.description == "ObjectNN, with a test set of 1"


def test_scanobjectnn(tmp_path):
    (tmp_path / "h5_files/main_split").mkdir(parents=True)
    for split in ("training", "test"):
        name = f"h5_files/main_split/{split}_objectdataset_augmentedrot_scale75.h5"
        with h5py.File(tmp_path / name, "w") as file:
            file.update(data=np.random.default_rng(0).random((2, 32, 3)) + 7, label=[9.0, 14.0])
    dataset = load(recognize(tmp_path), tmp_path)
    assert [dataset.classes[code] for code in dataset.test.example_labels] == ["table", "toilet"]
    assert np.abs(next(dataset.test.batches()).points.mean(1)).max() < 1e-5
    train = load("scanobjectnn", tmp_path, num_points=8).train
    first, again, later = (train.batch(np.arange(1), [(0, n, 0)]).points for n in (1, 1, 2))
    assert first.shape == (1, 8, 3) and (first == again).all()
    assert not np.allclose(np.sort(first, 1), np.sort(later, 1))
    with pytest.raises(InputError, match="main_split_nobg"):
        load("scanobjectnn", tmp_path, variant="OBJ_ONLY")


@pytest.mark.parametrize("pattern", ["{split}/{name}/{index}.xyz", "{name}/{split}/x/{index}.xyz"])
def test_split_folders_either_way_round(tmp_path, pattern):
    counts = {"Train": 3, "val": 1, "test": 2}
    places = [
        (s, name, i) for s, n in counts.items() for name in ("bus", "train") for i in range(n)
    ]
    write_files(tmp_path, [pattern.format(split=s, name=n, index=i) for s, n, i in places])
    dataset = load("folder", tmp_path)
    assert dataset.classes == ("bus", "train")
    assert (len(dataset.train), len(dataset.validation), len(dataset.test)) == (6, 2, 4)


def test_features_are_what_all_files_have_and_size_where_it_is_a_cue(tmp_path):
    names = [f"{name}/{index}.ply" for name in "ab" for index in range(10)]
    write_files(tmp_path, names, ("colors", "intensity"), lambda name: 3 ** int(name[2]))
    write_files(tmp_path, names[-1:], ("intensity",))
    dataset = load("folder", tmp_path)
    assert dataset.preprocessing.features == ("intensity",)
    intensity = next(dataset.train.batches()).features
    assert (intensity.mean(), intensity.std()) == pytest.approx((0, 1), abs=1e-4)
    with pytest.raises(InputError, match=r"9\.ply: it lacks the feature colors"):
        load("folder", tmp_path, features="colors")
    write_files(tmp_path, names, scale=lambda name: 5 if name[0] == "a" else 1)
    assert load("folder", tmp_path).preprocessing.features == ("size",)


def test_the_cache_is_used_until_a_file_changes(scans, tmp_path, monkeypatch):
    root = shutil.copytree(scans, tmp_path / "scans")
    first = load("folder", root)
    assert isinstance(first.train.rows, np.memmap) and len(first.train) + len(first.test) == 45
    with monkeypatch.context() as patch:
        patch.setattr(sample_cache, "read", None)
        assert load("folder", root).fingerprint() == first.fingerprint()
    write_files(root, ["ball/0.xyz"])
    assert load("folder", root).fingerprint() != first.fingerprint()


def test_bad_folders_name_their_files(tmp_path):
    with pytest.raises(InputError, match="no class folders"):
        load("folder", tmp_path)
    write_files(tmp_path, ["a/1.xyz", "a/2.xyz", "b/1.xyz"])
    with pytest.raises(InputError, match=r"1\.xyz: the class b has only one example"):
        load("folder", tmp_path)
    (tmp_path / "b/2.xyz").write_text("1 1 1\n1 1 1\n")
    (tmp_path / "b/3.ply").write_text("")
    with pytest.raises(InputError, match=r"2\.xyz: all its points.*\n.*3\.ply: it is empty"):
        load("folder", tmp_path)
