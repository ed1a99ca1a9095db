import dataclasses
import functools

import jax
import numpy as np
import pytest
from helpers import tiny_pointnet, tiny_pointwise, tiny_rooms

import pcjax
from pcjax.datasets.batch import training_batch
from pcjax.datasets.loading import load_dataset
from pcjax.losses.objective import Objective
from pcjax.training import optimizer
from pcjax.training.loop import fresh_state
from pcjax.training.recipe import Recipe, count_steps
from pcjax.training.step import train_step
from pcjax.training.stepper import Stepper


def prepare(config):
    dataset = load_dataset(config.data, config.seed)
    recipe = Recipe.of(config, dataset)
    return recipe, dataset.train, fresh_state(recipe, dataset)


def moved_centers(state, offset):
    return state._replace(terms={"center_loss": state.terms["center_loss"] + offset})


def run_on_one_device(recipe, source, state, steps):
    whole = jax.tree.map(lambda _: False, state.params)
    step = jax.jit(functools.partial(train_step, recipe, 1 << 16, None, whole))
    for number in range(steps):
        state, report = step(
            state, training_batch(source, 0, number, recipe.config.train.batch_size)
        )
    return state, report


def run_on_all_devices(recipe, source, state, steps, capacity=0):
    stepper = Stepper(recipe, source, state, capacity)
    metrics = list(stepper.advance(steps, stop=lambda: False))
    return stepper.state(), metrics, stepper.capacity


@pytest.mark.parametrize("network", ["pointnet", "pointwise", "pointnet_segment"])
def test_one_device_and_four_agree(network):
    # SGD, because Adam would blow up the rounding noise of gradients that are exactly zero.
    pointnet = tiny_pointnet(optimizer__name="sgd", model__transforms=True, loss__center_weight=0.1)
    configs = {"pointnet": pointnet, "pointwise": tiny_pointwise()}
    config = configs.get(network) or tiny_rooms(network)
    if "dtype" in config.model:
        config.model.dtype = "float64"  # In float32, rounding can flip a ReLU or a maximum.
    assert jax.local_device_count() == 4 or jax.default_backend() != "cpu"
    with jax.enable_x64():
        recipe, source, state = prepare(config)
        state = jax.tree.map(lambda x: x.astype(float) if x.dtype.kind == "f" else x, state)
        expected, _ = run_on_one_device(recipe, source, state, 2)
        got, *_ = run_on_all_devices(recipe, source, state, 2)
    assert np.abs(got.terms["center_loss"]).max() > 0.01 and got.step == 2
    for ours, theirs in zip(*map(jax.tree.leaves, (got, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * max(np.abs(theirs).max(), 0.01))


def test_point_losses_are_weighted_means_over_counted_points():
    recipe, source, state = prepare(tiny_rooms())
    weights = np.arange(1.0, 7.0)
    recipe.config.augment.update(rotate=False, jitter=0.0)
    recipe = dataclasses.replace(recipe, objective=Objective(recipe.config.loss, True, weights))
    whole = jax.tree.map(lambda _: False, state.params)
    step = jax.jit(functools.partial(train_step, recipe, 1 << 16, None, whole))
    batch = source.batch(np.arange(8))
    batch.labels[:, ::3] = -1
    output, counted = recipe.network.apply(state.variables, batch), batch.labels >= 0
    labels, embeddings = batch.labels[counted], np.asarray(output.embedding)[counted]
    entropies = -np.asarray(jax.nn.log_softmax(output.logits))[counted][range(len(labels)), labels]
    after, report = step(state, batch)
    metrics = report.metrics
    assert metrics["cross_entropy"] == pytest.approx(
        np.average(entropies, 0, weights[labels]), 1e-4
    )
    assert metrics["center_loss"] == pytest.approx((embeddings**2).sum(1).mean() / 2, 1e-4)
    floor = embeddings[labels == 1]
    np.testing.assert_allclose(
        after.terms["center_loss"][1], 0.3 * floor.sum(0) / (1 + len(floor)), atol=1e-5
    )

    after, report = step(state, batch._replace(labels=np.full_like(batch.labels, -1)))
    assert report.committed and report.metrics["loss"] == 0
    jax.tree.map(np.testing.assert_array_equal, after.params, state.params)


def test_an_overflow_is_redone_as_if_there_had_been_room():
    recipe, source, state = prepare(tiny_pointwise())
    roomy, expected, _ = run_on_all_devices(recipe, source, state, 3)
    tight, metrics, capacity = run_on_all_devices(recipe, source, state, 3, capacity=100)
    assert capacity > 100 and metrics == expected
    jax.tree.map(np.testing.assert_array_equal, tight, roomy)


def test_zero_center_weight_is_plain_cross_entropy():
    recipe, source, state = prepare(tiny_pointnet(loss__center_weight=0.0))
    plain, report = run_on_one_device(recipe, source, state, 2)
    moved, _ = run_on_one_device(recipe, source, moved_centers(state, 9), 2)
    assert report.metrics["loss"] == report.metrics["cross_entropy"]
    jax.tree.map(np.testing.assert_array_equal, plain.params, moved.params)


def test_a_failed_step_changes_nothing_and_halts():
    recipe, source, state = prepare(tiny_pointnet(loss__center_weight=0.0))
    for start in (moved_centers(state, np.inf), state._replace(halted=np.True_)):
        after, report = run_on_one_device(recipe, source, start, 1)
        assert after.halted and not report.committed
        jax.tree.map(
            np.testing.assert_array_equal, after._replace(halted=0), start._replace(halted=0)
        )


def test_the_full_run_follows_pointnets_schedules():
    config = pcjax.load_config("modelnet_pointnet")
    steps = count_steps(config.train, 9840)
    for step in (0, 6240, 6260, 40_000, steps - 1):
        stage = step * 32 // 200_000
        assert optimizer.learning_rate(config.optimizer, step / steps) == pytest.approx(
            1e-3 * 0.7**stage, 1e-5
        )
        assert optimizer.norm_decay(config, step / steps) == pytest.approx(
            min(0.99, 1 - 0.5 ** (stage + 1))
        )


@pytest.mark.parametrize(("name", "update"), [("adamw", -0.2), ("adam", -0.1), ("sgd", -0.3)])
def test_weight_decay_reaches_kernels_only(name, update):
    settings = {"name": name, "learning_rate": 0.1, "weight_decay": 1.0, "schedule": "constant"}
    config = pcjax.load_config("demo", {f"optimizer.{k}": v for k, v in settings.items()})
    rule, params = (
        optimizer.build_optimizer(config.optimizer, 10),
        {"kernel": np.ones((1, 1)), "bias": np.ones(1)},
    )
    gradients = {"kernel": np.full((1, 1), 2.0), "bias": np.zeros(1)}
    updates, _ = rule.update(gradients, rule.init(params), params)
    assert updates["kernel"].item() == pytest.approx(update, 1e-4) and updates["bias"].item() == 0


def test_a_batch_too_small_for_batch_norm_is_refused():
    with pytest.raises(pcjax.InputError, match="too small for batch norm"):
        prepare(tiny_pointnet(train__batch_size=2))
