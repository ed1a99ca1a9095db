"""From a name in a config to the code that it stands for.

A name is `module:Name`. A built-in name is a short form of one, and is imported in the same way.
"""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from pcjax.errors import InputError

BUILT_IN = MappingProxyType(
    {
        "model": {
            "pointnet": "pcjax.models.pointnet:PointNet",
            "pointwise": "pcjax.models.pointwise:PointwiseCNN",
            "hybrid": "pcjax.models.hybrid:Hybrid",
            "pyramid": "pcjax.models.pyramid:Pyramid",
            "pointnet_segment": "pcjax.models.pointnet:PointNetSegmenter",
            "pointwise_segment": "pcjax.models.pointwise:PointwiseSegmenter",
            "hybrid_segment": "pcjax.models.hybrid:HybridSegmenter",
            "pointnet_parts": "pcjax.models.pointnet:PointNetParts",
            "unet_segment": "pcjax.models.unet:UNetSegmenter",
        },
        "data": {
            "modelnet40": "pcjax.datasets.modelnet:load",
            "modelnet10": "pcjax.datasets.modelnet:load_ten_classes",
            "objectnn": "pcjax.datasets.objectnn:load",
            "scanobjectnn": "pcjax.datasets.scanobjectnn:load",
            "folder": "pcjax.datasets.folder:load",
            "synthetic": "pcjax.datasets.synthetic:load",
            "shapenetpart": "pcjax.datasets.parts:load_shapenet",
            "parts": "pcjax.datasets.parts:load_folder",
            "s3dis": "pcjax.datasets.scenes.s3dis:load",
            "scenenn": "pcjax.datasets.scenes.scenenn:load",
            "scenes": "pcjax.datasets.scenes.folder:load",
            "synthetic_rooms": "pcjax.datasets.scenes.synthetic:load",
        },
        "loss": {
            "cross_entropy": "pcjax.losses.terms:cross_entropy",
            "center_loss": "pcjax.losses.terms:CenterLoss",
            "soft_iou": "pcjax.losses.terms:soft_iou",
            "doubt": "pcjax.losses.terms:doubt",
            "orthogonality": "pcjax.losses.terms:orthogonality",
        },
        "augment": {
            name: f"pcjax.datasets.augment:{name}"
            for name in (
                "scale",
                "symmetries",
                "rotate",
                "shift",
                "jitter",
                "thin",
                "tumble",
                "tilt",
            )
        }
        | {name: f"pcjax.datasets.defects:{name}" for name in ("scan", "decoys")},
    }
)


def search_current_folder() -> None:
    """Lets imports find the user's modules. An installed command would not look there."""
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    importlib.invalidate_caches()


def resolve(section: str, name: str) -> Any:
    """The class or function that a name in this section of a config stands for."""
    short = BUILT_IN.get(section, {})
    module, _, attribute = short.get(name, name).partition(":")
    if not (module and attribute):
        raise InputError(
            f"The {section} name must be module:Name or one of {', '.join(short)}, not {name!r}."
        )
    if module.partition(".")[0] != "pcjax":
        search_current_folder()
    try:
        return functools.reduce(getattr, attribute.split("."), importlib.import_module(module))
    except Exception as error:  # It is the user's program, so anything may be raised.
        raise InputError(
            f"Cannot import {name} ({type(error).__name__}: {error}). Modules are looked for in "
            "the current folder, and among the installed packages."
        ) from error


def users_names(config: Mapping[str, Any]) -> list[str]:
    """The names in a config, or in some of its sections, that are not built in."""
    return [
        entry["name"]
        for section, short in BUILT_IN.items()
        if section in config
        for entry in (
            config[section].get("extra", {}).values()
            if section in ("loss", "augment")
            else [config[section]]
        )
        if entry["name"] not in short
    ]


def check_trust(subject: Path, config: Mapping[str, Any], trusted: bool) -> None:
    """Refuses stored settings that would import code, unless the user allows it."""
    if not trusted and (names := users_names(config)):
        raise InputError(
            f"{subject} names the code {', '.join(names)}, which would be imported and run. If "
            "you trust it, pass --trust-code, or trust_code=True in Python."
        )


def takes(function: Callable[..., object], parameter: str) -> bool:
    """Whether a function asks for something by naming it among its parameters."""
    return parameter in inspect.signature(function).parameters


def with_options(label: str, function: Callable[..., Any], options: Mapping[str, object]) -> Any:
    """The function with a config entry's further keys as its keyword arguments."""
    try:
        inspect.signature(function).bind_partial(**options)
    except TypeError as error:
        raise InputError(f"The keys of {label} do not fit its code: {error}.") from error
    return functools.partial(function, **options)
