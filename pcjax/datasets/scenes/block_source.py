"""The blocks of labelled scenes, with random access and without holding the scenes in memory."""

import dataclasses
import itertools
import json
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tqdm.auto
from jaxtyping import Float, Int

from pcjax.datasets.batch import Batch, Seeds
from pcjax.datasets.prepared import prepared_folder
from pcjax.datasets.scenes.codes import IGNORED, LabelCodes
from pcjax.datasets.scenes.survey import SceneFile, read_labelled
from pcjax.geometry import grid, scene
from pcjax.geometry.preprocessing import Preprocessing, width
from pcjax.io.files import write_json
from pcjax.io.formats import naming

MIN_BLOCK_POINTS = 100  # PointNet's rule; a scene with no such block keeps its fullest ones
ARRAYS = {"rows": "<f4", "keys": "<i8", "labels": "<i4"}
CHUNK = 1 << 20


def block_batch(
    settings: Preprocessing,
    blocks: Sequence[np.ndarray],
    labels: Sequence[np.ndarray] | None = None,
    ids: np.ndarray | None = None,
) -> Batch:
    """Pads and normalises each block's rows."""
    rows = np.zeros((len(blocks), settings.num_points, blocks[0].shape[1]), np.float32)
    mask = np.arange(settings.num_points) < np.array(list(map(len, blocks)))[:, None]
    padded_labels = np.full(mask.shape, IGNORED, np.int32)
    rows[mask] = np.concatenate(blocks)
    if labels is not None:
        padded_labels[mask] = np.concatenate(labels)
    rows = settings.normalize(rows, mask)
    ids = np.zeros(len(rows), np.int32) if ids is None else ids.astype(np.int32)
    return Batch(rows[..., :3], rows[..., 3:], mask, padded_labels, ids)


@dataclasses.dataclass(frozen=True)
class BlockSource:
    """A block that has more than `num_points` points gives a random choice of them."""

    scenes: Sequence[SceneFile]
    settings: Preprocessing
    rows: Float[np.ndarray, "points channels"]  # of all scenes, one after another
    keys: Int[np.ndarray, " points"]
    labels: Int[np.ndarray, " points"]
    # Each block's scene as a range of rows, its low corner, and the highest corner in its scene.
    spans: Int[np.ndarray, "blocks 2"]
    corners: Float[np.ndarray, "blocks 2"]
    limits: Float[np.ndarray, "blocks 2"]
    wander: bool = False  # In training, each block moves by up to half the stride.

    def __len__(self) -> int:
        return len(self.corners)

    def batch(self, positions: Int[np.ndarray, " batch"], seeds: Seeds = ()) -> Batch:
        """The blocks at these positions. `seeds` make the choice of points in training."""
        assert self.settings.blocks is not None
        size, chosen = self.settings.blocks.size, []
        for position, seed in itertools.zip_longest(positions, seeds, fillvalue=()):
            rng, (start, end) = np.random.default_rng([position, *seed]), self.spans[position]
            columns = grid.Columns(self.rows[start:end], self.keys[start:end], size)
            corner, members = self.corners[position], np.zeros(0, int)
            if self.wander and seed:
                moved = corner + rng.uniform(-size / 4, size / 4, 2)
                members = columns.members(moved.clip(0, self.limits[position]))
            if len(members) < MIN_BLOCK_POINTS:
                members = columns.members(corner)
            count = min(len(members), self.settings.num_points)
            chosen.append(start + rng.choice(members, count, replace=False))
        rows, labels = ([table[index] for index in chosen] for table in (self.rows, self.labels))
        return block_batch(self.settings, rows, labels, positions)

    def real_features(self) -> Iterator[Float[np.ndarray, "points features"]]:
        """The features of every stored point, not yet standardised."""
        return (self.rows[first : first + CHUNK, 3:] for first in range(0, len(self.rows), CHUNK))

    def label_chunks(self) -> Iterator[np.ndarray]:
        """The label of every stored point."""
        return (self.labels[first : first + CHUNK] for first in range(0, len(self.labels), CHUNK))

    def checksum(self, start: int) -> int:
        """Continues a CRC with the stored points."""
        return zlib.crc32(self.rows.data, zlib.crc32(self.labels.data, start))


def _cut(prepared: scene.Scene, labels: np.ndarray, size: float) -> list[list[float]]:
    """The corners of the blocks that are worth training on."""
    columns = grid.Columns(prepared.rows, prepared.keys, size)
    corners = grid.training_corners(prepared.rows, prepared.extent, size)
    counts = np.zeros(len(corners), int)
    for index, members in enumerate(map(columns.members, corners)):
        counts[index] = len(members) * (labels[members] != IGNORED).any()
    return corners[counts >= min(max(counts.max() // 2, 1), MIN_BLOCK_POINTS)].tolist()


def cut_scenes(
    scenes: Sequence[SceneFile],
    settings: Preprocessing,
    codes: LabelCodes,
    thin: bool,
    wander: bool = False,
) -> BlockSource:
    """Reads the scenes, unless they were prepared in this way before."""
    blocks = settings.blocks
    assert blocks is not None

    def write(folder: Path) -> None:
        record, start = [], 0
        for file in tqdm.auto.tqdm(scenes, "Cutting", unit="scene", disable=None, leave=False):
            cloud = read_labelled(file)
            assert cloud.labels is not None
            with naming(file.paths[0]):
                prepared = scene.prepare(cloud, settings, settings.up, thin)
            labels = codes.encode(cloud.labels[prepared.kept])
            arrays = {"rows": prepared.rows, "keys": prepared.keys, "labels": labels}
            for name, dtype in ARRAYS.items():
                with (folder / name).open("ab") as stored:
                    arrays[name].astype(dtype, copy=False).tofile(stored)
            limit = np.maximum(prepared.extent[:2] - blocks.size, 0).tolist()
            span = [start, start := start + len(labels)]
            record += [[*span, *corner, *limit] for corner in _cut(prepared, labels, blocks.size)]
        write_json(folder / "blocks.json", record)

    paths = [path for file in scenes for path in file.paths]
    variants = [file.variant for file in scenes]
    key = ["blocks", variants, repr(dataclasses.replace(settings, num_points=1)), codes, thin]
    folder = prepared_folder(paths, key, write)
    rows, keys, labels = (np.asarray(np.memmap(folder / n, d, "r")) for n, d in ARRAYS.items())
    table = np.array(json.loads((folder / "blocks.json").read_text("utf-8"))).reshape(-1, 6)
    spans, corners, limits = np.split(table, 3, 1)
    rows = rows.reshape(-1, 3 + width(settings.fields))
    return BlockSource(
        scenes, settings, rows, keys, labels, spans.astype(int), corners, limits, wander
    )
