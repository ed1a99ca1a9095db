"""What every export says about itself, and how closely it must agree with its model."""

import dataclasses
from typing import Any

import numpy as np

from pcjax.errors import InputError
from pcjax.geometry.preprocessing import width
from pcjax.tasks.model import Model


def channels(model: Model) -> int:
    """Of an input row: xyz, then the model's fields."""
    return 3 + width(model.preprocessing.fields)


def details(model: Model, points: int | str, most_points: int | None) -> dict[str, Any]:
    """The classes, the input's layout and the preprocessing, ready for JSON."""
    found: dict[str, Any] = {
        "classes": model.classes,
        **({"codes": model.codes.known} if model.codes else {}),
        "input": {
            "shape": ["batch", points, channels(model)],
            "most_points": most_points,
            "channels": ["xyz", *model.preprocessing.fields],
        },
        "preprocessing": dataclasses.asdict(model.preprocessing),
    }
    if (blocks := model.preprocessing.blocks) and model.preprocessing.proportions:
        lengths = {name: getattr(model.network, name) for name in ("period", "reach", "span")}
        found["tiles"] = {name: length * blocks.unit for name, length in lengths.items()}
        found["tiles"]["voxel"] = blocks.spacing
    return found


def check_error(model: Model, error: float, expected: np.ndarray) -> None:
    """Refuses an export whose logits are so far from the `expected` ones."""
    tolerance = 5e-2 if model.architecture.get("dtype") == "bfloat16" else 2e-3
    if not error <= tolerance * max(np.abs(expected).max(), 1):
        raise InputError(
            f"The export's logits differ from the model's by {error:.2g}. Not written."
        )
