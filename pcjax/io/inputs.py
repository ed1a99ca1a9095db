"""What a caller may pass as input: one cloud or many, files or folders."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pcjax.errors import InputError
from pcjax.io.formats import Input, find_files


def is_many(x: object) -> bool:
    """True for a list of inputs or an array [clouds, points, 3]; false for a list of points."""
    if isinstance(x, list | tuple):
        return not (x and isinstance(x[0], list | tuple) and np.ndim(x[0]) == 1)
    return getattr(x, "ndim", 0) == 3


def as_list(x: Any) -> list[Input]:
    """The inputs, whether one was given or many."""
    return list(x) if is_many(x) else [x]


def find_inputs(paths: Sequence[Path]) -> list[tuple[Path, Path]]:
    """Each file, with the path that it was found under."""
    found = [(path, find_files(path)) for path in paths]
    if empty := [path for path, files in found if not files]:
        raise InputError(f"{empty[0]} holds no point-cloud files.")
    return [(file, path) for path, files in found for file in files]
