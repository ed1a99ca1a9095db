"""Finding the labelled clouds that a saved model is scored on."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from pcjax.config import SCENE_DATASET_KEYS, base_config
from pcjax.datasets import file_dataset, folder
from pcjax.datasets.batch import Source
from pcjax.datasets.loading import load_dataset, recognize, turned
from pcjax.datasets.scenes import folder as scene_folder
from pcjax.datasets.scenes import s3dis
from pcjax.errors import InputError
from pcjax.tasks.evaluation import Split
from pcjax.tasks.model import Model


def find_test_data(
    model: Model, run: Path, root: Path | None, up: str | None, columns: str | None
) -> tuple[Split, str]:
    """The clouds, prepared as the model needs them, and their description.

    With no `root`, or the folder that the run trained on, they are the run's own test split.
    Another folder gives its test split if it has one, or else all its files.
    """
    path = run / "config.json"
    record = json.loads(path.read_text("utf-8")) if path.is_file() else None
    if record and (root is None or str(root.resolve()) == record["config"]["data"]["dir"]):
        config = ConfigDict(record["config"])
        like = model.preprocessing if config.train.init_from else None
        dataset = load_dataset(config.data, config.seed, like)
        if dataset.fingerprint() != record["data_fingerprint"]:
            raise InputError(
                f"{config.data.dir} has changed since training, so its test split is no longer "
                "known. Pass --data with another folder, which the model has not seen."
            )
        return dataset.test, dataset.description
    if root is None:
        raise InputError(f"{run} has no config.json that names its test data. Pass --data=FOLDER.")
    if not root.is_dir():
        raise InputError(f"--data is {root}, which is not a folder.")
    name = recognize(root)
    if name != "folder" and (name in SCENE_DATASET_KEYS) != bool(model.codes):
        raise InputError(f"{root} holds {name}, which is for another task than this model's.")
    if model.codes:
        area = record["config"]["data"].get("test_area") if record else None
        return _scenes(model, root, name, area or 6, up or model.preprocessing.up, columns or "")
    if name == "folder":
        return _class_folders(model, root, up or model.preprocessing.up, columns or "")
    return _benchmark(model, root, name)


def _scenes(model: Any, root: Path, name: str, area: int, up: str, columns: str) -> tuple[Any, str]:
    if name == "scenenn" or s3dis.stored_folder(root):
        settings = base_config(name).data
        settings.update(dir=str(root), num_points=model.preprocessing.num_points)
        settings.update(
            ignore=model.codes.ignored, **{"test_area": area} if name == "s3dis" else {}
        )
        dataset = load_dataset(settings, 0)
        if (dataset.preprocessing, dataset.codes) != (model.preprocessing, model.codes):
            raise InputError(
                f"{root} holds blocks with other channels or classes than the model's."
            )
        return dataset.test, dataset.description
    if name == "s3dis":
        listing = s3dis.list_rooms(root, area)
    else:
        listing = scene_folder.list_scenes(root, up, columns)
    files = listing.test or [*listing.train, *listing.validation]
    return files, f"{listing.description}, {'test' if listing.test else 'all'} scenes"


def _check_classes(model: Model, root: Path, classes: tuple[str, ...]) -> None:
    if unknown := sorted(set(classes) - set(model.classes)):
        raise InputError(
            f"{root} has classes that the model lacks: {', '.join(unknown)}. "
            f"Its classes are {', '.join(model.classes)}."
        )


def _class_folders(model: Model, root: Path, up: str, columns: str) -> tuple[Source, str]:
    listing, settings = folder.list_files(root, up), model.preprocessing
    tests = [example for example in listing.examples if example.split == "test"]
    listing = dataclasses.replace(listing, examples=tests or listing.examples)
    _check_classes(model, root, listing.classes)
    source, _ = file_dataset.read_examples(
        listing, model.classes, settings.num_points, settings.fields, columns
    )
    description = f"{listing.description}, {'test' if tests else 'all'} files"
    return turned(source, up, settings).then(settings.normalize), description


def _benchmark(model: Model, root: Path, name: str) -> tuple[Source, str]:
    settings, wanted = base_config(name).data, model.preprocessing
    settings.dir, settings.num_points = str(root), wanted.num_points
    if "features" in settings:
        settings.features = ",".join(wanted.features)
    dataset = load_dataset(settings, 0)
    if dataset.preprocessing.features != wanted.features:
        raise InputError(f"{root} lacks the model's features: {', '.join(wanted.features)}.")
    _check_classes(model, root, dataset.classes)
    codes = np.array([model.classes.index(name) for name in dataset.classes], np.int32)
    # The model's own feature scales replace the data set's. HDF5 ModelNet is used as stored.
    prepare = wanted.normalize if dataset.test.steps else wanted.aligned
    source = dataclasses.replace(dataset.test, labels=codes[dataset.test.labels], steps=())
    return turned(source, dataset.preprocessing.up, wanted).then(prepare), dataset.description
