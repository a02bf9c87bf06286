"""A TOSA graph as its file states it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from augend.errors import InputError
from augend.frontends.data_movement import Sliding, check_padded, paired
from augend.frontends.importing import CheckedNode, Operand
from augend.frontends.names import layer_name, quoted
from augend.frontends.shapes import Declared, shown
from augend.ir import Shape
from augend.ir.window import padded_shape
from augend.lang.values import Symbolic
from augend.numerics.dtypes import DType, bf16, boolean, f16, f32, i8, i16, i32, i64

STORAGE = {"bool": boolean, "shape": i64} | {t.name: t for t in (i8, i16, i32, f16, bf16, f32)}
"""The types that can be imported, and what holds each."""


@dataclass(frozen=True, slots=True, eq=False)
class Declaration:
    """A tensor, or a shape value, which is a vector of type "shape"."""

    name: str
    type: str
    shape: Declared
    data: memoryview
    is_variable: bool = False


@dataclass(frozen=True, eq=False)
class Node(CheckedNode):
    """Its methods are the checked readings of attributes and inputs that rules share."""

    label: str
    operator: str
    inputs: tuple[Declaration, ...]
    outputs: tuple[Declaration, ...]
    attributes: Mapping[str, Any]

    @property
    def dtype(self) -> DType:
        """The type of the result."""
        return STORAGE[self.outputs[0].type]

    @property
    def layer(self) -> str:
        """What the report calls its sum."""
        return layer_name(self.outputs[0].name) or self.operator.lower()

    def error(self, problem: str) -> InputError:
        return invalid(f"{self.label}: {problem}")

    def need_rank(self, operand: Operand, rank: int, what: str) -> None:
        problem = f"{what} has shape {shown(operand.shape)}, but must have {rank} dimensions"
        self.need(operand.ndim == rank, problem)

    def need_accumulator(self, x: Operand) -> None:
        """An f16 sum is taken in f32 even where the file would allow f16."""
        dtype, given = x.dtype, self.attributes["acc_type"]
        allowed = ["i32"] if dtype.is_integer else ["f16", "f32"] if dtype is f16 else ["f32"]
        self.need(given in allowed, f"acc_type is {given}, not {' or '.join(allowed)}")

    def axis_of(self, x: Operand) -> int:
        axis: int = self.attributes["axis"]
        self.need(0 <= axis < x.ndim, f"shape {shown(x.shape)} has no axis {axis}")
        return axis

    def ignores_nan(self, x: Symbolic) -> bool:
        mode = self.attributes["nan_mode"] if x.dtype.is_float else None
        self.need(mode != "unknown", "nan_mode is neither PROPAGATE nor IGNORE")
        return mode == "IGNORE"

    def broadcast(self, *operands: Operand) -> list[Any]:
        """The arrays of an elementwise operator. Unlike NumPy's, they must have one rank."""
        shapes = [operand.shape for operand in operands]
        self.need(
            len(set(map(len, shapes))) == 1
            and all(len(set(sizes) - {1}) <= 1 for sizes in zip(*shapes, strict=True)),
            f"shapes {' and '.join(map(shown, shapes))} do not broadcast together",
        )
        return [operand.array for operand in operands]

    def scalar(self, operand: Operand, what: str) -> Operand:
        """The one element of a vector, which is how TOSA passes a number."""
        self.need_shape(operand, (1,), what)
        return operand.reshaped(())

    def numbers(self, name: str, count: int, least: int | None) -> Shape:
        return self.counted(name, self.attributes[name], count, least)

    def sliding(self, shape: Shape, kernel: Shape) -> Sliding:
        """How a kernel goes over an input whose spatial axes lie between its batch and channels."""
        rank = len(kernel)
        widths, strides = self.numbers("pad", 2 * rank, 0), self.numbers("stride", rank, 1)
        gaps = self.numbers("dilation", rank, 1) if "dilation" in self.attributes else (1,) * rank
        window = Sliding(kernel, strides, gaps, paired(widths))
        padded = padded_shape(shape[1:-1], window.padding)
        box, whole = ("x".join(map(str, extents)) for extents in (window.spans, padded))
        image = f"the {whole} padded input"
        for size, span, stride in zip(padded, window.spans, strides, strict=True):
            self.need(span <= size, f"its {box} window is larger than {image}")
            self.need(
                (size - span) % stride == 0,
                f"stride {list(strides)} does not end on the last element of {image}",
            )
        check_padded((shape[0], *padded, shape[-1]))
        return window


class Graph(NamedTuple):
    nodes: tuple[Node, ...]
    inputs: tuple[Declaration, ...]
    outputs: tuple[Declaration, ...]


def node_label(operator: str, outputs: tuple[str, ...]) -> str:
    """Operators have no names of their own, so each goes by the tensor that it gives."""
    return f"{operator} {quoted(outputs[0])}" if outputs else f"{operator} with no output"


def invalid(problem: str) -> InputError:
    return InputError(f"{problem}; the model is not valid TOSA, so correct it or export it again")
