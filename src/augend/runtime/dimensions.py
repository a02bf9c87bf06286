"""Finds the value of each dimension from a call's arguments, and checks them against each other."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from augend.errors import InputError
from augend.runtime import binding, conversions
from augend.runtime.plan import Slot
from augend.wording import printable

Values = Mapping[str, int]
"""The value of each dimension, by its symbol."""
Shapes = tuple[tuple[int, ...], ...]

_EXAMPLE_SIZE = 128
_NAME = r"dim_(?:\w|[^\0-\x7f])*|min|max"
_ARITHMETIC = frozenset("0123456789+-*/%<>=!(), ")
_FUNCTIONS = {"__builtins__": {"min": min, "max": max}}


class Dimension(NamedTuple):
    """Its value is the size of an `axis` of the argument at `place`, and must lie within limits."""

    symbol: str
    name: str
    place: int
    axis: int
    low: str
    high: str


@lru_cache(maxsize=256)
def _compiled(text: str) -> CodeType:
    # A symbol is an identifier with a prefix, whatever the user calls its dimension.
    if not _ARITHMETIC.issuperset(re.sub(_NAME, "", text)):
        raise ValueError(f"{text!r} is not a size")
    return compile(text, "<sizes>", "eval")


def evaluate(text: str, values: Values) -> Any:
    """`text` is made of indices as the compiler prints them, which is Python's arithmetic."""
    return eval(_compiled(text), _FUNCTIONS, values)


def listed(texts: Iterable[object]) -> str:
    return f"({''.join(f'{text},' for text in texts)})"


class Signature:
    """The arrays of a program, whose slots have the text of a size where that is not fixed."""

    def __init__(
        self, slots: Sequence[Slot], dimensions: Sequence[Dimension], names: Mapping[str, str]
    ) -> None:
        """`names` has what users call each of those sizes."""
        self.slots, self.dimensions, self._names = slots, dimensions, names
        self._shapes = listed(listed(slot.shape) for slot in slots)
        self._limits = listed(listed((each.low, each.high)) for each in dimensions)

    def shapes_of(self, objects: Sequence[object]) -> Shapes:
        """Those of the arguments that `binding.arrange` gives."""
        pairs = zip(self.slots, objects, strict=False)
        return tuple([x.shape if type(x) is np.ndarray else _shape(slot, x) for slot, x in pairs])

    def named(self, values: Values) -> dict[str, int]:
        """By the names that users know, in the order of the arguments."""
        ordered = sorted(self.dimensions, key=lambda each: (each.place, each.axis))
        return {each.name: values[each.symbol] for each in ordered}

    def example(self, chosen: Mapping[str, int]) -> tuple[Values, tuple[Slot, ...]]:
        """Like `solve`, with an ordinary size for each dimension whose name is not `chosen`."""
        values: dict[str, int] = {}
        for each in self.dimensions:
            low, high = evaluate(listed((each.low, each.high)), values)
            if any(each.symbol in _compiled(other.high).co_names for other in self.dimensions):
                high //= 2  # They share a limit, as the past and the new tokens do.
            is_batch = each.axis == 0 and len(self.slots[each.place].shape) > 1
            usual = max(low, min(1 if is_batch else _EXAMPLE_SIZE, high))
            values[each.symbol] = chosen.get(each.name, usual)
        shapes = list(map(list, evaluate(self._shapes, values)))
        for each in (each for each in self.dimensions if each.name in chosen):
            shapes[each.place][each.axis] = chosen[each.name]  # Not rounded to one that suits.
        return self.solve(tuple(map(tuple, shapes)))

    def allows(self, values: Values) -> bool:
        pairs = zip(self.dimensions, evaluate(self._limits, values), strict=True)
        return all(low <= values[each.symbol] <= high for each, (low, high) in pairs)

    def solve(self, shapes: Shapes) -> tuple[Values, tuple[Slot, ...]]:
        """The dimensions, and the slots with their sizes. Raises unless the shapes suit them."""
        for slot, shape in zip(self.slots, shapes, strict=False):
            if len(shape) != len(slot.shape):
                raise self._misshapen(slot, shape)
        values = {each.symbol: shapes[each.place][each.axis] for each in self.dimensions}
        for each, (low, high) in zip(self.dimensions, evaluate(self._limits, values), strict=True):
            if not low <= (size := values[each.symbol]) <= high:
                limit, text = (
                    (f"least {low}", each.low) if size < low else (f"most {high}", each.high)
                )
                raise InputError(
                    f"dimension {each.name!r} is {size} in {_what(self.slots[each.place])}, but "
                    f"must be at {limit}{self._given(text, values)}"
                )
        wanted = evaluate(self._shapes, values)
        for slot, shape, own in zip(self.slots, shapes, wanted, strict=False):
            if shape != own:
                raise self._disagreement(slot, shape, own, values)
        both = zip(self.slots, wanted, strict=True)
        return values, tuple([Slot(name, dtype, own, role) for (name, dtype, _, role), own in both])

    def _misshapen(self, slot: Slot, shape: tuple[int, ...]) -> InputError:
        fixed = [size if type(size) is int else None for size in slot.shape]
        shown = ", ".join(printable(self._names.get(n, str(n))) for n in map(str, slot.shape))
        advice = slot.role == "in" and conversions.shape_advice(fixed, shape)
        return InputError(
            f"{_what(slot)} must have shape ({shown}{',' * (len(fixed) == 1)}), but has shape "
            f"{shape}; {advice or 'pass an array of that shape'}"
        )

    def _disagreement(
        self, slot: Slot, shape: tuple[int, ...], wanted: tuple[int, ...], values: Values
    ) -> InputError:
        if any(type(n) is int and n != m for n, m in zip(slot.shape, shape, strict=True)):
            return self._misshapen(slot, shape)
        axis = next(axis for axis, size in enumerate(shape) if size != wanted[axis])
        text, what = str(slot.shape[axis]), _what(slot)
        problem = f"dimension {self._names[text]!r} is {shape[axis]} in {what}, along axis {axis}"
        if any((self.slots[each.place], each.axis) == (slot, axis) for each in self.dimensions):
            return InputError(
                f"{problem}, which the program cannot take; the nearest below is {wanted[axis]}"
            )
        return InputError(f"{problem}, but must be {wanted[axis]}{self._given(text, values)}")

    def _given(self, text: str, values: Values) -> str:
        """Where the dimensions in a size have their values from."""
        reasons = [
            f"{each.name!r} is {values[each.symbol]} in {_what(self.slots[each.place])}"
            for each in self.dimensions
            if each.symbol in _compiled(text).co_names
        ]
        return f", since {' and '.join(reasons)}" if reasons else ""


def _shape(slot: Slot, given: object) -> tuple[int, ...]:
    return () if isinstance(given, int | float) else binding.as_array(given, _what(slot)).shape


def _what(slot: Slot) -> str:
    return f"{'input' if slot.role == 'in' else 'output'} {slot.name!r}"
