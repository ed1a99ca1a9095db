"""The batch type, the source that batches come from, and the order of training examples."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int


class Batch(NamedTuple):
    """Clouds of one padded size. A mask of None says that every point is real."""

    points: Float[Array | np.ndarray, "batch points 3"]
    features: Float[Array | np.ndarray, "batch points features"]
    mask: Bool[Array | np.ndarray, "batch points"] | None
    labels: Int[Array | np.ndarray, " batch"]
    ids: Int[Array | np.ndarray, " batch"]


@dataclasses.dataclass(frozen=True)
class Source:
    """Examples with random access. Subsets share `rows`, which may be a memory map."""

    rows: Float[np.ndarray, "stored points channels"]  # xyz, then the features
    labels: Int[np.ndarray, " stored"]
    ids: Int[np.ndarray, " examples"]  # the stored examples that belong to this source
    counts: Int[np.ndarray, " stored"] | None = None  # real points, which come first; None: all

    @classmethod
    def of(cls, rows: np.ndarray, labels: np.ndarray, counts: Any = None) -> "Source":
        """A source of all stored examples."""
        return cls(rows, labels.astype(np.int32), np.arange(len(rows), dtype=np.int32), counts)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def example_labels(self) -> Int[np.ndarray, " examples"]:
        """The label of each example, in order."""
        return self.labels[self.ids]

    def subset(self, positions: np.ndarray) -> "Source":
        """The examples at these positions, or where this boolean array is true."""
        return dataclasses.replace(self, ids=self.ids[positions])

    def batch(self, positions: Int[np.ndarray, " batch"]) -> Batch:
        """The examples at these positions."""
        ids = self.ids[positions]
        rows = np.asarray(self.rows[ids], np.float32)
        mask = None if self.counts is None else np.arange(rows.shape[1]) < self.counts[ids, None]
        return Batch(rows[..., :3], rows[..., 3:], mask, self.labels[ids], ids)


@functools.lru_cache(maxsize=4)
def _epoch_order(seed: int, epoch: int, examples: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(examples)


def training_batch(source: Source, seed: int, step: int, batch_size: int) -> Batch:
    """The batch of one step. Shuffled epochs follow each other, so no example is left over."""
    places = (divmod(step * batch_size + slot, len(source)) for slot in range(batch_size))
    positions = [_epoch_order(seed, epoch, len(source))[place] for epoch, place in places]
    return source.batch(np.array(positions))


def stratified_split(source: Source, fraction: float, seed: int) -> tuple[Source, Source]:
    """What is kept and what is held out: that fraction of each class, but never all of one."""
    rng, labels = np.random.default_rng(seed), source.example_labels
    held = np.zeros(len(source), bool)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        held[members[: min(max(round(fraction * len(members)), 1), len(members) - 1)]] = True
    return source.subset(~held), source.subset(held)
