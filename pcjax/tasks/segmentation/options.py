"""What a caller may say about how a scene is labelled."""

import dataclasses
import math

from pcjax.errors import InputError
from pcjax.geometry.preprocessing import check_up

MAX_OVERLAP = 16


@dataclasses.dataclass(frozen=True)
class Options:
    """What is unset comes from the file, or is as in training."""

    up: str | None = None
    scale: float | None = None  # multiplies the coordinates, to give them the unit of training
    overlap: int = 2  # blocks: the number of staggered tilings
    smoothing: bool = True  # blocks
    cluster: str | None = None  # tiles: the address of a Dask scheduler
    progress: bool = False
    checked: bool = True  # tiles: whether the scene's shape may overrule the unit and the up axis

    def __post_init__(self) -> None:
        if self.up is not None:
            check_up(self.up)
        if self.scale is not None and not 0 < self.scale < math.inf:
            raise InputError(f"scale must be positive, not {self.scale}.")
        if self.overlap not in range(1, MAX_OVERLAP + 1):
            raise InputError(f"overlap must be from 1 to {MAX_OVERLAP}, not {self.overlap}.")
