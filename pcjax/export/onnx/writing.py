"""The whole file: one cloud's program, a loop over the batch, the metadata and the check."""

import importlib.metadata
import json
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
from jax import lax
from onnx import helper, numpy_helper

from pcjax import models
from pcjax.datasets.batch import Batch, Source
from pcjax.errors import InputError
from pcjax.export import contract
from pcjax.export.onnx import converter
from pcjax.export.onnx.graph import Graph
from pcjax.export.onnx.nodes import IR_VERSION, OPSET
from pcjax.export.strays import without_dust, without_strays
from pcjax.geometry.preprocessing import EVEN
from pcjax.io.files import replacing
from pcjax.ops import looping
from pcjax.ops.rows import whole_turns
from pcjax.ops.search import MAX_PAIRS
from pcjax.tasks.model import Model

# ONNX Runtime fuses little and updates nothing in place, so it wants wide steps and few turns.
SIZES = looping.CPU._replace(
    sorting_networks=False,
    queries_per_turn=None,
    points_for_buckets=None,
    points_per_piece=None,
    columns_per_turn=None,
    points_per_lookup=None,
    pairs_per_chunk=1 << 14,
    rows_per_turn=None,
    lanes=1,
)
USUAL_PAIRS_PER_POINT = 256
TILE_TURNS = 16  # Only the turns that hold voxels are run, but each copies a whole table.
MAX_WEIGHT_BYTES = 2_000_000_000  # A protocol buffer holds 2 GiB.
CHECKED_CLOUDS, AGREEING_SHARE = 4, 0.75


def cloud_logits(model: Model, rows: jax.Array) -> jax.Array:
    """Of one cloud [points, channels], in which a row whose xyz is not finite is padding."""
    settings, finite = model.preprocessing, jnp.isfinite(rows)
    mask = finite[:, :3].all(1)
    # In a tile, a feature that is NaN was not measured, and `normalize` gives it the mean.
    rows = jnp.where(mask[:, None] & (finite | bool(settings.proportions)), rows, 0)
    mask = mask if settings.blocks else without_strays(rows[:, :3], mask)
    mask = (without_dust(rows[:, :3], mask) if settings.sampling == EVEN else mask)[None]
    rows = settings.normalize(rows[None], mask)
    batch = Batch(rows[..., :3], rows[..., 3:], mask, None, None)

    def apply(capacity: int) -> models.calling.Applied:
        return models.apply(model.network, model.variables, batch, None, models.Context(capacity))

    # Each turn of the search copies its buffers, so only a crowded cloud gets room for all pairs.
    points = mask.size
    usual, most = points * min(points, USUAL_PAIRS_PER_POINT), min(points**2, MAX_PAIRS - 1)
    first = apply(min(usual, MAX_PAIRS - 1))
    if first.pairs is None or usual >= most or settings.proportions:  # A tile's voxels always fit.
        return first.output.logits[0]
    logits = first.output.logits
    return lax.cond(first.pairs <= usual, lambda: logits, lambda: apply(most).output.logits)[0]


def _padded(graph: Graph, rows: str, most: int, size: int, channels: int) -> str:
    """With NaN up to `size` points. Pad would cut a cloud of over `most` short, but this fails."""

    def filling(count: str, name: str | None = None) -> str:
        sizes = graph.add("Shape", rows, end=1), count, graph.constant([channels])
        nan = numpy_helper.from_array(np.full(1, np.nan, np.float32))
        return graph.add(
            "ConstantOfShape", graph.add("Concat", *sizes, axis=0), value=nan, name=name
        )

    lacking = graph.add("Sub", graph.constant([most]), graph.add("Shape", rows, start=1, end=2))
    parts = [rows, filling(lacking, f"a cloud may have {most} points at most")]
    parts += [filling(graph.constant([size - most]))] * (size > most)
    return graph.add("Concat", *parts, axis=1)


def _graph(model: Model, most: int) -> onnx.GraphProto:
    def floats(*shape: int | str) -> types.SimpleNamespace:
        return types.SimpleNamespace(shape=shape, dtype=np.float32)

    size, sizes, channels = most, SIZES, contract.channels(model)
    if model.preprocessing.proportions:  # With its spare row, each table is then whole turns.
        sizes = SIZES._replace(rows_per_turn=(turn := whole_turns(most // TILE_TURNS + 1)))
        size = -(-(most + 1) // turn) * turn - 1
    cloud, graph = jax.ShapeDtypeStruct((size, channels), np.float32), Graph()
    with looping.using(sizes):
        jaxpr = converter.trace(lambda x: cloud_logits(model, x).astype(np.float32), cloud)
    rows, body = graph.input(floats("batch", "points", channels), "rows"), Graph(graph)
    each = body.finish(converter.convert(body, jaxpr, [body.input(cloud)]), jaxpr.out_avals)
    padded = _padded(graph, rows, most, size, channels)
    logits = graph.add("Scan", padded, body=each, num_scan_inputs=1)
    *per_point, classes = jaxpr.out_avals[0].shape
    if per_point:
        count = graph.add("Shape", rows, start=1, end=2)
        logits = graph.add("Slice", logits, graph.constant([0]), count, graph.constant([1]))
    shape = floats("batch", *["points"] * len(per_point), classes)
    return graph.finish([logits], [shape], ["logits"])


def write(model: Model, path: Path, most: int) -> None:
    """Converts for clouds of up to `most` points, writes and checks."""
    if sum(x.nbytes for x in jax.tree.leaves(model.variables)) > MAX_WEIGHT_BYTES:
        raise InputError("The weights are over 2 GB, ONNX's limit. Export to model.shlo.")
    proto = helper.make_model(
        _graph(model, most),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="pcjax",
        producer_version=importlib.metadata.version("pcjax"),
    )
    details = contract.details(model, "points", most)
    helper.set_model_props(proto, {name: json.dumps(value) for name, value in details.items()})
    with replacing(path) as scratch:
        scratch.write_bytes(proto.SerializeToString())
        session = onnxruntime.InferenceSession(scratch, providers=["CPUExecutionProvider"])
        _check(model, session, min(most, model.preprocessing.num_points))


def _check(model: Model, session: onnxruntime.InferenceSession, most: int) -> None:
    """On full clouds and on padded ones.

    The two runtimes round differently, which now and then moves a point to another cell. So a few
    answers may differ, where a wrong conversion would change nearly all.
    """
    rows = model.example_rows((CHECKED_CLOUDS, most, contract.channels(model)))
    for count in (most, most // 2 + 1):
        (found,) = session.run(None, {"rows": rows[:, :count]})
        rows[:, count:] = 0
        numbers = np.arange(len(rows))
        source = Source(rows, numbers, numbers, np.full(len(rows), count))
        with jax.default_matmul_precision("highest"):
            expected = model.forward(source.then(model.preprocessing.normalize)).logits
        expected = expected[:, :count] if expected.ndim == rows.ndim else expected
        errors = np.abs(found - expected).max(-1)
        contract.check_error(model, np.quantile(errors, AGREEING_SHARE, method="lower"), expected)
