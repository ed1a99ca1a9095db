"""Synthetic rooms: boxes of random size with furniture, for tests, benchmarks and trials."""

import dataclasses
import functools
from pathlib import Path

import numpy as np

from pcjax.config.keys import between, key
from pcjax.datasets.dataset import Dataset
from pcjax.datasets.scenes import scene_dataset
from pcjax.datasets.scenes.scene_dataset import SceneKeys, SceneListing
from pcjax.datasets.scenes.survey import SceneFile
from pcjax.datasets.synthetic import check_no_folder
from pcjax.geometry.preprocessing import Preprocessing
from pcjax.io.cloud import Cloud

CLASSES = ("ceiling", "floor", "wall", "door", "table", "cabinet")
SHADES = np.array([[9, 9, 9], [4, 4, 5], [8, 8, 7], [6, 4, 2], [7, 5, 3], [5, 5, 5]]) / 10


def sample_room(seed: int, density: float = 1200) -> Cloud:
    """A room in metres with z up, colours and labels, and `density` points a square metre."""
    rng, faces = np.random.default_rng(seed), []

    def box(name: str, low: np.ndarray, high: np.ndarray, sides: str) -> None:
        """`sides` has x, y and z for the low faces, and X, Y and Z for the high ones."""
        for side in sides:
            axis, start, size = "xyz".index(side.lower()), np.array(low), np.subtract(high, low)
            start[axis], size[axis] = (high if side.isupper() else low)[axis], 0
            count = rng.poisson(density * np.delete(size, axis).prod())
            faces.append((CLASSES.index(name), start + size * rng.random((count, 3))))

    room = rng.uniform((3, 3, 2.5), (6, 5, 3.2))
    for name, sides in (("ceiling", "Z"), ("floor", "z"), ("wall", "xXyY")):
        box(name, np.zeros(3), room, sides)
    for _ in range(rng.integers(1, 3)):
        low = np.append(rng.uniform(0.7, room[:2] - 1.6), 0.7)
        box("table", low, low + rng.uniform((0.8, 0.6, 0.03), (1.4, 1, 0.08)), "xXyYZ")
    low = np.array([0, rng.uniform(0.2, room[1] - 1.4), 0])
    box("cabinet", low, low + rng.uniform((0.35, 0.7, 1), (0.6, 1.2, 2)), "XyYZ")

    points = np.concatenate([face for _, face in faces])
    labels = np.repeat([label for label, _ in faces], [len(face) for _, face in faces])
    from_door = np.abs(points[:, 0] - rng.uniform(1.2, room[0] - 0.7))
    in_door = (points[:, 1] == 0) & (from_door < 0.45) & (points[:, 2] < 2.1)
    labels[in_door], points[in_door, 1] = CLASSES.index("door"), -0.06
    colors = (SHADES + rng.normal(0, 0.05, SHADES.shape))[labels] + rng.normal(
        0, 0.05, points.shape
    )
    points += rng.normal(0, 0.004, points.shape)
    order = rng.permutation(len(points))
    colors = (np.rint(colors.clip(0, 1) * 255) / 255).astype(np.float32)
    return Cloud(points[order], {"colors": colors[order]}, labels[order])


@dataclasses.dataclass(frozen=True)
class RoomKeys(SceneKeys):
    """The keys of `data` for synthetic rooms."""

    examples: int = key(16, "Training rooms.", between(1, 10_000))


def load(settings: RoomKeys, seed: int, like: Preprocessing | None = None) -> Dataset:
    """`data.examples` training rooms and a quarter as many test rooms, the same in every run."""
    check_no_folder(settings)
    rooms = [  # This file is their source, so a change to it renews the prepared data.
        SceneFile(f"room_{n}", [Path(__file__)], functools.partial(sample_room, n), n)
        for n in range(settings.examples + max(settings.examples // 4, 1))
    ]
    train, test = rooms[: settings.examples], rooms[settings.examples :]
    names = dict(enumerate(CLASSES))
    listing = SceneListing("synthetic rooms", "z", train, test, names=names, benchmark=True)
    return scene_dataset.build(listing, settings, seed, like)
