"""The pictures of any run: its curves, its confusion matrix and its filters."""

import numpy as np
from jaxtyping import PyTree
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pcjax.ops.metrics import Scores

MAX_FILTERS, MAX_COUNTED_CLASSES = 16, 60
NO_LOSSES = ("step", "split", "accuracy", "learning_rate", "clouds_per_second")


def curves(rows: list[Scores]) -> Figure:
    """Loss terms and accuracies against the step, from the rows of `metrics.jsonl`."""
    figure = Figure((10, 4), layout="constrained")
    loss_axes, accuracy_axes = figure.subplots(1, 2)

    def draw(axes: Axes, key: str, split: str, label: str) -> None:
        points = [(row["step"], row[key]) for row in rows if key in row and row["split"] == split]
        if points:
            axes.plot(*zip(*points, strict=True), ".-", label=label)

    logged = next((row for row in rows if row["split"] == "train"), {})
    for key in (key for key in logged if key not in NO_LOSSES):
        draw(loss_axes, key, "train", key.replace("_", " "))
    draw(accuracy_axes, "accuracy", "train", "train")
    for split in ("validation", "test"):
        draw(accuracy_axes, "overall_accuracy", split, split)
        draw(accuracy_axes, "mean_iou", split, f"{split} mIoU")
    loss_axes.set(xlabel="step", yscale="log", title="Loss, and its terms before weighting")
    accuracy_axes.set(xlabel="step", ylim=(0, 1.02), title="Accuracy")
    for text in loss_axes.legend().get_texts():
        text.set_parse_math(False)
    accuracy_axes.legend()
    return figure


def confusion(results: Scores) -> Figure:
    """The confusion matrix, shaded by each row's shares, with the counts written in it."""
    counts, names = np.array(results["confusion"]), list(results["per_class"])
    side = min(4 + 0.06 * max(len(str(counts.max())), 3) * len(names), 30)
    figure = Figure((side + 1, side), layout="constrained")
    axes = figure.subplots()
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    figure.colorbar(axes.imshow(shares, "Blues", vmin=0, vmax=1), shrink=0.7)
    for row, column in np.argwhere(counts).tolist() if len(names) <= MAX_COUNTED_CLASSES else ():
        shade = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, counts[row, column], c=shade, size=6, ha="center", va="center")
    axes.set_xticks(range(len(names)), names, rotation=90, fontsize=8, parse_math=False)
    axes.set_yticks(range(len(names)), names, fontsize=8, parse_math=False)
    title = f"{results['overall_accuracy']:.1%} of {results['count']} correct"
    axes.set(xlabel="predicted", ylabel="true", title=title)
    return figure


def filters(kernel: np.ndarray, title: str) -> Figure:
    """Figure 6 of Hua et al.: a row per filter, each cube of weights cut into its z slices.

    `kernel` is [z, y, x, inputs, outputs]. Within a slice, x runs right and y up.
    """
    size, inputs, outputs = kernel.shape[2:]
    shown = kernel[..., :MAX_FILTERS, :MAX_FILTERS]
    # A gap of one cell between slices and rows, and of two between input channels.
    slices = np.pad(shown, ((0, 0), (0, 1), (0, 1), (0, 0), (0, 0)), constant_values=np.nan)
    blocks = slices.transpose(4, 1, 3, 0, 2).reshape(shown.shape[4], size + 1, shown.shape[3], -1)
    blocks = np.pad(blocks[::-1], ((0, 0), (0, 0), (0, 0), (0, 1)), constant_values=np.nan)
    image = blocks.reshape(len(blocks) * (size + 1), -1)
    figure = Figure((2.5 + image.shape[1] / 9, 1.5 + len(image) / 9), layout="constrained")
    axes, limit = figure.subplots(), np.abs(shown).max()
    figure.colorbar(axes.imshow(image, "coolwarm", vmin=-limit, vmax=limit, origin="lower"))
    rows, columns = np.arange(shown.shape[4]), np.arange(shown.shape[3])
    axes.set_yticks(rows * (size + 1) + size // 2, map(str, rows[::-1]))
    axes.set_xticks((columns + 0.5) * blocks.shape[3] - 1.5, map(str, columns))
    axes.set(xlabel=f"input, of {inputs} (slices by rising z)", ylabel=f"filter, of {outputs}")
    axes.set(title=title, frame_on=False)
    return figure


def run_figures(rows: list[Scores], results: Scores, params: PyTree) -> dict[str, Figure]:
    """By file name. A pointwise convolution is known by its kernel's five axes."""
    figures = {"curves": curves(rows), "confusion": confusion(results)}
    for name, layer in params.items():
        if (
            name.startswith("conv_")
            and isinstance(layer, dict)
            and np.ndim(layer.get("kernel", 0)) == 5
        ):
            figures[f"filters_{name}"] = filters(layer["kernel"], f"Filters of {name}")
    return figures
