"""Scoring a model on labelled clouds."""

from typing import Any

import numpy as np

from pcjax import metrics, parallel
from pcjax.data.batch import Source
from pcjax.inference.model import Model


def _scores(model: Model, source: Source, logits: Any) -> dict[str, Any]:
    predictions = logits.argmax(1)
    confusion = metrics.confusion_matrix(source.example_labels, predictions, len(model.classes))
    return metrics.classification_scores(confusion, model.classes)


def score(model: Model, source: Source) -> dict[str, Any]:
    """Accuracies and the confusion matrix, with every example counted once."""
    return _scores(model, source, model.forward(source).logits)


def evaluate(model: Model, source: Source, description: str, votes: int = 1) -> dict[str, Any]:
    """The contents of `results.json`.

    With several votes, the scores are of logits summed over that many even turns about the up
    axis, and `without_voting` has the plain ones.
    """
    output: Any = model.forward(source)
    results = _scores(model, source, output.logits)
    if votes > 1:
        turned = (model.forward(source, 2 * np.pi * vote / votes) for vote in range(1, votes))
        plain = {name: results[name] for name in ("overall_accuracy", "mean_class_accuracy")}
        summed = sum((vote.logits for vote in turned), output.logits)
        results = {**_scores(model, source, summed), "without_voting": plain}
    results["retrieval_map"] = metrics.retrieval_map(output.embedding, source.example_labels)
    to_centers = metrics.distances(output.embedding, model.weights["centers"]).min(1)
    results["center_distance"] = {
        f"p{q}": float(np.percentile(to_centers, q)) for q in (50, 95, 99)
    }
    results["protocol"] = {
        "data": description,
        "num_points": model.preprocessing.num_points,
        "votes": votes,
        "absent_classes": "left out of the mean",
        "devices": parallel.describe_devices(),
    }
    return results
