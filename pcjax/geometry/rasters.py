"""Maps of a scene from above. Points are in voxels, and start from a corner of the map."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage


class Raster(NamedTuple):
    """Square cells, and the one that each point lies in."""

    shape: tuple[int, int]
    side: int
    cells: Int[np.ndarray, " points"]

    @classmethod
    def under(cls, points: Float[np.ndarray, "3 points"], side: int) -> "Raster":
        """The least one that holds the points."""
        x, y = (points[:2] * np.float32(1 / side)).astype(np.int32)
        shape = int(x.max()) + 1, int(y.max()) + 1
        return cls(shape, side, x.astype(np.intp) * shape[1] + y)

    def sums(self, values: np.ndarray | None = None) -> Float[np.ndarray, "x y"]:
        """Of each cell's values, or else the number of its points."""
        return np.bincount(self.cells, values, np.prod(self.shape)).reshape(self.shape)

    def lowest(self, values: Float[np.ndarray, " points"]) -> Float[np.ndarray, "x y"]:
        """Each cell's least value, or infinity."""
        found = np.full(self.shape, np.inf, values.dtype)
        np.minimum.at(found.ravel(), self.cells, values)
        return found

    def at_points(self, table: np.ndarray) -> np.ndarray:
        """The value of each point's cell."""
        return table.ravel().take(self.cells)


def window_sums(table: np.ndarray, cells: int) -> np.ndarray:
    """Over the square of this many cells a side around each cell."""
    return ndimage.uniform_filter(table, cells, np.float64, "constant", axes=(0, 1)) * cells**2


def filled(
    table: Float[np.ndarray, "x y"], known: Bool[np.ndarray, "x y"], windows: tuple[int, ...]
) -> Float[np.ndarray, "x y"]:
    """The known cells, and between them a mean in which near ones count far more. Else zeros."""
    values, total, weight = np.where(known, table, 0), 0.0, 1e-30
    for cells in windows:
        count = np.rint(window_sums(known, cells))
        total = total + window_sums(values, cells) * (count > 0) / cells**4
        weight = weight + count / cells**4
    return np.where(known, table, total / weight).astype(np.float32)
