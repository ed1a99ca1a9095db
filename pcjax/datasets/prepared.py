"""Prepared data, kept on disk under a key of its files and its settings."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path

from pcjax.errors import InputError
from pcjax.io.cache import built_once, cache_folder
from pcjax.io.files import stamp
from pcjax.io.formats import labels_file

VERSION = 4  # Raise it when reading or preparing changes.


def prepared_folder(paths: Sequence[Path], settings: object, write: Callable[[Path], None]) -> Path:
    """The folder that `write` fills, once for these files and settings, and whole or not at all."""
    paths = [*paths, *filter(Path.is_file, map(labels_file, paths))]
    if missing := [path for path in paths if not path.is_file()]:
        raise InputError(f"{missing[0]}: there is no such file.")
    files = list(map(stamp, paths))
    key = hashlib.sha256(json.dumps([VERSION, files, settings]).encode())
    return built_once(cache_folder("prepared") / key.hexdigest()[:32], write)
