"""The labelled objects in a folder, prepared as a saved model needs them."""

import dataclasses
from pathlib import Path

import numpy as np

from pcjax.config.schema import section_keys
from pcjax.datasets import file_dataset, folder
from pcjax.datasets.batch import Source
from pcjax.datasets.loading import load_dataset, recognize
from pcjax.datasets.sample_cache import Request
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import BY_ORDER, Preprocessing, turn_upright
from pcjax.tasks.model import Model


def turned(source: Source, up: str, preprocessing: Preprocessing) -> Source:
    """Examples whose vertical axis is `up`, turned to the axis of `preprocessing`."""
    normals = "normals" in preprocessing.features
    return source.then(lambda rows, _: turn_upright(rows, up, preprocessing.up, normals))


def find(model: Model, root: Path, up: str, columns: str) -> tuple[Source, str]:
    """The folder's test split if it has one, or else all its files, and their description."""
    if (name := recognize(root)) != "folder":
        return _benchmark(model, root, name)
    listing, settings = folder.list_files(root, up), model.preprocessing
    tests = [example for example in listing.examples if example.split == "test"]
    listing = dataclasses.replace(listing, examples=tests or listing.examples)
    _check_classes(model, root, listing.classes)
    request = Request(
        settings.num_points, settings.fields, columns, model=settings, method=settings.sampling
    )
    source, _ = file_dataset.read_examples(listing, model.classes, request)
    description = f"{listing.description}, {'test' if tests else 'all'} files"
    return turned(source, up, settings).then(settings.normalize), description


def _check_classes(model: Model, root: Path, classes: tuple[str, ...]) -> None:
    if unknown := sorted(set(classes) - set(model.classes)):
        raise InputError(
            f"{root} has classes that the model lacks: {', '.join(unknown)}. "
            f"Its classes are {', '.join(model.classes)}."
        )


def _benchmark(model: Model, root: Path, name: str) -> tuple[Source, str]:
    wanted, keys = model.preprocessing, section_keys("data", name)
    if "block_size" in keys:
        raise InputError(f"{root} holds {name}, which is for another task than this model's.")
    data = {"name": name, "dir": str(root), "num_points": wanted.num_points}
    if "sampling" in keys:
        data |= {"version": 1} if wanted.sampling == BY_ORDER else {"sampling": wanted.sampling}
    dataset = load_dataset(
        data | ({"features": ",".join(wanted.features)} if "features" in keys else {}), 0
    )
    if dataset.preprocessing.features != wanted.features:
        raise InputError(f"{root} lacks the model's features: {', '.join(wanted.features)}.")
    _check_classes(model, root, dataset.classes)
    codes = np.array([model.classes.index(name) for name in dataset.classes], np.int32)
    # The model's own feature scales replace the data set's. HDF5 ModelNet is used as stored.
    prepare = wanted.normalize if dataset.test.steps else wanted.aligned
    source = dataclasses.replace(dataset.test, labels=codes[dataset.test.labels], steps=())
    return turned(source, dataset.preprocessing.up, wanted).then(prepare), dataset.description
