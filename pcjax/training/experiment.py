"""A whole experiment: from a config to a run folder with a model, scores and plots."""

import logging
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from pcjax import parallel, plots
from pcjax.config import load_config
from pcjax.config_rules import check_config
from pcjax.data.loading import load_dataset
from pcjax.files import write_json
from pcjax.inference import storage
from pcjax.inference.evaluation import evaluate
from pcjax.models import build_network
from pcjax.training import run_folder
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
    parallel.check_batch_size(config.train.batch_size)
    dataset = load_dataset(config.data, config.seed)
    network = build_network(config.model.to_dict(), len(dataset.classes))
    recipe = Recipe(config, network, dataset.preprocessing, count_steps(config, len(dataset.train)))

    with run_folder.claim(folder, config, dataset.fingerprint()):
        devices = parallel.describe_devices()
        log.info("Data: %s, %d training clouds", dataset.description, len(dataset.train))
        log.info("Training %d steps on %s, in %s", recipe.steps, devices, folder)
        model, step = fit(recipe, dataset, folder)
        storage.save(model, folder / "model")

        log.info("Scoring %d test clouds", len(dataset.test))
        results = evaluate(model, dataset.test, dataset.description, config.eval.votes)
        rule = "best on validation" if config.eval.select == "best" else "last"
        results["protocol"].update(seed=config.seed, checkpoint=rule, step=step)
        write_json(folder / "results.json", results)
        plots.save_run_plots(folder / "plots", read_rows(folder), results, model, dataset.test)
    return results
