"""Labelling scene files: where each copy goes, and the report on it."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pcjax.errors import InputError
from pcjax.io import copies
from pcjax.io.cloud import Cloud
from pcjax.io.files import replacing
from pcjax.io.formats import READERS, WRITERS
from pcjax.io.outputs import Outputs
from pcjax.ops import metrics
from pcjax.tasks.model import Found, Row
from pcjax.tasks.segmentation.finished import Finished
from pcjax.tasks.segmentation.options import Options
from pcjax.tasks.segmentation.scans import Scan, labelled_scans, neighbors
from pcjax.tasks.segmentation.scoring import confusion_of, point_scores
from pcjax.tasks.segmentation.tiles import Labels

if TYPE_CHECKING:
    from pcjax.tasks.segmentation import Segmenter

DEFAULT_FOLDER = Path("predictions")
DRAWN_POINTS = 200_000  # of each part, at most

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


class Report:
    """Sums up a scene as its parts pass by on their way to the copy."""

    def __init__(self, model: "Segmenter", drawn: bool) -> None:
        self.model, self._counts = model, np.zeros(len(model.classes) + 1, int)
        self._confusions: list[np.ndarray] = []
        self._sample: list[np.ndarray] | None = [] if drawn else None

    def passing(self, parts: Iterable[tuple[Cloud, Labels]]) -> Iterator[copies.Part]:
        """The parts, with codes for their class numbers."""
        for cloud, (classes, confidence) in parts:
            codes = self.model.decode(cloud, classes)
            self._counts += np.bincount(classes + 1, minlength=len(self._counts))
            if cloud.labels is not None and cloud.has_labels:
                truth = self.model.codes.encode(cloud.labels)
                self._confusions.append(confusion_of(self.model.classes, truth, classes))
            if self._sample is not None:
                self._keep_some(cloud, codes, np.flatnonzero(classes >= 0))
            yield cloud, codes, confidence

    def _keep_some(self, cloud: Cloud, codes: np.ndarray, seen: np.ndarray) -> None:
        assert self._sample is not None
        count = min(len(seen), DRAWN_POINTS // (1 + len(self._sample) // 8))
        some = np.random.default_rng(0).choice(seen, count, replace=False)
        colors = cloud.field("colors")[some] if cloud.has("colors") else np.zeros((count, 3))
        truth = np.full(count, -1) if cloud.labels is None else cloud.labels[some]
        self._sample.append(np.column_stack([cloud.points[some], colors, truth, codes[some]]))

    def sample(self) -> tuple[Cloud, np.ndarray]:
        """Some points of every part, and their predicted codes."""
        table = np.concatenate(self._sample or [])
        truth, codes = table[:, 6:].T.astype(int)
        return Cloud(table[:, :3], {"colors": table[:, 3:6]}, truth), codes

    def row(self) -> Row:
        """The counts, and the scores if the scene has labels of its own."""
        unseen, *counts = self._counts.tolist()
        row: Row = {"points": unseen + sum(counts), "non_finite": unseen}
        row["classes"] = dict(zip(self.model.classes, counts, strict=True))
        if np.any(self._confusions):
            row |= metrics.summary(point_scores(self.model.classes, self._confusions))
        return row


def _write(model: "Segmenter", scan: Scan, outputs: Outputs, picture: bool) -> Row:
    report = Report(model, picture)
    with outputs.writing(scan.target):
        parts = report.passing(zip(scan.parts, scan.labels, strict=True))
        fields = copies.write_copy(parts, scan.path, scan.target, scan.classification)
    for usual, name in fields.items():
        if name != usual:
            log.info("%s has its own %s, so the new one is named %s", scan.path, usual, name)
    if picture:
        from pcjax.plots.scenes import scene_figure

        with outputs.writing(image := Path(f"{scan.target}.png")), replacing(image) as scratch:
            scene_figure(model, *report.sample(), scan.path.name, scan.up).savefig(scratch, dpi=100)
    return {"path": str(scan.path), "output": str(scan.target), "fields": fields, **report.row()}


def predict_files(
    model: "Segmenter",
    found: Found,
    outputs: Outputs,
    output: Path = DEFAULT_FOLDER,
    up: str | None = None,
    columns: str | None = None,
    scale: float | None = None,
    overlap: int = Options.overlap,
    smoothing: bool = Options.smoothing,
    cluster: str | None = None,
    classification: bool = False,
    picture: bool = False,
) -> Iterator[Row | InputError]:
    """Writes a copy of each file with a prediction and a confidence for each point."""
    options = Options(up, scale, overlap, smoothing, cluster, progress=True)
    model.check_options(options)
    targets = plan(found, output)
    for target in targets:
        for suffix in ("", ".png")[: 1 + picture]:
            outputs.check(Path(f"{target}{suffix}"))
    paths = [path for path, _ in found]
    scans = [
        Scan(path, target, columns, classification)
        for path, target in zip(paths, targets, strict=True)
    ]
    near = neighbors(model, paths, options)
    job = dataclasses.replace(options, cluster=None), columns, classification, picture
    finished = Finished(
        model, job, targets, [[paths[n], *(paths[m] for m in near[n])] for n in range(len(paths))]
    )
    if finished.rows:
        log.info("An earlier run finished %d of the %d files", len(finished.rows), len(scans))
    yield from finished.rows.values()
    wanted = [number for number in range(len(scans)) if number not in finished.rows]
    for number, scan in zip(
        wanted, labelled_scans(model, scans, wanted, near, options), strict=True
    ):
        try:
            if isinstance(scan, InputError):
                raise scan
            finished.add(number, row := _write(model, scan, outputs, picture))
            yield row
        except InputError as error:
            yield error
    finished.forget()


def describe(model: "Segmenter", row: Row) -> str:
    """Where the copy went, its largest classes, and its scores if the input had labels."""
    ranked = sorted(row["classes"].items(), key=lambda item: -item[1])
    shares = ", ".join(f"{name} {count / row['points']:.1%}" for name, count in ranked[:5] if count)
    line = f"{row['path']} -> {row['output']}: {row['points']} points ({shares})"
    brief = metrics.in_words(row)
    return f"{line}\n  against its own labels: {brief}" if brief else line
