"""Scenes: a label for each point."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pcjax.datasets.batch import Source
from pcjax.datasets.dataset import Dataset
from pcjax.datasets.scenes.block_source import BlockSource, cut_scenes
from pcjax.datasets.scenes.codes import LabelCodes
from pcjax.datasets.scenes.crop_source import CropSource
from pcjax.errors import InputError
from pcjax.geometry import frames
from pcjax.geometry.preprocessing import Preprocessing
from pcjax.io.cloud import Cloud
from pcjax.io.formats import Input, reading
from pcjax.io.inputs import as_list, is_many
from pcjax.ops.metrics import Scores
from pcjax.tasks.model import EvalKeys, Model
from pcjax.tasks.segmentation import labelled_copies, scoring
from pcjax.tasks.segmentation.blocks import label_blocks
from pcjax.tasks.segmentation.options import Options
from pcjax.tasks.segmentation.scoring import Split
from pcjax.tasks.segmentation.streaming import label_cloud
from pcjax.tasks.segmentation.tiles import Labeller, Labels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SCENES = "all points of whole scenes"
BLOCKS = "sampled points of overlapping blocks (the papers' block-level protocol)"
PICTURES = 2
AS_IN_TRAINING = Options(checked=False)


class Segmenter(Model):
    """`segment` takes a path, a `Cloud` or an array with a row per point, or a list of them."""

    task, merit, keeps_embeddings = "segmentation", "mean_iou", False
    purpose = "labels each point of a scene, and no cloud as a whole"
    predict_files, describe = labelled_copies.predict_files, labelled_copies.describe
    codes: LabelCodes

    def segment(
        self,
        x: Input | Sequence[Input],
        up: str | None = None,
        columns: str | None = None,
        *,
        return_confidence: bool = False,
        **options: Any,
    ) -> Any:
        """A label code for each point, in input order, or a list of such arrays.

        With `return_confidence`, each result is the labels and their probabilities. `options` are
        the fields of `options.Options`, such as `scale`, `cluster` and `progress`.
        """
        settings, results = self.check_options(Options(up, **options)), []
        for one in as_list(x):
            with reading(one, columns) as cloud:
                classes, confidence = self.label(cloud, settings)
            labels = self.decode(cloud, classes)
            results.append((labels, confidence) if return_confidence else labels)
        return results if is_many(x) else results[0]

    @property
    def labeller(self) -> Labeller | None:
        """For a model that takes tiles, and not blocks."""
        parts = self.network, self.preprocessing, self.variables, self.codes.known
        return Labeller(*parts) if self.preprocessing.proportions else None

    def check_options(self, options: Options) -> Options:
        """Refuses those that this model cannot follow."""
        if options.cluster and not self.preprocessing.proportions:
            raise InputError("--cluster is for a model that takes tiles, such as the U-Net.")
        return options

    def label(self, cloud: Cloud, options: Options) -> Labels:
        """Each point's class number and its probability."""
        if labeller := self.labeller:
            return label_cloud(labeller, cloud, options)
        return label_blocks(self.forward, cloud, options)

    def decode(self, cloud: Cloud, classes: np.ndarray) -> np.ndarray:
        """The codes of these class numbers. Noise that the network did not see stays noise."""
        codes, noise = self.codes.decode(classes), frames.noise(cloud) & (classes < 0)
        if cloud.labels is not None and self.preprocessing.proportions:
            codes[noise] = cloud.labels[noise]
        return codes

    @classmethod
    def arrange(
        cls, dataset: Dataset, data: Mapping[str, Any], seed: int, like: Preprocessing | None
    ) -> Dataset:
        """Only a loader knows which blocks share a scene, so it must make the splits itself."""
        if data["validation_fraction"] and not dataset.validation:
            raise InputError(f"data.validation_fraction is set, but {data['name']} holds none out.")
        return dataset

    @classmethod
    def check_scoring(cls, preprocessing: Preprocessing, votes: int, blocks: bool = False) -> None:
        if votes > 1:
            raise InputError("eval.votes is for objects, and not for scenes.")
        if blocks and preprocessing.proportions:
            raise InputError(
                "Block-level scores need a network that sees blocks, such as that of "
                "--config=folder_hybrid. This one takes whole tiles."
            )

    def check_whole(self) -> None:
        known = self.codes.known
        if (
            not self.preprocessing.blocks
            or len(known) != len(self.classes)
            or (np.diff(known) <= 0).any()
        ):
            raise ValueError("it needs blocks, and a rising code for each class")

    def example_rows(self, shape: tuple[int, int, int]) -> np.ndarray:
        assert self.preprocessing.blocks is not None
        rows = super().example_rows(shape)
        rows[..., :3] *= self.preprocessing.blocks.size / 2
        return rows

    def score(self, split: Split, options: Options | None = None) -> Scores:
        if isinstance(split, Source):
            return scoring.block_scores(self, split)
        files = split.scenes if isinstance(split, BlockSource | CropSource) else split
        return scoring.scene_scores(self, files, options or AS_IN_TRAINING)

    def test(
        self, split: Split, description: str, settings: EvalKeys, options: Options | None = None
    ) -> Scores:
        """`blocks` adds `block_level` scores. Blocks that come without scenes get only those."""
        options = options or AS_IN_TRAINING
        self.check_scoring(self.preprocessing, settings.votes, settings.blocks)
        scores = self.score(split, options)
        if isinstance(split, Source):
            return self.with_protocol(scores, description, points=BLOCKS)
        if isinstance(split, CropSource) or self.labeller:
            return self.with_protocol(scores, description, points=SCENES)
        if settings.blocks:
            if not isinstance(split, BlockSource):
                upright = dataclasses.replace(self.preprocessing, up=self.up_axis(options.up))
                split = cut_scenes(split, upright, self.codes, thin=False)
            scores["block_level"] = scoring.block_scores(self, split)
        labelling = {"overlap": options.overlap, "smoothing": options.smoothing}
        return self.with_protocol(scores, description, points=SCENES, **labelling)

    def evaluate(
        self,
        data: Dataset | Path,
        trained_on: Mapping[str, Any],
        up: str | None = None,
        columns: str = "",
        blocks: bool = False,
        scale: float | None = None,
        overlap: int = Options.overlap,
        smoothing: bool = Options.smoothing,
    ) -> Scores:
        options = Options(
            up, scale, overlap, smoothing, progress=True, checked=isinstance(data, Path)
        )
        if blocks and scale not in (None, 1):
            raise InputError("--blocks needs scenes in the unit of training, with no --scale.")
        if isinstance(data, Dataset):
            return self.test(data.test, data.description, EvalKeys(blocks=blocks), options)
        found = scoring.find(self, data, self.up_axis(up), columns, trained_on.get("test_area", 6))
        return self.test(*found, EvalKeys(blocks=blocks), options)

    def pictures(
        self, split: Source | BlockSource | CropSource, description: str
    ) -> "dict[str, Figure]":
        """The first scenes, or the first blocks where there are no whole scenes."""
        from pcjax.plots.scenes import scene_figure

        if not isinstance(split, Source):
            clouds = ((file.name, file.read()) for file in split.scenes[:PICTURES])
            shown = (
                (cloud, self.segment(cloud, checked=False), name, self.preprocessing.up)
                for name, cloud in clouds
            )
        else:
            batch, output = next(self.forward.over(split.subset(np.arange(len(split))[:PICTURES])))
            truth, found = (self.codes.decode(x) for x in (batch.labels, output.logits.argmax(-1)))
            shown = (
                (Cloud(x, labels=truth[n]), found[n], f"Block {n + 1}", "z")
                for n, x in enumerate(batch.points)
            )
        return {
            f"scene_{number}": scene_figure(self, cloud, labels, f"{name}: {description}", up)
            for number, (cloud, labels, name, up) in enumerate(shown, 1)
        }


TASK = Segmenter
