"""Finished runs, grouped by setting: means, 95% intervals, and differences paired by seed."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import special

from pcjax.config.schema import flatten
from pcjax.errors import InputError
from pcjax.ops import metrics
from pcjax.training import run_folder
from pcjax.training.metrics_log import read_rows

SCORES = (*metrics.SUMMARY, "class_mean_iou", "retrieval_map", "validation_accuracy")

log = logging.getLogger(__name__)


class Finished(NamedTuple):
    """One run."""

    folder: Path
    seed: int
    setting: dict[str, object]  # all that decides its scores, but for the seed
    fingerprint: str | None  # of its data
    results: metrics.Scores


def _read(folder: Path) -> Finished | None:
    if (record := run_folder.read_record(folder)) is None:
        return None
    try:
        results = json.loads((folder / "results.json").read_text("utf-8"))
    except FileNotFoundError:
        log.warning("%s is not finished, and is left out.", folder)
        return None
    except ValueError as error:
        raise InputError(f"{folder}/results.json is damaged. Repeat the run's command.") from error
    setting, values = run_folder.experiment(record.config), dict(flatten(record.config))
    setting |= {label: values[label] for label in ("data.dir", "train.init_from", "eval.votes")}
    setting |= {f"code of {module}": digest for module, digest in record.code.items()}
    del setting["seed"]
    for row in read_rows(folder):
        if row["split"] == "validation" and row["step"] == results["protocol"].get("step"):
            results["validation_accuracy"] = row["overall_accuracy"]
    return Finished(folder, record.config["seed"], setting, record.data_fingerprint, results)


def _run_folders(path: Path) -> list[Path]:
    if any((path / name).is_file() for name in ("results.json", "metrics.jsonl")):
        return [path]
    return [
        run for inner in sorted(path.iterdir()) if inner.is_dir() for run in _run_folders(inner)
    ]


def gather(paths: Sequence[Path]) -> list[list[Finished]]:
    """The runs at or below these paths, in a list for each setting."""
    settings: dict[str, dict[int, Finished]] = {}
    for path in paths:
        if not path.is_dir() or not (found := list(filter(None, map(_read, _run_folders(path))))):
            raise InputError(f"{path} holds no finished run.")
        for run in found:
            seeds = settings.setdefault(json.dumps(run.setting, sort_keys=True), {})
            if not (first := seeds.setdefault(run.seed, run)).folder.samefile(run.folder):
                log.warning(
                    "%s has the setting and seed of %s, and is left out.", run.folder, first.folder
                )
    return [list(seeds.values()) for seeds in settings.values()]


def mean_and_interval(values: Sequence[float]) -> tuple[float, float | None]:
    """The mean, and half the width of its 95% interval by Student's t. One value has none."""
    if (count := len(values)) < 2:
        return float(values[0]), None
    spread = np.std(values, ddof=1) / count**0.5
    return float(np.mean(values)), float(special.stdtrit(count - 1, 0.975) * spread)


def table(settings: Sequence[Sequence[Finished]]) -> list[metrics.Scores]:
    """A row for each setting. Differences are from the first, over seeds that had the same data."""
    labels = dict.fromkeys(label for runs in settings for label in runs[0].setting)
    values = {k: [runs[0].setting[k] for runs in settings if k in runs[0].setting] for k in labels}
    varied = [k for k in labels if any(value != values[k][0] for value in values[k])]
    varied += [
        k
        for k in labels
        if ".extra." in k and k.endswith(".name") and len(values[k]) < len(settings)
    ]
    base, rows = {run.seed: run for run in settings[0]}, []
    for runs in settings:
        setting = {label: runs[0].setting[label] for label in varied if label in runs[0].setting}
        row: metrics.Scores = {
            "setting": setting,
            "seeds": [run.seed for run in runs],
            "interval": {},
            "difference": {},
        }
        pairs = [
            (run, base[run.seed]) for run in runs if run.seed in base and runs is not settings[0]
        ]
        pairs = [(run, other) for run, other in pairs if run.fingerprint == other.fingerprint]
        for name in SCORES:
            if any(run.results.get(name) is None for run in runs):
                continue
            row[name], row["interval"][name] = mean_and_interval(
                [run.results[name] for run in runs]
            )
            if gains := [
                a.results[name] - b.results[name]
                for a, b in pairs
                if b.results.get(name) is not None
            ]:
                mean, interval = mean_and_interval(gains)
                row["difference"][name] = {"mean": mean, "interval": interval, "pairs": len(gains)}
        rows.append(
            {
                **row,
                "protocol": runs[0].results["protocol"],
                "runs": [str(run.folder) for run in runs],
            }
        )
    return rows


def curves(runs: Sequence[Finished]) -> dict[str, dict[int, float]]:
    """For each split that was logged, the mean accuracy over these runs at each step."""
    found: dict[str, dict[int, list[float]]] = {}
    for row in (row for run in runs for row in read_rows(run.folder)):
        accuracy = row["accuracy" if row["split"] == "train" else "overall_accuracy"]
        found.setdefault(row["split"], {}).setdefault(row["step"], []).append(accuracy)
    return {
        split: {step: float(np.mean(v)) for step, v in sorted(steps.items())}
        for split, steps in found.items()
    }
