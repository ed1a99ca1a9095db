"""ONNX operators as a JAX primitive, so that the rule for each of JAX's own is written in JAX.

A rule is called as its primitive is, with `like`, the type of the first result, as a further
keyword. It may use `node` and any simpler primitive. Rules are traced with 64-bit types on.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array

type Rule = Callable[..., Array | Sequence[Array]]
type Like = jax.ShapeDtypeStruct

OPSET, IR_VERSION = 18, 8  # the first with bitwise operators, and with min and max in a scatter

NODE = Primitive("onnx_node")
NODE.multiple_results = True
NODE.def_abstract_eval(lambda *_, results, **__: results)


class UnsupportedError(Exception):
    """A rule does not cover this use of its primitive. The message completes "PRIMITIVE ..."."""


def carried(dtype: DTypeLike) -> np.dtype:
    """The type that holds such values. Few of ONNX Runtime's CPU kernels take 16-bit floats."""
    if jnp.issubdtype(dtype, jax.dtypes.extended) or jnp.issubdtype(dtype, np.complexfloating):
        raise UnsupportedError(f"on {dtype}")
    half = jnp.issubdtype(dtype, np.floating) and np.dtype(dtype).itemsize < 4
    return np.dtype(np.float32 if half else dtype)


def widened(x: Array) -> Array:
    """The same values, in a type that every arithmetic kernel takes."""
    if x.dtype == np.uint64:
        raise UnsupportedError("on uint64")
    if x.dtype.itemsize < 4:
        return x.astype(np.int32)
    return x.astype(np.int64) if x.dtype == np.uint32 else x


def nodes(
    operator: str,
    inputs: Sequence[ArrayLike | Sequence[int]],
    results: Sequence[tuple[Sequence[int], DTypeLike]],
    **attributes: Any,
) -> list[Array]:
    """An operator's results, given their shapes and types. An input may be a list of integers."""
    return NODE.bind(
        *(np.array(x, np.int64) if isinstance(x, Sequence) else x for x in inputs),
        operator=operator,
        results=tuple(jax.core.ShapedArray(tuple(shape), np.dtype(t)) for shape, t in results),
        attributes=tuple(attributes.items()),
    )


def node(
    operator: str,
    *inputs: Any,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    **attributes: Any,
) -> Array:
    """An operator's one result: by default of the inputs' joint shape and the first one's type."""
    shape = np.broadcast_shapes(*(x.shape for x in inputs)) if shape is None else shape
    dtype = inputs[0].dtype if dtype is None else dtype
    return nodes(operator, inputs, [(shape, dtype)], **attributes)[0]
