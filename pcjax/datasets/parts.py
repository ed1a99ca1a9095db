"""Objects with a part label on each point: ShapeNetPart, or the user's own folder."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Int

from pcjax.datasets import file_dataset, folder
from pcjax.datasets.batch import Batch, Seeds, Source
from pcjax.datasets.dataset import Dataset
from pcjax.datasets.file_dataset import ColumnKeys, Example, FolderKeys, Listing
from pcjax.datasets.hdf5 import read_list
from pcjax.datasets.scenes.codes import IGNORED, LabelCodes
from pcjax.datasets.scenes.folder import class_names
from pcjax.datasets.scenes.survey import MAX_CLASSES
from pcjax.datasets.splits import split_named
from pcjax.errors import InputError
from pcjax.geometry.features import LABELS
from pcjax.geometry.preprocessing import SIZE, Preprocessing, feature_names
from pcjax.io.formats import CLASS_NAMES, find_files

CATEGORY = "category:"  # starts the name of each channel of the one-hot category
ONLY_CATEGORY = "object"  # of a folder that has no category folders
SHAPENET_CATEGORIES = "synsetoffset2category.txt"
SHAPENET_SPLITS = {"train": "train", "val": "validation", "test": "test"}
TASK = "parts"


@dataclasses.dataclass(frozen=True)
class ShapeNetKeys(ColumnKeys):
    """The keys of `data` for ShapeNetPart."""

    num_points: int = 2048


@dataclasses.dataclass(frozen=True)
class PartFolderKeys(FolderKeys):
    """The keys of `data` for a folder of labelled objects."""

    features: str = ""


class PartListing(Listing):
    """Its classes are the categories."""

    def problems(self) -> list[str]:
        return super().problems()[: None if len(self.classes) > 1 else -1]  # One is enough.


@dataclasses.dataclass(frozen=True)
class PartSource:
    """Objects whose stored rows end in a label code."""

    objects: Source  # whose labels are the categories
    listing: Listing  # of all stored objects
    settings: Preprocessing
    classes: Mapping[tuple[int, int], int]  # of each category and code

    def __len__(self) -> int:
        return len(self.objects)

    @property
    def files(self) -> Listing:
        """Those of this split."""
        examples = [self.listing.examples[number] for number in self.objects.ids]
        return dataclasses.replace(self.listing, examples=examples)

    def batch(self, positions: Int[np.ndarray, " batch"], seeds: Seeds = ()) -> Batch:
        """With a class number for each point, and the category among the features."""
        stored, labels = self.objects.batch(positions), []
        for category, codes in zip(stored.labels.tolist(), stored.features[..., -1], strict=True):
            own, places = np.unique(codes.astype(int), return_inverse=True)
            labels.append(np.take([self.classes.get((category, c), IGNORED) for c in own], places))
        rows = np.concatenate([stored.points, stored.features[..., :-1]], 2)
        rows = with_categories(rows, stored.mask, stored.labels, self.settings)
        masked = np.where(True if stored.mask is None else stored.mask, labels, IGNORED)
        return Batch(rows[..., :3], rows[..., 3:], stored.mask, masked.astype("i4"), stored.ids)

    def label_chunks(self) -> Iterator[np.ndarray]:
        """Every label once."""
        return (self.batch(np.array([number])).labels.ravel() for number in range(len(self)))

    def checksum(self, start: int) -> int:
        """Continues a CRC with the stored objects."""
        return self.objects.checksum(start)


def categories_of(settings: Preprocessing) -> list[str]:
    """In the order of their channels."""
    return [name[len(CATEGORY) :] for name in settings.features if name.startswith(CATEGORY)]


def with_categories(
    rows: np.ndarray, mask: np.ndarray | None, categories: Sequence[int], settings: Preprocessing
) -> np.ndarray:
    """From sampled rows to a network's input."""
    one_hot = np.eye(len(categories_of(settings)), dtype=np.float32)[categories]
    repeated = np.repeat(one_hot[:, None], rows.shape[1], 1)
    return settings.normalize(np.concatenate([rows, repeated], 2), mask)


def _parts(train: Source) -> list[tuple[int, int]]:
    """Each category and code that training sees."""
    found = set()
    for batch in train.batches():
        for number, category in enumerate(batch.labels.tolist()):
            codes = batch.features[
                number, slice(None) if batch.mask is None else batch.mask[number]
            ]
            found |= {(category, int(code)) for code in np.unique(codes[:, -1]) if code != IGNORED}
    if not 2 <= len(found) <= MAX_CLASSES:
        raise InputError(f"The objects have {len(found)} parts. Training needs 2 to {MAX_CLASSES}.")
    return sorted(found)


def _part_names(listing: Listing, category: str, root: Path) -> dict[int, str]:
    """From the nearest list of names above the category's first file."""
    path = next(example.path for example in listing.examples if example.label == category)
    found = (class_names(root / above / CLASS_NAMES) for above in path.relative_to(root).parents)
    return next(filter(None, found), {})


def _build(listing: Listing, keys: ColumnKeys, seed: int, test_fraction: float) -> Dataset:
    fields = feature_names(keys.features)
    if wrong := {"auto", SIZE} & {*fields}:
        raise InputError(f"data.features has {wrong.pop()}. For parts, name fields such as colors.")
    # This is the order in which they are stored.
    examples = sorted(listing.examples, key=lambda example: example.split not in (None, "train"))
    listing = dataclasses.replace(
        listing, examples=examples, columns=keys.columns or listing.columns
    )
    keys = dataclasses.replace(keys, features=",".join([*fields, LABELS]))
    sampled = file_dataset.build(listing, keys, seed, None, test_fraction)
    sampled = sampled.map_splits(lambda split: dataclasses.replace(split, steps=()))
    categories, parts = listing.classes, _parts(sampled.train)
    if bare := {*range(len(categories))} - {category for category, _ in parts}:
        raise InputError(f"No training object of {categories[min(bare)]} has a labelled point.")
    settings = dataclasses.replace(
        sampled.preprocessing,
        features=(*fields, *(CATEGORY + name for name in categories)),
        means=sampled.preprocessing.means[:-1] + (0.0,) * len(categories),
        scales=sampled.preprocessing.scales[:-1] + (1.0,) * len(categories),
    )
    names = [_part_names(listing, name, keys.folder()) for name in categories]
    classes = tuple(f"{categories[k]}/{names[k].get(code, code)}" for k, code in parts)
    if len(set(classes)) < len(classes):
        raise InputError(f"Two parts have one name: {', '.join(classes)}. Check classes.txt.")
    numbers = {part: number for number, part in enumerate(parts)}
    return sampled.map_splits(
        lambda split: PartSource(split, listing, settings, numbers),  # type: ignore[arg-type,return-value]
        classes=classes,
        preprocessing=settings,
        codes=LabelCodes(tuple(code for _, code in parts)),
        task=TASK,
    )


def list_shapenet(root: Path) -> Listing:
    """`shapenetcore_partanno_segmentation_benchmark_v0_normal` (Yi et al., 2016)."""
    names, examples = dict(line.split()[::-1] for line in read_list(root / SHAPENET_CATEGORIES)), []
    for stored, split in SHAPENET_SPLITS.items():
        path = root / f"train_test_split/shuffled_{stored}_file_list.json"
        text = "".join(read_list(path))
        try:
            shapes = sorted(entry.split("/")[1:] for entry in json.loads(text))
            examples += [Example(root / k / f"{name}.txt", names[k], split) for k, name in shapes]
        except (ValueError, KeyError, AttributeError, TypeError) as error:
            raise InputError(
                f"{path} is not a list of shapes ({error!r}). Copy it again."
            ) from error
    return PartListing("ShapeNetPart", "y", examples, "x,y,z,nx,ny,nz,label", benchmark=True)


def list_folder(root: Path, up: str) -> Listing:
    """A folder for each category, or the files of a single one. Either may have split folders."""
    files = find_files(root)
    loose = [path for path in files if all(map(split_named, path.relative_to(root).parents[:-1]))]
    if not files:
        raise InputError(f"{root} has no point-cloud files.")
    if not loose:
        return PartListing(**vars(folder.list_files(root, up)))
    if sorted_files := sorted({*files} - {*loose}):
        raise InputError(
            f"{loose[0]} is in no category folder, but {sorted_files[0]} is. Move one of them."
        )
    examples = [
        Example(path, ONLY_CATEGORY, None if path.parent == root else split_named(path.parent))
        for path in files
    ]
    return PartListing(f"folder {root.resolve().name}", up, examples)


def load_shapenet(settings: ShapeNetKeys, seed: int) -> Dataset:
    """With the official split."""
    return _build(list_shapenet(settings.folder()), settings, seed, 0)


def load_folder(settings: PartFolderKeys, seed: int) -> Dataset:
    """The parts of a category are the label codes of its training objects."""
    return _build(
        list_folder(settings.folder(), settings.up), settings, seed, settings.test_fraction
    )
