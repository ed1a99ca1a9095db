"""An ONNX graph under construction. Values are known by their names."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pcjax.errors import InputError
from pcjax.export.onnx.nodes import carried

MISSING = "Missing"  # stands for a primitive with no rule, which matters only if its result is read


def described(name: str, like: Any) -> onnx.ValueInfoProto:
    """A graph's input or output, with the shape and type of `like`."""
    kind = helper.np_dtype_to_tensor_dtype(carried(like.dtype))
    return helper.make_tensor_value_info(name, kind, like.shape)


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)


class Graph:
    """The body of a loop or a branch has an `outer` graph, whose values it may read."""

    def __init__(self, outer: "Graph | None" = None) -> None:
        self._numbers: Iterator[int] = outer._numbers if outer else itertools.count()
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[object, onnx.TensorProto] = {}
        self._inputs: list[onnx.ValueInfoProto] = []
        self.unexpanded: dict[str, tuple[str, tuple[int, ...]]] = {}  # what Expand read, its shape

    def _name(self) -> str:
        return f"v{next(self._numbers)}"

    def input(self, like: Any, name: str = "") -> str:
        """The next input."""
        self._inputs.append(described(name or self._name(), like))
        return self._inputs[-1].name

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        """Equal constants are stored once."""
        array = np.asarray(value, dtype).astype(carried(dtype), copy=False)
        key = array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, self._name())
        return self._constants[key].name

    def add_many(self, operator: str, inputs: Sequence[str], count: int, **more: Any) -> list[str]:
        """The `count` results of a new node."""
        results = [self._name() for _ in range(count)]
        self._nodes.append(helper.make_node(operator, inputs, results, **more))
        return results

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """The one result of a new node."""
        return self.add_many(operator, inputs, 1, **attributes)[0]

    def finish(
        self, results: Sequence[str], likes: Sequence[Any], names: Sequence[str] = ()
    ) -> onnx.GraphProto:
        """The graph, with only what these results need."""
        names = names or [self._name() for _ in results]
        # An output must be made in its own graph, and only once.
        ends = [helper.make_node("Identity", [a], [b]) for a, b in zip(results, names, strict=True)]
        needed, kept = set(names), []
        for node in reversed(self._nodes + ends):
            if not needed.isdisjoint(node.output):
                needed.update(_reads(node))
                kept.append(node)
        for node in kept:
            if node.op_type == MISSING:
                raise InputError(node.doc_string)
        outputs = list(map(described, names, likes))
        constants = [tensor for tensor in self._constants.values() if tensor.name in needed]
        return helper.make_graph(kept[::-1], self._name(), self._inputs, outputs, constants)
