"""SceneNN (Hua et al., 3DV 2016), from the blocks in `scenenn_seg_76.zip`."""

import dataclasses
from pathlib import Path

import numpy as np

from pcjax.datasets.dataset import Dataset
from pcjax.datasets.scenes import stored_blocks
from pcjax.datasets.scenes.codes import LabelCodes
from pcjax.datasets.scenes.scene_dataset import SPACING, TASK, SceneKeys, ignored_codes
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import Blocks, Preprocessing, turn_upright

CLASSES = (  # NYU-40. The authors learn and score class 0 like any other.
    *("unannotated", "wall", "floor", "cabinet", "bed", "chair", "sofa", "table", "door", "window"),
    *("bookshelf", "picture", "counter", "blinds", "desk", "shelves", "curtain", "dresser"),
    *("pillow", "mirror", "floor mat", "clothes", "ceiling", "books", "refrigerator", "television"),
    *("paper", "towel", "shower curtain", "box", "whiteboard", "person", "night stand", "toilet"),
    *("sink", "lamp", "bathtub", "bag", "otherstructure", "otherfurniture", "otherprop"),
)
TRAIN = (
    *(5, 14, 15, 16, 25, 36, 38, 41, 45, 47, 52, 54, 57, 61, 62, 66, 71, 73, 78, 80, 84, 87, 89),
    *(96, 98, 109, 201, 202, 209, 217, 223, 225, 227, 231, 234, 237, 240, 243, 249, 251, 255),
    *(260, 263, 265, 270, 276, 279, 286, 294, 308, 522, 609, 613, 614, 623, 700),
)
TEST = (11, 21, 32, 49, 65, 69, 74, 76, 82, 86, 93, 206, 207, 213, 246, 252, 272, 273, 527, 621)
STORED_FEATURES, WINDOW = "normals,colors,scene_xyz", 2.0


@dataclasses.dataclass(frozen=True)
class SceneNNKeys(SceneKeys):
    """The keys of `data` for SceneNN."""

    features: str = STORED_FEATURES
    block_size: float = WINDOW


def scene_paths(root: Path) -> dict[int, Path]:
    """The files of the paper's scenes, in `root` or just below it."""
    found = {p.name: p for up in ("*/", "") for p in root.glob(f"{up}scenenn_seg_*.hdf5")}
    names = {scene: f"scenenn_seg_{scene:03}.hdf5" for scene in TRAIN + TEST}
    return {scene: found[name] for scene, name in names.items() if name in found}


def _arrange(data: np.ndarray) -> np.ndarray:
    """From block xyz, normal, colour and scene xyz with y up, to the rows of a `Scene`.

    The authors did not publish how they made block xyz, so it is made again from scene xyz, in the
    way that prediction on whole scenes does.
    """
    placed = turn_upright(np.concatenate([data[..., 9:], data[..., 3:6]], -1), "y", "z", True)
    placed[..., :3] -= placed[..., :3].min((0, 1))
    return np.concatenate([placed, data[..., 6:9], placed[..., :3]], -1)


def load(settings: SceneNNKeys, seed: int) -> Dataset:
    """The paper's 56 training and 20 test scenes, or as many of them as the folder has."""
    paths = scene_paths(settings.folder())
    if not paths:
        raise InputError(
            f"{settings.dir} has no scenenn_seg_<id>.hdf5. Unpack scenenn_seg_76.zip there; "
            "the scenenn_coords files have no labels."
        )
    features = stored_blocks.check_features(settings, STORED_FEATURES, WINDOW)
    ignored = ignored_codes(settings.ignore, ())
    codes = LabelCodes(tuple(sorted({*range(len(CLASSES))} - {*ignored})), ignored)
    source, counts = stored_blocks.read_blocks(
        list(paths.values()), settings.num_points, 12, codes, _arrange
    )
    preprocessing = Preprocessing(
        settings.num_points, "y", features, blocks=Blocks(WINDOW, SPACING)
    )
    names = np.repeat([f"{scene:03}" for scene in paths], counts)
    is_test = np.repeat([scene in TEST for scene in paths], counts)
    source = source.then(preprocessing.normalize)
    return Dataset(
        f"SceneNN, HDF5 blocks of {len(paths)} of the paper's 76 scenes",
        tuple(CLASSES[code] for code in codes.known),
        preprocessing,
        *stored_blocks.split_blocks(source, names, is_test, settings, seed),
        codes,
        TASK,
    )
