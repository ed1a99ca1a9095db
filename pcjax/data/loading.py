"""From a config to its data set."""

import dataclasses
from pathlib import Path
from typing import Any

from pcjax.data import modelnet, synthetic
from pcjax.data.batch import stratified_split
from pcjax.data.dataset import Dataset
from pcjax.errors import InputError

LOADERS = {"modelnet40": modelnet.load, "modelnet10": modelnet.load, "synthetic": synthetic.load}


def load_dataset(settings: Any, seed: int) -> Dataset:
    """The data set that the config's `data` names, with its validation split if it asks for one."""
    if settings.dir and not Path(settings.dir).is_dir():
        raise InputError(f"data.dir is {settings.dir}, which is not a folder. Check the path.")
    dataset = LOADERS[settings.name](settings)
    if not settings.validation_fraction:
        return dataset
    train, validation = stratified_split(dataset.train, settings.validation_fraction, seed)
    return dataclasses.replace(dataset, train=train, validation=validation or None)
