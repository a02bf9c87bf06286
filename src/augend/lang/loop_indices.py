"""The integers and loop ranges that a kernel computes with while it is captured.

A loop's body is captured once for many iterations, so its index is symbolic.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np

from augend.ir import ONE, ZERO, Index
from augend.ir.index import combine
from augend.ir.sizes import Size, most, smaller
from augend.lang.runtime_integers import depends_on_data, index_of, length_of
from augend.lang.trace import current, refusal


def is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer | LoopIndex | Size)


def _is_scalar_tile(value: Any) -> bool:
    """Whether it is one integer of a kernel's array."""
    is_array = hasattr(value, "read") and current().builder.level != "graph"
    return is_array and value.dtype.is_integer and not value.shape


def as_index(value: Any, what: str = "an index") -> Index:
    if is_integer(value):
        return value.index if isinstance(value, LoopIndex) else Index.of(value)
    if _is_scalar_tile(value):
        return current().builder.simplify(index_of(value.read()))
    raise refusal(
        f"{what} must be an integer made of shapes, loop indices and scalar arguments, or in a "
        f"kernel one element of an integer array, not {type(value).__name__}"
    )


def as_size(value: Any, what: str) -> Index:
    """An index may count a comparison as 0 or 1, but a size that is a truth value is a mistake."""
    if isinstance(value, bool):
        raise refusal(f"{what} must be an integer, not {value}")
    return as_index(value, what)


def as_int(value: Any, what: str) -> int:
    return current().decide(as_size(value, what))


def as_extent(value: Any, what: str) -> int:
    """A number of elements: a plain int, unless it is known only at run time."""
    index = as_size(value, what)
    if index.is_dynamic and depends_on_data(index):
        return length_of(index)
    return current().size(index) if index.is_dynamic else current().decide(index)


def as_kernel_value(value: Any) -> Any:
    """A kernel computes with a size as it does with a loop index, and can branch on it."""
    return LoopIndex(value.expression) if isinstance(value, Size) else value


def from_index(index: Index) -> LoopIndex | int:
    """The value that a kernel sees for `index`: a plain int if the loop ranges fix it."""
    index = current().builder.simplify(index)
    return index.constant if index.is_constant else LoopIndex(index)


def _method(
    symbolic: Callable[[Index, Index], Index] | None, plain: Callable[..., Any], flip: bool = False
) -> Any:
    """An operator that stays `symbolic` if it can, and else applies `plain` to concrete values."""

    def method(self: LoopIndex, other: Any) -> Any:
        if symbolic and is_integer(other):
            left, right = self.index, as_index(other)
            return from_index(symbolic(right, left) if flip else symbolic(left, right))
        if not (is_integer(other) or isinstance(other, float | np.floating)):
            return NotImplemented
        known = int(other) if isinstance(other, LoopIndex) else other
        return plain(known, int(self)) if flip else plain(int(self), known)

    return method


def _floor_divide(left: Index, right: Index) -> Index:
    divisor = current().decide(right)
    return left // divisor if divisor >= 0 else (left * -1) // -divisor


def _remainder(left: Index, right: Index) -> Index:
    divisor = current().decide(right)
    return left % divisor if divisor >= 0 else ((left * -1) % -divisor) * -1


class LoopIndex:
    """An integer that depends on loop indices. `int()` of it splits loops until it is constant."""

    __slots__ = ("index",)
    __array_ufunc__ = None

    def __init__(self, index: Index) -> None:
        self.index = index

    def __index__(self) -> int:
        return current().decide(self.index)

    def __bool__(self) -> bool:
        return not current().decide(self.index.equals(0))

    def __hash__(self) -> int:
        return hash(int(self))

    def __neg__(self) -> LoopIndex | int:
        return from_index(self.index * -1)

    def __abs__(self) -> LoopIndex | int:
        return from_index(combine("max", self.index, self.index * -1))

    def __repr__(self) -> str:
        return repr(self.index)

    __add__ = __radd__ = _method(operator.add, operator.add)
    __mul__ = __rmul__ = _method(operator.mul, operator.mul)
    __sub__ = _method(operator.sub, operator.sub)
    __rsub__ = _method(operator.sub, operator.sub, flip=True)
    __floordiv__ = _method(_floor_divide, operator.floordiv)
    __rfloordiv__ = _method(_floor_divide, operator.floordiv, flip=True)
    __mod__ = _method(_remainder, operator.mod)
    __rmod__ = _method(_remainder, operator.mod, flip=True)
    __lt__ = _method(Index.less, operator.lt)
    __le__ = _method(lambda a, b: a.less(b + 1), operator.le)
    __gt__ = _method(lambda a, b: b.less(a), operator.gt)
    __ge__ = _method(lambda a, b: b.less(a + 1), operator.ge)
    __eq__ = _method(Index.equals, operator.eq)
    __ne__ = _method(lambda a, b: ONE - a.equals(b), operator.ne)
    __truediv__ = _method(None, operator.truediv)
    __rtruediv__ = _method(None, operator.truediv, flip=True)
    __pow__ = _method(None, operator.pow)
    __rpow__ = _method(None, operator.pow, flip=True)
    __lshift__ = _method(lambda a, b: a * (1 << current().decide(b)), operator.lshift)
    __rlshift__ = _method(None, operator.lshift, flip=True)
    __rshift__ = _method(lambda a, b: a // (1 << current().decide(b)), operator.rshift)
    __rrshift__ = _method(None, operator.rshift, flip=True)
    __or__ = __ror__ = _method(None, operator.or_)
    __xor__ = __rxor__ = _method(None, operator.xor)

    def __and__(self, other: Any) -> Any:
        if isinstance(other, int) and other > 0 and other & (other + 1) == 0:
            return self % (other + 1)
        return int(self) & int(other) if is_integer(other) else NotImplemented

    __rand__ = __and__


class LoopRange:
    """What a `for` runs over: `element(i)` for each i from `start` up to `stop`."""

    def __init__(self, start: Index, stop: Index, element: Callable[[Index], Any]) -> None:
        self.start, self.stop, self.element = start, stop, element

    def __len__(self) -> int:
        return max(0, current().decide(self.stop - self.start))

    def __iter__(self) -> Iterator[Any]:
        return (self.element(self.start + step) for step in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            steps = range(len(self))[key]
            return LoopRange(
                ZERO,
                Index(len(steps)),
                lambda i: self.element(self.start + i * steps.step + steps.start),
            )
        step = key + len(self) if key < 0 else key
        if step < 0 or step >= len(self):
            raise IndexError(f"step {key} of a loop of {len(self)}")
        return self.element(self.start + as_index(step))


class Parallel:
    """What `ag.parallel` returns. `placement` has the attributes of the loop, in IR text."""

    def __init__(self, spaces: tuple[LoopRange, ...], **placement: Any) -> None:
        self.spaces, self.placement = spaces, placement

    def __iter__(self) -> NoReturn:
        raise refusal(
            "ag.parallel goes straight into a `for` statement of an @ag.kernel or of a plain "
            "function that it calls; put enumerate inside it, or loop over range or ag.tiles"
        )


def symbolic_range(*arguments: Any) -> LoopRange:
    """Python's `range`, whose limits may depend on loop indices."""
    if not 1 <= len(arguments) <= 3:
        raise TypeError("range takes one to three integers")
    limits = [as_index(argument, "a limit of range") for argument in arguments]
    start, stop = (ZERO, limits[0]) if len(limits) == 1 else limits[:2]
    step = current().decide(limits[2]) if len(limits) == 3 else 1
    if step == 0:
        raise ValueError("the step of range cannot be zero")
    if step == 1:
        return LoopRange(start, stop, from_index)
    span = (stop - start) * (1 if step > 0 else -1)
    return LoopRange(
        ZERO, (span + abs(step) - 1) // abs(step), lambda i: from_index(start + i * step)
    )


def tiles(extent: int, size: int) -> Any:
    """Slices that cover `range(extent)` in steps of `size`. The last may be short."""
    end, given = as_size(extent, "the extent of ag.tiles"), as_size(size, "the size of a tile")
    if given.is_dynamic:
        # Tiles of `min(extent, 8)` are tiles of 8.
        longest = most(wanted := current().size(given))
        given = Index(longest) if wanted == smaller(current().size(end), longest) else given
    step = current().decide(given)
    if step < 1 and not end.is_dynamic and current().decide(end.less(1)):
        step = 1
    if step < 1:
        raise refusal(f"the size of a tile must be at least 1, not {step}")

    def element(i: Index) -> slice:
        return slice(from_index(i * step), from_index(combine("min", i * step + step, end)))

    return LoopRange(ZERO, (end + step - 1) // step, element)


def parallel(*spaces: Any) -> Any:
    """Every combination of `range`s and `ag.tiles`, in any order and on any core."""
    found = [as_loop_range(space) for space in spaces]
    if not found or None in found:
        raise refusal("ag.parallel takes one or more of range(...) and ag.tiles(...)")
    return Parallel(tuple(space for space in found if space is not None))


def as_loop_range(iterable: Any) -> LoopRange | None:
    if isinstance(iterable, range):
        return symbolic_range(iterable.start, iterable.stop, iterable.step)
    if isinstance(rows := (*getattr(iterable, "shape", ()), 0)[0], Size):
        return LoopRange(ZERO, rows.expression, lambda i: iterable[from_index(i)])
    return iterable if isinstance(iterable, LoopRange) else None


def _enumerated(iterable: Any, start: Any = 0) -> Any:
    space = as_loop_range(iterable)
    if space is None:
        return tuple(enumerate(iterable, start))
    first = as_index(start) - space.start
    return LoopRange(space.start, space.stop, lambda i: (from_index(i + first), space.element(i)))


def _reversed(iterable: Any) -> Any:
    space = as_loop_range(iterable)
    if space is None:
        return tuple(reversed(iterable))
    if not (count := space.stop - space.start).is_dynamic:
        return space[::-1]
    return LoopRange(ZERO, count, lambda i: space.element(space.stop - 1 - i))


def _min_or_max(kind: str, plain: Callable[..., Any]) -> Callable[..., Any]:
    def extreme(*arguments: Any, **keywords: Any) -> Any:
        are_indices = all(is_integer(n) or _is_scalar_tile(n) for n in arguments)
        if keywords or len(arguments) < 2 or not are_indices:
            return plain(*arguments, **keywords)
        return from_index(reduce(partial(combine, kind), map(as_index, arguments)))

    return extreme


def _integer(*arguments: Any, **keywords: Any) -> Any:
    """`int` reads an element of an array at once, and leaves open what only a call decides."""
    match arguments:
        case [LoopIndex(index=index) as value] if index.is_dynamic:
            return value
        case [value] if _is_scalar_tile(value):
            return from_index(as_index(value))
    return int(*arguments, **keywords)


def _length(sized: Any) -> Any:
    return sized.shape[0] if getattr(sized, "shape", ()) else len(sized)


OVERRIDES: Sequence[tuple[Any, Callable[..., Any]]] = (
    (range, symbolic_range),
    (len, _length),
    (int, _integer),
    (enumerate, _enumerated),
    (reversed, _reversed),
    (min, _min_or_max("min", min)),
    (max, _min_or_max("max", max)),
)
"""Built-ins that would need a loop index's value, each with the version that a kernel calls."""
