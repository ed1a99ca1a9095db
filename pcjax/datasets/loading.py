"""From a config to its data set."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pcjax.datasets import folder, modelnet, objectnn, scanobjectnn, synthetic
from pcjax.datasets.batch import Source, stratified_split
from pcjax.datasets.dataset import Dataset
from pcjax.datasets.scenes import folder as scene_folder
from pcjax.datasets.scenes import s3dis, scenenn
from pcjax.datasets.scenes import synthetic as synthetic_rooms
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import Preprocessing, turn_upright

LOADERS: dict[str, Callable[..., Dataset]] = {
    "modelnet40": modelnet.load,
    "modelnet10": modelnet.load,
    "objectnn": objectnn.load,
    "scanobjectnn": scanobjectnn.load,
    "folder": folder.load,
    "synthetic": synthetic.load,
    "s3dis": s3dis.load,
    "scenenn": scenenn.load,
    "scenes": scene_folder.load,
    "synthetic_rooms": synthetic_rooms.load,
}
NEED_NO_FOLDER = ("modelnet40", "modelnet10", "synthetic", "synthetic_rooms")


def recognize(root: Path) -> str:
    """The `data.name` that reads this folder. Raw ModelNet is a folder of class folders."""
    if modelnet.layout_of(root):
        return "modelnet40"
    if any(root.glob("training_objectdataset*.h5")) or any(root.glob("**/main_split*")):
        return "scanobjectnn"
    if s3dis.stored_folder(root) or s3dis.annotation_folders(root):
        return "s3dis"
    if scenenn.scene_paths(root):
        return "scenenn"
    lists = [*root.glob("train.csv"), *root.glob("*/train.csv")]
    return "objectnn" if any(b"fullId" in path.read_bytes()[:99] for path in lists) else "folder"


def turned(source: Source, up: str, preprocessing: Preprocessing) -> Source:
    """Examples whose vertical axis is `up`, turned to the axis of `preprocessing`."""
    normals = "normals" in preprocessing.features
    return source.then(lambda rows, _: turn_upright(rows, up, preprocessing.up, normals))


def load_dataset(settings: Any, seed: int, like: Preprocessing | None = None) -> Dataset:
    """The data set that the config's `data` names, with its validation split if it asks for one.

    With `like`, the data takes that model's up axis, alignment and automatic features.
    """
    if not settings.dir and settings.name not in NEED_NO_FOLDER:
        raise InputError("This config needs your data. Pass --config.data.dir=FOLDER.")
    if settings.dir and not Path(settings.dir).is_dir():
        raise InputError(f"data.dir is {settings.dir}, which is not a folder. Check the path.")
    dataset = LOADERS[settings.name](settings, seed, like)
    if dataset.codes:  # Scenes are split as they are listed, and the network always has z up.
        return dataset
    up = dataset.preprocessing.up
    wanted = like.up if like else "z" if settings.get("z_up") else up
    if wanted != up:
        upright = dataclasses.replace(dataset.preprocessing, up=wanted)
        dataset = dataset.map_splits(
            lambda split: turned(split, up, upright), preprocessing=upright
        )
    if settings.get("align") or (like and like.align):
        along = dataclasses.replace(dataset.preprocessing, align=True)
        dataset = dataset.map_splits(lambda split: split.then(along.aligned), preprocessing=along)
    if dataset.validation or not settings.validation_fraction:
        return dataset
    train, validation = stratified_split(dataset.train, settings.validation_fraction, seed)
    return dataclasses.replace(dataset, train=train, validation=validation or None)
