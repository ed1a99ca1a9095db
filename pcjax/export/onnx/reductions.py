"""Rules for the primitives that combine or order the elements along an axis."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from pcjax.export.onnx.nodes import Like, Rule, UnsupportedError, node, nodes, widened

type Axes = Sequence[int]

REDUCTIONS = {"sum": "Sum", "prod": "Prod", "max": "Max", "min": "Min", "or": "Max", "and": "Min"}


def _reduce(name: str, x: Array, *, like: Like, axes: Axes, **_: object) -> Array:
    if name in ("or", "and") and x.dtype != bool:
        raise UnsupportedError(f"on {x.dtype}")
    if x.size == like.size:
        return x.reshape(like.shape)
    operator = f"Reduce{REDUCTIONS[name]}"
    return node(operator, widened(x), axes, shape=like.shape, keepdims=0).astype(like.dtype)


def _place_of(operator: str, x: Array, *, like: Like, axes: Axes, **_: object) -> Array:
    found = node(operator, widened(x), shape=like.shape, dtype=np.int64, axis=axes[0], keepdims=0)
    return found.astype(like.dtype)


def _running_sum(x: Array, *, axis: int, reverse: bool, **_: object) -> Array:
    return node("CumSum", widened(x), np.int64(axis), reverse=int(reverse)).astype(x.dtype)


def _running(combine: Callable[[Array, Array], Array]) -> Rule:
    return lambda x, axis, reverse, **_: lax.associative_scan(combine, x, reverse, axis)


def _pool(reduce: Callable[..., Array], neutral: float, x: Array, **params: Any) -> Array:
    """Axis by axis, as a reduction over the gathered windows."""
    spacings = zip(params["padding"], params["base_dilation"], strict=True)
    limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    fill = neutral if x.dtype.kind == "f" else min(max(neutral, limits.min), limits.max)
    x = lax.pad(x, np.array(fill, x.dtype), [(*ends, step - 1) for ends, step in spacings])
    for axis, count in enumerate(params["like"].shape):
        size, stride, step = (
            params[f"window_{name}"][axis] for name in ("dimensions", "strides", "dilation")
        )
        places = stride * jnp.arange(count)[:, None] + step * jnp.arange(size)
        if places.shape != (x.shape[axis], 1):
            x = reduce(jnp.take(x, places, axis, mode="clip"), axis + 1).astype(x.dtype)
    return x


def _ranked(x: Array, count: int, axis: int, largest: bool) -> list[Array]:
    """The first values and their places. Of equal ones the earlier comes first, as in JAX."""
    x, shape = widened(x), (*x.shape[:axis], count, *x.shape[axis + 1 :])
    results = (shape, x.dtype), (shape, np.int64)
    return nodes("TopK", [x, [count]], results, axis=axis, largest=int(largest))


def _top_k(x: Array, *, k: int, axis: int = -1, **_: object) -> tuple[Array, Array]:
    values, places = _ranked(x, k, axis % x.ndim, True)
    return values.astype(x.dtype), places.astype(np.int32)


def _sort(*xs: Array, dimension: int, num_keys: int, **_: object) -> Sequence[Array]:
    """A stable sort by each key, from the last to the first."""
    for number in reversed(range(num_keys)):
        key = xs[number]
        key = jnp.where(key == key, key, np.inf) if key.dtype.kind == "f" else key
        order = _ranked(key, key.shape[dimension], dimension, False)[1]
        xs = tuple(node("GatherElements", x, order, axis=dimension) for x in xs)
    return xs


def _dot(x: Array, y: Array, *, like: Like, dimension_numbers: Any, **_: object) -> Array:
    def matrices(x: Array, summed: Axes, batch: Axes, left: bool) -> Array:
        free = [axis for axis in range(x.ndim) if axis not in (*summed, *batch)]
        groups = [batch] * bool(batch) + ([free, summed] if left else [summed, free])
        x = widened(x.astype(like.dtype)).transpose(list(itertools.chain(*groups)))
        ends = itertools.pairwise(itertools.accumulate(map(len, groups), initial=0))
        return x.reshape([math.prod(x.shape[start:end]) for start, end in ends])

    if not x.size:
        return jnp.zeros_like(like)
    x, y = map(matrices, (x, y), *dimension_numbers, (True, False))
    product = node("MatMul", x, y, shape=(*x.shape[:-1], y.shape[-1]))
    return product.reshape(like.shape).astype(like.dtype)


def _convolve(x: Array, kernel: Array, *, like: Like, **params: Any) -> Array:
    if params["batch_group_count"] > 1:
        raise UnsupportedError("with batch groups")
    inputs, weights, outputs = params["dimension_numbers"]
    spacings = zip(params["padding"], params["lhs_dilation"], strict=True)
    padding = [(0, 0, 0)] * 2 + [(*ends, step - 1) for ends, step in spacings]
    found = node(
        "Conv",
        lax.pad(x.transpose(inputs), np.zeros((), x.dtype), padding),
        kernel.transpose(weights),
        shape=[like.shape[axis] for axis in outputs],
        strides=tuple(params["window_strides"]),
        dilations=tuple(params["rhs_dilation"]),
        group=params["feature_group_count"],
    )
    return found.transpose(np.argsort(outputs).tolist())


RULES: dict[str, Rule] = {
    **{f"reduce_{name}": functools.partial(_reduce, name) for name in REDUCTIONS},
    "argmax": functools.partial(_place_of, "ArgMax"),
    "argmin": functools.partial(_place_of, "ArgMin"),
    "conv_general_dilated": _convolve,
    "cummax": _running(jnp.maximum),
    "cummin": _running(jnp.minimum),
    "cumprod": _running(jnp.multiply),
    "cumsum": _running_sum,
    "dot_general": _dot,
    "reduce_window_max": functools.partial(_pool, jnp.max, -np.inf),
    "reduce_window_min": functools.partial(_pool, jnp.min, np.inf),
    "reduce_window_sum": functools.partial(_pool, jnp.sum, 0),
    "sort": _sort,
    "top_k": _top_k,
}
