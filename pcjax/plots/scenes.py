"""Figure 3 of Hua et al.: a scene's input, prediction and truth side by side."""

from collections.abc import Collection
from typing import Protocol

import matplotlib
import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pcjax.datasets.scenes.codes import LabelCodes
from pcjax.geometry import frames, scene
from pcjax.geometry.preprocessing import turn_upright
from pcjax.io.cloud import Cloud

MAX_POINTS, MAX_LEGEND = 150_000, 42
HEADING, TILT = np.radians(25), np.radians(62)
TOP_LAYER, CEILING_SHARE = 0.2, 0.12  # A top layer with that many of the points is a ceiling.
NO_CLASS, RIGHT, WRONG = (0.85, 0.85, 0.85), (0.62, 0.66, 0.7), (0.9, 0.1, 0.1)
ASPRS_COLORS = {
    1: "#aaaaaa",  # unclassified
    2: "#aa5500",  # ground
    3: "#aaf05a",  # low vegetation
    4: "#55c832",  # medium vegetation
    5: "#147814",  # high vegetation
    6: "#ff5555",  # building
    7: "#aa00aa",  # low noise
    9: "#3c8cff",  # water
    10: "#5a3c78",  # rail
    11: "#464646",  # road
    **dict.fromkeys((13, 14, 15, 16), "#ffdc00"),  # wires and towers
    17: "#5555aa",  # bridge deck
    18: "#aa00aa",  # high noise
}


class Labeller(Protocol):
    """What a picture needs of a model."""

    @property
    def classes(self) -> tuple[str, ...]: ...

    @property
    def codes(self) -> LabelCodes: ...


def _visible(cloud: Cloud, up: str, cut_ceiling: bool) -> tuple[np.ndarray, np.ndarray]:
    """The points to draw, far ones first, and their places on the page with their height."""
    finite = np.flatnonzero(frames.measured(cloud))
    finite = finite if len(finite) else scene.finite_points(cloud)
    shown = np.random.default_rng(0).choice(finite, min(len(finite), MAX_POINTS), replace=False)
    points = turn_upright(cloud.points[shown], up, "z", False)
    low, high = np.array([scene.bounds(values) for values in points.T]).T
    top = points[:, 2] > high[2] - TOP_LAYER * (high[2] - low[2])
    top &= (
        cut_ceiling and frames.Shape.of(cloud, frames.Frame(up)).storey > 0
    )  # Roofs and crowns stay.
    kept = ((points >= low) & (points <= high)).all(1) & ~(top & (CEILING_SHARE < top.mean() < 0.6))
    x, y, z = (points[kept] - low).T
    right, away = (
        x * np.cos(HEADING) - y * np.sin(HEADING),
        x * np.sin(HEADING) + y * np.cos(HEADING),
    )
    order = np.argsort(z * np.sin(TILT) - away * np.cos(TILT))
    page = np.stack([right, away * np.sin(TILT) + z * np.cos(TILT), z], 1)
    return shown[kept][order], page[order]


def _palette(model: Labeller) -> np.ndarray:
    """A colour for each class, and a last one for ignored and for unseen codes alike."""
    mixed = np.concatenate([matplotlib.colormaps[name](range(20)) for name in ("tab20", "tab20b")])
    palette = np.resize(np.concatenate([mixed[::2], mixed[1::2]])[:, :3], (len(model.classes), 3))
    names = dict(zip(model.codes.known, model.classes, strict=True))
    # In ASPRS's codes, 2 is the ground. Unnamed codes count as those if they include no others.
    if "ground" in names.get(2, "").lower() or (names.get(2) == "2" and _are_asprs(names)):
        for number, code in enumerate(names):
            palette[number] = (
                to_rgb(ASPRS_COLORS[code]) if code in ASPRS_COLORS else palette[number]
            )
    return np.concatenate([palette, [NO_CLASS]])


def _are_asprs(codes: Collection[int]) -> bool:
    return all(code in ASPRS_COLORS or code > max(ASPRS_COLORS) for code in codes)


def scene_figure(
    model: Labeller, cloud: Cloud, labels: np.ndarray, title: str, up: str, cut_ceiling: bool = True
) -> Figure:
    """From above at a slant, with any ceiling cut away. A cloud with labels adds the errors."""
    shown, page = _visible(cloud, up, cut_ceiling)
    palette = _palette(model)
    classes = {"Prediction": model.codes.encode(labels[shown])}
    if cloud.labels is not None and cloud.has_labels:
        classes["Truth"] = model.codes.encode(cloud.labels[shown])
    colors = cloud.field("colors")[shown].clip(0, 1) if cloud.has("colors") else page[:, 2]
    panels: dict[str, np.ndarray] = {
        "Input": np.nan_to_num(colors),
        **{k: palette[v] for k, v in classes.items()},
    }
    if (truth := classes.get("Truth")) is not None:
        marks = np.where(truth < 0, 2, truth != classes["Prediction"])
        panels["Errors, in red"] = np.array([RIGHT, WRONG, NO_CLASS])[marks]

    figure = Figure((5 * len(panels), 5.4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for axes, (name, colors) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        area = min(200_000 / len(page), 20)
        axes.scatter(page[:, 0], page[:, 1], area, colors, marker="s", linewidths=0)
        axes.set(title=name, aspect="equal")
        axes.set_axis_off()
    shown_classes = np.isin(range(len(model.classes)), list(classes.values()))
    present = np.flatnonzero(shown_classes)[:MAX_LEGEND]
    legend = figure.legend(
        [Patch(color=palette[number]) for number in present],
        [model.classes[number] for number in present],
        loc="outside lower center",
        ncols=7,
        frameon=False,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
