import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pcjax import InputError, ops
from pcjax.datasets.batch import Batch
from pcjax.models import (
    Hybrid,
    HybridSegmenter,
    PointNet,
    PointNetSegmenter,
    PointwiseCNN,
    PointwiseSegmenter,
    Pyramid,
)
from pcjax.models.calling import Context, apply, running
from pcjax.models.hybrid import local_shape
from pcjax.models.layers import Dropout
from pcjax.models.pyramid import farthest_first
from pcjax.ops import looping

SMALL = {"local_widths": (8,), "global_widths": (8, 16), "head_widths": (8, 8)}


def clouds(count=4, points=40, features=0):
    rows = np.random.default_rng(0).uniform(-1, 1, (count, points, 3 + features)).astype("f4")
    return Batch(
        rows[..., :3], rows[..., 3:], None, np.zeros(count, "i4"), np.arange(count, dtype="i4")
    )


def variable_shapes(network, batch):
    with running(Context(capacity=0)):
        return jax.eval_shape(lambda b: network.init(jax.random.key(0), b), batch)


def logits_of(network, variables, batch):
    return apply(network, variables, batch, None, Context(6400)).output.logits


def random_variables(network, batch):
    shapes = variable_shapes(network, batch)
    rng = np.random.default_rng(1)

    def draw(path, leaf):
        values = rng.normal(size=leaf.shape) / np.prod(leaf.shape[:-1]) ** 0.5
        return np.float32(np.abs(values) + 0.5 if path[-1].key == "variance" else values)

    return jax.tree.map_with_path(draw, shapes)


def count_parameters(network, points, features=0):
    shapes = variable_shapes(network, clouds(1, points, features))
    units = sum(leaf.size for leaf in jax.tree.leaves(shapes.get("batch_stats"))) // 2
    return sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])), units


def test_parameter_counts_are_the_papers():
    # The originals have one more bias for each batch-norm channel, which the norm cancels.
    assert count_parameters(PointNet(40), 32) == (3_480_049 - 6080, 6080)
    assert sum(count_parameters(PointNet(40, local_widths=(64,) * 3), 32)) == 3_480_049 + 4288
    assert sum(count_parameters(PointNet(40, transforms=False), 32)) == 819_624
    assert count_parameters(PointwiseCNN(40), 2048) == (37_777_058, 0)
    assert count_parameters(PointwiseSegmenter(13), 32, 6) == (21_384, 0)
    assert count_parameters(PointwiseSegmenter(41), 32, 9) == (49_329, 0)
    assert sum(count_parameters(PointNetSegmenter(13), 32, 6)) == 1_174_669


def plain_pointnet(variables, x, training):
    """The network as the paper draws it, and its new running statistics at a decay of 0.75."""

    def unit(params, stats, x):
        y, axes = x @ params["kernel"], tuple(range(x.ndim - 1))
        mean, variance = (
            (y.mean(axes), y.var(axes)) if training else (stats["mean"], stats["variance"])
        )
        stats["mean"] = 0.75 * stats["mean"] + 0.25 * mean
        stats["variance"] = 0.75 * stats["variance"] + 0.25 * variance
        return np.maximum(
            params["scale"] * (y - mean) / (variance + 1e-3) ** 0.5 + params["shift"], 0
        )

    def units(params, stats, x, names):
        for name in names.split():
            x = unit(params[name], stats[name], x)
            x = x.max(1) if name == "pool" else x
        return x

    def align(name, x):
        y = units(params[name], stats[name], x, "point_0 point_1 pool head_0 head_1")
        matrix = y @ params[name]["matrix"]["kernel"] + params[name]["matrix"]["bias"]
        return x @ (matrix.reshape(len(x), x.shape[2], -1) + np.eye(x.shape[2]))

    params, stats = jax.tree.map(np.float64, (variables["params"], variables["batch_stats"]))
    x = align("feature_tnet", units(params, stats, align("input_tnet", x), "local_0"))
    x = units(params, stats, x, "global_0 pool head_0 head_1")
    return x @ params["classifier"]["kernel"] + params["classifier"]["bias"], stats


@pytest.mark.parametrize("training", [False, True])
def test_pointnet_is_the_plain_network_whatever_the_padding(training):
    network, real = PointNet(5, dropout=0, **SMALL), clouds(8)
    variables = random_variables(network, real)
    padded = np.concatenate([np.full((8, 9, 3), np.nan, "f4"), real.points[:, ::-1]], 1)
    batch = real._replace(points=padded, features=padded[..., :0], mask=np.isfinite(padded[..., 0]))
    key, within = jax.random.key(0) if training else None, Context(norm_decay=0.75)
    output, changed, *_ = jax.jit(lambda v: apply(network, v, batch, key, within))(variables)
    logits, stats = plain_pointnet(variables, real.points, training)
    np.testing.assert_allclose(output.logits, logits, atol=2e-3)
    if training:
        for got, expected in zip(*map(jax.tree.leaves, (changed, stats)), strict=True):
            np.testing.assert_allclose(got, expected, rtol=2e-3, atol=1e-4)


def test_bfloat16_is_close_and_keeps_float32_gradients():
    batch, key = clouds(8), jax.random.key(0)
    variables = random_variables(PointNet(5, transforms=False, **SMALL), batch)

    def run(dtype):
        network = PointNet(5, transforms=False, dtype=dtype, **SMALL)

        def loss(variables):
            return (apply(network, variables, batch, key).output.logits ** 2).mean()

        return jax.jit(jax.value_and_grad(loss))(variables)

    (exact, _), (rounded, gradients) = run("float32"), run("bfloat16")
    assert exact != rounded and abs(rounded / exact - 1) < 0.05
    assert all(x.dtype == "f4" and np.isfinite(x).all() for x in jax.tree.leaves(gradients))


@pytest.mark.parametrize(
    "settings",
    [
        {"layers": 2, "activate_logits": False},
        {"layers": 3, "dilations": (1, 2), "residual": True, "order": "morton", "inputs": "ones"},
        {"layers": 2, "cell_sizes": (0.4, 0.6), "widths": (4, 6), "concatenate": False},
        {"layers": 1, "k": 6, "activation": "relu"},
    ],
)
def test_pointwise_network_is_its_layers_in_any_point_order(settings):
    network, batch = (
        PointwiseCNN(5, **{"cell_sizes": (0.4,), "head_width": 8, **settings}),
        clouds(),
    )
    params = random_variables(network, batch)["params"]
    activation = getattr(jax.nn, network.activation)
    order = getattr(ops, f"{network.order}_order")(batch.points)
    points = np.take_along_axis(batch.points, np.asarray(order)[..., None], 1)
    x, outputs = points if network.inputs == "xyz" else np.ones_like(points), []
    for layer in range(network.layers):
        size = None if network.k else (network.cell_sizes * 4)[layer]
        cells = ops.neighbor_cells(
            points, size, (network.dilations * 4)[layer], k=network.k or None
        )
        y = activation(ops.pointwise_conv(x, params[f"conv_{layer}"]["kernel"], cells))
        x = (x + y) / 2**0.5 if network.residual and layer else y
        outputs.append(x)
    flat = (np.concatenate(outputs, -1) if network.concatenate else x).reshape(4, -1)
    hidden = activation(flat @ params["head"]["split_kernel"] + params["head"]["bias"])
    logits = hidden @ params["classifier"]["kernel"] + params["classifier"]["bias"]
    expected = jax.nn.selu(logits) if network.activate_logits else logits

    run = jax.jit(lambda batch: logits_of(network, {"params": params}, batch))
    np.testing.assert_allclose(
        run(batch._replace(points=batch.points[:, ::-1])), expected, atol=1e-4
    )


def test_pointwise_network_fills_padding_with_real_points():
    network, batch = PointwiseCNN(5, layers=1, cell_sizes=(0.4,), head_width=8), clouds()
    run = jax.jit(lambda b: logits_of(network, random_variables(network, batch), b))
    mask = np.tile(np.arange(40) >= 20, (4, 1))
    padded = batch._replace(points=np.where(mask[..., None], batch.points, np.nan), mask=mask)
    twice = batch._replace(points=np.tile(batch.points[:, 20:], (1, 2, 1)), mask=mask | True)
    np.testing.assert_allclose(run(padded), run(twice), atol=1e-6, equal_nan=False)


def plain_unit(params, x):
    y, axes = x @ params["kernel"], tuple(range(x.ndim - 1))
    normed = (y - y.mean(axes)) / (y.var(axes) + 1e-3) ** 0.5
    return jax.nn.relu(params["scale"] * normed + params["shift"])


def test_pointnet_segmenter_has_the_plain_networks_values_and_gradients(monkeypatch):
    monkeypatch.setattr(looping, "sizes", lambda: looping.CPU._replace(points_per_piece=10))
    network, batch = (
        PointNetSegmenter(5, (12, 6), 0, local_widths=(8, 16), context_widths=(8,)),
        clouds(features=2),
    )
    mode = True

    def plain(params):
        x = jnp.concatenate([batch.points, batch.features], -1, dtype=float)
        x = plain_unit(params["pool"], plain_unit(params["local_0"], x))
        pooled = jnp.take_along_axis(x, x.argmax(1)[:, None], 1)[:, 0]
        context = jnp.repeat(plain_unit(params["context_0"], pooled)[:, None], 40, 1)
        x = plain_unit(params["head_0"], jnp.concatenate([x, context], -1))
        x = plain_unit(params["head_1"], x)
        return jnp.sin(x @ params["classifier"]["kernel"] + params["classifier"]["bias"]).sum()

    def fused(params):
        padded = (np.pad(x, ((0, 0), (0, 20), (0, 0)), constant_values=np.nan) for x in batch[:2])
        mask = np.tile(np.arange(60) < 40, (4, 1))
        inputs = Batch(*(x.astype(float) for x in padded), mask, *batch[3:])
        wide = network.clone(dtype="float64")
        output, _ = wide.apply({**variables, "params": params}, inputs, mode, mutable=True)
        return jnp.sin(output.logits[:, :40]).sum()

    variables = jax.tree.map(np.float64, random_variables(network, batch))
    with jax.enable_x64():
        got, expected = (
            jax.jit(jax.value_and_grad(f))(variables["params"]) for f in (fused, plain)
        )
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-9), got, expected)


def test_pointwise_segmenter_ends_in_a_convolution_of_all_layers():
    network, batch = PointwiseSegmenter(5, layers=2, cell_sizes=(0.4,)), clouds(features=2)
    params = random_variables(network, batch)["params"]
    near, far = ops.neighbor_cells(batch.points, 0.4, (1, 2))

    def layer(name, x, cells):
        kernel = params[name]["kernel"]
        means, _ = ops.cell_means(x, cells)
        return jax.nn.selu(np.einsum("bikc,kco->bio", means, kernel.reshape(27, *kernel.shape[3:])))

    first = layer("conv_0", np.concatenate(batch[:2], -1), near)
    both = np.concatenate([first, layer("conv_1", first, far)], -1)
    got = jax.jit(lambda: logits_of(network, {"params": params}, batch))()
    np.testing.assert_allclose(got, layer("classifier", both, near), atol=1e-4)


def test_local_shape_is_each_cells_mean_offset_and_occupancy():
    points = np.array([[[0, 0, 0], [0.02, 0, 0], [0.1, 0, 0], [0.12, 0.02, 0]]], "f4")
    cells = ops.neighbor_cells(points, 0.1)
    plain, fine = (
        local_shape(jnp.asarray(points), cells, 0.1, n)[0, 0] for n in (None, np.array([4]))
    )
    expected = np.zeros((27, 4))
    expected[13:15] = (0.1, 0, 0, 1), (1.1, 0.1, 0, 1)
    np.testing.assert_allclose(plain.reshape(27, 4), expected, atol=1e-6)
    expected[14, 0] -= 1  # from that cell's centre
    np.testing.assert_allclose(fine[:108].reshape(27, 4), expected**0.5, atol=0.005)
    np.testing.assert_allclose(fine[108:], expected[:, 3] * (2 / 4 * 256) ** 0.5, atol=1e-5)


@pytest.mark.parametrize("kind", [Hybrid, HybridSegmenter])
def test_hybrid_depends_on_neither_point_order_nor_padding(kind):
    widths = {"width": 8, "block_channels": 4, "global_widths": (8, 16), "head_widths": (8,)}
    network, batch = kind(5, cell_size=0.4, block_dilations=(2,), **widths), clouds(features=1)
    variables = random_variables(network, batch)
    run = jax.jit(lambda batch: logits_of(network, variables, batch))
    padding = {"pad_width": ((0, 0), (0, 9), (0, 0)), "constant_values": np.nan}
    points, features = (np.pad(x[:, ::-1], **padding) for x in batch[:2])
    got = run(batch._replace(points=points, features=features, mask=np.isfinite(points[..., 0])))
    expected = run(batch)
    assert expected.std(0).min() > 1e-4
    np.testing.assert_allclose(got if kind is Hybrid else got[:, 39::-1], expected, atol=1e-4)


PYRAMID = {"cell_sizes": (0.4, 0.8), "widths": (8, 8), "pool_width": 16, "head_widths": (8,)}


def test_farthest_points_come_first_from_the_outermost_and_no_point_is_lost():
    points, mask = clouds(2).points, np.arange(40) >= np.array([[3], [34]])
    orders = np.asarray(jax.jit(farthest_first, static_argnums=1)(points, 10, mask))
    for cloud, real, order in zip(points, mask, orders, strict=True):
        chosen = [np.where(real, np.linalg.norm(cloud, axis=1), -1).argmax()]
        while len(chosen) < min(10, real.sum()):
            gaps = np.linalg.norm(cloud[:, None] - cloud[None, chosen], axis=2).min(1)
            chosen.append(np.where(real, gaps, -1).argmax())
        assert list(order[: len(chosen)]) == chosen and sorted(order) == list(range(40))


@pytest.mark.parametrize(("centres", "turns"), [((45, 8), False), ((16, 4), True)])
def test_the_pyramid_depends_on_neither_order_nor_padding_nor_a_quarter_turn(centres, turns):
    network = Pyramid(5, centres=centres, block_channels=4, quarter_turns=turns, **PYRAMID)
    batch = clouds(features=not turns)
    variables = random_variables(network, batch)
    run = jax.jit(lambda batch: logits_of(network, variables, batch))
    moved = batch.points[..., [1, 0, 2]] * np.float32([-1, 1, 1]) if turns else batch.points
    padding = {"pad_width": ((0, 0), (9, 0), (0, 0)), "constant_values": np.nan}
    points, features = (np.pad(x[:, ::-1], **padding) for x in (moved, batch.features))
    got = run(batch._replace(points=points, features=features, mask=np.isfinite(points[..., 0])))
    expected = run(batch)
    assert expected.std(0).min() > 1e-4
    np.testing.assert_allclose(got, expected, atol=1e-4)
    with pytest.raises(InputError, match="each level"):
        variable_shapes(Pyramid(5, centres=(8,), **PYRAMID), batch)


def test_room_for_every_pair_of_a_cloud_is_enough_for_its_four_turns():
    network = Pyramid(5, centres=(40, 40), quarter_turns=True, **PYRAMID)
    batch = clouds(1)._replace(points=0.01 * clouds(1).points)
    variables = random_variables(network, batch)
    found = jax.jit(lambda: apply(network, variables, batch, None, Context(40**2)))()
    assert found.pairs == 40**2 and np.isfinite(found.output.logits).all()


def test_dropout_drops_at_its_rate_apart_for_each_cloud_and_layer():
    class Twice(nn.Module):
        @nn.compact
        def __call__(self, x):
            return jnp.concatenate([Dropout(0.3)(x, True) for _ in range(2)])

    rows = np.array(Twice().apply({}, jnp.ones((2, 20_000)), rngs={"dropout": jax.random.key(0)}))
    np.testing.assert_allclose(np.unique(rows), [0, 1 / 0.7], rtol=1e-6)
    np.testing.assert_allclose((rows == 0).mean(1), 0.3, atol=0.01)
    np.testing.assert_allclose(np.corrcoef(rows), np.eye(4), atol=0.03)


def test_alpha_dropout_has_the_papers_constants():
    rngs = {"dropout": jax.random.key(0)}
    values = np.unique(Dropout(0.5, selu=True).apply({}, jnp.ones((2, 99)), True, rngs=rngs))
    np.testing.assert_allclose(values, [-0.779194, 0.886405 + 0.779194], atol=1e-5)
