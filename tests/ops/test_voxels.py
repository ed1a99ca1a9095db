import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pcjax import ops
from pcjax.ops.rows import Lookup, map_rows
from pcjax.ops.voxels import OCTANTS, SHRINKING, STEPS, voxel_means

pyramid_of = jax.jit(ops.voxel_pyramid, static_argnums=(1, 3))


def scattered(seed, clouds=2, points=400, side=12):
    rng = np.random.default_rng(seed)
    cells = rng.integers(-side // 2, side // 2, (clouds, points, 3), np.int32)
    return cells, rng.random((clouds, points)) < 0.9


def test_each_level_has_the_cells_and_tables_of_a_dictionary(sizes):
    cells, mask = scattered(0, side=20)
    pyramid = jax.device_get(pyramid_of(cells, 4, mask, None))
    keys = np.concatenate([np.repeat([[0], [1]], 400, 0), cells.reshape(-1, 3)], 1)[mask.ravel()]
    rows, finer = pyramid.row_of[mask.ravel()], None
    for level in pyramid.levels:
        row_of, spare = dict(zip(map(tuple, keys), rows, strict=True)), len(level.neighbors) - 1
        assert sorted(row_of.values()) == list(range(level.rows))
        for (cloud, *cell), row in row_of.items():
            around = [row_of.get((cloud, *(cell + step)), spare) for step in STEPS]
            assert level.neighbors[row].tolist() == around
            if finer:
                below = [
                    finer[0].get((cloud, *(2 * np.array(cell) + o)), finer[1]) for o in OCTANTS
                ]
                assert level.children[row].tolist() == below
        finer, keys = (row_of, spare), keys >> (0, 1, 1, 1)
        rows = None if level.parents is None else level.parents[rows]


def test_too_little_room_is_reported_with_what_would_do(sizes):
    cells, mask = scattered(1, points=2000, side=40)
    counts = [level.rows for level in pyramid_of(cells, 4, mask, None).levels]
    needed = int(pyramid_of(cells, 4, mask, None).needed)
    assert needed == pytest.approx(max(n * SHRINKING**k for k, n in enumerate(counts)), abs=1)
    assert pyramid_of(cells, 4, mask, 1000).needed > 1000
    assert [level.rows for level in pyramid_of(cells, 4, mask, needed).levels] == counts


def test_the_layer_is_pointwise_convolution_with_one_point_to_a_cell(sizes):
    rng = np.random.default_rng(0)
    cells = np.stack(
        [rng.permutation(np.indices((9, 9, 9)).reshape(3, -1).T)[:300] - 4 for _ in "ab"]
    )
    features, kernel, weights = (
        rng.normal(size=shape).astype("f4") for shape in ((2, 300, 5), (3, 3, 3, 5, 4), (2, 300, 4))
    )
    pyramid = pyramid_of(cells.astype("i4"), 4, None, None)
    [neighbors] = ops.neighbor_cells((0.1 * cells).astype("f4"), 0.1, [1])

    def on_voxels(features, kernel):
        table = voxel_means(features.reshape(600, 5), pyramid)
        return ops.voxel_conv(table, kernel, pyramid.levels[0])[pyramid.row_of].reshape(2, 300, 4)

    def both(layer):
        output, back = jax.vjp(layer, features, kernel)
        return output, *back(weights)

    expected = jax.jit(lambda: both(lambda x, w: ops.pointwise_conv(x, w, neighbors)))()
    for got, wanted in zip(jax.jit(lambda: both(on_voxels))(), expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=2e-4)


def test_rows_in_turns_have_the_plain_values_and_gradients(sizes):
    rng = np.random.default_rng(0)
    kernel, rows, table = (rng.normal(size=s).astype("f4") for s in ((3, 2), (768, 2), (40, 3)))
    index, used = rng.integers(40, size=(768, 2), dtype=np.int32), (np.arange(768) < 300)[:, None]

    def layer(kernel, rows, pairs):
        return jnp.tanh(rows + pairs.prod(1) @ kernel)

    def plain(kernel, rows, table):
        return used * layer(kernel, rows, table[index])

    def in_turns(kernel, rows, table):
        return map_rows(layer, jnp.int32(300), kernel, rows, Lookup(table, index))

    def both(function):
        output, back = jax.vjp(function, *map(jnp.asarray, (kernel, rows, table)))
        return output, *back(jnp.asarray(rows))

    for got, wanted in zip(jax.jit(lambda: both(in_turns))(), both(plain), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4)
