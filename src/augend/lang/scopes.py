"""A kernel's variables during capture. A value crosses a loop or branch as a list of leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from augend.ir import Index, Value
from augend.ir.sizes import Size
from augend.lang.loop_indices import LoopIndex, as_index, from_index
from augend.lang.values import Accumulator, Tensor, Tile


class Unavailable:
    """Stands for a variable that has no one value here. Reading it calls `explain`."""

    def __init__(self, explain: Callable[[str], NoReturn]) -> None:
        self.explain = explain


class LoopCarried:
    """A variable's value from the previous iteration. The loop must carry it if it `was_read`."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.was_read = False


class Scope:
    def __init__(self, file: str, outer: Callable[[str], Any], variables: dict[str, Any]) -> None:
        self.file, self.outer, self.variables = file, outer, variables

    def lookup(self, name: str) -> Any:
        if name not in self.variables:
            return self.outer(name)
        value = read_variable(self.variables[name])
        return value.explain(name) if isinstance(value, Unavailable) else value

    def child(self, variables: dict[str, Any]) -> Scope:
        return Scope(self.file, self.lookup, variables)


def read_variable(variable: Any) -> Any:
    """A variable's value. This counts as reading it."""
    while isinstance(variable, LoopCarried):
        variable.was_read = True
        variable = variable.value
    return variable


def peeked(variable: Any) -> Any:
    """A variable's value, without counting that as a read."""
    while isinstance(variable, LoopCarried):
        variable = variable.value
    return variable


Leaf = Index | Tile | Accumulator


def leaves(value: Any) -> list[Leaf]:
    """The integers, tiles and accumulators within a value."""
    if isinstance(value, Tile | Accumulator):
        return [value]
    if isinstance(value, LoopIndex | Size) or type(value) is int:
        return [as_index(value)]
    if isinstance(value, Tensor):
        return list(value.window.starts)
    return [leaf for part in _parts(value) for leaf in leaves(part)]


def _parts(value: Any) -> tuple[Any, ...]:
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    return value if type(value) is tuple else ()


def with_leaves(value: Any, new: Iterator[Any]) -> Any:
    """Rebuilds `value` with its leaves taken from `new`: the inverse of `leaves`."""
    if isinstance(value, Tile | Accumulator):
        return next(new)
    if isinstance(value, LoopIndex | Size) or type(value) is int:
        return from_index(next(new))
    if isinstance(value, Tensor):
        return type(value)(value.buffer, value.window.map_starts(lambda _: next(new)))
    parts = tuple(with_leaves(part, new) for part in _parts(value))
    return slice(*parts) if isinstance(value, slice) else parts or value


def same_structure(a: Any, b: Any) -> bool:
    """Whether two values have the same nesting and constants, and leaves of the same types."""
    if a is b:
        return True
    if isinstance(a, Tile) and isinstance(b, Tile):
        return a.value.type == b.value.type
    if isinstance(a, Accumulator) and isinstance(b, Accumulator):
        return a.value.type == b.value.type and a.extent.agrees(b.extent)
    if all(isinstance(x, LoopIndex | Size) or type(x) is int for x in (a, b)):
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, Tensor):
        return a.buffer is b.buffer and a.window._replace(starts=()) == b.window._replace(starts=())
    if isinstance(a, slice | tuple):
        left, right = _parts(a), _parts(b)
        return len(left) == len(right) and all(map(same_structure, left, right))
    return isinstance(a, float | str | bool) and a == b


def with_value(leaf: Tile | Accumulator, value: Value) -> Tile | Accumulator:
    """A copy of `leaf` that holds another IR value. A shape that is still open stays open."""
    if isinstance(leaf, Tile):
        return Tile(value, leaf.elastic)  # An elastic tile takes the shape of what it meets.
    return Accumulator(value, leaf.extent, leaf.unwritten_shape)


def join_chains(a: Leaf, b: Leaf) -> None:
    """Marks two accumulators as one sum, so that a shape inferred for either holds for both."""
    if isinstance(a, Accumulator) and isinstance(b, Accumulator):
        a.extent.join(b.extent)
