"""Labelled clouds in HDF5 files with the keys `data` and `label`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np

from pcjax.datasets.batch import Source
from pcjax.errors import InputError


def read_list(path: Path) -> list[str]:
    """The lines of one of the lists that come with these files."""
    if not path.is_file():
        raise InputError(f"{path} is missing. It is part of the data set's layout.")
    if not (lines := [line.strip() for line in path.read_text("utf-8-sig").strip().splitlines()]):
        raise InputError(f"{path} is empty.")
    return [line for line in lines if line]


def read_clouds(
    paths: Sequence[Path], num_points: int, classes: int, redrawn: bool = False
) -> Source:
    """Clouds of xyz, with a label each. If `redrawn`, training takes any of a cloud's points."""
    points, labels = zip(
        *(read_file(path, num_points, whole=redrawn) for path in paths), strict=True
    )
    for path, stored in zip(paths, labels, strict=True):
        if (wrong := np.flatnonzero(~np.isin(stored, np.arange(classes)))).size:
            raise InputError(
                f"{path}: cloud {wrong[0]} has label {stored[wrong[0]]}, but the {classes} class "
                f"names allow 0 to {classes - 1}. Correct the label or the list of names."
            )
    source = Source.of(np.concatenate(points), np.concatenate(labels))
    return dataclasses.replace(source, drawn=num_points if redrawn else None)


def read_file(
    path: Path, num_points: int, channels: int = 3, per_point: bool = False, whole: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The first `num_points` points of every cloud, or its `whole`. They are in no scan order."""
    try:
        with h5py.File(path, "r") as file:
            if "data" not in file or "label" not in file:
                raise InputError(f"{path} needs the keys data and label, but has {list(file)}.")
            data, labels = file["data"], np.ravel(file["label"])
            labelled = data.shape[: 1 + per_point]
            if data.shape[2:] != (channels,) or np.prod(labelled) != len(labels):
                raise InputError(
                    f"{path} needs data of shape [clouds, points, {channels}] and a label per "
                    f"{'point' if per_point else 'cloud'}, but has data {data.shape} and "
                    f"{len(labels)} labels."
                )
            if not len(data):
                raise InputError(f"{path} holds no clouds.")
            if data.shape[1] < num_points:
                raise InputError(
                    f"data.num_points is {num_points}, but {path} stores {data.shape[1]} points "
                    f"a cloud. Pass --config.data.num_points={data.shape[1]} or fewer."
                )
            points = data[:, : None if whole else num_points].astype(np.float32)
    except OSError as error:
        raise InputError(
            f"{path} is missing, truncated or not HDF5 ({error}). Copy or download it again."
        ) from error
    if (wrong := np.flatnonzero(~np.isfinite(points).all((1, 2)))).size:
        raise InputError(f"{path}: cloud {wrong[0]} has non-finite points. Repair or remove it.")
    return points, labels.reshape(labelled)[:, :num_points] if per_point else labels
