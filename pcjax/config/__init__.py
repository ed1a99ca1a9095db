"""The base config, with every key, and how a config is found and overridden."""

import ast
import difflib
import runpy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from pcjax.errors import InputError

_POINTWISE_TRUNK = {
    "layers": 4,
    # The next three are per layer, and repeat if there are more layers than values.
    "widths": (9,),
    "dilations": (1, 2, 3, 4),  # (1,) turns a-trous convolution off
    "cell_sizes": (0.1,),
    "kernel_size": 3,
    "k": 0,  # if set, each point's k-th nearest neighbour decides its cell size
    "inputs": "xyz",  # or "ones", for constant input features
    "concatenate": True,  # the head reads every layer, or only the last
    "residual": False,  # (input + output) / sqrt(2) after each later layer of equal width
    "activation": "selu",  # with alpha dropout; or "relu", with ordinary dropout
    "activate_logits": True,  # SELU on the logits: in the authors' code, not in the paper
}
_HYBRID_TRUNK = {
    "cell_size": 0.12,
    "fine_shape": True,  # amplify small offsets, and see density: for clean, evenly sampled shapes
    "width": 128,  # of the first layer and the residual blocks
    "block_dilations": (),  # a residual pointwise convolution for each
    "block_channels": 16,  # what a block's convolution reads
    "global_widths": (128, 1024),  # shared layers after the blocks; the last one is pooled
    "head_widths": (512, 256),  # the last one is the embedding
    "dropout": 0.3,
}
# The keys of `model`, for each network. They are the fields of its Flax module.
NETWORK_KEYS: dict[str, dict[str, Any]] = {
    "pointnet": {
        "transforms": True,  # both T-Nets
        "local_widths": (64, 64),  # shared layers before the feature transform
        "global_widths": (64, 128, 1024),  # shared layers after it; the last one is pooled
        "head_widths": (512, 256),  # the last one is the embedding
        "dropout": 0.3,  # the share that is dropped before the classifier, as the papers say
        "inner_dropout": 0.0,  # between the head's units: 0.3 in PointNet's released code
        "dtype": "float32",  # or "bfloat16", for the products over points
    },
    "pointwise": {
        **_POINTWISE_TRUNK,
        "order": "xyz",  # or "morton"
        "head_width": 512,  # the embedding
        "dropout": 0.5,  # the share that is dropped
    },
    "hybrid": _HYBRID_TRUNK,
    "pointnet_segment": {
        "local_widths": (64, 64, 64, 128, 1024),  # shared layers; the last one is also pooled
        "context_widths": (256, 128),  # dense layers on the pooled vector
        "head_widths": (512, 256),  # shared layers on both; the last one is the embedding
        "dropout": 0.3,
        "dtype": "float32",
    },
    "pointwise_segment": _POINTWISE_TRUNK,
    "hybrid_segment": {
        **_HYBRID_TRUNK,
        "cell_size": 0.15,
        "fine_shape": False,
        "width": 64,
        "block_dilations": (1, 2, 4),
        "global_widths": (64, 256),
        "head_widths": (128, 64),
        "dropout": 0.0,
    },
}

# The keys of `data` that only some data sets have.
_FILE_KEYS = {
    # Inputs beside xyz, such as "colors,intensity". "size" is the cloud's real size. "auto" takes
    # normals, colours and intensity where all files have them, and size if classes differ in it.
    "features": "",
    "columns": "",  # names for the columns of text and NPY files, such as "x,y,z,intensity"
}
_ALIGN_KEYS = {"align": False}  # Turn each object so that its footprint lies along the axes.
# "z_up" turns the releases that have y up, so that the model takes files like the raw meshes.
_MODELNET_KEYS = {**_FILE_KEYS, **_ALIGN_KEYS, "z_up": False}
_FOLDER_KEYS = {
    **_FILE_KEYS,
    "features": "auto",
    "up": "z",  # the files' vertical axis
    "test_fraction": 0.2,  # of each class, or of the scenes, where there are no test folders
}
_SCENE_KEYS = {
    "num_points": 4096,  # of each block
    "block_size": 1.0,  # the side of a block, in the files' unit
    "wander": False,  # in training, move each block at random by up to a quarter of its side
    "ignore": (-1,),  # label codes that are neither learnt nor scored
    "validation_scenes": "",  # names of training scenes to hold out, such as "office_3,office_16"
    # "scene_xyz" counts from the scene's low corner; "relative_xyz" is that over its extent.
    "features": "colors,relative_xyz",
}
SCENE_DATASET_KEYS: dict[str, dict[str, Any]] = {
    "s3dis": {**_SCENE_KEYS, "test_area": 6, "six_folds": False},  # the latter: each area in turn
    "scenenn": {**_SCENE_KEYS, "block_size": 2.0, "features": "normals,colors,scene_xyz"},
    "scenes": {
        **_SCENE_KEYS,
        **_FOLDER_KEYS,
        "block_size": 0.0,  # 0: from the scenes' density and height
        "wander": True,
    },
    "synthetic_rooms": {**_SCENE_KEYS, "examples": 16},
}
DATASET_KEYS: dict[str, dict[str, Any]] = {
    "modelnet40": _MODELNET_KEYS,
    "modelnet10": _MODELNET_KEYS,
    "objectnn": _FILE_KEYS,
    "scanobjectnn": {"variant": "PB_T50_RS"},
    "folder": {**_FOLDER_KEYS, **_ALIGN_KEYS},
    "synthetic": {"examples": 1024},  # training shapes
    **SCENE_DATASET_KEYS,
}


def base_config(dataset: str = "modelnet40", network: str = "pointnet") -> ConfigDict:
    """A locked config with PointNet's recipe. Experiments set only what differs."""
    config = {
        "seed": 0,  # weights, splits, example order, augmentation and dropout
        "data": {
            "name": dataset,
            "dir": "",  # empty: download, where the data set allows it
            "num_points": 1024,
            "validation_fraction": 0.0,  # of each training class, or of the scenes, held out
            **DATASET_KEYS[dataset],
        },
        "augment": {
            "rotate": True,  # by any angle about the up axis; with data.align, by quarter turns
            "symmetries": False,  # one of the eight quarter turns and mirror images about it
            "scale": (1.0, 1.0),  # the range of a factor per axis
            "shift": 0.0,  # the largest offset per axis
            "jitter": 0.01,  # sigma of the noise per coordinate, clipped at five sigma
            "thin": 0.0,  # the largest share of a cloud's points that is left out
        },
        "model": {"name": network, **NETWORK_KEYS[network]},
        "loss": {
            "center_weight": 0.0,  # lambda, on the batch mean of half the squared distance
            "center_rate": 0.3,  # alpha
            "label_smoothing": 0.0,
            "class_weights": "none",  # or "sqrt" or "inverse", of each class's share in training
            # On the batch mean. PointNet's 0.001 x half the batch sum is this at batch 32.
            "orthogonality_weight": 0.016,
        },
        "optimizer": {
            "name": "adam",  # or "adamw" or "sgd"
            "learning_rate": 1e-3,
            "momentum": 0.9,  # Adam's beta 1
            "weight_decay": 0.0,  # on kernels; decoupled in AdamW, else an L2 term
            "clip_norm": 0.0,  # the largest global gradient norm; 0 for no limit
            "schedule": "staircase",  # or "cosine" or "constant"
            "warmup_fraction": 0.0,  # of the run, rising linearly
            # PointNet steps every 200,000 of its 250 x 9,840 examples. At each stage the rate
            # is multiplied by `stage_factor`, and batch norm's averages get slower.
            "stage_fraction": 200_000 / (250 * 9840),
            "stage_factor": 0.7,
        },
        "train": {
            "batch_size": 32,  # global: it is shared among the devices
            "epochs": 250,  # unset: 100, but no fewer or more steps than `automatic_steps`
            "automatic_steps": (500, 20_000),
            "steps": placeholder(int),  # if set, replaces epochs
            "norm_decay": placeholder(float),  # unset: PointNet's stages, from 0.5 to 0.99
            # For this share of the run, each step sees only `coarse_points` of a cloud's points.
            "coarse_fraction": 0.0,
            "coarse_points": 512,
            "init_from": "",  # a saved model to fine-tune, with a new classifier
            "log_every_steps": 50,
            "checkpoint_every_steps": 1000,
            "profile_steps": 0,  # steps to trace with JAX's profiler, into the run's profile/
        },
        "eval": {
            "every_epochs": 10,  # on validation data, or else on test data; 0 for never
            "select": "last",  # or "best", on validation data
            "votes": 1,  # rotations whose logits are summed in the final test
            "blocks": False,  # for scenes: also score the sampled blocks, as the papers do
        },
    }
    return ConfigDict(config).lock()


def bundled_configs() -> dict[str, Path]:
    """The configs that ship with pcjax: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent.parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def load_config(source: str | Path, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """A bundled config by name, or any file with `get_config()`, with dotted keys overridden.

    An override may be text, as on the command line.
    """
    bundled = bundled_configs()
    path = Path(source) if Path(source).is_file() else bundled.get(str(source))
    if path is None:
        raise InputError(f"No config {source}. Give a file, or one of: {', '.join(bundled)}.")
    try:
        config = runpy.run_path(str(path))["get_config"]().lock()
    except Exception as error:  # It is the user's program, so anything may be raised.
        reason = " ".join(str(error).split())
        raise InputError(
            f"{path} must define get_config(), which returns a config: "
            f"{type(error).__name__}: {reason}"
        ) from error
    for key, value in (overrides or {}).items():
        _override(config, key, value)
    return config


def flatten(config: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key of a config, or of its dict form, with its value."""
    for key, value in config.items():
        if isinstance(value, ConfigDict | dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def check_key(key: str, known: Mapping[str, Any]) -> None:
    """Refuses a dotted key that is not among the known ones."""
    if key not in known:
        close = difflib.get_close_matches(key, list(known), 1, 0.5)
        hint = f"Did you mean {close[0]}?" if close else f"The keys are {', '.join(known)}."
        raise InputError(f"The config has no key {key}. {hint}")


def _override(config: ConfigDict, key: str, value: Any) -> None:
    check_key(key, dict(flatten(config)))
    section_name, _, name = key.rpartition(".")
    section = config[section_name] if section_name else config
    kind = section.get_type(name)
    try:
        section[name] = _convert(value, kind)
    except (TypeError, ValueError, SyntaxError) as error:
        raise InputError(f"{key} takes a value of type {kind.__name__}, not {value!r}.") from error


def _convert(value: Any, kind: type) -> Any:
    if kind is str:
        return str(value)
    if isinstance(value, str):
        words = {"true": True, "false": False, "none": None}
        value = words[value.lower()] if value.lower() in words else ast.literal_eval(value)
    if kind is tuple:
        return tuple(value) if isinstance(value, list | tuple) else (value,)
    return bool(value) if kind is bool and value in (0, 1) else value
