"""Trains a grid of settings and seeds, a run to each core or GPU. The same command resumes it.

usage: pcjax sweep --config=FILE_OR_NAME --vary=KEY=A,B [--seeds=N] [--config.KEY=VALUE...]
"""

from pathlib import Path

import pcjax
from pcjax.cli import flags
from pcjax.cli.flags import Flag, Given
from pcjax.errors import InputError

FLAGS = (
    Flag("config", str, "a file or a name, such as demo", required=True),
    Flag("vary", list, "KEY=A,B; repeat it for a grid; put a tuple in brackets"),
    Flag("seeds", int, "runs of each setting, from the config's seed on; by default 3"),
    Flag("workdir", Path, "the folder of the runs; by default runs/<config name>_sweep"),
    Flag("jobs", int, "the most runs at once; by default one for each core or GPU"),
    flags.TRUST_CODE,
)


def run(given: Given, words: list[str]) -> int:
    import jax

    from pcjax.experiments import sweep

    jax.config.update("jax_platforms", "cpu")  # The GPUs are for the runs.
    config = pcjax.load_config(given["config"])
    fixed = flags.apply_overrides(config, words)
    if given.get("jobs", 1) < 1:
        raise InputError(f"--jobs must be 1 or more, not {given['jobs']}.")
    folder = given.get("workdir") or Path("runs") / f"{Path(given['config']).stem}_sweep"
    runs = sweep.grid(given["config"], fixed, given.get("vary", []), given.get("seeds", 3), folder)
    status = sweep.train_all(runs, given.get("jobs"), given.get("trust_code", False))
    if not status:
        print(f"{len(runs)} runs are finished. Next: pcjax compare {folder}")
    return status
