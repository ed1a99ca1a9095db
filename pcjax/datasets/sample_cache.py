"""Sampled rows of many files, kept on disk."""

import json
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tqdm.auto
from jaxtyping import Float, Int

from pcjax.datasets.prepared import prepared_folder
from pcjax.errors import InputError
from pcjax.geometry import sampling
from pcjax.geometry.matching import Sketch, sketch
from pcjax.geometry.preprocessing import BY_ORDER, WIDTHS, Preprocessing, width
from pcjax.io.columns import UNNAMED
from pcjax.io.files import write_json
from pcjax.io.formats import naming, read

MAX_REPORTED, PROBES = 10, 64

log = logging.getLogger(__name__)


class Request(NamedTuple):
    """How files are to be sampled."""

    num_points: int
    fields: tuple[str, ...]
    columns: str = ""
    deciding: int = 0  # Of `fields`, only those are taken that this many first files all have.
    keep_strays: bool = False
    model: Preprocessing | None = None  # whose training data decides the features' scales
    up: str | None = None  # what a format's own vertical axis is turned to
    method: str = BY_ORDER


class Samples(NamedTuple):
    """A row block for each file."""

    rows: Float[np.ndarray, "files points channels"]  # a memory map
    counts: Int[np.ndarray, " files"]
    fields: tuple[str, ...]
    sketches: Sketch


def sample_files(paths: Sequence[Path], request: Request) -> Samples:
    """Reads the files, unless they were sampled in this way before."""
    folder = prepared_folder(paths, repr(request), lambda folder: _prepare(folder, paths, request))
    record = json.loads((folder / "record.json").read_text("utf-8"))
    for name, cause in (("non_finite", "NaN, infinite or withheld"), ("strays", "stray")):
        if record[name]:
            log.info("Left out %d %s points", record[name], cause)
    if record["unnamed"] and request.deciding:
        log.info("Columns with no name are not used. Name them with --config.data.columns.")
    with np.load(folder / "sketches.npz") as stored:
        sketches = Sketch(**stored)
    rows = np.load(folder / "rows.npy", mmap_mode="r")
    return Samples(rows, np.array(record["counts"]), tuple(record["fields"]), sketches)


def _prepare(folder: Path, paths: Sequence[Path], request: Request) -> None:
    """One pass over the files. A field that some file lacks is cut out of the rows afterwards."""
    num_points, shared, columns, deciding, keep_strays, model, up, method = request
    record = {"non_finite": 0, "strays": 0, "unnamed": 0}
    blocks, counts, sketches, problems = [], [], [], []
    with tempfile.TemporaryFile(dir=folder) as spool:
        for number, path in enumerate(tqdm.auto.tqdm(paths, "Reading", unit="file", disable=None)):
            try:
                cloud = read(path, columns)
                if number < deciding:
                    shared = tuple(filter(cloud.has, shared))
                with naming(path):
                    found = sampling.sample(
                        cloud, num_points, shared, model, keep_strays, up, method=method
                    )
            except InputError as error:
                problems.append(str(error).replace("--columns", "--config.data.columns"))
                if len(problems) == MAX_REPORTED:
                    break
                continue
            spool.write(found.rows.tobytes())
            blocks.append(shared)
            counts.append(found.real)
            outline = sketch(cloud.points[cloud.usable()], PROBES)
            sketches.append(outline._replace(probes=np.resize(outline.probes, (PROBES, 3))))
            record["non_finite"] += found.non_finite
            record["strays"] += found.strays
            record["unnamed"] += any(name.startswith(UNNAMED) for name in cloud.fields)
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
    np.savez(
        folder / "sketches.npz", **Sketch(*map(np.array, zip(*sketches, strict=True)))._asdict()
    )
    write_json(folder / "record.json", {**record, "counts": counts, "fields": shared})
