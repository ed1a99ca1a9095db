"""Declaring a config key: a dataclass field with a default, a meaning and a range.

Checks, `pcjax train --help` and the reference page all come from these declarations.
"""

import ast
import dataclasses
import math
import typing
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pcjax.errors import InputError

KINDS = (bool, int, float, str, tuple, dict)


class Rule(NamedTuple):
    """The values that a key may take, in words and as a test."""

    wanted: str
    holds: Callable[[Any], bool]


def between(least: float, most: float) -> Rule:
    """Both ends included."""
    return Rule(f"from {least:,} to {most:,}", lambda value: least <= value <= most)


def one_of(*choices: object) -> Rule:
    """Any of these values."""
    return Rule("one of " + ", ".join(map(str, choices)), lambda value: value in choices)


def several(rule: Rule, least: int = 1, most: int = 1024, kind: type = int) -> Rule:
    """A tuple of numbers that each follow the rule."""
    count = least if least == most else f"{least} to {most:,}"
    return Rule(
        f"{count} {'whole ' * (kind is int)}numbers, each {rule.wanted}",
        lambda values: (
            least <= len(values) <= most
            and all(isinstance(value, int | kind) and rule.holds(value) for value in values)
        ),
    )


POSITIVE = Rule("positive", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = Rule("zero or more", lambda value: 0 <= value < math.inf)
FRACTION = Rule("at least 0 and below 1", lambda value: 0 <= value < 1)
SEED, STEPS, POINTS = between(0, 2**31 - 1), between(1, 10**9), between(1, 2**20)
WIDTH, DILATION = between(1, 2**16), between(1, 1024)


def key(default: object, meaning: str, rule: Rule | None = None) -> Any:
    """A field of a dataclass or Flax module. A subclass may give it another default."""
    metadata = {"key": (meaning, rule)}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


class Key(NamedTuple):
    """A declared key."""

    kind: type  # one of `KINDS`, or `object` for any of them
    default: object
    optional: bool = False
    meaning: str = ""
    rule: Rule | None = None

    def parse(self, name: str, value: object) -> object:
        """A value of this key's kind, from one that may be text as on the command line."""
        if self.kind is str and not (self.optional and value is None):
            return str(value)
        parsed = value
        if isinstance(value, str):
            words = {"true": True, "false": False, "none": None}
            try:
                parsed = (
                    words[text] if (text := value.lower()) in words else ast.literal_eval(value)
                )
            except (ValueError, SyntaxError):
                parsed = () if self.kind is tuple and not value else value
        if self.kind is tuple and parsed is not None:
            return as_tuples(parsed if isinstance(parsed, list | tuple) else [parsed])
        if isinstance(parsed, int) and (
            self.kind is float or (self.kind is bool and 0 <= parsed < 2)
        ):
            return self.kind(parsed)
        if parsed is not None and not isinstance(parsed, self.kind):
            raise InputError(f"{name} takes a value of type {self.kind.__name__}, not {value!r}.")
        return as_tuples(parsed)

    def check(self, name: str, value: object) -> None:
        """Refuses a value that is unset or out of range."""
        if value is None and self.optional:
            return
        wanted, holds = self.rule or Rule("set", lambda _: True)
        if value is None or not holds(value):
            raise InputError(f"{name} must be {wanted}, not {value!r}.")


def as_tuples(value: Any) -> Any:
    """Settings read from JSON, with their lists, at any depth, as tuples again."""
    if isinstance(value, Mapping):
        return {name: as_tuples(item) for name, item in value.items()}
    return tuple(map(as_tuples, value)) if isinstance(value, list | tuple) else value


def _storable(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_storable, value))
    return value is None or isinstance(value, KINDS)


def declared_keys(owner: type) -> dict[str, Key]:
    """The fields of a dataclass or Flax module. One whose default JSON cannot hold is no key."""
    keys = {}
    set_by_caller = ("parent", "name", "classes") if hasattr(owner, "apply") else ()
    for field in dataclasses.fields(owner):
        default = field.default_factory() if callable(field.default_factory) else field.default
        required, default = default is dataclasses.MISSING, as_tuples(default)
        if field.name in set_by_caller or not (required or _storable(default)):
            continue
        default = None if required else default
        hints = [typing.get_origin(h) or h for h in (field.type, *typing.get_args(field.type))]
        kind = hints[0] if hints[0] in KINDS else type(default)
        if default is None:
            kind = next((hint for hint in hints if hint in KINDS), object)
        inherited = (vars(base).get("__dataclass_fields__", {}) for base in owner.__mro__)
        notes = [fields[field.name].metadata for fields in inherited if field.name in fields]
        meaning, rule = next((note["key"] for note in notes if "key" in note), ("", None))
        optional = type(None) in hints or (default is None and not required)
        keys[field.name] = Key(kind, default, optional, meaning, rule)
    return keys
