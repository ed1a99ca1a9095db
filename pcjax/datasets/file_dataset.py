"""A data set from a file per example: its splits, its features and their scales."""

import collections
import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcjax.datasets.batch import Source, stratified_split
from pcjax.datasets.dataset import Dataset
from pcjax.datasets.sample_cache import sample_files
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import SIZE, Preprocessing, feature_names

MIN_SIZE_SHARE = 0.2  # of the variance in log size that the classes must explain

log = logging.getLogger(__name__)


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
    listing: Listing, classes: Sequence[str], num_points: int, fields: Any, columns: str
) -> tuple[Source, tuple[str, ...]]:
    """The listing's sampled rows, not yet normalised, and the fields that they hold."""
    paths = [example.path for example in listing.examples]
    samples = sample_files(paths, num_points, fields, columns or listing.columns)
    codes = {name: code for code, name in enumerate(classes)}
    labels = np.array([codes[example.label] for example in listing.examples])
    return Source.of(samples.rows, labels, samples.counts), samples.fields


def build(listing: Listing, settings: Any, seed: int, like: Preprocessing | None) -> Dataset:
    """Reads and splits the files. With `like`, automatic features start from that model's."""
    if problems := listing.problems():
        raise InputError("\n".join(problems))
    automatic = settings.features == "auto"
    named = like.features if automatic and like else feature_names(settings.features)
    fields = tuple(name for name in named if name != SIZE)
    source, fields = read_examples(
        listing,
        listing.classes,
        settings.num_points,
        None if automatic and like is None else fields,
        settings.columns,
    )

    splits = np.array([example.split or "train" for example in listing.examples])
    train, validation, test = (source.subset(splits == s) for s in ("train", "validation", "test"))
    description = listing.description
    if not test:
        fraction = settings.get("test_fraction", 0.2)
        train, test = stratified_split(train, fraction, seed)
        description += f", {fraction:.0%} of each class held out by seed {seed}"

    with_size = SIZE in named or (automatic and _size_share(train) >= MIN_SIZE_SHARE)
    preprocessing = Preprocessing(settings.num_points, listing.up, fields + (SIZE,) * with_size)
    preprocessing = preprocessing.standardized(train.then(preprocessing.normalize).real_features)
    log.info("Features: %s", ", ".join(("xyz", *preprocessing.features)))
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
