"""A sheet of objects with their predicted classes."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from matplotlib.figure import Figure

from pcjax.datasets.batch import Batch

SAMPLES = 12


def varied(labels: Int[np.ndarray, " examples"]) -> Int[np.ndarray, " shown"]:
    """The places of a sheet's worth of examples, from as many classes as fit."""
    order = np.random.default_rng(0).permutation(len(labels))
    firsts = np.sort(np.unique(labels[order], return_index=True)[1])
    return order[np.concatenate([firsts, np.delete(np.arange(len(order)), firsts)])[:SAMPLES]]


def worst(
    logits: Float[np.ndarray, "examples classes"], labels: Int[np.ndarray, " examples"]
) -> Int[np.ndarray, " shown"]:
    """The places of a sheet's worth of mistakes, the surest first."""
    margins = logits.max(1) - logits[np.arange(len(labels)), labels]
    return np.argsort(-margins, kind="stable")[: min(SAMPLES, np.count_nonzero(margins))]


def predictions(
    batch: Batch,
    found: Int[np.ndarray, " shown"],
    classes: Sequence[str],
    up: str,
    title: str,
) -> Figure:
    """Each cloud under the class that was found for it. Mistakes are in red."""
    figure = Figure((10, 7.8), layout="constrained")
    figure.suptitle(title, parse_math=False, wrap=True)
    for index, (label, predicted) in enumerate(zip(batch.labels, found, strict=True)):
        points = (
            batch.points[index] if batch.mask is None else batch.points[index][batch.mask[index]]
        )
        x, y, z = points.T if up == "z" else points[:, [2, 0, 1]].T
        axes = figure.add_subplot(3, 4, index + 1, projection="3d")
        axes.scatter(x, y, z, c=z, s=4)
        axes.set(xlim=(-1, 1), ylim=(-1, 1), zlim=(-1, 1))
        axes.set_box_aspect((1, 1, 1), zoom=1.5)
        axes.set_axis_off()
        name, colour = classes[predicted], "black"
        if predicted != label:
            name, colour = f"{name} (truly {classes[label]})", "tab:red"
        axes.set_title(name, color=colour, parse_math=False)
    return figure
