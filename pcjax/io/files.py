"""Files that appear whole or not at all."""

import contextlib
import json
import uuid
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path with the same suffix, which becomes `path` if all goes well."""
    scratch = path.with_name(f".{uuid.uuid4().hex[:12]}.partial{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(scratch)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            scratch.unlink()


def stamp(path: Path) -> tuple[str, int, int, int]:
    """It changes whenever the file does."""
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def write_json(path: Path, content: object) -> None:
    """Writes indented JSON."""
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2) + "\n", "utf-8")
