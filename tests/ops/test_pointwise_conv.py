"""Neighbour cells and pointwise convolution against all-pairs references."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pcjax import InputError, ops

pytestmark = pytest.mark.usefixtures("sizes")


def membership(points, sizes, dilation, kernel=3, mask=None):
    """[batch, point, cell, other]: whether `other` is in that cell, in the points' own dtype."""
    sizes = np.broadcast_to(np.asarray(sizes, points.dtype), points.shape[:2])[..., None, None]
    centres = (np.arange(kernel) - kernel // 2).astype(points.dtype) * dilation
    low, high = ((points[..., None] + (centres + side) * sizes)[..., None] for side in (-0.5, 0.5))
    others = points.transpose(0, 2, 1)[:, None, :, None]
    x, y, z = np.moveaxis((low <= others) & (others < high), 2, 0)
    inside = z[:, :, :, None, None] & y[:, :, None, :, None] & x[:, :, None, None]
    inside = inside.reshape(*points.shape[:2], kernel**3, -1)
    return inside if mask is None else inside & mask[:, :, None, None] & mask[:, None, None]


def assert_matches(cells, inside, inputs=3, outputs=5):
    """Counts, means, outputs and all gradients, against sums over the membership table."""
    rng, size = np.random.default_rng(0), cells.kernel_size
    x = rng.normal(size=(len(inside), inside.shape[3], inputs)).astype("f4")
    weights = rng.normal(size=(size, size, size, inputs, outputs)).astype("f4")
    flat = weights.reshape(-1, inputs, outputs)
    average = inside / np.maximum(inside.sum(-1, keepdims=True), 1)
    means = np.einsum("bikj,bjc->bikc", average, x)
    close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)

    y, pull = jax.vjp(lambda x, w: ops.pointwise_conv(x, w, cells), x, weights)
    d_y = rng.normal(size=y.shape).astype("f4")
    d_means, (d_x, d_weights) = np.einsum("bio,kco->bikc", d_y, flat), pull(d_y)
    np.testing.assert_array_equal(cells.counts, inside.sum(-1))
    close(y, np.einsum("bikc,kco->bio", means, flat))
    close(d_x, np.einsum("bikj,bikc->bjc", average, d_means))
    close(d_weights.reshape(flat.shape), np.einsum("bikc,bio->kco", means, d_y))
    got, pull = jax.vjp(lambda x: ops.cell_means(x, cells)[0], x)
    close(got, means)
    close(pull(d_means.astype("f4"))[0], d_x)


def random_points(seed, count=70, clouds=2):
    return np.random.default_rng(seed).uniform(-0.5, 0.5, (clouds, count, 3)).astype("f4")


def test_the_authors_operator(real_data):
    data = np.load(real_data / "pointwise_reference.npz")
    found = ops.neighbor_cells(data["points"], float(data["cell_size"]), (1, 2, 3, 4))
    for dilation, cells in enumerate(found, 1):
        convolve = functools.partial(ops.pointwise_conv, cells=cells)
        y, pull = jax.vjp(convolve, data["features"], data["weights"])
        results = (y, *pull(data["output_gradient"]))
        names = ("output", "features_gradient", "weights_gradient")
        for name, got in zip(names, results, strict=True):
            np.testing.assert_allclose(got, data[f"{name}_{dilation}"], atol=1e-4, rtol=0)


def test_six_points_by_hand():
    points = [[0, 0, 0], [0.02, 0, 0], [0.1, 0, 0], [0.12, 0.01, 0], [0, -0.2, 0], [0.2, 0, 0.2]]
    x, weights = np.arange(1.0, 7).reshape(1, 6, 1), np.arange(27.0).reshape(3, 3, 3, 1, 1)
    near, far = (
        ops.pointwise_conv(x, weights, c) for c in ops.neighbor_cells([points], 0.1, (1, 2))
    )
    np.testing.assert_allclose(near.ravel(), [68.5, 68.5, 63.5, 63.5, 65, 78])
    np.testing.assert_allclose(far.ravel(), [207.5, 207.5, 45.5, 45.5, 245, 82.5])


@pytest.mark.parametrize("seed", range(8))
def test_random_masked_clouds_and_lattices(seed):
    points, rng = random_points(seed), np.random.default_rng(seed)
    size = rng.uniform(0.05, 0.3)
    if seed % 2:  # Half-cell spacing puts most pairs on a boundary.
        points, size = np.round(points * 8) / 16, 0.125
    mask = rng.random(points.shape[:2]) < 0.8
    points[~mask] = np.nan
    found = ops.neighbor_cells(points, size, (1, 3), mask=mask)
    for dilation, cells in zip((1, 3), found, strict=True):
        assert_matches(cells, membership(points, size, dilation, mask=mask))


def test_millimetre_ties_have_one_cell_and_an_exact_gradient():
    rng = np.random.default_rng(0)
    points = (rng.integers(0, 12, (2, 70, 3)) * 25 / 1000).astype("f4")
    for cells in ops.neighbor_cells(points, 0.1, (1, 3), mask=np.ones((2, 70), bool)):
        # One-hot features reveal the pairs that the forward pass really uses.
        inside = np.asarray(ops.cell_means(np.tile(np.eye(70), (2, 1, 1)), cells)[0]) > 0
        assert inside.sum(2).max() == 1
        assert_matches(cells, inside)


@pytest.mark.parametrize("kernel", [1, 5])
def test_other_kernel_sizes(kernel):
    points = random_points(0, 40, 1)
    cells = ops.neighbor_cells(points, 0.15, 2, kernel_size=kernel)
    assert_matches(cells, membership(points, 0.15, 2, kernel), inputs=9, outputs=1)


def knn_sizes(points, k, mask):
    distances = np.linalg.norm(points[:, :, None] - points[:, None], axis=-1)
    return np.sort(np.where(mask[:, None], distances, np.inf), -1)[..., k] * 2 / 3


@pytest.mark.parametrize(("k", "clouds"), [(None, 2), (5, 4)])
def test_tiles_small_chunks_and_several_clouds_a_turn(k, clouds, resize):
    resize(
        points_per_tile=64, points_per_turn=clouds * 301, bits_per_turn=1 << 31, pairs_per_chunk=256
    )
    points = random_points(1, 301, 4) * np.float32([6, 1, 1])
    mask = np.random.default_rng(1).random(points.shape[:2]) < [[1], [0.9], [0.5], [0.1]]
    size = None if k else 0.4
    cells = ops.neighbor_cells(points, size, 2, mask=mask, k=k)
    inside = membership(points, size or knn_sizes(points, k, mask), 2, mask=mask)
    assert not k or (inside.any(2) != inside.any(2).mT).any()  # The kNN relation is asymmetric.
    assert_matches(cells, inside)


@pytest.mark.parametrize(("centres", "tile"), [(9, 2048), (33, 64)])
def test_only_the_first_points_have_cells_and_all_points_fill_them(centres, tile, resize):
    resize(points_per_tile=tile, points_per_turn=200, bits_per_turn=1 << 31)
    points, mask = random_points(2, 100, 4), np.random.default_rng(2).random((4, 100)) < 0.8
    cells = ops.neighbor_cells(points, 0.2, mask=mask, centres=centres)
    assert_matches(cells, membership(points, 0.2, 1, mask=mask)[:, :centres], inputs=6)
    with pytest.raises(InputError, match="centres must be from 1 to the 100"):
        ops.neighbor_cells(points, 0.2, centres=101)


def test_identical_points_one_point_and_a_far_outlier():
    points = np.zeros((2, 200, 3), "f4")  # More pairs than one chunk holds.
    points[1, 0] = 1e12
    for settings in ({"cell_size": 0.1}, {"k": 3}):
        counts = ops.neighbor_cells(points, **settings).counts
        assert (counts[0, :, 13] == 200).all() and (counts[1, 1:, 13] == 199).all()
        assert counts[1, 0, 13] == 1 and counts[0].sum() == 200**2
    single = ops.neighbor_cells(np.ones((1, 1, 3), "f4"), 0.1)
    assert ops.pointwise_conv([[[2.0]]], np.arange(27.0).reshape(3, 3, 3, 1, 1), single) == 26


def test_float64_coordinates_in_the_millions():
    points = random_points(2).astype("f8")
    points[:, :30] += [500_000, 4_800_000, 100]
    assert_matches(ops.neighbor_cells(points, 0.2), membership(points, 0.2, 1))
    assert jnp.zeros(1).dtype == "f4"


def test_jit_vmap_pmap_and_overflow():
    points, weights = random_points(3, 70, 4), np.ones((3, 3, 3, 3, 2), "f4")
    cells = ops.neighbor_cells(points, 0.2)
    expected, needed = ops.pointwise_conv(points, weights, cells), int(cells.needed)

    def layer(points, weights=weights, capacity=needed):
        cells = ops.neighbor_cells(points, 0.2, capacity=capacity)
        return ops.pointwise_conv(points, weights, cells)

    np.testing.assert_allclose(jax.jit(layer)(points), expected, atol=1e-5)  # an exact fit
    for transform in (jax.vmap, jax.pmap):
        np.testing.assert_allclose(transform(layer)(points[:, None])[:, 0], expected, atol=1e-5)
    short = jax.value_and_grad(lambda *inputs: layer(*inputs, needed - 1).sum(), (0, 1))
    assert all(np.isnan(x).all() for x in jax.tree.leaves(jax.jit(short)(points, weights)))
    assert np.isnan(jax.jit(layer)(np.where(points > 0.49, np.nan, points))).all()
    with pytest.raises(InputError, match="static capacity"):
        jax.jit(functools.partial(layer, capacity=None))(points)
    with pytest.raises(InputError, match=f"there are {needed} pairs"):
        layer(points, capacity=needed - 1)


@pytest.mark.parametrize("outputs", [1, 4])  # With few outputs, the weights are applied first.
def test_forward_mode_and_second_derivatives(outputs):
    points, rng = random_points(4, 12), np.random.default_rng(0)
    cells, inside = ops.neighbor_cells(points, 0.3), membership(points, 0.3, 1)
    average = np.float32(inside / np.maximum(inside.sum(-1, keepdims=True), 1))
    inputs = [rng.normal(size=s).astype("f4") for s in ((2, 12, 2), (3, 3, 3, 2, outputs))]

    def ours(x, weights):
        return ops.pointwise_conv(x, weights, cells), ops.cell_means(x, cells)[0]

    def plain(x, weights):
        means = jnp.einsum("bikj,bjc->bikc", average, x)
        return jnp.einsum("bikc,kco->bio", means, weights.reshape(27, 2, -1)), means

    def derivatives(function, x, weights):
        def loss(x, weights=weights):
            return sum(jnp.sin(part).sum() for part in function(x, weights))

        return (
            jax.jvp(function, (x, weights), (x[::-1], weights[::-1])),
            jax.hessian(loss, (0, 1))(x, weights),
            jax.jacfwd(jax.jacfwd(lambda scale: loss(scale * x)))(0.5),
            jax.grad(lambda x: jax.vmap(loss)(x).sum())(jnp.stack([x, -x])),
        )

    got, expected = (jax.jit(derivatives, static_argnums=0)(f, *inputs) for f in (ours, plain))
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4), got, expected)


@pytest.mark.parametrize("settings", [{"cell_size": 0.1}, {"k": 8}])
def test_an_accelerator_has_no_loop_of_unknown_length(settings, sizes):
    def loss(points, weights):
        cells = ops.neighbor_cells(points, capacity=1 << 20, **settings)
        return ops.pointwise_conv(points, weights, cells).sum()

    shapes = (jax.ShapeDtypeStruct(shape, "f4") for shape in ((128, 4096, 3), (3, 3, 3, 3, 9)))
    program = str(jax.make_jaxpr(jax.value_and_grad(loss, (0, 1)))(*shapes))
    assert ("while[" in program) == sizes.loops_are_cheap


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cell_size": 0}, "cell_size must be"),
        ({"cell_size": None}, "either cell_size or k"),
        ({"dilation": (1, 0)}, "dilation must be"),
        ({"dilation": 1.5}, "dilation must be"),
        ({"kernel_size": 2}, "odd"),
        ({"mask": np.ones(3)}, "mask must be"),
        ({"points": np.ones((5, 3))}, r"\[batch, points, 3\]"),
        ({"points": np.full((2, 70, 3), np.inf, "f4")}, "NaN or infinite"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        ops.neighbor_cells(**{"points": random_points(0), "cell_size": 0.1, **settings})


def test_mismatched_features_and_weights():
    cells = ops.neighbor_cells(random_points(0), 0.1)
    with pytest.raises(InputError, match="features must be"):
        ops.cell_means(np.ones((2, 71, 3)), cells)
    with pytest.raises(InputError, match=r"weights must be \[3, 3, 3, 4, outputs\]"):
        ops.pointwise_conv(np.ones((2, 70, 4)), np.ones((3, 3, 3, 5, 2)), cells)


def test_point_orders():
    corners = np.float32([[[x, y, z] for z in (1, 0) for x in (0.2, 1, 0) for y in (1, 0)]])
    assert corners[0, ops.xyz_order(corners)[0]].tolist() == sorted(corners[0].tolist())
    # The Z curve finishes each octant, with both its x values, before it moves on.
    by_octant = sorted(corners[0].tolist(), key=lambda p: (p[0] > 0.5, p[1], p[2], p[0]))
    assert corners[0, ops.morton_order(corners)[0]].tolist() == by_octant
