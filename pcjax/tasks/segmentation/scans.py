"""The files of one labelling job: how each is read, and which lend each other their borders."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pcjax.errors import InputError
from pcjax.geometry.buckets import HALO, SIDE
from pcjax.geometry.frames import UNITS
from pcjax.io import copies
from pcjax.io.cloud import Cloud
from pcjax.io.formats import naming, read
from pcjax.io.las_parts import LasParts, can_stream, footprint, is_las
from pcjax.tasks.segmentation.options import Options
from pcjax.tasks.segmentation.streaming import SortedScene, label_scenes
from pcjax.tasks.segmentation.tiles import Labels

if TYPE_CHECKING:
    from pcjax.tasks.segmentation import Segmenter

DEEPEST_OVERLAP = 0.1  # of a tile's side. Files that share more are no tiles of one survey.


@dataclasses.dataclass(frozen=True)
class Scan:
    """A file and its copy. Once it is labelled, it has its parts and their labels."""

    path: Path
    target: Path
    columns: str | None
    classification: bool
    up: str = "z"
    parts: Iterable[Cloud] = ()
    labels: Iterable[Labels] = ()

    def opened(self, in_parts: bool) -> "Scan":
        """With its parts. Only a LAS file with a LAS copy has several."""
        streams = in_parts and can_stream(self.path, self.target)
        parts = LasParts(self.path) if streams else [read(self.path, self.columns)]
        return dataclasses.replace(self, parts=parts)

    def checked(self, codes: Sequence[int]) -> Iterator[Cloud]:
        """The parts, unless the first shows that the copy could not be written."""
        for number, cloud in enumerate(self.parts):
            if not number:
                copies.check_copy(cloud, self.path, self.target, codes, self.classification)
            yield cloud


def neighbors(model: "Segmenter", paths: Sequence[Path], options: Options) -> list[list[int]]:
    """For each file, the LAS files of its folder that lie beside it."""
    settings = model.preprocessing
    if not (settings.proportions and settings.blocks and len(paths) > 1):
        return [[] for _ in paths]
    halo = HALO * SIDE * settings.blocks.spacing / (options.scale or UNITS["feet"])
    boxes = np.array([footprint(path) if is_las(path) else [np.nan] * 4 for path in paths])
    folders = np.unique([str(path.resolve().parent) for path in paths], return_inverse=True)[1]
    low, high, found = boxes[:, :2], boxes[:, 2:], []
    narrowest = (high - low).min(1)
    for n in range(len(paths)):
        depth = (np.minimum(high, high[n]) - np.maximum(low, low[n])).min(1)
        beside = (depth > -halo) & (depth < DEEPEST_OVERLAP * np.minimum(narrowest, narrowest[n]))
        found.append(np.flatnonzero(beside & (folders == folders[n])).tolist())
    return found


def _in_blocks(model: "Segmenter", scan: Scan, options: Options) -> Scan | InputError:
    try:
        scan = scan.opened(in_parts=False)
        with naming(scan.path):
            labels = [model.label(cloud, options) for cloud in scan.checked(model.codes.known)]
    except InputError as error:
        return error
    return dataclasses.replace(scan, labels=labels, up=model.up_axis(options.up))


def labelled_scans(
    model: "Segmenter",
    scans: Sequence[Scan],
    wanted: Sequence[int],
    near: Sequence[Sequence[int]],
    options: Options,
) -> Iterator[Scan | InputError]:
    """Each wanted scan with its labels, or its error. A file is read once, however many need it."""
    if (labeller := model.labeller) is None:
        yield from (_in_blocks(model, scans[number], options) for number in wanted)
        return
    last_use = {other: number for number in wanted for other in (number, *near[number])}
    kept: dict[int, SortedScene | InputError] = {}
    opened: dict[int, Scan] = {}

    def sorted_scene(number: int) -> SortedScene | InputError:
        if number not in kept:
            try:
                scan = scans[number].opened(in_parts=True)
                with naming(scan.path):
                    parts = scan.checked(model.codes.known)
                    kept[number] = SortedScene(labeller, parts, options, str(scan.path))
                if number in waiting:
                    opened[number] = scan
            except InputError as error:
                kept[number] = error
        return kept[number]

    def scenes() -> Iterator[SortedScene | InputError]:
        for number in wanted:
            if isinstance(scene := sorted_scene(number), SortedScene):
                others = map(sorted_scene, near[number])
                scene.neighbors = [other for other in others if isinstance(other, SortedScene)]
            for other in [other for other in kept if last_use[other] == number]:
                del kept[other]
            yield scene

    waiting = set(wanted)
    with contextlib.closing(label_scenes(labeller, scenes(), options)) as labelled:
        for number, scene in zip(wanted, labelled, strict=True):
            if isinstance(scene, InputError):
                yield scene
            elif scan := opened.pop(number):
                assert scene.frame is not None
                done = dataclasses.replace(scan, labels=scene.labels(), up=scene.frame.up)
                yield InputError(f"{scan.path}: {scene.error}") if scene.error else done
