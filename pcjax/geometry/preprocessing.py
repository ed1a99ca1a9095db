"""How sampled points become a network's input. A saved model carries these settings."""

import dataclasses
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from pcjax.errors import InputError

SIZE = "size"  # a feature that is made here: the logarithm of the cloud's radius
# Two more, for scenes: xyz from the scene's low corner, and the same as a share of its extent.
SCENE_XYZ, RELATIVE_XYZ = "scene_xyz", "relative_xyz"
HEIGHT, RETURNS = "height", "returns"  # of tiled scenes: see `surroundings`
# The channels of each feature that has more than one.
WIDTHS = {"normals": 3, "colors": 3, SCENE_XYZ: 3, RELATIVE_XYZ: 3, HEIGHT: 3, RETURNS: 2}
# How an object's points are chosen. The first is random too, but follows their order in the file.
SAMPLINGS = BY_ORDER, RANDOM, EVEN = "by_order", "random", "even"
GROUND_QUANTILE = 100  # One in this many of a block's points may be noise below its ground.
HEADING_STEPS = 10, 2.5, 0.625  # degrees: each round of `_heading` tries four to either side

# NumPy on the host, or JAX in an export. The array API serves both, but has no common type.
type Array = Any


def width(features: tuple[str, ...]) -> int:
    """The number of channels that these features take."""
    return sum(WIDTHS.get(name, 1) for name in features)


def check_up(up: str) -> str:
    """The name of a vertical axis, as a caller gave it."""
    if up not in ("y", "z"):
        raise InputError(f'up must be "y" or "z", not {up!r}.')
    return up


def turn_upright(rows: np.ndarray, up: str, wanted: str, normals: bool) -> np.ndarray:
    """Rotates xyz, and the normals that follow it, about x so that axis `up` becomes `wanted`."""
    if up == wanted:
        return rows
    turned, sign = rows.copy(), 1 if wanted == "z" else -1
    for y in (1, 4) if normals else (1,):
        turned[..., y], turned[..., y + 1] = -sign * rows[..., y + 1], sign * rows[..., y]
    return turned


def turn(vectors: Float[Array, "batch points 3"], angles: Float[Array, " batch"], up: str) -> Array:
    """Rotates each cloud about the up axis. NumPy or JAX."""
    xp = vectors.__array_namespace__()
    # Written out, because a GPU would round a matrix product to ten bits.
    x, y, z = vectors[..., 0], vectors[..., 1], vectors[..., 2]
    cos, sin = xp.cos(angles)[:, None], xp.sin(angles)[:, None]
    if up == "y":
        return xp.stack([x * cos - z * sin, y, x * sin + z * cos], axis=-1)
    return xp.stack([x * cos - y * sin, x * sin + y * cos, z], axis=-1)


def _heading(xp: ModuleType, x: Array, y: Array) -> Array:
    """The turn that gives each centred cloud's footprint the smallest bounding rectangle.

    The search starts from the farthest point, so its outcome does not depend on the heading.
    """

    def at(values: Array, places: Array) -> Array:
        return xp.take_along_axis(values, places[:, None], axis=1)

    farthest = (x * x + y * y).argmax(1)
    best, (x, y) = -xp.atan2(at(y, farthest), at(x, farthest)), (x[:, None], y[:, None])
    for step in HEADING_STEPS:
        angles = best + xp.asarray(np.radians(step * np.arange(-4, 5))[None], dtype=best.dtype)
        cos, sin = xp.cos(angles)[..., None], xp.sin(angles)[..., None]
        areas = xp.ptp(x * cos - y * sin, axis=2) * xp.ptp(x * sin + y * cos, axis=2)
        best = at(angles, areas.argmin(1))
    return best[:, 0]


@dataclasses.dataclass(frozen=True)
class Blocks:
    """How a scene is cut into square columns of full height. Lengths are in the files' unit."""

    size: float  # the side of a block
    spacing: float  # In prediction, one point stands for each voxel of this side.
    unit: float = 1.0  # the length that the network sees as 1
    # Height counts from the lowest level of the "scene" or the "block". In tiles it counts from
    # the "terrain" or from the "floors".
    ground: str = "scene"


@dataclasses.dataclass(frozen=True)
class Proportions:
    """Those of the training scenes, which show when another scene has another unit or up axis."""

    metres: float | None  # in their unit, if that is known
    spacing: float  # between points, seen from above
    relief: float  # the height of the taller things
    storey: float  # from floor to ceiling; 0 outdoors


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Objects are centred and scaled to the unit ball. Scenes are cut into `blocks`."""

    num_points: int  # the most in one cloud or block
    up: str  # the files' vertical axis, "y" or "z"
    features: tuple[str, ...] = ()  # beside xyz; "normals" comes first and "size" last
    means: tuple[float, ...] = ()  # of each feature channel in the training data; () for zeros
    scales: tuple[float, ...] = ()
    blocks: Blocks | None = None
    align: bool = False  # Objects are turned about the up axis, to lie along the other two.
    proportions: Proportions | None = None  # With them, a scene is taken in tiles, not blocks.
    sampling: str = BY_ORDER

    def __post_init__(self) -> None:
        check_up(self.up)
        if self.sampling not in SAMPLINGS:
            raise InputError(f"The sampling must be one of {SAMPLINGS}, not {self.sampling!r}.")
        numbers = [*self.scales, *(dataclasses.astuple(self.blocks)[:3] if self.blocks else ())]
        if not (
            isinstance(self.num_points, int)
            and all(0 < number < np.inf for number in (self.num_points, *numbers))
            and np.isfinite(self.means).all()
            and len(self.means) == len(self.scales) in (0, width(self.features))
        ):
            raise InputError(f"A size, mean or scale is missing or out of range in {self}.")

    @property
    def fields(self) -> tuple[str, ...]:
        """The features that `normalize` is given."""
        return tuple(name for name in self.features if name != SIZE)

    @property
    def network_up(self) -> str:
        """The vertical axis of the network's input. Scenes are turned to z."""
        return "z" if self.blocks else self.up

    def channels(self, name: str) -> slice:
        """Where a feature lies among the features' channels."""
        first = width(self.features[: self.features.index(name)])
        return slice(first, first + WIDTHS.get(name, 1))

    def moments(self, name: str) -> tuple[float, float] | None:
        """A feature's mean and standard deviation in the training data, if they were recorded."""
        if not self.means:
            return None
        channels = self.channels(name)
        return float(np.mean(self.means[channels])), float(np.mean(self.scales[channels]))

    def normalize(
        self,
        rows: Float[Array, "batch points channels"],
        mask: Bool[Array, "batch points"] | None = None,
    ) -> Array:
        """From xyz in the files' unit and the `fields`, to xyz and the features. NumPy or JAX."""
        xp = rows.__array_namespace__()
        real = xp.ones_like(rows[..., :1]) if mask is None else mask[..., None].astype(rows.dtype)
        points, features = rows[..., :3], rows[..., 3:]
        if self.blocks and self.proportions:
            points = points * real / self.blocks.unit
        elif self.blocks:
            points = _in_block(xp, points, real > 0, self.blocks) * real
        else:
            centre = (points * real).sum(1, keepdims=True) / real.sum(1, keepdims=True)
            points = (points - centre) * real
            radius = xp.sqrt((points**2).sum(2, keepdims=True).max(1, keepdims=True))
            radius = xp.maximum(radius, xp.finfo(rows.dtype).tiny)
            points = points / radius
            if SIZE in self.features:
                features = xp.concat([features, xp.log(radius) * real], axis=-1)
        if self.means:
            means, scales = (xp.asarray([[v]], dtype=rows.dtype) for v in (self.means, self.scales))
            features = (features - means) / scales
        if self.proportions:  # What a scan did not measure gets the mean.
            features = xp.where(xp.isfinite(features), features, 0)
        return self.aligned(xp.concat([points, features], axis=-1))

    def aligned(self, rows: Float[Array, "batch points channels"], _: object = None) -> Array:
        """The last part of `normalize`. Padding is at the centre, where it has no effect."""
        if not self.align:
            return rows
        xp = rows.__array_namespace__()
        angles = _heading(xp, rows[..., 0], rows[..., 2 if self.up == "y" else 1])
        end = 6 if "normals" in self.features else 3
        vectors = [turn(rows[..., n : n + 3], angles, self.up) for n in range(0, end, 3)]
        return xp.concat([*vectors, rows[..., end:]], axis=-1)

    def standardized(self, features: Callable[[], Iterable[np.ndarray]]) -> "Preprocessing":
        """With zero mean and unit variance on these tables of [points, feature channels]."""
        if not self.features:
            return self

        def mean_of(function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
            total, count = np.zeros((2, width(self.features)))
            for table in features():
                known = np.isfinite(table)
                total += function(table.astype(np.float64)).sum(0, where=known)
                count += known.sum(0)
            return total / np.maximum(count, 1)

        means = mean_of(lambda values: values)
        scales = np.sqrt(mean_of(lambda values: (values - means) ** 2))
        scales[scales <= 1e-6 * np.abs(means)] = 1  # a constant channel
        if "normals" in self.features:
            means[:3], scales[:3] = 0, 1  # They are rotated later, so they must stay vectors.
        return dataclasses.replace(self, means=tuple(means.tolist()), scales=tuple(scales.tolist()))


def _in_block(xp: ModuleType, points: Array, real: Array, blocks: Blocks) -> Array:
    """As in PointNet, x and y count from their least value plus half a block."""
    x, y, z = (xp.where(real[..., 0], points[..., axis], xp.inf) for axis in range(3))
    origin = [values.min(1, keepdims=True) + blocks.size / 2 for values in (x, y)]
    if blocks.ground == "block":
        ground = xp.take_along_axis(xp.sort(z, axis=1), real.sum(1) // GROUND_QUANTILE, axis=1)
    else:
        ground = xp.zeros_like(origin[0])
    return (points - xp.stack([*origin, ground], axis=-1)) / blocks.unit


def feature_names(listed: str) -> tuple[str, ...]:
    """A config's `data.features`, in the order of `Preprocessing.features`."""
    names = dict.fromkeys(filter(None, map(str.strip, listed.split(","))))
    return tuple(sorted(names, key=lambda name: (name != "normals", name == SIZE)))
