"""Splitting by scene, or by region where there is only one scene, so that no point is shared."""

import functools
from collections.abc import Sequence, Sized

import numpy as np

from pcjax.datasets.scenes.survey import SceneFile, read_labelled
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
    # What the file leaves unfilled is judged on all of it, and not on the region.
    fields = {name: cloud.fields[name] for name in filter(cloud.has, cloud.fields)}
    return Cloud(cloud.points, fields, cloud.labels).select(finite[beyond == held])


def hold_out(scenes: Scenes, fraction: float, seed: int, up: str) -> tuple[Scenes, Scenes, str]:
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
    places = chosen(scenes, fraction, seed)
    return *divide(scenes, places), f"{len(places)} of {len(scenes)} scenes, chosen by seed {seed}"


def divide(scenes: Scenes, places: set[int]) -> tuple[Scenes, Scenes]:
    """The scenes that are not at these places, and those that are."""
    return [s for i, s in enumerate(scenes) if i not in places], [scenes[i] for i in sorted(places)]


def chosen(scenes: Sized, fraction: float, seed: int) -> set[int]:
    """The places of a random fraction of the scenes, but never of all."""
    count = min(max(round(fraction * len(scenes)), 1), len(scenes) - 1)
    return set(np.random.default_rng(seed).permutation(len(scenes))[:count].tolist())


def named(names: Sequence[str], listed: str) -> set[int]:
    """The places of the scenes that `data.validation_scenes` names."""
    wanted = set(filter(None, map(str.strip, listed.split(","))))
    if unknown := sorted(wanted - set(names)):
        raise InputError(
            f"data.validation_scenes names {', '.join(unknown)}, but the training scenes are "
            f"{', '.join(names[:50])}."
        )
    if wanted == set(names):
        raise InputError("data.validation_scenes leaves no scene to train on.")
    return {place for place, name in enumerate(names) if name in wanted}
