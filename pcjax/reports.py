"""Results as text for people, and as rows for programs."""

from pathlib import Path
from typing import Any


def scores(results: dict[str, Any], per_class: bool = False) -> str:
    """The scores with their protocol."""
    lines = [
        f"Overall accuracy     {results['overall_accuracy']:.2%} of {results['count']} clouds",
        f"Mean class accuracy  {results['mean_class_accuracy']:.2%}",
    ]
    if plain := results.get("without_voting"):
        overall, by_class = plain["overall_accuracy"], plain["mean_class_accuracy"]
        lines.append(f"Without voting       {overall:.2%} overall, {by_class:.2%} mean class")
    if results["retrieval_map"] is not None:
        lines.append(f"Retrieval mAP        {results['retrieval_map']:.2%}")
    lines.append("; ".join(f"{k.replace('_', ' ')}: {v}" for k, v in results["protocol"].items()))
    if per_class:
        scored = {name: row for name, row in results["per_class"].items() if row["count"]}
        side = max(map(len, scored))
        lines += [f"  {n:{side}} {r['accuracy']:7.1%} of {r['count']}" for n, r in scored.items()]
    return "\n".join(lines)


def prediction_row(path: Path, answer: Any, top: int) -> dict[str, Any]:
    """A classified file. Digits that depend on the order of a sum are rounded away."""
    ranked = [{"label": k, "probability": round(v, 4)} for k, v in answer.probabilities.items()]
    distance = round(answer.center_distance, 3)
    details = {"top": ranked[:top], "center_distance": distance, "non_finite": answer.non_finite}
    return {"path": str(path), **ranked[0], **details}


def prediction(row: dict[str, Any]) -> str:
    """One line for the file, and one for each similar file."""
    best, *others = (f"{item['label']} {item['probability']:.1%}" for item in row["top"][:3])
    lines = [f"{row['path']}: {best} (then {', '.join(others)})"]
    lines += [f"  {item['distance']:.3f} {item['path']}" for item in row.get("similar", ())]
    return "\n".join(lines)


def prediction_table(rows: list[dict[str, Any]]) -> list[list[Any]]:
    """For a CSV file. Names that a spreadsheet would run as a formula get a leading quote."""

    def as_text(value: Any) -> Any:
        risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{value}" if risky else value

    keys = ["path", "label", "probability", "center_distance"]
    return [keys, *([as_text(row[key]) for key in keys] for row in rows)]


def inspection(report: dict[str, Any]) -> str:
    """A line per fact, then the warnings and errors."""

    def show(value: Any) -> str:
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
