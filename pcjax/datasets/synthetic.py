"""Synthetic shapes: procedural surfaces with random proportions, for the demo and for tests."""

import dataclasses

import numpy as np
from jaxtyping import Float

from pcjax.config.keys import between, key
from pcjax.datasets.batch import Source
from pcjax.datasets.dataset import DataKeys, Dataset
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import Preprocessing

CLASSES = ("box", "cone", "cylinder", "helix", "pyramid", "sphere", "table", "torus")
MAX_POINTS = 2**28


@dataclasses.dataclass(frozen=True)
class SyntheticKeys(DataKeys):
    """The keys of `data` for synthetic shapes."""

    examples: int = key(1024, "Training shapes.", between(1, 10**6))


def check_no_folder(settings: DataKeys) -> None:
    """Synthetic data must never stand in for the user's."""
    if settings.dir:
        raise InputError("data.dir is set, but this config trains on synthetic data.")


def sample_shape(name: str, points: int, rng: np.random.Generator) -> Float[np.ndarray, "points 3"]:
    """One shape with z up and a random heading, centred, in the unit ball."""
    u, v, w = rng.random((3, points))
    circle = np.stack([np.cos(2 * np.pi * u), np.sin(2 * np.pi * u)], 1)
    square = circle / np.abs(circle).max(1, keepdims=True)
    outline = square if name in ("box", "pyramid", "table") else circle
    if name in ("box", "cylinder"):
        lid = w < 1 / 3
        radius, height = np.where(lid, np.sqrt(v), 1), np.where(lid, 2 * (w < 1 / 6), 2 * v)
    elif name in ("cone", "pyramid"):
        radius = np.sqrt(v)
        height = np.where(w < 0.3, 0, 2 * (1 - radius))
    elif name == "sphere":
        height = 2 * v - 1
        radius = np.sqrt(1 - height**2)
    elif name == "table":
        top = w < 0.7
        outline = np.where(top[:, None], square, 0.85 * np.sign(square))
        radius, height = np.where(top, np.sqrt(v), 1), np.where(top, 1.4, 1.4 * v)
    else:
        tube, turns = (0.3, 0) if name == "torus" else (0.1, rng.integers(2, 5))
        radius = 1 + tube * np.cos(2 * np.pi * v)
        height = tube * np.sin(2 * np.pi * v) + 0.7 * (np.floor(w * turns) + u) * (turns > 0)
    cloud = np.column_stack([outline * radius[:, None], height]) * rng.uniform(0.7, 1.3, 3)
    flat = (cloud[:, 0] + 1j * cloud[:, 1]) * np.exp(2j * np.pi * rng.random())
    cloud = np.column_stack([flat.real, flat.imag, cloud[:, 2]]) + rng.normal(0, 0.02, cloud.shape)
    cloud -= cloud.mean(0)
    return cloud / np.linalg.norm(cloud, axis=1).max()


def load(settings: SyntheticKeys) -> Dataset:
    """`data.examples` training shapes and a quarter as many test shapes, the same in every run."""
    check_no_folder(settings)
    if settings.examples * settings.num_points > MAX_POINTS:
        raise InputError(f"data.examples times data.num_points is over the limit, {MAX_POINTS:,}.")

    def split(examples: int, stream: int) -> Source:
        rng, labels = np.random.default_rng(stream), np.arange(examples) % len(CLASSES)
        clouds = [sample_shape(CLASSES[label], settings.num_points, rng) for label in labels]
        return Source.of(np.stack(clouds, dtype=np.float32), labels)

    train, test = split(settings.examples, 0), split(max(settings.examples // 4, 1), 1)
    preprocessing = Preprocessing(settings.num_points, "z")
    return Dataset("synthetic procedural shapes", CLASSES, preprocessing, train, test)
