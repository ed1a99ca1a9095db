"""Fetching a data set's archive into the cache."""

import dataclasses
import logging
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import filelock

from pcjax.errors import InputError
from pcjax.io.cache import cache_folder

CONNECT_SECONDS, READ_SECONDS = 2, 30

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Archive:
    """A zip file and its mirrors, as (URL, checksum). A checksum is None where none is known."""

    name: str
    mirrors: tuple[tuple[str, str | None], ...]


def fetch(archive: Archive, check: Callable[[Path], object]) -> Path:
    """The folder of the unpacked archive, which exists only once `check` has accepted it.

    An archive placed in the cache by hand is used before any mirror.
    """
    placed = cache_folder("data") / archive.name
    folder = placed.with_suffix("")
    with filelock.FileLock(f"{placed}.lock"):
        if not folder.is_dir():
            if placed.exists():
                _unpack(placed, folder, check)
            else:
                _download(archive, placed, folder, check)
    return folder


def _download(
    archive: Archive, placed: Path, folder: Path, check: Callable[[Path], object]
) -> None:
    import pooch  # Slow to import, and seldom needed.

    pooch.get_logger().setLevel(logging.WARNING)
    downloader = pooch.HTTPDownloader(progressbar=True, timeout=(CONNECT_SECONDS, READ_SECONDS))
    failures = []
    for url, checksum in archive.mirrors:
        log.info("Downloading %s", url)
        with tempfile.TemporaryDirectory(dir=placed.parent) as scratch:
            try:
                path = pooch.retrieve(url, checksum, archive.name, scratch, downloader=downloader)
                return _unpack(Path(path), folder, check)
            except (OSError, ValueError) as error:
                failures.append(f"  {url}: {type(error).__name__}: {str(error)[:160]}")
    raise InputError(
        f"Could not download {archive.name}. Put a copy at {placed}, or pass an unpacked copy "
        "with --config.data.dir=FOLDER. Tried:\n" + "\n".join(failures)
    )


def _unpack(path: Path, folder: Path, check: Callable[[Path], object]) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        unpacked = Path(scratch) / folder.name
        try:
            with zipfile.ZipFile(path) as zipped:
                zipped.extractall(unpacked)
        except (zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{path} is not a whole zip file ({error}). Replace it.") from error
        check(unpacked)
        shutil.move(unpacked, folder)
