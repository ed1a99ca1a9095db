"""Scoring a segmenter on whole scenes or on blocks, and finding those in a folder."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pcjax.datasets.batch import Source
from pcjax.datasets.loading import load_dataset, recognize
from pcjax.datasets.scenes import folder, s3dis
from pcjax.datasets.scenes.block_source import BlockSource
from pcjax.datasets.scenes.crop_source import CropSource
from pcjax.datasets.scenes.survey import SceneFile, read_labelled
from pcjax.errors import InputError
from pcjax.io.formats import naming
from pcjax.ops import metrics
from pcjax.tasks.segmentation.options import Options

if TYPE_CHECKING:
    from pcjax.tasks.segmentation import Segmenter

type Split = Source | BlockSource | CropSource | Sequence[SceneFile]

UNSEEN = "(not in training)"  # the class of all label codes that the model cannot give


def confusion_of(classes: Sequence[str], truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """From class numbers, with a last row for `UNSEEN`. A point with -1 is not counted."""
    counted = (truth >= 0) & (predicted >= 0)
    return metrics.confusion_matrix(truth[counted], predicted[counted], len(classes) + 1)


def point_scores(classes: Sequence[str], parts: Iterable[np.ndarray]) -> metrics.Scores:
    """From the `confusion_of` each part of the data."""
    confusion = sum(parts, np.zeros((len(classes) + 1,) * 2, np.int64))
    if not confusion.any():
        raise InputError("There is no point to score: every label is ignored.")
    if confusion[-1].any():
        return metrics.segmentation_scores(confusion, [*classes, UNSEEN])
    return metrics.segmentation_scores(confusion[:-1, :-1], classes)


def block_scores(model: "Segmenter", source: Source | BlockSource) -> metrics.Scores:
    """On the sampled points of each block."""
    outputs = model.forward.over(source)
    parts = (confusion_of(model.classes, b.labels, out.logits.argmax(-1)) for b, out in outputs)
    return point_scores(model.classes, parts)


def scene_scores(
    model: "Segmenter", files: Sequence[SceneFile], options: Options
) -> metrics.Scores:
    """On all points of each scene, labelled as in prediction."""

    def labelled(file: SceneFile) -> np.ndarray:
        cloud = read_labelled(file)
        assert cloud.labels is not None
        with naming(file.paths[0]):
            found = model.label(cloud, options).classes
        return confusion_of(model.classes, model.codes.encode(cloud.labels), found)

    return point_scores(model.classes, map(labelled, files))


def find(model: "Segmenter", root: Path, up: str, columns: str, area: int) -> tuple[Split, str]:
    """The folder's test split if it has one, or else all its scenes, and their description."""
    name = recognize(root)
    if name == "scenenn" or s3dis.stored_folder(root):
        data: dict[str, object] = {"name": name, "dir": str(root), "ignore": model.codes.ignored}
        data |= {"test_area": area} if name == "s3dis" else {}
        dataset = load_dataset({**data, "num_points": model.preprocessing.num_points}, 0)
        if (dataset.preprocessing, dataset.codes) != (model.preprocessing, model.codes):
            raise InputError(
                f"{root} holds blocks with other channels or classes than the model's."
            )
        return dataset.test, dataset.description
    if name not in ("s3dis", "folder"):
        raise InputError(f"{root} holds {name}, which is for another task than this model's.")
    listing = (
        s3dis.list_rooms(root, area) if name == "s3dis" else folder.list_scenes(root, up, columns)
    )
    files = listing.test or [*listing.train, *listing.validation]
    return files, f"{listing.description}, {'test' if listing.test else 'all'} scenes"
