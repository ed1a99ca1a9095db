"""Tables in Markdown, and the results page that is made of them."""

import json
import shlex
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from reproduction.lines import Line, lines, series
from reproduction.runs import Record, flags
from reproduction.tables import MEAN_CLASS, MEAN_IOU, OVERALL, TABLES

NAMES = {
    OVERALL: "overall accuracy",
    MEAN_CLASS: "mean class accuracy",
    MEAN_IOU: "mean IoU",
    "retrieval_map": "retrieval mAP",
}
PAPER_SECONDS = {"forward": 1.272, "backward": 2.423}
INTRODUCTION = """# Results

[`launch/reproduce`](reproducing.md) writes this page from the records in `results/`. "Li" and "Hua"
are [the two papers](networks.md). Scores are in percent, on test data, from the last checkpoint and
without voting; ± is the standard deviation over seeds. One seed cannot resolve a point or two.
Minutes are of training, by the wall clock, and some runs shared their cores with other work.
[The runs](#the-runs) gives each row's data, hardware and command; "1 x cpu" is one core.
[Experiments](experiments.md#data) describes that data, and
[why the short runs score below the papers](experiments.md#short-runs-and-the-papers-scores).
"""


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table, in which short rows end with empty cells."""
    cells = [[str(cell).replace("|", r"\|") for cell in row] for row in (header, *rows)]
    text = [f"| {' | '.join(row + [''] * (len(header) - len(row)))} |" for row in cells]
    return "\n".join([text[0], "|---" * len(header) + "|", *text[1:]]) + "\n"


def _ours(line: Line, key: str) -> str:
    if not line.records:
        return "not run"
    mean, spread = line.score(key) or (None, None)
    return "" if mean is None else f"{mean:.2f}" + ("" if spread is None else f" ± {spread:.2f}")


def _beside_paper(line: Line, key: str) -> str:
    paper = f" ({line.row.paper[key]:g})" if key in line.row.paper else ""
    return _ours(line, key) + paper


def _provenance(line: Line, numbers: dict[str, tuple[int, Line]]) -> list[object]:
    if not line.records:
        return []
    number, _ = numbers.setdefault(series(line.records[0]), (len(numbers) + 1, line))
    minutes = statistics.mean(record["minutes"] for record in line.records)
    seeds = ", ".join(map(str, sorted(record["seed"] for record in line.records)))
    remark = f"not comparable: {'; '.join(line.departures)}" if line.departures else "comparable"
    return [line.length, seeds, f"{minutes:.1f}", number, remark if line.row.paper else ""]


def section(
    name: str, records: Sequence[Record], numbers: dict[str, tuple[int, Line]], picture: str | None
) -> str:
    """One table. Each series of runs is given a number in `numbers`, for `runs_section`."""
    table = TABLES[name]
    found, scores = lines(table, records), () if table.classes else table.scores
    ran = [line for line in found if line.records]
    brackets = "Brackets hold the paper's scores." * any(row.paper for row in table.rows)
    parts = [
        f"## {table.title}\n",
        " ".join(filter(None, [f"`launch/reproduce {name}`.", brackets, table.note])) + "\n",
    ]
    details = ["length", "seeds", "minutes", "run", "remarks"] * bool(ran)
    rows = [
        [line.row.label, *(_beside_paper(line, key) for key in scores), *_provenance(line, numbers)]
        for line in found
    ]
    if scores or ran:
        parts.append(markdown(["", *(NAMES[key] for key in scores), *details], rows))
    if table.classes:
        by_class = ([key, *(_beside_paper(line, key) for line in found)] for key in table.classes)
        parts.append(markdown(["class", *(line.row.label for line in found)], by_class))
    if picture and ran:
        parts.append(f"![{table.title}]({picture})\n")
    return "\n".join(parts)


def runs_section(numbers: Mapping[str, tuple[int, Line]]) -> str:
    """The data, hardware and command of each series."""

    def row(number: int, line: Line) -> list[object]:
        record = line.records[0]
        words = ["pcjax", f"--config={record['config']}", "--config.data.dir=DIR"]
        command = shlex.join(words + flags({**record["overrides"], **record["budget"]}))
        machine = f"{record['hardware']}, JAX {record['jax']}"
        return [number, record["data"], machine, f"`{command}`"]

    rows = (row(*item) for item in numbers.values())
    return "## The runs\n\n" + markdown(["run", "data", "hardware", "command"], rows)


def timing_section(record: Mapping[str, Any] | None) -> str:
    """Hua et al.'s running times, beside ours."""
    rows = [
        [name, f"{record[name]:.3f}" if record else "not run", seconds]
        for name, seconds in PAPER_SECONDS.items()
    ]
    ours = f" Ours are on {record['data']}, with {record['hardware']}." if record else ""
    return (
        "## Running time (Hua, Section 4)\n\n`launch/reproduce timing`. The four convolutions on "
        "128 clouds of 2,048 points, with their neighbour search. The paper's times are from an "
        "i7-6900K with 16 threads, and it does not say whether they cover one layer or all, so "
        f"they are not comparable.{ours}\n\n"
        + markdown(["pass", "seconds", "the paper's seconds"], rows)
    )


def read_records(folder: Path) -> list[Record]:
    """The records of the training runs in a folder."""
    return [json.loads(path.read_text("utf-8")) for path in sorted(folder.glob("*-seed*.json"))]


def page(folder: Path) -> str:
    """`docs/results.md`, from the records in this folder. Only curves are shown as pictures."""
    records, timing = read_records(folder), folder / "timing.json"
    numbers: dict[str, tuple[int, Line]] = {}
    sections = [
        section(name, records, numbers, f"images/{name}.png" if table.curves else None)
        for name, table in TABLES.items()
    ]
    times = timing_section(json.loads(timing.read_text("utf-8")) if timing.exists() else None)
    return "\n".join([INTRODUCTION, *sections, times, runs_section(numbers)])
