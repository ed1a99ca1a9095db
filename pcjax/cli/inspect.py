"""Describes files and data folders, and what would go wrong in training on them.

usage: pcjax inspect FILE_OR_FOLDER...
"""

import json

from pcjax.cli import flags, reports

FLAGS = (flags.COLUMNS, flags.JSON)


def run(given: flags.Given, words: list[str]) -> int:
    from pcjax.datasets import inspection

    failed = False
    for path in flags.only_paths(words):
        report = inspection.inspect(path, given.get("columns"))
        print(json.dumps(report) if given.get("json") else reports.inspection(report))
        failed |= bool(report["errors"])
    return flags.USER_ERROR if failed else 0
