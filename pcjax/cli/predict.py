"""Names the class of each object, or writes a labelled copy of each scene or object of parts.

usage: pcjax predict --model=RUN FILE_OR_FOLDER...
"""

import json
from pathlib import Path

from pcjax.cli import flags, saved_model
from pcjax.cli.flags import Flag, Given

FLAGS = (
    *flags.MODEL,
    Flag("output", Path, "objects: a .csv file; scenes: a file or folder, by default predictions"),
    flags.OVERWRITE,
    *flags.FILES,
    Flag("similar", Path, "objects: also list the nearest shapes in this folder"),
    Flag("category", str, "parts: the kind of object; by default the name of its folder"),
    *flags.LABELLING,
    Flag("cluster", str, "scenes: the address of a Dask scheduler, whose workers take the tiles"),
    Flag("classification", bool, "scenes: also replace LAS's own classification"),
    Flag("picture", bool, "scenes: draw a .png beside each labelled copy"),
    flags.JSON,
)


def run(given: Given, words: list[str]) -> int:
    from pcjax.io.inputs import find_inputs

    found, failures = find_inputs(flags.only_paths(words)), saved_model.Failures()
    model = saved_model.load(given, 0 if "similar" in given else len(found))
    outputs = saved_model.outputs(given, [file for file, _ in found])
    passed = saved_model.task_flags(given, model, model.predict_files)
    for row in failures.skipped(model.predict_files(found, outputs, **passed)):
        print(json.dumps(row) if given.get("json") else model.describe(row), flush=True)
    return failures.status()
