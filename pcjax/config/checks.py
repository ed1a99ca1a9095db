"""The values that each config key may take."""

import math
from collections.abc import Callable, Collection
from typing import Any

from ml_collections import ConfigDict

from pcjax.config import (
    DATASET_KEYS,
    NETWORK_KEYS,
    SCENE_DATASET_KEYS,
    base_config,
    check_key,
    flatten,
)
from pcjax.datasets.scanobjectnn import VARIANTS
from pcjax.errors import InputError

Rule = tuple[str, Callable[[Any], bool]]
NORM_OVER_CLOUDS = ("pointnet", "hybrid", "pointnet_segment")
MIN_NORM_BATCH = 4  # With one or two clouds, the head's batch norm erases its input.


def _one_of(*choices: Any) -> Rule:
    return _among(choices)


def _among(choices: Collection[Any]) -> Rule:
    """A table of networks or data sets may still gain the user's own."""
    return "one of " + ", ".join(map(str, choices)), lambda value: value in choices


def _counts(least: int) -> Rule:
    return (
        f"{least} or more positive whole numbers",
        lambda values: len(values) >= least and all(isinstance(n, int) and n > 0 for n in values),
    )


POSITIVE: Rule = ("positive", lambda value: 0 < value < math.inf)
NOT_NEGATIVE: Rule = ("zero or more", lambda value: 0 <= value < math.inf)
FRACTION: Rule = ("at least 0 and below 1", lambda value: 0 <= value < 1)
MAY_BE_UNSET = ("train.epochs", "train.steps", "train.norm_decay")

RULES: dict[str, Rule] = {
    "seed": ("from 0 to 2147483647", lambda value: 0 <= value < 2**31),
    "data.name": _among(DATASET_KEYS),
    "data.num_points": POSITIVE,
    "data.validation_fraction": FRACTION,
    "data.examples": POSITIVE,
    "data.variant": _one_of(*VARIANTS),
    "data.up": _one_of("y", "z"),
    "data.test_fraction": ("between 0 and 1", lambda value: 0 < value < 1),
    "data.block_size": NOT_NEGATIVE,
    "data.ignore": ("whole numbers", lambda values: all(isinstance(n, int) for n in values)),
    "data.test_area": _one_of(1, 2, 3, 4, 5, 6),
    "augment.scale": ("low,high with 0 < low <= high", lambda v: len(v) == 2 and 0 < v[0] <= v[1]),
    "augment.shift": NOT_NEGATIVE,
    "augment.jitter": NOT_NEGATIVE,
    "augment.thin": FRACTION,
    "model.name": _among(NETWORK_KEYS),
    "model.local_widths": _counts(1),
    "model.global_widths": _counts(2),
    "model.head_widths": _counts(1),
    "model.dropout": FRACTION,
    "model.inner_dropout": FRACTION,
    "model.dtype": _one_of("float32", "bfloat16"),
    "model.layers": POSITIVE,
    "model.widths": _counts(1),
    "model.dilations": _counts(1),
    "model.cell_sizes": ("positive numbers", lambda v: len(v) > 0 and all(map(POSITIVE[1], v))),
    "model.kernel_size": ("odd and positive", lambda value: value > 0 and value % 2 == 1),
    "model.k": NOT_NEGATIVE,
    "model.order": _one_of("xyz", "morton"),
    "model.inputs": _one_of("xyz", "ones"),
    "model.activation": _one_of("selu", "relu"),
    "model.head_width": POSITIVE,
    "model.context_widths": _counts(1),
    "model.cell_size": POSITIVE,
    "model.width": POSITIVE,
    "model.block_dilations": _counts(0),
    "model.block_channels": POSITIVE,
    "loss.center_weight": NOT_NEGATIVE,
    "loss.center_rate": ("from 0 to 1", lambda value: 0 <= value <= 1),
    "loss.label_smoothing": FRACTION,
    "loss.class_weights": _one_of("none", "sqrt", "inverse"),
    "loss.orthogonality_weight": NOT_NEGATIVE,
    "optimizer.name": _one_of("adam", "adamw", "sgd"),
    "optimizer.learning_rate": POSITIVE,
    "optimizer.momentum": FRACTION,
    "optimizer.weight_decay": NOT_NEGATIVE,
    "optimizer.clip_norm": NOT_NEGATIVE,
    "optimizer.schedule": _one_of("staircase", "cosine", "constant"),
    "optimizer.warmup_fraction": FRACTION,
    "optimizer.stage_fraction": POSITIVE,
    "optimizer.stage_factor": POSITIVE,
    "train.batch_size": POSITIVE,
    "train.epochs": POSITIVE,
    "train.automatic_steps": ("least,most", lambda v: len(v) == 2 and _counts(2)[1](v)),
    "train.steps": POSITIVE,
    "train.norm_decay": FRACTION,
    "train.coarse_fraction": FRACTION,
    "train.coarse_points": POSITIVE,
    "train.log_every_steps": POSITIVE,
    "train.checkpoint_every_steps": POSITIVE,
    "train.profile_steps": NOT_NEGATIVE,
    "eval.every_epochs": NOT_NEGATIVE,
    "eval.select": _one_of("last", "best"),
    "eval.votes": POSITIVE,
}


def _holds(test: Callable[[Any], bool], value: Any) -> bool:
    try:
        return value is not None and test(value)
    except TypeError:
        return False


def check_config(config: ConfigDict) -> None:
    """Raises an `InputError` for the first key that is unknown, missing or out of range."""
    values = dict(flatten(config))
    for key, value in values.items():
        wanted, test = RULES.get(key, ("set", lambda _: True))
        if not (_holds(test, value) or (value is None and key in MAY_BE_UNSET)):
            raise InputError(f"{key} must be {wanted}, not {value!r}.")
    if "data.name" not in values or "model.name" not in values:
        raise InputError("The config must start from pcjax.config.base_config().")
    dataset, network = config.data.name, config.model.name
    expected = dict(flatten(base_config(dataset, network)))
    if missing := sorted(expected.keys() - values.keys()):
        raise InputError(
            f"The config lacks {', '.join(missing)}. Start from a config made for this data set "
            f'and network, or from base_config("{dataset}", "{network}").'
        )
    for key in values:
        check_key(key, expected)
    if dataset.startswith("synthetic") and config.data.dir:
        raise InputError("data.dir is set, but this config trains on synthetic data.")
    if (dataset in SCENE_DATASET_KEYS) != network.endswith("_segment"):
        wanted = "point" if dataset in SCENE_DATASET_KEYS else "cloud"
        raise InputError(
            f"The data set {dataset} has a label per {wanted}, which the network {network} does "
            "not give. Check model.name and train.init_from."
        )
    if dataset in SCENE_DATASET_KEYS and config.eval.votes > 1:
        raise InputError("eval.votes is for objects. Scenes blend overlapping blocks instead.")
    if network == "pointwise" and config.train.coarse_fraction:
        raise InputError("train.coarse_fraction must be 0: this network's head fixes the points.")
    if network in NORM_OVER_CLOUDS and config.train.batch_size < MIN_NORM_BATCH:
        raise InputError(
            f"train.batch_size is {config.train.batch_size}, which is too small for batch norm. "
            f"Use {MIN_NORM_BATCH} or more."
        )
