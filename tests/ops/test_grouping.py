import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from pcjax import InputError, ops
from pcjax.ops import looping

RNG = np.random.default_rng(0)
POINTS, QUERIES = (RNG.random((4, count, 3), np.float32) for count in (203, 37))
MASK = RNG.random((4, 203)) < np.array([[1], [0.6], [0.02], [0]])
POINTS[1, 5], POINTS[1, 9:12], QUERIES[0, 0] = np.nan, POINTS[1, 8], POINTS[0, 7]
REAL = MASK & np.isfinite(POINTS).all(2)
DISTANCES = np.where(REAL[:, None], list(map(cdist, QUERIES, POINTS)), np.inf)


def test_each_farthest_point_is_the_farthest_from_those_before():
    found = ops.farthest_points(POINTS, 130, MASK)
    for points, real, chosen in zip(POINTS[:3], REAL, found.tolist(), strict=False):
        expected, left = [real.argmax()], set(np.flatnonzero(real)[1:])
        while left and len(expected) < 130:
            gaps = cdist(points, points[expected]).min(1)
            expected.append(max(sorted(left), key=gaps.__getitem__))
            left.remove(expected[-1])
        assert chosen == expected + expected[:1] * (130 - len(expected))


def test_skipping_far_buckets_changes_no_farthest_point():
    points = RNG.integers(40, size=(2, 14_000, 3)).astype("f4")  # with many ties
    mask = RNG.random((2, 14_000)) < np.array([[0.9], [0.02]])

    def sample(least):
        with looping.using(looping.CPU._replace(points_for_buckets=least)):
            return ops.farthest_points(points, 600, mask)

    np.testing.assert_array_equal(sample(1000), sample(None))


@pytest.mark.parametrize(("most", "radius"), [(2000, 0.2), (1 << 26, np.inf)])
def test_neighbours_are_those_of_a_full_sort(most, radius):
    with looping.using(looping.CPU._replace(distances_per_turn=most)):
        index, distance = ops.ball_query(QUERIES, POINTS, radius, 9, MASK)
    expected = np.sort(np.where(radius >= DISTANCES, DISTANCES, np.inf))[..., :9]
    np.testing.assert_allclose(distance, expected, atol=1e-6)
    filled, at_index = np.isfinite(expected), np.take_along_axis(DISTANCES, np.array(index), 2)
    np.testing.assert_allclose(at_index, np.where(filled, expected, DISTANCES.min(2)[..., None]))
    assert all(
        len({*row[own]}) == own.sum()
        for row, own in zip(*np.array(index[:1]), *filled[:1], strict=True)
    )


def test_interpolation_weighs_by_inverse_squares_and_has_finite_gradients():
    values = np.where(REAL[..., None], RNG.random((4, 203, 2), np.float32), np.nan)
    index = np.argsort(DISTANCES, kind="stable")[:3, :, :3]
    weights = 1 / (np.take_along_axis(DISTANCES[:3], index, 2)[..., None] ** 2 + 1e-8)
    expected = (np.nan_to_num(ops.group(values[:3], index)) * weights).sum(2) / weights.sum(2)
    found, back = jax.vjp(lambda *x: ops.interpolate(*x, mask=MASK), QUERIES, POINTS, values)
    np.testing.assert_allclose(found[::2], expected[::2], atol=1e-5)
    gradients = back(np.ones_like(found))
    assert not found[3].any() and all(np.isfinite(x).all() and x.any() for x in gradients)


def test_more_neighbours_than_points_and_no_loop_of_unknown_length():
    distance = ops.nearest(QUERIES[:1], POINTS[:1, :2], 5).distance
    assert np.isfinite(distance[..., :2]).all() and np.isinf(distance[..., 2:]).all()
    program = jax.make_jaxpr(lambda x: (ops.farthest_points(x, 900), ops.interpolate(x, x, x)))
    assert "while" not in str(program(np.zeros((2, 20_000, 3), "f4")))
    with pytest.raises(InputError, match="batch"):
        ops.nearest(QUERIES[0], POINTS[0], 3)
