"""The voxel, ground and features of a model that takes tiles, chosen from its training scenes."""

from collections.abc import Sequence

import numpy as np

from pcjax.datasets.scenes.crop_source import CropKeys
from pcjax.datasets.scenes.survey import Survey
from pcjax.errors import InputError
from pcjax.geometry import frames
from pcjax.geometry.preprocessing import (
    HEIGHT,
    RELATIVE_XYZ,
    SCENE_XYZ,
    Blocks,
    Preprocessing,
    Proportions,
)
from pcjax.geometry.surroundings import MAY_BE_MISSING

VOXELS = 40  # along a block, which is 2 wide to the network
COARSER = 1.5  # than 40 voxels to a block of the hybrid. The head still sees every point.


def usual_features(surveys: Sequence[Survey]) -> tuple[str, ...]:
    """Those that any of the scenes has, since the network learns to do without each."""
    return tuple(name for name in MAY_BE_MISSING if any(name in s.fields for s in surveys))


def usual_size(typical: float, training: Sequence[Survey], like: Preprocessing | None) -> float:
    """The side of `VOXELS` voxels. A model that is fine-tuned keeps its own, if the units agree."""
    own = _proportions(training)
    if like and like.blocks and like.proportions and own.metres:
        return like.blocks.size * (like.proportions.metres or own.metres) / own.metres
    return float(f"{COARSER * typical:.2g}")


def _proportions(surveys: Sequence[Survey]) -> Proportions:
    spacing, _, relief, storey = np.median([facts.shape for facts in surveys], 0).tolist()
    metres = 1.0 if any(facts.metres for facts in surveys) else None
    if storey and not metres:
        metres = frames.nearest_unit(frames.USUAL_STOREY / storey)[1]
    return Proportions(metres, spacing, relief, storey)


def preprocessing(
    keys: CropKeys,
    size: float,
    up: str,
    features: tuple[str, ...],
    training: Sequence[Survey],
    like: Preprocessing | None,
) -> Preprocessing:
    """For blocks of side `size`. The height above the ground is always a feature."""
    if placed := sorted({SCENE_XYZ, RELATIVE_XYZ} & {*features}):
        raise InputError(
            f"data.features has {placed[0]}, but a network that takes tiles does not know where "
            "a scene ends. Leave it out, as in --config.data.features=auto."
        )
    if HEIGHT not in features:
        first = int("normals" in features)
        features = (*features[:first], HEIGHT, *features[first:])
    proportions, ground = _proportions(training), keys.ground
    if ground == "auto":
        ground = "floors" if proportions.storey else "terrain"
        ground = like.blocks.ground if like and like.blocks and like.proportions else ground
    blocks = Blocks(size, size / VOXELS, size / 2, ground)
    return Preprocessing(keys.crop_points, up, features, blocks=blocks, proportions=proportions)
