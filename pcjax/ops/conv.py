"""Pointwise convolution (Hua et al., equation 1), as segment sums over listed pairs.

With M[i, k] the mean of the features in cell k of point i, the output is Y[i] = Σ_k M[i, k] W[k].
The backward pass walks the same pairs as the forward pass, so it is exact whether or not the
neighbour relation is symmetric.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from pcjax.errors import InputError
from pcjax.ops import looping
from pcjax.ops.multilinear import multilinear
from pcjax.ops.neighbors import Cells
from pcjax.ops.rows import take

FEW_CHANNELS = 4  # Their means are small enough to keep, which spares the backward pass its walk.
LAST_AXES = (((1,), (1,)), ((), ()))
type Route = Callable[[Array, Array], tuple[Array, Array]]
type Transfer = Callable[[Array, int, Route], Array]


def cell_means(
    features: Float[ArrayLike, "batch points channels"], cells: Cells
) -> tuple[Float[Array, "batch centres cells channels"], Float[Array, "batch centres cells"]]:
    """The mean of the features in each cell, zero if it is empty, and the number of its points."""
    features = _checked(features, cells)
    means = _cell_means(cells, _widen(features))[..., : features.shape[-1]]
    return means, cells.counts + _nan_if_invalid(cells)


def pointwise_conv(
    features: Float[ArrayLike, "batch points inputs"],
    weights: Float[ArrayLike, "size size size inputs outputs"],
    cells: Cells,
) -> Float[Array, "batch centres outputs"]:
    """Each cell's mean feature times that cell's weights, summed over the cells.

    The weights' axes are z, y, x. Empty cells add nothing, and masked points give zero.
    """
    features, weights = _checked(features, cells), jnp.asarray(weights)
    wanted = (*[cells.kernel_size] * 3, features.shape[-1])
    if weights.shape[:-1] != wanted:
        raise InputError(
            f"weights must be [{', '.join(map(str, wanted))}, outputs] for these cells and "
            f"features, but are {list(weights.shape)}."
        )
    dtype = jnp.promote_types(features.dtype, weights.dtype)
    weights = weights.reshape(-1, *weights.shape[3:]).astype(dtype)
    if features.shape[-1] > FEW_CHANNELS and cells.counts.shape[1] == cells.points:
        return _convolve(cells, features.astype(dtype), weights)
    means = _cell_means(cells, _widen(features.astype(dtype)))
    flat = _widen(weights, 1).reshape(-1, weights.shape[-1]).T
    outputs = lax.dot_general(flat, means.reshape(-1, flat.shape[1]), LAST_AXES)
    return outputs.T.reshape(*cells.counts.shape[:2], -1)


def _checked(features: ArrayLike, cells: Cells) -> Array:
    if not isinstance(cells, Cells):
        raise InputError("cells must be the Cells of one dilation, from neighbor_cells.")
    features = jnp.asarray(features)
    wanted = [len(cells.counts), cells.points]
    if features.ndim != 3 or list(features.shape[:2]) != wanted:
        raise InputError(
            f"features must be [batch, points, channels] with the cells' batch and points, "
            f"{wanted}, but are {list(features.shape)}."
        )
    return features.astype(jnp.promote_types(features.dtype, jnp.float32))


def _nan_if_invalid(cells: Cells) -> Array:
    return jnp.where(cells.overflowed | ~cells.finite, jnp.float32(jnp.nan), jnp.float32(0))


def _widen(x: Array, axis: int = -1) -> Array:
    padding = [(0, 0)] * x.ndim
    padding[axis] = (0, -x.shape[axis] % looping.sizes().lanes)
    return jnp.pad(x, padding)


def _scan_turns[Result](function: Callable[..., Result], cells: Cells, *batched: Array) -> Result:
    """Maps `function(transfer, *rows)` over the turns, each array flattened to a row per point.

    `transfer(values, size, route)` returns `size` rows. For each pair, with `source, target =
    route(segment, neighbor)`, row `target` gains `values[source]` over the count of its cell.
    With invalid cells every row is NaN, and so are all results and gradients.
    """
    turns = len(cells.starts) - 1
    chunk = looping.pairs_per_chunk(turns)
    starts = jnp.where(cells.overflowed, 0, cells.starts)

    def turn(inputs: tuple[Array, Array, Array, list[Array]]) -> Result:
        start, end, counts, rows = inputs

        def transfer(values: Array, size: int, route: Route) -> Array:
            def add_pairs(first: Array, count: int, sums: Array) -> Array:
                segment, neighbor = (
                    lax.dynamic_slice(pairs, (first,), (count,)).astype(jnp.uint32)
                    for pairs in (cells.segments, cells.neighbors)
                )
                real = first + jnp.arange(count, dtype=jnp.int32) < end
                segment = jnp.where(real, segment, 0)
                source, target = route(segment, jnp.where(real, neighbor, 0))
                share = 1 / take(counts, segment).astype(values.dtype)
                target = jnp.where(real, target, size)
                return sums.at[target].add(take(values, source) * share[:, None], mode="drop")

            sums = jnp.full((size, values.shape[1]), _nan_if_invalid(cells), values.dtype)
            if not len(cells.segments):
                return sums
            if chunk is None:
                return add_pairs(start, len(cells.segments), sums)
            chunks = (end - start + chunk - 1) // chunk
            return lax.fori_loop(
                0, chunks, lambda n, sums: add_pairs(start + n * chunk, chunk, sums), sums
            )

        return function(transfer, *rows)

    rows = [x.reshape(turns, -1, *x.shape[2:]) for x in batched]
    return lax.map(turn, (starts[:-1], starts[1:], cells.counts.reshape(turns, -1), rows))


def _means(transfer: Transfer, rows: Array, cells: Cells) -> Array:
    """[centres, cells * channels] for one turn."""
    _, centres, count = cells.counts.shape
    centres *= len(rows) // cells.points
    means = transfer(rows, centres * count, lambda segment, neighbor: (neighbor, segment))
    return means.reshape(centres, -1)


@jax.jit
def _means_forward(cells: Cells, features: Array) -> Array:
    means = _scan_turns(lambda transfer, rows: _means(transfer, rows, cells), cells, features)
    return means.reshape(*cells.counts.shape, -1)


@jax.jit
def _means_backward(cells: Cells, features: Array, d_means: Array) -> tuple[Array]:
    def turn(transfer: Transfer, rows: Array) -> Array:
        size = len(rows) // cells.counts.shape[1] * cells.points
        return transfer(rows.reshape(-1, rows.shape[-1]), size, lambda *pair: pair)

    return (_scan_turns(turn, cells, d_means).reshape(features.shape),)


_cell_means = multilinear(_means_forward, _means_backward)


def _by_neighbor(count: int, segment: Array, neighbor: Array) -> tuple[Array, Array]:
    """A pair's point, and its row in a table of [neighbours * cells]."""
    return segment // count, neighbor * count + segment % count


@jax.jit
def _convolve_forward(cells: Cells, features: Array, weights: Array) -> Array:
    count, inputs, outputs = weights.shape
    if 2 * outputs <= inputs:  # Multiply first, so that fewer channels travel along each pair.
        by_cell = _widen(weights).transpose(1, 0, 2).reshape(inputs, -1)

        def project_first(transfer: Transfer, rows: Array) -> Array:
            products = (rows @ by_cell).reshape(len(rows) * count, -1)
            return transfer(products, len(rows), lambda *pair: _by_neighbor(count, *pair)[::-1])

        sums = _scan_turns(project_first, cells, features)
        return sums[..., :outputs].reshape(*features.shape[:2], -1)

    # Products are transposed throughout: with few channels, a CPU wants the points last.
    flat = _widen(weights, 1).reshape(-1, weights.shape[-1]).T

    def turn(transfer: Transfer, rows: Array) -> Array:
        return lax.dot_general(flat, _means(transfer, rows, cells), LAST_AXES)

    return _scan_turns(turn, cells, _widen(features)).mT.reshape(*features.shape[:2], -1)


@jax.jit
def _convolve_backward(
    cells: Cells, features: Array, weights: Array, d_outputs: Array
) -> tuple[Array, Array]:
    """H[j, k] = Σ_i dY[i] / n[i, k], over the i that see j in cell k, gives both gradients.

    So the cell means, 27 times the size of the features, need not be kept or computed again.
    """
    count, inputs, outputs = weights.shape
    flipped = _widen(weights).transpose(1, 0, 2).reshape(inputs, -1)

    def turn(transfer: Transfer, rows: Array, d_rows: Array) -> tuple[Array, Array]:
        seen = transfer(d_rows, len(rows) * count, lambda *pair: _by_neighbor(count, *pair))
        seen = seen.reshape(len(rows), -1)
        return lax.dot_general(flipped, seen, LAST_AXES), rows.T @ seen

    # A masked point's features may be anything, and nothing sees them.
    real = cells.counts[..., count // 2, None] > 0
    d_features, d_weights = _scan_turns(
        turn, cells, jnp.where(real, features, 0), _widen(d_outputs)
    )
    d_weights = d_weights.sum(0).reshape(inputs, count, -1)[..., :outputs].transpose(1, 0, 2)
    return d_features.mT.reshape(features.shape), d_weights


_convolve = multilinear(_convolve_forward, _convolve_backward)
