"""On synthetic objects, and on files written in ShapeNetPart's layout."""

import json

import jax
import numpy as np
import pytest

import pcjax
from pcjax import InputError, models
from pcjax.geometry import sampling
from pcjax.models.calling import initialize
from pcjax.tasks.model import load_data

pytestmark = pytest.mark.xdist_group("parts")


def lamp(seed, count=300):
    """A stem (0) under a shade (1)."""
    rng = np.random.default_rng(seed)
    points, labels = rng.normal(size=(count, 3)), rng.integers(0, 2, count)
    points = np.where(labels[:, None], points * (1, 1, 0.1) + (0, 0, 3), points * (0.1, 0.1, 0.7))
    return pcjax.Cloud(points + 1000, labels=labels)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A table has a lamp's shape and other codes, so only the category tells them apart."""
    root = tmp_path_factory.mktemp("parts")
    for seed in range(20):
        cloud, category = lamp(seed, 300 if seed else 40), ("lamp", "table")[seed % 2]
        cloud.labels = np.take([7, 1], cloud.labels) if seed % 2 else cloud.labels
        (place := root / "data" / category / ("train" if seed < 16 else "test")).mkdir(0o777, 1, 1)
        pcjax.write(place / f"{seed}.ply", cloud)
    (root / "data/lamp/classes.txt").write_text("stem\nshade\n")
    config = pcjax.load_config("folder_parts", {"data.dir": str(root / "data"), "train.steps": 60})
    config.model.update(width=8, block_dilations=(), global_widths=(8, 8), head_widths=(16,))
    config.data.num_points, config.train.norm_decay, config.eval.every_epochs = 64, 0.7, 0
    config.optimizer.learning_rate = 0.05
    pcjax.train(config, root / "run")
    return root


def test_parts_are_learnt_and_written_to_a_copy(folder, run, tmp_path):
    model, cloud = pcjax.load(folder / "run"), lamp(99, 2000)
    assert model.classes == ("lamp/stem", "lamp/shade", "table/1", "table/7")
    assert (model.segment(cloud, category="table") == np.take([7, 1], cloud.labels)).mean() > 0.95
    turned = cloud.points[:, [0, 2, 1]] * (1, 1, -1)
    assert (model.segment(turned, "y", category="lamp") == cloud.labels).mean() > 0.95
    cloud.points[5] = np.nan
    pcjax.write(path := tmp_path / "a.ply", cloud)
    words = "predict", f"--model={folder / 'run'}", path, f"--output={tmp_path / 'out.ply'}"
    assert "category must be one of lamp, table" in run(*words)[2]
    assert "lamp/shade" in run(*words, "--category=lamp")[1]
    found = pcjax.read(tmp_path / "out.ply").fields["prediction"]
    assert found[5] == -1 and (found == cloud.labels).mean() > 0.95


def test_scores_are_means_over_objects_and_over_categories(folder, run, tmp_path):
    model, ious = pcjax.load(folder / "run"), {"lamp": [], "table": []}
    for seed, (category, codes) in enumerate([("lamp", (0, 1))] * 2 + [("table", (7, 1))]):
        cloud = lamp(50 + seed)
        cloud.labels = np.take(codes, cloud.labels ^ (np.arange(300) < 60 * seed))
        (tmp_path / category).mkdir(exist_ok=True)
        pcjax.write(path := tmp_path / category / f"{seed}.ply", cloud)
        found, truth = model.segment(path), cloud.labels
        ious[category] += [
            np.mean([(found == truth)[(found == c) | (truth == c)].mean() for c in codes])
        ]
    scores = json.loads(
        run("evaluate", f"--model={folder / 'run'}", f"--data={tmp_path}", "--json")[1]
    )
    assert scores["mean_iou"] == pytest.approx(np.mean(ious["lamp"] + ious["table"]))
    assert scores["class_mean_iou"] == pytest.approx(np.mean(list(map(np.mean, ious.values()))))
    assert "Class mean IoU" in run("evaluate", f"--model={folder / 'run'}")[1]


def test_a_folder_of_one_category_needs_labels(tmp_path):
    for seed in range(9):
        pcjax.write(tmp_path / f"{seed}.npz", lamp(seed))
    data = pcjax.load_config("folder_parts", {"data.dir": str(tmp_path)}).data
    assert load_data(data, 0).classes == ("object/0", "object/1")
    (tmp_path / "old").mkdir()
    assert len(load_data(data, 0).classes) == 2
    pcjax.write(old := tmp_path / "old/0.npz", lamp(0))
    with pytest.raises(InputError, match="no category folder"):
        load_data(data, 0)
    old.unlink()
    pcjax.write(tmp_path / "3.npz", pcjax.Cloud(lamp(3).points))
    with pytest.raises(InputError, match=r"3\.npz: it has no labels"):
        load_data(data, 0)


def test_a_small_far_part_of_a_mesh_is_no_stray():
    mesh = lamp(0)
    mesh.points[:3] += 50
    mesh.faces = np.array([[0, 1, 2], [2, 3, 4]])
    assert sampling.sample(mesh, 300, ("labels",)).real == 300


def test_shapenetpart_and_its_network(tmp_path):
    synsets = {"02691156": 0, "02773838": 4}
    (tmp_path / "synsetoffset2category.txt").write_text("Airplane\t02691156\nBag\t02773838\n")
    (tmp_path / "train_test_split").mkdir()
    for seed, split in enumerate(("train", "val", "test")):
        listed = [f"shape_data/{synset}/{split}" for synset in synsets]
        (tmp_path / f"train_test_split/shuffled_{split}_file_list.json").write_text(
            json.dumps(listed)
        )
        for synset, first in synsets.items():
            cloud = lamp(seed + first)
            (tmp_path / synset).mkdir(exist_ok=True)
            table = np.column_stack([cloud.points, np.ones((300, 3)), cloud.labels + first])
            np.savetxt(tmp_path / synset / f"{split}.txt", table, "%.6f")
    config = pcjax.load_config("shapenetpart_pointnet", {"data.dir": str(tmp_path)})
    dataset = load_data(config.data, 0)
    batch = dataset.test.batch(np.arange(2))
    assert dataset.codes.known == (0, 1, 4, 5) and len(dataset.validation) == 2
    assert [set(row) for row in batch.labels] == [{-1, 0, 1}, {-1, 2, 3}]
    np.testing.assert_array_equal(batch.features[:, 0], np.eye(2))
    network = models.build_network(config.model.to_dict(), 4)
    output, variables = jax.eval_shape(lambda: initialize(network, batch, jax.random.key(0)))
    assert variables["params"]["head_0"]["kernel"].shape == (4944 - 16 + 2, 256)
    assert output.logits.shape == (2, 2048, 4) and output.feature_transform.shape == (2, 128, 128)
