"""Results as text for people."""

from collections.abc import Mapping, Sequence
from typing import Any

type Json = Mapping[str, Any]

TITLES = {
    "overall_accuracy": "Overall accuracy",
    "mean_class_accuracy": "Mean class accuracy",
    "mean_iou": "Mean IoU",
    "class_mean_iou": "Class mean IoU",
    "retrieval_map": "Retrieval mAP",
    "validation_accuracy": "Validation accuracy",
}


def scores(results: Json, per_class: bool = False) -> str:
    """The scores with their protocol."""
    from pcjax.ops.metrics import in_words

    lines = [f"{v:21}{results[k]:.2%}" for k, v in TITLES.items() if results.get(k) is not None]
    lines[0] += f" of {results['count']} {results['counted']}"
    for key, title in (
        ("without_voting", "Without voting"),
        ("block_level", "Block-level protocol"),
    ):
        if key in results:
            lines.append(f"{title:21}{in_words(results[key])}")
    lines.append("; ".join(f"{k.replace('_', ' ')}: {v}" for k, v in results["protocol"].items()))
    if per_class:
        scored = {name: row for name, row in results["per_class"].items() if row["count"]}
        side = max(map(len, scored))
        for name, row in scored.items():
            iou = f"IoU {row['iou']:6.1%}, accuracy" if "iou" in row else ""
            lines.append(f"  {name:{side}} {iou}{row['accuracy']:7.1%} of {row['count']}")
    return "\n".join(lines)


def _percent(mean: float, interval: float | None, sign: str = "") -> str:
    return f"{100 * mean:{sign}.2f}" + ("" if interval is None else f" ± {100 * interval:.2f}")


def comparison(rows: Sequence[Json]) -> str:
    """A Markdown table, with each paired difference in brackets, and the protocol under it."""

    def cell(row: Json, name: str) -> str:
        text = _percent(row[name], row["interval"][name]) if name in row else ""
        gain = row["difference"].get(name)
        return f"{text} ({_percent(gain['mean'], gain['interval'], '+')})" if gain else text

    names = [name for name in TITLES if any(name in row for row in rows)]
    table = [["Setting", "Seeds", *map(TITLES.__getitem__, names)]]
    for row in rows:
        setting = ", ".join(f"{k}={v}" for k, v in row["setting"].items()).replace("|", r"\|")
        table.append([setting or "base", str(len(row["seeds"])), *(cell(row, n) for n in names)])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in table]
    protocols = dict.fromkeys("{data}; {devices}".format(**row["protocol"]) for row in rows)
    note = "Test scores, unless named otherwise, in percent, ± 95% intervals over seeds. "
    note += "In brackets: the difference from the first row, paired by seed."
    return "\n".join([*lines, "", note, *protocols])


def inspection(report: Json) -> str:
    """A line per fact, then the warnings and errors."""

    def show(value: object) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{key} {show(item)}" for key, item in value.items())
        if isinstance(value, list):
            return ", ".join(map(show, value)) or "none"
        return f"{value:.10g}" if isinstance(value, float) else str(value)

    facts = {
        key: value for key, value in report.items() if key not in ("path", "warnings", "errors")
    }
    lines = [report["path"], *(f"  {key:<11}{show(value)}" for key, value in facts.items())]
    lines += [f"  {kind[:-1]}: {text}" for kind in ("warnings", "errors") for text in report[kind]]
    return "\n".join(lines)
