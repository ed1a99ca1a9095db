"""Which keys a config has, and whether its values are allowed."""

import dataclasses
import difflib
import inspect
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from pcjax.config.keys import SEED, Key, Rule, as_tuples, declared_keys
from pcjax.config.names import BUILT_IN, resolve
from pcjax.errors import InputError

SECTIONS = {
    "augment": "pcjax.datasets.augment:AugmentKeys",
    "loss": "pcjax.losses.objective:LossKeys",
    "optimizer": "pcjax.training.optimizer:OptimizerKeys",
    "train": "pcjax.training.recipe:TrainKeys",
    "eval": "pcjax.tasks.model:EvalKeys",
}
NAMED = {"data": "The data set", "model": "The network"}  # Their `name` decides their other keys.
SEED_KEY = Key(int, 0, False, "Seeds the weights, example order, augmentation and dropout.", SEED)
MAX_BATCH_POINTS = 2**25
ENTRIES = Rule(
    'a dict of entries such as {"mine": {"name": "module:function"}}',
    lambda entries: all(
        isinstance(entry, ConfigDict) and isinstance(entry.get("name"), str)
        for entry in entries.values()
    ),
)


def key_owner(section: str, name: str) -> type:
    """The class that declares the keys: a network itself, or a loader's type of settings."""
    found = resolve(section, name)
    if section == "data" and callable(found):
        parameters = inspect.signature(found, eval_str=True).parameters.values()
        hints = [parameter.annotation for parameter in parameters][:1]
        base = resolve("", "pcjax.datasets:DataKeys")
        return (
            hints[0]
            if hints and isinstance(hints[0], type) and issubclass(hints[0], base)
            else base
        )
    if not (dataclasses.is_dataclass(found) and "classes" in found.__dataclass_fields__):
        raise InputError(f"{section}.name is {name}, which is no Flax module with a field classes.")
    return found  # type: ignore[return-value]


def section_keys(section: str, name: str = "") -> dict[str, Key]:
    """The keys of a section. `data` and `model` need the name of their data set or network."""
    if section in SECTIONS:
        return declared_keys(resolve("", SECTIONS[section]))
    meaning = f"{NAMED[section]}: module:Name, or one of {', '.join(BUILT_IN[section])}."
    return {
        "name": Key(str, next(iter(BUILT_IN[section])), False, meaning),
        **declared_keys(key_owner(section, name)),
    }


def build_section(section: str, name: str, values: Mapping[str, object]) -> ConfigDict:
    """A section with these values, and defaults for the rest."""
    built = ConfigDict()
    values = {**values, "name": name} if section in NAMED else values
    for label, key in section_keys(section, name).items():
        value = as_tuples(values.get(label, key.default))
        built[label] = placeholder(key.kind) if value is None or key.kind is object else value
        built[label] = value
    return built


def config_keys(config: ConfigDict) -> dict[str, Key]:
    """Every dotted key that this config's data set and network allow."""
    keys = {"seed": SEED_KEY}
    for section in (*NAMED, *SECTIONS):
        found = section_keys(section, config[section].get("name", ""))
        keys.update({f"{section}.{label}": key for label, key in found.items()})
    return keys


def flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key of a config, or of its dict form, with its value."""
    for label, value in config.items():
        if isinstance(value, ConfigDict | dict):
            yield from flatten(value, f"{prefix}{label}.")
        else:
            yield prefix + label, value


def check_key(label: str, known: Collection[str]) -> None:
    """Refuses a dotted key that is not among the known ones."""
    if label not in known:
        close = difflib.get_close_matches(label, list(known), 1, 0.5)
        hint = f"Did you mean {close[0]}?" if close else f"The keys are {', '.join(known)}."
        raise InputError(f"The config has no key {label}. {hint}")


def rename(config: ConfigDict, section: str, old: str, new: str) -> None:
    """Gives a section the keys of another name. Those with the same default keep their values."""
    before, now = section_keys(section, old), section_keys(section, new)
    shared = [k for k in now if k != "name" and k in before and before[k].default == now[k].default]
    renamed = build_section(section, new, {label: config[section][label] for label in shared})
    with config.unlocked():
        del config[section]
        config[section] = renamed


def follow_names(config: ConfigDict) -> None:
    """Where a program set `model.name` or `data.name`, replaces the keys of the former name."""
    for section in NAMED:
        if not isinstance(config.get(section), ConfigDict) or "name" not in config[section]:
            raise InputError("The config must start from pcjax.config.base_config().")
        name, present = config[section].name, set(config[section])
        if present != set(section_keys(section, name)):
            for old in BUILT_IN[section]:
                if present == set(section_keys(section, old)):
                    rename(config, section, old, name)
                    break


def check_config(config: ConfigDict) -> None:
    """Raises an `InputError` for the first key that is unknown, missing or out of range."""
    follow_names(config)
    keys = config_keys(config)
    for label, _ in flatten(config):
        check_key(".".join(label.split(".")[:2]), keys)
    for label, key in keys.items():
        section, _, last = label.rpartition(".")
        if last not in (config[section] if section else config):
            raise InputError(f"The config lacks {label}. Start from pcjax.config.base_config().")
        key.check(label, config[label])
    if (points := config.train.batch_size * config.data.num_points) > MAX_BATCH_POINTS:
        raise InputError(
            f"train.batch_size times data.num_points is {points:,}. "
            f"The limit is {MAX_BATCH_POINTS:,} points a batch."
        )
