"""The interface of a library kernel for products, convolutions or attention.

To add one, subclass `Kernel` in a file of its own, and list it in a back end's `kernels`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from math import inf, prod
from typing import Any, ClassVar, NamedTuple, TypeAlias

from augend.ir import Attrs, Builder, Function, Op, OpName, Shape, Value, Values
from augend.ir.ops import terms_of
from augend.ir.sizes import typical
from augend.kernels.blocking import likely_instruction
from augend.lang.trace import current
from augend.lang.values import Out, Symbolic, Tile
from augend.targets.record import Target


class Result(NamedTuple):
    """`y`, and the epilogue's other operands, have the shape of the sums."""

    product: Op
    steps: Sequence[Op]
    """The epilogue."""
    y: Out
    sides: Mapping[Value, Symbolic]

    def can_reshape(self, shape: Shape) -> bool:
        return self.y.window.reshape(shape) is not None

    def arranged(self, arrange: Callable[[Any], Any]) -> Result:
        """For a kernel that sees the sums through a view."""
        sides = {key: arrange(side) for key, side in self.sides.items()}
        return self._replace(y=arrange(self.y), sides=sides)

    def closed(self, total: Symbolic) -> Tile:
        """Sums that no accumulator made, in the product's type and under its name."""
        product = self.product
        dtype = product.result.dtype
        marks: Attrs = (
            {"name": product.attrs["name"], "what": "a sum of products"} if dtype.is_integer else {}
        )
        return Tile(current().builder.emit("cast", total.read(), **(marks | {"dtype": dtype})))

    def epilogue(self, sums: Symbolic, where: Any) -> Tile:
        """What to store at `y[where]`."""
        builder = current().builder
        # With no terms at all, the accumulator has not learnt its extent.
        last = sums[tuple(map(slice, self.y[where].shape))].read()
        tiles = {self.product.result: last}
        for op in self.steps:
            operands = [tiles.get(v) or self.sides[v][where].read() for v in op.operands]
            builder.location = op.location
            last = tiles[op.result] = builder.emit(op.name, *operands, **op.attrs)
        return Tile(last)


Call: TypeAlias = Callable[..., None]
"""Captures a call of an `@ag.kernel` function, which is its first argument."""

PREFERRED, LAST_RESORT = 0.0, inf
"""Costs that are not estimates: the kernel beats, or loses to, any that has one."""


class Machine(NamedTuple):
    target: Target
    threads: int
    kernels: Sequence[type[LibraryKernel]]
    compute_rows: Callable[[Call, Machine, Op, Mapping[Value, Symbolic]], None] | None = None
    """The kernel for a `rows` op, if the back end asks for that fusion."""


class Operands(NamedTuple):
    """`zeros` has a zero point for each of `a` and `b`, or is empty."""

    init: Symbolic
    a: Symbolic
    b: Symbolic
    zeros: Sequence[Symbolic]


class LibraryKernel(ABC):
    """One way to compute one op. Of the kernels that apply, the cheapest is chosen."""

    name: ClassVar[str]
    """Becomes the op's attribute `kernel`."""
    computes: ClassVar[OpName]

    def __init__(self, op: Op, machine: Machine) -> None:
        self.op, self.target, self.threads = op, machine.target, machine.threads

    def applies(self, graph: Function) -> bool:
        """Whether it can compute the op. Only here are the values of constants at hand."""
        return True

    def skips_padding(self) -> bool:
        """Whether it never multiplies by a convolution's padding, so weights may be infinite."""
        return False

    @abstractmethod
    def cost(self) -> float:
        """In cycles, or in any unit that the op's other kernels share."""

    def prepare(self, builder: Builder, operands: Values) -> tuple[Values, Attrs]:
        """The operands and attributes of an equal op, in the form that the kernel takes.

        Padding and conversions that are emitted here can be fused into the layer before.
        """
        return operands, self.op.attrs

    @abstractmethod
    def lower(self, call: Call, arrays: Sequence[Symbolic], result: Result) -> None:
        """Computes the prepared op, and stores it through `result`'s epilogue."""


class Kernel(LibraryKernel):
    """One for a product or a convolution."""

    def cost(self) -> float:
        """By default, that of all the op's products at the instruction's peak rate."""
        op = self.op
        instruction = likely_instruction(self.target, op.operands[1].type, op.operands[2].type)
        return typical(prod(op.result.shape) * terms_of(op)) / instruction.products_per_cycle

    def lower(self, call: Call, arrays: Sequence[Symbolic], result: Result) -> None:
        init, a, b, *zeros = arrays
        self.emit(call, Operands(init, a, b, zeros), result)

    @abstractmethod
    def emit(self, call: Call, operands: Operands, result: Result) -> None:
        """Does what `lower` does, with the operands by name."""
