"""A data set from a file per example: its splits, its features and their scales."""

import collections
import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcjax.config.keys import Rule, key, one_of
from pcjax.datasets.batch import Source
from pcjax.datasets.dataset import DataKeys, Dataset
from pcjax.datasets.leaks import find_twins
from pcjax.datasets.sample_cache import Request, Samples, sample_files
from pcjax.datasets.splits import held_by_name, held_by_shuffle
from pcjax.errors import InputError
from pcjax.geometry.features import OPTIONAL_FIELDS
from pcjax.geometry.preprocessing import BY_ORDER, EVEN, RANDOM, SIZE, Preprocessing, feature_names
from pcjax.io.formats import read

MIN_SIZE_SHARE = 0.2  # of the variance in log size that the classes must explain
FEW_TO_VALIDATE = 25

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class FileKeys(DataKeys):
    """The keys of `data` for data sets that are read from point-cloud files."""

    features: str = key(
        "",
        "Inputs beside xyz, such as `colors,intensity`. `auto` takes the normals, colours and "
        "intensity that the training files have. Objects may add `size`, their real size. Scenes "
        "may add `scene_xyz`, from their low corner, or `relative_xyz`, that over their extent.",
    )
    version: int = key(
        2,
        "Of the rules for files. A run that began under version 1 keeps it, and with it strays in "
        "its objects, random sampling, splits by shuffling, and LAS's codes 0, 7 and 18 as "
        "classes.",
        one_of(1, 2),
    )


@dataclasses.dataclass(frozen=True)
class ColumnKeys(FileKeys):
    """For files whose columns may have no names."""

    columns: str = key("", "Names for the columns of text and NPY files: `x,y,z,intensity`.")


@dataclasses.dataclass(frozen=True)
class ObjectFileKeys(ColumnKeys):
    """For a file per object."""

    align: bool = key(False, "Turns each object so that its footprint lies along the axes.")
    sampling: str = key(
        "auto",
        "How points are chosen from a file, in prediction too. `auto` is `even`, by farthest "
        "points, unless the data set stores random ones.",
        one_of("auto", EVEN, RANDOM),
    )


@dataclasses.dataclass(frozen=True)
class FolderKeys(ColumnKeys):
    """For the user's own folders."""

    features: str = "auto"
    up: str = key("z", "The files' vertical axis.", one_of("y", "z"))
    test_fraction: float = key(
        0.2,
        "The share of the files held out, where there are no test folders.",
        Rule("between 0 and 1", lambda value: 0 < value < 1),
    )


class Example(NamedTuple):
    """One labelled file."""

    path: Path
    label: str
    split: str | None  # "train", "validation", "test", or None where the layout does not say


@dataclasses.dataclass(frozen=True)
class Listing:
    """What a layout holds, before any file is read."""

    description: str
    up: str
    examples: Sequence[Example]
    columns: str = ""  # the layout's own names for unnamed columns
    benchmark: bool = False  # It is used as published, with any strays and duplicates.

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of their codes."""
        return tuple(sorted({example.label for example in self.examples}))

    def problems(self) -> list[str]:
        """Why the classes cannot be trained and tested, if they cannot."""
        has_test = any(example.split == "test" for example in self.examples)
        training = collections.Counter(e.label for e in self.examples if e.split in (None, "train"))
        problems = []
        for name in self.classes:
            first = next(example.path for example in self.examples if example.label == name)
            if training[name] < (1 if has_test else 2):
                found = "only one example" if training[name] else "no training example"
                problems.append(f"{first}: the class {name} has {found}. Add more, or remove it.")
        if len(self.classes) < 2:
            problems.append(f"{self.examples[0].path.parent} is the only class. Add another.")
        return problems


def read_examples(
    listing: Listing, classes: Sequence[str], request: Request
) -> tuple[Source, Samples]:
    """The listing's sampled rows, not yet normalised."""
    samples = sample_files(
        [example.path for example in listing.examples], request._replace(up=listing.up)
    )
    codes = {name: code for code, name in enumerate(classes)}
    labels = np.array([codes[example.label] for example in listing.examples])
    return Source.of(samples.rows, labels, samples.counts), samples


def _assign(
    listing: Listing, labels: np.ndarray, fractions: dict[str, float], seed: int, version: int
) -> np.ndarray:
    """Each example's split. A split that the layout lacks takes its fraction of the training."""
    splits = np.array([example.split or "train" for example in listing.examples], "U10")
    names = np.array([f"{example.label}/{example.path.stem}" for example in listing.examples])
    for split, fraction in fractions.items():
        if fraction and split not in splits:
            pool = np.flatnonzero(splits == "train")
            if version == 1:
                held = held_by_shuffle(labels[pool], fraction, seed)
            else:
                held = held_by_name(names[pool].tolist(), labels[pool], fraction, seed, split)
            splits[pool[held]] = split
    return splits


def _leave_out_twins(
    listing: Listing, source: Source, samples: Samples, splits: np.ndarray, columns: str
) -> int:
    """Marks in `splits` each held-out copy of an object that is learnt from, and counts them."""
    paths = [example.path for example in listing.examples]

    def points_of(file: int) -> np.ndarray:
        cloud = read(paths[file], columns)
        return cloud.points[cloud.usable()]

    for split, earlier in (("validation", ["train"]), ("test", ["train", "validation"])):
        held, others = np.flatnonzero(splits == split), np.flatnonzero(np.isin(splits, earlier))
        twins = find_twins(samples.sketches, source.labels, held, others, points_of)
        for file, twin in twins.items():
            cause = f"{paths[file]} has the same points as {paths[twin]}, which is learnt from"
            if len(twins) == len(held):
                raise InputError(f"{cause}. So it is with every {split} file. Add other objects.")
            log.warning("%s, so it is not scored.", cause)
            splits[file] = "twin"
    return int((splits == "twin").sum())


def _sampling(settings: ColumnKeys) -> str:
    if not isinstance(settings, ObjectFileKeys):
        return BY_ORDER
    return BY_ORDER if settings.version == 1 else RANDOM if settings.sampling == RANDOM else EVEN


def build(
    listing: Listing,
    settings: ColumnKeys,
    seed: int,
    like: Preprocessing | None,
    test_fraction: float = 0.2,
    least_validation: float = 0.0,
) -> Dataset[Source]:
    """Reads and splits the files. With `like`, automatic features start from that model's."""
    if problems := listing.problems():
        raise InputError("\n".join(problems))
    # The files in held-out folders come last, and have no say in the features.
    held = [example for example in listing.examples if example.split not in (None, "train")]
    pool = [example for example in listing.examples if example.split in (None, "train")]
    listing = dataclasses.replace(listing, examples=pool + held)
    automatic = settings.features == "auto"
    named = like.features if automatic and like else feature_names(settings.features)
    request = Request(
        settings.num_points,
        tuple(name for name in named if name != SIZE),
        settings.columns or listing.columns,
        keep_strays=listing.benchmark or settings.version == 1,
        method=_sampling(settings),
    )
    if automatic and like is None:
        request = request._replace(fields=OPTIONAL_FIELDS, deciding=len(pool))
    source, samples = read_examples(listing, listing.classes, request)

    description, fractions = listing.description, {"test": test_fraction}
    if settings.version > 1:  # Version 1 leaves the validation split to the task.
        enough = least_validation * len(pool) >= FEW_TO_VALIDATE
        fractions["validation"] = settings.validation_fraction or least_validation * enough
    splits = _assign(listing, source.labels, fractions, seed, settings.version)
    if all(example.split != "test" for example in held):
        description += f", about {test_fraction:.0%} held out by seed {seed}"
    if "test" not in splits:
        raise InputError(f"{description} has too few different files to hold one out. Add more.")
    if not request.keep_strays and (
        twins := _leave_out_twins(listing, source, samples, splits, request.columns)
    ):
        description += f", without {twins} held-out copies of training objects"
    train, validation, test = (source.subset(splits == s) for s in ("train", "validation", "test"))
    if untested := [n for k, n in enumerate(listing.classes) if k not in test.example_labels]:
        log.warning("No test object is of the class %s.", ", ".join(untested))

    with_size = SIZE in named or (automatic and _size_share(train) >= MIN_SIZE_SHARE)
    features = samples.fields + (SIZE,) * with_size
    preprocessing = Preprocessing(
        settings.num_points, listing.up, features, sampling=request.method
    )
    preprocessing = preprocessing.standardized(train.then(preprocessing.normalize).real_features)
    log.info("Features: %s", ", ".join(("xyz", *features)))
    dataset = Dataset(description, listing.classes, preprocessing, train, test, validation or None)
    return dataset.map_splits(lambda split: split.then(preprocessing.normalize))


def _size_share(train: Source) -> float:
    """How much of the variance in log size the class explains, beyond what chance would."""
    radii = [np.linalg.norm(batch.points, axis=2).max(1) for batch in train.batches()]
    sizes, labels = np.log(np.concatenate(radii, dtype=np.float64)), train.example_labels
    counts = np.bincount(labels)
    if len(sizes) <= len(counts) or sizes.std() < 0.1:  # Shapes that are normalised already.
        return 0.0
    within = ((sizes - (np.bincount(labels, sizes) / counts)[labels]) ** 2).sum()
    return float(1 - within / (len(sizes) - len(counts)) / sizes.var(ddof=1))
