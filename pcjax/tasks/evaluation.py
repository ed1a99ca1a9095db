"""Scoring a model on labelled clouds."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pcjax.datasets.batch import Source
from pcjax.datasets.scenes.block_source import BlockSource, cut_scenes
from pcjax.datasets.scenes.survey import SceneFile, read_labelled
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import Preprocessing
from pcjax.io.formats import naming
from pcjax.ops import metrics
from pcjax.runtime import parallel
from pcjax.tasks import labelling as scenes
from pcjax.tasks.model import Model

SUMMARY = ("overall_accuracy", "mean_class_accuracy", "mean_iou")
UNSEEN = "(not in training)"  # the class of all label codes that the model cannot give
SCENES = "all points of whole scenes"
BLOCKS = "sampled points of overlapping blocks (the papers' block-level protocol)"

Split = Source | BlockSource | Sequence[SceneFile]


def summary(scores: dict[str, Any]) -> dict[str, float]:
    """The scores that are single numbers."""
    return {name: scores[name] for name in SUMMARY if name in scores}


def point_scores(classes: Sequence[str], pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """From pairs of true and predicted class numbers. Points with -1 in either are not counted."""
    confusion = np.zeros((len(classes) + 1,) * 2, np.int64)
    for truth, predicted in pairs:
        counted = (truth >= 0) & (predicted >= 0)
        confusion += metrics.confusion_matrix(truth[counted], predicted[counted], len(confusion))
    if not confusion.any():
        raise InputError("There is no point to score: every label is ignored.")
    if confusion[-1].any():
        return metrics.segmentation_scores(confusion, [*classes, UNSEEN])
    return metrics.segmentation_scores(confusion[:-1, :-1], classes)


def _block_scores(model: Model, source: Any) -> dict[str, Any]:
    outputs = model.forward.over(source)
    return point_scores(model.classes, ((b.labels, out.logits.argmax(-1)) for b, out in outputs))


def _scene_scores(model: Model, files: Sequence[SceneFile], options: Any) -> dict[str, Any]:
    def labelled(file: SceneFile) -> tuple[Any, Any]:
        assert model.codes is not None
        cloud = read_labelled(file)
        with naming(file.paths[0]):
            predicted, _ = scenes.label_scene(model.forward, cloud, options)
        return model.codes.encode(cloud.labels), predicted

    return point_scores(model.classes, map(labelled, files))


def _scores(model: Model, source: Source, logits: Any) -> dict[str, Any]:
    predictions = logits.argmax(1)
    confusion = metrics.confusion_matrix(source.example_labels, predictions, len(model.classes))
    return metrics.classification_scores(confusion, model.classes)


def score(model: Model, split: Split, options: scenes.Options | None = None) -> dict[str, Any]:
    """Accuracies and the confusion matrix, with every example or point counted once."""
    if not isinstance(split, Source):
        files = split.scenes if isinstance(split, BlockSource) else split
        return _scene_scores(model, files, options or scenes.Options(model.preprocessing.up))
    if model.codes:
        return _block_scores(model, split)
    return _scores(model, split, model.forward(split).logits)


def evaluate(
    model: Model,
    split: Split,
    description: str,
    votes: int = 1,
    blocks: bool = False,
    options: scenes.Options | None = None,
) -> dict[str, Any]:
    """The contents of `results.json`.

    With several votes, an object's scores are of logits summed over that many even turns about the
    up axis, and `without_voting` has the plain ones. Scenes are labelled as `options` says, and
    `blocks` adds `block_level` scores. Blocks that come without scenes get only those.
    """
    protocol: dict[str, Any]
    if not isinstance(split, Source):
        results, protocol = _scene_results(model, split, blocks, options)
    elif model.codes:
        results, protocol = score(model, split), {"points": BLOCKS}
    else:
        results, protocol = _object_results(model, split, votes), {"votes": votes}
    results["protocol"] = {
        "data": description,
        "num_points": model.preprocessing.num_points,
        **protocol,
        "absent_classes": "left out of the means",
        "devices": parallel.describe_devices(),
    }
    return results


def _scene_results(
    model: Model, split: BlockSource | Sequence[SceneFile], blocks: bool, options: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    assert model.codes is not None
    options = options or scenes.Options(model.preprocessing.up)
    results = score(model, split, options)
    if blocks:
        if not isinstance(split, BlockSource):
            settings = dataclasses.replace(model.preprocessing, up=options.up)
            split = cut_scenes(split, settings, model.codes, thin=False)
        results["block_level"] = _block_scores(model, split)
    return results, {"points": SCENES, "overlap": options.overlap, "smoothing": options.smoothing}


def pool_results(folds: Sequence[dict[str, Any]], description: str) -> dict[str, Any]:
    """The scores of the folds' summed confusion matrices."""

    def pooled(parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
        confusion = np.sum([part["confusion"] for part in parts], 0)
        return metrics.segmentation_scores(confusion, list(parts[0]["per_class"]))

    results = {**pooled(folds), "folds": list(map(summary, folds))}
    if "block_level" in folds[0]:
        results["block_level"] = pooled([fold["block_level"] for fold in folds])
    protocol = {key: value for key, value in folds[0]["protocol"].items() if key != "step"}
    return {**results, "protocol": {**protocol, "data": description}}


def check_votes(votes: int, preprocessing: Preprocessing) -> None:
    """Refuses turns that the network has never seen."""
    if votes < 1:
        raise InputError(f"votes must be 1 or more, not {votes}.")
    if preprocessing.align and 4 % votes:
        raise InputError(f"votes must be 1, 2 or 4 where objects are aligned, not {votes}.")


def _object_results(model: Model, source: Source, votes: int) -> dict[str, Any]:
    output: Any = model.forward(source)
    results = _scores(model, source, output.logits)
    if votes > 1:
        turned = (model.forward(source, 2 * np.pi * vote / votes) for vote in range(1, votes))
        summed = sum((vote.logits for vote in turned), output.logits)
        results = {**_scores(model, source, summed), "without_voting": summary(results)}
    results["retrieval_map"] = metrics.retrieval_map(output.embedding, source.example_labels)
    to_centers = metrics.distances(output.embedding, model.weights["centers"]).min(1)
    results["center_distance"] = {
        f"p{q}": float(np.percentile(to_centers, q)) for q in (50, 95, 99)
    }
    return results
