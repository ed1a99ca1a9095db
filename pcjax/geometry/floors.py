"""The height of indoor points above the floor of their own storey.

A slab is a peak in the histogram of heights around a place. The lowest slab is a floor. So is one
that has a void under it and walls on it, which tells it from a ceiling and from a desk.
Lengths are in voxels, and the heights below in the histogram's layers.
"""

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from pcjax.geometry.rasters import Raster, window_sums

CELL, WINDOW = 16, 5
TALLEST = 2048
SLAB_SHARE = 0.1  # of the fullest layer
GAP, BAND = 3, 9  # Voids and walls are looked for in a band that starts this far from a slab.
VOID_SHARE = 0.3
LOWEST_STOREY, USUAL_STOREY = 36, 64


def _shifted(table: np.ndarray, layers: int) -> np.ndarray:
    """For each layer, the one that lies so many above it."""
    padded = np.pad(table, ((0, 0), (0, 0), (max(-layers, 0), max(layers, 0))))
    return padded[..., max(layers, 0) :][..., : table.shape[2]]


def _may_be_upper_floors(filling: np.ndarray, slabs: np.ndarray) -> Bool[np.ndarray, "x y z"]:
    thinnest, middle = ndimage.minimum_filter1d(filling, BAND, mode="constant"), GAP + BAND // 2
    below, above = _shifted(thinnest, -middle), _shifted(thinnest, middle)
    under_a_slab = 1.25 * _shifted(ndimage.maximum_filter1d(filling, BAND), middle) > filling
    higher = np.cumsum(filling[..., ::-1], 2)[..., ::-1]
    lived_in = _shifted(higher, LOWEST_STOREY // 2) > SLAB_SHARE * filling
    return slabs & (below <= VOID_SHARE * above) & ~under_a_slab & lived_in


def heights(
    points: Float[np.ndarray, "3 points"], storey: float = 0
) -> Float[np.ndarray, " points"]:
    """Each point's height above its floor. `storey` is a usual room's height, if that is known."""
    layer = np.float32(storey / USUAL_STOREY or 1)
    raster, z = Raster.under(points, CELL), points[2] / layer
    bottom = np.floor(max(z.min(), np.median(z[:: len(z) // 999 + 1]) - TALLEST // 2)) - 1
    layers = (z - bottom).clip(0, TALLEST).astype(np.intp)
    count = int(layers.max()) + 2
    boxes = raster.cells * count + layers
    counts = np.bincount(boxes, minlength=np.prod(raster.shape) * count)
    counts = np.rint(window_sums(counts.reshape(*raster.shape, count), WINDOW)).astype(np.float32)
    filling = ndimage.correlate1d(counts, (1, 1, 1), mode="constant")
    slabs = filling >= np.maximum(SLAB_SHARE * filling.max(2, keepdims=True), 1)
    slabs &= filling == ndimage.maximum_filter1d(filling, 2 * GAP + 1)
    tilt = ndimage.correlate1d(counts, (-1, 0, 1), mode="constant") / np.maximum(filling, 1)
    numbers = np.arange(count)
    levels = tilt + (bottom + 0.5 + numbers).astype(np.float32)

    upper, floor = _may_be_upper_floors(filling, slabs), slabs.argmax(2)[..., None]
    under = np.broadcast_to(floor, slabs.shape)
    while (upper := upper & (numbers >= floor + LOWEST_STOREY)).any():
        found = upper.any(2, keepdims=True)
        floor = np.where(found, upper.argmax(2)[..., None], floor)
        under = np.where(found & (numbers >= floor - 1), floor, under)
    return layer * (z - np.take_along_axis(levels, under, 2).ravel().take(boxes))


def storeys(levels: Float[np.ndarray, " points"], storey: float = 0) -> list[np.ndarray]:
    """The points of each storey, from the level of each one's floor. Steps part no storeys."""
    quarters = np.floor(levels * (4 / (storey or USUAL_STOREY)))
    occupied = np.unique(quarters)
    numbers = np.searchsorted(occupied[1:][np.diff(occupied) > 2], quarters, "right")
    return [np.flatnonzero(numbers == number) for number in range(numbers.max() + 1)]
