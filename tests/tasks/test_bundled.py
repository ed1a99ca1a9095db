"""The models that ship with pcjax."""

import json

import numpy as np
import pytest
import trimesh
from helpers import tile, write_modelnet

import pcjax
from pcjax.export import stablehlo as export
from pcjax.geometry import sampling
from pcjax.geometry.preprocessing import turn, turn_upright
from pcjax.tasks import storage
from pcjax.tasks.classification import scoring_data
from pcjax.tasks.model import load_data


@pytest.fixture(scope="module")
def model():
    return pcjax.load("modelnet40")


def chair():
    """Synthetic: four legs, a seat and a back, with z up."""
    legs = [[(x, y, 0), (x + 4, y + 4, 42)] for x in (0, 41) for y in (0, 41)]
    parts = [*legs, [(0, 0, 42), (45, 45, 47)], [(0, 41, 47), (45, 45, 92)]]
    return trimesh.util.concatenate([trimesh.creation.box(bounds=part) for part in parts])


def test_it_names_a_mesh_even_beside_a_data_folder_of_its_name(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "modelnet40").mkdir()
    chair().export("chair.off")
    status, out, _ = run("predict", "--model=modelnet40", "chair.off", "--json")
    assert status == 0 and json.loads(out)["label"] == "chair"
    assert "1, 2 or 4" in run("evaluate", "--model=modelnet40", "--votes=3")[2]
    for folder in storage.BUNDLED.iterdir():
        assert sum(path.stat().st_size for path in folder.iterdir()) < 5e6


def test_heading_unit_and_density_do_not_change_its_answer(model):
    points, *_ = sampling.sample(pcjax.Cloud(chair().vertices, faces=chair().faces), 100_000, ())
    turned = [turn(points[None], np.array([angle]), "z")[0] for angle in (0.0, 0.4, 4.0)]
    answers = model.classify([*turned, points * 0.01, points * 100, points[:500]])
    assert {answer.label for answer in answers} == {"chair"}
    assert np.ptp([answer.probability for answer in answers[:5]]) < 0.01


def test_data_with_y_up_is_prepared_alike_in_training_scoring_and_prediction(model, tmp_path):
    write_modelnet(tmp_path, model.classes, 40, 4, 1024)
    settings = pcjax.load_config("modelnet_scans", {"data.dir": str(tmp_path)}).data
    settings.validation_fraction = 0.0
    trained = load_data(settings, 0)
    scored, _ = scoring_data.find(model, tmp_path, "z", "")
    expected = model.preprocessing.aligned(turn_upright(scored.rows, "y", "z", False))
    assert trained.preprocessing == model.preprocessing
    for source in (trained.test, scored):
        np.testing.assert_array_equal(next(source.batches()).points, expected)


def test_nonsense_is_unknown_and_a_chair_scanned_unevenly_in_dust_is_not(model):
    rng, box = np.random.default_rng(0), np.random.default_rng(1).random((2000, 3))
    nonsense = [
        rng.normal(size=(900, 3)),
        box,
        box * [1, 1, 0],
        box * [1, 0, 1],
        box[:, :1] * [1, 2, 3],
    ]
    assert all(answer.unknown for answer in model.classify(nonsense))
    points, *_ = sampling.sample(pcjax.Cloud(chair().vertices, faces=chair().faces), 50_000, ())
    seen = points[(points[:, 2] > 20) | (rng.random(len(points)) < 0.1)]
    answer = model.classify(np.vstack([rng.normal(seen, 0.3), rng.uniform(-60, 60, (300, 3))]))
    assert (answer.label, answer.unknown) == ("chair", False) and 150 < answer.strays < 330


def test_critical_points_do_not_depend_on_the_order_of_the_points(model):
    points, *_ = sampling.sample(pcjax.Cloud(chair().vertices, faces=chair().faces), 700, ())
    first, second = (model.critical_points(x) for x in (points, points[::-1]))
    wins = first.field("wins")
    assert 20 < np.count_nonzero(wins) <= 256 < wins.sum() <= 512
    assert np.mean(wins == second.field("wins")[::-1]) > 0.99


def test_it_exports(model, tmp_path):
    export.export(model, tmp_path / "model.shlo")  # It checks the logits itself.
    assert json.loads((tmp_path / "model.shlo.json").read_text())["preprocessing"]["align"]


def test_real_meshes(model, real_data):
    paths = sorted(real_data.glob("modelnet_off/**/test/*.off"))
    right = [
        a.label == p.parents[1].name for a, p in zip(model.classify(paths), paths, strict=True)
    ]
    assert len(right) == 20 and sum(right) >= 15  # as its card says


def test_aerial_writes_asprs_classes_to_a_bare_synthetic_tile(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cloud = tile(3, 50, 10)
    pcjax.write("tile.laz", pcjax.Cloud(cloud.points))
    assert run("predict", "--model=aerial", "tile.laz", "--classification")[0] == 0
    found = pcjax.read("predictions/tile.laz").labels
    for own, asprs in ((2, 2), (65, 5)):  # Its roofs have no walls: see the model's card.
        assert np.mean(found[cloud.labels == own] == asprs) > 0.75


def test_aerial_on_real_lidar(real_data):
    cloud = pcjax.read(real_data / "ahn3/test/ahn_2397_9705.laz")  # It has never seen this.
    found = pcjax.load("aerial").segment(cloud)
    for code in (2, 6):
        assert np.mean(found[cloud.labels == code] == code) > 0.95
