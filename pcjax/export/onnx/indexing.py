"""Rules for gathers and scatters. Each becomes one on the rows of a table."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from pcjax.export.onnx.nodes import Like, Rule, UnsupportedError, node, widened

Mode = lax.GatherScatterMode


class Windows:
    """Windows of `sizes` in `x`, as `rows` of a `table` whose first axis joins the indexed axes.

    `starts` has an array of shape `batch` for some axes. A window that sticks out is moved in, as
    XLA does, and `inside` is false for it.
    """

    def __init__(
        self, x: Array, sizes: Sequence[int], starts: Mapping[int, Array], batch: Sequence[int]
    ) -> None:
        indexed = [axis for axis in range(x.ndim) if axis in starts or sizes[axis] < x.shape[axis]]
        self.order = [*indexed, *(axis for axis in range(x.ndim) if axis not in indexed)]
        self.moved = x.transpose(self.order)
        self.table = self.moved.reshape(math.prod(x.shape[axis] for axis in indexed), -1)
        firsts, checks, offsets = [], [], jnp.zeros((), np.int64)
        for place, axis in enumerate(indexed):
            offsets = offsets[..., None] * x.shape[axis] + lax.iota(np.int64, sizes[axis])
            if axis in starts:
                start = starts[axis].astype(np.int64).ravel()
                limits = np.int64(0), np.int64(x.shape[axis] - sizes[axis])
                first = node("Clip", start, *limits)
                stride = math.prod(x.shape[later] for later in indexed[place + 1 :])
                firsts.append(first * stride if stride > 1 else first)
                checks.append(first == start)
        count = math.prod(batch)
        rows = functools.reduce(jnp.add, firsts or [jnp.zeros(count, np.int64)])[:, None]
        self.rows = rows + offsets.ravel() if offsets.size > 1 else rows
        self.inside = functools.reduce(jnp.logical_and, checks or [jnp.ones(count, bool)])[:, None]
        self.sizes = list(sizes)

    def read(self, fill: Any = None) -> Array:
        """[windows, *sizes]. Those that stick out have the value `fill`, if there is one."""
        shape = (*self.rows.shape, self.table.shape[1])
        if self.table.shape[1] == 1:  # Gather would copy each number by a call of its own.
            rows = self.rows.ravel()
            found = node("GatherElements", self.table.ravel(), rows, shape=rows.shape)
        else:
            found = node("Gather", self.table, self.rows, shape=shape)
        found = found.reshape(len(self.rows), -1)
        if fill is not None:
            found = jnp.where(self.inside, found, np.asarray(fill).astype(found.dtype))
        found = found.reshape(-1, *(self.sizes[axis] for axis in self.order))
        return found.transpose(0, *(np.argsort(self.order) + 1).tolist())

    def write(self, updates: Array, reduction: str | None, drop: bool) -> Array:
        """`x` with these windows written. With `drop`, those that stick out go to a spare row."""
        table, rows = self.table, self.rows
        if drop:
            table, rows = jnp.pad(table, ((0, 1), (0, 0))), jnp.where(self.inside, rows, len(table))
        updates = updates.reshape(-1, *self.sizes).transpose(0, *(n + 1 for n in self.order))
        updates, rows = updates.reshape(rows.size, -1), rows.reshape(-1, 1)
        if reduction is None:
            table = node("ScatterND", table, rows, updates, shape=table.shape)
        else:  # ONNX Runtime's ScatterND shares the rows among threads, though they may repeat.
            inputs = widened(table), jnp.broadcast_to(rows, updates.shape), widened(updates)
            table = node("ScatterElements", *inputs, shape=table.shape, reduction=reduction)
        table = table[: len(self.table)].astype(self.table.dtype)
        return table.reshape(self.moved.shape).transpose(np.argsort(self.order).tolist())


def _starts(
    indices: Array, axes: Sequence[int], batching: Sequence[int], index_batching: Sequence[int]
) -> dict[int, Array]:
    starts = {axis: lax.index_in_dim(indices, n, -1, False) for n, axis in enumerate(axes)}
    for axis, index_axis in zip(batching, index_batching, strict=True):
        starts[axis] = lax.broadcasted_iota(np.int64, indices.shape[:-1], index_axis)
    return starts


def _gather(
    x: Array,
    indices: Array,
    *,
    like: Like,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    mode: Mode,
    fill_value: Any,
    **_: object,
) -> Array:
    numbers, batch = dimension_numbers, indices.shape[:-1]
    batching = numbers.operand_batching_dims, numbers.start_indices_batching_dims
    windows = Windows(x, slice_sizes, _starts(indices, numbers.start_index_map, *batching), batch)
    found = windows.read(fill_value if mode == Mode.FILL_OR_DROP else None)
    found = found.reshape((*batch, *(like.shape[axis] for axis in numbers.offset_dims)))
    return jnp.moveaxis(found, range(len(batch), like.ndim), numbers.offset_dims)


def _scatter(
    reduction: str | None,
    x: Array,
    indices: Array,
    updates: Array,
    *,
    dimension_numbers: lax.ScatterDimensionNumbers,
    mode: Mode,
    update_jaxpr: Any,
    **_: object,
) -> Array:
    if reduction is None and update_jaxpr is not None:
        raise UnsupportedError("with a function of its own")
    if not updates.size:
        return x
    numbers, batch = dimension_numbers, indices.shape[:-1]
    updates = jnp.moveaxis(updates, numbers.update_window_dims, range(len(batch), updates.ndim))
    single = {*numbers.inserted_window_dims, *numbers.operand_batching_dims}
    window = iter(updates.shape[len(batch) :])
    sizes = [1 if axis in single else next(window) for axis in range(x.ndim)]
    batching = numbers.operand_batching_dims, numbers.scatter_indices_batching_dims
    starts = _starts(indices, numbers.scatter_dims_to_operand_dims, *batching)
    return Windows(x, sizes, starts, batch).write(updates, reduction, drop=mode != Mode.CLIP)


def _dynamic_slice(x: Array, *starts: Array, like: Like, **_: object) -> Array:
    axes = [axis for axis in range(x.ndim) if like.shape[axis] < x.shape[axis]]
    if not axes:
        return x
    sizes = np.array(like.shape)[axes]
    first = jnp.stack([starts[axis].astype(np.int64) for axis in axes])
    first = jnp.clip(first, 0, np.array(x.shape)[axes] - sizes)
    # The Reshape states a shape that ONNX cannot infer.
    found = node("Slice", x, first, first + sizes, axes, shape=like.shape)
    return node("Reshape", found, like.shape, shape=like.shape)


def _dynamic_update(x: Array, update: Array, *starts: Array, **_: object) -> Array:
    partial = {n: start for n, start in enumerate(starts) if update.shape[n] < x.shape[n]}
    if not (partial and update.size):
        return x if partial else update
    return Windows(x, update.shape, partial, ()).write(update, None, drop=False)


RULES: dict[str, Rule] = {
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update,
    "gather": _gather,
    "scatter": functools.partial(_scatter, None),
    "scatter-sub": lambda x, at, updates, **params: _scatter("add", x, at, -updates, **params),
    **{f"scatter-{how}": functools.partial(_scatter, how) for how in ("add", "mul", "min", "max")},
}
