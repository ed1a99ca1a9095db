"""A folder of labelled scenes, with or without split folders."""

import dataclasses
import functools
import re
from pathlib import Path

from pcjax.datasets.dataset import Dataset
from pcjax.datasets.file_dataset import FolderKeys
from pcjax.datasets.scenes import scene_dataset
from pcjax.datasets.scenes.scene_dataset import SceneKeys, SceneListing
from pcjax.datasets.scenes.survey import SceneFile
from pcjax.datasets.splits import split_named, unassigned
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import Preprocessing
from pcjax.io.formats import CLASS_NAMES, READERS, find_files, read


@dataclasses.dataclass(frozen=True)
class SceneFolderKeys(FolderKeys, SceneKeys):
    """The keys of `data` for a folder of scenes."""

    num_points: int = 4096
    block_size: float = 0.0
    wander: bool = True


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
    """Every file below `root`. With no training folder, those in no split folder are for that."""
    found: dict[str | None, list[SceneFile]] = {}
    for path in find_files(root):
        named = map(split_named, reversed(path.relative_to(root).parents))
        found.setdefault(next(filter(None, named), None), []).append(scene_file(path, columns))
    if not found:
        raise InputError(f"{root} has no {', '.join(READERS)} files.")
    if None in found and "train" in found:
        raise unassigned(found[None][0].paths[0], found["train"][0].paths[0].parent)
    train, names = found.get("train") or found.get(None, []), class_names(root / CLASS_NAMES)
    held = found.get("test", ()), found.get("validation", ())
    return SceneListing(f"folder {root.resolve().name}", up, train, *held, names)


def load(settings: SceneFolderKeys, seed: int, like: Preprocessing | None = None) -> Dataset:
    """The classes are the label codes of the training scenes."""
    listing = list_scenes(settings.folder(), settings.up, settings.columns)
    return scene_dataset.build(listing, settings, seed, like, settings.test_fraction)
