"""Labels from a network that sees blocks: overlapping ones are blended and smoothed."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import tqdm.auto
from jaxtyping import Float

from pcjax.datasets.scenes.block_source import block_batch
from pcjax.datasets.scenes.codes import IGNORED
from pcjax.errors import InputError
from pcjax.geometry import grid, scene
from pcjax.geometry.preprocessing import Blocks
from pcjax.io.cloud import Cloud
from pcjax.runtime.allocator import release_freed_memory
from pcjax.tasks.forward import Forward
from pcjax.tasks.segmentation.options import Options
from pcjax.tasks.segmentation.tiles import Labels

EDGE_WEIGHT = 0.1  # of a block's vote at its edge; at its centre the weight is 1 more
SMOOTHING_SIDE, SMOOTHING_SHIFTS = 0.1, (0.07, 0.4, 0.73)  # in the network's unit; in sides
MANY_POINTS, FEW_VOXELS, FEW_PER_BLOCK = 1000, 8, 4  # A scene like that is in another unit.


def label_blocks(forward: Forward, cloud: Cloud, options: Options) -> Labels:
    """A point that is NaN or withheld gets `IGNORED` and 0."""
    blocks = forward.preprocessing.blocks
    assert blocks is not None
    up, scale = options.up or cloud.stored.up or forward.preprocessing.up, options.scale or 1
    prepared = scene.prepare(cloud, forward.preprocessing, up, True, scale)
    corners = grid.covering_corners(prepared.rows, prepared.extent, blocks.size, options.overlap)
    _check_unit(prepared, len(corners) / options.overlap, blocks)
    release_freed_memory()
    odds = _blend(forward, prepared, corners, options.progress)
    release_freed_memory()
    if options.smoothing:
        _smooth(odds, prepared.rows[:, :3], SMOOTHING_SIDE * blocks.unit)
    classes, best = np.zeros(odds.shape[1] + 1, np.int32), odds[0].copy()
    for number, values in enumerate(odds):  # argmax would copy the whole table
        classes[:-1][values > best] = number
        np.maximum(best, values, out=best)
    classes[-1] = IGNORED  # Row -1 stands for the points that are not finite.
    return Labels(
        classes[prepared.row_of], np.append(best.clip(max=1), np.float32(0))[prepared.row_of]
    )


def _check_unit(prepared: scene.Scene, tiles: float, blocks: Blocks) -> None:
    points, voxels = int((prepared.row_of >= 0).sum()), len(prepared.rows)
    collapsed = points >= MANY_POINTS and voxels <= FEW_VOXELS and prepared.extent.any()
    if collapsed or (tiles >= MANY_POINTS / 2 and voxels < FEW_PER_BLOCK * tiles):
        extent = " x ".join(f"{side:.4g}" for side in prepared.extent)
        raise InputError(
            f"it spans {extent} with {points / tiles:.3g} points a block, but the model works on "
            f"blocks of side {blocks.size:g}. If it is in another unit, pass a scale, such as "
            "--scale=0.001 from millimetres to metres."
        )


def _shuffling_key(places: np.ndarray) -> np.ndarray:
    """Random-looking, and tied to a point's row in the file: other points do not disturb it."""
    mixed = (places.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)


def _samples(
    prepared: scene.Scene, corners: Iterable[np.ndarray], size: float, most: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows for the network, and the weight of its vote on each.

    A block with over `most` points gives several samples, each as dense as those of training.
    """
    columns = grid.Columns(prepared.rows, prepared.keys, size)
    for corner in corners:
        members = columns.members(corner)
        members = members[np.argsort(_shuffling_key(prepared.kept[members]))]
        across = np.abs(2 * (prepared.rows[members, :2] - corner) / size - 1)
        weights = (1 + EDGE_WEIGHT - across[:, 0]) * (1 + EDGE_WEIGHT - across[:, 1])
        for first in range(0, len(members), most):
            places = (first + np.arange(min(most, len(members)))) % len(members)
            yield members[places], weights[places].astype(np.float32)


def _blend(
    forward: Forward, prepared: scene.Scene, corners: np.ndarray, progress: bool
) -> Float[np.ndarray, "classes rows"]:
    """The weighted mean of the probabilities from all blocks that hold each row."""
    settings = forward.preprocessing
    assert settings.blocks is not None
    size, classes = forward.batch_size(), forward.network.classes
    odds = np.zeros((classes, len(prepared.rows)), np.float32)
    bar = tqdm.auto.tqdm(corners, unit="block", leave=False, disable=None if progress else True)
    samples = _samples(prepared, bar, settings.blocks.size, settings.num_points)
    groups = iter(lambda: list(itertools.islice(samples, size)), [])
    work = ((g, block_batch(settings, [prepared.rows[rows] for rows, _ in g])) for g in groups)
    for group, output in forward.stream(work, size):
        for (rows, weights), logits in zip(group, output.logits, strict=True):
            logits = np.ascontiguousarray(logits[: len(rows)].T)
            votes = np.exp(logits - logits.max(0))
            votes *= weights / votes.sum(0)
            for total, vote in zip(odds, votes, strict=True):
                total[rows] += vote
    odds /= odds.sum(0)
    if not np.isfinite(odds[0]).all():
        raise InputError("its features are far beyond those of training, and overflow the network.")
    return odds


def _smooth(odds: np.ndarray, points: np.ndarray, side: float) -> None:
    """Replaces each row's probabilities with their mean over its voxels in a few shifted grids.

    The grids ignore the blocks, so this also evens out what is left of their seams.
    """
    grids = [grid.group(points, side, shift)[1] for shift in SMOOTHING_SHIFTS]
    shares = [(1 / (len(grids) * np.bincount(voxels))).astype(np.float32) for voxels in grids]
    for values in odds:
        means = (
            np.bincount(v, values).astype("f4") * s for v, s in zip(grids, shares, strict=True)
        )
        values[:] = sum(mean[voxels] for mean, voxels in zip(means, grids, strict=True))
