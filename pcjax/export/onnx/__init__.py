"""A model as ONNX, converted from its traced program."""

import importlib.util
from pathlib import Path

from pcjax.errors import InputError
from pcjax.tasks.model import Model

TILE_POINTS, MOST_TILE_POINTS = 250_000, 2_000_000


def export(model: Model, path: str | Path, points: int | None = None) -> None:
    """Writes a function from `rows` [batch, points, channels] to `logits`, with its metadata.

    The input is that of `stablehlo.export`, and a row whose xyz is not finite is padding. A cloud
    may have up to `num_points` points, and a tile up to `points`. The file is kept only if ONNX
    Runtime agrees with the model.
    """
    settings = model.preprocessing
    if points is None:
        points = TILE_POINTS if settings.proportions else settings.num_points
    elif not settings.proportions:
        raise InputError(
            "--points is for a model that takes tiles, such as the U-Net. This one takes up to "
            f"{settings.num_points:,} points, as in training."
        )
    elif not 1 <= points <= MOST_TILE_POINTS:
        raise InputError(f"--points must be from 1 to {MOST_TILE_POINTS:,}, not {points}.")
    for package in ("onnx", "onnxruntime"):
        if importlib.util.find_spec(package) is None:
            raise InputError(
                f'An ONNX export needs {package}. Run pip install ".[onnx]" in pcjax\'s folder, '
                "or pip install onnx onnxruntime."
            )
    from pcjax.export.onnx import writing

    writing.write(model, Path(path), points)
