"""A model as StableHLO, which runs with JAX alone."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from pcjax.datasets.batch import Batch, Source
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import width
from pcjax.io.files import replacing, write_json
from pcjax.tasks.model import Model

PLATFORMS = ("cpu", "cuda")


def export(model: Model, path: str | Path) -> None:
    """Writes a function from [batch, points, channels] to logits, and its details as PATH.json.

    The channels are xyz, in the unit of training, then the model's fields. A segmenter takes blocks
    with z up, measured from the scene's low corner. The function normalises its input itself. The
    file is kept only if it agrees with the model.
    """
    path, settings, network = Path(path), model.preprocessing, model.network
    name, most = model.architecture["name"], settings.num_points
    fixed = name == "pointwise"  # A head that reads the points in order fixes their number.
    searches = not name.startswith("pointnet")

    def logits(rows: jax.Array) -> jax.Array:
        count, rows, mask = rows.shape[1], settings.normalize(rows), None
        if searches and not fixed:
            rows = jnp.pad(rows, ((0, 0), (0, most - count), (0, 0)))
            mask = jnp.arange(most)[None] < count
        unused = jnp.zeros(rows.shape[0], jnp.int32)
        batch = Batch(rows[..., :3], rows[..., 3:], mask, unused, unused)
        # Any two points may be neighbours, so this capacity cannot overflow.
        output: Any = network.apply(model.variables, batch, capacity=most**2)
        return output.logits[:, :count] if model.codes else output.logits

    def cloud_by_cloud(rows: jax.Array) -> jax.Array:
        return lax.map(lambda cloud: logits(cloud[None])[0], rows)

    channels, points = 3 + width(settings.fields), most if fixed else "points"
    limits = [f"points <= {most}"] if searches and not fixed else []
    shape = jax.export.symbolic_shape(f"batch, {points}, {channels}", constraints=limits)
    function = jax.jit(cloud_by_cloud if searches else logits)
    with jax.default_matmul_precision("highest"):
        exported = jax.export.export(function, platforms=PLATFORMS)(
            jax.ShapeDtypeStruct(shape, "f4")
        )
    with replacing(path) as scratch:
        scratch.write_bytes(exported.serialize())
        reloaded = jax.export.deserialize(bytearray(scratch.read_bytes()))
        _check(model, reloaded, (3, most if fixed else most // 2 + 1, channels))
    details = {
        "classes": model.classes,
        **({"codes": model.codes.known} if model.codes else {}),
        "input": {
            "shape": ["batch", points, channels],
            "most_points": most if searches else None,
            "channels": ["xyz", *settings.fields],
        },
        "preprocessing": dataclasses.asdict(settings),
    }
    write_json(path.with_name(f"{path.name}.json"), details)


def _check(model: Model, exported: Any, shape: tuple[int, int, int]) -> None:
    rows = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
    rows[..., :3] *= model.preprocessing.blocks.size / 2 if model.preprocessing.blocks else 1
    # Normalised by JAX on both sides: a last-bit difference could move a pair to another cell.
    prepared = np.asarray(jax.jit(model.preprocessing.normalize)(rows))
    with jax.default_matmul_precision("highest"):
        expected = model.forward(Source.of(prepared, np.zeros(len(rows)))).logits
    error = np.abs(np.asarray(exported.call(rows)) - expected).max()
    tolerance = 5e-2 if model.architecture.get("dtype") == "bfloat16" else 2e-3
    if not error <= tolerance * max(np.abs(expected).max(), 1):
        raise InputError(
            f"The export's logits differ from the model's by {error:.2g}. Not written."
        )
