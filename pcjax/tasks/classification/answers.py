"""Classifying files: a row for each, the most similar shapes, and a table of them all."""

import csv
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pcjax.errors import InputError
from pcjax.io.files import replacing
from pcjax.io.inputs import find_inputs
from pcjax.io.outputs import Outputs
from pcjax.io.text import as_text
from pcjax.ops import metrics
from pcjax.tasks.model import Found, Row

if TYPE_CHECKING:
    from pcjax.tasks.classification import Classifier, Prediction

TOP = 5
TABLE_COLUMNS = ("path", "label", "probability", "center_distance", "unknown")

log = logging.getLogger(__name__)


def _row(path: Path, answer: "Prediction") -> Row:
    """Digits that depend on the order of a sum are rounded away."""
    ranked = [{"label": k, "probability": round(v, 4)} for k, v in answer.probabilities.items()]
    details = {"top": ranked[:TOP], "center_distance": round(answer.center_distance, 3)}
    left_out = {"non_finite": answer.non_finite, "strays": answer.strays}
    if any(left_out.values()):
        log.info("%s: left out %d NaN or withheld points, and %d strays", path, *left_out.values())
    return {"path": str(path), **ranked[0], "unknown": answer.unknown, **details, **left_out}


def _write_table(path: Path, rows: Sequence[Row]) -> None:
    cells = ([as_text(str(row[column])) for column in TABLE_COLUMNS] for row in rows)
    with replacing(path) as scratch, scratch.open("w", -1, "utf-8-sig", "replace", "") as file:
        csv.writer(file).writerows([TABLE_COLUMNS, *cells])


def predict_files(
    model: "Classifier",
    found: Found,
    outputs: Outputs,
    output: Path | None = None,
    up: str | None = None,
    columns: str | None = None,
    similar: Path | None = None,
) -> Iterator[Row | InputError]:
    """`output` is a CSV file for the rows. `similar` is a folder in which to find like shapes."""
    files, others = (
        [file for file, _ in found],
        [file for file, _ in find_inputs([similar] if similar else [])],
    )
    outputs.protect(others)
    if output:
        outputs.check(output, ".csv")
    if up is None and model.preprocessing.up == "y":
        log.info("This model takes y as up. If your files have z up, pass --up=z.")
    gallery, rows = {}, []
    for path, answer in zip(others, model.predict_each(others, up, columns), strict=True):
        if isinstance(answer, InputError):
            yield answer
        else:
            gallery[str(path)] = answer.embedding
    names, vectors = list(gallery), np.array(list(gallery.values()))
    for path, answer in zip(files, model.predict_each(files, up, columns), strict=True):
        if isinstance(answer, InputError):
            yield answer
            continue
        rows.append(row := _row(path, answer))
        if gallery:
            (places,), (distances,) = metrics.nearest(answer.embedding[None], vectors, TOP)
            pairs = zip(places, distances.round(4).tolist(), strict=True)
            row["similar"] = [{"path": names[place], "distance": far} for place, far in pairs]
        yield row
    if output and rows:
        with outputs.writing(output):
            _write_table(output, rows)


def describe(model: "Classifier", row: Row) -> str:
    """One line for the file, and one for each similar file."""
    best, *others = (f"{item['label']} {item['probability']:.1%}" for item in row["top"][:3])
    doubt = "unknown, but most like " if row["unknown"] else ""
    lines = [f"{row['path']}: {doubt}{best} (then {', '.join(others)})"]
    lines += [f"  {item['distance']:.3f} {item['path']}" for item in row.get("similar", ())]
    return "\n".join(lines)
