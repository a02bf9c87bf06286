"""The state of one capture: the IR being built, and what it is built for."""

from __future__ import annotations

import sys
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from os.path import dirname, sep
from typing import Any

import numpy as np

from augend.errors import KernelError
from augend.ir import Attrs, Builder, Index, Location, Op, Type, Value
from augend.ir.index import Symbol, is_dimension
from augend.ir.inequalities import highest, lowest
from augend.ir.sizes import Size, size_of
from augend.numerics.dtypes import Array

PACKAGE = dirname(dirname(__file__)) + sep
_COMMAND_LINE = f"{PACKAGE}cli{sep}"
_NUMPY = dirname(np.__file__) + sep

BlockShape = Callable[[Type, Type, bool], tuple[int, int, int]]
"""Gives `ag.block_shape` from two operands' types, and whether the second is constant."""

_active: ContextVar[Trace | None] = ContextVar("trace", default=None)


class Split(Exception):
    """Asks for the loop over `name` to be captured again in two parts, the second from `at`."""

    def __init__(self, name: str, at: int) -> None:
        self.name, self.at = name, at


class NeedsSymbol(Exception):
    """Asks for the loop over `name` to be captured again, with a symbol for its index."""

    def __init__(self, name: str) -> None:
        self.name = name


class Trace:
    def __init__(self, builder: Builder, block_shape: BlockShape | None = None) -> None:
        self.builder = builder
        self.block_shape = block_shape
        self.pinned: Location | None = None
        """Set while library code or a model's node is captured: errors belong to that place."""
        self.follows_caller = False
        """Set while a plain Python function runs: what it emits belongs to its current line."""
        self.call_sites: tuple[Location, ...] = ()
        self.assigning = ""
        """The variable being assigned, which names an accumulator made now."""
        self.layer = ""
        """The graph's name for the sum that a library kernel is making."""
        self.product_attrs: Attrs = {}
        """What the graph's product passes on to those of its library kernel."""
        self.is_wide = False
        self.accumulator_names: dict[Any, str] = {}
        self.extents: dict[Op, Any] = {}
        self.faults: dict[Value, Exception] = {}
        """The values known to fail a check, which is an error unless a `where` may discard them."""
        self.prints = False
        """Whether `ag.print` is captured, as stores to the arrays that are `printed`."""
        self.printed: set[Value] = set()
        self._captured: dict[int, tuple[Array, Value]] = {}

    @contextmanager
    def active(self) -> Iterator[Trace]:
        token = _active.set(self)
        try:
            yield self
        finally:
            _active.reset(token)

    @contextmanager
    def at_full_width(self) -> Iterator[None]:
        """For the inner steps of an operation, which auto-cast must leave alone."""
        before, self.is_wide = self.is_wide, True
        try:
            yield
        finally:
            self.is_wide = before

    def name_of_sum(self, kind: str, wanted: str) -> str:
        """A sum's name in the report. It is the same in every part of a loop that is split."""
        site = self.call_sites, self.builder.location, kind
        if not self.layer and site not in self.accumulator_names:
            self.accumulator_names[site] = self.builder.unique(wanted, "accumulator")
        return self.layer or self.accumulator_names[site]

    def locate(self, location: Location) -> None:
        self.builder.location = self.pinned or location

    def capture(self, array: Array) -> Value:
        """The constant that holds an array which the program closes over."""
        if id(array) in self._captured:
            buffer = self._captured[id(array)][1]
            name = next(param.name for param in self.builder.params if param.value is buffer)
            # The program may have changed the array since it last used it.
            if (held := self.builder.constants[name]) is array or held.tobytes() == array.tobytes():
                return buffer
        self._captured[id(array)] = array, self.builder.constant("constant", array)
        return self._captured[id(array)][1]

    def decide(self, index: Index) -> int:
        """The one value that `index` has here. If it has several, a loop is split until it has."""
        ranges = self.builder.ranges
        index = index.simplify(ranges)
        if index.is_constant:
            return index.constant
        if index.is_dynamic:
            if (value := lowest(index, ranges)) == highest(index, ranges):
                return value
            is_plain = all(map(is_dimension, index.variables()))
            what = f"the value of {Size(index)}" if is_plain else "the value of an index"
            problem = f"this needs {what}, which is known only at run time"
            raise refusal(
                f"{problem}; use it only in sizes, subscripts, limits, conditions and operations "
                "on tiles, or give a fixed size"
            )
        names = [name for name in ranges if name in index.variables()]
        for name in names:
            if count := self._constant_prefix(index, name):
                raise Split(name, ranges[name][0] + count)
        raise Split(names[0], ranges[names[0]][0] + 1)

    def size(self, index: Index) -> int:
        """`index` as a size, which may mention only symbols. Loops get those if they must."""
        index = self.builder.simplify(index)
        for name in (name for name in self.builder.ranges if name in index.variables()):
            if not isinstance(name, Symbol):
                raise NeedsSymbol(name)
        return size_of(index)

    def _constant_prefix(self, index: Index, name: str) -> int:
        """For how many of a loop's first iterations `index` stays constant."""
        ranges = self.builder.ranges
        first, last = ranges[name]

        def varies(upto: int) -> bool:
            return not index.simplify({**ranges, name: (first, upto)}).is_constant

        return bisect_left(range(first, last), True, key=varies)


tracing = _active.get
"""The capture under way, or None."""


def current() -> Trace:
    """The capture under way."""
    trace = _active.get()
    if trace is None:
        raise KernelError(
            "this is part of a program being compiled; use it inside an @ag.kernel or a function "
            "given to ag.compile, and do not keep its values afterwards"
        )
    if trace.pinned or trace.follows_caller:
        trace.locate(trace.pinned or _caller())
    return trace


def refusal(problem: str, kind: type[Exception] | None = None) -> Exception:
    """An error at the place being captured: of that `kind`, or else as `Builder.error` has it."""
    builder = current().builder
    return kind(builder.location.explain(problem)) if kind else builder.error(problem)


def _is_library(file: str) -> bool:
    """The command line's own programs, such as its example, are written as a user's are."""
    return file.startswith((PACKAGE, _NUMPY)) and not file.startswith(_COMMAND_LINE)


def _caller() -> Location:
    """The innermost line of user code on the stack."""
    frame = sys._getframe(1)
    while frame.f_back and _is_library(frame.f_code.co_filename):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)
