"""From a traced JAX program to ONNX nodes: calls are inlined, and loops stay loops."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import source_info_util
from jax.extend.core import Literal

from pcjax.export.onnx import elementwise, indexing, layout, reductions
from pcjax.export.onnx.graph import MISSING, Graph
from pcjax.export.onnx.nodes import NODE, UnsupportedError, carried

type JaxprEqn = Any  # JAX's own type does not say that its values are arrays.

RULES = elementwise.RULES | layout.RULES | indexing.RULES | reductions.RULES
CALLS = "jit closed_call eval_jaxpr custom_jvp_call custom_vjp_call checkpoint remat2".split()
BROADCASTING = (
    "Add Sub Mul Div Max Min Where Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor"
).split()
FLAG, TURN = jax.ShapeDtypeStruct((), bool), jax.ShapeDtypeStruct((), np.int64)


def trace(function: Callable[..., Any], *likes: Any) -> Any:
    """The function's jaxpr, with JAX's compound primitives taken apart."""
    return jax.jit(function).trace(*likes).lojax.jaxpr


def convert(graph: Graph, jaxpr: Any, inputs: Sequence[str]) -> list[str]:
    """Adds a jaxpr to the graph, and returns its results."""
    program = getattr(jaxpr, "jaxpr", jaxpr)
    values = dict(zip(program.invars, inputs, strict=True))
    for variable, value in zip(program.constvars, getattr(jaxpr, "consts", ()), strict=True):
        values[variable] = graph.constant(value, variable.aval.dtype)

    def read(atom: Any) -> str:
        is_literal = isinstance(atom, Literal)
        return graph.constant(atom.val, atom.aval.dtype) if is_literal else values[atom]

    for equation in program.eqns:
        name, operands = equation.primitive.name, list(map(read, equation.invars))
        try:
            results = STRUCTURES.get(name, _by_rule)(graph, equation, operands)
        except UnsupportedError as error:
            place = source_info_util.summarize(equation.source_info)
            used = f"{name} {error}".strip() + f", which the network uses at {place}" * bool(place)
            message = (
                f"The ONNX export has no rule for JAX's {used}. "
                "Write that another way, or export to model.shlo."
            )
            results = graph.add_many(MISSING, [], len(equation.outvars), doc_string=message)
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, program.outvars))


@functools.lru_cache(maxsize=4096)
def _rewritten(name: str, inputs: tuple, outputs: tuple, params: tuple) -> Any:
    """The jaxpr of a primitive's rule."""
    rule = functools.partial(RULES[name], like=outputs[0], **dict(params))
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
        jaxpr = jax.make_jaxpr(rule)(*inputs)
    found, wanted = ([(x.shape, x.dtype) for x in xs] for xs in (jaxpr.out_avals, outputs))
    assert found == wanted, f"The rule for {name} gives {found}, not {wanted}."
    return jaxpr


def _by_rule(graph: Graph, equation: JaxprEqn, operands: list[str]) -> list[str]:
    if (name := equation.primitive.name) not in RULES:
        raise UnsupportedError
    inputs, outputs = (
        tuple(jax.ShapeDtypeStruct(x.aval.shape, carried(x.aval.dtype)) for x in variables)
        for variables in (equation.invars, equation.outvars)
    )
    if not any(like.size for like in outputs):  # To ONNX's Reshape, a zero is not a size.
        return [graph.constant(np.zeros(like.shape), like.dtype) for like in outputs]
    jaxpr = _rewritten(name, inputs, outputs, tuple(equation.params.items()))
    return convert(graph, jaxpr, operands)


def _node(graph: Graph, equation: JaxprEqn, operands: list[str]) -> list[str]:
    operator, shapes = equation.params["operator"], [x.aval.shape for x in equation.invars]
    # JAX spells out a broadcast, which XLA would fuse away. ONNX Runtime would fill an array.
    whole = equation.outvars[0].aval.shape
    for place, name in enumerate(operands if operator in BROADCASTING else ()):
        if name in graph.unexpanded:
            operands[place], shapes[place] = graph.unexpanded[name]
    attributes = dict(equation.params["attributes"])
    results = graph.add_many(operator, operands, len(equation.outvars), **attributes)
    if operator == "Expand":
        graph.unexpanded[results[0]] = operands[0], shapes[0]
    elif operator in BROADCASTING and (shape := np.broadcast_shapes(*shapes)) != whole:
        small, results = results[0], [graph.add("Expand", results[0], graph.constant(whole))]
        graph.unexpanded[results[0]] = small, shape
    return results


def _call(graph: Graph, equation: JaxprEqn, operands: list[str]) -> list[str]:
    params = equation.params
    return convert(graph, params["jaxpr" if "jaxpr" in params else "call_jaxpr"], operands)


def _branch(graph: Graph, equation: JaxprEqn, operands: list[str]) -> list[str]:
    index, *inputs = operands
    likes = [x.aval for x in equation.outvars]

    def choose(graph: Graph, branches: Sequence[Any]) -> list[str]:
        if len(branches) == 1:
            return convert(graph, branches[0], inputs)
        last, earlier = Graph(graph), Graph(graph)
        return graph.add_many(
            "If",
            [graph.add("Equal", index, graph.constant(len(branches) - 1, np.int32))],
            len(likes),
            then_branch=last.finish(convert(last, branches[-1], inputs), likes),
            else_branch=earlier.finish(choose(earlier, branches[:-1]), likes),
        )

    return choose(graph, equation.params["branches"])


def _while(graph: Graph, equation: JaxprEqn, operands: list[str]) -> list[str]:
    params, likes = equation.params, [x.aval for x in equation.outvars]
    if params["cond_jaxpr"].out_avals[0].shape:
        raise UnsupportedError("under vmap, with a length for each member")
    middle, end = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    body = Graph(graph)
    state = list(map(body.input, (TURN, FLAG, *likes)))[2:]
    state = convert(body, params["body_jaxpr"], operands[middle:end] + state)
    again = convert(body, params["cond_jaxpr"], operands[:middle] + state)
    start = convert(graph, params["cond_jaxpr"], operands[:middle] + operands[end:])
    loop = body.finish(again + state, [FLAG, *likes])
    return graph.add_many("Loop", ["", *start, *operands[end:]], len(likes), body=loop)


def _scan(graph: Graph, equation: JaxprEqn, operands: list[str]) -> list[str]:
    params, jaxpr = equation.params, equation.params["jaxpr"]
    if not (length := params["length"]):
        raise UnsupportedError("of length 0")
    fixed, state, rows = map(list, params["ft_in"].update(operands).unpack())
    carries = len(state)
    body = graph if length == 1 else Graph(graph)
    if length == 1:
        turn = graph.constant(0)
    else:
        turn, flag, *inner = map(body.input, (TURN, FLAG, *jaxpr.out_avals[:carries]))
        turn = body.add("Sub", body.constant(length - 1), turn) if params["reverse"] else turn
    rows = [body.add("Gather", x, turn) for x in rows]
    results = convert(body, jaxpr, fixed + (state if length == 1 else inner) + rows)
    if length == 1:
        stacked = [graph.add("Unsqueeze", x, graph.constant([0])) for x in results[carries:]]
        return results[:carries] + stacked
    loop = body.finish([flag, *results], [FLAG, *jaxpr.out_avals])
    inputs = [graph.constant(length), graph.constant(True, bool), *state]
    results = graph.add_many("Loop", inputs, len(results), body=loop)
    if params["reverse"]:
        backwards = graph.constant(np.arange(length)[::-1])
        results[carries:] = [graph.add("Gather", x, backwards) for x in results[carries:]]
    return results


STRUCTURES: dict[str, Callable[[Graph, JaxprEqn, list[str]], list[str]]] = {
    **dict.fromkeys(CALLS, _call),
    NODE.name: _node,
    "cond": _branch,
    "scan": _scan,
    "while": _while,
}
