"""Settings side by side: their final scores with intervals, and their curves."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from pcjax.ops.metrics import Scores


def figure(rows: Sequence[Scores], curves: Sequence[Mapping[str, Mapping[int, float]]]) -> Figure:
    """From the rows of `comparison.table`. It shows mean IoU if all rows have that."""
    name = "mean_iou" if all("mean_iou" in row for row in rows) else "overall_accuracy"
    drawing = Figure((12, min(4 + 0.2 * len(rows), 40)), layout="constrained")
    final, over_time = drawing.subplots(1, 2)
    for place, (row, splits) in enumerate(zip(rows, curves, strict=True)):
        final.errorbar(
            row[name], place, xerr=row["interval"][name], fmt="o", capsize=4, color=f"C{place}"
        )
        for split, curve in splits.items():
            style = ":" if split == "train" else ".-"
            over_time.plot(list(curve), list(curve.values()), style, color=f"C{place}")
    labels = [
        "\n".join(f"{k}={str(v)[-40:]}" for k, v in list(row["setting"].items())[:4])
        for row in rows
    ]
    final.set_yticks(range(len(rows)), labels, fontsize=8, parse_math=False)
    final.set(
        ylim=(len(rows) - 0.5, -0.5), title=f"Test {name.replace('_', ' ')}, with 95% intervals"
    )
    over_time.set(xlabel="step", title="Accuracy: training (dotted) and held out")
    return drawing
