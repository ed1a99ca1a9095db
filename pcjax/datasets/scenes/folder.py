"""A folder of labelled scenes, with or without split folders."""

import functools
import re
from pathlib import Path
from typing import Any

from pcjax.datasets.dataset import Dataset
from pcjax.datasets.folder import SPLITS
from pcjax.datasets.scenes import scene_dataset
from pcjax.datasets.scenes.scene_dataset import SceneListing
from pcjax.datasets.scenes.survey import SceneFile
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import Preprocessing
from pcjax.io.formats import CLASS_NAMES, READERS, find_files, read


def class_names(path: Path) -> dict[int, str]:
    """Lines of "CODE NAME", or of names alone, which then belong to the codes 0, 1, 2 and so on."""
    try:
        lines = path.read_text("utf-8-sig").strip().splitlines() if path.is_file() else []
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    lines = [line.replace('"', "").strip(" \t,;") for line in lines]
    named = list(filter(None, lines))
    coded = [re.fullmatch(r"(-?\d+)(?:\.0+)?[\s,;:=]+(.+)", line) for line in named]
    if not any(coded):
        if "" in lines:
            raise InputError(
                f"{path}: line {lines.index('') + 1} is blank, so the codes of the later names are "
                'unclear. Remove it, or start each line with its code, as in "2 ground".'
            )
        return dict(enumerate(named))
    if not all(coded):
        raise InputError(f'{path}: the line "{named[coded.index(None)]}" has no code; others do.')
    return {int(match[1]): match[2] for match in coded if match}


def scene_file(path: Path, columns: str) -> SceneFile:
    """One file as a scene."""
    return SceneFile(path.stem, [path], functools.partial(read, path, columns), columns)


def list_scenes(root: Path, up: str, columns: str) -> SceneListing:
    """Every file below `root`. Those that are in no folder named as a split are for training."""
    found: dict[str, Any] = {"train": [], "validation": [], "test": []}
    for path in find_files(root):
        named = (SPLITS.get(part.lower()) for part in path.relative_to(root).parts[:-1])
        found[next(filter(None, named), "train")].append(scene_file(path, columns))
    if not any(found.values()):
        raise InputError(f"{root} has no {', '.join(READERS)} files.")
    names = class_names(root / CLASS_NAMES)
    return SceneListing(f"folder {root.resolve().name}", up, names=names, **found)


def load(settings: Any, seed: int, like: Preprocessing | None = None) -> Dataset:
    """The classes are the label codes of the training scenes."""
    listing = list_scenes(Path(settings.dir), settings.up, settings.columns)
    return scene_dataset.build(listing, settings, seed, like)
