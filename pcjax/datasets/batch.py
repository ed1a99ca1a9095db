"""The batch type, the source that batches come from, and the order of training examples."""

import dataclasses
import functools
import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

from pcjax.geometry.preprocessing import Array

# In training, each example of a batch has its own seed: the run's, the step, and its place.
type Seeds = Sequence[tuple[int, int, int]]


class Batch(NamedTuple):
    """Clouds of one padded size. A mask of None says that every point is real."""

    points: Float[Array, "batch points 3"]
    features: Float[Array, "batch points features"]
    mask: Bool[Array, "batch points"] | None
    labels: Int[Array, "batch *points"]  # per cloud or per point; -1 is neither learnt nor scored
    ids: Int[Array, " batch"]  # Like the labels, they are None when a network is evaluated.


class Examples(Protocol):
    """What training needs of a split."""

    def __len__(self) -> int: ...

    def batch(self, positions: Int[np.ndarray, " batch"], seeds: Seeds = ()) -> Batch:
        """The examples at these positions. `seeds` make any random choice in training."""

    def label_chunks(self) -> Iterator[np.ndarray]:
        """Every label once."""

    def checksum(self, start: int) -> int:
        """Continues a CRC with the stored examples."""


@dataclasses.dataclass(frozen=True)
class Source:
    """Examples with random access. Subsets share `rows`, which may be a memory map."""

    rows: Float[np.ndarray, "stored points channels"]  # xyz, then the features
    labels: Int[np.ndarray, "stored *points"]
    ids: Int[np.ndarray, " examples"]  # the stored examples that belong to this source
    counts: Int[np.ndarray, " stored"] | None = None  # real points, which come first; None: all
    steps: tuple[Callable[[np.ndarray, np.ndarray | None], np.ndarray], ...] = ()  # see `then`
    drawn: int | None = None  # A batch has so many of the points: the first, or in training any.

    @classmethod
    def of(cls, rows: np.ndarray, labels: np.ndarray, counts: np.ndarray | None = None) -> "Source":
        """A source of all stored examples."""
        if counts is not None and (counts == rows.shape[1]).all():
            counts = None
        ids = np.arange(len(rows), dtype=np.int32)
        return cls(rows, labels.astype(np.int32, copy=False), ids, counts)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def example_labels(self) -> Int[np.ndarray, " examples"]:
        """The label of each example, in order."""
        return self.labels[self.ids]

    def subset(self, positions: np.ndarray) -> "Source":
        """The examples at these positions, or where this boolean array is true."""
        return dataclasses.replace(self, ids=self.ids[positions])

    def then(self, step: Callable[[np.ndarray, np.ndarray | None], np.ndarray]) -> "Source":
        """The same examples, with `step(rows, mask)` applied to each batch as it is read."""
        return dataclasses.replace(self, steps=(*self.steps, step))

    def batches(self, size: int = 256) -> Iterator[Batch]:
        """Every example once, in order."""
        for first in range(0, len(self), size):
            yield self.batch(np.arange(first, min(first + size, len(self))))

    def real_features(self) -> Iterator[Float[np.ndarray, "points features"]]:
        """The features of every real point, a few examples at a time."""
        for batch in self.batches():
            real = np.ones(batch.points.shape[:2], bool) if batch.mask is None else batch.mask
            yield batch.features[real]

    def label_chunks(self) -> Iterator[np.ndarray]:
        """Every label once."""
        return (self.labels[self.ids[first : first + 256]] for first in range(0, len(self), 256))

    def checksum(self, start: int) -> int:
        """Continues a CRC with the stored examples."""
        for table in itertools.chain(
            self.label_chunks(), (self.rows[n, : self.drawn] for n in self.ids)
        ):
            start = zlib.crc32(np.ascontiguousarray(table).data, start)
        return start

    def batch(self, positions: Int[np.ndarray, " batch"], seeds: Seeds = ()) -> Batch:
        """The examples at these positions."""
        ids = self.ids[positions]
        rows = np.asarray(self.rows[ids], np.float32)
        if self.drawn and seeds:
            orders = [
                np.random.default_rng([*seed, 2]).permutation(rows.shape[1]) for seed in seeds
            ]
            rows = np.take_along_axis(rows, np.array(orders)[:, : self.drawn, None], 1)
        rows = rows[:, : self.drawn]
        mask = None if self.counts is None else np.arange(rows.shape[1]) < self.counts[ids, None]
        for step in self.steps:
            rows = step(rows, mask)
        return Batch(rows[..., :3], rows[..., 3:], mask, np.asarray(self.labels[ids]), ids)


@functools.lru_cache(maxsize=4)
def _epoch_order(seed: int, epoch: int, examples: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(examples)


def training_batch(
    source: Examples,
    seed: int,
    step: int,
    batch_size: int,
    share: tuple[int, int] = (0, 1),
    points: int | None = None,
    even: bool = False,
) -> Batch:
    """The batch of one step. Shuffled epochs follow each other, so no example is left over.

    With `share` (i, n), only the i-th of its n equal parts is read. With `points`, each cloud has
    a choice of so many, the real ones before any padding: random, or if `even` the farthest points
    from a random first one.
    """
    slots = np.split(np.arange(batch_size), share[1])[share[0]].tolist()
    places = (divmod(step * batch_size + slot, len(source)) for slot in slots)
    positions = [_epoch_order(seed, epoch, len(source))[place] for epoch, place in places]
    seeds = [(seed, step, slot) for slot in slots]
    batch = source.batch(np.array(positions), seeds)
    if points is None:
        return batch
    keys = np.stack(
        [np.random.default_rng([*own, 1]).random(batch.points.shape[1]) for own in seeds]
    )
    keys = keys if batch.mask is None else keys - batch.mask
    clouds, order = np.arange(len(keys))[:, None], np.argsort(keys)
    if even and points < order.shape[1]:
        from pcjax.ops.farthest import farthest_points  # `inspect` must not wait for JAX.

        mask = None if batch.mask is None else batch.mask[clouds, order]
        picks = np.asarray(farthest_points(batch.points[clouds, order], points, mask))
        order = order[clouds, picks if mask is None else np.where(mask[:, :points], picks, -1)]
    chosen = clouds, order[:, :points]
    return Batch(*(x if x is None or x.ndim == 1 else x[chosen] for x in batch))
