"""ModelNet40 and ModelNet10 (Wu et al., CVPR 2015), in PointNet's HDF5 layout."""

import dataclasses
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from pcjax.data import download, hdf5
from pcjax.data.batch import Source
from pcjax.data.dataset import Dataset
from pcjax.data.preprocessing import Preprocessing
from pcjax.errors import InputError

_ZIP = "modelnet40_ply_hdf5_2048.zip"
ARCHIVE = download.Archive(
    _ZIP,
    (
        (f"https://huggingface.co/datasets/Msun/modelnet40/resolve/main/{_ZIP}", None),
        (
            f"https://github.com/ma-xu/pointMLP-pytorch/releases/download/Modenet40_dataset/{_ZIP}",
            None,
        ),
        # The original host has been down since 2024. The checksum is known for its file only.
        (f"https://shapenet.cs.stanford.edu/media/{_ZIP}", "md5:c9ab8e6dfb16f67afdab25e155c79e59"),
    ),
)
RELEASE_SHAPE = (40, 9840, 2468, 2048)  # classes, training shapes, test shapes, points
MODELNET10 = (
    *("bathtub", "bed", "chair", "desk", "dresser"),
    *("monitor", "night_stand", "sofa", "table", "toilet"),
)


def load(settings: Any) -> Dataset:
    """The data set in `data.dir`, or the downloaded release if that is empty."""
    folder = Path(settings.dir) if settings.dir else download.fetch(ARCHIVE, _check_release)
    dataset = _read(folder, settings.num_points)
    return _ten_classes(dataset) if settings.name == "modelnet10" else dataset


def _lines(path: Path) -> list[str]:
    if not path.is_file():
        raise InputError(f"{path} is missing. It is part of ModelNet's HDF5 layout.")
    if not (lines := [line.strip() for line in path.read_text("utf-8-sig").strip().splitlines()]):
        raise InputError(f"{path} is empty.")
    return [line for line in lines if line]


def _read(folder: Path, num_points: int) -> Dataset:
    lists = [*folder.glob("train_files.txt"), *folder.glob("*/train_files.txt")]
    if not lists:
        raise InputError(
            f"{folder} has no train_files.txt, so it is not ModelNet in the HDF5 layout. "
            "Point data.dir at the unpacked modelnet40_ply_hdf5_2048 folder."
        )
    folder = lists[0].parent
    classes = tuple(_lines(folder / "shape_names.txt"))

    def split(name: str) -> Source:
        # Entries are relative to the root of someone's project, so only their names count.
        names = [PureWindowsPath(line).name for line in _lines(folder / f"{name}_files.txt")]
        return hdf5.read_clouds([folder / name for name in names], num_points, len(classes))

    train, test = split("train"), split("test")
    description = f"ModelNet{len(classes)}, HDF5 layout, folder {folder.resolve().name}"
    if len(train) != RELEASE_SHAPE[1]:
        description += " (not the papers' modelnet40_ply_hdf5_2048 release)"
    return Dataset(description, classes, Preprocessing(num_points, "y"), train, test)


def _check_release(folder: Path) -> None:
    dataset = _read(folder, RELEASE_SHAPE[3])
    found = (len(dataset.classes), len(dataset.train), len(dataset.test))
    # Copies differ by the three training shapes that the HDF5 release lacks.
    if found[::2] != RELEASE_SHAPE[:3:2] or not 0 <= found[1] - RELEASE_SHAPE[1] <= 3:
        raise InputError(
            f"{ARCHIVE.name} has {found} classes, training and test shapes, where the release "
            f"has {RELEASE_SHAPE[:3]}. To use it all the same, unpack it and set data.dir."
        )


def _ten_classes(dataset: Dataset) -> Dataset:
    if dataset.classes == MODELNET10:
        return dataset
    if missing := sorted(set(MODELNET10) - set(dataset.classes)):
        raise InputError(f"data.dir lacks ModelNet10's classes {missing}.")
    codes = np.array(
        [MODELNET10.index(name) if name in MODELNET10 else -1 for name in dataset.classes], np.int32
    )

    def select(source: Source) -> Source:
        source = dataclasses.replace(source, labels=codes[source.labels])
        return source.subset(source.example_labels >= 0)

    return dataclasses.replace(
        dataset,
        description=f"ModelNet10's classes from {dataset.description}",
        classes=MODELNET10,
        train=select(dataset.train),
        test=select(dataset.test),
    )
