"""Parsing a command's flags with absl, and its config's with `ml_collections.config_flags`."""

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from absl import flags

from pcjax.errors import InputError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

type Given = dict[str, Any]  # the flags on the command line, by name, with _ for -

USER_ERROR = 2


class Flag(NamedTuple):
    """A flag with no default of its own: the function that it is passed to has that."""

    name: str
    kind: type  # bool, int, float, str, Path, or list for a flag that may be repeated
    help: str
    required: bool = False


JSON = Flag("json", bool, "print one JSON object per line")
OVERWRITE = Flag("overwrite", bool, "replace files that pcjax did not write, but never an input")
TRUST_CODE = Flag("trust-code", bool, "import the user's code that a saved model or run names")
MODEL = Flag("model", str, "a run folder, modelnet40 or aerial", required=True), TRUST_CODE
COLUMNS = Flag("columns", str, "names for unnamed columns, such as x,y,z,intensity")
FILES = Flag("up", str, "the files' vertical axis, y or z; by default the model's"), COLUMNS
LABELLING = (
    Flag("scale", float, "scenes: a factor that gives the unit of training, in place of the CRS"),
    Flag("overlap", int, "scenes in blocks: tilings to blend; by default 2"),
    Flag("smoothing", bool, "scenes in blocks: on by default; --no-smoothing turns it off"),
)
DEFINE: dict[type, Callable[..., object]] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    list: flags.DEFINE_multi_string,
}


def parse(declared: Sequence[Flag], words: Sequence[str]) -> tuple[Given, list[str]]:
    """The flags that were given, and the other words, with any `--config.KEY` among them."""
    values = flags.FlagValues()
    for name, kind, help_text, required in declared:
        define = DEFINE.get(kind, flags.DEFINE_string)
        define(name, None, help_text, flag_values=values, required=required)
    try:  # absl spells --no-smoothing without its second dash.
        rest = values(["pcjax", *(re.sub("^--no-", "--no", w) for w in words)], known_only=True)[1:]
    except flags.Error as error:
        missing = [f.name for f in declared if f.required and not values[f.name].present]
        reason = f"--{missing[0]} is required." if "other than None" in str(error) else error
        raise InputError(" ".join(str(reason).split())) from error
    given = {
        name.replace("-", "_"): Path(value) if kind is Path else value
        for name, kind, *_ in declared
        if (value := values[name].value) is not None
    }
    return given, rest


def only_paths(words: Sequence[str], least: int = 1) -> list[Path]:
    """The words that are left, which must be paths; with `least` 0, none."""
    end = words.index("--") if "--" in words else len(words)
    if wrong := [word for word in words[:end] if word.startswith("-") or not least]:
        raise InputError(f"This command does not take {wrong[0]}. See its --help.")
    if len(words) < least:
        raise InputError("Give at least one file or folder.")
    return [Path(word) for word in (*words[:end], *words[end + 1 :])]


def apply_overrides(config: "ConfigDict", words: Sequence[str]) -> dict[str, str]:
    """Sets the keys of `--config.KEY=VALUE` flags, and returns their values as typed."""
    from ml_collections import ConfigDict, config_flags

    from pcjax.config import SHAPING_KEYS, override
    from pcjax.config.schema import check_key, flatten

    given, words = parse([Flag(f"config.{label}", str, label) for label in SHAPING_KEYS], words)
    shaping = {name.removeprefix("config."): value for name, value in given.items()}
    known = dict(flatten(override(config, shaping)))
    # Each key is text to config_flags, since its own declaration knows how to read it.
    texts: dict[str, Any] = {}
    for label in (match[1] for word in words if (match := re.match(r"--config\.([^=]*)", word))):
        check_key(label, known)
        *sections, last = label.split(".")
        functools.reduce(lambda inner, name: inner.setdefault(name, {}), sections, texts)[last] = ""
    values, argv = flags.FlagValues(), ["pcjax", *words]
    config_flags.DEFINE_config_dict("config", ConfigDict(texts), flag_values=values, sys_argv=argv)
    try:
        only_paths(values(argv)[1:], least=0)
    except flags.Error as error:
        raise InputError(f"{error}. See this command's --help.") from error
    typed = dict(flatten(values.config))
    override(config, typed)
    return shaping | typed
