"""Labelling scene files: where each copy goes, and what it gains."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pcjax.errors import InputError
from pcjax.io.cloud import Cloud
from pcjax.io.columns import to_columns
from pcjax.io.formats import READERS, WRITERS, naming, read, write
from pcjax.tasks import evaluation
from pcjax.tasks import labelling as scenes
from pcjax.tasks.model import Model

DEFAULT_FOLDER = Path("predictions")
LAS = (".las", ".laz")
NUMBERS_ONLY = (*LAS, ".ply", ".pcd")


def plan(inputs: Sequence[tuple[Path, Path]], output: Path | None) -> list[Path]:
    """The copy's path for each (file, the path that it was found under).

    `output` is a file if it has a point cloud's suffix, and else a folder. In a folder, each copy
    keeps its name, and its format if that can be written.
    """
    output = output or DEFAULT_FOLDER
    if output.suffix.lower() in READERS and not output.is_dir():
        if output.suffix.lower() not in WRITERS:
            raise InputError(f"--output is {output}, but pcjax writes {', '.join(WRITERS)}.")
        if len(inputs) > 1:
            raise InputError(f"--output must be a folder for {len(inputs)} files, not {output}.")
        targets = [output]
    else:
        names = (
            file.relative_to(under if under.is_dir() else under.parent) for file, under in inputs
        )
        targets = [output / (n if n.suffix.lower() in WRITERS else f"{n}.ply") for n in names]
    taken = {file.resolve(): f"the input {file}" for file, _ in inputs}
    for target, (file, _) in zip(targets, inputs, strict=True):
        if clash := taken.get(target.resolve()):
            raise InputError(f"The copy of {file} would replace {clash}. Choose another --output.")
        taken[target.resolve()] = f"the copy of {file}"
    return targets


def _check_format(model: Any, cloud: Cloud, target: Path, classification: bool) -> None:
    """Says before the work, and not after it, that the copy could not be written."""
    is_las = target.suffix.lower() in LAS
    if classification and not is_las:
        raise InputError(f"--classification is for LAS and LAZ, but the output is {target}.")
    if classification:
        from pcjax.io.las import check_classification

        check_classification(cloud, model.codes.known)
    if target.suffix.lower() in NUMBERS_ONLY and cloud.las is None:
        to_columns(cloud.select(np.arange(1)))
    if is_las and not np.isfinite(cloud.points).all():
        raise InputError("it has NaN points, which LAS cannot hold. Choose a .ply or .pcd output.")


def label_file(
    model: Model,
    path: Path,
    target: Path,
    options: scenes.Options,
    columns: str | None = None,
    classification: bool = False,
) -> tuple[dict[str, Any], Cloud]:
    """Writes a copy with `prediction` and `confidence`. Returns a report, and that copy."""
    assert model.codes is not None
    cloud = read(path, columns)
    with naming(path):
        _check_format(model, cloud, target, classification)
        classes, confidence = scenes.label_scene(model.forward, cloud, options)
    cloud.fields.update(prediction=model.codes.decode(classes), confidence=confidence)
    if classification:
        cloud.fields["classification"] = cloud.fields["prediction"]
    target.parent.mkdir(parents=True, exist_ok=True)
    write(target, cloud)

    counts = np.bincount(classes + 1, minlength=len(model.classes) + 1).tolist()
    report = {"path": str(path), "output": str(target), "points": len(classes)}
    report.update(non_finite=counts[0], classes=dict(zip(model.classes, counts[1:], strict=True)))
    if cloud.has_labels and (truth := model.codes.encode(cloud.labels))[classes >= 0].max() >= 0:
        report.update(
            evaluation.summary(evaluation.point_scores(model.classes, [(truth, classes)]))
        )
    return report, cloud
