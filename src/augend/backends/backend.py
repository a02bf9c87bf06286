"""What the pipeline asks of a back end, and what all back ends share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar, Concatenate, Generic, TypeVar

from augend.check.definite_assignment import check_initialized
from augend.check.engine import Verified
from augend.ir import Function, Type
from augend.ir.outlining import Outlined
from augend.kernels.interface import LibraryKernel, Machine
from augend.targets.record import Target

Plan = TypeVar("Plan", covariant=True)
"""What a back end records of each candidate program, if it compares several."""

Watch = Callable[[str, Function], None]
"""Is shown the name and the result of each pass."""


@dataclass
class PassRunner:
    """Holds a function on its way through the passes. Calling it runs one."""

    function: Function
    watch: Watch | None = None
    announce: Callable[[str], None] = lambda name: None
    """Is told only the name of each pass, so an outlined function need not be inlined for it."""
    _outlined: Outlined | None = None

    def __call__(
        self, step: Callable[Concatenate[Function, ...], Function], *arguments: object
    ) -> None:
        if self._outlined:
            self._outlined = self._outlined.mapped(lambda each: step(each, *arguments))
        else:
            self.function = step(self.function, *arguments)
        self.finished(step.__name__)

    def finished(self, name: str) -> None:
        self.announce(name)
        if self.watch:
            self.watch(name, self._outlined.inlined() if self._outlined else self.function)

    @contextmanager
    def on_parts(self, outlined: Outlined) -> Iterator[None]:
        """The passes in this block run on each distinct part of the function, and not on it."""
        self._outlined = outlined
        yield
        self.function, self._outlined = self._outlined.inlined(), None


@dataclass(frozen=True)
class Backend(ABC, Generic[Plan]):
    """Turns proved tile IR into verified engine IR, for one kind of hardware."""

    target: Target
    threads: int = 1
    verify: bool = True
    """Whether synchronisation is checked."""

    kernels: ClassVar[Sequence[type[LibraryKernel]]]
    """The library kernels to choose from. Of those that cost the same, the first wins."""

    @property
    def machine(self) -> Machine:
        return Machine(self.target, self.threads, self.kernels)

    def allow_winograd(self, function: Function) -> Function:
        """Marks the float convolutions that will use Winograd's transform, if it has the kernel."""
        return function

    @property
    def row_cache_bytes(self) -> int | None:
        """The size of the cache that keeps rows between fused steps, or None not to fuse those."""
        return None

    def check_source(self, source: Function) -> None:
        """Refuses a program that reads what it has not written."""
        check_initialized(source)

    @abstractmethod
    def block_shape(self, a: Type, b: Type, b_is_constant: bool) -> tuple[int, int, int]:
        """Rows, columns and depth of the blocks in which `a` times `b` is best computed."""

    @abstractmethod
    def lower(self, then: PassRunner, phases: bool) -> tuple[Verified, Sequence[Plan]]:
        """Runs the back end's passes. Of the plans that it compared, the chosen one is first.

        Without `phases`, the program may not synchronise through the flags of an accumulator.
        """
