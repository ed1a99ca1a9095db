"""A whole experiment: from a config to a run folder with a model, scores and plots."""

import contextlib
import copy
import json
import logging
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from pcjax import plots
from pcjax.config import load_config
from pcjax.config.names import resolve, users_names
from pcjax.config.schema import check_config
from pcjax.datasets.dataset import Dataset
from pcjax.datasets.scenes import s3dis
from pcjax.errors import InputError
from pcjax.io.files import write_json
from pcjax.ops import metrics
from pcjax.runtime import cluster, parallel
from pcjax.tasks import storage
from pcjax.tasks.model import Model, load_data, task_named
from pcjax.training import fine_tuning, run_folder, user_code
from pcjax.training.loop import fit, fresh_state
from pcjax.training.metrics_log import read_rows
from pcjax.training.recipe import Recipe
from pcjax.training.run_folder import Record

log = logging.getLogger(__name__)


def train(
    config: ConfigDict | str | Path,
    workdir: str | Path,
    *,
    trust_code: bool = False,
    allow_changed_code: bool = False,
) -> metrics.Scores:
    """Trains, or resumes if `workdir` holds the same experiment, and returns the test results.

    `config` is a config, the name of a bundled one, or a file. Bad input raises `InputError`.
    `trust_code` lets `train.init_from` name code that the config does not.
    After `jax.distributed.initialize`, every process calls this, and all get the results.
    """
    config = copy.deepcopy(config) if isinstance(config, ConfigDict) else load_config(config)
    folder, stored = Path(workdir), None
    with cluster.failing_together():
        check_config(config)
        if cluster.is_leader():
            stored = run_folder.check_free(folder)
    version = cluster.gather(stored and stored.config["data"].get("version"))[0]
    if version and "version" in config.data:
        config.data.version = min(version, config.data.version)
    if config.data.get("six_folds"):
        return _six_folds(config, folder, trust_code, allow_changed_code)
    parallel.warn_of_unused_gpu()
    with cluster.failing_together():
        recipe, dataset, start = _prepare(config, trust_code)
        state = fresh_state(recipe, dataset, start)
    record = Record(
        run_folder.as_json(recipe.config),
        dataset.fingerprint(),
        fine_tuning.weights_checksum(start) if start else None,
        user_code.digests(recipe.config),
    )
    with _claim(folder, record, len(dataset.train), allow_changed_code):
        results = _earlier_results(folder, config.model.name) if cluster.is_leader() else None
        if results := cluster.gather(results)[0]:
            log.info("The run in %s is finished already", folder)
            return results
        log.info("Data: %s, %d training examples", dataset.description, len(dataset.train))
        log.info(
            "Training %d steps on %s, in %s", recipe.steps, parallel.describe_devices(), folder
        )
        chosen = fit(recipe, dataset, folder, state)
        with cluster.failing_together(), run_folder.writing(folder):
            results = _finish(*chosen, recipe.config, dataset, folder) if chosen else None
    return cluster.gather(results)[0]


def _prepare(config: ConfigDict, trust_code: bool) -> tuple[Recipe, Dataset, Model | None]:
    """What the config names, with the model that it fine-tunes."""
    start = None
    if path := config.train.init_from:
        start = storage.load(path, trust_code or storage.network_name(path) in users_names(config))
        fine_tuning.adopt_architecture(config, start)
        check_config(config)
    if "crops" in config.data and config.data.crops is None:
        config.data.crops = hasattr(resolve("model", config.model.name), "reach") or None
    parallel.check_batch_size(config.train.batch_size)
    dataset = load_data(config.data, config.seed, start.preprocessing if start else None)
    if start is not None:
        fine_tuning.check_features(start, dataset.preprocessing)
    task_named(dataset.task).check_scoring(
        dataset.preprocessing, config.eval.votes, config.eval.blocks
    )
    if config.eval.select == "best" and not dataset.validation:
        raise InputError(
            "eval.select=best chooses on validation data, never on test data. "
            "Set data.validation_fraction, for example to 0.1."
        )
    return Recipe.of(config, dataset), dataset, start


def _claim(
    folder: Path, record: Record, examples: int, allow_changed_code: bool
) -> contextlib.ExitStack:
    """The leader takes the folder, if all processes were given the same experiment."""
    own = {**record._asdict(), "config": None, **run_folder.experiment(record.config)}
    # The saving and scoring intervals count too, since all processes pause for those.
    for section, label in (("train", "checkpoint_every_steps"), ("eval", "every_epochs")):
        own[f"{section}.{label}"] = record.config[section][label]
    first, *others = cluster.gather(own)
    for process, other in enumerate(others, 1):
        if keys := [key for key in first if first[key] != other.get(key)]:
            raise InputError(f"Processes 0 and {process} differ in {', '.join(keys)}.")
    stack = contextlib.ExitStack()
    with cluster.failing_together():
        if cluster.is_leader():
            stack.enter_context(run_folder.claim(folder, record, examples, allow_changed_code))
    return stack


def _earlier_results(folder: Path, network: str) -> metrics.Scores | None:
    """Those of a finished run, unless they or its model have to be written again."""
    with contextlib.suppress(OSError, ValueError):
        results = json.loads((folder / "results.json").read_text("utf-8"))
        if storage.network_name(folder) == network:
            storage.load(folder, trust_code=True)
            return results
    return None


def _finish(
    model: Model, step: int, config: ConfigDict, dataset: Dataset, folder: Path
) -> metrics.Scores:
    """Writes the model, the plots and, last, the test scores."""
    model = model.finished(dataset, config)
    storage.save(model, folder / "model")
    log.info("Scoring the test data")
    results = model.test(dataset.test, dataset.description, config.eval)
    rule = "best on validation" if config.eval.select == "best" else "last"
    results["protocol"].update(seed=config.seed, checkpoint=rule, step=step)
    figures = plots.run_figures(read_rows(folder), results, model.weights["params"])
    (folder / "plots").mkdir(exist_ok=True)
    for name, figure in (figures | model.pictures(dataset.test, dataset.description)).items():
        figure.savefig(folder / "plots" / f"{name}.png", dpi=100)
    write_json(folder / "results.json", results)
    return results


def _pooled(folds: list[metrics.Scores]) -> metrics.Scores:
    confusion = np.sum([fold["confusion"] for fold in folds], 0)
    return metrics.segmentation_scores(confusion, list(folds[0]["per_class"]))


def _six_folds(
    config: ConfigDict, folder: Path, trust_code: bool, allow_changed_code: bool
) -> metrics.Scores:
    """A run for each test area, in `area_1` to `area_6`, and the scores of their summed counts."""
    s3dis.check_areas(Path(config.data.dir))
    record, folds = Record(run_folder.as_json(config), code={}), []
    with _claim(folder, record, 0, allow_changed_code):
        for area in s3dis.AREAS:
            config.data.update(six_folds=False, test_area=area)
            workdir = folder / f"area_{area}"
            folds.append(
                train(config, workdir, trust_code=trust_code, allow_changed_code=allow_changed_code)
            )
        results = {**_pooled(folds), "folds": list(map(metrics.summary, folds))}
        if "block_level" in folds[0]:
            results["block_level"] = _pooled([fold["block_level"] for fold in folds])
        results["protocol"] = {k: v for k, v in folds[0]["protocol"].items() if k != "step"}
        results["protocol"]["data"] = "S3DIS, six folds: each area tested by a model of its own"
        if cluster.is_leader():
            write_json(folder / "results.json", results)
    return results
