"""Sorting records into a table's lines: one for each row, budget, data set and machine."""

import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from pcjax import load_config
from reproduction.runs import Record, digest
from reproduction.tables import Row, Table

LENGTH_KEYS = {"train.epochs", "train.steps"}


def series(record: Record) -> str:
    """A name that the seeds of one experiment share."""
    keys = "config", "overrides", "budget", "data_fingerprint", "hardware"
    return f"{record['config']}-{digest([record[key] for key in keys])}"


class Line(NamedTuple):
    """A row with a record for each seed, or with none if it was not run."""

    table: Table
    row: Row
    records: Sequence[Record]

    def score(self, key: str) -> tuple[float, float | None] | None:
        """The mean over the seeds, and their standard deviation if there are several."""
        kind = "block_scores" if self.table.blocks else "scores"
        values = [record[kind][key] for record in self.records if key in record[kind]]
        if not values:
            return None
        return statistics.mean(values), statistics.stdev(values) if len(values) > 1 else None

    @property
    def length(self) -> str:
        """For example "30 epochs"."""
        settings = self.records[0]["settings"]
        unit = "step" if settings["train.steps"] else "epoch"
        count = settings[f"train.{unit}s"]
        return f"{count} {unit}" + "s" * (count > 1)

    @property
    def departures(self) -> list[str]:
        """Why these runs do not compare with the paper's."""
        record, recipe, found = self.records[0], load_config(self.row.config), []
        if not re.fullmatch(self.table.data.published, record["data"]):
            found.append("other data")
        if "data.num_points" in record["budget"]:
            points = record["settings"]["data.num_points"]
            found.append(f"{points:,} points, not {recipe.data.num_points:,}")
        if record["budget"].keys() & LENGTH_KEYS:
            found.append(f"{self.length}, not {recipe.train.epochs} epochs")
        if record["budget"].keys() - {*LENGTH_KEYS, "data.num_points"}:
            found.append("other settings")
        return found


def lines(table: Table, records: Sequence[Record]) -> list[Line]:
    """The table's lines, in the order of its rows."""
    found = []
    for row in table.rows:
        groups: dict[str, list[Record]] = {}
        for record in sorted(records, key=lambda record: (record["minutes"], record["seed"])):
            if (record["config"], record["overrides"]) == (row.config, row.overrides):
                groups.setdefault(series(record), []).append(record)
        found += [Line(table, row, group) for group in groups.values() or [[]]]
    return found
