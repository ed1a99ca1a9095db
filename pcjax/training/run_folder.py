"""Claiming a run folder: one process at a time, and one experiment for good."""

import contextlib
import importlib.metadata
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from pcjax.config import flatten
from pcjax.errors import InputError
from pcjax.io.files import write_json

LIBRARIES = ("pcjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
FREE_KEYS = (
    "data.dir",
    "train.init_from",
    "train.log_every_steps",
    "train.checkpoint_every_steps",
    "train.profile_steps",
    "eval.votes",
    "eval.blocks",
)
FINGERPRINTS = {
    "data_fingerprint": "it was trained on other data",
    "start_fingerprint": "it started from other weights",
}


def experiment(config: dict[str, Any]) -> dict[str, Any]:
    """The settings that decide the trained weights."""
    ignored = set(FREE_KEYS)
    if config["eval"]["select"] == "last":
        ignored.add("eval.every_epochs")
    if config["train"]["steps"]:
        ignored.add("train.epochs")
    return {key: value for key, value in flatten(config) if key not in ignored}


def differences(stored: dict[str, Any], config: dict[str, Any]) -> list[str]:
    """How two experiments differ, in the keys that both have. Both are as JSON gives them."""
    before = experiment(stored)
    return [
        f"{key} is {before[key]} there and {value} here"
        for key, value in experiment(config).items()
        if before.get(key, value) != value
    ]


def _check_same(folder: Path, record: dict[str, Any]) -> None:
    path, fix = folder / "config.json", "Choose another --workdir, or move this one away."
    if not path.exists():
        if any(not entry.name.startswith(".") for entry in folder.iterdir()):
            raise InputError(f"{folder} holds files but is not a run folder. {fix}")
        return
    try:
        stored = json.loads(path.read_text("utf-8"))
        found = differences(stored["config"], record["config"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or is not from pcjax. {fix}") from error
    found = found or [
        reason for key, reason in FINGERPRINTS.items() if stored.get(key) != record.get(key)
    ]
    if found:
        raise InputError(f"{folder} holds another experiment: {'; '.join(found)}. {fix}")


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Explains a full disk, a read-only folder and the like."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{folder} cannot be written: {error.strerror or error}. Any earlier checkpoint is "
            "kept. Free some space or make the folder writable, and repeat the command."
        ) from error


@contextlib.contextmanager
def claim(folder: Path, config: ConfigDict, fingerprints: dict[str, Any]) -> Iterator[None]:
    """Locks `folder` and records the experiment in it, unless it holds anything else."""
    settings = json.loads(json.dumps(config.to_dict()))
    if config.data.dir:
        settings["data"]["dir"] = str(Path(config.data.dir).resolve())
    versions = {name: importlib.metadata.version(name) for name in LIBRARIES}
    record = {"config": settings, **fingerprints, "versions": versions}
    with contextlib.ExitStack() as stack:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(filelock.FileLock(folder / ".lock").acquire(blocking=False))
            except filelock.Timeout as error:
                message = f"Another run is using {folder}. Stop it, or change --workdir."
                raise InputError(message) from error
            _check_same(folder, record)
            write_json(folder / "config.json", record)
        yield
