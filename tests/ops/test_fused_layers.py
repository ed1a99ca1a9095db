"""The fused pool and the shared layer against their plain forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pcjax import ops
from pcjax.ops.norm import Affine

pytestmark = pytest.mark.usefixtures("sizes")


def plain_unit(x, kernel, gamma, beta, mask, moments=None):
    y = x @ kernel
    where = mask[..., None]
    mean, variance = moments or (y.mean((0, 1), where=where), y.var((0, 1), where=where))
    return jax.nn.relu(gamma * (y - mean) / jnp.sqrt(variance + 1e-3) + beta), (mean, variance)


def plain_pool(x, kernel, gamma, beta, mask, moments=None):
    y, moments = plain_unit(x, kernel, gamma, beta, mask, moments)
    # The gradient of `max` looks for equal values, which XLA may round differently the second time.
    winners = jnp.where(mask[..., None], y, -jnp.inf).argmax(1, keepdims=True)
    return jnp.take_along_axis(y, winners, 1)[:, 0], moments


def fused_unit(*args, **kwargs):
    features, moments = ops.shared_layer(*args, **kwargs)
    return ops.activate(*features), moments


FORMS = {"pool": (ops.fused_pool, plain_pool), "layer": (fused_unit, plain_unit)}


def problem(seed, points, masked, clouds=4):
    rng = np.random.default_rng(seed)
    mask = np.ones((clouds, points), bool)
    if masked:
        mask = rng.random(mask.shape) < 0.6
        mask[0] = False  # One cloud has a single real point.
        mask[np.arange(clouds), rng.integers(points, size=clouds)] = True
    shapes = [(clouds, points, 6), (6,), (6,), (6, 20), (20,), (20,)]
    return [rng.normal(size=shape) for shape in shapes], mask


def assert_forms_agree(form, inputs, mask, moments=None):
    fused, plain = FORMS[form]

    def ours(x, scale, shift, *unit):
        features = ops.Deferred(x, Affine(scale, shift))
        return fused(features, *unit, None if mask.all() else mask, moments=moments)

    def reference(x, scale, shift, *unit):
        return plain(jax.nn.relu(x * scale + shift), *unit, mask, moments)

    def values_and_gradients(function):
        def loss(*inputs):
            y, used = function(*inputs)
            y = y if y.ndim == 2 else jnp.where(mask[..., None], y, 0)
            weights = np.random.default_rng(1).normal(size=y.shape)
            return (y * weights).sum() + jnp.sin(used[0] + 2 * used[1]).sum(), (y, *used)

        return jax.tree.leaves(jax.jit(jax.grad(loss, range(6), has_aux=True))(*inputs))

    with jax.enable_x64():
        pairs = zip(values_and_gradients(ours), values_and_gradients(reference), strict=True)
        for got, expected in pairs:
            np.testing.assert_allclose(got, expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("points", "masked"), [(64, False), (77, True), (5, True), (33, False)])
def test_values_moments_and_gradients_in_float64(form, points, masked):
    inputs, mask = problem(points, points, masked)
    assert (inputs[4] < 0).any()
    assert_forms_agree(form, inputs, mask)


@pytest.mark.parametrize("form", FORMS)
def test_running_moments_replace_those_of_the_batch(form):
    moments = ops.Moments(np.linspace(-1, 1, 20), np.linspace(0.5, 2, 20))
    assert_forms_agree(form, *problem(0, 40, True), moments)


@pytest.mark.parametrize("form", FORMS)
def test_several_clouds_a_turn(form, resize):
    resize(points_per_turn=3 * 40, bits_per_turn=1 << 31)
    assert_forms_agree(form, *problem(3, 40, True, clouds=6))


@pytest.mark.parametrize("form", FORMS)
def test_float32_stays_accurate_with_a_large_mean(form):
    (x, _, _, *unit), mask = problem(2, 200, True)
    inputs = [np.float32(value) for value in (x + 1000, *unit)]
    fused, plain = FORMS[form]
    got, moments = fused(ops.Deferred(inputs[0]), *inputs[1:], mask)
    with jax.enable_x64():
        expected, (_, variance) = plain(*(jnp.float64(value) for value in inputs), mask)
    np.testing.assert_allclose(moments.variance, variance, rtol=2e-4)
    np.testing.assert_allclose(got, expected, atol=2e-3)


def test_duplicates_share_the_gradient_of_one_point():
    x, _, _, *unit = map(np.float32, problem(4, 20, False)[0])

    def gradient(x):
        return jax.grad(lambda x: ops.fused_pool(ops.Deferred(x), *unit)[0].sum())(x)

    doubled = gradient(np.concatenate([x, x], 1))
    np.testing.assert_allclose(doubled[:, :20] + doubled[:, 20:], gradient(x), atol=1e-4)


def test_a_zero_scale_gives_the_shift():
    (x, _, _, kernel, _, beta), mask = problem(5, 20, True)
    pooled, _ = jax.jit(ops.fused_pool)(ops.Deferred(x), kernel, np.zeros(20), beta, mask)
    np.testing.assert_allclose(pooled, np.tile(np.maximum(beta, 0), (4, 1)), atol=1e-6)
