"""Compares finished runs in one table and plot: means, intervals and paired differences.

usage: pcjax compare RUN_OR_FOLDER...
"""

import json
import logging
from pathlib import Path

from pcjax.cli import flags, reports
from pcjax.cli.flags import Flag, Given

FLAGS = (
    Flag("output", Path, "the plot; by default comparison.png in the first folder"),
    flags.OVERWRITE,
    flags.JSON,
)

log = logging.getLogger(__name__)


def run(given: Given, words: list[str]) -> int:
    from pcjax.experiments import comparison
    from pcjax.io.files import replacing
    from pcjax.io.outputs import Outputs
    from pcjax.plots import comparison as plots

    paths, outputs = flags.only_paths(words), Outputs((), given.get("overwrite", False))
    settings = comparison.gather(paths)
    outputs.check(image := given.get("output", paths[0] / "comparison.png"), ".png")
    rows = comparison.table(settings)
    print("\n".join(map(json.dumps, rows)) if given.get("json") else reports.comparison(rows))
    with outputs.writing(image), replacing(image) as scratch:
        plots.figure(rows, [comparison.curves(runs) for runs in settings]).savefig(scratch, dpi=100)
    log.info("Plot: %s", image)
    return 0
