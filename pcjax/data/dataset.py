"""A data set: its splits, and what a model must remember of how they were prepared."""

import dataclasses
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from pcjax.data.batch import Source
from pcjax.data.preprocessing import Preprocessing


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Labelled clouds, ready for a network."""

    description: str  # printed beside every score
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    train: Source
    test: Source
    validation: Source | None = None

    def map_splits(self, change: Callable[[Source], Source], **fields: Any) -> "Dataset":
        """The data set with each split changed, and these fields replaced."""
        splits = {"train": self.train, "test": self.test, "validation": self.validation}
        changed: Any = {name: change(split) for name, split in splits.items() if split is not None}
        return dataclasses.replace(self, **changed, **fields)

    def fingerprint(self) -> str:
        """A checksum of the stored examples, which tells whether a run resumes on the same data."""
        checksum = zlib.crc32("\n".join(self.classes).encode())
        for source in filter(None, (self.train, self.validation, self.test)):
            checksum = zlib.crc32(source.example_labels.data, checksum)
            for example in source.ids:
                checksum = zlib.crc32(np.ascontiguousarray(source.rows[example]).data, checksum)
        return f"{checksum:08x}"
