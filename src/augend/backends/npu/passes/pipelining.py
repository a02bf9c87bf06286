"""Overlaps the matrix and vector units in a loop that goes from one to the other and back.

Queues run in order, so each unit would wait for the other in every iteration. Software pipelining
cuts the body into phases, and runs each a turn of the loop later than the one that feeds it. A
buffer that passes between phases becomes a ring, with a slot for each iteration under way.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

from augend.analysis.stages import stages
from augend.backends.npu.passes.moves import is_on_chip, memory_of, stores_in
from augend.ir import ONE, ZERO, Function, Index, Op, Ranges, Span, Value, Values, Window
from augend.ir.builder import block_ranges, loop_ranges, walk_with_ranges
from augend.ir.expressions import all_blocks, sources, tree
from augend.ir.index import combine, variables
from augend.ir.rewrite import Rewriter, stored_buffers
from augend.ir.window import REPEAT
from augend.numerics.integers import ceil_div
from augend.passes.memory import buffers_of, used_buffers
from augend.passes.split import product_of
from augend.targets.layout import size_in
from augend.targets.partitions import as_matrix
from augend.targets.record import Target
from augend.targets.vector_ops import entries_for

_FEWEST_TURNS = 2
_LEAST_USABLE = 3 / 4
_RINGS_SHARE = 9 / 16
"""Of the vector memory, where the rings would lie in it."""
_MOST_HOISTED = 128 * 128
"""A larger tile would take the room of the rings."""
_MATRIX = "the matrix unit"


class _Step(NamedTuple):
    """A store or a nest of them. It runs `when` the inner loop "starts", "ends" or is "inside"."""

    op: Op
    when: str


class _Schedule(NamedTuple):
    """The `phases` of `loop`, whose indices have these `spans`. Steps of an `inner` loop count as
    its own. `rings` has the slots of each buffer that needs several."""

    loop: Op
    spans: Sequence[Span]
    inner: Op | None
    allocs: Sequence[Op]
    lasting: Sequence[Op]
    """The allocs of buffers that carry values through the inner loop."""
    first: Sequence[Op]
    """The stores that are the same in every iteration, and so run once. Their buffers last."""
    phases: Sequence[Sequence[_Step]]
    rings: Mapping[Value, int]
    share: float
    """How much of the vector memory the rings take, if it also holds operands."""


def _effects(ops: Sequence[Op]) -> list[Op]:
    return [op for op in ops if op.blocks or op.name == "store"]


def _engine(op: Op, target: Target) -> str:
    """Where a step spends its time. A column's functions are over too soon to count."""
    stores = stores_in([op])
    if any(memory_of(target, x).holds == "accumulators" for s in stores for x in buffers_of(s)):
        return _MATRIX
    parts = (part for store in stores for part in tree(store.operands[1]) if part.name == "map")
    wide = (part for part in parts if part.result.dtype.is_float and part.result.shape[-1:] > (1,))
    entries = (entries_for(part, target.fabric)[:1] for part in wide)
    return next((x.lane for own in entries for x in own if x.lane), target.fabric.vector_lane)


def _phase_numbers(ops: Sequence[Op], own: set[Value], target: Target) -> list[int] | None:
    """`own` are the buffers that may become rings. All users of any other that is written, and all
    writers of a ring, share a phase. None unless one product waits for another's result."""
    engines, written = [_engine(op, target) for op in ops], [stored_buffers(op) for op in ops]
    used = list(map(used_buffers, ops))
    before: list[set[int]] = [set() for _ in ops]
    for buffer in set[Value]().union(*written):
        users = [n for n, buffers in enumerate(used) if buffer in buffers]
        last = max(n for n in users if buffer in written[n]) if buffer in own else users[-1]
        for user in users:
            before[user].update(n for n in users if n <= last)
    reaches = [set(each) for each in before]
    for middle in range(len(ops)):
        for each in (each for each in reaches if middle in each):
            each |= reaches[middle]
    numbers = [0] * len(ops)
    for _ in ops:
        for n, needed in enumerate(before):
            # A drained sum is a vector op's work, so the next product waits for that too.
            hands_over = {m for m in needed if engines[m] == _MATRIX or engines[m] != engines[n]}
            lags = {m: m in hands_over and n not in reaches[m] for m in needed}
            numbers[n] = max((numbers[m] + lag for m, lag in lags.items()), default=0)
    products = {n for n, op in enumerate(ops) if any(map(_multiplies, stores_in([op])))}
    is_chained = any(numbers[m] < numbers[n] for n in products for m in products & reaches[n])
    return numbers if is_chained else None


def _multiplies(store: Op) -> bool:
    return product_of(store.operands[1]) is not None


def _is_invariant(op: Op, loop: Op, allocs: Sequence[Op]) -> bool:
    """Whether it is the only store to a small tile of the loop, which it fills from outside."""
    if op.name != "store" or (buffer := op.operands[0]).op not in allocs or is_on_chip(buffer):
        return False
    parts, read = tree(op.operands[1]), sources(op.operands[1])
    if not read or prod(buffer.shape) > _MOST_HOISTED or not read.isdisjoint(stored_buffers(loop)):
        return False
    indices = (index for part in (op, *parts) for index in part.own_indices())
    writers = [store for store in stores_in([loop]) if store.operands[0] is buffer]
    return writers == [op] and not variables(*indices) and "atomic" not in op.attrs


def _scheduled(
    loop: Op, spans: Sequence[Span], body: Sequence[Op], inner: Op | None, target: Target
) -> _Schedule | None:
    steps, when, innermost = list[_Step](), "starts" if inner else "inside", body
    for op in _effects(body):
        if op is inner:
            innermost, when = op.blocks[0].ops, "ends"
            steps += (_Step(each, "inside") for each in _effects(innermost))
        else:
            steps.append(_Step(op, when))
    allocs = [op for op in dict.fromkeys((*body, *innermost)) if op.name == "alloc"]
    first = [op for op, _ in steps if _is_invariant(op, loop, allocs)]
    steps, filled = [x for x in steps if x.op not in first], {op.operands[0] for op in first}
    times = defaultdict[Value, set[str]](set)
    for step in steps:
        for buffer in used_buffers(step.op):
            times[buffer].add(step.when)
    lasting = [
        op
        for op in allocs
        if op.result in filled
        or (op not in innermost and times[op.result] not in ({"starts"}, {"ends"}))
    ]
    own = {op.result for op in allocs if op not in lasting and not is_on_chip(op.result)}
    if (numbers := _phase_numbers([step.op for step in steps], own, target)) is None:
        return None
    phases: list[list[_Step]] = [[] for _ in range(max(numbers) + 1)]
    found: dict[Value, list[int]] = defaultdict(list)
    for step, number in zip(steps, numbers, strict=True):
        phases[number].append(step)
        for buffer in used_buffers(step.op) & own:
            found[buffer].append(number)
    rings = {x: max(ns) - min(ns) + 1 for x, ns in found.items() if max(ns) > min(ns)}
    memory = target.memory_for("vectors")
    needed = sum(slots * size_in(memory, buffer.type) for buffer, slots in rings.items())
    share = needed / memory.capacity if memory.partitions and memory.capacity else 0
    if not rings or share > _RINGS_SHARE:
        return None
    return _Schedule(loop, spans, inner, allocs, lasting, first, phases, rings, share)


def _count(span: Span, ranges: Ranges) -> int:
    """At most."""
    return (span.stop - span.start).bounds(ranges)[1]


def _is_fixed(span: Span) -> bool:
    return span.start.is_constant and span.stop.is_constant


def _main_part(loop: Op, outer: Ranges) -> tuple[list[Span], Sequence[Op]]:
    """The spans and the body of a parallel loop, without the short tiles at its ends."""
    spans, body, ranges = list(loop.spans), loop.blocks[0].ops, block_ranges(loop, outer)[0]
    while loop.attrs.get("parallel") and all(map(_is_fixed, spans)):
        branch, *others = body
        if others or branch.name != "if":
            break
        inside, condition = block_ranges(branch, ranges)[0], branch.attrs["condition"]
        rest = block_ranges(branch, ranges)[1]
        is_a_cut = condition.simplify(inside) == ONE and condition.simplify(rest) == ZERO
        if not is_a_cut or any(inside[x] != outer[x] for x in outer):
            break
        ranges, body = inside, branch.blocks[0].ops
        spans = _within(spans, ranges)
    return spans, body


def _ends(schedule: _Schedule, outer: Ranges) -> Iterator[tuple[list[Span], Sequence[Op]]]:
    """The spans and the body of each part that `_main_part` has left out."""
    loop = schedule.loop
    spans, body, ranges = list(loop.spans), loop.blocks[0].ops, block_ranges(loop, outer)[0]
    while spans != schedule.spans:
        (branch,) = body
        ranges, rest = block_ranges(branch, ranges)
        yield _within(spans, rest), branch.blocks[1].ops
        spans, body = _within(spans, ranges), branch.blocks[0].ops


def _iterations(spans: Sequence[Span]) -> int:
    return prod(_count(span, {}) for span in spans)


def _schedules(ops: Sequence[Op], target: Target, outer: Ranges) -> Iterator[_Schedule]:
    """For each loop that has one, outermost first. A loop takes its inner one along if it can."""
    for loop, ranges in walk_with_ranges(ops, outer):
        if loop.name != "for" or "grid" in loop.attrs:
            continue
        if sum(map(_multiplies, stores_in([loop]))) < 2:
            continue
        spans, body = _main_part(loop, ranges)
        turns = ceil_div(prod(_count(span, ranges) for span in spans), loop.attrs.get("cores", 1))
        is_fixed = all(map(_is_fixed, spans))
        if not (is_fixed or len(spans) == 1):
            continue
        inside = loop_ranges(spans, ranges)
        loops = (op for op in body if op.name == "for" and len(op.spans) == 1)
        for inner in (None, *(op for op in loops if is_fixed and _is_fixed(op.spans[0]))):
            is_long = turns * (_count(inner.spans[0], {}) if inner else 1) >= _FEWEST_TURNS
            # A loop that is left as one step must not be where the units wait for each other.
            others = (op for op in body if op.blocks and op is not inner)
            if not is_long or any(any(_schedules([op], target, inside)) for op in others):
                continue
            if found := _scheduled(loop, spans, body, inner, target):
                yield found


class _Pipeline(Rewriter):
    def __init__(self, function: Function, schedules: Sequence[_Schedule]) -> None:
        super().__init__(function)
        self.schedules = {schedule.loop: schedule for schedule in schedules}
        self.indices: dict[str, Index] = {}
        """What the indices of the old loops have become."""
        self.slots: dict[Value, Index] = {}

    def rewrite(self, op: Op) -> Values:
        if schedule := self.schedules.get(op):
            self._on_cores(schedule)
            return ()
        changes = {key: self._moved(attr) for key, attr in op.attrs.items() if self.indices}
        if op.name in ("load", "store") and self.indices:
            changes["window"] = _kept_inside(changes["window"], self.builder.ranges)
        if op.name in ("load", "store") and op.operands[0] in self.slots:
            slots = self.new[op.operands[0]].shape[0]
            changes["window"] = _in_slot(changes["window"], self.slots[op.operands[0]], slots)
        # Another loop may have an index of the same name as the inner one.
        outer, own = self.indices, {span.name for span in op.spans}
        self.indices = {name: at for name, at in outer.items() if name not in own} if own else outer
        results = self.copy(op, **changes)
        self.indices = outer
        return results

    def _fresh(self, wanted: str, loop: Op) -> str:
        taken = {span.name for op in loop.walk() for span in op.spans} | {*self.builder.ranges}
        while wanted in taken:
            wanted += "_"
        return wanted

    def _moved(self, attr: Any) -> Any:
        if isinstance(attr, Window):
            return attr.map_starts(self._moved)
        if isinstance(attr, Index):
            return attr.substitute(self.indices)
        if isinstance(attr, Span):
            return Span(attr.name, self._moved(attr.start), self._moved(attr.stop))
        return tuple(map(self._moved, attr)) if type(attr) is tuple else attr

    def _bind(self, spans: Sequence[Span], number: Index) -> None:
        """Makes the indices those of an iteration. They wrap, so that their limits are plain."""
        ranges = self.builder.ranges
        for name, start, stop in reversed(spans):
            low, high = start.bounds(ranges)[0], stop.bounds(ranges)[1]
            self.indices[name] = (number + start - low) % (high - low) + low
            number //= high - low

    def _on_cores(self, schedule: _Schedule) -> None:
        builder, loop = self.builder, schedule.loop
        cores, ends = loop.attrs.get("cores", 1), list(_ends(schedule, builder.ranges))
        span = Span.of(self._fresh("core", loop), 0, cores)
        # Where the rings fill the vector memory, short tiles need a stage of their own.
        is_apart = schedule.share > _RINGS_SHARE / 2 and cores > 1

        def on_one(_: Values) -> None:
            core = builder.simplify(Index.of(span.name))
            self._pipelined(schedule, core, cores)
            done = _iterations(schedule.spans) if ends else 0
            for spans, ops in () if is_apart else ends:
                # They go first to the cores that have had least to do.
                self._in_turn(ops, spans, (core + -done % cores) % cores, cores, loop)
                done += _iterations(spans)
            self.indices = {}

        builder.loop([span], (), on_one, parallel=True, cores=loop.attrs.get("cores"))
        for spans, ops in ends if is_apart else ():
            self._as_stage(ops, spans, min(cores, _iterations(spans)))

    def _as_stage(self, ops: Sequence[Op], spans: Sequence[Span], cores: int) -> None:
        self.builder.loop(spans, (), lambda _: self._emit(ops), parallel=True, cores=cores)

    def _pipelined(self, schedule: _Schedule, core: Index, cores: int) -> None:
        builder, loop = self.builder, schedule.loop
        for alloc in schedule.allocs:
            builder.location = alloc.location
            if slots := schedule.rings.get(alloc.result):
                shape = slots, *as_matrix(alloc.result.shape)
                (self.new[alloc.result],) = self.copy(alloc, shape=shape, ring=True)
            elif alloc in schedule.lasting:
                slots = None if is_on_chip(alloc.result) else 1
                (self.new[alloc.result],) = self.copy(alloc, resident=slots)
        inside = set(loop.walk())
        for store in schedule.first:
            self._emit([*(op for op in tree(store.operands[1]) if op in inside), store])
        builder.location, total = loop.location, ONE
        for span in schedule.spans:
            total *= span.stop - span.start
        length = _count(schedule.inner.spans[0], {}) if schedule.inner else 1
        turns = (total + (cores - 1)) // cores * length + (len(schedule.phases) - 1)
        turn = Span.of(self._fresh("turn", loop), 0, turns)

        def one_turn(_: Values) -> None:
            for lag, steps in enumerate(schedule.phases):
                step = Index.of(turn.name) - lag
                number = step // length * cores + core
                self._bind(schedule.spans, number)
                self._bind(schedule.inner.spans if schedule.inner else (), step)
                self.slots = {buffer: step % slots for buffer, slots in schedule.rings.items()}
                phase = partial(self._phase, schedule, steps, step % length, length)
                builder.branch((ONE - step.less(0)) * number.less(total), phase, lambda: None)

        builder.loop([turn], (), one_turn)
        self.slots, self.indices = {}, {}

    def _phase(self, schedule: _Schedule, steps: Sequence[_Step], at: Index, length: int) -> None:
        guards = {"starts": at.equals(0), "ends": at.equals(length - 1), "inside": ONE}
        inside, made = set(schedule.loop.walk()), set[Op]()
        for op, when in steps:
            nested = op.walk()
            parts = tree(*(x for part in nested for x in part.operands if x.type.kind != "buffer"))
            needed = [part for part in parts if part in inside and part not in nested]
            buffers = used_buffers(op)
            for alloc in (x for x in schedule.allocs if x.result in buffers and x not in made):
                if alloc.result not in schedule.rings and alloc not in schedule.lasting:
                    made.add(alloc)
                    self._emit([alloc])
            self.builder.branch(guards[when], partial(self._emit, [*needed, op]), lambda: None)

    def _emit(self, ops: Sequence[Op]) -> None:
        for op in ops:
            self.builder.location = op.location
            self.new.update(zip(op.results, self.rewrite(op), strict=True))

    def _in_turn(
        self, ops: Sequence[Op], spans: Sequence[Span], first: Index, cores: int, loop: Op
    ) -> None:
        builder, name = self.builder, self._fresh("end", loop)
        count, number = _iterations(spans), Index.of(name) * cores + first

        def one(_: Values) -> None:
            self._bind(spans, number)
            builder.branch(number.less(count), partial(self._emit, ops), lambda: None)

        builder.loop([Span.of(name, 0, ceil_div(count, cores))], (), one)


def _within(spans: Sequence[Span], ranges: Ranges) -> list[Span]:
    return [Span.of(name, ranges[name][0], ranges[name][1] + 1) for name, _, _ in spans]


def _kept_inside(window: Window, ranges: Ranges) -> Window:
    """The same window. A branch no longer limits an index that wraps, so limits are spelt out."""
    starts = []
    for axis, start in enumerate(window.starts):
        first, last = -window.reach(axis)[0], window.room(axis)
        if not start.is_dynamic and window.size:
            low, high = start.bounds(ranges)
            start = combine("max", start, Index(first)) if low < first else start
            start = combine("min", start, Index(last)) if high > last else start
        starts.append(start)
    return window._replace(starts=tuple(starts))


def _in_slot(window: Window, slot: Index, slots: int) -> Window:
    added = len(as_matrix(window.base)) + 1 - len(window.base)
    starts = slot, *[Index()] * (added - 1), *window.starts
    axes = [x if x == REPEAT else x._replace(source=x.source + added) for x in window.axes]
    return Window.make((slots, *as_matrix(window.base)), starts, axes, window.shape)


def streamed_by_pipelines(function: Function) -> dict[Op, set[Value]]:
    """By pipelined loop, the buffers of which each turn loads another part. To hold those for the
    whole loop would take the room of its rings."""
    found = {}
    for block in all_blocks(function.body):
        rings = {op.result for op in block.ops if "ring" in op.attrs}
        for loop in (op for op in block.ops if rings and op.spans and rings & stored_buffers(op)):
            loads, turn = (op for op in loop.walk() if op.name == "load"), loop.spans[0].name
            found[loop] = {op.operands[0] for op in loads if turn in op.window.variables()}
    return found


def _has_a_ring(op: Op) -> bool:
    return any(buffer.op and "ring" in buffer.op.attrs for buffer in stored_buffers(op))


def overlap_units(function: Function, target: Target, usable: float) -> Function:
    """Pipelines one loop of each stage, since every ring needs events of its own."""
    if target.fabric.has_one_processor or usable < _LEAST_USABLE:
        return function
    while True:  # Short tiles may become a stage, with a loop of its own.
        pending = (ops for ops in stages(function.body) if not any(map(_has_a_ring, ops)))
        schedules = list(filter(None, (next(_schedules(ops, target, {}), None) for ops in pending)))
        if not schedules:
            return function
        function = _Pipeline(function, schedules).run()
