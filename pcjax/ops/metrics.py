"""Scores, all from one confusion matrix in which each example counts once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

type Scores = dict[str, Any]  # as results.json holds them

SUMMARY = ("overall_accuracy", "mean_class_accuracy", "mean_iou")


def summary(scores: Scores) -> dict[str, float]:
    """The main scores."""
    return {name: scores[name] for name in SUMMARY if name in scores}


def in_words(scores: Scores) -> str:
    """Those of the main scores that there are."""
    words = dict(zip(SUMMARY, ("overall", "mean class", "mean IoU"), strict=True))
    return ", ".join(f"{value:.2%} {words[name]}" for name, value in summary(scores).items())


def confusion_matrix(
    labels: Int[np.ndarray, " examples"], predictions: Int[np.ndarray, " examples"], classes: int
) -> Int[np.ndarray, "classes classes"]:
    """Counts, with a row for each true class and a column for each predicted one."""
    cells = labels.astype(np.int64) * classes + predictions
    return np.bincount(cells, minlength=classes * classes).reshape(classes, classes)


def classification_scores(
    confusion: Int[np.ndarray, "classes classes"], names: Sequence[str]
) -> Scores:
    """Accuracies as fractions. A class with no example has none, and is left out of the mean."""
    counts, correct = confusion.sum(1), confusion.diagonal()
    present = counts > 0
    return {
        "overall_accuracy": float(correct.sum() / counts.sum()),
        "mean_class_accuracy": float((correct[present] / counts[present]).mean()),
        "count": int(counts.sum()),
        "counted": "clouds",
        "per_class": {
            name: {"accuracy": float(right / count) if count else None, "count": int(count)}
            for name, right, count in zip(names, correct, counts, strict=True)
        },
        "confusion": confusion.tolist(),
    }


def segmentation_scores(
    confusion: Int[np.ndarray, "classes classes"], names: Sequence[str]
) -> Scores:
    """Accuracies and IoU = TP / (TP + FP + FN). A class with no true point is left out of means."""
    scores, correct = classification_scores(confusion, names), confusion.diagonal()
    unions = confusion.sum(0) + confusion.sum(1) - correct
    for row, right, union in zip(scores["per_class"].values(), correct, unions, strict=True):
        row["iou"] = float(right / union) if row["count"] else None
    ious = [row["iou"] for row in scores["per_class"].values() if row["count"]]
    return {"mean_iou": float(np.mean(ious)), **scores, "counted": "points"}


def distances(
    queries: Float[np.ndarray, "queries width"], targets: Float[np.ndarray, "targets width"]
) -> Float[np.ndarray, "queries targets"]:
    """Euclidean distances between embeddings."""
    queries, targets = queries.astype(np.float64), targets.astype(np.float64)
    squares = (queries**2).sum(1)[:, None] + (targets**2).sum(1) - 2 * queries @ targets.T
    return np.sqrt(np.maximum(squares, 0))


def retrieval_map(
    embeddings: Float[np.ndarray, "examples width"], labels: Int[np.ndarray, " examples"]
) -> float | None:
    """Mean average precision when each example ranks all the others by distance.

    An example that is alone in its class asks no query; with no query there is no score.
    """
    precisions = []
    for start in range(0, len(labels), 256):
        block = distances(embeddings[start : start + 256], embeddings)
        for query, row in enumerate(block, start):
            relevant = labels == labels[query]
            relevant[query], row[query] = False, np.inf
            hits = np.sort(row[relevant])
            if len(hits):
                # Examples at equal distance share the last of their ranks.
                ranks = np.searchsorted(np.sort(row), hits, side="right")
                precisions.append((np.searchsorted(hits, hits, side="right") / ranks).mean())
    return float(np.mean(precisions)) if precisions else None


def nearest(
    queries: Float[np.ndarray, "queries width"],
    gallery: Float[np.ndarray, "gallery width"],
    count: int,
) -> tuple[Int[np.ndarray, "queries count"], Float[np.ndarray, "queries count"]]:
    """The places of each query's nearest embeddings, nearest first, and their distances."""
    table = distances(queries, gallery)
    places = np.argsort(table, 1, kind="stable")[:, :count]
    return places, np.take_along_axis(table, places, 1)
