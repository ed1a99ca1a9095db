from types import SimpleNamespace

import numpy as np
from helpers import tile
from matplotlib.colors import to_rgb

from pcjax.datasets.scenes.codes import LabelCodes
from pcjax.ops import metrics
from pcjax.plots import objects, run, scenes


def panels(classes, cloud, labels):
    model = SimpleNamespace(classes=classes, codes=LabelCodes((2, 6, 65), (-1,)))
    figure = scenes.scene_figure(model, cloud, labels, "", "z")
    return {axes.get_title(): axes.collections[0].get_facecolors()[:, :3] for axes in figure.axes}


def share(colors, color):
    return np.isclose(colors, to_rgb(color)).all(1).mean()


def test_a_survey_has_asprs_colours_and_a_panel_of_its_errors():
    cloud = tile(0)
    roofs, found = np.mean(cloud.labels == 6), np.where(cloud.labels == 6, 2, cloud.labels)
    drawn = panels(("ground", "roof", "tree"), cloud, found)
    assert abs(share(drawn["Truth"], scenes.ASPRS_COLORS[6]) - roofs) < 0.01 < roofs
    assert abs(share(drawn["Errors, in red"], scenes.WRONG) - roofs) < 0.01
    assert share(drawn["Prediction"], scenes.ASPRS_COLORS[6]) == 0
    cloud.labels = None
    drawn = panels(("wall", "door", "lamp"), cloud, found)
    assert list(drawn) == ["Input", "Prediction"]
    assert share(drawn["Prediction"], scenes.ASPRS_COLORS[2]) == 0


def test_the_worst_mistakes_come_first_and_the_matrix_shows_its_counts():
    logits, labels = np.float32([[5, 0], [1, 0], [9, 0], [0, 2]]), np.array([0, 1, 1, 1])
    assert objects.worst(logits, labels).tolist() == [2, 1]
    scores = metrics.classification_scores(np.array([[1, 0], [2, 17]]), ["a", "b"])
    texts = run.confusion(scores).axes[0].texts
    assert {text.get_position(): text.get_text() for text in texts} == {
        (0, 0): "1",
        (0, 1): "2",
        (1, 1): "17",
    }
