"""What a labelled scene holds, and the block size that suits it."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcjax.datasets.prepared import prepared_folder
from pcjax.errors import InputError
from pcjax.geometry import frames, grid, scene, surroundings
from pcjax.geometry.matching import Sketch, sketch
from pcjax.geometry.preprocessing import RETURNS, turn_upright
from pcjax.io.cloud import Cloud
from pcjax.io.columns import UNNAMED
from pcjax.io.files import write_json
from pcjax.io.formats import naming

MAX_CLASSES = 1000
SAMPLE_POINTS, PROBES = 100_000, 4096
BLOCK_POINTS = 4096  # A block holds about this many points, or more if it would be too slender:
LEAST_SIDE = 0.65  # of its height


class SceneFile(NamedTuple):
    """A labelled scene that can be read whenever it is needed."""

    name: str
    paths: Sequence[Path]  # what it is read from
    read: Callable[[], Cloud]
    variant: object = None  # what else, beside the files, decides what `read` returns


class Survey(NamedTuple):
    """The facts about a scene."""

    counts: dict[int, int]  # finite points with each label code
    fields: list[str]
    block_size: float
    non_finite: int
    las_classes: bool
    metres: float | None  # in a horizontal unit, if the file says so
    shape: frames.Shape  # in metres, if it does
    sketch: Sketch


def read_labelled(file: SceneFile) -> Cloud:
    """The scene, which must have labels."""
    cloud = file.read()
    if cloud.stored.up:
        raise InputError(f"{file.paths[0]}: its format has an up axis of its own. Save it as PLY.")
    if not cloud.has_labels:
        fix = "Give it a field of whole numbers named label, class or classification."
        if any(name.startswith(UNNAMED) for name in cloud.fields):
            fix = "Name its columns, as in --config.data.columns=x,y,z,red,green,blue,label."
        raise InputError(f"{file.paths[0]}: it has no labels. {fix}")
    return cloud


def part_of(cloud: Cloud, places: np.ndarray) -> Cloud:
    """Some usable points of a scene. The fields that hold no measurement are left out."""
    fields = {name: cloud.fields[name] for name in filter(cloud.has, cloud.fields)}
    return dataclasses.replace(cloud, fields=fields).select(places)


def _block_size(points: np.ndarray, weight: float) -> float:
    """Shrinks the scene's side until a typical point's column is small enough."""
    side = max(high - low for low, high in map(scene.bounds, points.T[:2]))
    if not side > 0:
        raise InputError("its points have no horizontal extent. Is data.up right?")
    points = points - np.median(points, 0)
    for _ in range(80):
        _, places = grid.group(points[:, :2], side)
        count = np.median(np.bincount(places)[places]) * weight
        tops, bottoms = (np.full(places.max() + 1, start) for start in (-np.inf, np.inf))
        np.maximum.at(tops, places, points[:, 2])
        np.minimum.at(bottoms, places, points[:, 2])
        if count <= BLOCK_POINTS or side <= LEAST_SIDE * np.median((tops - bottoms)[places]):
            break
        side /= 2**0.25
    return float(side)


def survey(file: SceneFile, up: str) -> Survey:
    """Reads the scene, unless it was surveyed before."""

    def write(folder: Path) -> None:
        cloud = read_labelled(file)
        assert cloud.labels is not None
        with naming(file.paths[0]):
            finite = scene.finite_points(cloud)
            codes, counts = np.unique(cloud.labels[finite], return_counts=True)
            if len(codes) > MAX_CLASSES:
                raise InputError(
                    f"its labels have {len(codes):,} values; the limit is {MAX_CLASSES} classes."
                )
            some = np.random.default_rng(0).choice(finite, min(SAMPLE_POINTS, len(finite)), False)
            points = turn_upright(cloud.points[some], up, "z", False)
            size = _block_size(points, len(finite) / len(some))
            units = cloud.stored.units()
            shape = frames.Shape.of(cloud, frames.Frame(up, *(units or ())))
        pairs = list(zip(codes.tolist(), counts.tolist(), strict=True))
        np.savez(folder / "sketch.npz", **sketch(cloud.points[finite], PROBES)._asdict())
        fields, non_finite = list(filter(cloud.has, cloud.fields)), len(cloud.points) - len(finite)
        fields += [RETURNS] * surroundings.has(cloud, RETURNS)
        facts = pairs, fields, size, non_finite, cloud.has_las_classes, units and units[0], shape
        write_json(folder / "survey.json", facts)

    folder = prepared_folder(file.paths, ["survey", file.variant, up], write)
    pairs, *facts, shape = json.loads((folder / "survey.json").read_text("utf-8"))
    with np.load(folder / "sketch.npz") as stored:
        return Survey._make([dict(pairs), *facts, frames.Shape(*shape), Sketch(**stored)])
