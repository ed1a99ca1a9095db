"""Rules for the primitives that move elements to places which are known in advance."""

import itertools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from pcjax.export.onnx.nodes import Like, Rule, node

UNCHANGED = "copy name optimization_barrier sharding_constraint stop_gradient device_put".split()


def _reshaped(x: Array, shape: Sequence[int]) -> Array:
    return x if x.shape == tuple(shape) else node("Reshape", x, shape, shape=shape)


def _reshape(x: Array, *, like: Like, dimensions: Sequence[int] | None, **_: object) -> Array:
    return _reshaped(x if dimensions is None else x.transpose(dimensions), like.shape)


def _transpose(x: Array, *, like: Like, permutation: Sequence[int], **_: object) -> Array:
    moved = [axis for axis in permutation if x.shape[axis] > 1]
    if moved == sorted(moved):
        return _reshaped(x, like.shape)
    return node("Transpose", x, shape=like.shape, perm=tuple(map(int, permutation)))


def _broadcast(x: Array, *, like: Like, broadcast_dimensions: Sequence[int], **_: object) -> Array:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = x.transpose(np.argsort(broadcast_dimensions).tolist())
    x = _reshaped(x, [sizes.get(axis, 1) for axis in range(like.ndim)])
    return x if x.shape == like.shape else node("Expand", x, like.shape, shape=like.shape)


def _tile(x: Array, *, like: Like, reps: Sequence[int], **_: object) -> Array:
    shape = list(itertools.chain(*zip(reps, x.shape, strict=True)))
    return lax.broadcast_in_dim(x, shape, range(1, len(shape), 2)).reshape(like.shape)


def _iota(*, like: Like, dimension: int, **_: object) -> Array:
    size = like.shape[dimension]
    numbers = node("Range", *map(np.int64, (0, size, 1)), shape=[size])
    return lax.broadcast_in_dim(numbers.astype(like.dtype), like.shape, [dimension])


def _slice(
    x: Array,
    *,
    like: Like,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None,
) -> Array:
    if x.shape == like.shape:
        return x
    steps = strides or [1] * x.ndim
    return node("Slice", x, start_indices, limit_indices, range(x.ndim), steps, shape=like.shape)


def _reverse(x: Array, *, dimensions: Sequence[int], **_: object) -> Array:
    back, ends = [-1] * len(dimensions), [-x.shape[axis] - 1 for axis in dimensions]
    return node("Slice", x, back, ends, dimensions, back, shape=x.shape) if dimensions else x


def _concatenate(*xs: Array, like: Like, dimension: int, **_: object) -> Array:
    parts = [x for x in xs if x.size]
    return node("Concat", *parts, shape=like.shape, axis=dimension) if parts[1:] else parts[0]


def _split(x: Array, *, sizes: Sequence[int], axis: int, **_: object) -> list[Array]:
    ends = itertools.pairwise(itertools.accumulate(map(int, sizes), initial=0))
    return [lax.slice_in_dim(x, start, end, axis=axis) for start, end in ends]


def _stack(*xs: Array, axis: int, **_: object) -> Array:
    return lax.concatenate([jnp.expand_dims(x, axis) for x in xs], axis)


def _unstack(x: Array, *, axis: int, **_: object) -> list[Array]:
    return [lax.index_in_dim(x, n, axis, keepdims=False) for n in range(x.shape[axis])]


def _pad(x: Array, value: Array, *, padding_config: Sequence[Sequence[int]], **_: object) -> Array:
    """By concatenation, which takes every type."""

    def surround(x: Array, axis: int, *counts: int) -> Array:
        shapes = ((*x.shape[:axis], max(count, 0), *x.shape[axis + 1 :]) for count in counts)
        before, after = (jnp.broadcast_to(value, shape) for shape in shapes)
        return lax.concatenate([before, x, after], axis)

    for axis, (low, high, between) in enumerate(padding_config):
        if between and x.shape[axis]:
            spaced = surround(jnp.expand_dims(x, axis + 1), axis + 1, 0, between)
            x, high = lax.collapse(spaced, axis, axis + 2), high - between
        x = surround(x, axis, low, high)
        x = lax.slice_in_dim(x, max(-low, 0), x.shape[axis] + min(high, 0), axis=axis)
    return x


RULES: dict[str, Rule] = {
    **dict.fromkeys(UNCHANGED, lambda *xs, **_: xs),
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "empty": lambda like, **_: jnp.zeros_like(like),
    "iota": _iota,
    "pad": _pad,
    "reshape": _reshape,
    "rev": _reverse,
    "slice": _slice,
    "split": _split,
    "squeeze": lambda x, like, **_: _reshaped(x, like.shape),
    "stack": _stack,
    "tile": _tile,
    "transpose": _transpose,
    "unstack": _unstack,
}
