"""Where downloads, prepared data and compiled programs are kept."""

import os
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    """A subfolder of `PCJAX_CACHE`, or of the user's cache folder. It is created if missing."""
    folder = Path(os.environ.get("PCJAX_CACHE") or platformdirs.user_cache_dir("pcjax")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
