"""Whole runs: their folder, resuming, and refusing."""

import errno
import json
import os
import resource
import shutil
import signal
import subprocess
import threading
import time

import filelock
import jax
import numpy as np
import pytest
from helpers import TINY, tiny_pointnet, train_command

import pcjax
from pcjax.runtime import parallel
from pcjax.tasks.classification import Classifier
from pcjax.tasks.model import load_data
from pcjax.training import run_folder, stepper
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
    assert len(list(finished.glob("plots/*.png"))) == 4 and any(
        finished.glob("tensorboard/events*")
    )


def test_killed_and_stopped_runs_end_like_an_unbroken_one(finished, tmp_path):
    command = train_command(tmp_path, f"get_config = lambda: helpers.tiny_pointnet(**{SETTINGS})")
    run = tmp_path / "run"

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

    def batch(source, seed, step, *rest):
        if step == 7 and not any(tmp_path.glob("checkpoints/*")):
            signal.raise_signal(signal.SIGINT)
        clean = real_batch(source, seed, step, *rest)
        return clean._replace(points=clean.points * np.nan) if step == 25 else clean

    monkeypatch.setattr(stepper, "training_batch", batch)
    with pytest.raises(KeyboardInterrupt):
        pcjax.train(tiny_pointnet(**SETTINGS), tmp_path)
    (stopped,) = [path.name for path in tmp_path.glob("checkpoints/*")]
    assert 3 < int(stopped) < 15
    with pytest.raises(pcjax.InputError, match="not finite at step 26"):
        pcjax.train(tiny_pointnet(**SETTINGS), tmp_path)
    assert {path.name for path in tmp_path.glob("checkpoints/*")} == {stopped, "20"}


def test_a_short_runs_batch_norm_has_the_statistics_of_its_final_weights(tmp_path):
    settings = {"train__steps": 8, "train__norm_decay": 0.999, "augment__rotate": False}
    pcjax.train(config := tiny_pointnet(**settings), tmp_path)
    weights = pcjax.load(tmp_path).weights
    points = next(load_data(config.data, 0).train.batches()).points.reshape(-1, 3)
    expected = (points @ weights["params"]["local_0"]["kernel"]).var(0)
    np.testing.assert_allclose(weights["batch_stats"]["local_0"]["variance"], expected, rtol=0.03)


def test_a_run_grows_only_where_its_schedule_allows(finished, run, tmp_path):
    before = snapshot(finished)
    assert "cosine schedule" in run(f"--workdir={finished}", "--config.train.steps=200")[2]
    assert "150 steps, not 99" in run(f"--workdir={finished}", "--config.train.steps=99")[2]
    assert run(f"--workdir={finished}")[0] == 0 and snapshot(finished) == before

    pcjax.train(
        tiny_pointnet(optimizer__schedule="staircase", optimizer__stage_fraction=0.3), tmp_path
    )
    longer = f"--workdir={tmp_path}", "--config.train.steps=24"
    advice = run(*longer)[2].partition(", add ")[2].split()
    assert advice == ["--config.optimizer.stage_fraction=0.15"] and run(*longer, *advice)[0] == 0
    assert read_rows(tmp_path)[-1]["step"] == 24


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


def test_a_run_starts_from_a_checkout_that_is_not_installed(tmp_path, monkeypatch):
    monkeypatch.setattr(run_folder, "LIBRARIES", ("jax", "not-installed"))
    record = run_folder.Record(run_folder.as_json(tiny_pointnet()), "0", None, {})
    with run_folder.claim(tmp_path, record, 64, False):
        versions = json.loads((tmp_path / "config.json").read_text())["versions"]
    assert versions == {"jax": jax.__version__, "not-installed": None}


def test_a_failed_save_keeps_the_checkpoint_before_it(finished, tmp_path):
    """A limit on the size of files fails the real writes, as a full disk does."""
    run = shutil.copytree(finished, tmp_path / "run")
    shutil.rmtree(run / "checkpoints/150")
    (run / "results.json").unlink()
    before, limits = snapshot(run / "checkpoints"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, limits[1]))
    try:
        with pytest.raises(pcjax.InputError, match="run cannot be written: File too large"):
            pcjax.train(tiny_pointnet(**SETTINGS), run)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert snapshot(run / "checkpoints") == before
    pcjax.train(tiny_pointnet(**SETTINGS), run)
    jax.tree.map(
        np.testing.assert_array_equal, pcjax.load(run).weights, pcjax.load(finished).weights
    )


def test_events_that_cannot_be_written_stop_the_run(tmp_path, monkeypatch):
    def write(_, data):
        if b"train/" in data:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("tensorboardX.record_writer.RecordWriter.write", write)
    with pytest.raises(pcjax.InputError, match="cannot be written: No space left"):
        pcjax.train(tiny_pointnet(**SETTINGS), tmp_path)


def test_a_read_only_folder_is_named(finished, monkeypatch):
    real_open, before = os.open, snapshot(finished)

    def refuse(path, *rest, **keywords):  # Permission bits would not stop root.
        if str(path).startswith(str(finished)):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return real_open(path, *rest, **keywords)

    monkeypatch.setattr(os, "open", refuse)
    with pytest.raises(pcjax.InputError, match="cannot be written: Read-only file system"):
        pcjax.train(tiny_pointnet(**SETTINGS), finished)
    assert snapshot(finished) == before


def test_training_goes_on_during_an_evaluation_and_can_be_traced(tmp_path, monkeypatch):
    real_batch, real_score, went_on = stepper.training_batch, Classifier.score, threading.Event()

    def batch(source, seed, step, *rest):
        if step == 15:
            went_on.set()
        return real_batch(source, seed, step, *rest)

    def score(*inputs):
        assert went_on.wait(60)
        return real_score(*inputs)

    monkeypatch.setattr(stepper, "training_batch", batch)
    monkeypatch.setattr(Classifier, "score", score)
    config = tiny_pointnet(train__steps=16, eval__every_epochs=2, train__profile_steps=2)
    pcjax.train(config, tmp_path)
    assert [row["step"] for row in read_rows(tmp_path)] == [5, 8, 10, 15, 16]
    assert any(tmp_path.glob("profile/**/*.xplane.pb"))


def test_an_unused_gpu_is_reported(tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr(parallel, "DEVICE_FILES", tmp_path)
    monkeypatch.setattr(parallel.log, "warning", warnings.append)
    parallel.warn_of_unused_gpu()
    (tmp_path / "nvidia0").touch()
    parallel.warn_of_unused_gpu()
    assert len(warnings) == (jax.default_backend() == "cpu" and not jax.config.jax_platforms)


@pytest.mark.parametrize("damage", ["truncate", "flip", "record", "metadata"])
def test_a_damaged_checkpoint_is_reported_and_left_alone(finished, tmp_path, damage):
    run = shutil.copytree(finished, tmp_path / "run")
    (run / "results.json").unlink()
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
        ({"train__batch_size": 7}, "does not divide among"),
        ({"eval__select": "best"}, "never on test data"),
        ({"train__init_from": "nowhere"}, "nowhere holds no model"),
    ],
)
def test_mistakes_stop_before_a_folder_is_made(tmp_path, settings, message):
    if "train__batch_size" in settings and jax.device_count() == 1:
        pytest.skip("one GPU takes any batch")
    with pytest.raises(pcjax.InputError, match=message):
        pcjax.train(tiny_pointnet(**settings), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_intensity_alone_tells_classes_apart(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(20):
        (folder := tmp_path / "scans" / ("dull", "bright")[index % 2]).mkdir(
            parents=True, exist_ok=True
        )
        fields = {"intensity": rng.uniform(0, 0.4, 64) + 0.5 * (index % 2)}
        pcjax.write(folder / f"{index}.las", pcjax.Cloud(rng.normal(size=(64, 3)), fields))
    settings = {"data.dir": str(tmp_path / "scans"), "data.num_points": 64, "train.steps": 60}
    config = pcjax.load_config("folder_classify", {**TINY, **settings})
    assert pcjax.train(config, tmp_path / "run")["overall_accuracy"] == 1
    with pytest.raises(pcjax.InputError, match="lacks the feature intensity"):
        pcjax.load(tmp_path / "run").classify(np.eye(3))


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
