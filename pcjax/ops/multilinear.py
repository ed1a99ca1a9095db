"""A hand-written backward pass that leaves forward mode working, as `jax.custom_vjp` does not.

JAX gets reverse mode by transposing forward mode, and cannot transpose a loop of unknown length.
So the tangent is one primitive here, whose transpose is the backward pass.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

type Forward = Callable[..., Array]
type Backward = Callable[..., Sequence[Array]]

# Its operands are `fixed` arrays and then tangents. `push(*operands)` is its value, and
# `pull(*fixed arrays, cotangent)` has a cotangent for each tangent.
_tangent = Primitive("multilinear_tangent")


def multilinear(forward: Forward, backward: Backward) -> Forward:
    """`forward(tree, *inputs)`, which is linear in each input and has no derivative in the tree.

    `backward(tree, *inputs, cotangent)` gives the gradients of all inputs.
    """
    function = jax.custom_jvp(forward)

    @function.defjvp
    def jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        leaves, structure = jax.tree.flatten(primals)
        fixed = len(leaves)

        def push(*operands: Array) -> Array:
            tree, *inputs = jax.tree.unflatten(structure, operands[:fixed])
            terms = (
                function(tree, *inputs[:place], tangent, *inputs[place + 1 :])
                for place, tangent in enumerate(operands[fixed:])
            )
            return functools.reduce(operator.add, terms)

        def pull(*operands: Array) -> Sequence[Array]:
            return backward(*jax.tree.unflatten(structure, operands[:fixed]), operands[fixed])

        output = function(*primals)
        rules = {"push": push, "pull": pull, "fixed": fixed, "like": jax.typeof(output)}
        return output, _tangent.bind(*leaves, *tangents[1:], **rules)

    return function


def _push(*operands: Array, push: Forward, **_: object) -> Array:
    return push(*operands)


def _transpose(
    cotangent: Array, *operands: Array, pull: Backward, fixed: int, **_: object
) -> list[Array | None]:
    gradients = pull(*operands[:fixed], ad.instantiate_zeros(cotangent))
    wanted = map(ad.is_undefined_primal, operands[fixed:])
    return [None] * fixed + [d if want else None for d, want in zip(gradients, wanted, strict=True)]


def _jvp(
    operands: Sequence[Array], tangents: Sequence[Array], push: Forward, **_: object
) -> tuple[Array, Array]:
    return jax.jvp(push, tuple(operands), tuple(map(ad.instantiate_zeros, tangents)))


def _batch(
    operands: Sequence[Array],
    axes: Sequence[int | None],
    push: Forward,
    pull: Backward,
    fixed: int,
    like: jax.core.ShapedArray,
) -> tuple[Array, int]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    tangents = [
        jnp.broadcast_to(x, (size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(operands[fixed:], axes[fixed:], strict=True)
    ]
    output = _tangent.bind(
        *operands[:fixed],
        *tangents,
        push=jax.vmap(push, (*axes[:fixed], *[0] * len(tangents))),
        pull=jax.vmap(pull, (*axes[:fixed], 0)),
        fixed=fixed,
        like=jax.core.ShapedArray((size, *like.shape), like.dtype),
    )
    return output, 0


_tangent.def_impl(_push)
_tangent.def_abstract_eval(lambda *operands, like, **_: like)
mlir.register_lowering(_tangent, mlir.lower_fun(_push, multiple_results=False))
ad.primitive_transposes[_tangent] = _transpose
ad.primitive_jvps[_tangent] = _jvp
batching.primitive_batchers[_tangent] = _batch
