"""From flags to runs, a table and its plot."""

import argparse
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pcjax import InputError
from pcjax.io.files import write_json
from pcjax.main import split_overrides
from reproduction import figures, report, runs
from reproduction.lines import series
from reproduction.tables import TABLES

ROOT = Path(__file__).resolve().parents[2]
KEPT, DOCS = ROOT / "results", ROOT / "docs"
TITLES = {
    **{name: table.title for name, table in TABLES.items()},
    "timing": "Running time (Hua, Section 4); --data is an NPY file of shapes",
    "page": "write docs/results.md from results/",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "launch/reproduce",
        description="Runs a table of the papers. The same command resumes it.\n"
        "--config.KEY=VALUE overrides a key in all of its runs.",
        epilog="tables:\n" + "\n".join(f"  {name:20}{title}" for name, title in TITLES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("table", choices=TITLES, metavar="TABLE")
    parser.add_argument("--data", type=Path, metavar="DIR", help="ModelNet40 can be downloaded")
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="by default 3")
    parser.add_argument("--epochs", metavar="N", help="for shorter runs, which anneal fully")
    parser.add_argument("--only", metavar="ROW", help="run only the rows with this label or config")
    parser.add_argument("--workdir", type=Path, default=Path("runs/reproduce"), metavar="DIR")
    parser.add_argument("--keep", action="store_true", help="add the runs to docs/results.md")
    return parser


def _write_page() -> None:
    (DOCS / "results.md").write_text(report.page(KEPT), "utf-8")
    records = report.read_records(KEPT)
    for name, table in TABLES.items():
        if table.curves and (drawing := figures.figure(table, records)):
            drawing.savefig(DOCS / "images" / f"{name}.png", dpi=90)


def _publish(args: argparse.Namespace, text: str, drawing: Any, name: str, record: Any) -> None:
    (args.workdir / f"{args.table}.md").write_text(text, "utf-8")
    drawing.savefig(args.workdir / f"{args.table}.png", dpi=100)
    if args.keep:
        write_json(KEPT / f"{name}.json", record)
        _write_page()


def _timing(args: argparse.Namespace) -> str:
    data = [f"--data={args.data}"] if args.data else []
    command = [sys.executable, str(ROOT / "benchmarks" / "paper_timing.py"), *data]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.returncode)
    record = json.loads(done.stdout)
    record["hardware"] += f" ({runs.processor()})"
    text = report.timing_section(record)
    args.workdir.mkdir(parents=True, exist_ok=True)
    _publish(args, text, figures.timing_figure(record), "timing", record)
    return text


def _table(args: argparse.Namespace, asked: dict[str, str]) -> str:
    """Seed by seed, with the table written after each run, so that it is of use early."""
    table = TABLES[args.table]
    if table.data.how_to_get and not (args.data and args.data.is_dir()):
        raise InputError(f"{table.data.how_to_get} Unpack it, and pass the folder as --data=DIR.")
    if args.seeds < 1:
        raise InputError(f"--seeds must be 1 or more, not {args.seeds}.")
    rows = [row for row in table.rows if args.only in (None, row.config, row.label)]
    if not rows:
        labels = ", ".join(f'"{row.label}"' for row in table.rows)
        raise InputError(f'{args.table} has no row "{args.only}". Its rows are {labels}.')
    budgets, records = [runs.budget_for(row, asked) for row in rows], []
    for seed in range(args.seeds):
        for row, budget in zip(rows, budgets, strict=True):
            records.append(record := runs.run(row, budget, args.data, seed, args.workdir))
            numbers: Any = {}
            text = report.section(args.table, records, numbers, f"{args.table}.png")
            text += "\n" + report.runs_section(numbers)
            name = f"{series(record)}-seed{seed}"
            _publish(args, text, figures.figure(table, records), name, record)
    return text


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command and returns its exit status."""
    asked, words = split_overrides((sys.argv[1:] if argv is None else argv) or ["--help"])
    args = _parser().parse_args(words)
    if args.epochs:
        asked["train.epochs"] = args.epochs
    try:
        if args.table == "page":
            _write_page()
        else:
            print(_timing(args) if args.table == "timing" else _table(args, asked))
    except (InputError, OSError) as error:
        print(f"reproduce: {error}", file=sys.stderr)
        return 2
    return 0
