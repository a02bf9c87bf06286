"""Which f16 and bf16 tensors are held in f32 between nodes, as ONNX Runtime holds them.

Exporters write a norm as single nodes, and its squares do not fit f16 although its result does.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from augend.frontends.importing import Operand
from augend.frontends.onnx.graph import OPERATORS, Graph, Node
from augend.frontends.onnx.types import STORAGE
from augend.lang.arithmetic import cast
from augend.numerics.dtypes import DType, f32
from augend.numerics.floats import is_narrow

NARROW = frozenset({"float16", "bfloat16"})


def _takes_f32(node: Node) -> bool:
    """Products take the model's own types, for which matrix units have instructions. A node that
    only selects elements gives the same whether its input is rounded or its result."""
    kind = OPERATORS[node.operator].kind
    return kind == "computes" or (kind == "selects" and node.is_promoted)


def promote(graph: Graph, types: Mapping[str, str]) -> None:
    """Marks the nodes whose narrow results some other node computes with."""
    wide: set[str] = set()
    rounded = {port.name for port in graph.outputs}
    for node in reversed(graph.nodes):
        operator = OPERATORS[node.operator]
        for body in node.subgraphs:
            promote(body.graph, body.types)
        if node.types[0] in NARROW and operator.kind != "converts":
            node.is_promoted = not wide.isdisjoint(node.outputs)
            node.is_rounded = not node.is_promoted or not rounded.isdisjoint(node.outputs)
        elif node.operator == "DequantizeLinear":
            node.is_rounded = False  # A product may take its codes and scales as they are.
        narrow = [name for name in node.reads if types.get(name) in NARROW]
        if _takes_f32(node):
            wide.update(narrow)
        if not _takes_f32(node) or (operator.kind == "selects" and node.is_rounded):
            rounded.update(narrow[: operator.reads])


class Tensors:
    """The operands by name, each as it was made and, where that is needed, rounded."""

    def __init__(self, types: Mapping[str, str], graph: Graph, given: Mapping[str, Any]) -> None:
        stored = ((name, x.values) for name, x in graph.constants.items())
        self.made: dict[str, Any] = {name: Operand(x, name) for name, x in stored if x is not None}
        self.made |= given
        self._types = types
        self._rounded: dict[str, Operand] = {}

    def is_narrow(self, node: Node) -> bool:
        return not NARROW.isdisjoint(map(self._types.get, node.inputs[:1] + node.outputs))

    def _is_promoted(self, name: str) -> bool:
        return self._types[name] in NARROW and self.made[name].dtype is f32

    def as_declared(self, name: str) -> Any:
        if not self._is_promoted(name):
            return self.made[name]
        if name not in self._rounded:
            self._rounded[name] = _converted(self.made[name], STORAGE[self._types[name]].dtype)
        return self._rounded[name]

    def inputs_of(self, node: Node) -> Sequence[Any]:
        if not _takes_f32(node):
            return [self.as_declared(name) if name else None for name in node.reads]
        given = [self.made.get(name) for name in node.inputs]
        # What is joined or padded must be of one type.
        is_mixed = any(map(self._is_promoted, filter(None, node.inputs)))
        if OPERATORS[node.operator].kind == "selects" and is_mixed:
            return [_converted(x, f32) if x and is_narrow(x.dtype) else x for x in given]
        return given


def _converted(x: Operand, dtype: DType) -> Operand:
    return Operand(cast(x.array, dtype))
