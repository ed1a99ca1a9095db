"""Points spread evenly over an object, however densely each side was scanned."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import spatial

from pcjax.geometry.preprocessing import Array

CANDIDATES = 3  # for each point that is wanted
FINEST_CELL = 2.0**-14  # in radii
EVEN_SPREAD = 0.33  # of the gaps between points, over their mean. Random points have 0.5.

# Dust has so many times the room around it that all but the sparsest share of the points have.
SPARSER, SPARSE_SHARE, NEIGHBORS, LEAST_POINTS = 4.0, 0.1, 6, 100
LEAST_BULK, BULK_PER_OFFSET = 0.35, 0.3  # It needs more where it lies to one side of the rest.

type Points = Float[np.ndarray, "points 3"]


def _in_own_frame(points: Points) -> Points:
    """Along the principal axes of the unit ball, so that a pose or a unit changes no choice."""
    centred = points - points.mean(0)
    centred /= np.abs(centred).max() or 1
    turned = centred @ np.linalg.eigh(centred.T @ centred)[1]
    return turned / (np.linalg.norm(turned, axis=1).max() or 1)


def farthest(points: Points, count: int) -> Int[np.ndarray, " chosen"]:
    """The outermost point, and then each time the one that is farthest from all chosen so far."""
    if len(points) <= count:
        return np.arange(len(points))
    local = _in_own_frame(points)
    squares, ones = (local**2).sum(1), np.ones(len(local))
    # |p - q|² is one product of these rows.
    left, right = np.column_stack([-2 * local, ones, squares]), np.vstack([local.T, squares, ones])
    chosen, gaps = np.full(count, squares.argmax()), np.full(len(local), np.inf)
    for number in range(1, count):
        np.minimum(gaps, left[last := chosen[number - 1]] @ right, out=gaps)
        gaps[last] = -1
        chosen[number] = gaps.argmax()
    return chosen


def thinned(points: Points, least: int) -> tuple[np.ndarray, np.ndarray]:
    """The most central point of each cell and the cell's count, in a grid of `least` or more."""
    if len(points) <= least:
        return np.arange(len(points)), np.ones(len(points), int)
    local, side = _in_own_frame(points), 2.5 / least**0.5
    while True:
        cells = np.floor(local / side)
        keys = cells.astype(np.int64) @ np.array([1 << 40, 1 << 20, 1])
        ordered = np.sort(keys)
        starts = np.flatnonzero(np.diff(ordered, prepend=ordered[0] - 1))
        if len(starts) >= least or side < FINEST_CELL:
            off_centre = ((local / side - cells - 0.5) ** 2).sum(1)
            return np.lexsort((off_centre, keys))[starts], np.diff(starts, append=len(keys))
        side *= min((len(starts) / least) ** 0.5, 0.85)


def bulk(groups: Float[Array, "groups points 3"]) -> Float[Array, " groups"]:
    """1 for points that fill a ball, and 0 for those on a plane or a line. NumPy or JAX."""
    xp = groups.__array_namespace__()
    x, y, z = xp.unstack(groups - groups.mean(1, keepdims=True), axis=2)
    xx, yy, zz, xy, xz, yz = (v.sum(1) for v in (x * x, y * y, z * z, x * y, x * z, y * z))
    determinant = xx * (yy * zz - yz**2) - xy * (xy * zz - xz * yz) + xz * (xy * yz - xz * yy)
    return 27 * determinant / xp.maximum((xx + yy + zz) ** 3, 1e-30)


def find_dust(points: Points, counts: Int[np.ndarray, " points"]) -> Bool[np.ndarray, " points"]:
    """Dust around an object, which farthest points would prefer to the object itself.

    It is far sparser than the rest, and fills the space around it. A sparsely scanned side lies on
    surfaces, beside the rest. Each point stands for `counts` measured ones.
    """
    if len(points) < LEAST_POINTS:
        return np.zeros(len(points), bool)
    local = _in_own_frame(points)
    distances, near = spatial.KDTree(local, balanced_tree=False).query(local, NEIGHBORS)
    room = distances[:, -1] ** 2 / counts[near].sum(1)
    usual = np.quantile(room, 1 - SPARSE_SHARE, weights=counts, method="inverted_cdf")
    sparse = (room > SPARSER * usual) & (usual > 0)
    if len(lone := local[sparse]) < 2 * NEIGHBORS:
        return sparse
    groups = lone[spatial.KDTree(lone).query(lone, 2 * NEIGHBORS)[1]]
    offset = np.linalg.norm(lone.mean(0) - local[~sparse].mean(0)) / (lone.var(0).sum() ** 0.5 or 1)
    return sparse & (bulk(groups).mean() > LEAST_BULK + BULK_PER_OFFSET * offset)


def is_even(clouds: Float[np.ndarray, "clouds points 3"]) -> bool:
    """Whether these stored clouds were sampled by farthest points."""
    if clouds.shape[1] < 2:
        return False
    gaps = np.array([spatial.KDTree(cloud).query(cloud, 2)[0][:, 1] for cloud in clouds])
    return bool(np.median(gaps.std(1) - EVEN_SPREAD * gaps.mean(1)) < 0)
