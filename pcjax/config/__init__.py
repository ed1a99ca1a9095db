"""Making a config: from the defaults, from a file, or from a run's record."""

import functools
import operator
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from pcjax.config.keys import Key, key
from pcjax.config.names import search_current_folder
from pcjax.config.schema import (
    NAMED,
    SECTIONS,
    SEED_KEY,
    build_section,
    check_key,
    config_keys,
    flatten,
    follow_names,
    rename,
)
from pcjax.errors import InputError

__all__ = ["base_config", "bundled_configs", "from_dict", "key", "load_config", "override"]

# These keys decide which other keys there are, so they are set first.
SHAPING_KEYS = ("data.name", "model.name", "loss.extra", "augment.extra")


def from_dict(values: Mapping[str, Any]) -> ConfigDict:
    """A locked config with these values, and defaults for the keys that they lack."""
    sections = {}
    for section in (*NAMED, *SECTIONS):
        given = dict(values.get(section, {}))
        name = given.pop("name") if section in NAMED else ""
        sections[section] = build_section(section, name, given)
    return ConfigDict({"seed": values.get("seed", SEED_KEY.default), **sections}).lock()


def base_config(dataset: str = "modelnet40", network: str = "pointnet") -> ConfigDict:
    """A locked config with PointNet's recipe. Either name may be `module:Name`."""
    return from_dict({"data": {"name": dataset}, "model": {"name": network}})


def bundled_configs() -> dict[str, Path]:
    """The configs that ship with pcjax: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent.parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def load_config(source: str | Path, overrides: Mapping[str, object] | None = None) -> ConfigDict:
    """A bundled config by name, or any file with `get_config()`, with dotted keys overridden."""
    bundled = bundled_configs()
    path = Path(source) if Path(source).is_file() else bundled.get(str(source))
    if path is None:
        raise InputError(f"No config {source}. Give a file, or one of: {', '.join(bundled)}.")
    if path.resolve() not in bundled.values():
        search_current_folder()
    try:
        config = runpy.run_path(str(path))["get_config"]().lock()
    except InputError:
        raise
    except Exception as error:  # It is the user's program, so anything may be raised.
        reason = " ".join(str(error).split())
        raise InputError(
            f"{path} must define get_config(), which returns a config: "
            f"{type(error).__name__}: {reason}"
        ) from error
    follow_names(config)
    return override(config, overrides or {})


def override(config: ConfigDict, overrides: Mapping[str, object]) -> ConfigDict:
    """Sets dotted keys, and returns the config. A value may be text, as on the command line."""
    for label in sorted(overrides, key=lambda label: label not in SHAPING_KEYS):
        section, _, last = label.partition(".")
        if section in NAMED and last == "name":
            rename(config, section, config[label], str(overrides[label]))
            continue
        # The keys within an entry of `extra` are as free as the code that takes them.
        keys = {name: Key(object, None) for name, _ in flatten(config)} | config_keys(config)
        check_key(label, keys)
        *path, last = label.split(".")
        with (
            config.unlocked(),
            (inner := functools.reduce(operator.getitem, path, config)).ignore_type(),
        ):
            inner[last] = keys[label].parse(label, overrides[label])
    return config.lock()
