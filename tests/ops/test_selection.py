import jax
import numpy as np
import pytest

from pcjax.ops import looping
from pcjax.ops.selection import lowest


@pytest.mark.parametrize("networks", [True, False])
@pytest.mark.parametrize(("count", "keep"), [(1, 1), (3, 5), (45, 8), (2000, 3)])
def test_the_lowest_are_those_of_a_full_sort_even_with_ties(count, keep, networks):
    values = np.random.default_rng(count).integers(count + 5, size=(9, count)).astype("f4")
    values[0, 1:] = np.inf
    with looping.using(looping.CPU._replace(sorting_networks=networks)):
        best, places = jax.device_get(jax.jit(lowest, static_argnums=1)(values, keep))
    expected = np.sort(np.hstack([values, np.full((9, keep), np.inf)]))[:, :keep]
    np.testing.assert_array_equal(best, expected)
    for row, own, found in zip(values, best, places, strict=True):
        found = found[own < np.inf]
        assert len(set(found)) == len(found) and (row[found] == own[own < np.inf]).all()
