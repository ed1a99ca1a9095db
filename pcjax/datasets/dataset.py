"""A data set: its splits, and what a model must remember of how they were prepared."""

import dataclasses
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from pcjax.config.keys import FRACTION, POINTS, SEED, key
from pcjax.datasets.batch import Examples, Source
from pcjax.datasets.scenes.codes import LabelCodes
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import Preprocessing, check_up

type Labelled = tuple[Float[np.ndarray, "clouds points 3"], Int[np.ndarray, " clouds"]]


@dataclasses.dataclass(frozen=True)
class DataKeys:
    """The keys of `data` that every data set has. A loader declares more in a subclass."""

    dir: str = key("", "The data's folder. Without one, ModelNet is downloaded.")
    num_points: int = key(1024, "The most points in one cloud or block.", POINTS)
    validation_fraction: float = key(0.0, "The share of the training data held out.", FRACTION)
    split_seed: int | None = key(None, "Decides what is held out. Unset, it is `seed`.", SEED)

    def folder(self) -> Path:
        """`dir`, for a loader that cannot do without it."""
        if not self.dir:
            raise InputError("This config needs your data. Pass --config.data.dir=FOLDER.")
        return Path(self.dir)


@dataclasses.dataclass(frozen=True)
class Dataset[Split: Examples]:
    """Labelled clouds, ready for a network."""

    description: str  # printed beside every score
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    train: Split
    test: Split
    validation: Split | None = None
    codes: LabelCodes | None = None  # for labels per point
    task: str = "classification"  # a module of `pcjax.tasks`

    @property
    def splits(self) -> dict[str, Split]:
        """Those that there are, by name."""
        splits = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in splits.items() if split}

    def map_splits(self, change: Callable[[Split], Split], **fields: Any) -> "Dataset[Split]":
        """The data set with each split changed, and these fields replaced."""
        fields.update({name: change(split) for name, split in self.splits.items()})
        return dataclasses.replace(self, **fields)

    def fingerprint(self) -> str:
        """A checksum of the stored examples, which tells whether a run resumes on the same data."""
        checksum = zlib.crc32("\n".join(self.classes).encode())
        for source in self.splits.values():
            checksum = source.checksum(checksum)
        return f"{checksum:08x}"


def from_arrays(
    description: str, classes: Sequence[str], train: Labelled, test: Labelled, up: str = "z"
) -> Dataset[Source]:
    """Objects from pairs of clouds and class numbers. Each cloud is scaled to the unit ball."""
    sources, count = [], np.shape(train[0])[1:2]
    for name, (clouds, labels) in (("training", train), ("test", test)):
        clouds, labels = np.asarray(clouds), np.asarray(labels)
        if labels.ndim != 1 or clouds.shape != (len(labels), *count, 3) or not clouds.size:
            raise InputError(
                f"The {name} data must be clouds [N, points, 3] and labels [N], with the same "
                f"points in both splits, but is {list(clouds.shape)} and {list(labels.shape)}."
            )
        if not (np.isfinite(clouds).all() and np.isin(labels, range(len(classes))).all()):
            raise InputError(
                f"The {name} data needs finite points, and labels from 0 to {len(classes) - 1}."
            )
        centred = clouds - clouds.mean(1, np.float64, keepdims=True)
        sources.append(Source.of(centred.astype(np.float32), labels))
    seen = {hash(cloud.tobytes()) for cloud in sources[0].rows}
    if twins := [n for n, cloud in enumerate(sources[1].rows) if hash(cloud.tobytes()) in seen]:
        raise InputError(f"Test cloud {twins[0]} has the same points as a training cloud.")
    settings = Preprocessing(sources[0].rows.shape[1], check_up(up))
    splits = (source.then(settings.normalize) for source in sources)
    return Dataset(description, tuple(classes), settings, next(splits), next(splits))
