"""Labelling scene files: where each copy goes, and the report on it."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pcjax.errors import InputError
from pcjax.io import copies
from pcjax.io.files import replacing
from pcjax.io.formats import READERS, WRITERS, naming, read
from pcjax.io.outputs import Outputs
from pcjax.ops import metrics
from pcjax.tasks.model import Found, Row
from pcjax.tasks.segmentation.labelling import Options, label_scene
from pcjax.tasks.segmentation.scoring import point_scores

if TYPE_CHECKING:
    from pcjax.tasks.segmentation import Segmenter

DEFAULT_FOLDER = Path("predictions")

log = logging.getLogger(__name__)


def plan(found: Found, output: Path) -> list[Path]:
    """The path of each copy. `output` is a file if it has a point cloud's suffix, else a folder."""
    if (suffix := output.suffix.lower()) in READERS and not output.is_dir():
        if len(found) > 1:
            raise InputError(f"--output must be a folder for {len(found)} files, not {output}.")
        if suffix not in (*WRITERS, Path(copies.copy_name(found[0][0])).suffix.lower()):
            raise InputError(f"--output is {output}, but pcjax writes {', '.join(WRITERS)}.")
        return [output]
    taken: dict[str, Path] = {}
    targets = []
    for file, under in found:
        below = file.parent.relative_to(under) if under.is_dir() else Path()
        targets.append(target := output / below / copies.copy_name(file))
        # Some file systems ignore the case of a name.
        if (other := taken.setdefault(str(target.resolve()).casefold(), file)) is not file:
            raise InputError(f"The copies of {other} and {file} would both be {target}.")
    return targets


def _report(model: "Segmenter", classes: np.ndarray, labels: np.ndarray | None) -> Row:
    counts = np.bincount(classes + 1, minlength=len(model.classes) + 1).tolist()
    report: Row = {"points": len(classes), "non_finite": counts[0]}
    report["classes"] = dict(zip(model.classes, counts[1:], strict=True))
    if labels is not None and (truth := model.codes.encode(labels))[classes >= 0].max() >= 0:
        return report | metrics.summary(point_scores(model.classes, [(truth, classes)]))
    return report


def predict_files(
    model: "Segmenter",
    found: Found,
    outputs: Outputs,
    output: Path = DEFAULT_FOLDER,
    up: str | None = None,
    columns: str | None = None,
    scale: float = Options.scale,
    overlap: int = Options.overlap,
    smoothing: bool = Options.smoothing,
    classification: bool = False,
    picture: bool = False,
) -> Iterator[Row | InputError]:
    """Writes a copy of each file with a prediction and a confidence for each point."""
    options = Options(model.up_axis(up), scale, overlap, smoothing, progress=True)
    targets = plan(found, output)
    for target in targets:
        for suffix in ("", ".png")[: 1 + picture]:
            outputs.check(Path(f"{target}{suffix}"))

    def label(path: Path, target: Path) -> Row:
        cloud = read(path, columns)
        with naming(path):
            copies.check_copy(cloud, path, target, model.codes.known, classification)
            classes, confidence = label_scene(model.forward, cloud, options)
        labels = model.codes.decode(classes)
        with outputs.writing(target):
            fields = copies.write_copy(cloud, path, target, labels, confidence, classification)
        for usual, name in fields.items():
            if name != usual:
                log.info("%s has its own %s, so the new one is named %s", path, usual, name)
        if picture:
            from pcjax.plots.scenes import scene_figure

            with outputs.writing(image := Path(f"{target}.png")), replacing(image) as scratch:
                scene_figure(model, cloud, labels, path.name, options.up).savefig(scratch, dpi=100)
        report = _report(model, classes, cloud.labels if cloud.has_labels else None)
        return {"path": str(path), "output": str(target), "fields": fields, **report}

    for (path, _), target in zip(found, targets, strict=True):
        try:
            yield label(path, target)
        except InputError as error:
            yield error


def describe(model: "Segmenter", row: Row) -> str:
    """Where the copy went, its largest classes, and its scores if the input had labels."""
    ranked = sorted(row["classes"].items(), key=lambda item: -item[1])
    shares = ", ".join(f"{name} {count / row['points']:.1%}" for name, count in ranked[:5] if count)
    line = f"{row['path']} -> {row['output']}: {row['points']} points ({shares})"
    brief = metrics.in_words(row)
    return f"{line}\n  against its own labels: {brief}" if brief else line
