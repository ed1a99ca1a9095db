"""A grid of runs, each in a process of its own. A finished run only checks that it still is."""

import contextlib
import itertools
import logging
import math
import re
import signal
import subprocess
import sys
import time
import urllib.parse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pcjax.config import load_config
from pcjax.config.schema import check_config
from pcjax.errors import InputError
from pcjax.runtime import slots

MAX_RUNS = 10_000
POLL_SECONDS, LOG_LINES = 0.1, 3

log = logging.getLogger(__name__)


class Run(NamedTuple):
    """One point of a grid."""

    config: str
    overrides: Mapping[str, str]
    folder: Path

    @property
    def log_file(self) -> Path:
        """What its process prints. A run folder may hold hidden files before the run begins."""
        return self.folder / ".log"


def _values(listed: str) -> list[str]:
    """Splits at the commas that are outside all brackets."""
    values, depth = [""], 0
    for character in listed:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and not depth:
            values.append("")
        else:
            values[-1] += character
    return list(dict.fromkeys(map(str.strip, values)))


def grid(
    config: str, fixed: Mapping[str, str], vary: Sequence[str], seeds: int, folder: Path
) -> list[Run]:
    """Every combination of the values in `vary`, seed by seed. Each is checked before any runs."""
    axes: dict[str, list[str]] = {}
    for axis in vary:
        label, equals, listed = axis.removeprefix("config.").partition("=")
        if not equals or label in (*axes, *fixed, "seed"):
            raise InputError(f"--vary takes KEY=A,B for a key that nothing else sets, not {axis}.")
        axes[label] = _values(listed)
    if not 1 <= (count := seeds * math.prod(map(len, axes.values()))) <= MAX_RUNS:
        raise InputError(f"A sweep has 1 to {MAX_RUNS:,} runs, but this one would have {count:,}.")
    settings = []
    for values in itertools.product(*axes.values()):
        varied = dict(zip(axes, values, strict=True))
        check_config(loaded := load_config(config, {**fixed, **varied}))
        names = (urllib.parse.quote(f"{k}={v}", "=,()") for k, v in varied.items())
        settings.append(({**fixed, **varied}, loaded.seed, folder.joinpath(*names)))
    return [
        Run(config, {**overrides, "seed": str(first + n)}, place / f"seed_{first + n}")
        for n in range(seeds)
        for overrides, first, place in settings
    ]


def _start(run: Run, slot: slots.Slot, trust_code: bool) -> subprocess.Popen:
    words = [f"--config={run.config}", f"--workdir={run.folder}", *["--trust-code"] * trust_code]
    words += [f"--config.{label}={value}" for label, value in run.overrides.items()]
    run.folder.mkdir(parents=True, exist_ok=True)
    with run.log_file.open("w") as file:
        return slot.start([sys.executable, "-m", "pcjax.main", *words], file)


def train_all(runs: Sequence[Run], jobs: int | None = None, trust_code: bool = False) -> int:
    """Trains or resumes each run, and returns an exit status. A failure stops no other run."""
    waiting, free = list(reversed(runs)), slots.divide(min(jobs or len(runs), len(runs)))
    running: dict[subprocess.Popen, tuple[Run, slots.Slot]] = {}
    failed = 0
    log.info(
        "%d runs, %d at a time. Each prints to the file .log in its folder.", len(runs), len(free)
    )
    with contextlib.ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            previous = signal.signal(number, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, number, previous)
        stack.callback(_stop, running)
        while waiting or running:
            while waiting and free:
                pair = waiting.pop(), free.pop()
                running[_start(*pair, trust_code)] = pair
            time.sleep(POLL_SECONDS)
            for process in [process for process in running if process.poll() is not None]:
                run, slot = running.pop(process)
                free.append(slot)
                printed = run.log_file.read_text("utf-8", "replace")
                if process.returncode:
                    failed += 1
                    log.error(
                        "%s failed:\n  %s",
                        run.folder,
                        "\n  ".join(printed.splitlines()[-LOG_LINES:]),
                    )
                else:
                    score = re.search(r"Overall accuracy +(\S+)", printed)
                    log.info(
                        "%s: %s, %d to go",
                        run.folder,
                        score and score[1],
                        len(waiting) + len(running),
                    )
    if failed:
        log.error("%d of %d runs failed.", failed, len(runs))
    return 2 if failed else 0


def _stop(running: Mapping[subprocess.Popen, object]) -> None:
    """Each run saves a checkpoint before it ends."""
    for process in running:
        process.terminate()
    for process in running:
        process.wait()
