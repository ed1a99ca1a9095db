"""Labelled copies: a file with a prediction and a confidence for each point, and nothing lost."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from pcjax.errors import InputError
from pcjax.io.cloud import Cloud
from pcjax.io.columns import free_name, plain_name
from pcjax.io.formats import COPC, READERS, WRITERS, encode, naming, save, target_format
from pcjax.io.storing import Chunks

NEW_FIELDS = ("prediction", "confidence")

# A cloud, or the next rows of a LAS file, with each point's prediction and confidence
type Part = tuple[Cloud, Int[np.ndarray, " points"], Float[np.ndarray, " points"]]


def copy_name(source: Path) -> str:
    """The file's own name if its format has room for more fields, and else that name with .ply."""
    if source.name.lower().endswith(COPC):
        stem = source.name[: -len(COPC)]
        # The plain LAZ that it was made from often lies beside it, and has that name already.
        has_twin = source.with_name(stem + source.suffix).exists()
        return stem + "_copc" * has_twin + source.suffix
    return source.name if source.suffix.lower() in WRITERS else f"{source.name}.ply"


def _new_names(cloud: Cloud) -> dict[str, str]:
    taken = {*cloud.fields, *map(plain_name, cloud.stored.names)}
    return {name: free_name(name, taken) for name in NEW_FIELDS}


def _converted(cloud: Cloud, added: dict[str, np.ndarray]) -> Cloud:
    """The cloud with all of its file's columns, to be written in another format."""
    if others := cloud.stored.others:
        raise InputError(
            f"its {', '.join(others[:5])} would be lost in another format. Give the copy the "
            "suffix of the original."
        )
    fields = dict(cloud.fields)
    for name, values in cloud.stored.skipped.items():
        fields[free_name(name, fields)] = values
    if "classification" in added:
        if cloud.has("classification"):
            fields[free_name("extra_classification", fields)] = fields["classification"]
        own = np.zeros(len(cloud.points), np.int64) if cloud.labels is None else cloud.labels
        own = np.where((own >= 0) & (own <= 255), own, 0)
        added["classification"] = np.where(
            added["classification"] >= 0, added["classification"], own
        )
    return dataclasses.replace(cloud, fields=fields | added)


def _added(part: Part, classification: bool) -> tuple[Cloud, dict[str, np.ndarray]]:
    cloud, prediction, confidence = part
    values = np.asarray(prediction, np.int32), np.asarray(confidence, np.float32)
    added = dict(zip(_new_names(cloud).values(), values, strict=True))
    if classification:  # -1 leaves a point its own class.
        added["classification"] = np.where(cloud.usable() & (values[1] > 0), values[0], -1)
    return cloud, added


def _encode(parts: Iterable[Part], source: Path, target: Path, classification: bool) -> Chunks:
    kind, suffix = target_format(target), target.suffix.lower()
    additions = (_added(part, classification) for part in parts)
    if kind is READERS[source.suffix.lower()] is READERS[".las"]:
        from pcjax.io.las import copy_parts  # laspy is slow to import.

        return copy_parts(additions, suffix)
    [(cloud, added)] = additions
    if kind.copy and kind is READERS[source.suffix.lower()]:
        return kind.copy(cloud, source, added, suffix)
    return encode(_converted(cloud, added), target)


def check_copy(
    cloud: Cloud, source: Path, target: Path, codes: Sequence[int], classification: bool
) -> None:
    """Raises an `InputError` for whatever would stop `write_copy`, so that no work is wasted."""
    if wrong := [code for code in codes if not -(2**31) <= code < 2**31]:
        raise InputError(f"a copy holds 32-bit codes, and not {wrong[0]}. Renumber the classes.")
    if classification:
        if ".las" not in target_format(target).suffixes:
            raise InputError(f"--classification is for LAS and LAZ, but the output is {target}.")
        from pcjax.io.las import check_classification  # laspy is slow to import.

        check_classification(cloud, codes)
    zeros = np.zeros(len(cloud.points), np.int32)
    next(_encode([(cloud, zeros, zeros)], source, target, classification))


def write_copy(
    parts: Iterable[Part], source: Path, target: Path, classification: bool
) -> dict[str, str]:
    """Writes `source`, which was read as these parts, with two more fields. Returns their names.

    They are `prediction` and `confidence`, with a number after a name that the file has already.
    With `classification`, the prediction also becomes the LAS class of each point that has one.
    """
    first = next(parts := iter(parts))
    names, parts = _new_names(first[0]), itertools.chain([first], parts)
    with naming(target):
        save(target, _encode(parts, source, target, classification), make_folder=True)
    return names
