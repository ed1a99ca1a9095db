"""Trains or resumes a run, and prints its test scores. It is the default command.

usage: pcjax train --config=FILE_OR_NAME [--workdir=RUN] [--config.KEY=VALUE...]
       pcjax train --workdir=RUN [--config.train.steps=MORE]
"""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING

import pcjax
from pcjax.cli import flags, reports
from pcjax.cli.flags import Flag, Given
from pcjax.errors import InputError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

FLAGS = (
    Flag("config", str, "a file or a name, such as demo; by default the run's own"),
    Flag("workdir", Path, "the run folder; by default runs/<config name>"),
    flags.TRUST_CODE,
    Flag("allow-changed-code", bool, "resume although the user's code was edited"),
    Flag("coordinator", str, "several machines: process 0's HOST:PORT"),
    Flag("processes", int, "several machines: how many"),
    Flag("process", int, "several machines: this one, from 0"),
    flags.JSON,
)

log = logging.getLogger(__name__)


def _config(given: Given, words: list[str]) -> "ConfigDict":
    from pcjax.training.run_folder import recorded_config

    if "config" in given:
        config = pcjax.load_config(given["config"])
    elif "workdir" in given:
        config = recorded_config(given["workdir"], given.get("trust_code", False))
    else:
        raise InputError("Give --config=FILE_OR_NAME, or the --workdir of a run to resume.")
    typed = flags.apply_overrides(config, words)
    if "config" not in given and "train.epochs" in typed and "train.steps" not in typed:
        config.train.steps = None  # The recorded steps would overrule the epochs.
    return config


def more_help(given: Given, words: list[str]) -> None:
    """Lists the keys of the config that was given, or of the base config."""
    from pcjax.config import base_config, reference, schema

    config = _config(given, words) if given.keys() & {"config", "workdir"} else base_config()
    print(f"\n{reference.help_text(schema.config_keys(config), dict(schema.flatten(config)))}")


def run(given: Given, words: list[str]) -> int:
    from pcjax import runtime
    from pcjax.config.schema import check_config
    from pcjax.runtime import cluster

    job = [given[name] for name in ("coordinator", "processes", "process") if name in given]
    if len(job) == 3:
        cluster.join(*job)
    elif job:
        raise InputError("Give --coordinator, --processes and --process together.")
    config = _config(given, words)
    check_config(config)
    runtime.configure(config.train.batch_size // given.get("processes", 1))
    if given.get("process"):
        logging.getLogger("pcjax").setLevel(logging.WARNING)
    workdir = given.get("workdir") or Path("runs") / Path(given["config"]).stem
    allowed = {name: given[name] for name in ("trust_code", "allow_changed_code") if name in given}
    results = pcjax.train(config, workdir, **allowed)
    if cluster.is_leader():
        print(json.dumps(results) if given.get("json") else reports.scores(results))
    if "folds" not in results:
        log.info("Model: %s. Pictures: %s", workdir / "model", workdir / "plots")
    return 0
