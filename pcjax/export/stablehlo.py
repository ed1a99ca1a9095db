"""A model as StableHLO, which runs with JAX alone."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from pcjax import models
from pcjax.datasets.batch import Batch, Source
from pcjax.export import contract
from pcjax.geometry.preprocessing import width
from pcjax.io.files import replacing, write_json
from pcjax.ops.search import MAX_PAIRS
from pcjax.tasks.model import Model

PLATFORMS = ("cpu", "cuda")


def details_path(path: Path) -> Path:
    """Of the JSON file beside an export."""
    return Path(f"{path}.json")


def export(model: Model, path: str | Path) -> None:
    """Writes a function from [batch, points, channels] to logits, and its details as PATH.json.

    The channels are xyz, in the unit of training, then the model's fields. A segmenter takes blocks
    with z up, measured from the scene's low corner. The function normalises its input itself. The
    file is kept only if it agrees with the model.
    """
    path, settings, network = Path(path), model.preprocessing, model.network
    most, channels = settings.num_points, contract.channels(model)

    def apply(rows: jax.Array, mask: jax.Array | None = None) -> models.calling.Applied:
        batch = Batch(rows[..., :3], rows[..., 3:], mask, None, None)
        # Any two points may be neighbours, so this capacity cannot overflow.
        within = models.Context(min(most**2, MAX_PAIRS - 1))
        return models.apply(network, model.variables, batch, None, within)

    def trace(shape: str) -> models.calling.Applied:
        rows = jax.export.symbolic_shape(f"{shape}, {3 + width(settings.features)}")
        return jax.eval_shape(apply, jax.ShapeDtypeStruct(rows, "f4"))

    def is_free(shape: str) -> bool:
        try:
            return bool(trace(shape))
        except Exception:  # The network needs this size as a number, as len(x) does.
            return False

    searches = trace(f"1, {most}").pairs is not None
    fixed = getattr(network, "fixed_points", False) or not (searches or is_free("1, points"))

    def logits(rows: jax.Array) -> jax.Array:
        count, rows, mask = rows.shape[1], settings.normalize(rows), None
        if searches and not fixed:
            rows = jnp.pad(rows, ((0, 0), (0, most - count), (0, 0)))
            mask = jnp.arange(most)[None] < count
        found = apply(rows, mask).output.logits
        return found[:, :count] if found.ndim == rows.ndim else found

    def cloud_by_cloud(rows: jax.Array) -> jax.Array:
        return lax.map(lambda cloud: logits(cloud[None])[0], rows)

    points = most if fixed else "points"
    limits = [f"points <= {most}"] if searches and not fixed else []
    shape = jax.export.symbolic_shape(f"batch, {points}, {channels}", constraints=limits)
    function = jax.jit(logits if not searches and is_free(f"batch, {most}") else cloud_by_cloud)
    with jax.default_matmul_precision("highest"):
        exported = jax.export.export(function, platforms=PLATFORMS)(
            jax.ShapeDtypeStruct(shape, "f4")
        )
    with replacing(path) as scratch:
        scratch.write_bytes(exported.serialize())
        reloaded = jax.export.deserialize(bytearray(scratch.read_bytes()))
        _check(model, reloaded, (3, most if fixed else most // 2 + 1, channels))
    write_json(details_path(path), contract.details(model, points, most if searches else None))


def _check(model: Model, exported: jax.export.Exported, shape: tuple[int, int, int]) -> None:
    rows = model.example_rows(shape)
    # Normalised by JAX on both sides: a last-bit difference could move a pair to another cell.
    prepared = np.asarray(jax.jit(model.preprocessing.normalize)(rows))
    with jax.default_matmul_precision("highest"):
        expected = model.forward(Source.of(prepared, np.zeros(len(rows)))).logits
    contract.check_error(model, np.abs(np.asarray(exported.call(rows)) - expected).max(), expected)
