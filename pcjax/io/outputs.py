"""Which files a command may write: new ones, and its own earlier output if nobody has changed it.

The cache keeps a digest of each file that a command wrote. A mark inside the file would not do,
because it would survive the user's edits.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pcjax.errors import InputError
from pcjax.io.cache import cache_folder


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _record(path: Path) -> Path:
    return cache_folder("written") / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()


def note_written(path: Path) -> None:
    """Remembers that pcjax wrote this file, as it is now."""
    _record(path).write_bytes(_digest(path))


def written_here(path: Path) -> bool:
    """Whether this user's pcjax wrote the file at this path, and it has not changed since."""
    record = _record(path)
    return record.is_file() and record.read_bytes() == _digest(path)


def _identity(path: Path) -> tuple[int, int]:
    """The same for all names and links of one file."""
    status = path.stat()
    return status.st_dev, status.st_ino


class Outputs:
    """The destinations of one command. With `overwrite` it may replace any file but an input."""

    def __init__(self, inputs: Iterable[Path], overwrite: bool = False) -> None:
        self._inputs: dict[tuple[int, int], Path] = {}
        self._overwrite = overwrite
        self.protect(inputs)

    def protect(self, inputs: Iterable[Path]) -> None:
        """Adds files that the command reads."""
        self._inputs |= {_identity(path): path for path in inputs if path.is_file()}

    def check(self, path: Path, suffix: str = "") -> None:
        """Refuses a destination that may not or cannot be written. Call it before the work."""
        if not path.name.lower().endswith(suffix):
            raise InputError(f"The output must end in {suffix}, but is {path}.")
        folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
        if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
            cause = "is read-only" if folder.is_dir() else "is not a folder"
            raise InputError(f"{path} cannot be written, because {folder} {cause}.")
        if max(len(os.fsencode(part)) for part in path.absolute().parts) > 255:
            raise InputError(f"{path} cannot be written, because a name in it is too long.")
        if not os.path.lexists(path):
            return
        if not path.is_file():
            raise InputError(f"{path} cannot be written, because it is a folder or no plain file.")
        if source := self._inputs.get(_identity(path)):
            raise InputError(f"{path} would replace the input {source}. Choose another --output.")
        if not (self._overwrite or written_here(path)):
            raise InputError(
                f"{path} exists, and pcjax did not write it or it was changed since. "
                "Choose another --output, or pass --overwrite to replace it."
            )

    @contextlib.contextmanager
    def writing(self, path: Path) -> Iterator[None]:
        """Around the writing of `path`. It checks again, since the work may have taken long."""
        self.check(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
        note_written(path)
