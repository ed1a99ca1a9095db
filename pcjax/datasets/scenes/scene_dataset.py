"""A data set from labelled scenes: its splits, classes, features and block size."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tqdm.auto

from pcjax.config.keys import NOT_NEGATIVE, between, key, several
from pcjax.datasets.dataset import Dataset
from pcjax.datasets.file_dataset import FileKeys
from pcjax.datasets.scenes import splits, tiled
from pcjax.datasets.scenes.block_source import BlockSource, cut_scenes
from pcjax.datasets.scenes.codes import LabelCodes
from pcjax.datasets.scenes.crop_source import CropKeys, CropSource, crop_scenes
from pcjax.datasets.scenes.leaks import without_learnt_points
from pcjax.datasets.scenes.survey import MAX_CLASSES, SceneFile, Survey, survey
from pcjax.errors import InputError
from pcjax.geometry.features import OPTIONAL_FIELDS
from pcjax.geometry.preprocessing import SIZE, Blocks, Preprocessing, feature_names

SPACING = 0.03  # in the network's unit: under a third of the papers' cell
FREE_BLOCK_UNITS = 2.0  # With no known unit, a block is this wide to the network.
UNIT_JUMP = 100
LAS_LEFTOVERS = (0, 7, 18)  # never classified, low noise and high noise
TASK = "segmentation"

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class SceneKeys(FileKeys, CropKeys):
    """The keys of `data` for labelled scenes."""

    num_points: int = 4096
    features: str = "colors,relative_xyz"
    block_size: float = key(
        1.0,
        "A block's side in the files' unit, or 40 voxels of a crop. 0 suits it to the scenes.",
        NOT_NEGATIVE,
    )
    wander: bool = key(False, "Moves each training block by up to a quarter of its side.")
    ignore: tuple[int, ...] | None = key(
        None,
        "Label codes that are neither learnt nor scored. Unset, it is -1, with 0, 7 and 18 in LAS.",
        several(between(-(2**62), 2**62), 0)._replace(wanted="whole numbers"),
    )
    validation_scenes: str = key("", "Training scenes to hold out: `office_3,office_16`.")


@dataclasses.dataclass(frozen=True)
class SceneListing:
    """What a layout holds, before any file is read."""

    description: str
    up: str
    train: Sequence[SceneFile]
    test: Sequence[SceneFile] = ()
    validation: Sequence[SceneFile] = ()
    names: Mapping[int, str] = dataclasses.field(default_factory=dict)  # of label codes
    benchmark: bool = False  # It is in metres, has just the named classes, and is used as it is.


def _split(listing: SceneListing, settings: SceneKeys, seed: int, fraction: float) -> SceneListing:
    train, validation, test = listing.train, listing.validation, listing.test
    description, up, version = listing.description, listing.up, settings.version
    if not train:
        raise InputError(f"{description} has no training scenes.")
    if settings.validation_scenes:
        held = splits.named([file.name for file in train], settings.validation_scenes)
        train, named = splits.divide(train, held)
        validation = [*validation, *named]
    if not test:
        train, test, rule = splits.hold_out(train, fraction, seed, up, "test", version)
        description += f", tested on {rule}"
    if (fraction := settings.validation_fraction) and not validation:
        train, validation, _ = splits.hold_out(train, fraction, seed, up, "validation", version)
    return dataclasses.replace(
        listing, description=description, train=train, validation=validation, test=test
    )


def _codes(
    listing: SceneListing, surveys: Sequence[Survey], ignored: tuple[int, ...]
) -> LabelCodes:
    seen = {code for facts in surveys for code in facts.counts} - set(ignored)
    if listing.benchmark:
        if stray := sorted(seen - set(listing.names)):
            raise InputError(
                f"{listing.description} has the label {stray[0]}, which is not among its classes. "
                "For your own classes, use --config=folder_segment."
            )
        seen = set(listing.names) - set(ignored)
    if not 2 <= len(seen) <= MAX_CLASSES:
        raise InputError(
            f"The training scenes have {len(seen)} classes that are not ignored. "
            f"Training needs 2 to {MAX_CLASSES}. Check the labels and data.ignore."
        )
    return LabelCodes(tuple(sorted(seen)), ignored)


def ignored_codes(listed: tuple[int, ...] | None, surveys: Sequence[Survey]) -> tuple[int, ...]:
    """`data.ignore`, or its default for these scenes."""
    if listed is not None:
        return tuple(listed)
    return (-1, *LAS_LEFTOVERS * any(facts.las_classes for facts in surveys))


def _typical_size(surveys: Sequence[Survey]) -> float:
    sizes, weights = zip(*((f.block_size, sum(f.counts.values())) for f in surveys), strict=True)
    return float(f"{np.quantile(sizes, 0.5, weights=weights, method='inverted_cdf'):.2g}")


def _blocks(listing: SceneListing, size: float, like: Preprocessing | None) -> Blocks:
    if listing.benchmark:
        return Blocks(size, SPACING)
    before = like.blocks if like else None
    unit = size / (before.size / before.unit if before else FREE_BLOCK_UNITS)
    return Blocks(size, SPACING * unit, unit, before.ground if before else "block")


def _check_unit(file: SceneFile, facts: Survey, size: float) -> None:
    points = sum(facts.counts.values())
    if points >= 1000 and not 1 / UNIT_JUMP < facts.block_size / size < UNIT_JUMP:
        raise InputError(
            f"{file.paths[0]}: its {points:,} points and their extent suit blocks of side "
            f"{facts.block_size:.2g}, but the blocks have side {size:g}. Give all scenes one unit "
            "(metres for the papers' configs), or change data.block_size."
        )


def build(
    listing: SceneListing,
    settings: SceneKeys,
    seed: int,
    like: Preprocessing | None,
    test_fraction: float = 0.2,
) -> Dataset:
    """Reads and cuts the scenes. With `like`, automatic settings follow that model's."""
    pool = {tuple(file.paths) for file in listing.train}  # Held-out folders decide no feature.
    listing = _split(listing, settings, seed, test_fraction)
    files = [*listing.train, *listing.validation, *listing.test]
    bar = tqdm.auto.tqdm(files, "Reading", unit="scene", disable=None, leave=False)
    surveys = [survey(file, listing.up) for file in bar]
    if non_finite := sum(facts.non_finite for facts in surveys):
        log.info("Left out %d NaN, infinite or withheld points", non_finite)
    own = [facts for file, facts in zip(files, surveys, strict=True) if tuple(file.paths) in pool]
    features = feature_names(settings.features)
    if settings.features == "auto" and settings.crops:
        features = like.features if like else tiled.usual_features(own)
    elif settings.features == "auto":
        shared = (name for name in OPTIONAL_FIELDS if all(name in facts.fields for facts in own))
        features = like.features if like else tuple(shared)
    if SIZE in features:
        raise InputError("data.features has size, which is for objects. Scenes keep their scale.")

    training = surveys[: len(listing.train)]
    if not listing.benchmark:
        held = without_learnt_points(listing.validation, listing.train, listing.up)
        tested = without_learnt_points(listing.test, [*listing.train, *held], listing.up)
        listing = dataclasses.replace(listing, validation=held, test=tested)
    is_plain = listing.benchmark or settings.version == 1
    ignored = ignored_codes(settings.ignore, () if is_plain else training)
    codes = _codes(listing, training, ignored)
    if left_out := sorted({code for facts in training for code in facts.counts} & {*ignored}):
        log.info("The codes %s are not learnt (data.ignore)", ", ".join(map(str, left_out)))
    if settings.crops:
        surveys = [
            facts._replace(block_size=facts.block_size * (facts.metres or 1)) for facts in surveys
        ]
        training = surveys[: len(training)]
    size = settings.block_size or (
        tiled.usual_size(_typical_size(training), training, like)
        if settings.crops
        else _typical_size(training)
    )
    for file, facts in zip(files, surveys, strict=True):
        _check_unit(file, facts, size)
    prepare: Callable[[Sequence[SceneFile]], BlockSource | CropSource]
    if settings.crops:
        preprocessing = tiled.preprocessing(settings, size, listing.up, features, training, like)
        prepare = functools.partial(
            crop_scenes, settings=preprocessing, codes=codes, changes=settings
        )
    else:
        blocks = _blocks(listing, size, like)
        preprocessing = Preprocessing(settings.num_points, listing.up, features, blocks=blocks)
        prepare = functools.partial(
            cut_scenes,
            settings=preprocessing,
            codes=codes,
            thin=not listing.benchmark,
            wander=settings.wander,
        )
    train, validation, test = (
        prepare(scenes) if scenes else None
        for scenes in (listing.train, listing.validation, listing.test)
    )
    if not train or not test:
        raise InputError(
            f"Every point of the {'test' if train else 'training'} scenes has an ignored label."
        )
    if settings.crops or not listing.benchmark:
        preprocessing = preprocessing.standardized(train.real_features)
    cells = (
        f"Voxels of side {size / tiled.VOXELS:g}" if settings.crops else f"Blocks of side {size:g}"
    )
    log.info("Features: %s. %s", ", ".join(("xyz", *preprocessing.features)), cells)
    classes = tuple(listing.names.get(code, str(code)) for code in codes.known)
    if len(set(classes)) < len(classes):
        raise InputError(f"Two classes have one name: {', '.join(classes)}. Check classes.txt.")
    dataset = Dataset(
        listing.description, classes, preprocessing, train, test, validation, codes, TASK
    )
    return dataset.map_splits(lambda split: dataclasses.replace(split, settings=preprocessing))
