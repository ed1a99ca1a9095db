"""The U-Net on synthetic surveys: tiles, streams, neighbours, units and clusters."""

import json
import logging
import threading

import distributed
import laspy
import numpy as np
import psutil
import pyproj
import pytest
from helpers import tile

import pcjax
from pcjax import InputError
from pcjax.datasets.scenes.synthetic import sample_room
from pcjax.geometry import frames
from pcjax.geometry.preprocessing import Proportions
from pcjax.io import las_parts
from pcjax.io.outputs import Outputs
from pcjax.tasks.model import load_data
from pcjax.tasks.segmentation import framing, streaming
from pcjax.tasks.segmentation import tiles as tile_work

# They share a model and its compiled programs.
pytestmark = pytest.mark.xdist_group("tiles")
FOOT = 1200 / 3937


def survey(seed, side=40):
    """With intensity, returns, and some points in the classes 0 and 7."""
    cloud, rng = tile(seed, side), np.random.default_rng(seed)
    cloud.fields["intensity"] = rng.uniform(0.2, 0.3, len(cloud.points)) + 0.2 * (cloud.labels == 6)
    cloud.fields["number_of_returns"] = 1 + (cloud.labels == 65).astype("u1")
    cloud.fields["return_number"] = np.ones(len(cloud.points), "u1")
    cloud.labels[:20], cloud.labels[20:30], cloud.points[20:30, 2] = 0, 7, 60
    return cloud


def write_las(path, cloud, crs="EPSG:32631", units=(1, 1, 1), version="1.4"):
    header = laspy.LasHeader(version=version, point_format=6 if version == "1.4" else 1)
    header.offsets, header.scales = (
        np.array([500_000, 4_800_000, 0]) / units,
        0.01 / np.array(units),
    )
    if crs:
        header.add_crs(pyproj.CRS(crs))
    las = laspy.LasData(header)
    las.xyz, las.intensity = cloud.points / units, (65535 * cloud.fields["intensity"]).astype("u2")
    las.classification = cloud.labels if version == "1.4" else cloud.labels % 32
    for name in ("return_number", "number_of_returns"):
        las[name] = cloud.fields[name]
    path.parent.mkdir(exist_ok=True)
    las.write(path)
    return path


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    root = tmp_path_factory.mktemp("surveys")
    for seed in range(4):
        write_las(root / f"{seed}.laz", survey(seed))
    config = pcjax.load_config("folder_segment", {"data.dir": str(root), "data.block_size": 40})
    config.data.crop_points, config.eval.every_epochs = 2048, 0
    config.model.update(widths=(8, 8, 8, 8), head_width=16)
    config.train.update(steps=60)
    config.optimizer.learning_rate = 0.05
    return config


@pytest.fixture(scope="module")
def folder(config, tmp_path_factory):
    pcjax.train(config, folder := tmp_path_factory.mktemp("unet"))
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return pcjax.load(folder)


def predict(model, paths, output, **flags):
    return model.predict_files([(p, p) for p in paths], Outputs(paths), output, **flags)


def test_a_survey_is_learnt_without_its_leftover_codes(model, folder):
    assert model.codes == ((2, 6, 65), (-1, 0, 7, 18))
    assert model.preprocessing.features == ("height", "intensity", "returns")
    assert (model.preprocessing.blocks.ground, model.preprocessing.proportions.metres) == (
        "terrain",
        1,
    )
    assert json.loads((folder / "results.json").read_text())["mean_iou"] > 0.9
    bare = tile(9)  # It has neither intensity nor returns.
    assert (model.segment(bare.points) == bare.labels).mean() > 0.9


def test_crops_follow_from_their_seeds_and_lie_on_disk(config):
    train = load_data({**config.data, "crops": True}, 0).train
    first, again, other = (train.batch(np.arange(2), [(0, n, 0), (0, n, 1)]) for n in (5, 5, 6))
    np.testing.assert_equal(first, again)
    assert not np.array_equal(first.points, other.points) and np.isfinite(first.features).all()
    assert not train.rows.flags.owndata and not train.rows.flags.writeable


def test_tiles_with_halos_give_what_the_whole_scene_gives(model, monkeypatch):
    cloud, calls, label_tile = survey(9, 200), [], tile_work.label_tile
    monkeypatch.setattr(tile_work, "label_tile", lambda *x: calls.append(1) or label_tile(*x))
    labels, confidence = model.segment(cloud, return_confidence=True)
    assert len(calls) == 1
    monkeypatch.setattr(tile_work, "SIZES", (1 << 17,))
    order = np.random.default_rng(0).permutation(len(labels))
    in_tiles = model.segment(cloud.select(order), return_confidence=True)
    assert len(calls) > 2 and (in_tiles[0] == labels[order]).mean() > 0.9999
    assert np.quantile(np.abs(in_tiles[1] - confidence[order]), 0.99) < 1e-4


def test_odd_points_get_no_label_and_change_no_other(model, tmp_path):
    cloud = survey(9)
    path = write_las(tmp_path / "a.las", cloud)
    clean = model.segment(pcjax.read(path).select(np.arange(30, 6400)))
    las = laspy.read(path)
    las.withheld[:20] = True
    las.write(path)
    [row] = predict(model, [path], tmp_path / "out", classification=True)
    copy = laspy.read(row["output"])
    assert row["non_finite"] == 30 and not copy.confidence[:30].any()
    np.testing.assert_array_equal(copy.classification, [0] * 20 + [7] * 10 + list(clean))

    odd = [[0, 0, 0]] * 2000 + [[np.nan, 0, 0], [1e11, 0, 0]]
    labels = model.segment(np.concatenate([cloud.points, odd]))
    np.testing.assert_array_equal(labels[:-1], [*model.segment(cloud.points), *[-1] * 2001])
    assert [len(x) for x in model.segment([cloud.points[:1], cloud.points[[0] * 99]])] == [1, 99]


@pytest.mark.parametrize(
    ("crs", "units", "version"),
    [
        ("EPSG:2263+6360", (FOOT,) * 3, "1.4"),
        ("EPSG:32631+6360", (1, 1, FOOT), "1.4"),
        ("EPSG:2263", (FOOT,) * 3, "1.2"),  # GeoTIFF keys
    ],
)
def test_units_come_from_the_crs(model, tmp_path, crs, units, version):
    expected = model.segment(write_las(tmp_path / "a.las", survey(9)), return_confidence=True)
    path = write_las(tmp_path / "b.las", survey(9), crs, units, version)
    for scale in (None, units[0]):  # It stands for the horizontal unit.
        found = model.segment(path, return_confidence=True, scale=scale)
        np.testing.assert_allclose(found, expected, atol=0.02)


def test_with_no_crs_a_wrong_unit_or_up_axis_is_corrected_or_refused(model, tmp_path):
    points = tile(9, 80).points
    expected = model.segment(points)
    np.testing.assert_array_equal(model.segment(points[:, [0, 2, 1]] * (1, 1, -1)), expected)
    np.testing.assert_array_equal(model.segment(points * 1000, scale=0.001), expected)
    for factor, hint in ((1 / FOOT, "0.3048"), (1000, "0.001"), (1e-5, "another unit")):
        with pytest.raises(InputError, match=hint):
            model.segment(points * factor)
    with pytest.raises(InputError, match="degrees"):
        model.segment(write_las(tmp_path / "a.las", survey(9), "EPSG:4326"))


@pytest.mark.parametrize("unit", frames.UNITS.values())
def test_a_rooms_unit_shows_in_its_ceiling_and_its_spacing(unit):
    shape, room = frames.Shape.of(sample_room(0), frames.Frame()), sample_room(1)
    usual = Proportions(1, shape.spacing, shape.relief, shape.storey)
    scaled = frames.Shape.of(pcjax.Cloud(room.points / unit), frames.Frame())
    assert framing.unit_of(scaled, usual) == unit
    hall = pcjax.Cloud(sample_room(1, 9000).points / 0.3048)  # as dense as training's, in metres
    with pytest.raises(InputError, match="--scale=1"):
        framing.unit_of(frames.Shape.of(hall, frames.Frame()), usual)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_a_streamed_copy_is_that_of_the_whole_file(model, tmp_path, monkeypatch, suffix):
    path = write_las(tmp_path / f"a{suffix}", survey(9))
    [whole] = predict(model, [path], tmp_path / "whole")
    monkeypatch.setattr(las_parts, "PART_POINTS", 1500)
    [row] = predict(model, [path], tmp_path / "parts", picture=True)
    assert {**row, "output": 0} == {**whole, "output": 0}
    first, second = (laspy.read(x["output"]) for x in (whole, row))
    np.testing.assert_allclose(first.confidence, second.confidence, atol=1e-4)
    second.confidence = first.confidence
    assert first.points.array.tobytes() == second.points.array.tobytes()
    path.write_bytes(path.read_bytes()[:-9000])
    [error] = predict(model, [path], tmp_path / "cut")
    assert "truncated" in str(error) and not list(tmp_path.glob("cut/*"))


def test_tiles_in_a_folder_lend_their_borders_and_a_stopped_job_goes_on(model, tmp_path, caplog):
    cloud = survey(9, 80)
    expected = model.segment(write_las(tmp_path / "all.laz", cloud), return_confidence=True)[1]
    thirds = np.digitize(cloud.points[:, 0], (500_021.3, 500_050.1))
    paths = [write_las(tmp_path / f"in/{n}.laz", cloud.select(thirds == n)) for n in range(3)]
    alone = model.segment(paths[1], return_confidence=True)[1]
    assert np.abs(alone - expected[thirds == 1]).max() > 1e-4

    job = predict(model, paths, tmp_path / "out")
    first, written = next(job), (tmp_path / "out/0.laz").stat()
    job.close()
    with caplog.at_level(logging.INFO):
        rows = list(predict(model, paths, tmp_path / "out"))
    assert rows[0] == first and (tmp_path / "out/0.laz").stat().st_ino == written.st_ino
    for n, row in enumerate(rows):
        np.testing.assert_allclose(
            laspy.read(row["output"]).confidence, expected[thirds == n], atol=2e-5
        )

    next(job := predict(model, paths, tmp_path / "other"))
    job.close()
    assert "prediction" in next(predict(model, paths, tmp_path / "other", scale=0.5))["fields"]
    assert not np.allclose(laspy.read(tmp_path / "other/0.laz").confidence, expected[thirds == 0])


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_writes_the_same_file(model, tmp_path, monkeypatch):
    far = [survey(n) for n in range(4)]
    fields = {name: np.concatenate([c.fields[name] for c in far]) for name in far[0].fields}
    points = np.concatenate([c.points + np.array([2000 * n, 0, 0]) for n, c in enumerate(far)])
    path = write_las(
        tmp_path / "a.laz", pcjax.Cloud(points, fields, np.concatenate([c.labels for c in far]))
    )
    list(predict(model, [path], tmp_path / "alone"))
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "dashboard_address": None,
        "host": "127.0.0.1",
    }
    with distributed.LocalCluster(**options) as cluster:
        killed, done = [], threading.Event()

        def kill_a_busy_worker():
            while not (killed or done.wait(0.05)):
                for worker in list(cluster.scheduler.workers.values()):
                    if worker.processing and not killed:
                        psutil.Process(cluster.workers[worker.name].pid).kill()
                        killed.append(worker.name)

        (killer := threading.Thread(target=kill_a_busy_worker)).start()
        try:
            list(predict(model, [path], tmp_path / "spread", cluster=cluster.scheduler_address))
        finally:
            done.set()
            killer.join()
    assert (
        killed
        and (tmp_path / "spread/a.laz").read_bytes() == (tmp_path / "alone/a.laz").read_bytes()
    )
    monkeypatch.setattr(streaming, "CONNECTING_SECONDS", 0.2)
    with pytest.raises(InputError, match="No Dask cluster"):
        model.segment(path, cluster=cluster.scheduler_address)


def test_inspect_shows_the_shares_and_the_flag(run, config):
    report = json.loads(run("inspect", config.data.dir, "--json")[1])
    assert report["ignored"] == [0, 7] and sum(report["shares"].values()) == pytest.approx(
        1, abs=1e-3
    )
    assert "--config.data.ignore=0,7,18,65" in report["warnings"][0]


def test_what_tiles_cannot_do_is_refused(run, model, folder, config, tmp_path):
    assert "folder_hybrid" in run("evaluate", f"--model={folder}", "--blocks")[2]
    with pytest.raises(InputError, match="relative_xyz"):
        load_data({**config.data, "crops": True, "features": "relative_xyz"}, 0)
