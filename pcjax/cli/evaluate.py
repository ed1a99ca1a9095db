"""Scores a saved model.

usage: pcjax evaluate --model=RUN [--data=FOLDER]
"""

import json
from pathlib import Path

from pcjax.cli import flags, reports, saved_model
from pcjax.cli.flags import Flag, Given

FLAGS = (
    *flags.MODEL,
    Flag("data", Path, "a folder; by default the run's own test data"),
    *flags.FILES,
    Flag("votes", int, "objects: even turns to sum over"),
    *flags.LABELLING,
    Flag("blocks", bool, "scenes: add the papers' block-level scores"),
    flags.JSON,
)


def run(given: Given, words: list[str]) -> int:
    from pcjax.tasks.storage import model_folder
    from pcjax.training.recorded_data import find_test_data

    flags.only_paths(words, least=0)
    model = saved_model.load(given)
    passed = saved_model.task_flags(given, model, model.evaluate)
    model.check_scoring(model.preprocessing, passed.get("votes", 1))
    folder = model_folder(given["model"]).resolve().parent
    found = find_test_data(model, folder, given.get("data"), given.get("trust_code", False))
    results = model.evaluate(*found, **passed)
    print(json.dumps(results) if given.get("json") else reports.scores(results, per_class=True))
    return 0
