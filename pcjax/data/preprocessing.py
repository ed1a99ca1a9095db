"""How sampled points become a network's input. A saved model carries these settings."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

SIZE = "size"  # a feature that is made here: the logarithm of the cloud's radius
WIDTHS = {"normals": 3, "colors": 3}  # Any other feature has one channel.

Rows = Float[Any, "batch points channels"]


def width(features: tuple[str, ...]) -> int:
    """The number of channels that these features take."""
    return sum(WIDTHS.get(name, 1) for name in features)


def turn_upright(rows: Any, up: str, wanted: str, normals: bool) -> Any:
    """Rotates xyz, and the normals that follow it, about x so that axis `up` becomes `wanted`."""
    if up == wanted:
        return rows
    turned, sign = rows.copy(), 1 if wanted == "z" else -1
    for y in (1, 4) if normals else (1,):
        turned[..., y], turned[..., y + 1] = -sign * rows[..., y + 1], sign * rows[..., y]
    return turned


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Clouds have up to `num_points` points, and are centred and scaled to the unit ball."""

    num_points: int
    up: str  # "y" or "z"
    features: tuple[str, ...] = ()  # beside xyz; "normals" comes first and "size" last
    means: tuple[float, ...] = ()  # of each feature channel in the training data; () for zeros
    scales: tuple[float, ...] = ()

    @property
    def fields(self) -> tuple[str, ...]:
        """The features that must come from the file."""
        return tuple(name for name in self.features if name != SIZE)

    def normalize(self, rows: Rows, mask: Bool[np.ndarray, "batch points"] | None = None) -> Any:
        """From xyz in any unit and the `fields`, to xyz and the features. NumPy or JAX."""
        xp: Any = rows.__array_namespace__()
        real = xp.ones_like(rows[..., :1]) if mask is None else mask[..., None].astype(rows.dtype)
        centre = (rows[..., :3] * real).sum(1, keepdims=True) / real.sum(1, keepdims=True)
        points = (rows[..., :3] - centre) * real
        radius = xp.sqrt((points**2).sum(2, keepdims=True).max(1, keepdims=True))
        radius = xp.maximum(radius, xp.finfo(rows.dtype).tiny)
        features = rows[..., 3:]
        if SIZE in self.features:
            features = xp.concat([features, xp.log(radius) * real], axis=-1)
        if self.means:
            means, scales = (xp.asarray([[v]], dtype=rows.dtype) for v in (self.means, self.scales))
            features = (features - means) / scales
        return xp.concat([points / radius, features], axis=-1)
