"""A StableHLO module that MLIR has verified, as plain values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from augend.errors import InputError
from augend.frontends.importing import CheckedNode
from augend.frontends.names import layer_name
from augend.frontends.shapes import Declared, shown
from augend.ir import Shape
from augend.ir.requirements import agree
from augend.numerics import dtypes
from augend.numerics.dtypes import DType

ELEMENT_TYPES = {
    "i1": dtypes.boolean,
    "i8": dtypes.i8,
    "ui8": dtypes.u8,
    "i16": dtypes.i16,
    "ui16": dtypes.u16,
    "i32": dtypes.i32,
    "i64": dtypes.i64,
    "f8E4M3": dtypes.fp8_e4m3,
    "f8E4M3FN": dtypes.fp8_e4m3fn,
    "f8E5M2": dtypes.fp8_e5m2,
    "f16": dtypes.f16,
    "bf16": dtypes.bf16,
    "f32": dtypes.f32,
    "f64": dtypes.f64,
}


@dataclass(frozen=True, slots=True, eq=False)
class Declaration:
    """A value. Its `dtype` and `shape` are for use once the module is known to be supported."""

    element: str
    """The element type as MLIR spells it. What is not a tensor has a description instead."""
    dimensions: Declared

    @property
    def dtype(self) -> DType:
        return ELEMENT_TYPES[self.element]

    @property
    def shape(self) -> Shape:
        """Without the dynamic dimensions."""
        return tuple(n for n in self.dimensions or () if isinstance(n, int))


@dataclass(frozen=True, slots=True, eq=False)
class Node(CheckedNode):
    operation: str
    """Without "stablehlo.", and with its target if it is a custom call."""
    scope: str
    """JAX's path to it, such as "jit(f)/dense/dot_general"."""
    place: str
    operands: tuple[Declaration, ...]
    results: tuple[Declaration, ...]
    attributes: Mapping[str, Any]
    data: memoryview
    """A dense constant's elements."""
    bodies: tuple[Body, ...] = ()
    """Those of a loop or a branch."""

    @property
    def label(self) -> str:
        return f"{self.operation} at {self.place}"

    @property
    def layer(self) -> str:
        """What the report calls its sum: the scopes that the user named, without JAX's own."""
        scopes = (s for s in self.scope.split("/")[:-1] if not s.startswith(("jit(", "pjit(")))
        return layer_name("/".join(scopes)) or self.operation

    @property
    def result(self) -> Declaration:
        return self.results[0]

    @property
    def callee(self) -> str | None:
        """The function that stands for this node, if one does."""
        key = {"func.call": "callee", "composite": "decomposition"}.get(self.operation)
        return None if key is None else str(self.attributes[key])

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.label}: {problem}; check the inputs' shapes, or export it again")

    def need_sizes(self, shape: Shape, wanted: Shape, what: str) -> None:
        """MLIR's verifier cannot compare dynamic dimensions."""
        if len(shape) != len(wanted) or not all(map(agree, shape, wanted)):
            raise self.error(f"{what} has shape {shown(shape)}, not {shown(wanted)}")


class Body(NamedTuple):
    """A function, or a body of a loop or a branch."""

    arguments: tuple[Declaration, ...]
    nodes: tuple[Node, ...]
    returned: tuple[Declaration, ...]

    def walk(self) -> list[Node]:
        """Its nodes, and those inside its loops and branches."""
        inner = (each for node in self.nodes for body in node.bodies for each in body.walk())
        return [*self.nodes, *inner]

    def captured(self) -> list[Declaration]:
        """What it reads of the bodies around it."""
        own = {*self.arguments, *(x for node in self.nodes for x in node.results)}
        read = [*self.returned, *(x for node in self.nodes for x in node.operands)]
        read += (x for node in self.nodes for body in node.bodies for x in body.captured())
        return [x for x in dict.fromkeys(read) if x not in own]


class Module(NamedTuple):
    functions: Mapping[str, Body]
    entry_name: str
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]

    @property
    def entry(self) -> Body:
        return self.functions[self.entry_name]
