"""A folder of class folders, with or without split folders above or below them."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from pcjax.config.keys import FRACTION, key
from pcjax.datasets import file_dataset
from pcjax.datasets.dataset import Dataset
from pcjax.datasets.file_dataset import Example, FolderKeys, Listing, ObjectFileKeys
from pcjax.datasets.splits import split_named, unassigned
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import Preprocessing
from pcjax.io.formats import READERS, entries, find_files


@dataclasses.dataclass(frozen=True)
class ClassFolderKeys(FolderKeys, ObjectFileKeys):
    """The keys of `data` for class folders."""

    least_validation: float = key(
        0.1,
        "Held out to set the threshold of `unknown`, if `validation_fraction` is 0 and this share "
        f"is {file_dataset.FEW_TO_VALIDATE} files or more.",
        FRACTION,
    )


def _filled_folders(root: Path) -> dict[Path, list[Path]]:
    found = {entry: find_files(entry) for entry in entries(root) if entry.is_dir()}
    return {folder: files for folder, files in found.items() if files}


def _splits_come_first(folders: list[Path]) -> bool:
    """A class may be called "train", so that name alone does not make a folder a split."""
    named = [folder for folder in folders if split_named(folder)]
    if len(named) in (0, len(folders)):
        return bool(named)
    classes = [inner for inner in _filled_folders(named[0]) if not split_named(inner)]
    if len(named) > 1 or len(classes) > 1:
        raise unassigned(next(folder for folder in folders if folder not in named), named[0])
    return False


def _class_examples(folder: Path, files: list[Path]) -> Iterator[Example]:
    inner = [folder / path.relative_to(folder).parts[0] for path in files]
    training = next((part for part in inner if split_named(part) == "train"), None)
    for path, part in zip(files, inner, strict=True):
        if training and not split_named(part):
            raise unassigned(part, training)
        yield Example(path, folder.name, split_named(part))


def _split_examples(folder: Path, files: list[Path]) -> Iterator[Example]:
    for path in files:
        if path.parent == folder:
            raise InputError(f"{path} is in no class folder. Move it to {folder}/CLASS/.")
        yield Example(path, path.relative_to(folder).parts[0], split_named(folder))


def list_files(root: Path, up: str) -> Listing:
    """Files below CLASS/, CLASS/SPLIT/ or SPLIT/CLASS/. Files directly in `root` are not used."""
    folders = _filled_folders(root)
    if not folders:
        raise InputError(
            f"{root} has no class folders with {', '.join(READERS)} files. "
            f"Arrange it as {root}/CLASS/FILE."
        )
    examples_in = _split_examples if _splits_come_first(list(folders)) else _class_examples
    examples = [example for pair in folders.items() for example in examples_in(*pair)]
    return Listing(f"folder {root.resolve().name}", up, examples)


def load(settings: ClassFolderKeys, seed: int, like: Preprocessing | None = None) -> Dataset:
    """The classes are the folders' names."""
    listing = list_files(settings.folder(), settings.up)
    return file_dataset.build(
        listing, settings, seed, like, settings.test_fraction, settings.least_validation
    )
