"""The features of a tiled scene, which carry over from one survey to the next.

Each depends only on the points nearby, so a tile with a halo gives what the whole scene gives.
NaN stands for a measurement that is missing. Lengths are in voxels.
"""

import numpy as np
from jaxtyping import Float

from pcjax.geometry import floors, terrain
from pcjax.geometry.features import feature
from pcjax.geometry.preprocessing import HEIGHT, RETURNS, WIDTHS, Preprocessing, turn_upright
from pcjax.geometry.rasters import Raster, window_sums
from pcjax.io.cloud import Cloud

MAY_BE_MISSING = ("normals", "colors", "intensity", RETURNS)
RETURN_FIELDS = ("return_number", "number_of_returns")
CELL, WINDOW = 16, 7  # the surroundings that intensity and returns are judged in
LEAST_SPREAD = 0.05  # of the mean, so that an even field's noise is not blown up


def has(cloud: Cloud, name: str) -> bool:
    """Whether a cloud holds the measurement."""
    if name == RETURNS:
        return all(map(cloud.has, RETURN_FIELDS)) and bool(
            (cloud.field(RETURN_FIELDS[1]) > 1).any()
        )
    return cloud.has(name) or name in cloud.refusals


def measurements(cloud: Cloud, settings: Preprocessing, up: str) -> list[np.ndarray]:
    """A column for each channel of the features but the height, as the cloud has them."""
    columns: list[np.ndarray] = []
    for name in settings.features:
        if name == HEIGHT:
            continue
        if name in MAY_BE_MISSING and not has(cloud, name):
            columns += [np.full(len(cloud.points), np.nan, np.float32)] * WIDTHS.get(name, 1)
        elif name == RETURNS:
            columns += [cloud.field(field)[:, 0] for field in RETURN_FIELDS]
        elif name == "intensity":  # Its scale does not matter.
            columns += [
                feature(cloud, name)[:, 0] if name in cloud.refusals else cloud.field(name)[:, 0]
            ]
        else:
            table = feature(cloud, name, settings)
            columns += list((turn_upright(table, up, "z", False) if name == "normals" else table).T)
    return columns


def height_channels(heights: Float[np.ndarray, " points"]) -> list[np.ndarray]:
    """One for all heights, one for those of shrubs or furniture, and one for those of grass."""
    return [np.arcsinh(heights), heights.clip(-1, 5), heights.clip(-0.25, 0.75)]


def _contrast(intensity: np.ndarray, raster: Raster) -> np.ndarray:
    """Intensity in standard deviations of its surroundings, which no sensor's gain changes."""
    known, roots = np.isfinite(intensity), np.sqrt(intensity.clip(0))
    values = np.where(known, roots, 0).astype(np.float64)
    count, total, squares = (
        window_sums(raster.sums(x), WINDOW) for x in (known, values, values**2)
    )
    mean = total / np.maximum(count, 1)
    variance = np.abs(squares / np.maximum(count, 1) - mean**2)
    spread = np.sqrt(variance + (LEAST_SPREAD * mean) ** 2) + 1e-6
    mean, spread = (raster.at_points(x.astype(np.float32)) for x in (mean, spread))
    return ((roots - mean) / spread).clip(-4, 4)


def _returns(number: np.ndarray, count: np.ndarray, raster: Raster) -> list[np.ndarray]:
    """Where no pulse came back twice, the sensor may not record that, so they count as missing."""
    recorded = raster.at_points(window_sums(raster.sums(count > 1), WINDOW) > 0.5)
    count = np.where(recorded & (count >= 1), count, np.nan)
    return [np.minimum(number / count, 1), np.log(count)]


def _usual_storey(settings: Preprocessing) -> float:
    assert settings.blocks is not None
    return settings.proportions.storey / settings.blocks.spacing if settings.proportions else 0


def storeys(described: Float[np.ndarray, "channels points"], settings: Preprocessing) -> list:
    """What selects the points of each storey. Outdoors there is one."""
    if not (settings.blocks and settings.blocks.ground == "floors"):
        return [slice(None)]
    heights = np.sinh(described[3 + settings.channels(HEIGHT).start])
    return floors.storeys(described[2] - heights, _usual_storey(settings))


def describe(
    table: Float[np.ndarray, "channels points"], settings: Preprocessing, wanted: np.ndarray | slice
) -> Float[np.ndarray, "channels wanted"]:
    """From xyz and the `measurements` of a tile, to xyz and the features of the wanted points."""
    assert settings.blocks is not None
    points, given = table[:3], iter(table[3:])
    raster, channels = Raster.under(points, CELL), list(points)
    for name in settings.features:
        if name == HEIGHT and settings.blocks.ground == "floors":
            channels += height_channels(floors.heights(points, _usual_storey(settings)))
        elif name == HEIGHT:
            channels += height_channels(terrain.heights(points))
        elif name == RETURNS:
            channels += _returns(next(given), next(given), raster)
        elif name == "intensity":
            channels += [_contrast(next(given), raster)]
        else:
            channels += [next(given) for _ in range(WIDTHS.get(name, 1))]
    return np.stack([channel[wanted] for channel in (*channels, *given)], dtype=np.float32)
