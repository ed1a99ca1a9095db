"""Keeping the points that are learnt from out of the held-out scenes, in any format."""

import functools
import json
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pcjax.datasets.prepared import prepared_folder
from pcjax.datasets.scenes.survey import SceneFile, part_of, read_labelled, survey
from pcjax.errors import InputError
from pcjax.geometry.matching import LEAST_POINTS, Finder, Sketch, boxes_meet
from pcjax.io.cloud import Cloud
from pcjax.io.files import write_json

type Box = list[list[float]]  # the low and the high corner
type Sketched = Sequence[tuple[SceneFile, Sketch]]

MOST_SHARED = 0.5  # A held-out scene that would lose more than this is a copy, not a neighbour.

log = logging.getLogger(__name__)


def _shared_box(finder: Finder, own: Sketch, other: Sketch) -> Box | None:
    if finder.is_moved_copy(other):
        return [[-np.inf] * 3, [np.inf] * 3]
    found = finder.shared(other)
    if len(found) < min(LEAST_POINTS, len(other.probes)):
        return None
    # The probes are a sample, so the shared part reaches a little beyond them.
    margin, slack = 8 / len(found) * np.ptp(found, axis=0), own.step + other.step
    low = np.max([found.min(0) - margin, own.low, other.low], 0) - slack
    high = np.min([found.max(0) + margin, own.high, other.high], 0) + slack
    return [low.tolist(), high.tolist()]


def _shared_boxes(file: SceneFile, own: Sketch, others: Sketched) -> dict[int, Box]:
    """Where each of the other scenes has points of this one. It is read only if any may."""
    near = {
        place: pair
        for place, pair in enumerate(others)
        if boxes_meet(own, pair[1]) or own.positions == pair[1].positions
    }
    if not near:
        return {}

    def write(folder: Path) -> None:
        cloud = read_labelled(file)
        finder = Finder(cloud.points[cloud.usable()], own)
        write_json(folder / "boxes.json", [_shared_box(finder, own, s) for _, s in near.values()])

    files = [file, *(other for other, _ in near.values())]
    paths, variants = [path for f in files for path in f.paths], [f.variant for f in files]
    folder = prepared_folder(paths, ["shared", variants], write)
    boxes = json.loads((folder / "boxes.json").read_text("utf-8"))
    return {place: box for place, box in zip(near, boxes, strict=True) if box}


def _within(points: np.ndarray, boxes: Sequence[Box], up: str) -> np.ndarray:
    """Over the boxes' footprints, at any height."""
    level = [0, 2 if up == "y" else 1]
    points, inside = points[:, level], np.zeros(len(points), bool)
    for low, high in np.array(boxes)[..., level]:
        inside |= ((points >= low) & (points <= high)).all(1)
    return inside


def _outside(file: SceneFile, boxes: Sequence[Box], up: str) -> Cloud:
    cloud = read_labelled(file)
    return part_of(cloud, np.flatnonzero(cloud.usable() & ~_within(cloud.points, boxes, up)))


def without_learnt_points(
    held: Sequence[SceneFile], learnt: Sequence[SceneFile], up: str
) -> list[SceneFile]:
    """The held-out scenes, cut back where they overlap learnt ones. A copy is refused."""
    if not held:
        return []
    ours, theirs = ([(f, survey(f, up).sketch) for f in files] for files in (held, learnt))
    # Either scene may be a thinning of the other, so each is searched for the other's probes.
    backwards = [_shared_boxes(*pair, ours) for pair in theirs]
    kept = []
    for place, (file, sketch) in enumerate(ours):
        shared = [(twin, boxes[place]) for twin, boxes in enumerate(backwards) if place in boxes]
        shared += _shared_boxes(file, sketch, theirs).items()
        # Two regions of one file share no point, and only touch.
        shared = [(twin, box) for twin, box in shared if learnt[twin].paths != file.paths]
        if shared:
            boxes, twin = [box for _, box in shared], learnt[shared[0][0]].paths[0]
            if (share := _within(sketch.probes, boxes, up).mean()) > MOST_SHARED:
                raise InputError(
                    f"{file.paths[0]} is held out, but has the same points as {twin}, which is "
                    "learnt from. Remove one of them."
                )
            log.warning(
                "%s overlaps %s, so %.1f%% of it is not scored.", file.paths[0], twin, 100 * share
            )
            read = functools.partial(_outside, file, boxes, up)
            file = file._replace(read=read, variant=[file.variant, boxes])
        kept.append(file)
    return kept
