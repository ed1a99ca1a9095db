"""Random crops of labelled scenes, read from the cache, for a network that takes tiles."""

import dataclasses
import itertools
import json
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tqdm.auto
from jaxtyping import Float, Int

from pcjax.config.keys import FRACTION, NOT_NEGATIVE, POINTS, POSITIVE, Rule, key
from pcjax.datasets.batch import Batch, Seeds
from pcjax.datasets.prepared import prepared_folder
from pcjax.datasets.scenes.block_source import CHUNK, block_batch
from pcjax.datasets.scenes.codes import LabelCodes
from pcjax.datasets.scenes.survey import SceneFile, read_labelled
from pcjax.errors import InputError
from pcjax.geometry import frames, grid, surroundings
from pcjax.geometry.buckets import SIDE, Buckets
from pcjax.geometry.preprocessing import HEIGHT, Preprocessing, width
from pcjax.io.cloud import Cloud
from pcjax.io.files import write_json
from pcjax.io.formats import naming

TILE_POINTS, TILE_SIDE = 1 << 21, 1024
POINTS_PER_VOXEL = 2  # what a crop has room for
ANCHORS = 256  # the most points of one class in a scene that crops are centred near
LOW_GROWTH = 6  # voxels. Up to here a class may depend on the exact height, so it is not stretched.
LEVEL_NOISE = 0.3  # From the air, heights are more precise than places.
ARRAYS = {"rows": "<f4", "keys": "<i8", "labels": "<i4"}


@dataclasses.dataclass(frozen=True)
class CropKeys:
    """The keys of `data` for a network that takes tiles, such as the U-Net."""

    crops: bool | None = key(None, "Trains on crops and not on blocks. Unset, the network decides.")
    crop_points: int = key(
        12_288, "The most points in a crop, which has half as many voxels.", POINTS
    )
    ground: str = key(
        "auto",
        "What a crop's heights count from. `auto` takes `floors` if the scenes have ceilings.",
        Rule("auto, terrain or floors", ("auto", "terrain", "floors").__contains__),
    )
    balance: float = key(
        0.5,
        "0 centres crops on any point alike, and 1 on any class alike.",
        Rule("from 0 to 1", lambda value: 0 <= value <= 1),
    )
    thinning: float = key(0.85, "Half the crops lose up to this share of their points.", FRACTION)
    noise: float = key(
        0.3, "Half the crops get noise with up to this sigma, in voxels.", NOT_NEGATIVE
    )
    drop_features: float = key(
        0.3, "The chance that a crop lacks its colours, intensity, returns or normals.", FRACTION
    )
    tint: float = key(
        0.1, "The sigma of a crop's gain in colour, and a third of that in intensity.", NOT_NEGATIVE
    )
    stretch: float = key(
        3.0, "Half the crops of terrain have roofs and crowns up to this much taller.", POSITIVE
    )


class StoredScene(NamedTuple):
    """Where a scene lies in the cache, and what its crops are cut by. Lengths are in voxels."""

    start: int
    end: int
    voxels: int
    side: float  # of a square that holds more than a crop
    low: list[float]
    high: list[float]
    anchors: list[tuple[int, int, list[int]]]  # a class, its points, and the rows of a few


@dataclasses.dataclass(frozen=True)
class CropSource:
    """An epoch has as many crops as would cover the scenes once."""

    scenes: Sequence[SceneFile]
    settings: Preprocessing
    rows: Float[np.ndarray, "points channels"]  # of all scenes, one after another
    keys: Int[np.ndarray, " points"]
    labels: Int[np.ndarray, " points"]
    stored: Sequence[StoredScene]
    changes: CropKeys

    def __len__(self) -> int:
        voxels = sum(scene.voxels for scene in self.stored if scene.anchors)
        return -(-voxels * POINTS_PER_VOXEL // self.settings.num_points)

    def batch(self, positions: Int[np.ndarray, " batch"], seeds: Seeds = ()) -> Batch:
        """A crop for each position. With `seeds` they are drawn anew, and disturbed."""
        crops = [
            self._crop(np.random.default_rng([position, *seed]), disturb=bool(seed))
            for position, seed in itertools.zip_longest(positions, seeds, fillvalue=())
        ]
        rows, labels = zip(*crops, strict=True)
        return block_batch(self.settings, rows, labels, positions)

    def _centre(self, rng: np.random.Generator) -> tuple[StoredScene, np.ndarray]:
        options = [(scene, *anchor) for scene in self.stored for anchor in scene.anchors]
        classes, counts = np.array([option[1:3] for option in options]).T
        odds = counts / np.bincount(classes, counts)[classes] ** self.changes.balance
        scene, _, _, anchors = options[rng.choice(len(options), p=odds / odds.sum())]
        return scene, self.rows[scene.start + rng.choice(anchors), :3]

    def _crop(self, rng: np.random.Generator, disturb: bool) -> tuple[np.ndarray, np.ndarray]:
        (scene, anchor), most = self._centre(rng), self.settings.num_points
        centre = anchor[:2] + rng.uniform(-0.15, 0.15, 2) * scene.side
        # Pushed into the scene, a square at its edge still holds enough points.
        corner = np.minimum(centre - scene.side / 2, np.subtract(scene.high, scene.side))
        corner = np.maximum(corner, scene.low).clip(anchor[:2] - scene.side, anchor[:2])
        own = slice(scene.start, scene.end)
        columns = grid.Columns(self.rows[own], self.keys[own], scene.side)
        members = scene.start + columns.members(corner)
        if disturb and rng.random() < 0.5:
            share = (1 - self.changes.thinning) ** rng.random()
            members = members[rng.random(len(members)) < max(share, 1000 / len(members))]
        rows = self.rows.take(members, 0)
        count = int(len(rows) * most / POINTS_PER_VOXEL / grid.count_cells(rows[:, :3], 1))
        if count < len(rows):
            distances = np.maximum(*np.abs(rows[:, :2] - centre.astype("f4")).T)
            near = np.flatnonzero(distances <= np.partition(distances, count)[count])
        else:
            near = np.arange(len(rows))
        near = near if len(near) <= most else np.sort(rng.choice(near, most, replace=False))
        rows = rows.take(near, 0)
        rows[:, :3] -= [*centre, rows[:, 2].mean()]
        if disturb:
            self._disturb(rng, rows)
        assert self.settings.blocks is not None
        rows[:, :3] *= self.settings.blocks.spacing
        return rows, self.labels[members[near]]

    def _disturb(self, rng: np.random.Generator, rows: np.ndarray) -> None:
        """As in other surveys: more noise, steeper roofs, other colours and fewer measurements."""
        assert self.settings.blocks is not None
        changes, features = self.changes, rows[:, 3:]
        heights = np.sinh(features[:, self.settings.channels(HEIGHT)][:, 0])
        sigma, moves = changes.noise * rng.uniform(-1, 1), np.zeros((len(rows), 3), np.float32)
        if sigma > 0:
            moves = sigma * rng.standard_normal(moves.shape, np.float32)
        if self.settings.blocks.ground == "terrain":
            stretch = changes.stretch ** max(rng.uniform(-1, 1), 0)
            moves[:, 2] = LEVEL_NOISE * moves[:, 2] + (stretch - 1) * (heights - LOW_GROWTH).clip(0)
        rows[:, :3] += moves
        for name in self.settings.features:
            values = features[:, self.settings.channels(name)]
            if name == HEIGHT:
                values[:] = np.stack(surroundings.height_channels(heights + moves[:, 2]), 1)
            elif name in surroundings.MAY_BE_MISSING and rng.random() < changes.drop_features:
                values[:] = np.nan
            elif name in ("colors", "intensity"):
                tint = changes.tint * (1 if name == "colors" else 3)
                values *= np.exp(rng.normal(0, tint) + rng.normal(0, tint / 4, values.shape[1]))
                values += rng.normal(0, tint / 3)

    def real_features(self) -> Iterator[Float[np.ndarray, "points features"]]:
        """The features of every stored point, not yet standardised."""
        return (self.rows[first : first + CHUNK, 3:] for first in range(0, len(self.rows), CHUNK))

    def label_chunks(self) -> Iterator[np.ndarray]:
        """The label of every stored point."""
        return (self.labels[first : first + CHUNK] for first in range(0, len(self.labels), CHUNK))

    def checksum(self, start: int) -> int:
        """Continues a CRC with the stored points."""
        return zlib.crc32(self.rows.data, zlib.crc32(self.labels.data, start))


def _described(
    cloud: Cloud, settings: Preprocessing, codes: LabelCodes
) -> Float[np.ndarray, "kept channels"]:
    """xyz in voxels, the features and the class number, of one point in each half-sized voxel."""
    assert cloud.labels is not None and settings.blocks is not None
    frame = frames.Frame(settings.up, *(cloud.stored.units() or ()))
    columns = [*surroundings.measurements(cloud, settings, frame.up), codes.encode(cloud.labels)]
    buckets, parts = Buckets(), []
    axes = frame.axes(cloud.points, settings.blocks.spacing)
    buckets.add(axes, columns, frames.measured(cloud, codes.known))
    if not buckets.stored:
        raise InputError("it has only noise and rows of zeros.")
    middle = np.median(buckets.pieces[:, :2], 0) * SIDE
    for box in buckets.boxes(TILE_POINTS, TILE_SIDE, 0):
        tile = buckets.tile(box)
        kept = grid.group(tile.table[:3, : tile.own].T, 0.5)[0]
        rows = surroundings.describe(tile.table, settings, kept).T
        rows[:, :2] += tile.origin[:2] - middle
        parts.append(rows)
    return np.concatenate(parts)


def _store(rows: np.ndarray, start: int, crop_voxels: int, folder: Path) -> StoredScene:
    voxels, area = grid.count_cells(rows[:, :3], 1), 64 * grid.count_cells(rows[:, :2], 8)
    side = min(1.6 * (crop_voxels * area / voxels) ** 0.5, TILE_SIDE / 2)
    keys = grid.Columns.keys_of(rows, side)
    order = np.argsort(keys, kind="stable")
    rows, labels = rows[order, :-1], rows[order, -1].astype(np.int32)
    for (name, dtype), array in zip(ARRAYS.items(), (rows, keys[order], labels), strict=True):
        with (folder / name).open("ab") as stored:
            array.astype(dtype, copy=False).tofile(stored)
    rng, anchors = np.random.default_rng(0), []
    for label in np.unique(labels[labels >= 0]).tolist():
        own = np.flatnonzero(labels == label)
        anchors.append((label, len(own), rng.choice(own, ANCHORS + len(own) // 1000).tolist()))
    low, high = (end(rows[:, :2], 0).tolist() for end in (np.min, np.max))
    return StoredScene(start, start + len(rows), voxels, side, low, high, anchors)


def crop_scenes(
    scenes: Sequence[SceneFile], settings: Preprocessing, codes: LabelCodes, changes: CropKeys
) -> CropSource:
    """Reads the scenes, unless they were prepared in this way before."""

    def write(folder: Path) -> None:
        stored: list[StoredScene] = []
        for file in tqdm.auto.tqdm(scenes, "Preparing", unit="scene", disable=None, leave=False):
            cloud = read_labelled(file)
            with naming(file.paths[0]):
                rows = _described(cloud, settings, codes)
            start = stored[-1].end if stored else 0
            stored.append(_store(rows, start, settings.num_points // POINTS_PER_VOXEL, folder))
        write_json(folder / "scenes.json", stored)

    paths = [path for file in scenes for path in file.paths]
    folder = prepared_folder(
        paths, ["crops", [f.variant for f in scenes], repr(settings), codes], write
    )
    rows, keys, labels = (np.asarray(np.memmap(folder / n, d, "r")) for n, d in ARRAYS.items())
    stored = [StoredScene(*row) for row in json.loads((folder / "scenes.json").read_text("utf-8"))]
    rows = rows.reshape(-1, 3 + width(settings.features))
    return CropSource(scenes, settings, rows, keys, labels, stored, changes)
