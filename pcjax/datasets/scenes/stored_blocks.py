"""Blocks that are already cut, in HDF5 files with the keys `data` and `label`."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tqdm.auto

from pcjax.datasets import hdf5
from pcjax.datasets.batch import Source
from pcjax.datasets.prepared import prepared_folder
from pcjax.datasets.scenes import splits
from pcjax.datasets.scenes.codes import LabelCodes
from pcjax.datasets.scenes.scene_dataset import SceneKeys
from pcjax.datasets.splits import held_by_shuffle
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import feature_names
from pcjax.io.files import write_json


def read_blocks(
    paths: Sequence[Path],
    num_points: int,
    channels: int,
    codes: LabelCodes,
    arrange: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> tuple[Source, list[int]]:
    """Each file's blocks as `arrange` leaves them, on disk, and how many each file has."""

    def write(folder: Path) -> None:
        counts = []
        with (folder / "rows").open("wb") as rows, (folder / "labels").open("wb") as labels:
            for path in tqdm.auto.tqdm(paths, "Reading", unit="file", disable=None, leave=False):
                data, stored = hdf5.read_file(path, num_points, channels, per_point=True)
                classes = codes.encode(stored.astype(np.int64))
                if (wrong := stored[classes == len(codes.known)]).size:
                    raise InputError(f"{path} has the label {wrong[0]}, which names no class.")
                arrange(data).astype("<f4").tofile(rows)
                classes.astype("<i4").tofile(labels)
                counts.append(len(data))
        write_json(folder / "counts.json", counts)

    folder = prepared_folder(paths, ["stored blocks", num_points, channels, codes], write)
    counts = json.loads((folder / "counts.json").read_text("utf-8"))
    shape = (sum(counts), num_points)
    rows = np.memmap(folder / "rows", "<f4", "r", shape=(*shape, channels))
    return Source.of(rows, np.memmap(folder / "labels", "<i4", "r", shape=shape)), counts


def split_blocks(
    source: Source, scenes: np.ndarray, is_test: np.ndarray, settings: SceneKeys, seed: int
) -> tuple[Source, Source, Source | None]:
    """The training, test and validation blocks, given the name of each block's scene."""
    if is_test.all() or not is_test.any():
        raise InputError(f"{settings.dir} has no {'training' if is_test.any() else 'test'} blocks.")
    names = list(dict.fromkeys(scenes[~is_test].tolist()))
    held = splits.named(names, settings.validation_scenes)
    if not held.any() and settings.validation_fraction:
        held = held_by_shuffle(np.zeros(len(names), int), settings.validation_fraction, seed)
    is_held = np.isin(scenes, np.array(names)[held])
    return (
        source.subset(~is_test & ~is_held),
        source.subset(is_test),
        source.subset(is_held) or None,
    )


def check_features(settings: SceneKeys, stored: str, block_size: float) -> tuple[str, ...]:
    """Stored blocks cannot be cut again."""
    if settings.features != stored or settings.block_size != block_size or settings.wander:
        raise InputError(
            f"{settings.dir} holds blocks that are already cut. Use data.features={stored}, "
            f"data.block_size={block_size} and data.wander=False."
        )
    return feature_names(stored)
