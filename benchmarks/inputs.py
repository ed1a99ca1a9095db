"""The clouds that are timed: the user's, or else synthetic ones."""

import numpy as np

from pcjax.config import base_config, load_config
from pcjax.datasets import synthetic
from pcjax.datasets.loading import load_dataset


def shapes(path, count, points):
    """[count, points, 3] from an NPY file of normalised shapes, and what they are."""
    if path is None:
        rng, names = np.random.default_rng(0), np.resize(synthetic.CLASSES, count)
        clouds = [synthetic.sample_shape(name, points, rng) for name in names]
        return np.array(clouds, np.float32), "synthetic shapes"
    stored = np.load(path)
    if stored.shape[1] < points:
        raise SystemExit(f"{path} has {stored.shape[1]} points a cloud, and {points} are needed.")
    return stored[np.arange(count) % len(stored), :points].astype(np.float32), path.name


def blocks(folder, count):
    """[count, 4096, 9] of full 1 m blocks from a folder of S3DIS rooms, and what they are."""
    if folder is None:
        settings = base_config("synthetic_rooms").data
        settings.examples = 4
    else:
        settings = load_config("s3dis_pointnet", {"data.dir": str(folder)}).data
    dataset = load_dataset(settings, 0)
    batch = dataset.train.batch(np.random.default_rng(0).permutation(len(dataset.train))[:400])
    full = np.concatenate([batch.points, batch.features], -1)[batch.mask.all(1)]
    return full[np.arange(count) % len(full)], dataset.description
