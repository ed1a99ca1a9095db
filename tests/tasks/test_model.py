import dataclasses
import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
from helpers import compilations, tiny_pointwise

import pcjax
from pcjax.datasets import augment, synthetic
from pcjax.datasets.batch import Source
from pcjax.export import stablehlo as export
from pcjax.tasks.model import EvalKeys


@pytest.fixture(scope="module")
def model(scans_run):
    return pcjax.load(scans_run)


@pytest.fixture(scope="module")
def pointwise_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pointwise")
    pcjax.train(tiny_pointwise(), folder)
    return folder


def shape(name, size, points=300):
    return size * synthetic.sample_shape(name, points, np.random.default_rng(5))


def test_new_clouds_are_classified_by_shape_and_real_size(model):
    clouds = [shape("sphere", 1), shape("sphere", 20), pcjax.Cloud(shape("torus", 4) + 5e6)]
    assert [answer.label for answer in model.classify(clouds)] == ["ball", "dome", "ring"]
    assert model.embed(clouds).shape == (3, 16) and model.embed([]).shape == (0, 16)
    assert model.retrieve(shape("torus", 4.2), clouds, count=2)[0][0] == 2


def test_an_answer_depends_on_nothing_but_its_cloud(model, scans):
    path, alone = scans / "ring/2.pcd", model.embed(scans / "ring/2.pcd")
    np.testing.assert_array_equal(model.embed(path), alone)
    in_company = model.embed([shape("box", 1, 10)] * 70 + [path])[-1]
    np.testing.assert_allclose(in_company, alone, atol=1e-5)
    points = pcjax.read(path).points
    y_up = np.column_stack([points[:, 0], points[:, 2], -points[:, 1]])
    np.testing.assert_allclose(model.embed(y_up, up="y"), alone, atol=1e-5)
    with_holes = model.classify(np.insert(points, [0, 50], np.nan, axis=0))
    np.testing.assert_array_equal(with_holes.embedding, alone)
    assert with_holes.non_finite == 2
    dirty = model.classify(np.vstack([points, np.zeros((70, 3)), points[0] + 500]))
    np.testing.assert_array_equal(dirty.embedding, alone)
    assert dirty.strays == 71


def test_the_critical_points_alone_give_the_same_embedding(model):
    seen = model.critical_points(shape("torus", 4, points=50))
    critical = seen.fields["wins"] > 0
    assert len(critical) == 50 and 3 < critical.sum() <= seen.fields["wins"].sum() <= 32
    batch = Source.of(seen.points[None], np.zeros(1)).then(model.preprocessing.normalize).batch([0])

    def embed(mask):
        return jax.jit(model.network.apply)(
            model.variables, batch._replace(mask=mask[None])
        ).embedding

    np.testing.assert_allclose(embed(critical), embed(np.ones(50, bool)), atol=1e-5)
    without_one = critical & (np.arange(50) != seen.fields["wins"].argmax())
    assert np.abs(embed(without_one) - embed(critical)).max() > 1e-3


def test_an_unknown_object_is_far_from_every_centre(model):
    known, unknown = model.classify([shape("sphere", 1), shape("table", 5000)])
    assert unknown.center_distance > 3 * known.center_distance


def test_scores_do_not_depend_on_batch_size_or_devices_and_votes_sum_logits(model):
    rows = np.random.default_rng(0).normal(size=(21, 64, 4)).astype("f4")
    source = Source.of(rows, np.arange(21) % 3)

    @jax.jit
    def on_one_device(angle):
        batch = augment.turn_clouds(
            source.batch(np.arange(21)), angle * np.ones(21), model.preprocessing
        )
        return model.network.apply(model.variables, batch).logits

    for batch_size in (4, 20, None):
        got = model.forward(source, batch_size=batch_size).logits
        np.testing.assert_allclose(got, on_one_device(0.0), atol=1e-4)
    summed = sum(on_one_device(2 * np.pi * vote / 3) for vote in range(3))
    agreeing = dataclasses.replace(source, labels=np.asarray(summed.argmax(1)))
    results = model.test(agreeing, "random", EvalKeys(votes=3))
    assert (results["overall_accuracy"], results["count"]) == (1, 21)
    plain = (on_one_device(0.0).argmax(1) == summed.argmax(1)).mean()
    assert results["without_voting"]["overall_accuracy"] == pytest.approx(plain)


def test_pointwise_inference_regrows_its_capacity(pointwise_run):
    model = pcjax.load(pointwise_run)
    dense = Source.of(np.random.default_rng(0).normal(0, 0.01, (9, 64, 3)), np.zeros(9))
    expected = model.network.apply(model.variables, dense.batch(np.arange(9))).logits
    np.testing.assert_allclose(model.forward(dense).logits, expected, atol=1e-4, equal_nan=False)
    assert (pointwise_run / "plots/filters_conv_0.png").exists()


@pytest.mark.parametrize(
    ("run", "points"),
    [("scans_run", 50), pytest.param("pointwise_run", 64, marks=pytest.mark.slow)],
)
def test_an_export_runs_without_pcjax(run, points, request, tmp_path):
    model = pcjax.load(request.getfixturevalue(run))
    export.export(model, tmp_path / "model.shlo")
    clouds = np.stack([shape(name, 3, points) for name in synthetic.CLASSES[:5]]).astype("f4")
    np.save(tmp_path / "clouds.npy", clouds)
    program = """
import sys; sys.modules["pcjax"] = sys.modules["flax"] = None
import jax, numpy
model = jax.export.deserialize(bytearray(open("model.shlo", "rb").read()))
print(jax.nn.softmax(model.call(numpy.load("clouds.npy"))).tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    classes = json.loads((tmp_path / "model.shlo.json").read_text())["classes"]
    expected = [[p.probabilities[name] for name in classes] for p in model.classify(clouds)]
    np.testing.assert_allclose(json.loads(printed), expected, atol=1e-4)


def test_an_export_that_disagrees_is_not_kept(model, tmp_path):
    wrong = dataclasses.replace(model)
    wrong.__dict__["forward"] = lambda source: (out := model.forward(source))._replace(
        logits=-out.logits
    )
    with pytest.raises(pcjax.InputError, match="logits differ"):
        export.export(wrong, tmp_path / "model.shlo")
    assert not list(tmp_path.iterdir())


def test_clouds_of_many_sizes_share_one_program(model):
    model.classify(shape("box", 1))
    with compilations() as compiled:
        for points in (3, 10, 63, 64, 65, 5000):
            model.classify(shape("box", 1, points))
    assert not compiled


def test_damaged_and_newer_models_are_refused(scans_run, tmp_path):
    folder = shutil.copytree(scans_run / "model", tmp_path / "model")
    card = json.loads((folder / "model.json").read_text())
    for change, message in (({"head_widths": [9]}, "do not fit"), ({"depth": 3}, "cannot be read")):
        changed = {**card, "architecture": {**card["architecture"], **change}}
        (folder / "model.json").write_text(json.dumps(changed))
        with pytest.raises(pcjax.InputError, match=message):
            pcjax.load(folder).classify(shape("box", 1))
    for change in ({"classes": ["a"]}, {"preprocessing": {**card["preprocessing"], "scales": [0]}}):
        (folder / "model.json").write_text(json.dumps({**card, **change}))
        with pytest.raises(pcjax.InputError, match="is damaged"):
            pcjax.load(folder)
    (folder / "model.json").write_text(json.dumps(card))
    arrays = dict(np.load(folder / "weights.npz"))
    for name in ("centers", "params/pool/kernel", "batch_stats/pool/mean"):
        others = {key: value for key, value in arrays.items() if key != name}
        for damaged in ({}, {name: arrays[name] * np.nan}, {name: arrays[name][:2]}):
            np.savez(folder / "weights.npz", **others, **damaged)
            with pytest.raises(pcjax.InputError, match="is damaged"):
                pcjax.load(folder).classify(shape("box", 1))
    (folder / "weights.npz").write_bytes((folder / "weights.npz").read_bytes()[:999])
    with pytest.raises(pcjax.InputError, match="cannot be read"):
        pcjax.load(folder)
    (folder / "model.json").write_text('{"format_version": 99}')
    with pytest.raises(pcjax.InputError, match="needs a newer pcjax"):
        pcjax.load(folder)
