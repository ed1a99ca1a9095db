"""A user's own network, loss terms, augmentation and data, named as module:Name."""

import json
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import pcjax
from pcjax import InputError
from pcjax.config import base_config
from pcjax.tasks.model import load_data
from pcjax.training.loop import fresh_state
from pcjax.training.metrics_log import read_rows
from pcjax.training.recipe import Recipe
from pcjax.training.step import train_step
from pcjax.training.stepper import Stepper

CODE = """
import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import own_parts
from pcjax import datasets, models
from pcjax.config import key


class Net(nn.Module):
    classes: int
    stages: tuple = ((8,), (8, 4))
    dropout: float = 0.1
    per_point: bool = False
    activation: object = own_parts.activation

    @nn.compact
    def __call__(self, batch, training):
        assert training or batch.labels is batch.ids is None
        x = batch.points
        for width in sum(self.stages, ()):
            x = own_parts.activation(nn.BatchNorm(not training)(nn.Dense(width, False)(x)))
        x = nn.Dropout(self.dropout, deterministic=not training)(x if self.per_point else x.max(1))
        self.sow("losses", "pull", (self.param("knob", nn.initializers.zeros, ()) - 1) ** 2)
        self.sow("metrics", "size", x**2)
        matrix = 2 * jnp.tile(jnp.eye(2), (len(x), 1, 1))
        return models.Output(nn.Dense(self.classes)(x), x, feature_transform=matrix)


def pairwise(output, batch, power=1):
    return jnp.mean((output.embedding[:, None] - output.embedding) ** 2) ** power


class Drift:
    def init(self, output):
        return jnp.zeros(output.embedding.shape[-1])

    def __call__(self, output, batch, mean):
        return jnp.mean((output.embedding - mean) ** 2)

    def update(self, output, batch, mean):
        return (mean + output.embedding.mean(0)) / 2


def mix(key, batch):
    return batch._replace(points=batch.points + 0.1 * jax.random.permutation(key, batch.points))


@dataclasses.dataclass(frozen=True)
class Keys(datasets.DataKeys):
    flatness: float = key(0.1, "Of the second class.")


def load(settings: Keys):
    rng, labels = np.random.default_rng(0), np.arange(48) % 2
    clouds = rng.normal(size=(48, 16, 3))
    clouds[labels == 1, :, 2] *= settings.flatness
    train, test = (clouds[:32], labels[:32]), (clouds[32:], labels[32:])
    return datasets.from_arrays("synthetic blobs", "ab", train, test)
"""


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("own.py").write_text(CODE)
    Path("own_parts.py").write_text("import jax\n\nactivation = jax.numpy.tanh\n")
    config = base_config("own:load", "own:Net")
    config.loss.extra = {
        "pairs": {"name": "own:pairwise", "weight": 0.1, "power": 2},
        "drift": {"name": "own:Drift"},
    }
    config.augment.extra = {"mix": {"name": "own:mix"}, "more": {"name": "jitter", "sigma": 0.02}}
    config.train.update(batch_size=8, steps=8, log_every_steps=4)
    config.optimizer.update(name="sgd", schedule="constant", learning_rate=0.05)
    config.eval.every_epochs = 0
    yield config
    for name in ("own", "own_parts"):
        sys.modules.pop(name, None)


def test_one_device_and_four_agree_on_terms_that_need_the_whole_batch(config):
    config.model.dropout = 0.0
    dataset = load_data(config.data, 0)
    recipe = Recipe.of(config, dataset)
    state = fresh_state(recipe, dataset)
    stepper = Stepper(recipe, dataset.train, state, 0)
    whole = jax.tree.map(lambda _: False, state.params)
    expected, report = jax.jit(lambda *x: train_step(recipe, 0, None, whole, *x))(
        state, stepper._batch(0)
    )
    (metrics,) = stepper.advance(1, lambda: False)
    assert metrics == pytest.approx({k: float(v) for k, v in report.metrics.items()}, 1e-4)
    assert metrics["orthogonality"] == 18 and metrics["pull"] == 1 and expected.terms["drift"].any()
    parts = "cross_entropy", "pairs", "drift", "pull", "orthogonality"
    assert metrics["loss"] == pytest.approx(
        np.dot([metrics[k] for k in parts], [1, 0.1, 1, 1, 0.016]), 1e-5
    )
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), stepper.state(), expected
    )


def test_a_run_is_trusted_lengthened_and_guarded(config, run, tmp_path):
    pcjax.train(config, "short")
    with pytest.raises(InputError, match="--trust-code"):
        pcjax.load("short")
    model = pcjax.load("short", trust_code=True)
    assert model.network.stages == ((8,), (8, 4)) and model.variables["params"]["knob"] > 0.5
    assert run("evaluate", "--model=short", "--trust-code")[0] == 0
    assert run("export", "--model=short", "--trust-code", "--output=own.shlo")[0] == 0

    shutil.copytree("short", "received")
    assert "--trust-code" in run("--workdir=received")[2]
    assert run("--workdir=short", "--config.train.steps=16")[0] == 0
    config.train.steps = 16
    assert pcjax.train(config, "long") == json.loads(Path("short/results.json").read_text())
    first, second = (
        [{**row, "clouds_per_second": 0} for row in read_rows(tmp_path / n)]
        for n in ("short", "long")
    )
    assert first == second and {"size", "drift"} < set(first[0])

    Path("own.py").write_text(f"# A comment changes nothing.\n{CODE}")
    assert run("--workdir=long")[0] == 0
    Path("own_parts.py").write_text("import jax\n\nactivation = jax.numpy.sin\n")
    assert "The code in own_parts has changed" in run("--workdir=long")[2]
    assert run("--workdir=long", "--allow-changed-code")[0] == 0


def test_a_segmenter_may_have_a_feature_transform(config):
    config.data.name = "synthetic_rooms"
    with pytest.raises(InputError, match=r"no key data\.flatness"):
        pcjax.train(config, "run")
    config = base_config("synthetic_rooms", "own:Net")
    config.data.update(examples=1, num_points=64, block_size=2.0)
    config.train.update(batch_size=4, steps=1)
    with pytest.raises(InputError, match="has a label per point"):
        pcjax.train(config, "run")
    config.model.per_point = True
    pcjax.train(config, "run")
    assert read_rows(Path("run"))[0]["orthogonality"] == 18


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("model.name", "nowhere:Net", "Cannot import nowhere:Net"),
        ("model.name", "own:mix", "no Flax module"),
        ("data.name", "own:Drift", "must return a Dataset"),
        ("loss.extra", "{'a': {'name': 'own:pairwise', 'powr': 2}}", "keys of the loss term a"),
        ("loss.extra", "{'cross_entropy': {'name': 'own:pairwise'}}", "already has a value named"),
    ],
)
def test_mistakes_get_one_message(config, run, key, value, message):
    status, _, err = run("--config=demo", "--config.data.num_points=16", f"--config.{key}={value}")
    assert status == 2 and message in err
