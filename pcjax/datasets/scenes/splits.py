"""Splitting by scene, or by region where there is only one scene, so that no point is shared."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from pcjax.datasets.scenes.survey import SceneFile, part_of, read_labelled
from pcjax.datasets.splits import held_by_name, held_by_shuffle
from pcjax.errors import InputError
from pcjax.geometry import scene
from pcjax.io.cloud import Cloud
from pcjax.io.formats import naming

Scenes = Sequence[SceneFile]


def _region(file: SceneFile, up: str, fraction: float, held: bool) -> Cloud:
    """The points before, or after, one cut across the longer horizontal side."""
    cloud = read_labelled(file)
    with naming(file.paths[0]):
        finite = scene.finite_points(cloud)
        axes = [cloud.points[finite, axis] for axis in (0, 2 if up == "y" else 1)]
        along = max(axes, key=lambda values: np.ptp(scene.bounds(values)))
        beyond = along > np.quantile(along, 1 - fraction)
        if not beyond.any():
            raise InputError("it is the only scene, and is too small to split. Add another.")
    return part_of(cloud, finite[beyond == held])


def hold_out(
    scenes: Scenes, fraction: float, seed: int, up: str, split: str, version: int
) -> tuple[Scenes, Scenes, str]:
    """What is kept, what is held out, and the rule in words. Neither part is empty."""
    if len(scenes) == 1:
        file = scenes[0]
        kept, held = (
            file._replace(
                read=functools.partial(_region, file, up, fraction, held),
                variant=[file.variant, fraction, held],
            )
            for held in (False, True)
        )
        return [kept], [held], f"the last {fraction:.0%} of {file.name}, along its longer side"
    groups = np.zeros(len(scenes), int)
    if version == 1:
        chosen = held_by_shuffle(groups, fraction, seed)
    else:
        chosen = held_by_name([file.name for file in scenes], groups, fraction, seed, split)
    if not chosen.any():
        raise InputError(f"All scenes are named {scenes[0].name}, so they may be one. Rename them.")
    return *divide(scenes, chosen), f"{chosen.sum()} of {len(scenes)} scenes, chosen by seed {seed}"


def divide(scenes: Scenes, held: np.ndarray) -> tuple[Scenes, Scenes]:
    """The scenes that are not held out, and those that are."""
    return list(itertools.compress(scenes, ~held)), list(itertools.compress(scenes, held))


def named(names: Sequence[str], listed: str) -> np.ndarray:
    """Which of the scenes `data.validation_scenes` names."""
    wanted = set(filter(None, map(str.strip, listed.split(","))))
    if unknown := sorted(wanted - set(names)):
        raise InputError(
            f"data.validation_scenes names {', '.join(unknown)}, but the training scenes are "
            f"{', '.join(names[:50])}."
        )
    if wanted == set(names):
        raise InputError("data.validation_scenes leaves no scene to train on.")
    return np.array([name in wanted for name in names])
