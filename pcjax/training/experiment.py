"""A whole experiment: from a config to a run folder with a model, scores and plots."""

import logging
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from pcjax import parallel, plots
from pcjax.config import load_config
from pcjax.config_rules import check_config
from pcjax.data.loading import load_dataset
from pcjax.errors import InputError
from pcjax.files import write_json
from pcjax.inference import storage
from pcjax.inference.evaluation import evaluate
from pcjax.models import build_network
from pcjax.training import fine_tuning, run_folder
from pcjax.training.loop import fit
from pcjax.training.metrics_log import read_rows
from pcjax.training.optimizer import count_steps
from pcjax.training.step import Recipe

log = logging.getLogger(__name__)


def train(config: ConfigDict | str | Path, workdir: str | Path) -> dict[str, Any]:
    """Trains, or resumes if `workdir` holds the same experiment, and returns the test results.

    `config` is a config, the name of a bundled one, or a file. Bad input raises `InputError`.
    """
    config = config if isinstance(config, ConfigDict) else load_config(config)
    folder = Path(workdir)
    check_config(config)
    start = storage.load(config.train.init_from) if config.train.init_from else None
    if start is not None:
        config = fine_tuning.with_architecture(config, start)
        check_config(config)
    parallel.check_batch_size(config.train.batch_size)
    dataset = load_dataset(config.data, config.seed, start.preprocessing if start else None)
    fingerprints = {"data_fingerprint": dataset.fingerprint(), "start_fingerprint": None}
    if start is not None:
        fine_tuning.check_features(start, dataset.preprocessing)
        fingerprints["start_fingerprint"] = fine_tuning.weights_checksum(start)
    if config.eval.select == "best" and not dataset.validation:
        raise InputError(
            "eval.select=best chooses on validation data, never on test data. "
            "Set data.validation_fraction, for example to 0.1."
        )
    network = build_network(config.model.to_dict(), len(dataset.classes))
    recipe = Recipe(config, network, dataset.preprocessing, count_steps(config, len(dataset.train)))

    with run_folder.claim(folder, config, fingerprints):
        devices = parallel.describe_devices()
        log.info("Data: %s, %d training clouds", dataset.description, len(dataset.train))
        log.info("Training %d steps on %s, in %s", recipe.steps, devices, folder)
        model, step = fit(recipe, dataset, folder, start)
        storage.save(model, folder / "model")

        log.info("Scoring %d test clouds", len(dataset.test))
        results = evaluate(model, dataset.test, dataset.description, config.eval.votes)
        rule = "best on validation" if config.eval.select == "best" else "last"
        results["protocol"].update(seed=config.seed, checkpoint=rule, step=step)
        write_json(folder / "results.json", results)
        plots.save_run_plots(folder / "plots", read_rows(folder), results, model, dataset.test)
    return results
