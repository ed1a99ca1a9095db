from types import SimpleNamespace

import numpy as np
from helpers import tile
from matplotlib.colors import to_rgb

from pcjax.datasets.scenes.codes import LabelCodes
from pcjax.plots import scenes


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
