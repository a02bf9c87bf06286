"""A store's vector loops as a C function. A subclass prints the steps in its chip's own terms."""

from __future__ import annotations

from abc import abstractmethod
from typing import Generic, TypeVar

from augend.check.npu.vector_loops.accesses import Access
from augend.check.npu.vector_loops.steps import Loop, Nest
from augend.export.c_syntax import block, counting, index_text
from augend.export.vector_c import VectorFunction
from augend.ir import Index

T = TypeVar("T")


class LoopFunction(VectorFunction, Generic[T]):
    """Its pointer for each operand is to that operand's `first_element`."""

    nest: Nest[T]

    @abstractmethod
    def statements(self, step: T) -> list[str]:
        """It is called in the order of the text."""

    def hints(self, loop: Loop[T]) -> list[str]:
        """Lines for the compiler, which stand before a loop."""
        return []

    def pointer(self, access: Access) -> str:
        """A `char *`, to the operand's first element."""
        return f"from{access.operand - 1}" if access.operand else "to"

    def number(self, value: int) -> str:
        """The C for a trip count or a part of an offset. As a parameter, it lets more be shared."""
        return str(value)

    def index(self, index: Index) -> str:
        """The C for an offset. Indices of loops around the store become parameters."""

        def variable(name: str) -> str:
            return name if name in self._own else self.parameter(Index.of(name))

        return index_text(index, variable, self.number)

    def body(self) -> list[str]:
        self._own: set[str] = set()
        return self._block(self.nest)

    def _block(self, nest: Nest[T]) -> list[str]:
        lines: list[str] = []
        for item in nest:
            if isinstance(item, Loop):
                self._own.add(item.name)
                head = counting(item.name, 0, self.number(item.trips))
                lines += [*self.hints(item), *block(head, self._block(item.body))]
            else:
                lines += self.statements(item)
        return lines
