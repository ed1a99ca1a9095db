"""Arrays that wait on disk, so that a job's memory does not grow with its input."""

import tempfile
import threading
import weakref

import numpy as np

from pcjax.io.cache import cache_folder

IN_MEMORY = 1 << 25  # bytes, before a shelf moves to a file


def scratch_file() -> tempfile.SpooledTemporaryFile[bytes]:
    """It has no name, so it goes when the process does. The system's folder may be in memory."""
    return tempfile.SpooledTemporaryFile(IN_MEMORY, dir=str(cache_folder("scratch")))


class Shelf:
    """Threads may share it."""

    def __init__(self) -> None:
        self._file, self._lock = scratch_file(), threading.Lock()
        weakref.finalize(self, self._file.close)

    def put(self, array: np.ndarray, at: int | None = None) -> int:
        """Writes at this byte or at the end, and returns the place."""
        with self._lock:
            place = self._file.seek(0, 2) if at is None else self._file.seek(at)
            self._file.write(np.ascontiguousarray(array).ravel().view(np.uint8).data)
        return place

    def fill(self, array: np.ndarray, at: int) -> np.ndarray:
        """Reads into the array."""
        with self._lock:
            self._file.seek(at)
            self._file.readinto(array.ravel().view(np.uint8).data)
        return array
