import json

import numpy as np
from helpers import TINY, tiny_pointnet

import pcjax
from pcjax.datasets import synthetic
from pcjax.tasks.classification import unknown
from pcjax.tasks.model import load_data


def test_the_threshold_flags_its_share_of_new_known_objects_and_most_others():
    rng = np.random.default_rng(0)
    looks = rng.normal(size=(30, 16))

    def draw(kinds, count):
        return rng.normal(rng.choice(kinds, count), 0.2).astype("f4")

    found = unknown.calibrate(draw(looks[:25], 3000), draw(looks[:25], 2000))
    known, other = (
        np.mean(unknown.likeness(draw(kinds, 4000), found["exemplars"]) < found["least_likeness"])
        for kinds in (looks[:25], looks[25:])
    )
    assert len(found["exemplars"]) == 1024 and 0.05 < known < 0.09 and other > 0.95
    # With no validation data, the threshold must allow for new objects being less alike.
    found = unknown.calibrate(draw(looks[:25], 4000), None)
    likeness = unknown.likeness(draw(looks[:25], 4000), found["exemplars"])
    assert 0.005 < np.mean(likeness < found["least_likeness"]) < 0.04


def test_an_object_that_is_more_like_a_decoy_than_like_any_exemplar_is_unknown():
    known, decoys = np.float32([[1, 0], [-1, 0]]), np.float32([[4, 1]])
    objects = np.float32([[1, 0.1], [1, 0.2], [0, 1]])
    for given, expected in ((None, [False, False, True]), (decoys, [False, True, True])):
        weights = unknown.calibrate(known, np.float32([[1, 1]]), given)
        assert unknown.flags(objects, weights).tolist() == expected


def test_a_run_with_decoys_saves_them_and_one_without_does_not(scans_run, tmp_path):
    config = tiny_pointnet()
    config.augment.extra = {"decoys": {"name": "decoys", "count": 5}}
    pcjax.train(config, tmp_path)
    decoys = pcjax.load(tmp_path).weights["decoys"]
    assert decoys.shape[1] == 16 and len(np.unique(decoys, axis=0)) > 50
    assert "decoys" not in pcjax.load(scans_run).weights


def test_a_trained_model_says_unknown_in_python_and_on_the_command_line(scans_run, run, tmp_path):
    model, rng = pcjax.load(scans_run), np.random.default_rng(5)
    rings = [4 * synthetic.sample_shape("torus", 200, rng) for _ in range(20)]
    assert sum(answer.unknown for answer in model.classify(rings)) <= 6
    pcjax.write(path := tmp_path / "line.ply", pcjax.Cloud(np.outer(rng.random(200), [0, 0, 900])))
    assert model.classify(path).unknown is True
    assert json.loads(run("predict", f"--model={scans_run}", str(path), "--json")[1])["unknown"]
    assert ": unknown, but most like " in run("predict", f"--model={scans_run}", str(path))[1]


def test_a_large_folder_holds_out_validation_data_and_a_run_of_version_1_does_not(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(260):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        np.save(folder / f"{number}.npy", rng.random((12, 3)))
    data = pcjax.load_config("folder_classify", {**TINY, "data.dir": str(tmp_path)}).data
    now = load_data(data, 0)
    data.version = 1
    before = load_data(data, 0)
    assert 10 < len(now.validation) < 35 and now.preprocessing.sampling == "even"
    assert before.validation is None and before.preprocessing.sampling == "by_order"
