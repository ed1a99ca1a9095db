"""Whole runs: their folder, resuming, and refusing."""

import json
import shutil
import signal
import subprocess
import sys
import time

import filelock
import jax
import numpy as np
import pytest
from helpers import tiny_pointnet

import pcjax
from pcjax.training import stepper
from pcjax.training.metrics_log import read_rows

SETTINGS = {
    "train__steps": 150,
    "train__log_every_steps": 7,
    "train__checkpoint_every_steps": 20,
    "data__examples": 256,
    "data__validation_fraction": 0.25,
    "optimizer__learning_rate": 0.01,
    "eval__every_epochs": 3,
    "eval__select": "best",
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    pcjax.train(tiny_pointnet(**SETTINGS), folder)
    return folder


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


def test_a_run_learns_and_fills_its_folder(finished):
    results, rows = json.loads((finished / "results.json").read_text()), read_rows(finished)
    assert results["overall_accuracy"] > 0.45 and results["count"] == 64  # Chance is 0.125.
    assert "synthetic" in results["protocol"]["data"]
    assert {"loss", "center_loss", "cross_entropy", "accuracy", "clouds_per_second"} < set(rows[0])
    scores = {row["step"]: row["overall_accuracy"] for row in rows if row["split"] == "validation"}
    assert list(scores) == [36, 72, 108, 144, 150]
    assert scores[results["protocol"]["step"]] == max(scores.values())
    assert len(list(finished.glob("plots/*.png"))) == 3 and any(
        finished.glob("tensorboard/events*")
    )


def test_killed_and_stopped_runs_end_like_an_unbroken_one(finished, tmp_path):
    config = f"import helpers\nget_config = lambda: helpers.tiny_pointnet(**{SETTINGS})"
    (tmp_path / "mine.py").write_text(f"import sys\nsys.path += {sys.path}\n{config}")
    run = tmp_path / "run"
    command = [sys.executable, "-m", "pcjax.main", "--config=mine.py", f"--workdir={run}"]

    def interrupt(number, ready):
        with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE) as process:
            while not ready() and process.poll() is None:
                time.sleep(0.002)
            process.send_signal(number)
            assert b"Traceback" not in process.communicate()[1]
            return process.returncode

    def past(step):
        return lambda: any(row["step"] > step for row in read_rows(run))

    def in_mid_save():
        return (run / "checkpoints/20").exists() and any(run.glob("checkpoints/*tmp*"))

    assert interrupt(signal.SIGKILL, in_mid_save) == -signal.SIGKILL
    assert interrupt(signal.SIGTERM, past(75)) == 128 + signal.SIGTERM
    stopped = max(int(path.name) for path in run.glob("checkpoints/*"))
    assert stopped >= read_rows(run)[-1]["step"] > 75
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 99, "lo')  # as a kill in mid-line leaves it
    pcjax.train(tiny_pointnet(**SETTINGS), run)

    def rows(folder):
        return [{**row, "clouds_per_second": 0} for row in read_rows(folder)]

    assert rows(run) == rows(finished)
    jax.tree.map(
        np.testing.assert_array_equal, pcjax.load(run).weights, pcjax.load(finished).weights
    )
    checksums = {(f / "checkpoints/150/record/metadata").read_text() for f in (run, finished)}
    assert len({json.loads(text)["checksum"] for text in checksums}) == 1


def test_ctrl_c_saves_and_a_non_finite_loss_keeps_the_checkpoint(tmp_path, monkeypatch):
    real_batch = stepper.training_batch

    def batch(source, seed, step, size):
        if step == 3:
            signal.raise_signal(signal.SIGINT)
        clean = real_batch(source, seed, step, size)
        return clean._replace(points=clean.points * np.nan) if step == 25 else clean

    monkeypatch.setattr(stepper, "training_batch", batch)
    with pytest.raises(KeyboardInterrupt):
        pcjax.train(tiny_pointnet(**SETTINGS), tmp_path)
    assert [path.name for path in tmp_path.glob("checkpoints/*")] == ["4"]
    with pytest.raises(pcjax.InputError, match="not finite at step 26"):
        pcjax.train(tiny_pointnet(**SETTINGS), tmp_path)
    assert {path.name for path in tmp_path.glob("checkpoints/*")} == {"4", "20"}


def test_another_experiment_or_process_is_refused(finished, tmp_path):
    before = snapshot(finished)
    with pytest.raises(pcjax.InputError, match="seed is 0 there and 1 here"):
        pcjax.train(tiny_pointnet(**SETTINGS, seed=1), finished)
    with (
        filelock.FileLock(finished / ".lock"),
        pytest.raises(pcjax.InputError, match="Another run"),
    ):
        pcjax.train(tiny_pointnet(**SETTINGS), finished)
    assert snapshot(finished) == before
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(pcjax.InputError, match="not a run folder"):
        pcjax.train(tiny_pointnet(), tmp_path)


@pytest.mark.parametrize("damage", ["truncate", "flip", "record", "metadata"])
def test_a_damaged_checkpoint_is_reported_and_left_alone(finished, tmp_path, damage):
    run = shutil.copytree(finished, tmp_path / "run")
    files = [path for path in run.glob("checkpoints/150/**/*") if path.is_file()]
    patterns = {"record": "record/metadata", "metadata": "_*METADATA"}
    for path in (path for path in files if path.match(patterns.get(damage, "d/*"))):
        data = path.read_bytes()
        middle = len(data) // 2
        path.write_bytes(
            data[:middle] + (bytes(255 - b for b in data[middle:]) * (damage == "flip"))
        )
    before = snapshot(run)
    with pytest.raises(pcjax.InputError, match=r"checkpoints.* is damaged"):
        pcjax.train(tiny_pointnet(**SETTINGS), run)
    assert snapshot(run) == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train__batch_size": 6}, "does not divide among 4"),
        ({"eval__select": "best"}, "never on test data"),
        ({"train__init_from": "nowhere"}, "nowhere holds no model"),
    ],
)
def test_mistakes_stop_before_a_folder_is_made(tmp_path, settings, message):
    with pytest.raises(pcjax.InputError, match=message):
        pcjax.train(tiny_pointnet(**settings), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_fine_tuning_keeps_the_body_and_adds_features(finished, scans, tmp_path):
    settings = {"data.dir": str(scans), "data.num_points": 64, "train.init_from": str(finished)}
    settings.update({"train.steps": 1, "optimizer.learning_rate": 1e-9})
    pcjax.train(pcjax.load_config("folder_classify", settings), tmp_path)
    old, new = pcjax.load(finished), pcjax.load(tmp_path)
    before, after = old.weights["params"], new.weights["params"]
    assert new.classes == ("ball", "dome", "ring") and new.preprocessing.features == ("size",)
    assert after["classifier"]["kernel"].shape == (16, 3)
    np.testing.assert_allclose(after["pool"]["kernel"], before["pool"]["kernel"], atol=1e-6)
    first = np.pad(before["local_0"]["kernel"], ((0, 1), (0, 0)))
    np.testing.assert_allclose(after["local_0"]["kernel"], first, atol=1e-6)
