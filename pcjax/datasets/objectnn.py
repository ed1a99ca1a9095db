"""ObjectNN (Hua et al., SHREC 2017): scanned and CAD objects, listed in CSV files."""

import csv
from pathlib import Path

from pcjax.datasets import file_dataset
from pcjax.datasets.dataset import Dataset
from pcjax.datasets.file_dataset import Example, Listing
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import Preprocessing
from pcjax.io.formats import find_files
from pcjax.io.text import open_text


def _labelled_rows(lists: list[Path]) -> list[dict[str, str]]:
    """The rows of the first list that has categories. The contest's own test list has none."""
    for path in lists:
        with open_text(path) as file:
            rows = list(csv.DictReader(file))
        if rows and all(row.get("fullId") and row.get("category") for row in rows):
            return rows
    return []


def load(
    settings: file_dataset.ObjectFileKeys, seed: int, like: Preprocessing | None = None
) -> Dataset:
    """Lists and meshes may be anywhere below `data.dir`. A mesh is named by its id."""
    root = settings.folder()
    files = find_files(root)
    meshes = {path.stem: path for path in files if path.suffix.lower() in (".ply", ".obj")}
    examples = []
    for split in ("train", "validation", "test"):
        rows = _labelled_rows([path for path in files if path.name == f"{split}.csv"])
        if not rows and split != "validation":
            raise InputError(f"{root} has no {split}.csv with the columns fullId and category.")
        for row in rows:
            mesh = meshes.get(row["fullId"]) or meshes.get(row["fullId"].partition(".")[2])
            if mesh is None:
                raise InputError(
                    f"{root} has no PLY or OBJ file for {row['fullId']} ({split}.csv)."
                )
            examples.append(Example(mesh, row["category"], split))
    tested = sum(example.split == "test" for example in examples)
    listing = Listing(f"ObjectNN, with a test set of {tested}", "y", examples, benchmark=True)
    return file_dataset.build(listing, settings, seed, like)
