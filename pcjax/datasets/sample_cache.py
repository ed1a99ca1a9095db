"""Sampled rows of many files, kept on disk."""

import json
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tqdm.auto

from pcjax.datasets.prepared import prepared_folder
from pcjax.errors import InputError
from pcjax.geometry import sampling
from pcjax.geometry.preprocessing import WIDTHS, width
from pcjax.io.columns import UNNAMED
from pcjax.io.files import write_json
from pcjax.io.formats import naming, read

OPTIONAL_FIELDS = ("normals", "colors", "intensity")
MAX_REPORTED = 10

log = logging.getLogger(__name__)


class Samples(NamedTuple):
    """A row block for each file."""

    rows: np.ndarray  # [files, points, channels], a memory map
    counts: np.ndarray
    fields: tuple[str, ...]


def sample_files(
    paths: Sequence[Path], num_points: int, fields: tuple[str, ...] | None, columns: str
) -> Samples:
    """With `fields` None, takes those of `OPTIONAL_FIELDS` that every file has."""
    folder = prepared_folder(
        paths,
        ["samples", num_points, fields, columns],
        lambda folder: _prepare(folder, paths, num_points, fields, columns),
    )
    record = json.loads((folder / "record.json").read_text("utf-8"))
    if record["non_finite"]:
        log.info("Left out %d points with NaN or infinite coordinates", record["non_finite"])
    if record["unnamed"] and fields is None:
        log.info("Columns with no name are not used. Name them with --config.data.columns.")
    rows = np.load(folder / "rows.npy", mmap_mode="r")
    return Samples(rows, np.array(record["counts"]), tuple(record["fields"]))


def _prepare(
    folder: Path, paths: Sequence[Path], num_points: int, fields: Any, columns: str
) -> None:
    """One pass over the files. A field that some file lacks is cut out of the rows afterwards."""
    shared = OPTIONAL_FIELDS if fields is None else fields
    record: dict[str, Any] = {"counts": [], "non_finite": 0, "unnamed": False}
    blocks, problems = [], []
    with tempfile.TemporaryFile(dir=folder) as spool:
        for path in tqdm.auto.tqdm(paths, "Reading", unit="file", disable=None):
            try:
                cloud = read(path, columns)
                if fields is None:
                    shared = tuple(filter(cloud.has, shared))
                with naming(path):
                    rows, count = sampling.sample(cloud, num_points, shared)
            except InputError as error:
                problems.append(str(error).replace("--columns", "--config.data.columns"))
                if len(problems) == MAX_REPORTED:
                    break
                continue
            spool.write(rows.tobytes())
            blocks.append(shared)
            record["counts"].append(count)
            record["non_finite"] += sampling.count_non_finite(cloud)
            record["unnamed"] |= any(name.startswith(UNNAMED) for name in cloud.fields)
        if problems:
            listed = "\n  ".join(problems)
            raise InputError(f"Repair or remove these files (pcjax inspect lists all):\n  {listed}")

        spool.seek(0)
        shape = (len(paths), num_points, 3 + width(shared))
        with (folder / "rows.npy").open("wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for names in blocks:
                keep = [True] * 3 + [n in shared for n in names for _ in range(WIDTHS.get(n, 1))]
                rows = np.frombuffer(spool.read(4 * num_points * len(keep)), np.float32)
                file.write(rows.reshape(num_points, -1)[:, keep].astype("<f4").tobytes())
    write_json(folder / "record.json", {**record, "fields": shared})
