"""A data set: its splits, and what a model must remember of how they were prepared."""

import dataclasses
import zlib
from collections.abc import Callable
from typing import Any

from pcjax.datasets.scenes.codes import LabelCodes
from pcjax.geometry.preprocessing import Preprocessing


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Labelled clouds, ready for a network."""

    description: str  # printed beside every score
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    # Each split is a `Source`, or a `BlockSource` if it is cut from whole scenes.
    train: Any
    test: Any
    validation: Any = None
    codes: LabelCodes | None = None  # for labels per point

    def map_splits(self, change: Callable[[Any], Any], **fields: Any) -> "Dataset":
        """The data set with each split changed, and these fields replaced."""
        splits = {"train": self.train, "test": self.test, "validation": self.validation}
        changed: Any = {name: change(split) for name, split in splits.items() if split is not None}
        return dataclasses.replace(self, **changed, **fields)

    def fingerprint(self) -> str:
        """A checksum of the stored examples, which tells whether a run resumes on the same data."""
        checksum = zlib.crc32("\n".join(self.classes).encode())
        for source in filter(None, (self.train, self.validation, self.test)):
            checksum = source.checksum(checksum)
        return f"{checksum:08x}"
