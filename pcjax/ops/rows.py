"""Work on tables of a fixed capacity, of which only the first `count` rows are in use.

A CPU takes the rows in use a few at a time, so that they stay in its cache and the spare rows
cost nothing. An accelerator takes the whole table at once. Spare rows of a result are zero.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from pcjax.ops import looping

ROW_MULTIPLE = 256  # of every capacity

type Count = Int[Array, ""]


class Lookup(NamedTuple):
    """Stands for `table[places]`, which is gathered only a few rows at a time."""

    table: Float[Array, "stored channels"]
    places: Int[Array, "rows ..."] | None  # None in a gradient


def whole_turns(rows: int) -> int:
    """The least capacity that holds so many rows."""
    return -(-rows // ROW_MULTIPLE) * ROW_MULTIPLE


def take(table: Array, index: Array) -> Array:
    """`table[index]`, for indices that are known to be in range."""
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def take_rows(table: Float[Array, "stored channels"], index: Int[Array, "..."]) -> Array:
    """`take` as a kernel of its own, which a CPU runs over twice as fast as a fused one."""
    rows = lax.optimization_barrier(take(table, lax.optimization_barrier(index.ravel())))
    return rows.reshape(*index.shape, table.shape[1])


def fold_rows(
    turn: Callable, count: Count, totals: PyTree, rows: PyTree, reads: PyTree = ()
) -> tuple[PyTree, PyTree]:
    """Runs `turn(totals, some rows, keep) -> (totals, results)` over the rows in use.

    `keep` sets the spare rows of a tree to zero. `reads` are the other tables that a turn uses.
    """
    capacity = len(jax.tree.leaves(rows)[0])
    size = min(looping.sizes().rows_per_turn or capacity, capacity)

    def at(first: Array | int, totals: PyTree) -> tuple[PyTree, PyTree]:
        used = first + jnp.arange(size, dtype=jnp.int32) < count

        def keep(tree: PyTree) -> PyTree:
            return jax.tree.map(lambda x: jnp.where(used[:, None], x, 0), tree)

        some = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, first, size), rows)
        totals, results = turn(totals, some, keep)
        return totals, keep(results)

    if size == capacity:
        return at(0, totals)

    def body(number: Array, carried: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        totals, results = at(number * size, carried[0])
        put = functools.partial(lax.dynamic_update_slice_in_dim, start_index=number * size, axis=0)
        return totals, jax.tree.map(put, carried[1], results)

    shapes = jax.eval_shape(at, 0, totals)[1]
    # XLA would make the plain zeros of all layers at the start, and hold them all at once.
    zero = jnp.where(count < 0, sum(x.ravel()[0] for x in jax.tree.leaves((rows, reads))), 0)
    empty = jax.tree.map(lambda x: jnp.full((capacity, *x.shape[1:]), zero, x.dtype), shapes)
    return lax.fori_loop(0, -(-count // size), body, (totals, empty))


def _split(inputs: tuple) -> tuple[list, list]:
    """The tables of the lookups, and all that has a row for each result."""
    pairs = [x if isinstance(x, Lookup) else (None, x) for x in inputs]
    return [table for table, _ in pairs], [rows for _, rows in pairs]


def _gathered(tables: list, rows: list) -> list[Array]:
    return [
        x if table is None else take_rows(table, x) for table, x in zip(tables, rows, strict=True)
    ]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def map_rows(function: Callable, count: Count, weights: PyTree, *inputs: Array | Lookup) -> PyTree:
    """`function(weights, *inputs)`, which must treat each row by itself and return tables.

    The backward pass computes it again, so none of its intermediates is stored.
    """
    tables, rows = _split(inputs)

    def turn(_: None, rows: list, __: Callable) -> tuple[None, PyTree]:
        return None, function(weights, *_gathered(tables, rows))

    return fold_rows(turn, count, None, rows, tables)[1]


def _backward(function: Callable, saved: tuple, cotangents: PyTree) -> tuple:
    count, weights, *inputs = saved
    tables, rows = _split(tuple(inputs))

    def turn(totals: PyTree, some: tuple, keep: Callable) -> tuple[PyTree, list]:
        rows, cotangents = some
        own, *back = jax.vjp(function, weights, *_gathered(tables, rows))[1](keep(cotangents))
        sums = [
            None if total is None else total.at[index].add(x, mode="promise_in_bounds")
            for total, index, x in zip(totals[1], rows, back, strict=True)
        ]
        direct = [x if table is None else None for table, x in zip(tables, back, strict=True)]
        return (jax.tree.map(jnp.add, totals[0], own), sums), direct

    zeros = jax.tree.map(jnp.zeros_like, (weights, tables))
    (own, sums), direct = fold_rows(turn, count, zeros, (rows, cotangents))
    pairs = zip(sums, direct, strict=True)
    return None, own, *(x if total is None else Lookup(total, None) for total, x in pairs)


map_rows.defvjp(lambda function, *saved: (map_rows(function, *saved), saved), _backward)
