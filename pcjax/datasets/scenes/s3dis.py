"""S3DIS (Armeni et al., CVPR 2016): PointNet's HDF5 blocks, raw annotations, or a file per room."""

import dataclasses
import functools
import logging
import re
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

import numpy as np

from pcjax.config.keys import key, one_of
from pcjax.datasets.dataset import Dataset
from pcjax.datasets.hdf5 import read_list
from pcjax.datasets.scenes import folder, scene_dataset, stored_blocks
from pcjax.datasets.scenes.codes import LabelCodes
from pcjax.datasets.scenes.scene_dataset import SPACING, TASK, SceneKeys, SceneListing
from pcjax.datasets.scenes.survey import SceneFile
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import Blocks, Preprocessing
from pcjax.io.cloud import Cloud
from pcjax.io.formats import find_files

CLASSES = (
    *("ceiling", "floor", "wall", "beam", "column", "window", "door"),
    *("table", "chair", "sofa", "bookcase", "board", "clutter"),
)
STORED_FEATURES = "colors,relative_xyz"
ROOM_COLUMNS = "x,y,z,red,green,blue,label"  # of PointNet's NPY rooms
AREAS = (1, 2, 3, 4, 5, 6)
AREA = re.compile(r"area[_ -]?(\d)", re.IGNORECASE)

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class S3DISKeys(SceneKeys):
    """The keys of `data` for S3DIS."""

    test_area: int = key(6, "The area whose rooms are the test set.", one_of(*AREAS))
    six_folds: bool = key(False, "Trains a model for each test area, and pools their scores.")


def stored_folder(root: Path) -> Path | None:
    """The folder of the HDF5 blocks: `root`, or one just below it."""
    found = [*root.glob("room_filelist.txt"), *root.glob("*/room_filelist.txt")]
    return found[0].parent if found else None


def annotation_folders(root: Path) -> list[Path]:
    """The raw layout's `Annotations/` folders."""
    return sorted(path for up in ("", "*/") for path in root.glob(f"{up}Area_*/*/Annotations"))


def load(settings: S3DISKeys, seed: int, like: Preprocessing | None = None) -> Dataset:
    """The rooms of `data.test_area` are the test set. Rooms with no area need split folders."""
    root = settings.folder()
    if stored := stored_folder(root):
        return _stored_blocks(stored, settings, seed)
    return scene_dataset.build(list_rooms(root, settings.test_area), settings, seed, like)


def _area(name: str) -> int | None:
    found = AREA.search(name)
    return int(found[1]) if found else None


def _describe_areas(rooms: Iterable[str], test_area: int) -> str:
    return f"of {len(set(map(_area, rooms)))} areas, tested on Area {test_area}"


def check_areas(root: Path) -> None:
    """Refuses six folds on a folder that lacks an area, before any of them is trained."""
    if stored := stored_folder(root):
        names = read_list(stored / "room_filelist.txt")
    else:
        names = [str(path.relative_to(root)) for path in find_files(root)] if root.is_dir() else []
    if missing := sorted(set(AREAS) - set(map(_area, names))):
        raise InputError(f"data.six_folds needs all areas, but {root} has no Area_{missing[0]}.")


def list_rooms(root: Path, test_area: int) -> SceneListing:
    """Raw rooms or room files, split by their area or else by their folders."""
    rooms = [
        SceneFile("_".join(path.parts[-3:-1]), parts, functools.partial(_read_raw_room, parts))
        for path in annotation_folders(root)
        if (parts := [part for part in find_files(path) if part.suffix.lower() == ".txt"])
    ]
    if not rooms:
        rooms = [
            folder.scene_file(path, ROOM_COLUMNS if path.suffix == ".npy" else "")._replace(
                name="_".join(path.relative_to(root).with_suffix("").parts)
            )
            for path in find_files(root)
        ]
    if rooms and all(_area(room.name) for room in rooms):
        train = [room for room in rooms if _area(room.name) != test_area]
        test = [room for room in rooms if _area(room.name) == test_area]
        if not test:
            raise InputError(f"data.test_area is {test_area}, but {root} has no room of that area.")
        areas = _describe_areas([room.name for room in rooms], test_area)
        listing = SceneListing(f"S3DIS rooms {areas}", "z", train, test)
    else:
        listing = folder.list_scenes(root, "z", "")
        description = f"S3DIS rooms, {listing.description} (not split by area)"
        listing = dataclasses.replace(listing, description=description)
    return dataclasses.replace(listing, names=dict(enumerate(CLASSES)), benchmark=True)


def _read_object(path: Path) -> np.ndarray:
    """Rows of x y z r g b. The release has a few damaged lines, which are reported and left out."""
    lines = path.read_text("ascii", "replace").split("\n")
    try:
        return np.loadtxt(lines, usecols=range(6), ndmin=2) if any(lines) else np.zeros((0, 6))
    except ValueError:
        rows = []
    for number, line in enumerate(lines, 1):
        try:
            rows.append(np.array(line.split(), float).reshape(6))
        except ValueError:
            if line.strip():
                log.warning("%s: line %d is damaged, and is left out: %r", path, number, line[:60])
    return np.array(rows).reshape(-1, 6)


def _read_raw_room(parts: list[Path]) -> Cloud:
    tables, names = list(map(_read_object, parts)), [part.name.split("_")[0] for part in parts]
    codes = [CLASSES.index(name if name in CLASSES else "clutter") for name in names]
    table, labels = np.concatenate(tables), np.repeat(codes, list(map(len, tables)))
    return Cloud(table[:, :3], {"colors": table[:, 3:].astype(np.float32) / 255}, labels)


def _stored_blocks(root: Path, settings: S3DISKeys, seed: int) -> Dataset:
    features = stored_blocks.check_features(settings, STORED_FEATURES, 1.0)
    ignored = scene_dataset.ignored_codes(settings.ignore, ())
    codes = LabelCodes(tuple(sorted({*range(len(CLASSES))} - {*ignored})), ignored)
    paths = [root / PureWindowsPath(line).name for line in read_list(root / "all_files.txt")]
    source, _ = stored_blocks.read_blocks(paths, settings.num_points, 9, codes)
    rooms = np.array(read_list(root / "room_filelist.txt"))
    if len(rooms) != len(source):
        raise InputError(
            f"{root}/room_filelist.txt has {len(rooms)} lines for {len(source)} blocks."
        )
    is_test = np.array([_area(room) == settings.test_area for room in rooms])
    return Dataset(
        f"S3DIS, HDF5 blocks {_describe_areas(rooms, settings.test_area)}",
        tuple(CLASSES[code] for code in codes.known),
        Preprocessing(settings.num_points, "z", features, blocks=Blocks(1.0, SPACING)),
        *stored_blocks.split_blocks(source, rooms, is_test, settings, seed),
        codes,
        TASK,
    )
