"""A run folder: one process may use it at a time, and it holds one experiment for good."""

import contextlib
import importlib.metadata
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
from ml_collections import ConfigDict

from pcjax.config import from_dict
from pcjax.config.names import check_trust
from pcjax.config.schema import flatten
from pcjax.errors import InputError
from pcjax.io.files import write_json
from pcjax.io.outputs import note_written, written_here
from pcjax.tasks import storage
from pcjax.training.optimizer import learning_rate
from pcjax.training.recipe import count_steps, points_at

FORMAT_VERSION = 2
LIBRARIES = ("pcjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
FREE_KEYS = (
    *("data.dir", "train.init_from", "train.log_every_steps", "train.checkpoint_every_steps"),
    *("train.profile_steps", "eval.votes", "eval.blocks"),
)
LENGTH_KEYS = ("train.steps", "train.epochs", "train.automatic_steps")
FRACTION_KEYS = ("optimizer.stage_fraction", "optimizer.warmup_fraction", "train.coarse_fraction")
ELSEWHERE = "Choose another --workdir, or move this one away."


class Record(NamedTuple):
    """What `config.json` says of an experiment."""

    config: dict[str, Any]  # as JSON holds it
    data_fingerprint: str | None = None
    start_fingerprint: str | None = None  # of the weights that were fine-tuned
    code: Mapping[str, str] = {}  # a digest of each of the user's modules


def _version(library: str) -> str | None:
    """None if it is not installed, as when pcjax runs from a checkout."""
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return None


def as_json(config: ConfigDict) -> dict[str, Any]:
    """The config as it is recorded, with paths that hold from any folder."""
    values = json.loads(json.dumps(config.to_dict()))
    if values["data"]["dir"]:
        values["data"]["dir"] = str(Path(config.data.dir).resolve())
    if start := config.train.init_from:
        folder = storage.model_folder(start)
        values["train"]["init_from"] = (
            start if folder.parent == storage.BUNDLED else str(folder.resolve())
        )
    return values


def read_record(folder: Path) -> Record | None:
    """The record in a run folder, as today's format would have it. It imports no user's code."""
    if not (path := folder / "config.json").exists():
        return None
    try:
        stored = json.loads(path.read_text("utf-8"))
        version, config = stored.get("format_version", 1), stored["config"]
        if version > FORMAT_VERSION:
            raise InputError(f"{path} has format {version}, which needs a newer pcjax.")
        if version == 1:
            config["data"] |= {"version": 1} if "features" in config["data"] else {}
            if config["data"].get("ignore") == [-1]:  # the default then
                del config["data"]["ignore"]
            stored["config"] = config = as_json(from_dict(config))  # Later keys get their defaults.
        experiment(config)
        return Record(**{name: stored[name] for name in Record._fields if name in stored})
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged or is not from pcjax. {ELSEWHERE}") from error


def recorded_config(folder: Path, trust_code: bool = False) -> ConfigDict:
    """A run's config. It may name code only if this user started the run there, or trusts it."""
    if (record := read_record(folder)) is None:
        raise InputError(f"{folder} holds no run to resume. Start one with --config=FILE_OR_NAME.")
    check_trust(folder, record.config, trust_code or written_here(folder / "config.json"))
    return from_dict(record.config)


def experiment(config: dict[str, Any]) -> dict[str, object]:
    """The settings that decide the trained weights."""
    ignored = set(FREE_KEYS)
    if config["eval"]["select"] == "last":
        ignored.add("eval.every_epochs")
    if config["train"]["steps"]:
        ignored.add("train.epochs")
    return {label: value for label, value in flatten(config) if label not in ignored}


def _check_longer(folder: Path, before: ConfigDict, now: ConfigDict, examples: int) -> None:
    """A run can grow only if its steps so far are those that the longer run would have taken."""
    old, new = (count_steps(config.train, examples) for config in (before, now))
    if new < old:
        raise InputError(f"{folder} holds a run of {old} steps, not {new}. {ELSEWHERE}")
    steps = np.unique(np.linspace(0, old - 1, 10_000).round()) + 0.5
    rate, new_rate = (learning_rate(c.optimizer, steps / n) for c, n in ((before, old), (now, new)))
    same_points = all(
        points_at(before.train, s, old) == points_at(now.train, s, new) for s in steps
    )
    if np.allclose(rate, new_rate, 1e-4, 0) and same_points:
        return
    fix = "Start the longer run in another --workdir, from this one's model if you like "
    fix += f"(--config.train.init_from={folder})."
    if now.optimizer.schedule != "cosine":
        used = [k for k in FRACTION_KEYS[now.optimizer.schedule != "staircase" :] if before[k]]
        flags = " ".join(f"--config.{label}={before[label] * old / new!r}" for label in used)
        fix = f"To keep the schedule's steps where they are, add {flags}"
    raise InputError(
        f"{folder} cannot go from {old} to {new} steps: its {now.optimizer.schedule} schedule is "
        f"laid out in fractions of the run, so its steps so far would have been different. {fix}"
    )


def _check_same(folder: Path, stored: Record, record: Record, examples: int) -> None:
    before, now = experiment(stored.config), experiment(record.config)
    changed = [label for label in {**before, **now} if before.get(label) != now.get(label)]
    resized = (
        examples and {*changed} & {*LENGTH_KEYS} and {*changed} <= {*LENGTH_KEYS, *FRACTION_KEYS}
    )
    found = [f"{k} is {before.get(k)} there and {now.get(k)} here" for k in changed if not resized]
    if not found and stored.data_fingerprint != record.data_fingerprint:
        found = ["it was trained on other data"]
    if not found and stored.start_fingerprint != record.start_fingerprint:
        found = ["it started from other weights"]
    if found:
        raise InputError(f"{folder} holds another experiment: {'; '.join(found)}. {ELSEWHERE}")
    if resized:
        _check_longer(folder, from_dict(stored.config), from_dict(record.config), examples)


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


def check_free(folder: Path) -> Record | None:
    """The folder's record, if it has one. A folder of the user's other files is refused."""
    with writing(folder):
        stored = read_record(folder)
        if not stored and folder.exists() and any(p.name[0] != "." for p in folder.iterdir()):
            raise InputError(f"{folder} holds files but is not a run folder. {ELSEWHERE}")
    return stored


@contextlib.contextmanager
def claim(folder: Path, record: Record, examples: int, allow_changed_code: bool) -> Iterator[None]:
    """Locks `folder` and records the experiment in it, unless it holds another."""
    with contextlib.ExitStack() as stack:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(filelock.FileLock(folder / ".lock").acquire(blocking=False))
            except filelock.Timeout as error:
                message = f"Another run is using {folder}. Stop it, or change --workdir."
                raise InputError(message) from error
            stored = check_free(folder)
            # A run that failed before its first checkpoint has nothing to lose.
            if stored and any(any(folder.rglob(name)) for name in ("checkpoints/[0-9]*", "model")):
                _check_same(folder, stored, record, examples)
                edited = [k for k, v in record.code.items() if stored.code.get(k) != v]
                if edited and not allow_changed_code:
                    raise InputError(
                        f"The code in {', '.join(edited)} has changed since the run in {folder} "
                        "began. Choose another --workdir, or pass --allow-changed-code to go on."
                    )
            if stored != record:
                (folder / "results.json").unlink(missing_ok=True)  # They would be out of date.
                content = {
                    "format_version": FORMAT_VERSION,
                    **record._asdict(),
                    "versions": {name: _version(name) for name in LIBRARIES},
                }
                write_json(folder / "config.json", content)
                note_written(folder / "config.json")
        yield
