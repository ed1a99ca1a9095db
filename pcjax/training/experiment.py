"""A whole experiment: from a config to a run folder with a model, scores and plots."""

import contextlib
import copy
import logging
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from pcjax import losses
from pcjax.config import load_config
from pcjax.config.checks import check_config
from pcjax.datasets.dataset import Dataset
from pcjax.datasets.loading import load_dataset
from pcjax.datasets.scenes import s3dis
from pcjax.errors import InputError
from pcjax.io.files import write_json
from pcjax.models import build_network
from pcjax.plots import run as plots
from pcjax.runtime import cluster, parallel
from pcjax.tasks import storage
from pcjax.tasks.evaluation import check_votes, evaluate, pool_results
from pcjax.tasks.model import Model
from pcjax.training import fine_tuning, run_folder
from pcjax.training.loop import fit
from pcjax.training.metrics_log import read_rows
from pcjax.training.optimizer import count_steps
from pcjax.training.step import Recipe

log = logging.getLogger(__name__)


def train(config: ConfigDict | str | Path, workdir: str | Path) -> dict[str, Any]:
    """Trains, or resumes if `workdir` holds the same experiment, and returns the test results.

    `config` is a config, the name of a bundled one, or a file. Bad input raises `InputError`.
    After `jax.distributed.initialize`, every process calls this, and all get the results.
    """
    config = config if isinstance(config, ConfigDict) else load_config(config)
    folder = Path(workdir)
    check_config(config)
    if config.data.get("six_folds"):
        return _six_folds(config, folder)
    parallel.warn_of_unused_gpu()
    with cluster.failing_together():
        recipe, dataset, start = _prepare(config)
    fingerprints = {
        "data_fingerprint": dataset.fingerprint(),
        "start_fingerprint": start and fine_tuning.weights_checksum(start),
    }
    with _claim(folder, recipe.config, fingerprints):
        kind = "blocks" if dataset.codes else "clouds"
        log.info("Data: %s, %d training %s", dataset.description, len(dataset.train), kind)
        log.info(
            "Training %d steps on %s, in %s", recipe.steps, parallel.describe_devices(), folder
        )
        chosen = fit(recipe, dataset, folder, start)
        with cluster.failing_together(), run_folder.writing(folder):
            results = chosen and _finish(*chosen, recipe.config, dataset, folder)
    return cluster.gather(results)[0]


def _prepare(config: ConfigDict) -> tuple[Recipe, Dataset, Model | None]:
    """What the config names, with the model that it fine-tunes."""
    start = storage.load(config.train.init_from) if config.train.init_from else None
    if start is not None:
        config = fine_tuning.with_architecture(config, start)
        check_config(config)
    parallel.check_batch_size(config.train.batch_size)
    dataset = load_dataset(config.data, config.seed, start.preprocessing if start else None)
    if start is not None:
        fine_tuning.check_features(start, dataset.preprocessing)
    check_votes(config.eval.votes, dataset.preprocessing)
    if config.eval.select == "best" and not dataset.validation:
        raise InputError(
            "eval.select=best chooses on validation data, never on test data. "
            "Set data.validation_fraction, for example to 0.1."
        )
    network = build_network(config.model.to_dict(), len(dataset.classes))
    steps, weights = count_steps(config, len(dataset.train)), _class_weights(config, dataset)
    return Recipe(config, network, dataset.preprocessing, steps, weights), dataset, start


def _claim(folder: Path, config: ConfigDict, fingerprints: dict[str, Any]) -> contextlib.ExitStack:
    """The leader takes the folder, if all processes were given the same experiment."""
    # The saving and scoring intervals count too, since all processes pause for those.
    own = {**run_folder.experiment(config.to_dict()), **fingerprints}
    own.update({key: config[key] for key in ("train.checkpoint_every_steps", "eval.every_epochs")})
    first, *others = cluster.gather(own)
    for process, other in enumerate(others, 1):
        if keys := [key for key in first if first[key] != other.get(key)]:
            raise InputError(f"Processes 0 and {process} differ in {', '.join(keys)}.")
    stack = contextlib.ExitStack()
    with cluster.failing_together():
        if cluster.is_leader():
            stack.enter_context(run_folder.claim(folder, config, fingerprints))
    return stack


def _finish(
    model: Model, step: int, config: ConfigDict, dataset: Dataset, folder: Path
) -> dict[str, Any]:
    """Writes the model, its test scores and the plots."""
    storage.save(model, folder / "model")
    log.info("Scoring the test data")
    votes, blocks = config.eval.votes, config.eval.blocks
    results = evaluate(model, dataset.test, dataset.description, votes, blocks)
    rule = "best on validation" if config.eval.select == "best" else "last"
    results["protocol"].update(seed=config.seed, checkpoint=rule, step=step)
    write_json(folder / "results.json", results)
    plots.save_run_plots(folder / "plots", read_rows(folder), results, model, dataset.test)
    return results


def _class_weights(config: ConfigDict, dataset: Dataset) -> np.ndarray | None:
    if config.loss.class_weights == "none":
        return None
    classes, chunks = len(dataset.classes), dataset.train.label_chunks()
    counts: Any = sum(np.bincount(labels[labels >= 0], minlength=classes) for labels in chunks)
    return losses.class_weights(counts, config.loss.class_weights)


def _six_folds(config: ConfigDict, folder: Path) -> dict[str, Any]:
    """A run for each test area, in `area_1` to `area_6`, and the scores of their summed counts."""
    s3dis.check_areas(Path(config.data.dir))
    fold, results = copy.deepcopy(config), []
    with _claim(folder, config, {}):
        for area in s3dis.AREAS:
            fold.data.update(six_folds=False, test_area=area)
            results.append(train(fold, folder / f"area_{area}"))
        pooled = pool_results(results, "S3DIS, six folds: each area tested by a model of its own")
        if cluster.is_leader():
            write_json(folder / "results.json", pooled)
    return pooled
