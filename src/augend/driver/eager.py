"""Eager calls, such as `ag.matmul` on arrays. Each is compiled once for its argument types."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from augend.driver.options import resolve
from augend.driver.program import CompiledProgram
from augend.host.float_modes import DefaultModes
from augend.ir import Location
from augend.lang.capture import capture_graph, is_fixed
from augend.lang.values import Const
from augend.runtime.binding import as_array

T = TypeVar("T")

MOST_PROGRAMS = 256


class Recent(Generic[T]):
    """A bounded cache that evicts its oldest entry first. Threads can share it without a lock."""

    def __init__(self) -> None:
        self.entries: dict[Hashable, T] = {}

    def keep(self, key: Hashable, entry: T) -> T:
        self.entries[key] = entry
        for oldest in list(self.entries)[:-MOST_PROGRAMS]:
            self.entries.pop(oldest, None)
        return entry


def signature(argument: Any) -> Hashable:
    """The key for one argument: an array's type and shape, or the whole of any other value."""
    if isinstance(argument, np.ndarray):
        return argument.dtype, argument.shape
    if isinstance(argument, Const):
        return Const, signature(argument.array)
    return _by_value(argument)


def _by_value(argument: Any) -> tuple[Any, ...]:
    if isinstance(argument, tuple | list):
        return type(argument), *map(_by_value, argument)
    # 1, 1.0 and True are equal, and so are 0.0 and -0.0, but they make different programs.
    # Floats are keyed by their bits, since flush-to-zero changes how they compare and print.
    if isinstance(argument, np.generic):
        return argument.dtype, argument.tobytes()
    if isinstance(argument, float):
        return type(argument), struct.pack("d", argument)
    # An array's text is rounded, and a tensor that hashes by identity may be changed in place.
    if hasattr(type(argument), "tolist"):
        return type(argument), _by_value(argument.tolist())
    try:
        hash(argument)
    except TypeError:
        return type(argument), repr(argument)
    return type(argument), argument


def prepared(argument: Any, what: str) -> Any:
    """Converts an argument to an array, unless it is a scalar that the program is compiled for."""
    if isinstance(argument, Const):
        return argument.array
    is_scalar = is_fixed(argument) and not isinstance(argument, tuple)
    return argument if is_scalar else as_array(argument, what)


programs: Recent[Callable[..., Any]] = Recent()


def program_for(
    name: str, operation: Callable[..., Any], operands: Sequence[Any], settings: Mapping[str, Any]
) -> Callable[..., Any]:
    """Compiles `operation(*operands, **settings)`. `name` stands for `operation` in the key."""
    key = name, *map(signature, operands), *map(_by_value, settings.values())
    if (program := programs.entries.get(key)) is None:
        bound: Any = partial(operation, **settings)
        bound.__name__ = name
        with DefaultModes():
            graph = capture_graph(bound, operands, Location(node=f"ag.{name}"))
            program = programs.keep(key, CompiledProgram(graph, resolve()).executable)
    return program


def run(
    name: str,
    operation: Callable[..., Any],
    operands: Sequence[Any],
    settings: Mapping[str, Any],
    out: Any = None,
) -> Any:
    given = [prepared(operand, f"an argument of ag.{name}") for operand in operands]
    program = program_for(name, operation, given, settings)
    return program(*[x for x in given if isinstance(x, np.ndarray)], out=out)
