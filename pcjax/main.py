"""The `pcjax` command: from flags to one function call."""

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pcjax.cli import commands
from pcjax.errors import InputError

SWITCH = {"action": "store_true", "default": None}
FLAGS: dict[str, dict[str, Any]] = {
    "--config": {"required": True, "metavar": "FILE_OR_NAME", "help": "such as demo"},
    "--workdir": {"type": Path, "metavar": "RUN", "help": "by default runs/<config name>"},
    "--coordinator": {"metavar": "HOST:PORT", "help": "several machines: process 0's address"},
    "--processes": {"type": int, "metavar": "N", "help": "several machines: how many"},
    "--process": {"type": int, "metavar": "I", "help": "several machines: this one, from 0"},
    "--model": {"required": True, "metavar": "RUN", "help": "a run folder, or modelnet40"},
    "paths": {"type": Path, "nargs": "+", "metavar": "PATH", "help": "files or folders"},
    "--data": {"type": Path, "metavar": "DIR", "help": "by default the run's own test data"},
    "--votes": {"type": int, "metavar": "N", "help": "rotations to sum over"},
    "--output": {
        "type": Path,
        "metavar": "PATH",
        "help": "the file to write; for scenes, or a folder",
    },
    "--similar": {"type": Path, "metavar": "DIR", "help": "also list the nearest shapes in DIR"},
    "--up": {"choices": ("y", "z"), "help": "the files' vertical axis; by default the model's"},
    "--columns": {"metavar": "NAMES", "help": "for unnamed columns, such as x,y,z,intensity"},
    "--scale": {"type": float, "help": "scenes: a factor that gives the unit of training"},
    "--overlap": {"type": int, "metavar": "N", "help": "scenes: tilings to blend; by default 2"},
    "--smoothing": {"action": argparse.BooleanOptionalAction, "help": "scenes: on by default"},
    "--blocks": {**SWITCH, "help": "scenes: add the papers' block-level scores"},
    "--classification": {**SWITCH, "help": "scenes: also replace LAS's own classification"},
    "--picture": {**SWITCH, "help": "scenes: draw a .png beside each labelled copy"},
    "--json": {**SWITCH, "help": "print one JSON object per line"},
}
COMMANDS = {  # A flag that ends in "!" is required.
    "train": (
        "train or resume (the default); override any key with --config.KEY=VALUE",
        "--config --workdir --coordinator --processes --process --json",
    ),
    "evaluate": (
        "score a model",
        "--model --data --votes --up --columns --scale --overlap --smoothing --blocks --json",
    ),
    "predict": (
        "name the class of each object, or write a labelled copy of each scene",
        "--model paths --output --similar --up --columns --scale --overlap --smoothing "
        "--classification --picture --json",
    ),
    "embed": ("write a vector per file to a .npz file", "--model paths --output! --up --columns"),
    "inspect": ("describe files and data folders, and their problems", "paths --columns --json"),
    "export": ("write a StableHLO model that runs without pcjax", "--model --output!"),
}
OVERRIDE = "--config."


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "pcjax", description="Point-cloud networks in JAX.", epilog="Try: pcjax --config=demo"
    )
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, (summary, flags) in COMMANDS.items():
        command = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for flag in flags.split():
            required = {"required": True} if flag.endswith("!") else {}
            command.add_argument(flag.rstrip("!"), **{**FLAGS[flag.rstrip("!")], **required})
    return parser


def split_overrides(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The values of `--config.KEY=VALUE` flags by key, and all other words."""
    overrides, others, remaining = {}, [], iter(words)
    for word in remaining:
        if word.startswith(OVERRIDE):
            key, equals, value = word.removeprefix(OVERRIDE).partition("=")
            overrides[key] = value if equals else next(remaining, "")
        else:
            others.append(word)
    return overrides, others


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    words = list(argv) or ["--help"]
    if words[0].startswith("-") and words[0] not in ("-h", "--help"):
        words.insert(0, "train")
    overrides, words = split_overrides(words) if words[0] == "train" else ({}, words)
    return _parser().parse_args(words, argparse.Namespace(overrides=overrides))


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status: 2 for a user's mistake."""
    args = _parse(sys.argv[1:] if argv is None else argv)
    log = logging.getLogger("pcjax")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    try:
        return getattr(commands, args.command)(args)
    except BrokenPipeError:  # The reader, such as head, has seen enough.
        return 0
    except (InputError, OSError) as error:
        log.error("pcjax: %s", error)
        return commands.USER_ERROR
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
