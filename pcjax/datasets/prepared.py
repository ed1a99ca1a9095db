"""Prepared data, kept on disk under a key of its files and its settings."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import filelock

from pcjax.errors import InputError
from pcjax.io.cache import cache_folder

VERSION = 1  # Raise it when reading or preparing changes.


def prepared_folder(paths: Sequence[Path], settings: Any, write: Callable[[Path], None]) -> Path:
    """The folder that `write` fills, once for these files and settings, and whole or not at all."""
    files = [(str(path.resolve()), *_stamp(path)) for path in paths]
    key = hashlib.sha256(json.dumps([VERSION, files, settings]).encode())
    folder = cache_folder("prepared") / key.hexdigest()[:32]
    with filelock.FileLock(f"{folder}.lock"):
        if not folder.is_dir():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                (partial := Path(scratch) / "partial").mkdir()
                write(partial)
                partial.rename(folder)
    return folder


def _stamp(path: Path) -> tuple[int, ...]:
    if not path.is_file():
        raise InputError(f"{path}: there is no such file.")
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
