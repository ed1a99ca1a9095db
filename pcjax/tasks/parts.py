"""Parts: a label for each point of an object whose category is known."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import spatial, special

from pcjax.datasets import parts
from pcjax.datasets.batch import Source
from pcjax.datasets.dataset import Dataset
from pcjax.datasets.file_dataset import Listing
from pcjax.datasets.parts import PartSource
from pcjax.datasets.scenes.codes import IGNORED, LabelCodes
from pcjax.errors import InputError
from pcjax.geometry import sampling
from pcjax.geometry.features import LABELS, feature
from pcjax.geometry.preprocessing import Preprocessing, turn_upright
from pcjax.io import copies
from pcjax.io.cloud import Cloud
from pcjax.io.formats import Input, naming, read, reading
from pcjax.io.inputs import as_list, is_many
from pcjax.io.outputs import Outputs
from pcjax.ops.metrics import Scores
from pcjax.tasks.model import EvalKeys, Found, Model, Row
from pcjax.tasks.segmentation import labelled_copies, scoring
from pcjax.tasks.segmentation.tiles import Labels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PICTURES, TOGETHER = 3, 64


@dataclasses.dataclass(frozen=True)
class Shape:
    """An object, and its sample as the network's input."""

    cloud: Cloud
    category: str
    sample: sampling.Sample
    rows: np.ndarray


class PartSegmenter(Model):
    """A class is named CATEGORY/PART. Label codes may repeat from one category to the next."""

    task, merit, keeps_embeddings = "parts", "mean_iou", False
    purpose = "labels the parts of an object. Use segment"
    describe = labelled_copies.describe  # type: ignore[assignment]
    codes: LabelCodes

    @property
    def categories(self) -> list[str]:
        """The kinds of object that it knows."""
        return parts.categories_of(self.preprocessing)

    def _own(self, category: str) -> tuple[np.ndarray, LabelCodes]:
        """The class numbers of a category's parts, and their codes."""
        numbers = np.flatnonzero([name.partition("/")[0] == category for name in self.classes])
        return numbers, LabelCodes(tuple(self.codes.known[number] for number in numbers))

    def _category(self, given: str | None, x: Input) -> str:
        given = None if given == parts.ONLY_CATEGORY else given
        folders = Path(x).resolve().parts[:-1][::-1] if isinstance(x, str | Path) else ()
        known = [name for name in ([given] if given else folders) if name in self.categories]
        if not (known or (len(self.categories) == 1 and not given)):
            raise InputError(
                f"its category must be one of {', '.join(self.categories)}. Put it in a folder of "
                "that name, or pass --category in prediction."
            )
        return (known or self.categories)[0]

    def _shape(self, x: Input, category: str | None, up: str | None, columns: str | None) -> Shape:
        settings = self.preprocessing
        fields = settings.features[: -len(self.categories)]
        with reading(x, columns) as cloud:
            category = self._category(category, x)
            sample = sampling.sample(cloud, settings.num_points, fields, settings, vertices=True)
        up, mask = self.up_axis(up or cloud.stored.up), np.arange(len(sample.rows)) < sample.real
        rows = turn_upright(sample.rows, up, settings.up, "normals" in fields)[None]
        rows = parts.with_categories(rows, mask[None], [self.categories.index(category)], settings)
        return Shape(cloud, category, sample, rows[0])

    def _labelled(self, shapes: Iterable[Shape]) -> Iterator[tuple[Shape, Labels]]:
        """Each point takes the likeliest of its category's parts at the nearest sampled point."""
        for some in itertools.batched(shapes, TOGETHER):
            rows, counts = (
                np.array([s.rows for s in some]),
                np.array([s.sample.real for s in some]),
            )
            source = dataclasses.replace(Source.of(rows, np.zeros(len(some))), counts=counts)
            for shape, logits in zip(some, self.forward(source).logits, strict=True):
                (numbers, _), (cloud, sample) = (
                    self._own(shape.category),
                    (shape.cloud, shape.sample),
                )
                odds, usable = special.softmax(logits[:, numbers], 1), cloud.usable()
                tree = spatial.KDTree(sample.rows[: sample.real, :3])
                odds = odds[tree.query(cloud.points[usable] - sample.centre)[1]]
                labels = Labels(np.full(len(usable), IGNORED), np.zeros(len(usable), np.float32))
                labels.classes[usable], labels.confidence[usable] = (
                    numbers[odds.argmax(1)],
                    odds.max(1),
                )
                yield shape, labels

    def segment(
        self,
        x: Input | Sequence[Input],
        up: str | None = None,
        columns: str | None = None,
        *,
        category: str | None = None,
    ) -> Any:
        """A part's code for each point, or a list of such arrays.

        With no `category`, a file's folder must name it, unless the model has only one.
        """
        shapes = (self._shape(one, category, up, columns) for one in as_list(x))
        found = [self.codes.decode(labels.classes) for _, labels in self._labelled(shapes)]
        return found if is_many(x) else found[0]

    def predict_files(
        self,
        found: Found,
        outputs: Outputs,
        output: Path = labelled_copies.DEFAULT_FOLDER,
        up: str | None = None,
        columns: str | None = None,
        category: str | None = None,
    ) -> Iterator[Row | InputError]:
        """Writes a copy of each file with a prediction and a confidence for each point."""
        targets = labelled_copies.plan(found, output)
        for target in targets:
            outputs.check(target)
        for (path, _), target in zip(found, targets, strict=True):
            try:
                [(shape, labels)] = self._labelled([self._shape(path, category, up, columns)])
                whole = shape.cloud, self.codes.decode(labels.classes), labels.confidence
                with outputs.writing(target):
                    fields = copies.write_copy([whole], path, target, classification=False)
            except InputError as error:
                yield error
                continue
            own = self._own(shape.category)[0]
            counts = {self.classes[number]: int((labels.classes == number).sum()) for number in own}
            row = {"path": str(path), "output": str(target), "fields": fields, "classes": counts}
            yield {**row, "category": shape.category, "points": len(labels.classes)}

    @classmethod
    def arrange(
        cls, dataset: Dataset, data: Mapping[str, Any], seed: int, like: Preprocessing | None
    ) -> Dataset:
        return dataset

    @classmethod
    def check_scoring(cls, preprocessing: Preprocessing, votes: int, blocks: bool = False) -> None:
        if votes > 1 or blocks:
            raise InputError("eval.votes and eval.blocks do not apply to parts.")

    def check_whole(self) -> None:
        if not self.categories or len(self.codes.known) != len(self.classes):
            raise ValueError("it needs categories, and a code for each class")

    def score(self, split: PartSource | Listing) -> Scores:
        """`mean_iou` is the mean over objects, and `class_mean_iou` that over categories."""
        files = split.files if isinstance(split, PartSource) else split
        up = None if files.up == self.preprocessing.up else files.up
        shapes = (self._shape(e.path, e.label, up, files.columns) for e in files.examples)
        confusion, ious = np.zeros((len(self.classes) + 1,) * 2, int), dict[str, list[float]]()
        for example, (shape, labels) in zip(files.examples, self._labelled(shapes), strict=True):
            numbers, codes = self._own(shape.category)
            with naming(example.path):
                truth = codes.encode(feature(shape.cloud, LABELS)[:, 0])
            truth = np.append(numbers, [len(self.classes), IGNORED])[truth]
            counts = scoring.confusion_of(self.classes, truth, labels.classes)
            both = counts.diagonal()[numbers]
            either = (counts.sum(0) + counts.sum(1))[numbers] - both
            # As in PointNet's code, a part that is absent and is not predicted counts as 1.
            iou = np.where(either, both / np.maximum(either, 1), 1).mean()
            ious.setdefault(shape.category, []).append(float(iou))
            confusion += counts
        means = {name: float(np.mean(values)) for name, values in sorted(ious.items())}
        return scoring.point_scores(self.classes, [confusion]) | {
            "mean_iou": float(np.mean([*itertools.chain(*ious.values())])),
            "class_mean_iou": float(np.mean([*means.values()])),
            "per_category": means,
        }

    def test(self, split: PartSource | Listing, description: str, settings: EvalKeys) -> Scores:
        return self.with_protocol(self.score(split), description, points="all of each object")

    def evaluate(
        self,
        data: Dataset | Path,
        trained_on: Mapping[str, Any],
        up: str | None = None,
        columns: str = "",
    ) -> Scores:
        if isinstance(data, Dataset):
            return self.test(data.test, data.description, EvalKeys())
        is_shapenet = (data / parts.SHAPENET_CATEGORIES).is_file()
        files = (
            parts.list_shapenet(data) if is_shapenet else parts.list_folder(data, self.up_axis(up))
        )
        tests = [example for example in files.examples if example.split == "test"]
        files = dataclasses.replace(
            files, examples=tests or files.examples, columns=columns or files.columns
        )
        return self.test(
            files, f"{files.description}, {'test' if tests else 'all'} files", EvalKeys()
        )

    def pictures(self, split: PartSource, description: str) -> "dict[str, Figure]":
        from pcjax.plots.scenes import scene_figure

        figures: dict[str, Figure] = {}
        files = split.files
        for category, path in [*{e.label: e.path for e in files.examples}.items()][:PICTURES]:
            cloud, (numbers, codes) = read(path, files.columns), self._own(category)
            key = SimpleNamespace(classes=[self.classes[number] for number in numbers], codes=codes)
            labels, title = self.segment(cloud, category=category), f"{path.stem}: {description}"
            figures[f"parts_{len(figures) + 1}"] = scene_figure(
                key, cloud, labels, title, self.preprocessing.up, cut_ceiling=False
            )
        return figures


TASK = PartSegmenter
