"""An interactive 3D view, as one HTML page that needs no network."""

import dataclasses
import html
from pathlib import Path

import numpy as np
import plotly.colors
import plotly.graph_objects as go
from numpy.typing import ArrayLike

from pcjax.errors import InputError
from pcjax.geometry import sampling
from pcjax.geometry.preprocessing import check_up, turn_upright
from pcjax.geometry.scene import finite_points
from pcjax.io.cloud import Cloud
from pcjax.io.files import replacing
from pcjax.io.formats import Input, reading

MAX_POINTS, MESH_POINTS, MAX_CLASSES, HEIGHT = 100_000, 10_000, 100, 520
# Plotly's own choice has one that uploads the points.
BUTTONS = ["toImage", "tableRotation", "pan3d", "resetCameraDefault3d"]
PALETTE = [*plotly.colors.qualitative.D3, *plotly.colors.qualitative.Dark24]


@dataclasses.dataclass(frozen=True)
class View:
    """It shows itself as the last value of a notebook's cell."""

    figure: go.Figure

    def html(self) -> str:
        """The whole page, with Plotly's script in it."""
        config = {"displaylogo": False, "modeBarButtons": [BUTTONS]}
        return self.figure.to_html(include_plotlyjs=True, config=config)

    def save(self, path: str | Path) -> None:
        """Writes the page, for any browser."""
        with replacing(Path(path)) as scratch:
            scratch.write_text(self.html(), "utf-8")

    def _repr_html_(self) -> str:
        size = f'width="100%" height="{HEIGHT + 20}" style="border: 0"'
        return f'<iframe {size} srcdoc="{html.escape(self.html())}"></iframe>'


def view(
    x: Input,
    values: ArrayLike | None = None,
    *,
    title: str = "",
    up: str = "z",
    columns: str | None = None,
) -> View:
    """A path, `Cloud` or array, to turn and zoom. Large clouds show a random 100,000 points.

    `values` has one for each point: floats give a colour scale, and whole numbers or names give a
    legend. Without them the cloud shows its own colours, or else its height.
    """
    check_up(up)
    with reading(x, columns) as cloud:
        if values is None and cloud.faces is not None:
            fields = ("colors",) * cloud.has("colors")
            rows = sampling.sample(cloud, MESH_POINTS, fields, keep_strays=True).rows
            cloud = Cloud(rows[:, :3], dict.fromkeys(fields, rows[:, 3:]))
        if values is not None and np.shape(values) != (len(cloud.points),):
            raise InputError(f"it has {len(cloud.points)} points, but {np.shape(values)} values.")
        shown = finite_points(cloud)
    if len(shown) > MAX_POINTS:
        shown = np.random.default_rng(0).choice(shown, MAX_POINTS, replace=False)
    points = turn_upright(cloud.points[shown], up, "z", False)
    points = (points - np.median(points, 0)).astype(np.float32)  # WebGL has no float64.

    def trace(rows: slice | np.ndarray, name: str | None = None, **marker: object) -> go.Scatter3d:
        place = dict(zip("xyz", points[rows].T, strict=True))
        marker["size"] = float(np.clip(200 / len(points) ** 0.5, 1.5, 4))
        return go.Scatter3d(**place, mode="markers", marker=marker, name=name, hoverinfo="name")

    everything, values = slice(None), None if values is None else np.asarray(values)[shown]
    if values is None and cloud.has("colors"):
        levels = (np.nan_to_num(cloud.field("colors")[shown]).clip(0, 1) * 255).astype(int)
        traces = [trace(everything, "", color=[f"#{n:06x}" for n in levels @ (65536, 256, 1)])]
    elif values is None:
        traces = [trace(everything, "", color=points[:, 2], colorscale="Viridis")]
    elif values.dtype.kind == "f" or (values.dtype.kind in "iu" and len({*values}) > MAX_CLASSES):
        traces = [trace(everything, "", color=values, colorscale="Viridis", showscale=True)]
    else:
        if len(names := np.unique(values)) > MAX_CLASSES:
            raise InputError(f"values has {len(names)} names, and a legend holds {MAX_CLASSES}.")
        traces = [
            trace(values == name, _as_text(name), color=PALETTE[index % len(PALETTE)])
            for index, name in enumerate(names)
        ]
    hidden = {f"{axis}axis": {"visible": False} for axis in "xyz"}
    layout = go.Layout(
        title=_as_text(title),
        height=HEIGHT,
        margin={"l": 0, "r": 0, "b": 0, "t": 40},
        scene={"aspectmode": "data", **hidden},
        legend={"itemsizing": "constant"},
        template="none",
    )
    return View(go.Figure(traces, layout))


def _as_text(name: object) -> str:
    """Plotly would read tags, links among them."""
    return html.escape(str(name), quote=False)
