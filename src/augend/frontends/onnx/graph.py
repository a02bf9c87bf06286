"""A model as its file states it, and the table of operators, which their rules fill."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from augend.errors import InputError, UnsupportedError
from augend.frontends.importing import CheckedNode, Operand, folder
from augend.frontends.limits import MAX_LIST_LENGTH
from augend.frontends.names import layer_name, quoted, shortened
from augend.frontends.onnx.tensors import Constant, shape_problem
from augend.frontends.onnx.types import STORAGE, Storage, type_name
from augend.frontends.shapes import Declared, shown
from augend.ir import Shape
from augend.ir.requirements import agree, at_most
from augend.ir.sizes import NeedsFixedSize
from augend.ir.window import broadcasts_to
from augend.numerics.dtypes import Array, DType, f32
from augend.wording import printable

Rule = Callable[..., Any]
Types = Sequence[str | None]


class Port(NamedTuple):
    name: str
    type: str
    shape: Declared


@dataclass(eq=False)
class Node(CheckedNode):
    """Its methods are the checked readings of attributes and inputs that rules share.

    An input or output that is left out has an empty name, and the type None.
    """

    operator: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    attribute_kinds: dict[str, int]
    opset: int | None = None
    """Its own, if it was spelled out or inlined."""
    version: int = 0
    """The opset that last changed the operator, as the model has it."""
    types: list[str | None] = field(default_factory=list)
    """The element types of the outputs."""
    input_types: Types = ()
    captured: tuple[str, ...] = ()
    """The tensors that its bodies read from the graphs around them."""
    is_promoted: bool = False
    """Its first output is a narrow float that is left in f32 for the nodes that read it."""
    is_rounded: bool = True
    """Whether some reader takes that output in its declared type."""
    rule: Rule | None = None
    """It takes the place of the operator's, for a node that has a special job in a decoder."""

    @property
    def label(self) -> str:
        return f"{shortened(self.operator)} {quoted(self.name)}"

    @property
    def reads(self) -> tuple[str, ...]:
        return self.inputs + self.captured

    @property
    def subgraphs(self) -> list[Subgraph]:
        return [x for x in self.attributes.values() if isinstance(x, Subgraph)]

    @property
    def layer(self) -> str:
        return printable(layer_name(self.name.lstrip("/"))) or self.operator

    @property
    def storage(self) -> Storage:
        """How the first output is held."""
        return STORAGE[str(self.types[0])]

    @property
    def dtype(self) -> DType:
        return self.storage.dtype

    @property
    def rounded_to(self) -> DType:
        """The narrowest type in which its result is read, which a sum's error bound must cover."""
        return self.dtype if self.is_rounded else f32

    def gives(self, place: int) -> bool:
        return any(self.outputs[place : place + 1])

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.label}: {problem}; check the inputs' shapes, or export it again")

    def choice(self, attribute: str, *allowed: Any) -> Any:
        """The first of `allowed` is the default."""
        value = self.attributes.get(attribute, allowed[0])
        options = ", ".join(map(str, allowed))
        self.need(value in allowed, f"{attribute} is {shortened(str(value))}, not one of {options}")
        return value

    def need_rank(self, x: Operand, least: int, what: str = "the input") -> None:
        problem = f"{what} has shape {shown(x.shape)}, but needs at least {least} dimensions"
        self.need(x.ndim >= least, problem)

    def need_broadcast(self, x: Operand, shape: Shape, what: str) -> None:
        problem = f"{what} has shape {shown(x.shape)}, which does not broadcast to {shown(shape)}"
        self.need(broadcasts_to(x.shape, shape), problem)

    def need_multiple(self, size: int, factor: int, problem: str) -> None:
        self.need(factor > 0 and agree(size // factor * factor, size), problem)

    def checked_shape(self, shape: Sequence[int], what: str = "its result") -> Shape:
        if problem := shape_problem(shape):
            raise InputError(f"{self.label}: {what} {problem}; check the model and its shapes")
        self.need(all(at_most(0, n) for n in shape), f"{what} has a negative dimension")
        return tuple(shape)

    def axis_of(self, rank: int, axis: int | None = None) -> int:
        """Counted from the front. The default is the node's attribute."""
        given: int = self.attributes["axis"] if axis is None else axis
        self.need(-rank <= given < rank, f"there is no axis {given} among {rank}")
        return given % rank

    def axes_of(self, rank: int, given: Sequence[int]) -> tuple[int, ...]:
        axes = tuple(self.axis_of(rank, axis) for axis in given)
        self.need(len(set(axes)) == len(axes), "it names an axis twice")
        return axes

    def known(self, operand: Operand) -> Array:
        if not operand.is_constant:
            raise NeedsFixedSize(
                "an input that must be known at load is computed from sizes that are known only "
                "at run time; give the model's inputs fixed shapes"
            )
        if operand.values is None:
            folder().compute(operand.array.read())  # Raises, if the reason is a check that fails.
            raise UnsupportedError(
                f"{self.label}: an input that must be known at load takes too long to compute; "
                "store it in the model"
            )
        return operand.values

    def numbers(self, operand: Operand | None, attribute: str = "") -> list[int] | None:
        """An input's integers, which may be sizes. Older opsets have an attribute in its place."""
        if operand is None:
            given = self.attributes.get(attribute)
            return None if given is None else list(given)
        is_list = operand.ndim < 2 and int(operand.size) <= MAX_LIST_LENGTH
        self.need(is_list, f"an input of shape {shown(operand.shape)} is no list of numbers")
        return operand.sizes or [int(n) for n in self.known(operand).flat]

    def scalar(self, operand: Operand, what: str) -> Operand:
        is_single = all(agree(n, 1) for n in operand.shape)
        self.need(is_single, f"{what} has shape {shown(operand.shape)}, not one value")
        return operand.reshaped(())

    def computed(self, x: Operand) -> Any:
        """The array for a single step, whose result has its operands' type."""
        return x.wide if self.is_promoted else x.array


class Graph(NamedTuple):
    """The nodes that the outputs need, in topological order."""

    opset: int | None
    """None if it has ONNX's own operators, but names no opset for them."""
    inputs: list[Port]
    outputs: list[Port]
    constants: dict[str, Constant]
    nodes: list[Node]

    @property
    def stored_elements(self) -> int:
        own = sum(x.values.size for x in self.constants.values() if x.values is not None)
        return own + sum(x.graph.stored_elements for node in self.nodes for x in node.subgraphs)


@dataclass(eq=False)
class Subgraph:
    """The body of a branch or a loop."""

    graph: Graph
    captured: tuple[str, ...]
    types: dict[str, str] = field(default_factory=dict)


OPERATORS: dict[str, Operator] = {}


@dataclass
class Operator:
    """Decorates the rule of the operator with this name."""

    name: str
    kind: Literal["computes", "selects", "multiplies", "converts"] = "computes"
    """How it treats f16 and bf16 tensors, which `promotion.py` may hold in f32 between nodes.

    - "computes": does arithmetic, and takes an f32 input without rounding it.
    - "selects": only copies elements or constants, as Reshape, MaxPool and Relu do. Rounding
      before or after it gives the same, so it takes f32 only if a later node wants that.
    - "multiplies": a matmul or convolution, whose inputs are rounded to their declared types.
    - "converts": both its inputs and its result have their declared types, as in Cast.
    """
    static: tuple[int, ...] = ()
    """The inputs whose values must be known at load."""
    reads: int | None = None
    """How many inputs matter for more than their shapes and types; all, if None."""
    result_type: Callable[[Node, Types], str | None] = lambda node, types: None
    """The type of an output that the schema leaves open."""
    unsupported: Callable[[Node], Sequence[str]] = lambda node: ()
    schema: Any = None
    """An OpSchema, for an operator that the onnx package lacks."""

    def __call__(self, rule: Rule) -> Rule:
        self.emit, OPERATORS[self.name] = rule, self
        return rule


FOR_COMPUTED: dict[str, ForComputed] = {}


class ForComputed:
    """Decorates the rule to use where an operator's own raises `NeedsFixedSize`.

    It takes any values for the inputs at `places`, which so are `static` only on an NPU.
    """

    def __init__(self, name: str, *places: int) -> None:
        self.name, self.places = name, places

    def __call__(self, rule: Rule) -> Rule:
        self.emit, FOR_COMPUTED[self.name] = rule, self
        return rule


def stated_type(attribute: str, default: Callable[[Types], str | None] | None = None) -> Any:
    """A `result_type` that an attribute states."""

    def result_type(node: Node, types: Types) -> str | None:
        code = node.attributes.get(attribute, 0)
        return type_name(code) if code or default is None else default(types)

    return result_type
