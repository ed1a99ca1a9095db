"""The pictures of a run. They need no display, and users' names are drawn as plain text."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pcjax.datasets.batch import Source
from pcjax.datasets.scenes.block_source import BlockSource
from pcjax.io.cloud import Cloud
from pcjax.plots.scenes import scene_figure
from pcjax.tasks.model import Model

SAMPLES, SCENES, MAX_FILTERS = 12, 2, 16


def curves(rows: list[dict[str, Any]]) -> Figure:
    """Loss terms and accuracies against the step, from the rows of `metrics.jsonl`."""
    figure = Figure((10, 4), layout="constrained")
    loss_axes, accuracy_axes = figure.subplots(1, 2)

    def draw(axes: Any, key: str, split: str, label: str) -> None:
        points = [(row["step"], row[key]) for row in rows if key in row and row["split"] == split]
        if points:
            axes.plot(*zip(*points, strict=True), ".-", label=label)

    for key in ("loss", "cross_entropy", "center_loss", "orthogonality"):
        draw(loss_axes, key, "train", key.replace("_", " "))
    draw(accuracy_axes, "accuracy", "train", "train")
    for split in ("validation", "test"):
        draw(accuracy_axes, "overall_accuracy", split, split)
        draw(accuracy_axes, "mean_iou", split, f"{split} mIoU")
    loss_axes.set(xlabel="step", yscale="log", title="Loss, and its terms before weighting")
    accuracy_axes.set(xlabel="step", ylim=(0, 1.02), title="Accuracy")
    loss_axes.legend()
    accuracy_axes.legend()
    return figure


def confusion(results: dict[str, Any]) -> Figure:
    """The confusion matrix, with each row as shares of its true class."""
    counts, names = np.array(results["confusion"]), list(results["per_class"])
    side = min(4 + 0.15 * len(names), 30)
    figure = Figure((side + 1, side), layout="constrained")
    axes = figure.subplots()
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    figure.colorbar(axes.imshow(shares, "Blues", vmin=0, vmax=1), shrink=0.7)
    axes.set_xticks(range(len(names)), names, rotation=90, fontsize=8, parse_math=False)
    axes.set_yticks(range(len(names)), names, fontsize=8, parse_math=False)
    title = f"{results['overall_accuracy']:.1%} of {results['count']} correct"
    axes.set(xlabel="predicted", ylabel="true", title=title)
    return figure


def predictions(model: Model, source: Source, description: str) -> Figure:
    """Clouds from as many classes as fit, each with the predicted class; mistakes in red."""
    labels = source.example_labels
    order = np.random.default_rng(0).permutation(len(source))
    firsts = np.sort(np.unique(labels[order], return_index=True)[1])
    chosen = order[np.concatenate([firsts, np.delete(np.arange(len(order)), firsts)])[:SAMPLES]]
    batch, logits = source.batch(chosen), model.forward(source.subset(chosen)).logits
    figure = Figure((10, 7.8), layout="constrained")
    figure.suptitle(f"Predictions on test clouds: {description}", parse_math=False, wrap=True)
    for index, (label, predicted) in enumerate(zip(batch.labels, logits.argmax(1), strict=True)):
        points = (
            batch.points[index] if batch.mask is None else batch.points[index][batch.mask[index]]
        )
        x, y, z = points.T if model.preprocessing.up == "z" else points[:, [2, 0, 1]].T
        axes: Any = figure.add_subplot(3, 4, index + 1, projection="3d")
        axes.scatter(x, y, z, c=z, s=4)
        axes.set(xlim=(-1, 1), ylim=(-1, 1), zlim=(-1, 1))
        axes.set_box_aspect((1, 1, 1), zoom=1.5)
        axes.set_axis_off()
        title, colour = model.classes[predicted], "black"
        if predicted != label:
            title, colour = f"{title} (truly {model.classes[label]})", "tab:red"
        axes.set_title(title, color=colour, parse_math=False)
    return figure


def scenes(model: Model, test: Any, description: str) -> Iterator[Figure]:
    """The first test scenes, or the first test blocks where there are no whole scenes."""
    assert model.codes is not None
    if isinstance(test, BlockSource):
        for file in test.scenes[:SCENES]:
            cloud, title = file.read(), f"{file.name}: {description}"
            yield scene_figure(model, cloud, model.segment(cloud), title, model.preprocessing.up)
        return
    batch, output = next(model.forward.over(test.subset(np.arange(len(test))[:SCENES])))
    for index, logits in enumerate(output.logits):
        cloud = Cloud(batch.points[index], labels=model.codes.decode(batch.labels[index]))
        labels = model.codes.decode(np.asarray(logits).argmax(1))
        yield scene_figure(model, cloud, labels, f"Block {index + 1}: {description}", "z")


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


def save_run_plots(
    folder: Path, rows: list[dict[str, Any]], results: dict[str, Any], model: Model, test: Any
) -> None:
    """Writes the run's PNG files."""
    figures = {"curves": curves(rows), "confusion": confusion(results)}
    description = results["protocol"]["data"]
    if model.codes:
        drawn = enumerate(scenes(model, test, description), 1)
        figures.update({f"scene_{number}": figure for number, figure in drawn})
    else:
        figures["predictions"] = predictions(model, test, description)
    for name, layer in model.weights["params"].items():
        if name.startswith("conv_"):
            figures[f"filters_{name}"] = filters(layer["kernel"], f"Filters of {name}")
    folder.mkdir(exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png", dpi=100)
