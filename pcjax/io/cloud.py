"""A point cloud or mesh, as a file holds it."""

import collections
import dataclasses
from collections.abc import MutableMapping
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from pcjax.errors import InputError


class Fields(collections.UserDict[str, Any]):
    """Arrays by name. Readers may give a function, which is called when the field is first used."""

    def __getitem__(self, name: str) -> np.ndarray:
        if callable(self.data[name]):
            self.data[name] = self.data[name]()
        return self.data[name]

    def __repr__(self) -> str:
        return f"Fields({', '.join(self.data)})"


@dataclasses.dataclass(eq=False)
class Cloud:
    """Every row of a file, NaN rows too.

    Whatever the format, `fields` has `colors` [N, 3] from 0 to 1, `normals` [N, 3] and `intensity`
    from 0 to 1, where the file has them. Other fields keep their own names, in lower case.
    """

    points: Float[np.ndarray, "points 3"]
    fields: MutableMapping[str, Any] = dataclasses.field(default_factory=Fields)
    labels: Int[np.ndarray, " points"] | None = None
    faces: Int[np.ndarray, "faces 3"] | None = None
    las: Any = dataclasses.field(default=None, repr=False)  # a LAS file's own header and records

    def __post_init__(self) -> None:
        self.points = np.asarray(self.points, np.float64)
        if self.points.ndim != 2 or self.points.shape[1] != 3:
            raise InputError(f"points must be [N, 3], but are {list(self.points.shape)}.")
        if self.faces is not None:
            self.faces = np.asarray(self.faces, np.int64).reshape(-1, 3)
            if not len(self.faces):
                self.faces = None
            elif not 0 <= self.faces.min() <= self.faces.max() < len(self.points):
                raise InputError(f"a face refers to a vertex outside 0 to {len(self.points) - 1}.")

    @property
    def has_labels(self) -> bool:
        """LAS always has a classification; where it is 0 throughout, nothing was classified."""
        return self.labels is not None and (self.las is None or bool(np.any(self.labels)))

    def has(self, name: str) -> bool:
        """Likewise, LAS has room for intensity and colours whether or not they were measured."""
        unfilled = self.las is not None and name in ("intensity", "colors")
        return name in self.fields and not (unfilled and not self.fields[name].any())

    def field(self, name: str) -> Float[np.ndarray, "points width"]:
        """A field as a table with a row per point."""
        values = np.asarray(self.fields[name])
        if values.ndim == 0 or len(values) != len(self.points):
            raise InputError(f"the field {name} needs {len(self.points)} rows, one per point.")
        return values.reshape(len(values), -1)

    def select(self, rows: np.ndarray) -> "Cloud":
        """Some of the points, with their fields and labels, and without faces."""
        fields = {name: np.asarray(values)[rows] for name, values in self.fields.items()}
        labels = None if self.labels is None else np.asarray(self.labels)[rows]
        return Cloud(self.points[rows], fields, labels, las=self.las)


def triangulate(polygons: Any) -> Int[np.ndarray, "faces 3"]:
    """A fan of triangles for each polygon, from a table or from rows of unequal length."""
    if isinstance(polygons, np.ndarray):
        fans = [polygons[:, [0, k, k + 1]] for k in range(1, polygons.shape[1] - 1)]
        return np.stack(fans, 1).reshape(-1, 3) if fans else np.zeros((0, 3), np.int64)
    triangles = [(row[0], row[k], row[k + 1]) for row in polygons for k in range(1, len(row) - 1)]
    return np.array(triangles, np.int64).reshape(-1, 3)
