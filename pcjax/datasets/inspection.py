"""What a file or a data folder holds, and what would go wrong in training on it."""

import collections
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tqdm.auto

from pcjax.datasets import folder
from pcjax.datasets.loading import load_dataset, recognize
from pcjax.datasets.scenes import folder as scene_folder
from pcjax.datasets.scenes.scene_dataset import ignored_codes
from pcjax.datasets.scenes.survey import survey
from pcjax.datasets.splits import SPLITS
from pcjax.errors import InputError
from pcjax.geometry import sampling
from pcjax.geometry.features import OPTIONAL_FIELDS
from pcjax.io.cloud import Cloud
from pcjax.io.columns import UNNAMED
from pcjax.io.formats import CLASS_NAMES, find_files, naming, read

type Report = dict[str, Any]  # as JSON holds it

FEW_EXAMPLES, IMBALANCE, UNIT_JUMP = 10, 10, 50
FIRST_USER_CODE = 64  # in LAS


def inspect(path: Path, columns: str | None = None) -> Report:
    """A report. Its `errors` would stop training, and its `warnings` may spoil it."""
    report: Report = {"path": str(path), "errors": [], "warnings": []}
    try:
        if not path.is_dir():
            _describe_file(report, path, read(path, columns))
        elif (name := recognize(path)) == "folder":
            describe = _describe_scenes if _holds_scenes(path) else _describe_folder
            describe(report, path, columns)
        else:
            _describe_benchmark(report, path, name)
    except InputError as error:
        report["errors"].append(str(error))
    return report


def _describe_file(report: Report, path: Path, cloud: Cloud) -> None:
    finite = cloud.points[cloud.usable()]
    report["points"] = len(cloud.points)
    report["faces"] = 0 if cloud.faces is None else len(cloud.faces)
    report["non_finite"] = len(cloud.points) - len(finite)
    report["fields"] = list(filter(cloud.has, cloud.fields))
    if len(finite):
        report["low"], report["high"] = finite.min(0).tolist(), finite.max(0).tolist()
    if cloud.labels is not None:
        codes, counts = np.unique(cloud.labels, return_counts=True)
        report["labels"] = dict(zip(map(str, codes), counts.tolist(), strict=True))
    if any(name.startswith(UNNAMED) for name in cloud.fields):
        report["warnings"].append("Columns with no name are not used unless --columns names them.")
    with naming(path):
        report["strays"] = sampling.sample(cloud, 256, ()).strays


def _describe_benchmark(report: Report, root: Path, name: str) -> None:
    dataset = load_dataset({"name": name, "dir": str(root), "num_points": 256}, 0)
    splits = dataset.splits
    chunks = (labels for split in splits.values() for labels in split.label_chunks())
    counts = np.sum([np.bincount(x[x >= 0], minlength=len(dataset.classes)) for x in chunks], 0)
    counts = counts.tolist()
    report["layout"] = dataset.description
    report["classes"] = dict(zip(dataset.classes, counts, strict=True))
    report["splits"] = {name: len(split) for name, split in splits.items()}


def _holds_scenes(root: Path) -> bool:
    """Objects lie in class folders. Scenes lie in the folder itself, or in its split folders."""
    parents = {path.parent.relative_to(root).parts for path in find_files(root)}
    flat = all(len(parts) < 2 and {p.lower() for p in parts} <= {*SPLITS} for parts in parents)
    return bool(parents) and (flat or (root / CLASS_NAMES).is_file())


def _describe_scenes(report: Report, root: Path, columns: str | None) -> None:
    listing = scene_folder.list_scenes(root, "z", columns or "")
    splits = {"train": listing.train, "validation": listing.validation, "test": listing.test}
    report["layout"] = "labelled scenes"
    report["splits"] = {name: len(files) for name, files in splits.items() if files}
    counts: dict[str, collections.Counter[int]] = {name: collections.Counter() for name in splits}
    surveys = []
    for name, file in ((name, file) for name, files in splits.items() for file in files):
        try:
            surveys.append(survey(file, listing.up))
            counts[name].update(surveys[-1].counts)
        except InputError as error:
            report["errors"].append(str(error))
    if not surveys:
        return
    totals = sorted(sum(counts.values(), collections.Counter()).items())
    report["classes"] = {listing.names.get(code, str(code)): count for code, count in totals}
    everything, ignored = sum(count for _, count in totals), ignored_codes(None, surveys)
    report["shares"] = {str(code): round(count / everything, 4) for code, count in totals}
    report["ignored"] = [code for code, _ in totals if code in ignored]
    if any(facts.las_classes for facts in surveys):
        report["warnings"] += _leftovers(report["shares"], ignored)
    report["points"] = _spread(sum(facts.counts.values()) for facts in surveys)
    report["block_size"] = _spread(float(f"{facts.block_size:.2g}") for facts in surveys)
    report["non_finite"] = sum(facts.non_finite for facts in surveys)
    report["fields"] = [n for n in surveys[0].fields if all(n in facts.fields for facts in surveys)]
    if unseen := [str(code) for code, _ in totals if code not in {*counts["train"], *ignored}]:
        report["warnings"].append(f"No training scene has the label {', '.join(unseen)}.")


def _leftovers(shares: dict[str, float], ignored: tuple[int, ...]) -> list[str]:
    """In LAS, 1 is a real class in some surveys, and in others what no rule could place."""
    if not (codes := [code for code in shares if code == "1" or int(code) >= FIRST_USER_CODE]):
        return []
    found = ", ".join(f"{code} ({shares[code]:.1%})" for code in codes)
    flag = ",".join([*(str(code) for code in ignored if code >= 0), *codes])
    return [
        f"These codes are learnt as classes: {found}. If they are only leftovers, train with "
        f"--config.data.ignore={flag}"
    ]


def _spread(values: Iterable[float]) -> dict[str, float]:
    quantiles = np.quantile(list(values), (0, 0.5, 1), method="nearest").tolist()
    return dict(zip(("min", "median", "max"), quantiles, strict=True))


def _describe_folder(report: Report, root: Path, columns: str | None) -> None:
    listing, files, twins = folder.list_files(root, "z"), {}, collections.defaultdict(list)
    classes = collections.Counter(example.label for example in listing.examples)
    report["layout"] = "class folders"
    report["classes"] = dict(sorted(classes.items()))
    report["splits"] = dict(collections.Counter(e.split or "unassigned" for e in listing.examples))
    report["errors"] += listing.problems()
    for example in tqdm.auto.tqdm(listing.examples, "Reading", unit="file", disable=None):
        file: Report = {"warnings": report["warnings"]}
        try:
            cloud = read(example.path, columns)
            _describe_file(file, example.path, cloud)
        except InputError as error:
            report["errors"].append(str(error))
            continue
        files[example] = file
        twins[hashlib.sha256(cloud.points.tobytes()).digest()].append(str(example.path))
    if not files:
        return

    extents = {e: float(np.subtract(f["high"], f["low"]).max()) for e, f in files.items()}
    fields = collections.Counter(name for file in files.values() for name in file["fields"])
    report["points"] = _spread(file["points"] for file in files.values())
    report["extent"] = _spread(extents.values())
    report["non_finite"] = sum(file["non_finite"] for file in files.values())
    report["strays"] = sum(file["strays"] for file in files.values())
    report["fields"] = [name for name, count in fields.items() if count == len(files)]

    warnings = list(dict.fromkeys(report["warnings"]))
    for name, count in fields.items():
        if name in OPTIONAL_FIELDS and count < len(files):
            warnings.append(f"Only {count} of {len(files)} files have {name}, so it is not used.")
    for name, count in classes.items():
        if 1 < count < max(FEW_EXAMPLES, max(classes.values()) / IMBALANCE):
            warnings.append(f"The class {name} has only {count} files.")
        own = {e.path: extent for e, extent in extents.items() if e.label == name}
        typical = np.median(list(own.values()) or [1])
        if odd := [p for p, size in own.items() if not 1 / UNIT_JUMP < size / typical < UNIT_JUMP]:
            warnings.append(
                f"{len(odd)} of the {name} files, such as {odd[0]}, are over {UNIT_JUMP} times "
                "larger or smaller than the rest. Are they in another unit?"
            )
    for paths in twins.values():
        if len(paths) > 1:
            warnings.append(f"These files have the same points: {', '.join(paths)}")
    report["warnings"] = warnings
