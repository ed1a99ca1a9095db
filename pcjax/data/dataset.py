"""A data set: its splits, and what a model must remember of how they were prepared."""

import dataclasses
import zlib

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

    def fingerprint(self) -> str:
        """A checksum of all examples, which tells whether a run resumes on the same data."""
        checksum = zlib.crc32("\n".join(self.classes).encode())
        for source in (self.train, self.validation or (), self.test):
            for start in range(0, len(source), 256):
                assert isinstance(source, Source)
                ids = source.ids[start : start + 256]
                checksum = zlib.crc32(np.ascontiguousarray(source.rows[ids]).data, checksum)
                checksum = zlib.crc32(source.labels[ids].data, checksum)
        return f"{checksum:08x}"
