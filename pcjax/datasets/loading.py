"""From a config's `data` to its data set."""

import inspect
from collections.abc import Mapping
from pathlib import Path

from pcjax.config.keys import as_tuples
from pcjax.config.names import resolve
from pcjax.config.schema import key_owner
from pcjax.datasets import modelnet
from pcjax.datasets.dataset import Dataset
from pcjax.datasets.scenes import s3dis, scenenn
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import Preprocessing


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


def load_dataset(
    data: Mapping[str, object], seed: int, like: Preprocessing | None = None
) -> Dataset:
    """Calls the loader that `data["name"]` names. Keys that `data` lacks have their defaults.

    A loader takes as many of these as it needs: its settings, the seed of its splits, and `like`,
    the preprocessing of a model that is to be fine-tuned.
    """
    values = as_tuples(dict(data))
    name = values.pop("name")
    loader, settings = resolve("data", name), key_owner("data", name)(**values)
    if settings.dir and not Path(settings.dir).is_dir():
        raise InputError(f"data.dir is {settings.dir}, which is not a folder. Check the path.")
    offered = settings, seed if settings.split_seed is None else settings.split_seed, like
    dataset = loader(*offered[: len(inspect.signature(loader).parameters)])
    if not isinstance(dataset, Dataset):
        raise InputError(f"{name} must return a Dataset, as pcjax.datasets.from_arrays does.")
    return dataset
