"""Point-cloud networks in JAX. Names load on first use, so that the command starts quickly."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pcjax import losses, ops
    from pcjax.config import load_config
    from pcjax.errors import InputError
    from pcjax.io import Cloud, read, write
    from pcjax.plots.viewer import view
    from pcjax.tasks.storage import load
    from pcjax.training.experiment import train

__all__ = [
    "Cloud",
    "InputError",
    "load",
    "load_config",
    "losses",
    "ops",
    "read",
    "train",
    "view",
    "write",
]

_HOMES = {
    **dict.fromkeys(("Cloud", "read", "write"), "io"),
    "InputError": "errors",
    "load": "tasks.storage",
    "load_config": "config",
    "train": "training.experiment",
    "view": "plots.viewer",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"pcjax.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"pcjax.{name}")
    raise AttributeError(f"module 'pcjax' has no attribute {name!r}")
