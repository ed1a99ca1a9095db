"""Fetching a data set's archive into the cache."""

import hashlib
import logging
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable
from io import BufferedRandom
from pathlib import Path
from typing import NamedTuple

import tqdm.auto

from pcjax.errors import InputError
from pcjax.io.cache import built_once, cache_folder

TIMEOUT_SECONDS = 30  # to connect, and between two pieces of the file
PAUSE_SECONDS = (1, 4, 15)  # before each further try

log = logging.getLogger(__name__)


class Mirror(NamedTuple):
    """One place to get an archive from."""

    url: str
    checksum: str  # "ALGORITHM:HEX"


class Archive(NamedTuple):
    """A zip file."""

    name: str
    mirrors: tuple[Mirror, ...]
    most_bytes: int


def fetch(archive: Archive, check: Callable[[Path], object]) -> Path:
    """The folder of the unpacked archive, which exists only once `check` has accepted it.

    An archive placed in the cache by hand is used before any mirror.
    """
    placed = cache_folder("data") / archive.name

    def write(folder: Path) -> None:
        with tempfile.TemporaryFile(dir=placed.parent) as file:
            source = placed if placed.exists() else _download(archive, file, placed)
            try:
                with zipfile.ZipFile(source) as zipped:
                    zipped.extractall(folder)
            except (zipfile.BadZipFile, zlib.error) as error:
                raise InputError(f"{placed} is no whole zip file ({error}). Replace it.") from error
        check(folder)

    return built_once(placed.with_suffix(""), write)


def _download(archive: Archive, file: BufferedRandom, placed: Path) -> BufferedRandom:
    import requests  # Slow to import, and seldom needed.

    failures = {}
    for url, checksum in archive.mirrors:
        algorithm, _, expected = checksum.partition(":")
        file.truncate(0)
        for pause in (0, *PAUSE_SECONDS):
            time.sleep(pause)
            log.info("Downloading %s", url)
            try:
                _continue(url, file, archive.most_bytes)
            except requests.RequestException as error:
                failures[url] = f"{type(error).__name__}: {str(error)[:160]}"
                if error.response is not None and error.response.status_code in (
                    401,
                    403,
                    404,
                    410,
                ):
                    break
                continue
            size = file.tell()
            file.seek(0)
            if hashlib.file_digest(file, algorithm).hexdigest() == expected:
                return file
            failures[url] = f"its {size:,} bytes do not match the {algorithm} checksum"
            file.truncate(0)
    raise InputError(
        f"Could not download {archive.name}. Put a copy at {placed}, or pass an unpacked copy with "
        "--config.data.dir=FOLDER. Tried:" + "".join(f"\n  {k}: {v}" for k, v in failures.items())
    )


def _continue(url: str, file: BufferedRandom, most_bytes: int) -> None:
    """Adds what the file still lacks, or starts over if the server cannot send a part."""
    import requests

    start = file.seek(0, 2)
    headers = {"Range": f"bytes={start}-"} if start else {}
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        if response.status_code != requests.codes.partial_content:
            start = file.seek(file.truncate(0))
        bar = tqdm.auto.tqdm(
            total=most_bytes, initial=start, unit="B", unit_scale=True, disable=None
        )
        with bar:
            for piece in response.iter_content(1 << 16):
                bar.update(file.write(piece))
                if file.tell() > most_bytes:
                    return
