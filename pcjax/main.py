"""The `pcjax` command: it finds the command's module in `pcjax.cli`, and reports mistakes."""

import importlib
import logging
import sys
from collections.abc import Sequence
from types import ModuleType

from pcjax.cli import flags
from pcjax.errors import InputError

COMMANDS = ("train", "evaluate", "predict", "embed", "inspect", "export", "sweep", "compare")
USAGE = "usage: pcjax COMMAND [FLAG...]\n\nPoint-cloud networks in JAX. Try: pcjax --config=demo\n"
HELP = {"-h", "--help"}


def _module(command: str) -> ModuleType:
    if command not in COMMANDS:
        raise InputError(f"There is no command {command}. The commands are {', '.join(COMMANDS)}.")
    return importlib.import_module(f"pcjax.cli.{command}")


def _run(words: list[str]) -> int:
    if not words or words[0] in HELP:
        print(USAGE)
        print(*(f"  {c:10}{str(_module(c).__doc__).splitlines()[0]}" for c in COMMANDS), sep="\n")
        return 0
    command = _module("train" if words[0].startswith("-") else words.pop(0))
    if not HELP.intersection(words):
        return command.run(*flags.parse(command.FLAGS, words))
    print(command.__doc__)
    for name, kind, help_text, _ in command.FLAGS:
        print(f"  --{name + '=...' * (kind is not bool):22}{help_text}")
    if hasattr(command, "more_help"):
        command.more_help(*flags.parse(command.FLAGS, [word for word in words if word not in HELP]))
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status: 2 for a user's mistake."""
    log = logging.getLogger("pcjax")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    try:
        return _run(list(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:  # The reader, such as head, has seen enough.
        return 0
    except (InputError, OSError) as error:
        log.error("pcjax: %s", error)
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)):
            raise
        log.error("pcjax: There is too little memory for this batch, network or file: %s", error)
    except KeyboardInterrupt:
        return 130
    return flags.USER_ERROR


if __name__ == "__main__":
    sys.exit(main())
