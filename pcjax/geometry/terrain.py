"""The height of outdoor points above the bare earth. Lengths are in voxels.

The lowest points of a raster pass a progressive morphological filter (Zhang et al., 2003), which
also cuts off ridges and cliff tops. So rock faces are added, and the ground then grows over
whatever it meets without a step, which a roof or a crown does not.
"""

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from pcjax.geometry.rasters import Raster, filled

CELL = 2
OPENINGS = 3, 5, 9, 17, 33, 65  # in cells. A wider building counts as ground.
BUMP, SLOPE, HIGHEST_BUMP = 0.5, 0.15, 6.0  # what an opening may take off the ground
FILLING = 3, 7, 19, 65
COLUMN, LAYER, LAYERS = 8, 2, 128  # the boxes in which a point needs company
FACE, FACE_SLOPE, FACE_FIT = 5, 0.8, 0.85  # its side in cells, least slope and least R²
CLIFF_CELLS, CLIFF_HEIGHT, CLIFF_TOP, CLIFF_STEP = 200, 40, 24, 8
GROWTH, SIDES = 48, 2
BEND, STEEP_BEND = 1.0, 0.5  # by how much a slope may change from one cell to the next


def _in_company(points: Float[np.ndarray, "3 points"]) -> Bool[np.ndarray, " points"]:
    """Noise under the ground is scattered, so it has few points at its own height."""
    columns = Raster.under(points, COLUMN)
    counts = columns.sums()
    bottoms = np.floor(columns.sums(points[2]) / np.maximum(counts, 1) / LAYER) - LAYERS // 2
    layers = np.floor(points[2] / np.float32(LAYER)) - columns.at_points(bottoms.astype("f4"))
    boxes = columns.cells * LAYERS + layers.clip(0, LAYERS - 1).astype(np.intp)
    filling = np.bincount(boxes, minlength=counts.size * LAYERS).astype(np.int32)
    filling[1:-1] += filling[:-2] + filling[2:]
    return filling.take(boxes) >= columns.at_points(np.clip(counts // 4, 1, 3 + counts // 100))


def _nearest(table: np.ndarray, known: np.ndarray) -> np.ndarray:
    places = ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True)
    return table[tuple(places)]


def _opened_ground(lowest: np.ndarray, known: np.ndarray) -> Bool[np.ndarray, "x y"]:
    surface, ground = np.where(known, lowest, np.inf), known.copy()
    for cells in OPENINGS:
        eroded = ndimage.minimum_filter(surface, cells, mode="nearest")
        opened = ndimage.maximum_filter(np.where(known, eroded, -np.inf), cells, mode="nearest")
        with np.errstate(invalid="ignore"):
            ground &= surface - opened < min(BUMP + SLOPE * cells * CELL, HIGHEST_BUMP)
        surface = np.where(known, opened, np.inf)
    return ground


def _cliffs(lowest: np.ndarray) -> Bool[np.ndarray, "x y"]:
    """Steep faces that are larger than a roof or a crown. A wall is one step, and fits no plane."""
    known = np.isfinite(lowest)
    z, ramp = np.where(known, lowest, 0).astype(np.float64), np.arange(FACE) - FACE // 2
    mean, square = (ndimage.uniform_filter(x, FACE) for x in (z, z * z))
    rises = [
        ndimage.uniform_filter1d(ndimage.correlate1d(z, ramp / (ramp @ ramp), axis), FACE, 1 - axis)
        for axis in (0, 1)
    ]
    steepness = rises[0] ** 2 + rises[1] ** 2
    fits = steepness * ramp.var() > FACE_FIT * (square - mean**2)
    faces = fits & (steepness > (FACE_SLOPE * CELL) ** 2) & ndimage.minimum_filter(known, FACE)
    parts, count = ndimage.label(ndimage.maximum_filter(faces, 3))
    cliffs = np.zeros(count + 1, bool)
    for part in np.flatnonzero(np.bincount(parts[parts > 0]) >= CLIFF_CELLS):
        cliffs[part] = np.ptp(z[faces & (parts == part)]) > CLIFF_HEIGHT
    if not cliffs.any():
        return cliffs[parts]
    # A cliff's top is as rough as its face, and ends where a step leads down or up.
    drops = z - ndimage.minimum_filter(lowest, 3)
    return ndimage.binary_dilation(cliffs[parts], None, CLIFF_TOP, known & (drops < CLIFF_STEP))


def _grown(lowest: np.ndarray, ground: np.ndarray) -> Bool[np.ndarray, "x y"]:
    """A cell joins the ground if it continues its slope from several sides."""
    z = np.pad(np.where(np.isfinite(lowest), lowest, np.nan), 3, constant_values=np.nan)
    grown, width = np.pad(ground, 3).ravel(), z.shape[1]
    steps = np.array([[x * width + y] for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y])
    z = z.ravel()
    waiting = np.isfinite(z) & ~grown
    cells = np.flatnonzero(waiting & np.pad(ndimage.maximum_filter(ground, 3), 3).ravel())
    for _ in range(GROWTH):
        near, far = cells + steps, cells + 2 * steps
        rise = z[near] - z[far]
        fits = np.abs(z[cells] - z[near] - rise) < BEND + STEEP_BEND * np.abs(rise)
        joined = cells[(fits & grown[near] & grown[far]).sum(0) >= SIDES]
        grown[joined], waiting[joined] = True, False
        cells = np.unique(joined + np.vstack([steps, 2 * steps]))
        cells = cells[waiting[cells]]
    return grown.reshape(-1, width)[3:-3, 3:-3]


def _at_points(surface: np.ndarray, raster: Raster, across: np.ndarray) -> np.ndarray:
    """The surface as a plane in each cell. `across` is measured from the cells' centres."""
    found = raster.at_points(surface)
    for axis, offsets in enumerate(across):
        if surface.shape[axis] > 1:
            found += raster.at_points(np.gradient(surface, axis=axis)) * offsets
    return found


def heights(points: Float[np.ndarray, "3 points"]) -> Float[np.ndarray, " points"]:
    """Each point's height above the ground."""
    raster, z = Raster.under(points, CELL), points[2]
    candidates = np.where(_in_company(points), z, np.float32(np.inf))
    lowest = raster.lowest(candidates)
    if not (known := np.isfinite(lowest)).any():
        return np.zeros_like(z)
    ground = _grown(lowest, _opened_ground(lowest, known) | _cliffs(lowest))
    across = points[:2] * np.float32(1 / CELL)
    across -= np.floor(across) + np.float32(0.5)
    # On a slope the lowest point lies below its cell's centre, which a second pass makes up for.
    rough = filled(lowest, ground, FILLING)
    left = raster.lowest(candidates - _at_points(rough, raster, across))
    return z - _at_points(rough + filled(left, ground, FILLING[:2]), raster, across)
