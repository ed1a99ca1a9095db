"""ModelNet40 and ModelNet10 (Wu et al., CVPR 2015): HDF5, resampled text, or raw meshes."""

import dataclasses
from pathlib import Path, PureWindowsPath

import numpy as np

from pcjax.config.keys import key
from pcjax.datasets import download, file_dataset, folder, hdf5
from pcjax.datasets.batch import Source
from pcjax.datasets.dataset import Dataset
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import Preprocessing

_ZIP, _REVISION = "modelnet40_ply_hdf5_2048.zip", "d5dc795541800feeb7a4b3bd3142729a0d2adf7a"
_SHA256 = "sha256:f01b8189281fae5790e39deb9f3eca86e446b771bdc665c6ad05f28d039b20e7"
ARCHIVE = download.Archive(
    _ZIP,
    (
        download.Mirror(
            f"https://huggingface.co/datasets/Msun/modelnet40/resolve/{_REVISION}/{_ZIP}", _SHA256
        ),
        # The original host, which has been down since 2024.
        download.Mirror(
            f"https://shapenet.cs.stanford.edu/media/{_ZIP}", "md5:c9ab8e6dfb16f67afdab25e155c79e59"
        ),
    ),
    most_bytes=440_000_000,  # The mirror's file has 435,335,111.
)
RELEASE_SHAPE = (40, 9840, 2468, 2048)  # classes, training shapes, test shapes, points
MODELNET10 = (
    *("bathtub", "bed", "chair", "desk", "dresser"),
    *("monitor", "night_stand", "sofa", "table", "toilet"),
)


@dataclasses.dataclass(frozen=True)
class ModelNetKeys(file_dataset.ObjectFileKeys):
    """The keys of `data` for ModelNet."""

    z_up: bool = key(False, "Turns the releases that have y up, to match the raw meshes.")


def layout_of(root: Path) -> tuple[str, Path] | None:
    """ "hdf5" or "resampled", and the folder with the lists: `root`, or one just below it."""
    for name, pattern in (("hdf5", "train_files.txt"), ("resampled", "modelnet[14]0_train.txt")):
        for found in (*root.glob(pattern), *root.glob(f"*/{pattern}")):
            return name, found.parent
    return None


def load(
    settings: ModelNetKeys, seed: int, like: Preprocessing | None = None, name: str = "modelnet40"
) -> Dataset[Source]:
    """The data set in `data.dir`, or the downloaded HDF5 release if that is empty."""
    root = Path(settings.dir) if settings.dir else download.fetch(ARCHIVE, _check_release)
    layout = layout_of(root)
    if layout is None or layout[0] == "resampled":
        listing = _resampled(layout[1], name) if layout else _raw_meshes(root)
        return file_dataset.build(
            dataclasses.replace(listing, benchmark=True), settings, seed, like
        )
    if settings.features:
        raise InputError("data.features is set, but the HDF5 layout is read as xyz alone.")
    return _read(layout[1], settings.num_points)


def _raw_meshes(root: Path) -> file_dataset.Listing:
    root = next(root.glob("ModelNet[14]0"), root)
    if not any(root.glob("*/train/*.off")):
        raise InputError(
            f"{root} is not ModelNet: it has no train_files.txt, modelnet40_train.txt or "
            "CLASS/train/*.off. For your own files, use --config=folder_classify."
        )
    listing = folder.list_files(root, "z")
    return dataclasses.replace(listing, description=f"ModelNet meshes, {listing.description}")


def _resampled(root: Path, name: str) -> file_dataset.Listing:
    prefix = name if (root / f"{name}_train.txt").exists() else "modelnet40"
    examples = [
        file_dataset.Example(root / label / f"{shape}.txt", label, split)
        for split in ("train", "test")
        for shape in hdf5.read_list(root / f"{prefix}_{split}.txt")
        for label in [shape.rpartition("_")[0]]
    ]
    return file_dataset.Listing(f"{prefix}_normal_resampled", "y", examples, "x,y,z,nx,ny,nz")


def _read(root: Path, num_points: int) -> Dataset:
    classes = tuple(hdf5.read_list(root / "shape_names.txt"))

    def split(name: str) -> Source:
        # Entries are relative to the root of someone's project, so only their names count.
        names = [PureWindowsPath(line).name for line in hdf5.read_list(root / f"{name}_files.txt")]
        return hdf5.read_clouds([root / name for name in names], num_points, len(classes))

    train, test = split("train"), split("test")
    description = f"ModelNet{len(classes)}, HDF5 layout, folder {root.resolve().name}"
    if len(train) != RELEASE_SHAPE[1]:
        description += " (not the papers' modelnet40_ply_hdf5_2048 release)"
    return Dataset(description, classes, Preprocessing(num_points, "y"), train, test)


def _check_release(root: Path) -> None:
    dataset = _read((layout_of(root) or ("", root))[1], RELEASE_SHAPE[3])
    found = (len(dataset.classes), len(dataset.train), len(dataset.test))
    # Copies differ by the three training shapes that the HDF5 release lacks.
    if found[::2] != RELEASE_SHAPE[:3:2] or not 0 <= found[1] - RELEASE_SHAPE[1] <= 3:
        raise InputError(
            f"{ARCHIVE.name} has {found} classes, training and test shapes, where the release "
            f"has {RELEASE_SHAPE[:3]}. To use it all the same, unpack it and set data.dir."
        )


def load_ten_classes(settings: ModelNetKeys, seed: int, like: Preprocessing | None) -> Dataset:
    """ModelNet10, or its classes from ModelNet40."""
    dataset = load(settings, seed, like, "modelnet10")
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

    description = f"ModelNet10's classes from {dataset.description}"
    return dataset.map_splits(select, description=description, classes=MODELNET10)
