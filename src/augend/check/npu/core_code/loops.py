"""A fused store as vector loops: the quickest shape for them, and what they then execute."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from math import gcd
from typing import NamedTuple

from augend.check.npu.core_code.patterns import Pattern, best_pattern
from augend.check.npu.core_code.tally import (
    CALL,
    ELEMENT,
    LANES,
    REGISTER_BYTES,
    SHUFFLE,
    Tally,
    cycles_of,
    registers,
    words,
)
from augend.check.npu.instructions import Operand, Vector
from augend.check.npu.vector_loops.accesses import first_element
from augend.check.npu.vector_loops.nests import LoopShape, build, extents, shapes
from augend.check.npu.vector_loops.steps import Loop, Nest, Step, executions
from augend.ir import Shape, Value, Window
from augend.ir.expressions import tree
from augend.targets.layout import block_of
from augend.targets.record import VectorOp
from augend.targets.vector_ops import SCALAR, is_bitcast

_HOISTS = 4
"""A vector of 32-bit lanes takes two of the 12 registers."""
_SHORTEST_PIPELINED, _MOST_PIPELINED = 4, 16
"""The trips and the cycles of a loop that the compiler is asked to pipeline."""


def is_scalar(work: Vector) -> bool:
    """Whether it takes one element at a time, on the scalar unit."""
    entries = (work.entries.get(op) for op in work.functions if not is_bitcast(op))
    return any(entry is None or entry.mnemonic == SCALAR for entry in entries)


class Totals(NamedTuple):
    """`listed` counts the executions of the record's instructions, and `tally` the others."""

    listed: Counter[VectorOp]
    tally: Tally

    @property
    def cycles(self) -> float:
        return cycles_of(self.tally, sum(op.cycles * count for op, count in self.listed.items()))


@dataclass(frozen=True)
class VectorCode:
    """`immediates` are the constants that only stand in instructions, and in no vector."""

    work: Vector
    nest: Nest[Step]
    patterns: Mapping[Step, Pattern]
    immediates: frozenset[Step]

    def entry(self, step: Step) -> VectorOp | None:
        is_listed = step.kind in ("apply", "combine")
        return self.work.entries.get(step.op) if is_listed and step.op else None

    def tally(self, step: Step) -> Tally:
        """What one execution of a step takes, besides its `entry`."""
        size, entry = step.dtype.itemsize, self.entry(step)
        if step in self.patterns:
            return self.patterns[step].tally(size, step.kind == "store")
        if step.kind == "lookup":
            return Counter({SHUFFLE: 3, ELEMENT: 2 * LANES, CALL: 1})
        if step.kind in ("pad", "swap"):
            return Counter({SHUFFLE: registers(LANES * size)})
        if step.kind in ("const", "index"):
            return Counter({SHUFFLE: words(size) * (step not in self.immediates)})
        return Counter({CALL: 1} if entry and entry.code_bytes else {})

    def totals(self, nest: Nest[Step] | None = None) -> Totals:
        totals = Totals(Counter(), Counter())
        for step, times in executions(nest or self.nest):
            if entry := self.entry(step):
                totals.listed[entry] += times
            for name, count in self.tally(step).items():
                totals.tally[name] += count * times
        return totals

    def is_pipelined(self, loop: Loop[Step]) -> bool:
        """A long body fills its own gaps, and pipelining would copy it several times."""
        if loop.trips < _SHORTEST_PIPELINED or any(isinstance(x, Loop) for x in loop.body):
            return False
        totals = self.totals(loop.body)
        return not totals.tally[CALL] and totals.cycles <= _MOST_PIPELINED


def takes_immediate(entry: VectorOp | None, position: int) -> bool:
    return entry is not None and entry.forms[position : position + 1] == ("s",)


def is_apart(work: Vector) -> bool:
    """Whether it reads nothing from the buffer that it writes."""
    return all(buffer is not work.target.buffer for buffer, _ in work.loads.values())


def is_whole_matrix(operand: Operand) -> bool:
    """Whether it is all of a matrix in strips, whose padding may hold anything."""
    buffer, window = operand
    is_whole = window == Window.whole(buffer.type.shape) and len(window.shape) == 2
    return is_whole and block_of(buffer.memory, buffer.type) is not None


def _pattern(work: Vector, shape: LoopShape, step: Step) -> Pattern | None:
    assert step.access is not None
    number, offset, given = step.access
    lanes = tuple(at for at in given if at is None or isinstance(at, int))
    if len(lanes) < LANES:
        return None
    operand, size = work.operands[number], step.dtype.itemsize
    if step.kind == "store" and is_whole_matrix(operand):
        _, width = block_of(operand.buffer.memory, operand.buffer.type) or (0, 1)
        lanes = tuple(range(LANES)) if shape.lanes == ((0, LANES // width), (1, width)) else lanes
    start = (first_element(operand) + offset) * size
    alignment = gcd(REGISTER_BYTES, start.constant, *(factor for _, factor in start.terms))
    is_store = step.kind == "store"
    return best_pattern(lanes, size, alignment, is_store, is_store and work.is_beside_moves)


def _laid_out(work: Vector, shape: LoopShape) -> VectorCode | None:
    """None if the lanes of some operand follow no pattern."""
    nest = build(work, shape, _HOISTS)
    steps, patterns = list(dict.fromkeys(step for step, _ in executions(nest))), {}
    for step in (step for step in steps if step.kind in ("load", "store")):
        if (pattern := _pattern(work, shape, step)) is None:
            return None
        patterns[step] = pattern
    in_vectors = {
        operand
        for step in steps
        for position, operand in enumerate(step.operands)
        if not takes_immediate(work.entries.get(step.op) if step.op else None, position)
    }
    immediates = frozenset(s for s in steps if s.kind == "const" and s not in in_vectors)
    return VectorCode(work, nest, patterns, immediates)


def _innermost(work: Vector) -> int | None:
    """The axis along which the most work is invariant, so that it can be hoisted."""
    shape, saved = work.target.window.shape, Counter[int]()
    long = [axis for axis, n in enumerate(extents(work)) if n > 1]
    if len(long) < 2 or any(op.name in ("fold", "gather") for op in work.functions):
        return None
    varies: dict[Value, set[int]] = {}
    for op in tree(work.op.operands[1]):
        if op.name == "load":
            strides = work.loads[op.result].strides(shape)
            own = varies[op.result] = {axis for axis in long if strides[axis]}
        else:
            own = varies[op.result] = set[int]().union(*(varies[x] for x in op.operands))
        cycles = int(work.entries[op].cycles) if op in work.entries else 1
        saved.update(dict.fromkeys([axis for axis in long if own and axis not in own], cycles))
    return max(reversed(long), key=saved.__getitem__)


def _dense_axis(operand: Operand, sizes: Shape) -> int | None:
    """None for a row or column that is broadcast."""
    steps = {axis: n for axis, n in enumerate(operand.strides(sizes)) if n and sizes[axis] > 1}
    return next((axis for axis, n in steps.items() if n == 1 < len(steps)), None)


def _candidates(work: Vector) -> Iterator[LoopShape]:
    """Lanes along one axis, or in rows that are as wide as a strip or as the store. A store that
    transposes takes a few elements from each row, and a few from each column."""
    sizes = extents(work)
    blocks = (block_of(x.buffer.memory, x.buffer.type) for x in work.operands)
    widths = {side for block in blocks for side in block or ()}
    last = next((n for n in reversed(sizes) if n > 1), 1)
    widths |= {width for width in (4, 8, 16) if last % LANES and width < 2 * last < 12 * width}
    if len({_dense_axis(x, sizes) for x in work.operands} - {None}) > 1:
        widths |= {8, 16}
    yield from shapes(work, LANES)
    for width in sorted(widths):
        matrices = (each for each in shapes(work, LANES, width) if len(each.lanes) == 2)
        yield from (each for each in matrices if each.lanes[0][0] < each.lanes[1][0])


def likeness(work: Vector) -> Hashable:
    """Equal for stores that differ only in where their buffers start."""
    ops = tree(work.op.operands[1])
    places = {op.result: place for place, op in enumerate(ops)}
    return (
        tuple((x.buffer.memory.tiling, x.buffer.type, x.window) for x in work.operands),
        tuple((op.name, *op.attrs.items(), *map(places.get, op.operands)) for op in ops),
        tuple(entry.cycles for entry in work.entries.values()),
        is_apart(work),
        work.is_beside_moves,
    )


_CHOSEN: dict[Hashable, tuple[LoopShape, Totals]] = {}
_MOST_REMEMBERED = 4096


def chosen(work: Vector) -> tuple[LoopShape, Totals]:
    """The quickest shape. Each plan that is tried has much the same stores, so it is kept."""
    if (found := _CHOSEN.get(key := likeness(work))) is None:
        innermost = _innermost(work)
        tried = [shape._replace(innermost=innermost) for shape in _candidates(work)]
        totals = [(shape, code.totals()) for shape in tried if (code := _laid_out(work, shape))]
        if not totals:
            code = _laid_out(work, one_by_one := LoopShape(LANES, ()))
            assert code is not None
            totals = [(one_by_one, code.totals())]
        if len(_CHOSEN) >= _MOST_REMEMBERED:
            _CHOSEN.clear()
        found = _CHOSEN[key] = min(totals, key=lambda x: (x[1].cycles, x[1].tally.total()))
    return found


def vector_code(work: Vector) -> VectorCode:
    code = _laid_out(work, chosen(work)[0])
    assert code is not None
    return code
