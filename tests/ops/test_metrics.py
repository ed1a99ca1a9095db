import numpy as np
import pytest

from pcjax.ops import metrics


def test_scores_leave_an_absent_class_out_of_the_mean():
    confusion = metrics.confusion_matrix(np.array([0, 0, 0, 1]), np.array([0, 0, 2, 1]), 3)
    scores = metrics.classification_scores(confusion, "abc")
    assert scores["confusion"] == [[2, 0, 1], [0, 1, 0], [0, 0, 0]]
    assert (scores["overall_accuracy"], scores["count"]) == (0.75, 4)
    assert scores["mean_class_accuracy"] == pytest.approx(5 / 6)
    assert scores["per_class"]["c"] == {"accuracy": None, "count": 0}


def test_retrieval_map_by_hand():
    embeddings, labels = np.array([[0.0], [1], [3], [10]]), np.array([0, 1, 0, 2])
    assert metrics.retrieval_map(embeddings, labels) == 0.5  # Both queries hit at rank two.
    assert metrics.retrieval_map(embeddings, np.arange(4)) is None


def test_collapsed_embeddings_score_no_better_than_chance():
    assert metrics.retrieval_map(np.zeros((6, 2)), np.repeat([0, 1], 3)) == pytest.approx(0.4)
