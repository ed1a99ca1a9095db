"""Where downloads, prepared data and compiled programs are kept."""

import contextlib
import json
import logging
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path

import filelock
import platformdirs

CHECKSUMS = ".checksums.json"

log = logging.getLogger(__name__)


def cache_folder(name: str) -> Path:
    """A subfolder of `PCJAX_CACHE`, or of the user's cache folder. It is created if missing."""
    folder = Path(os.environ.get("PCJAX_CACHE") or platformdirs.user_cache_dir("pcjax")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            checksum = zlib.crc32(piece, checksum)
    return checksum


def _is_whole(folder: Path) -> bool:
    with contextlib.suppress(OSError, ValueError, AttributeError):
        listed = json.loads((folder / CHECKSUMS).read_bytes())
        return bool(listed) and all(_checksum(folder / k) == v for k, v in listed.items())
    return False


def built_once(folder: Path, write: Callable[[Path], None]) -> Path:
    """`folder`, as `write` fills it. It is filled again if it is missing or damaged."""
    with filelock.FileLock(f"{folder}.lock"):
        if _is_whole(folder):
            return folder
        if folder.exists():
            log.info("The cache in %s does not match its checksums, and is made again", folder)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (partial := Path(scratch) / "partial").mkdir()
            write(partial)
            files = filter(Path.is_file, partial.rglob("*"))
            checksums = {str(path.relative_to(partial)): _checksum(path) for path in files}
            (partial / CHECKSUMS).write_text(json.dumps(checksums), "utf-8")
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)
    return folder
