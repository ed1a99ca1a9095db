"""A folder of class folders, with or without split folders above or below them."""

from pathlib import Path
from typing import Any

from pcjax.datasets import file_dataset
from pcjax.datasets.dataset import Dataset
from pcjax.datasets.file_dataset import Example, Listing
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import Preprocessing
from pcjax.io.formats import READERS, entries, find_files

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def _filled_folders(root: Path) -> dict[Path, list[Path]]:
    found = {entry: find_files(entry) for entry in entries(root) if entry.is_dir()}
    return {folder: files for folder, files in found.items() if files}


def list_files(root: Path, up: str) -> Listing:
    """Files below CLASS/, CLASS/SPLIT/ or SPLIT/CLASS/. Files directly in `root` are not used."""
    folders = _filled_folders(root)
    # A class may be called "train", so splits come first only if every folder is named as one.
    splits_first = all(folder.name.lower() in SPLITS for folder in folders)
    examples = []
    for folder, files in folders.items():
        for path in files:
            below = path.relative_to(folder).parts[:-1]
            if not splits_first:
                split = SPLITS.get(below[0].lower()) if below else None
                examples.append(Example(path, folder.name, split))
            elif below:
                examples.append(Example(path, below[0], SPLITS[folder.name.lower()]))
            else:
                raise InputError(f"{path} is in no class folder. Move it to {folder}/CLASS/.")
    if not examples:
        raise InputError(
            f"{root} has no class folders with {', '.join(READERS)} files. "
            f"Arrange it as {root}/CLASS/FILE."
        )
    return Listing(f"folder {root.resolve().name}", up, examples)


def load(settings: Any, seed: int, like: Preprocessing | None = None) -> Dataset:
    """The classes are the folders' names."""
    return file_dataset.build(list_files(Path(settings.dir), settings.up), settings, seed, like)
