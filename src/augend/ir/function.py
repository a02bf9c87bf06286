"""A whole program in IR."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from augend.host.float_modes import in_default_modes
from augend.ir.core import Block, Fixed, Level, Param, Value
from augend.ir.index import Index, Symbol, Term
from augend.ir.printer import Printer
from augend.ir.sizes import dimensions_of
from augend.numerics.dtypes import Array


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    """A program at one level. Two are equal if they print alike: locations do not count."""

    name: str
    level: Level
    params: tuple[Param, ...]
    body: Block
    constants: Mapping[str, Array] = field(default_factory=dict)
    fixed: tuple[Fixed, ...] = ()

    def constant_values(self) -> dict[Value, Array]:
        return {p.value: self.constants[p.name] for p in self.params if p.is_constant}

    @property
    def dimensions(self) -> list[Symbol]:
        return dimensions_of(n for param in self.params for n in param.value.shape)

    @property
    def is_dynamic(self) -> bool:
        """Whether it has a dimension, or takes an index from an array."""
        return bool(self.dimensions) or any("binds" in op.attrs for op in self.body.walk())

    def dimension_axes(self) -> dict[Symbol, tuple[int, int]]:
        """For each dimension, the argument and the axis whose size is its value.

        An axis has it alone or, if it must be a multiple of something, rounded down to one.
        """
        arguments = (param for param in self.params if param.role in ("in", "out"))
        shapes = [map(Index.of, param.value.shape) for param in arguments]
        axes = [
            ((n, axis), size) for n, shape in enumerate(shapes) for axis, size in enumerate(shape)
        ]
        return {
            name: at for name in self.dimensions for at, size in axes[::-1] if _gives(size, name)
        }

    @in_default_modes
    def __str__(self) -> str:
        printer = Printer(self.params, self.constants, self.body)
        return printer.function(self.name, self.level, self.fixed, self.dimensions)

    def __repr__(self) -> str:
        return f"<{self.level} IR of {self.name}>"

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other) if isinstance(other, Function) else NotImplemented

    def __hash__(self) -> int:
        return hash(str(self))


def _gives(size: Index, name: Symbol) -> bool:
    match size.terms:
        case ((Term("//", left, right), step),):
            is_rounded = right == Index(step) and (left - Index.of(name)).is_constant
            return is_rounded and (left.constant + size.constant) == 0
    return size.name == name
