"""A LAS or LAZ file of any size, a part at a time."""

from collections.abc import Iterator
from pathlib import Path

import laspy
import numpy as np

from pcjax.errors import InputError
from pcjax.io import las
from pcjax.io.cloud import Cloud
from pcjax.io.formats import READERS, explaining, labels_file
from pcjax.io.limits import check_cloud
from pcjax.io.shelf import Shelf

PART_POINTS = 1_000_000


def is_las(path: Path) -> bool:
    """By its suffix."""
    return READERS.get(path.suffix.lower()) is READERS[".las"]


def can_stream(source: Path, target: Path) -> bool:
    """Whether a copy can be written from the parts. Other copies need the whole cloud."""
    return is_las(source) and is_las(target) and not labels_file(source).is_file()


def footprint(path: Path) -> list[float]:
    """The least x and y and the greatest, as the header has them. NaN if it cannot be read."""
    try:
        with explaining(path), laspy.open(path, read_evlrs=False) as reader:
            return [*reader.header.mins[:2], *reader.header.maxs[:2]]
    except InputError:
        return [np.nan] * 4


class LasParts:
    """Each pass over it yields the same clouds. Only the first decompresses them."""

    def __init__(self, path: Path) -> None:
        self.path, self._shelf = path, Shelf()
        self._parts: list[tuple[int, int]] = []  # points, and place on the shelf
        self._first: las.Original | None = None

    def __iter__(self) -> Iterator[Cloud]:
        if self._first is None:
            yield from self._read()
            return
        header = self._first.las.header
        for count, at in self._parts:
            rows = self._shelf.fill(np.empty(count, header.point_format.dtype()), at)
            points = laspy.PackedPointRecord(rows, header.point_format)
            yield las.as_cloud(las.Original(laspy.LasData(header, points), self._first.frame))

    def _read(self) -> Iterator[Cloud]:
        with explaining(self.path), las.opened(self.path) as (reader, frame):
            if not (promised := reader.header.point_count):
                raise InputError("it has no points.")
            for points in reader.chunk_iterator(PART_POINTS):
                cloud = las.as_cloud(las.Original(laspy.LasData(reader.header, points), frame))
                check_cloud(cloud)
                self._parts.append((len(points), self._shelf.put(points.array)))
                yield cloud
            if (found := sum(count for count, _ in self._parts)) != promised:
                raise InputError(
                    f"it has {found:,} of its {promised:,} points, so it is truncated."
                )
            self._first = las.Original(laspy.LasData(reader.header, points[:0].copy()), frame)
