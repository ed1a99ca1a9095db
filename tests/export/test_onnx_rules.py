"""Each primitive's ONNX form against XLA, on the cases where the two standards differ."""

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from jax import lax

import pcjax
from pcjax.export.onnx import converter, elementwise
from pcjax.export.onnx.graph import Graph
from pcjax.export.onnx.nodes import IR_VERSION, OPSET

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 5, 6)).astype("f4")
AT = np.array([[0, 3, -1], [3, 9, 2], [-7, 1, 1], [2, 2, 4]], "i4")  # Some repeat or stick out.
FLOATS = np.array([0, 0.5, -0.5, 1, 1.5, 2.5, -2.5, 0.3, -70, 3e9, -3e9, np.inf, -np.inf], "f4")


def in_onnx(function, *inputs):
    graph, jaxpr = Graph(), converter.trace(function, *inputs)
    names = list(map(graph.input, inputs))
    model = onnx.helper.make_model(
        graph.finish(converter.convert(graph, jaxpr, names), jaxpr.out_avals),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
    )
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))


def agree(function, *inputs, tolerance=1e-5):
    expected = jax.tree.leaves(jax.jit(function)(*inputs))
    for n, (found, wanted) in enumerate(zip(in_onnx(function, *inputs), expected, strict=True)):
        slack = tolerance * (found.dtype.kind == "f")
        np.testing.assert_allclose(found, wanted, slack, slack, err_msg=f"result {n}", strict=True)


@pytest.mark.parametrize("dtype", ["i1", "i4", "u4"])
def test_integers_wrap_shift_and_divide_as_in_xla(dtype):
    limits = np.iinfo(dtype)
    values = np.array([0, 1, 2, 7, 8, 31, 32, -1, -5, limits.max, limits.min]).astype(dtype)
    names = "add sub mul div rem max min lt le gt ge eq ne bitwise_and bitwise_or bitwise_xor"
    names += " shift_left shift_right_logical shift_right_arithmetic"

    def function(x, y):
        unary = ~x, -x, lax.population_count(x), x.astype("f4"), x.astype("u1"), x.max(0)
        more = jnp.where(x < y, x, y), x // y, x % y, jnp.sort(y), y.sum(1, dtype), y.cumsum(1)
        return [getattr(lax, name)(x, y) for name in names.split()], unary, more

    agree(function, *np.meshgrid(values, values, indexing="ij"))


def test_float_functions():
    names = {*elementwise.SAME_NAME, "cbrt", "erfc", "exp2", "expm1", "log1p", "logistic", "rsqrt"}
    functions = [getattr(lax, name) for name in sorted(names - {"max", "min"})]
    functions += [jnp.log2, jnp.square, jax.nn.gelu, jax.nn.softplus, jax.nn.selu, jax.nn.softmax]
    agree(lambda x: [f(x) for f in functions] + [x**-3, x**0, 2**x, x % 0.3], X)
    finite = FLOATS[:-2]
    agree(lambda x: jnp.arctan2(x[:, None], x[None]), finite)


def test_rounding_is_exact():
    def function(x):
        whole = [x.astype(dtype) for dtype in ("i4", "u4", "i1", bool)]
        return whole, jnp.round(x), lax.round(x), jnp.isfinite(x), x.astype("bfloat16").astype("f4")

    agree(function, np.append(FLOATS, np.float32(np.nan)), tolerance=0)
    values = np.concatenate([X.ravel(), 2.0 ** np.arange(-90, 90), [np.inf]], dtype="f4")
    agree(lambda x: (jnp.nextafter(x, np.inf), jnp.nextafter(-x, -np.inf)), values, tolerance=0)
    agree(lambda x: jnp.nextafter(x, 0), values[:-1], tolerance=0)


CASES = {
    "layout": lambda x, at: (
        lax.pad(x, 7.0, [(1, -2, 0), (-1, 2, 2), (0, 0, 1)]),
        jnp.pad(x > 0, 1),
        jnp.pad(x, 2, "edge"),
        (x[::-1, 1::2], jnp.tile(at, (2, 3)), jnp.roll(x, 2, 1), jnp.split(x, [1, 1, 4], 2)),
        (jnp.unstack(x, axis=1), jnp.stack([at, -at], 1), jnp.concatenate([x[:, :0], x], 1)),
        (lax.reshape(x, (30, 4), (2, 1, 0)), jnp.eye(3), jnp.zeros((2, 3)) + x[0, 0, 0]),
    ),
    "gathers": lambda x, at: (
        (x[at], x[:, at], x[at, :, at], x[at, 1:3], x.ravel()[at], (x > 0)[at]),
        (x.at[:, at].get(mode="fill", fill_value=2), jnp.take_along_axis(x[..., 0], at, 1)),
        jax.vmap(lambda x, at: lax.dynamic_slice(x, at[:2], (2, 3)))(x, at),
    ),
    "scatters": lambda x, at: (
        [getattr(x.at[:, at], how)(x[:, :4, None]) for how in "add subtract multiply min".split()],
        (at.at[at].max(5), at.at[at, 1].add(at, mode="clip"), x.at[at[1]].set(x[:3])),
        (jnp.zeros(5, bool).at[at].set(True), x.at[at, 1:3].add(1.0), x.at[..., 3].set(0)),
        jax.vmap(lambda x, at: x.at[at].add(x[:3]))(x, at),
    ),
    "dynamic slices": lambda x, at: [
        (lax.dynamic_slice(x, row, (2, 5, 3)), lax.dynamic_update_slice(x, -x[:2, :, :3], row))
        for row in at
    ],
    "reductions": lambda x, at: (
        (x.sum((0, 2)), x.prod(1), x.min(), x.var(2), (x > 1).any(1), (x > -1).all(0)),
        (at.argmax(0), at.argmin(1), (at > 0).argmax(1), x.cumsum(1), x.cumprod(2)),
        (lax.cumsum(at, 1, reverse=True), lax.cummax(x, 1), lax.cummin(at, 0, reverse=True)),
    ),
    "orders": lambda x, at: (
        (jnp.argsort(at.ravel()), jnp.lexsort((x, x.round())), jnp.argsort(x > 0, 1)),
        (lax.top_k(x.round() + 0.5, 3), jnp.flatnonzero(at > 1, size=9), jnp.median(x, 1)),
        jnp.searchsorted(jnp.sort(x.ravel()), x[0]),
    ),
    "products": lambda x, at: (
        (jnp.einsum("abc,dbc->bda", x, x), x @ x[0, 0], jnp.vdot(x, x), at @ at.T),
        (x[..., :0] @ x[0, :0], jnp.einsum("a,b->ab", x[0, 0], x[1, 1])),
    ),
    "windows": lambda x, at: (
        lax.conv_general_dilated(
            x, x[:2, :3], (2,), [(2, 1)], (2,), (2,), ("NWC", "WIO", "NWC"), feature_group_count=2
        ),
        lax.reduce_window(x, -np.inf, lax.max, (1, 3, 2), (1, 2, 1), "SAME"),
        lax.reduce_window(x, 0.0, lax.add, (2, 2, 1), (1, 1, 2), "VALID"),
    ),
    "control": lambda x, at: (
        lax.scan(lambda total, row: (total + row * x[0], total), x[1], x, reverse=True),
        lax.scan(lambda total, row: (total + row, total), x[1], x[:1]),
        [lax.fori_loop(0, turns, lambda n, y: y + n * x, x) for turns in at[0]],
        [lax.switch(n, [jnp.sin, lambda y: y, lambda y: y * x], x) for n in at[1:3, 1:].ravel()],
        (lax.select_n(at % 3, at, -at, 2 * at), jax.checkpoint(jnp.cos)(x)),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_arrays(case):
    agree(CASES[case], X, AT)


def test_a_primitive_with_no_rule_is_named_only_if_its_result_is_used():
    with pytest.raises(pcjax.InputError, match=r"no rule for JAX's lgamma, .* at .*rules.py:\d+"):
        in_onnx(lambda x: lax.map(lambda row: lax.lgamma(row), x) + 1, X)
    with pytest.raises(pcjax.InputError, match="JAX's reduce_or on int32"):
        in_onnx(jnp.bitwise_or.reduce, AT)
    agree(lambda x: (lax.lgamma(x), jax.random.split(jax.random.key(0)), x + 1)[2], X)
