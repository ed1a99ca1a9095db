"""Stored settings and results: files that appear whole or not at all, and JSON."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path with the same suffix, which becomes `path` if all goes well."""
    scratch = path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    """Writes indented JSON."""
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2) + "\n", "utf-8")


def with_tuples(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings read from JSON, with their lists as the hashable tuples that they were."""
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in settings.items()
    }
