"""Rules for the primitives that work on each element by itself."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array
from onnx.helper import np_dtype_to_tensor_dtype

from pcjax.export.onnx.nodes import Like, Rule, UnsupportedError, carried, node, widened

SAME_NAME = (
    "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp log neg sign sin sinh sqrt tan tanh"
    " floor max min"
).split()


def _is_float(x: Array) -> bool:
    return jnp.issubdtype(x.dtype, np.floating)


def _plain(operator: str) -> Rule:
    return lambda *xs, like, **_: node(operator, *map(widened, xs)).astype(like.dtype)


def _wrapping(operator: str) -> Rule:
    """Sums and products have the same bits whether or not their operands have a sign."""

    def rule(*xs: Array, like: Like, **_: object) -> Array:
        signed = like.dtype if like.dtype.kind == "f" else f"i{max(like.dtype.itemsize, 4)}"
        return node(operator, *(x.astype(signed) for x in xs)).astype(like.dtype)

    return rule


def _comparison(operator: str) -> Rule:
    return lambda x, y, **_: node(operator, widened(x), widened(y), dtype=bool)


def _logical(operator: str) -> Rule:
    return lambda *xs, **_: node(operator if xs[0].dtype == bool else f"Bitwise{operator}", *xs)


def _formula(function: Callable[..., Array]) -> Rule:
    return lambda *xs, **_: function(*xs)


def _cast(x: Array, dtype: DTypeLike) -> Array:
    to = np_dtype_to_tensor_dtype(np.dtype(dtype))
    return x if x.dtype == dtype else node("Cast", x, dtype=dtype, to=to)


def _convert(x: Array, *, new_dtype: np.dtype, **_: object) -> Array:
    if not (_is_float(x) and jnp.issubdtype(new_dtype, np.integer)):
        return _cast(_cast(x, new_dtype), carried(new_dtype))
    # XLA saturates, and takes NaN for zero. ONNX leaves both open.
    limits, number = np.iinfo(new_dtype), x.dtype.type
    beyond = number(limits.max + 1)
    inside = jnp.clip(jnp.where(x == x, x, 0), number(limits.min), np.nextafter(beyond, number(0)))
    return jnp.where(x >= beyond, np.array(limits.max, new_dtype), _cast(inside, new_dtype))


def _select(which: Array, *cases: Array, like: Like, **_: object) -> Array:
    """Only floats need Where, which takes several times as long as arithmetic."""
    chosen, *others = cases
    for number, case in enumerate(others, 1):
        taken = which if which.dtype == bool else which == number
        if _is_float(case):
            chosen = node("Where", taken, case, chosen, dtype=case.dtype)
        elif case.dtype == bool:
            chosen = taken & case | ~taken & chosen
        else:
            chosen += taken.astype(case.dtype) * (case - chosen)
    return jnp.broadcast_to(chosen, like.shape)


def _divide(x: Array, y: Array, **_: object) -> Array:
    if _is_float(x):
        return node("Div", x, y)
    # XLA's x / 0 is -1, where ONNX Runtime would stop.
    top, bottom = widened(x), widened(y)
    zero = (bottom == 0).astype(top.dtype)
    return (node("Div", top, bottom + zero) | -zero).astype(x.dtype)


def _remainder(x: Array, y: Array, **_: object) -> Array:
    return node("Mod", x, y, fmod=1) if _is_float(x) else x - lax.div(x, y) * y


def _shift(direction: str, x: Array, amount: Array, **_: object) -> Array:
    """A shift by the whole width or more gives zero."""
    size = x.dtype.itemsize
    unsigned, wide = f"u{size}", f"u{max(size, 4)}"
    within = (amount >= 0) & (amount < 8 * size)
    operands = x.astype(unsigned).astype(wide), (amount & (8 * size - 1)).astype(wide)
    shifted = node("BitShift", *operands, direction=direction).astype(x.dtype)
    return shifted & (-within.astype(np.int32)).astype(x.dtype)


def _shift_with_sign(x: Array, amount: Array) -> Array:
    sign = (-(x.astype(f"i{x.dtype.itemsize}") < 0).astype(np.int32)).astype(x.dtype)
    return lax.shift_right_logical(x ^ sign, amount) ^ sign


def _count_bits(x: Array) -> Array:
    """Sums of 2, 4 and 8 bits side by side. The product adds the four bytes into the highest."""
    if x.dtype.itemsize > 4:
        raise UnsupportedError(f"on {x.dtype}")

    def down(bits: Array, places: int) -> Array:
        return node("BitShift", bits, np.uint32(places), direction="RIGHT")

    bits = x.astype(f"u{x.dtype.itemsize}").astype(np.uint32)
    bits -= down(bits, 1) & 0x55555555
    bits = (bits & 0x33333333) + (down(bits, 2) & 0x33333333)
    return down(((bits + down(bits, 4)) & 0x0F0F0F0F) * 0x01010101, 24).astype(x.dtype)


def _next_after(x: Array, target: Array) -> Array:
    """Adding just over half a unit in the last place rounds to the neighbouring float.

    That is exact but within 2²⁴ of the smallest normal number, where the step is that number.
    """
    info = np.finfo(x.dtype)
    step = jnp.maximum(jnp.minimum(abs(x), info.max) * (info.eps / 2 * (1 + info.eps)), info.tiny)
    return jnp.where(target == x, x, jnp.where(target > x, x + step, x - step))


def _atan2(y: Array, x: Array) -> Array:
    angle = jnp.arctan(jnp.where(y == 0, 0, y / abs(x)))
    return jnp.where(x < 0, jnp.where(y < 0, -np.pi - angle, np.pi - angle), angle)


def _round(x: Array, *, rounding_method: lax.RoundingMethod, **_: object) -> Array:
    even = node("Round", x)
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return even
    return jnp.where(abs(x - even) == 0.5, x + jnp.sign(x) / 2, even)


def _integer_power(x: Array, *, y: int, **_: object) -> Array:
    power = functools.reduce(lax.mul, [x] * abs(y)) if y else jnp.ones_like(x)
    return 1 / power if y < 0 else power


FORMULAS: dict[str, Callable[..., Array]] = {
    "atan2": _atan2,
    "cbrt": lambda x: jnp.sign(x) * abs(x) ** (1 / 3),
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "erfc": lambda x: 1 - lax.erf(x),
    "exp2": lambda x: 2.0**x,
    "expm1": lambda x: jnp.exp(x) - 1,
    "is_finite": lambda x: abs(x) < np.inf,
    "log1p": lambda x: jnp.log(1 + x),
    "log2": lambda x: jnp.log(x) / float(np.log(2)),
    "ne": lambda x, y: ~(x == y),
    "nextafter": _next_after,
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "population_count": _count_bits,
    "pow": lambda x, y: node("Pow", x, y.astype(x.dtype)),
    "rsqrt": lambda x: node("Reciprocal", jnp.sqrt(x)),
    "shift_right_arithmetic": _shift_with_sign,
    "square": lambda x: x * x,
}

RULES: dict[str, Rule] = {
    **{name: _plain(name.title()) for name in SAME_NAME},
    **{name: _wrapping(name.title()) for name in ("add", "sub", "mul")},
    **{name: _logical(name.title()) for name in ("and", "or", "xor", "not")},
    **{name: _formula(function) for name, function in FORMULAS.items()},
    **dict.fromkeys(("eq", "eq_to"), _comparison("Equal")),
    **dict.fromkeys(("lt", "lt_to"), _comparison("Less")),
    **dict.fromkeys(("le", "le_to"), _comparison("LessOrEqual")),
    "gt": _comparison("Greater"),
    "ge": _comparison("GreaterOrEqual"),
    "add_any": _wrapping("Add"),
    "convert_element_type": _convert,
    "div": _divide,
    "integer_pow": _integer_power,
    "logistic": _plain("Sigmoid"),
    "rem": _remainder,
    "round": _round,
    "select_n": _select,
    "shift_left": functools.partial(_shift, "LEFT"),
    "shift_right_logical": functools.partial(_shift, "RIGHT"),
}
