"""Labelled clouds in HDF5 files with the keys `data` and `label`."""

from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np

from pcjax.data.batch import Source
from pcjax.errors import InputError


def read_clouds(paths: Sequence[Path], num_points: int, classes: int) -> Source:
    """The first `num_points` points of every cloud. These files store points in no scan order."""
    points, labels = zip(*(_read_file(path, num_points, classes) for path in paths), strict=True)
    if not sum(map(len, labels)):
        raise InputError(f"{paths[0]} holds no clouds.")
    return Source.of(np.concatenate(points), np.concatenate(labels))


def _read_file(path: Path, num_points: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    try:
        with h5py.File(path, "r") as file:
            if "data" not in file or "label" not in file:
                raise InputError(f"{path} needs the keys data and label, but has {list(file)}.")
            data, labels = file["data"], np.ravel(file["label"])
            if data.ndim != 3 or data.shape[2] != 3 or len(data) != len(labels):
                raise InputError(
                    f"{path} needs data of shape [clouds, points, 3] and a label per cloud, "
                    f"but has data {data.shape} and {len(labels)} labels."
                )
            if data.shape[1] < num_points:
                raise InputError(
                    f"data.num_points is {num_points}, but {path} stores {data.shape[1]} points "
                    f"a cloud. Pass --config.data.num_points={data.shape[1]} or fewer."
                )
            points = data[:, :num_points].astype(np.float32)
    except OSError as error:
        raise InputError(
            f"{path} is missing, truncated or not HDF5 ({error}). Copy or download it again."
        ) from error
    if (wrong := np.flatnonzero(~np.isin(labels, np.arange(classes)))).size:
        raise InputError(
            f"{path}: cloud {wrong[0]} has label {labels[wrong[0]]}, but the {classes} class "
            f"names allow 0 to {classes - 1}. Correct the label or the list of names."
        )
    if (wrong := np.flatnonzero(~np.isfinite(points).all((1, 2)))).size:
        raise InputError(f"{path}: cloud {wrong[0]} has non-finite points. Repair or remove it.")
    return points, labels
