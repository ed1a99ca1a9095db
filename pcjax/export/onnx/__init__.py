"""A model as ONNX, converted from its traced program."""

import importlib.util
from pathlib import Path

from pcjax.errors import InputError
from pcjax.tasks.model import Model


def export(model: Model, path: str | Path) -> None:
    """Writes a function from `rows` [batch, points, channels] to `logits`, with its metadata.

    The input is that of `stablehlo.export`, with up to `num_points` points. A row whose xyz is not
    finite is padding. The file is kept only if ONNX Runtime agrees with the model.
    """
    for package in ("onnx", "onnxruntime"):
        if importlib.util.find_spec(package) is None:
            raise InputError(
                f'An ONNX export needs {package}. Run pip install ".[onnx]" in pcjax\'s folder, '
                "or pip install onnx onnxruntime."
            )
    from pcjax.export.onnx import writing

    writing.write(model, Path(path))
