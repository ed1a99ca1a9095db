"""Training a table's row, unless that is done already, and the small record that it leaves."""

import hashlib
import json
import math
import re
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from pcjax import InputError, load_config
from pcjax.config import flatten
from pcjax.tasks.evaluation import BLOCKS
from pcjax.training.metrics_log import read_rows
from pcjax.training.run_folder import differences, experiment
from reproduction.tables import MEAN_CLASS, MEAN_IOU, OVERALL, Row

CURVE_POINTS, SCORES_A_RUN = 30, 10

Record = dict[str, Any]


def digest(value: Any) -> str:
    """A short name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def flags(overrides: Mapping[str, Any]) -> list[str]:
    """Overrides as the command takes them."""
    return [f"--config.{key}={value}" for key, value in overrides.items()]


def processor() -> str:
    """The CPU's name, where Linux gives it."""
    info = Path("/proc/cpuinfo")
    found = info.exists() and re.search(r"model name\s*: (.*)", info.read_text("utf-8"))
    return found[1] if found else "unnamed CPU"


def budget_for(row: Row, asked: Mapping[str, str]) -> dict[str, str]:
    """Those of the user's overrides that change this row."""
    if clash := asked.keys() & {"seed", "data.dir", *row.overrides}:
        raise InputError(f"{min(clash)} is set by the table, or by --seeds or --data.")
    plain, changed = (
        dict(flatten(load_config(row.config, {**row.overrides, **more}))) for more in ({}, asked)
    )
    return {key: asked[key] for key in sorted(asked) if changed[key] != plain[key]}


def _finished(folder: Path, config: ConfigDict) -> bool:
    """Not if the recipe has changed since. Training then refuses the folder, and says why."""
    if not (folder / "results.json").exists():
        return False
    stored = json.loads((folder / "config.json").read_text("utf-8"))["config"]
    return not differences(stored, json.loads(config.to_json()))


def run(row: Row, budget: Mapping[str, str], data: Path | None, seed: int, workdir: Path) -> Record:
    """Trains or resumes in a process of its own, which sizes its devices for this batch."""
    overrides: dict[str, Any] = {**row.overrides, **budget, "seed": seed}
    if data:
        overrides["data.dir"] = str(data.resolve())
    config = load_config(row.config, overrides)
    folder = workdir / f"{row.config}-{digest(overrides)}"  # whichever table asks for it
    if _finished(folder, config):
        print(f"{row.label}, seed {seed}: finished before, in {folder}", file=sys.stderr)
    else:
        print(f"{row.label}, seed {seed}: training in {folder}", file=sys.stderr)
        overrides.setdefault("eval.every_epochs", math.ceil(config.train.epochs / SCORES_A_RUN))
        _train(f"--config={row.config}", f"--workdir={folder}", *flags(overrides))
    return {"config": row.config, "overrides": row.overrides, "budget": budget, **_facts(folder)}


def _train(*words: str) -> None:
    command = [sys.executable, "-m", "pcjax.main", *words]
    # In a session of its own it gets each signal once, from here. A second would stop its saving.
    with subprocess.Popen(command, stdout=sys.stderr, start_new_session=True) as child:
        previous = {
            number: signal.signal(number, lambda number, _: child.send_signal(number))
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        }
        status = child.wait()
    for number, handler in previous.items():
        signal.signal(number, handler)
    if status:
        raise SystemExit(status if status > 0 else 128 - status)


def _percent(scores: Mapping[str, Any]) -> dict[str, Any]:
    shares = {key: scores.get(key) for key in (OVERALL, MEAN_CLASS, MEAN_IOU, "retrieval_map")}
    shares.update({name: row["accuracy"] for name, row in scores["per_class"].items()})
    return {key: round(100 * share, 2) for key, share in shares.items() if share is not None}


def _facts(folder: Path) -> Record:
    """What the tables need of a finished run. No path is kept."""
    stored, results = (
        json.loads((folder / name).read_text("utf-8")) for name in ("config.json", "results.json")
    )
    settings, protocol, rows = experiment(stored["config"]), results["protocol"], read_rows(folder)
    training = [row for row in rows if row["split"] == "train"]
    steps = [0, *(row["step"] for row in training)]
    seconds = sum(
        (row["step"] - before) * settings["train.batch_size"] / row["clouds_per_second"]
        for row, before in zip(training, steps, strict=False)
    )
    size = math.ceil(len(training) / CURVE_POINTS)
    parts = [training[first : first + size] for first in range(0, len(training), size)]
    curves = {"train": {p[-1]["step"]: sum(r["accuracy"] for r in p) / len(p) for p in parts}}
    curves["test"] = {row["step"]: row[OVERALL] for row in rows if row["split"] == "test"}
    curves["test"][protocol["step"]] = results[OVERALL]
    blocks = results if protocol.get("points") == BLOCKS else results.get("block_level")
    return {
        "seed": settings.pop("seed"),
        "data": protocol["data"],
        "data_fingerprint": stored["data_fingerprint"],
        "hardware": f"{protocol['devices']} ({processor()})",
        "jax": stored["versions"]["jax"],
        "minutes": round(seconds / 60, 1),
        "scores": _percent(results),
        "block_scores": _percent(blocks) if blocks else {},
        "curves": {
            split: {str(step): round(100 * share, 1) for step, share in curve.items()}
            for split, curve in curves.items()
        },
        "settings": settings,
    }
