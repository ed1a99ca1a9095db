"""Whole scenes in blocks, through `Model.segment` and the commands."""

import json

import jax
import laspy
import numpy as np
import pytest
from helpers import compilations, tile

import pcjax
from pcjax import InputError
from pcjax.tasks.segmentation import blocks as scenes
from pcjax.tasks.segmentation import scoring


@pytest.fixture(scope="module")
def model(tiles_run):
    return pcjax.load(tiles_run)


def test_a_folder_of_tiles_is_learnt_with_its_own_codes(model, tiles_run):
    results = json.loads((tiles_run / "results.json").read_text())
    assert model.classes == ("ground", "roof", "tree") and model.codes.known == (2, 6, 65)
    assert results["count"] == 6400 and results["mean_iou"] > 0.8
    assert results["block_level"]["count"] == 9 * 512
    assert results["protocol"]["points"] == "all points of whole scenes"
    assert (tiles_run / "plots/scene_1.png").exists()
    assert (model.segment(cloud := tile(9)) == cloud.labels).mean() > 0.9


def test_a_larger_scene_runs_the_same_program_and_its_labels_do_not_matter(model):
    large = tile(9, side=100)
    model.segment(tile(9))
    with compilations() as compiled:
        np.testing.assert_array_equal(model.segment(large), model.segment(large.points))
    assert not compiled


def test_every_point_gets_a_label_in_input_order(model):
    points = tile(9).points
    plain = model.segment(points)
    extra = [[np.nan, 0, 0], points[7], points[0] + (3000, -2000, -500), [1e11, 0, 0]]
    labels, confidence = model.segment(np.concatenate([points, extra]), return_confidence=True)
    assert (labels[:-4] == plain).mean() > 0.999
    assert labels[-4] == -1 and labels[-3] == plain[7] and {*labels[-2:]} <= {2, 6, 65}
    assert confidence[-4] == 0 and np.delete(confidence, -4).min() > 1 / 3 and confidence.max() <= 1
    assert (model.segment(points[::-1])[::-1] == plain).mean() > 0.97
    assert [len(x) for x in model.segment([points[:1], points[:20], points[[0] * 2000]])] == [
        1,
        20,
        2000,
    ]


def test_labels_do_not_depend_on_offset_unit_or_up_axis(model):
    points = tile(9).points
    expected, local = model.segment(points), points - points.min(0)
    np.testing.assert_array_equal(model.segment(local), expected)
    np.testing.assert_array_equal(model.segment(local * 1000, scale=0.001), expected)
    np.testing.assert_array_equal(model.segment(local[:, [0, 2, 1]] * (1, 1, -1), "y"), expected)
    for factor in (1000, 0.001):
        with pytest.raises(InputError, match="another unit"):
            model.segment(local * factor)


def test_blending_is_the_weighted_mean_of_each_blocks_own_answer(model):
    points = np.array([[0, 0, 0], [15, 0, 5], [30, 0, 0], [12, 20, 1]], float)
    _, confidence = model.segment(points, smoothing=False, return_confidence=True)
    totals = np.zeros((4, 3))
    for left, members in ((0, [0, 1, 3]), (10, [1, 2, 3])):
        batch = scenes.block_batch(model.preprocessing, [points[members].astype("f4")])
        odds = jax.nn.softmax(model.network.apply(model.variables, batch).logits[0, :3])
        across = np.abs((points[members, 0] - left) / 10 - 1)
        totals[members] += (1.1 - across)[:, None] * odds
    np.testing.assert_allclose(confidence, totals.max(1) / totals.sum(1), atol=1e-4)


def test_smoothing_averages_near_points_only():
    odds = np.array([[1, 0, 0, 1], [0, 1, 1, 0]], "f4")
    scenes._smooth(odds, np.array([[0, 0, 0], [0.01, 0, 0], [0, 0.01, 0], [5, 0, 0]]), 1.0)
    np.testing.assert_allclose(odds[0], [1 / 3, 1 / 3, 1 / 3, 1], rtol=1e-6)


def test_scores_pool_all_points_and_count_unseen_labels_as_errors():
    large, small = (np.zeros(96, int),) * 2, (np.array([1, 1, 0, 3, -1]), np.array([1, 2, 1, 0, 0]))
    scores = scoring.point_scores("abc", [scoring.confusion_of("abc", *x) for x in (large, small)])
    assert (scores["count"], scores["overall_accuracy"]) == (100, 0.97)
    assert [row["iou"] for row in scores["per_class"].values()] == [96 / 98, 1 / 3, None, 0]
    assert scores["mean_iou"] == pytest.approx((96 / 98 + 1 / 3) / 3)


def write_survey(path, cloud):
    """LAS 1.2 as other software writes it: 8-bit colours, a CRS, and scaled extra bytes."""
    header, rng = laspy.LasHeader(version="1.2", point_format=3), np.random.default_rng(0)
    header.offsets, header.scales = (500_000, 4_800_000, 0), (0.01, 0.01, 0.01)
    header.add_extra_dim(laspy.ExtraBytesParams("Echo Width", "u2", "ns", [1], [0.1]))
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr('PROJCS["UTM 31N"]'))
    las = laspy.LasData(header)
    las.xyz = cloud.points
    for name in ("red", "intensity", "gps_time", "user_data", "classification", "Echo Width"):
        las[name] = rng.integers(1, 30, len(cloud.points))
    las.write(path)
    return laspy.read(path)


def test_a_laz_copy_differs_only_in_the_new_fields(run, model, tiles_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = write_survey("scan.laz", tile(9))
    assert run("predict", f"--model={tiles_run}", "scan.laz", "--picture")[0] == 0
    assert (tmp_path / "predictions/scan.laz.png").exists()
    assert run("predict", f"--model={tiles_run}", "predictions", "--output=again")[0] == 0
    for folder, more in (("predictions", ()), ("again", ("prediction_2", "confidence_2"))):
        after = laspy.read(f"{folder}/scan.laz")
        names = before.points.array.dtype.names
        assert after.points.array.dtype.names == (*names, "prediction", "confidence", *more)
        for name in names:
            np.testing.assert_array_equal(after.points.array[name], before.points.array[name])
        np.testing.assert_array_equal(after.xyz, before.xyz)
        np.testing.assert_array_equal(after["Echo Width"], before["Echo Width"])
        np.testing.assert_array_equal(after.prediction, model.segment("scan.laz"))
        assert after.vlrs.get("WktCoordinateSystemVlr")[0].string == 'PROJCS["UTM 31N"]'


def test_classification_is_replaced_only_on_request_and_if_it_fits(run, tiles, tiles_run, tmp_path):
    flags = f"--model={tiles_run}", "--classification", f"--output={tmp_path}/out.las"
    write_survey(tmp_path / "old.las", tile(9))
    status, _, err = run("predict", tmp_path / "old.las", *flags)
    assert status == 2 and "not the code 65" in err and not (tmp_path / "out.las").exists()
    status, out, _ = run("predict", tiles / "tile_0.laz", "--json", *flags)
    after = laspy.read(tmp_path / "out.las")
    np.testing.assert_array_equal(after.classification, after.prediction)
    assert json.loads(out)["overall_accuracy"] == (after.prediction == tile(0).labels).mean() < 1


def test_copies_keep_text_columns_and_never_replace_an_input(run, tiles_run, tmp_path):
    (tmp_path / "in").mkdir()
    np.save(tmp_path / "in/a.npy", tile(9).points[:50])
    (tmp_path / "in/b.csv").write_text('x,y,z,note\n0,0,0,"=1+1, twice"\n5,5,1,pole\n')
    (tmp_path / "in/c.ply").write_text("ply\n")
    command = "predict", f"--model={tiles_run}", tmp_path / "in"
    status, out, err = run(*command, f"--output={tmp_path}/out")
    assert status == 2 and "c.ply" in err and len(out.splitlines()) == 2
    assert len(pcjax.read(tmp_path / "out/a.npy.ply").fields["prediction"]) == 50
    assert pcjax.read(tmp_path / "out/b.csv").fields["note"].tolist() == ["=1+1, twice", "pole"]
    assert "would replace the input" in run(*command, f"--output={tmp_path}/in")[2]
    assert "must be a folder" in run(*command, f"--output={tmp_path}/one.ply")[2]
    assert "does not apply" in run(*command, f"--similar={tmp_path}")[2]
    early = run(*command[:2], tmp_path / "in/b.csv", f"--output={tmp_path}/b.ply")[2]
    assert "b.csv: the field note holds text" in early  # and not b.ply, after the work


def test_evaluate_and_inspect_take_scene_folders(run, tiles, tiles_run, tmp_path):
    expected = json.loads((tiles_run / "results.json").read_text())
    got = json.loads(run("evaluate", f"--model={tiles_run}", "--json")[1])
    assert got["confusion"] == expected["confusion"]
    cloud = tile(9)
    cloud.labels[:100] = 17
    pcjax.write(tmp_path / "new.ply", cloud)
    status, out, _ = run("evaluate", f"--model={tiles_run}", f"--data={tmp_path}", "--blocks")
    assert status == 0 and "of 6400 points" in out and "(not in training) IoU   0.0%" in out
    assert "Block-level protocol" in out
    report = json.loads(run("inspect", tiles, "--json")[1])
    assert list(report["classes"]) == ["ground", "roof", "tree"] and not report["errors"]


def test_a_segmenter_exports_with_a_free_point_count(run, model, tiles_run, tmp_path):
    assert run("export", f"--model={tiles_run}", f"--output={tmp_path}/m.shlo")[0] == 0
    exported = jax.export.deserialize(bytearray((tmp_path / "m.shlo").read_bytes()))
    rows = np.random.default_rng(0).uniform(0, 20, (1, 77, 3)).astype("f4")
    expected = model.network.apply(model.variables, scenes.block_batch(model.preprocessing, rows))
    np.testing.assert_allclose(exported.call(rows), expected.logits[:, :77], atol=1e-3)


def test_a_segmenter_is_fine_tuned_on_other_codes(model, tiles, tiles_run, tmp_path):
    config = pcjax.load_config("folder_hybrid", {"train.init_from": str(tiles_run)})
    config.data.update(dir=str(tiles), num_points=512, block_size=20.0, ignore=(6,))
    config.train.update(batch_size=4, steps=1)
    pcjax.train(config, tmp_path)
    tuned = pcjax.load(tmp_path)
    assert (tuned.codes.known, tuned.codes.unlabelled) == ((2, 65), 6)
    kernels = (m.weights["params"]["first"]["kernel"] for m in (tuned, model))
    np.testing.assert_allclose(*kernels, atol=1e-3)


def test_each_model_refuses_the_other_task(model, scans_run):
    with pytest.raises(InputError, match="each point of a scene"):
        model.classify(np.eye(3))
    with pytest.raises(InputError, match="Use classify"):
        pcjax.load(scans_run).segment(np.eye(3))
