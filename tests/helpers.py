"""Small configs and data sets for the tests."""

import h5py
import numpy as np

import pcjax
from pcjax.config import base_config

TINY = {
    "data.num_points": 64,
    "model.local_widths": (16,),
    "model.global_widths": (16, 32),
    "model.head_widths": (16,),
    "train.batch_size": 16,
    "eval.every_epochs": 0,
}


def tiny_pointnet(**overrides):
    settings = {**TINY, "data.examples": 64, "train.steps": 12, "train.log_every_steps": 5}
    settings.update({key.replace("__", "."): value for key, value in overrides.items()})
    return pcjax.load_config("demo", settings)


def tiny_pointwise():
    config = base_config("synthetic", "pointwise")
    config.data.update(num_points=64, examples=64)
    config.model.update(layers=2, cell_sizes=(0.3,), head_width=16)
    config.optimizer.update(name="sgd", learning_rate=0.01, clip_norm=1.0)
    config.train.update(batch_size=8, steps=4)
    config.loss.center_weight = 0.01
    return config


def write_modelnet(folder, classes=("a", "b", "c"), train=9, test=6, points=32):
    """ModelNet's HDF5 layout, with random clouds."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "shape_names.txt").write_text("\n".join(classes) + "\n")
    for split, count in (("train", train), ("test", test)):
        (folder / f"{split}_files.txt").write_text(f"data/elsewhere/ply_data_{split}0.h5\n")
        with h5py.File(folder / f"ply_data_{split}0.h5", "w") as file:
            file["data"] = np.random.default_rng(count).normal(size=(count, points, 3)).astype("f4")
            file["label"] = (np.arange(count) % len(classes)).astype("u1")[:, None]
    return folder
