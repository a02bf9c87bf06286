"""Gives each accumulator a buffer in the matrix unit's memory, and each product and store a phase.

A product becomes a store into that buffer, which overwrites it if the product is the first of its
chain. Where that, or the phase, differs between iterations, the pass emits a branch.
"""

from __future__ import annotations

import itertools
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from augend.analysis.chains import Box, Chain, Step
from augend.analysis.dependences import Timeline
from augend.backends.npu.passes.live_ranges import distinct, live_ranges_of
from augend.ir import ONE, Attrs, Function, Index, Op, Span, Value, Values, Window
from augend.ir.expressions import all_blocks, constant_of
from augend.ir.phases import AccPhase, StorePhase
from augend.ir.rewrite import Rewriter
from augend.numerics.integers import round_up
from augend.passes.split import emit_product
from augend.targets.record import Route, Target

_LONGEST_PERIOD = 8


def _condition_for(table: Sequence[tuple[Box, bool]], spans: Sequence[Span]) -> Index:
    """A condition on the indices, from a truth table. Unlisted iterations may go either way."""
    if len({holds for _, holds in table}) < 2:
        return Index(int(any(holds for _, holds in table)))
    for span in reversed(spans):
        index = Index.of(span.name)
        for end in (index.less(span.start + 1), (span.stop - 2).less(index)):
            for simple in (end, ONE - end):
                if all(simple.bounds(dict(box)) == (holds, holds) for box, holds in table):
                    return simple
    return _periodic(table, spans) or _by_cases(table)


def _periodic(table: Sequence[tuple[Box, bool]], spans: Sequence[Span]) -> Index | None:
    """A test of an index modulo a period. Rotating buffers would else need a term per iteration."""
    example = next(dict(box) for box, holds in table if holds)
    for span, period in itertools.product(reversed(spans), range(2, _LONGEST_PERIOD + 1)):
        turn = (Index.of(span.name) % period).equals(example[span.name][0] % period)
        if all(turn.bounds(dict(box)) == (holds, holds) for box, holds in table):
            return turn
    return None


def _by_cases(table: Sequence[tuple[Box, bool]]) -> Index:
    if len({holds for _, holds in table}) < 2:
        return Index(int(table[0][1]))
    name = table[0][0][0][0]
    edges = sorted({edge for box, _ in table for edge in (box[0][1][0], box[0][1][1] + 1)})
    cases: list[tuple[int, Index]] = []
    for first in edges[:-1]:
        rest = [(box[1:], holds) for box, holds in table if box[0][1][0] <= first <= box[0][1][1]]
        if rest and (case := _by_cases(rest)) != (cases[-1][1] if cases else None):
            cases.append((first, case))
    # Each case starts from the one after it, and adds the difference while the index is below that.
    total = cases[-1][1]
    for (_, case), (edge, following) in itertools.pairwise(cases):
        total += Index.of(name).less(edge) * (case - following)
    return total


def _direct_stores(function: Function, route: Route) -> dict[Op, Op]:
    """The stores that can take a sum straight from its memory, and the drain of each."""
    uses = Counter(v for op in function.body.walk() for v in op.operands)
    uses.update(v for block in all_blocks(function.body) for v in block.yields)
    direct = {}
    for block in all_blocks(function.body):
        latest = None
        for op in block.ops:
            if op.name == "store" and latest is not None:
                value, dtype = op.operands[1], op.operands[0].dtype
                cast = value.made_by("cast")
                if cast and (cast.operands[0].dtype, dtype) in route.casts and uses[value] == 1:
                    value = cast.operands[0]
                adds = dtype in route.atomic or not op.attrs.get("atomic")
                if (
                    value.op is latest
                    and uses[value] == 1
                    and value.shape == op.window.shape
                    and adds
                    and route.takes(value.shape, op.window.strided()[1])
                ):
                    direct[op] = latest
            if op.blocks or op.name in ("mma", "drain", "store"):
                latest = op if op.name == "drain" else None
    return direct


def _read_in_place(function: Function, in_loops: bool) -> set[Op]:
    """The drains whose results are used up before anything else needs the accumulators' memory.
    They may be read `in_loops`, or carried on by one, if that keeps no product waiting."""
    found = set()
    for block in all_blocks(function.body):
        for place, drain in enumerate(block.ops):
            if drain.name != "drain" or not drain.operands[0].made_by("mma", "for", "if"):
                continue
            tiles, is_open = {drain.result}, True
            for op in block.ops[place + 1 :]:
                is_open &= in_loops or not op.blocks
                is_open &= all(part.name not in ("acc", "mma") for part in op.walk())
                uses = [v for part in op.walk() for v in part.operands]
                uses += (v for part in op.walk() for b in part.blocks for v in b.yields)
                if not tiles.isdisjoint(uses):
                    if not is_open:
                        break
                    tiles.update(op.results if op.name != "copy" else ())
            else:
                if (is_open and in_loops) or tiles.isdisjoint(block.yields):
                    found.add(drain)
    return found


def _written_choice(chain: Chain) -> bool | None:
    """Whether the user's phases make this chain use the unit flag, or None if there are none."""
    phases = [step.op.attrs.get("phase") for step in (*chain.products, chain.drain)]
    return True if any(phases) else None if phases == [None] * len(phases) else False


def _infer_phases(chains: Sequence[Chain]) -> dict[Step, AccPhase | StorePhase]:
    """A phase for every product and store. Those that the user wrote stay, right or wrong.

    A chain with none uses the unit flag only if no other final result is outstanding meanwhile.
    That is safe whether the hardware has a flag for each block or one for the core.
    """
    phases: dict[Step, AccPhase | StorePhase] = {}
    outstanding: list[tuple[int, int]] = []
    written = [(_written_choice(chain), chain) for chain in chains]
    for flagged, chain in sorted(written, key=lambda pair: pair[0] is None):
        span = (chain.products or [chain.drain])[-1].time, chain.drain.time
        if flagged is None:
            earlier = outstanding[: bisect_left(outstanding, (span[1],))]
            flagged = bool(chain.products) and all(end < span[0] for _, end in earlier[::-1])
        if flagged:
            insort(outstanding, span)
        for step in chain.products:
            due = AccPhase.FINAL if step is chain.products[-1] else AccPhase.PARTIAL
            phases[step] = step.op.attrs.get("phase", due if flagged else AccPhase.UNSPECIFIED)
        final = flagged and bool(chain.products)
        inferred = StorePhase.FINAL if final else StorePhase.UNSPECIFIED
        phases[chain.drain] = chain.drain.op.attrs.get("phase", inferred)
    return phases


class _Case(NamedTuple):
    copy: int
    is_first: bool
    """For a drain, this means that nothing was added."""
    phase: AccPhase | StorePhase | None


class _Accumulate(Rewriter):
    def __init__(self, function: Function, target: Target) -> None:
        super().__init__(function)
        self.memory, self.lives = target.memory_for("accumulators"), live_ranges_of(function)
        self.fabric, self.around = target.fabric, Timeline(function).around
        self.direct: dict[Op, Op] = {}
        self.in_place: set[Op] = set()
        if target.fabric.has_workers or target.fabric.reaches(self.memory):
            in_loops = target.fabric.has_one_processor or self.memory.holds_groups
            self.in_place = _read_in_place(function, in_loops)
        else:
            route = target.fabric.route(self.memory, target.memory_for("shared"))
            assert route is not None
            self.direct = _direct_stores(function, route)
        self.deferred = set(self.direct.values())
        self.starting = defaultdict(list)
        self.buffers: dict[Op, list[tuple[Value, Window]]] = {}
        """Where each copy of a family's sums is, by its `acc`."""

        chains = [chain for live in distinct(self.lives) for chain in live.chains]
        phases = {} if self.memory.flag_bytes is None else _infer_phases(chains)
        self.cases: dict[Op, list[tuple[Box, _Case | None]]] = defaultdict(list)
        for live in distinct(self.lives):
            self.starting[live.first].append(live)
            for chain in live.chains:
                copy = live.copy_for.get(chain.drain, 0)
                for place, step in enumerate((*chain.products, chain.drain)):
                    case = _Case(copy, place == 0, phases.get(step))
                    self.cases[step.op].append((step.box, case))
            # With no store to follow, a product would leave its flag set or clobber another sum.
            for step in live.unused:
                self.cases[step.op].append((step.box, None))

    def rewrite(self, op: Op) -> Values | None:
        builder = self.builder
        for live in self.starting[op]:
            builder.location = live.acc.location
            self.buffers[live.acc] = [self._new(live.acc.result) for _ in range(live.copies)]
            builder.location = op.location
        if op in self.direct:
            self._store(self.direct[op], self.new[op.operands[0]], op)
            return ()
        if op in self.deferred or any(value.op in self.deferred for value in op.operands):
            return None
        if self.lives.keys().isdisjoint((*op.operands, *op.results)) or op.blocks:
            return self.copy(op)
        if op in self.in_place and len(cases := {case for _, case in self.cases[op]}) == 1:
            case = cases.pop()
            if case and not case.is_first:
                return [builder.load(*self.buffers[self.lives[op.operands[0]].acc][case.copy])]
        if op.name == "drain":
            buffer = builder.emit("alloc", dtype=op.result.dtype, shape=op.result.shape)
            self._store(op, buffer, None)
            return [builder.load(buffer)]
        if op.name == "mma":
            self._by_case(op, lambda case: self._product(op, case))
        # The sum is in memory now. Loops carry this placeholder until dead code is removed.
        return [builder.const(0, op.result.dtype)]

    def _new(self, acc: Value) -> tuple[Value, Window]:
        rows, columns = acc.shape
        # Workers hold a few tiles at a time, so the whole sum gets an ordinary buffer.
        place: Attrs = {} if self.fabric.has_workers else {"memory": self.memory.name}
        shape = rows, round_up(columns, self.fabric.per_line(acc.dtype))
        buffer = self.builder.emit("alloc", **(place | {"dtype": acc.dtype, "shape": shape}))
        return buffer, Window.block(shape, (0, 0), acc.shape)

    def _by_case(self, op: Op, emit: Callable[[_Case], None]) -> None:
        spans = [span for outer in self.around[op] for span in outer.spans]

        def choose(table: list[tuple[Box, _Case | None]]) -> None:
            case = table[0][1]
            rest = [row for row in table if row[1] != case]
            condition = _condition_for([(box, other == case) for box, other in table], spans)
            self.builder.branch(
                condition,
                lambda: emit(case) if case else None,
                lambda: choose(rest) if rest else None,
            )

        if self.cases[op]:
            choose(self.cases[op])

    def _start(self, op: Op) -> Value:
        """The bias of the family that `op` adds to or drains, or zero."""
        init = self.lives[op.operands[0]].acc.operands[0]
        number = constant_of(init)
        return self.new[init] if number is None else self.builder.const(number, init.dtype)

    def _product(self, op: Op, case: _Case) -> None:
        builder, (buffer, window) = self.builder, self.buffers[self.lives[op.result].acc][case.copy]
        init = self._start(op) if case.is_first else builder.load(buffer, window)
        operands, name = self.mapped(op.operands[1:]), op.attrs["instruction"]
        drained = emit_product(builder, init, buffer.dtype, operands, instruction=name)
        builder.store(buffer, drained, window, phase=case.phase)

    def _store(self, drain: Op, target: Value, store: Op | None) -> None:
        builder, buffers = self.builder, self.buffers[self.lives[drain.operands[0]].acc]

        def emit(case: _Case) -> None:
            sums, is_unwritten, phase = buffers[case.copy], case.is_first, case.phase
            # With verify=False, a final store of an unwritten sum must stall, as on the chip.
            value = self._start(drain) if is_unwritten and not phase else builder.load(*sums)
            attrs = store.attrs if store else Attrs()
            builder.store(target, builder.cast(value, target.dtype), **attrs, phase=phase)

        self._by_case(drain, emit)


def place_accumulators(function: Function, target: Target) -> Function:
    return _Accumulate(function, target).run()
