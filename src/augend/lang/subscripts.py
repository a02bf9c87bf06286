"""NumPy's basic indexing, transposing and reshaping, as windows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from itertools import pairwise
from math import prod
from typing import Any

from augend.ir import ZERO, Index, Shape, Window
from augend.ir.index import combine
from augend.ir.inequalities import lowest
from augend.ir.requirements import agree, at_most
from augend.ir.sizes import is_dynamic, larger, most, normal_form, smaller, typical
from augend.ir.window import REPEAT, Axis
from augend.lang.loop_indices import as_extent, as_index, as_int
from augend.lang.runtime_integers import checked, depends_on_data, length_of
from augend.lang.trace import current, refusal


def subscript(shape: Shape, key: Any) -> Window:
    parts = list(key) if isinstance(key, tuple) else [key]
    used = sum(part is not None and part is not Ellipsis for part in parts)
    ellipses = [place for place, part in enumerate(parts) if part is Ellipsis]
    if used > len(shape) or len(ellipses) > 1:
        raise refusal(f"too many indices for an array of shape {shape}")
    gap = ellipses[0] if ellipses else len(parts)
    parts[gap : gap + 1] = [slice(None)] * (len(shape) - used)

    starts: list[Index] = []
    axes: list[Axis] = []
    extents: list[int] = []
    for part in parts:
        if part is None:
            axes.append(REPEAT)
            extents.append(1)
        elif isinstance(part, slice):
            start, step, count = _slice(part, shape[len(starts)])
            axes.append(Axis(len(starts), step))
            extents.append(count)
            starts.append(start)
        elif isinstance(part, bool):
            raise refusal("an index cannot be True or False; write int(...) for 1 or 0")
        elif isinstance(part, list | tuple) or getattr(part, "ndim", 0) > 0:
            raise refusal(
                "a subscript cannot be a mask or a list of places; choose elements with "
                "ag.where(mask, a, b), or pick rows with ag.gather(table, indices)"
            )
        else:
            starts.append(_element(as_index(part), shape[len(starts)], len(starts)))
    return Window.make(shape, starts, axes, tuple(extents))


def _from_either_end(index: Index, extent: int) -> Index:
    trace = current()
    may_be_negative = index.bounds(trace.builder.ranges)[0] < 0
    return index + extent if may_be_negative and trace.decide(index.less(0)) else index


def _is_ordered(*indices: Index | int) -> bool:
    """Whether each is known to be no larger than the next."""
    pairs = pairwise(map(Index.of, indices))
    return all(lowest(b - a, current().builder.ranges) >= 0 for a, b in pairs)


def _from_the_front(index: Index, extent: int) -> Index:
    """Like `_from_either_end`, where the sign may be known only at run time."""
    trace = current()
    if _is_ordered(0, index):
        return index
    if _is_ordered(index, -1):
        return index + extent
    size = trace.size(index)
    if trace.builder.level == "graph":
        # The capture starts again, for the sizes at which the sign is the usual one.
        at_most(0, size) if typical(size) >= 0 else at_most(size, -1)
    return index + index.less(0) * extent


def _dynamic_element(index: Index, extent: int, axis: int) -> Index:
    trace = current()
    # A negative index from an array is a mistake more often than it counts from the end.
    index = index if depends_on_data(index) else _from_the_front(index, extent)
    if _is_ordered(0, index, extent - 1):
        return normal_form(index)
    if trace.builder.level != "graph":
        return checked(index, extent - 1, f"the index along axis {axis}")
    if not (at_most(0, size := trace.size(index)) and at_most(size, extent - 1)):
        raise refusal(f"index {size} is outside axis {axis}, which has {extent} elements")
    return index


def _element(index: Index, extent: int, axis: int) -> Index:
    trace = current()
    if index.is_dynamic or is_dynamic(extent):
        return _dynamic_element(index, extent, axis)
    first, last = index.bounds(trace.builder.ranges)
    if first >= 0 and last < extent:
        return index
    if trace.decide(index.less(-extent)) or not trace.decide(index.less(extent)):
        raise refusal(f"index {first} is outside axis {axis}, which has {extent} elements")
    return _from_either_end(index, extent)


def _slice(part: slice, extent: int) -> tuple[Index, int, int]:
    """The start, step and count of a slice, which is cut to the array as Python's are."""
    if part.start is part.stop is part.step is None:
        return ZERO, 1, extent
    trace = current()
    step = 1 if part.step is None else as_int(part.step, "a slice's step")
    if step == 0:
        raise refusal("a slice's step cannot be zero")
    given = [None if n is None else as_index(n, "a slice's limit") for n in (part.start, part.stop)]
    if is_dynamic(extent) or any(index and index.is_dynamic for index in given):
        return _dynamic_slice(given[0], given[1], step, extent)
    floor, ceiling = (0, extent) if step > 0 else (-1, extent - 1)

    def limit(index: Index | None, default: int) -> Index:
        if index is None:
            return Index(default)
        index = _from_either_end(trace.builder.simplify(index), extent)
        low, high = index.bounds(trace.builder.ranges)
        if floor <= low and high <= ceiling:
            return index
        inside = combine("min", combine("max", index, Index(floor)), Index(ceiling))
        return trace.builder.simplify(inside)

    start = limit(given[0], floor if step > 0 else ceiling)
    stop = limit(given[1], ceiling if step > 0 else floor)
    span = (stop - start) * (1 if step > 0 else -1)
    count = trace.decide(combine("max", (span + abs(step) - 1) // abs(step), ZERO))
    last = start + step * (count - 1)
    if count:
        # The verifier bounds an access by loop ranges alone, so those must show it to be inside.
        trace.decide(last.less(0) + Index(extent - 1).less(last))
    return start if count else ZERO, step, count


def _dynamic_slice(
    start: Index | None, stop: Index | None, step: int, extent: int
) -> tuple[Index, int, int]:
    trace = current()
    first, end = start or ZERO, stop or Index.of(extent)
    if step > 0 and _is_ordered(0, first, end, extent):
        return normal_form(first), step, trace.size((end - first + (step - 1)) // step)
    if depends_on_data(*filter(None, (start, stop))):
        return _checked_slice(first, end, step, extent)
    floor, ceiling = (0, extent) if step > 0 else (-1, extent - 1)

    def limit(index: Index | None, default: int) -> int:
        if index is None:
            return default
        # As in `x[: n - 1]`, a limit may be negative only where the axis is too short to matter.
        if not (step > 0 and _is_ordered(extent, index + 2)):
            index = _from_the_front(index, extent)
        return smaller(larger(trace.size(index), floor), ceiling)

    near = limit(start, floor if step > 0 else ceiling)
    far = limit(stop, ceiling if step > 0 else floor)
    distance = larger((far - near) * (1 if step > 0 else -1), 0)
    return Index.of(near), step, (distance + abs(step) - 1) // abs(step)


def _fixed_if_a_tile(length: Index) -> Index:
    """A length that differs only in a loop's last step, as a tile's does, splits that loop."""
    trace = current()
    earlier = {
        name: (low, max(low, high - 1)) for name, (low, high) in trace.builder.ranges.items()
    }
    is_a_tile = not length.is_dynamic and length.simplify(earlier).is_constant
    return Index(trace.decide(length)) if is_a_tile else length


def _checked_slice(first: Index, end: Index, step: int, extent: int) -> tuple[Index, int, int]:
    """A limit that comes from data is not cut to the array. Outside it, it is an error."""
    if step < 0:
        raise refusal("a slice with a limit from an array goes forwards; reverse it afterwards")
    first, end = (n + extent if n.is_constant and n.constant < 0 else n for n in (first, end))
    length = length_of(_fixed_if_a_tile(end - first), extent)
    if not _is_ordered(0, first, extent - length):
        first = checked(first, extent - length, "the slice", "the array")
    return first, step, (length + step - 1) // step


def _integers(given: Any, what: str) -> list[int]:
    """One integer, or a sequence or array of them."""
    given = given.tolist() if hasattr(given, "tolist") else given
    is_listed = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping | Set)
    return [as_extent(n, what) for n in (given if is_listed else [given])]


def transposed(shape: Shape, axes: Any) -> Window:
    rank = len(shape)
    order = range(rank)[::-1] if axes is None else _integers(axes, "an axis")
    order = [axis + rank if axis < 0 else axis for axis in order]
    if sorted(order) != list(range(rank)):
        raise refusal(f"{axes} is not an order of the axes of shape {shape}")
    return Window.whole(shape).transpose(order)


def reshaped(shape: Shape, wanted: Any) -> Window:
    sizes = _integers(wanted, "a dimension")
    if sizes.count(-1) == 1 and most(known := -prod(sizes)) > 0:
        sizes[sizes.index(-1)] = prod(shape) // known
    if not all(at_most(0, n) for n in sizes) or not agree(prod(sizes), prod(shape)):
        raise refusal(f"an array of shape {shape} cannot be reshaped to {wanted}")
    return Window.whole(tuple(sizes))
