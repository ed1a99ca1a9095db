"""A point cloud or mesh, as a file holds it."""

import collections
import dataclasses
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from pcjax.errors import InputError
from pcjax.io.scales import Scaled

type Column = np.ndarray | Callable[[], np.ndarray]
type Polygons = Int[np.ndarray, "polygons corners"] | Sequence[Sequence[int]]

# What programs store in every row of a field that they have room for, and did not measure.
# White is 255 or 255 * 256 where 8-bit colours are kept in 16 bits.
FILLERS = {
    "colors": (0, 1, 255 / 65535, 65280 / 65535),
    **dict.fromkeys(("normals", "intensity", "classification"), (0,)),
}


class Fields(collections.UserDict[str, Any]):
    """Arrays by name. Readers may give a function, which is called when the field is first used."""

    def __getitem__(self, name: str) -> np.ndarray:
        if callable(self.data[name]):
            self.data[name] = self.data[name]()
        return self.data[name]

    def __repr__(self) -> str:
        return f"Fields({', '.join(self.data)})"


@dataclasses.dataclass
class Stored:
    """How a file held a cloud, so that writing it again loses nothing."""

    names: list[str] = dataclasses.field(default_factory=list)  # of its columns, as spelled
    scaled: dict[str, Scaled] = dataclasses.field(default_factory=dict)
    skipped: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # columns with no name
    polygons: Polygons | None = None
    others: list[str] = dataclasses.field(default_factory=list)  # data that a cloud cannot hold
    layout: object = None  # known only to the module that read it
    las_classes: bool = False
    up: str | None = None  # where the format sets the vertical axis
    # Metres in a horizontal and in a vertical unit, if the file says so. Finding them takes time.
    units: Callable[[], tuple[float, float] | None] = lambda: None


@dataclasses.dataclass(eq=False)
class Cloud:
    """Every row of a file, NaN rows too.

    Whatever the format, `fields` has `colors` [N, 3] from 0 to 1, `normals` [N, 3] and `intensity`
    from 0 to 1, where the file has them. Other fields keep their own names, in lower case.

    Where a format leaves a field's scale open, `other_scales` has the factor that gives each other
    reading. `refusals` says why a field that the file holds could not be read.
    """

    points: Float[np.ndarray, "points 3"]
    fields: MutableMapping[str, np.ndarray] = dataclasses.field(default_factory=Fields)
    labels: Int[np.ndarray, " points"] | None = None
    faces: Int[np.ndarray, "faces 3"] | None = None
    other_scales: dict[str, tuple[float, ...]] = dataclasses.field(default_factory=dict)
    refusals: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)
    stored: Stored = dataclasses.field(default_factory=Stored, repr=False)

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
        """Whether any point has a label. -1 stands for none."""
        return self.labels is not None and bool(np.any(np.not_equal(self.labels, -1)))

    @property
    def has_las_classes(self) -> bool:
        """Whether the labels are a LAS file's `classification`, whose codes have set meanings."""
        return self.labels is not None and self.stored.las_classes

    def usable(self) -> Bool[np.ndarray, " points"]:
        """The points that are finite, and not withheld, which is how LAS deletes one."""
        x, y, z = np.isfinite(self.points).T
        if "withheld" in self.fields:
            return x & y & z & (self.field("withheld")[:, 0] != 1)
        return x & y & z

    def has(self, name: str) -> bool:
        """Whether a field holds measurements, and not only NaN or a filler such as all black."""
        if name not in self.fields:
            return False
        values = np.asarray(self.fields[name])
        if values.dtype.kind not in "iuf" or values.shape[:1] != (len(self.points),):
            return True

        def is_measured(step: int) -> bool:
            rows = values[::step][np.isfinite(self.points[::step]).all(1)]
            rows, fillers = rows[np.isfinite(rows)], FILLERS.get(name, ())
            return len(rows) > 0 and all((np.abs(rows - float(f)) > 1e-7).any() for f in fillers)

        return is_measured(len(values) // 64 + 1) or is_measured(1)  # A few rows often settle it.

    def field(self, name: str) -> Float[np.ndarray, "points width"]:
        """A field as a table with a row per point."""
        if name in self.refusals and name not in self.fields:
            raise InputError(self.refusals[name])
        values = np.asarray(self.fields[name])
        if values.ndim == 0 or len(values) != len(self.points):
            raise InputError(f"the field {name} needs {len(self.points)} rows, one per point.")
        return values.reshape(len(values), int(np.prod(values.shape[1:])))

    def select(self, rows: np.ndarray) -> "Cloud":
        """Some of the points, with their fields and labels, and without faces."""
        return Cloud(
            self.points[rows],
            {name: np.asarray(values)[rows] for name, values in self.fields.items()},
            None if self.labels is None else np.asarray(self.labels)[rows],
            other_scales=dict(self.other_scales),
            refusals=dict(self.refusals),
            stored=dataclasses.replace(
                self.stored, names=[], scaled={}, skipped={}, polygons=None, others=[]
            ),
        )


def triangulate(polygons: Polygons) -> Int[np.ndarray, "faces 3"]:
    """A fan of triangles for each polygon, from a table or from rows of unequal length."""
    if isinstance(polygons, np.ndarray):
        fans = [polygons[:, [0, k, k + 1]] for k in range(1, polygons.shape[1] - 1)]
        return np.stack(fans, 1).reshape(-1, 3) if fans else np.zeros((0, 3), np.int64)
    triangles = [(row[0], row[k], row[k + 1]) for row in polygons for k in range(1, len(row) - 1)]
    return np.array(triangles, np.int64).reshape(-1, 3)
