"""Results as text for people, and as rows for programs."""

from pathlib import Path
from typing import Any


def scores(results: dict[str, Any], per_class: bool = False) -> str:
    """The scores with their protocol."""
    unit = "points" if "mean_iou" in results else "clouds"
    lines = [
        f"Overall accuracy     {results['overall_accuracy']:.2%} of {results['count']} {unit}",
        f"Mean class accuracy  {results['mean_class_accuracy']:.2%}",
    ]
    for key, title in (("mean_iou", "Mean IoU"), ("retrieval_map", "Retrieval mAP")):
        if results.get(key) is not None:
            lines.append(f"{title:21}{results[key]:.2%}")
    for key, title in (
        ("without_voting", "Without voting"),
        ("block_level", "Block-level protocol"),
    ):
        if key in results:
            lines.append(f"{title:21}{_brief(results[key])}")
    lines.append("; ".join(f"{k.replace('_', ' ')}: {v}" for k, v in results["protocol"].items()))
    if per_class:
        scored = {name: row for name, row in results["per_class"].items() if row["count"]}
        side = max(map(len, scored))
        for name, row in scored.items():
            iou = f"IoU {row['iou']:6.1%}, accuracy" if "iou" in row else ""
            lines.append(f"  {name:{side}} {iou}{row['accuracy']:7.1%} of {row['count']}")
    return "\n".join(lines)


def _brief(scores: dict[str, Any]) -> str:
    text = (
        f"{scores['overall_accuracy']:.2%} overall, {scores['mean_class_accuracy']:.2%} mean class"
    )
    return text + (f", {scores['mean_iou']:.2%} mean IoU" if "mean_iou" in scores else "")


def labelled_scene(row: dict[str, Any]) -> str:
    """Where the copy went, its largest classes, and its scores if the input had labels."""
    ranked = sorted(row["classes"].items(), key=lambda item: -item[1])
    shares = ", ".join(f"{name} {count / row['points']:.1%}" for name, count in ranked[:5] if count)
    line = f"{row['path']} -> {row['output']}: {row['points']} points ({shares})"
    return line + (f"\n  against its own labels: {_brief(row)}" if "mean_iou" in row else "")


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
    """For a CSV file."""
    from pcjax.io.text import as_text

    keys = ["path", "label", "probability", "center_distance"]
    return [keys, *([as_text(str(row[key])) for key in keys] for row in rows)]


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
