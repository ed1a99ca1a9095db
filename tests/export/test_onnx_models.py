"""Whole models in ONNX Runtime. `export` itself compares the logits on full and padded clouds."""

import dataclasses
import json
import re
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

import pcjax
from pcjax import models
from pcjax.datasets import synthetic
from pcjax.datasets.batch import Batch, Source
from pcjax.datasets.scenes.codes import LabelCodes
from pcjax.datasets.scenes.synthetic import sample_room
from pcjax.export import onnx
from pcjax.export.onnx import writing
from pcjax.export.strays import without_strays
from pcjax.geometry import surroundings
from pcjax.geometry.preprocessing import Blocks, Preprocessing, Proportions, width
from pcjax.geometry.strays import find_strays
from pcjax.tasks.model import task_named

PAGE = Path(__file__).parents[2] / "docs/model-format.md"
OBJECTS = Preprocessing(48, "y", ("intensity", "size"), (1.0, 0.0), (2.0, 1.0))
ROOMS = Preprocessing(48, "z", ("colors",), blocks=Blocks(1.0, 0.03, ground="block"))
NARROW = {"head_widths": (8,)}


def untrained(settings, **architecture):
    """With random weights in every layer, those that start at zero too."""
    network, rng = models.build_network(architecture, 3), np.random.default_rng(0)
    rows = np.zeros((1, settings.num_points, 3 + width(settings.features)), "f4")
    labels = np.zeros(rows.shape[: 2 if settings.blocks else 1], "i4")
    batch = Batch(rows[..., :3], rows[..., 3:], None, labels, labels.ravel()[:1])
    _, shapes = jax.eval_shape(
        lambda batch: models.calling.initialize(network, batch, jax.random.key(0)), batch
    )

    def fill(x):
        spread = np.prod(x.shape[:-1]) ** -0.5
        values = rng.normal(0, spread, x.shape) if x.ndim > 1 else rng.uniform(0.5, 1, x.shape)
        return values.astype("f4")

    task = task_named("segmentation" if settings.blocks else "classification")
    codes = LabelCodes((2, 5, 6), ()) if settings.blocks else None
    return task(architecture, ("a", "b", "c"), settings, jax.tree.map(fill, shapes), codes)


def exported(model, folder, *points):
    onnx.export(model, folder / "model.onnx", *points)
    return onnxruntime.InferenceSession(folder / "model.onnx")


def run_example(number, folder, before, after):
    """The page's example, in a process that can import only NumPy and ONNX Runtime."""
    examples = re.findall(r"```py\n(.*?)```", PAGE.read_text("utf-8").split("## ONNX")[1], re.S)
    start = "import sys, numpy; sys.modules.update(dict.fromkeys(['pcjax', 'jax', 'onnx']))"
    program = "\n".join([start, before, examples[number], f"print({after})"])
    return json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=folder))


def test_the_bundled_model_runs_with_onnx_runtime_alone(run, tmp_path):
    status, out, err = run("export", "--model=modelnet40", f"--output={tmp_path}/model.onnx")
    assert status == 0 and "metadata" in out, err
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    rng = np.random.default_rng(0)
    clouds = np.stack([30 * synthetic.sample_shape(n, 700, rng) + 9 for n in synthetic.CLASSES[:5]])
    clouds[0, :3] = 500
    np.save(tmp_path / "clouds.npy", clouds)
    printed = run_example(0, tmp_path, "clouds = numpy.load('clouds.npy')", "json.dumps(labels)")
    assert printed == [answer.label for answer in pcjax.load("modelnet40").classify(clouds)]


@pytest.mark.parametrize(
    ("settings", "architecture"),
    [
        (OBJECTS, {"name": "pointnet", "dtype": "bfloat16", "global_widths": (8, 8), **NARROW}),
        (OBJECTS, {"name": "pointwise", "layers": 1, "k": 6, "order": "morton", "head_width": 8}),
        (ROOMS, {"name": "pointnet_segment", "local_widths": (8, 8), **NARROW}),
    ],
    ids=["pointnet", "pointwise", "pointnet_segment"],
)
def test_a_row_of_nan_is_padding_and_too_many_rows_are_refused(settings, architecture, tmp_path):
    session = exported(untrained(settings, **architecture), tmp_path)
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata["classes"] == ["a", "b", "c"] and metadata["input"]["most_points"] == 48
    assert metadata["preprocessing"]["up"] == settings.up
    assert metadata.get("codes") == ([2, 5, 6] if settings.blocks else None)
    rows = np.random.default_rng(0).random((2, 49, metadata["input"]["shape"][2]), "f4")
    with pytest.raises(Exception, match="a cloud may have 48 points at most"):
        session.run(None, {"rows": rows})
    (alone,) = session.run(["logits"], {"rows": rows[1:, 5:30]})
    rows[1, :5, 0] = np.nan
    both = session.run(["logits"], {"rows": rows[:, :30]})[0]
    np.testing.assert_allclose(both[1, 5:] if settings.blocks else both[1], alone[0], atol=0.02)


def test_a_crowded_block_gets_room_for_all_its_pairs(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "USUAL_PAIRS_PER_POINT", 24)
    monkeypatch.setattr(writing, "SIZES", writing.SIZES._replace(pairs_per_chunk=512))
    model = untrained(ROOMS, name="pointwise_segment", layers=1)
    rows = 0.1 * np.random.default_rng(0).random((4, 48, 6), "f4")
    source = Source(rows, np.zeros(4), np.arange(4), np.full(4, 48)).then(ROOMS.normalize)
    (found,) = exported(model, tmp_path).run(None, {"rows": rows})
    np.testing.assert_allclose(found, model.forward(source).logits, atol=1e-4, equal_nan=False)


@pytest.mark.slow
def test_the_unet_labels_a_room_as_the_page_says(tmp_path, monkeypatch):
    blocks, proportions = Blocks(4.0, 0.1, 2.0, "floors"), Proportions(1.0, 0.1, 2.5, 2.5)
    settings = dataclasses.replace(
        ROOMS, features=("height", "colors"), blocks=blocks, proportions=proportions
    )
    model = untrained(settings, name="unet_segment", widths=(4, 4, 4, 4), head_width=8)
    exported(model, tmp_path, 1500)
    room = sample_room(0, density=10)
    xyz, colors = room.points + np.array([500_000, 4_800_000, 100]), room.field("colors").copy()
    colors[::5] = np.nan
    np.savez(tmp_path / "room.npz", xyz=xyz, colors=colors, floor=100)
    load = "globals().update(numpy.load('room.npz'))"
    labels = run_example(1, tmp_path, load, "labels.tolist()")
    # The example knows its floor, which pcjax would estimate.
    monkeypatch.setattr(surroundings.floors, "heights", lambda at, _: at[2] - at[2].min() + lowest)
    monkeypatch.setattr("pcjax.tasks.segmentation.tiles.SIZES", (2048,))
    lowest = room.points[:, 2].min() / blocks.spacing
    expected = model.segment(pcjax.Cloud(xyz, {"colors": colors}), checked=False)
    assert np.mean(labels == expected) > 0.99 and np.bincount(expected).max() < 0.9 * len(xyz)
    with pytest.raises(pcjax.InputError, match="--points must be"):
        onnx.export(model, tmp_path / "model.onnx", 0)


def test_an_export_finds_the_same_strays():
    rng, find, seen = np.random.default_rng(0), jax.jit(without_strays), 0
    for _ in range(300):
        count = rng.choice([1, 7, 8, 40, 199, 200])
        points = rng.normal(size=(200, 3)).astype("f4")
        points[: rng.choice([0, 1, 3, 12])] *= rng.choice([3, 30])
        points[rng.choice(200, rng.choice([0, 2, 15, 200]), False)] = rng.choice([0, 0.5])
        real = rng.permutation(200) < count
        strays, kept = find_strays(points[real].astype("f8")), np.array(find(points, real))
        assert (kept[real] == ~strays).all() and not kept[~real].any()
        seen += strays.any()
    assert seen > 50


class Own(nn.Module):
    classes: int
    activation: str = "gelu"

    @nn.compact
    def __call__(self, batch, training):
        x = nn.BatchNorm(not training)(nn.Conv(8, (1,))(batch.points))
        x = nn.LayerNorm()(nn.MultiHeadAttention(2)(x))
        x = nn.gelu(x) if self.activation == "gelu" else getattr(jax.lax, self.activation)(x)
        x = nn.Dropout(0.5, deterministic=not training)(jnp.max(x, 1))
        return models.Output(nn.Dense(self.classes)(x), x)


def test_a_users_network_and_every_refusal(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "own", sys.modules[__name__])
    model, path = untrained(OBJECTS, name="own:Own"), tmp_path / "model.onnx"
    onnx.export(model, path)
    path.unlink()
    with pytest.raises(pcjax.InputError, match="no rule for JAX's digamma"):
        onnx.export(untrained(OBJECTS, name="own:Own", activation="digamma"), path)
    model.weights["params"]["Dense_0"]["bias"] = np.float32([9, 0, 0])  # `forward` has the old one.
    with pytest.raises(pcjax.InputError, match="logits differ"):
        onnx.export(model, path)
    for output, hint in ((path, "takes tiles"), (tmp_path / "model.shlo", "is for ONNX")):
        assert hint in run("export", "--model=modelnet40", f"--output={output}", "--points=9")[2]
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    status, _, err = run("export", "--model=modelnet40", f"--output={path}")
    assert status == 2 and 'pip install ".[onnx]"' in err
    assert not list(tmp_path.iterdir())
