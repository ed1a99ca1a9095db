"""ScanObjectNN (Uy et al., ICCV 2019), from its `h5_files`."""

import dataclasses

from pcjax.config.keys import key, one_of
from pcjax.datasets import hdf5
from pcjax.datasets.dataset import DataKeys, Dataset
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import Preprocessing

CLASSES = (
    *("bag", "bin", "box", "cabinet", "chair", "desk", "display", "door"),
    *("shelf", "table", "bed", "pillow", "sink", "sofa", "toilet"),
)
VARIANTS = {  # the folder, and the suffix of the file names
    "OBJ_ONLY": ("main_split_nobg", ""),
    "OBJ_BG": ("main_split", ""),
    "PB_T25": ("main_split", "_augmented25_norot"),
    "PB_T25_R": ("main_split", "_augmented25rot"),
    "PB_T50_R": ("main_split", "_augmentedrot"),
    "PB_T50_RS": ("main_split", "_augmentedrot_scale75"),
}


@dataclasses.dataclass(frozen=True)
class ScanObjectKeys(DataKeys):
    """The keys of `data` for ScanObjectNN."""

    variant: str = key("PB_T50_RS", "Which of the published variants.", one_of(*VARIANTS))


def load(settings: ScanObjectKeys) -> Dataset:
    """`data.dir` is the split's folder, `h5_files`, or the folder above that."""
    root, (name, suffix) = settings.folder(), VARIANTS[settings.variant]
    folders = [root / name, root / "h5_files" / name, *[root] * (root.resolve().name == name)]
    folder = next((folder for folder in folders if folder.is_dir()), None)
    if folder is None:
        raise InputError(f"{root} has no {name}/, which {settings.variant} needs. Use h5_files.")
    preprocessing = Preprocessing(settings.num_points, "y")
    train, test = (
        hdf5.read_clouds(
            [folder / f"{split}_objectdataset{suffix}.h5"],
            settings.num_points,
            len(CLASSES),
            redrawn=split == "training",
        ).then(preprocessing.normalize)
        for split in ("training", "test")
    )
    return Dataset(f"ScanObjectNN {settings.variant}", CLASSES, preprocessing, train, test)
