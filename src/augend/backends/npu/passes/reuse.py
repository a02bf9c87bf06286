"""Keeps an operand that a core's products reuse on the chip, as a panel that is fetched once.

Cores take a parallel loop's iterations in turn, which would part those that share an operand. Where
a panel pays, each core therefore sweeps a run of neighbouring iterations instead.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import prod

from augend.backends.npu.block_model import SIDES
from augend.backends.npu.passes.moves import slice_of
from augend.backends.npu.passes.panels import Panel, Panels, fetched_by, room_for_panels
from augend.backends.npu.passes.pipelining import streamed_by_pipelines
from augend.ir import ZERO, Function, Index, Op, Span, Value, Values, Window
from augend.ir.builder import block_ranges
from augend.ir.expressions import Restrictor, initial_value
from augend.ir.grid import trip_counts
from augend.ir.index import combine, variables
from augend.ir.ops import has_mma
from augend.ir.phases import AccPhase
from augend.ir.rewrite import Rewriter, stored_buffers
from augend.numerics.integers import ceil_div
from augend.passes.split import emit_product, in_blocks, product_of
from augend.targets.record import Target

_Add = Callable[[Index, int, bool, bool, bool], None]
"""Adds so many terms to a sum: whether a partial panel lacks them, and they start or end it."""


def _multiplies(op: Op) -> bool:
    return op.name == "for" and has_mma(op)


class _Sweep(Rewriter):
    """Turns each loop over the cores that a panel would speed up into nested loops."""

    def __init__(self, function: Function, target: Target, usable: float) -> None:
        super().__init__(function)
        self.target, self.usable = target, usable

    def rewrite(self, op: Op) -> Values:
        is_plain = not self.builder.around and op.attrs.get("parallel") and "grid" not in op.attrs
        inner = self._swept(op) if is_plain and _multiplies(op) else []
        if not inner:
            return self.copy(op)
        outer, cores = [span for span in op.spans if span not in inner], op.attrs.get("cores", 1)
        rows, length = (prod(len(span.values({})) for span in own) for own in (outer, inner))

        def body() -> None:
            self.block(op.blocks[0], ())

        def sweep(_: Values) -> None:
            self._unswitched(op, {span.name for span in inner}, partial(self._nest, inner, body))

        if ceil_div(rows, cores) * length == ceil_div(rows * length, cores):
            self.builder.loop(outer, (), sweep, parallel=True, cores=op.attrs.get("cores"))
        else:
            self._in_runs(op, outer, inner, body)
        return ()

    def _swept(self, loop: Op) -> list[Span]:
        """The indices that one side's operands do not depend on, for the side that gains most."""
        products = [product_of(op.operands[1]) for op in loop.walk() if op.name == "store"]
        turns = ceil_div(prod(trip_counts(loop)), loop.attrs.get("cores", 1))
        best, swept, room = 1.0, list[Span](), room_for_panels(loop, self.target, self.usable)
        for side in range(len(SIDES)) if turns > 1 else ():
            loads = (fetched_by(mma.operands[1 + side]) for mma in products if mma)
            used = {name for load in loads if load for name in load.window.variables()}
            inner = [span for span in loop.spans if span.name not in used]
            if length := len(inner) and prod(len(span.values({})) for span in inner):
                first = {s.name: (s.start.constant,) * 2 for s in loop.spans if s not in inner}
                trial = replace(loop, attrs={"spans": tuple(inner)})
                share = min(turns / length, 1)
                panels = Panels(
                    trial, first, self.target, room, stored_buffers(loop), turns > length, share
                )
                if panels.time_share < best:
                    best, swept = panels.time_share, inner
        return swept

    def _nest(self, spans: Sequence[Span], body: Callable[[], object]) -> None:
        if not spans:
            body()
        else:
            self.builder.loop(spans[:1], (), lambda _: self._nest(spans[1:], body), parallel=True)

    def _in_runs(
        self, loop: Op, outer: list[Span], inner: list[Span], body: Callable[[], None]
    ) -> None:
        """Each core takes an equal run of the iterations, which may begin or end within a row."""
        builder, cores, total = self.builder, loop.attrs["cores"], prod(trip_counts(loop))
        core = builder.index_name("core")
        while any(span.name == core for op in loop.walk() for span in op.spans):
            core += "_"

        def run(spans: list[Span], low: Index, high: Index, size: int) -> None:
            """`low` and `high` count from the first iteration that the outer indices allow."""
            if not spans:
                body()
                return
            (name, start, stop), count = spans[0], len(spans[0].values({}))
            size //= count
            first = combine("max", low, ZERO) // size + start
            end = combine("min", (combine("max", high, ZERO) + (size - 1)) // size + start, stop)
            before = (Index.of(name) - start) * size

            def emit() -> None:
                rest = partial(run, spans[1:], low - before, high - before, size)
                builder.loop([Span(name, first, end)], (), lambda _: rest(), parallel=True)

            if spans == inner:
                self._unswitched(loop, {span.name for span in inner}, emit)
            else:
                emit()

        low, high = ((Index.of(core) + n) * total // cores for n in (0, 1))
        whole = partial(run, outer + inner, low, high, total)
        builder.loop([Span.of(core, 0, cores)], (), lambda _: whole(), parallel=True, cores=cores)

    def _unswitched(self, loop: Op, inner: set[str], emit: Callable[[], None]) -> None:
        """Tests the outer indices before the sweep, so that a short last panel has its own."""
        builder = self.builder
        for op in (op for op in loop.walk() if op.name == "if"):
            condition = op.attrs["condition"]
            if variables(condition) <= builder.ranges.keys() - inner:
                arms = block_ranges(op, builder.ranges)
                is_open = not builder.simplify(condition).is_constant
                if is_open and all(condition.simplify(ranges).is_constant for ranges in arms):
                    again = partial(self._unswitched, loop, inner, emit)
                    builder.branch(condition, again, again)
                    return
        emit()


class _Hold(Rewriter):
    def __init__(self, function: Function, target: Target, usable: float) -> None:
        super().__init__(function)
        self.target, self.usable, self.room, self.changing = target, usable, 0, set[Value]()
        self.held: dict[tuple[Op, int], tuple[Panel, Value]] = {}
        """By a product's store and a side."""
        self.is_repeated = False
        """Whether a core comes to this place more than once."""
        self.streamed = streamed_by_pipelines(function)

    def rewrite(self, op: Op) -> Values:
        if op.blocks and not self.builder.around:
            self.changing, self.is_repeated = stored_buffers(op), False
            self.room = room_for_panels(op, self.target, self.usable)
        if op.name == "store" and any((op, side) in self.held for side in range(len(SIDES))):
            self._product(op)
            return ()
        if not _multiplies(op):
            return self.copy(op)
        if "cores" in op.attrs:
            self.is_repeated = prod(trip_counts(op)) > op.attrs["cores"]
            return self.copy(op)
        room, held, was_repeated = self.room, dict(self.held), self.is_repeated
        changing = self.changing | self.streamed.get(op, set())
        panels = Panels(
            op, self.builder.ranges, self.target, room, changing, self.is_repeated, held=held
        )
        for panel in panels.chosen:
            self._fetch(panel)
        self.is_repeated = True
        results = self.copy(op)
        self.room, self.held, self.is_repeated = room, held, was_repeated
        return results

    def _fetch(self, panel: Panel) -> None:
        builder, shape, slots = self.builder, panel.window.shape, panel.slots
        buffer = builder.emit(
            "alloc", dtype=panel.dtype, shape=shape, memory=panel.memory.name, resident=slots
        )
        tile = builder.load(self.new[panel.source], panel.window)

        def move(place: list[Index]) -> None:
            """A move to a memory without partitions takes one matrix. A stack of single rows or
            columns would be taken for a matrix, and be scattered over the partitions."""
            if len(place) < len(shape) - 2 and (not panel.memory.partitions or 1 in shape[-2:]):
                in_blocks(builder, "matrix", shape[len(place)], 1, lambda at, _: move([*place, at]))
                return
            rest = shape[len(place) :]
            part = Window.block(shape, [*place, *[0] * len(rest)], rest)
            matrix = Restrictor(builder).part(tile, part)
            builder.store(buffer, builder.cast(matrix, panel.dtype), part)

        move([])
        self.room = 0 if panel.skipped else self.room - slots * panel.size
        self.held |= {(store, panel.side): (panel, buffer) for store in panel.corners}

    def _product(self, store: Op) -> None:
        builder, sums = self.builder, self.new[store.operands[0]]
        mma = product_of(store.operands[1])
        assert mma is not None
        held = [self.held.get((store, side)) for side in range(len(SIDES))]

        def operand(side: int, first: Index, count: int, is_skipped: bool) -> Value:
            whole, pair = self.new[mma.operands[1 + side]], held[side]
            cut = slice_of(whole.shape, 1 - side, first, count)
            if pair is None or (is_skipped and pair[0].skipped):
                return Restrictor(builder).part(whole, cut)
            (panel, buffer), corner = pair, list(pair[0].corners[store])
            corner[-1 - side] += first - panel.skipped
            return builder.load(buffer, Window.block(buffer.shape, corner, cut.shape))

        def add(first: Index, count: int, is_skipped: bool, starts: bool, ends: bool) -> None:
            init = self.new[initial_value(mma)] if starts else builder.load(sums, store.window)
            operands = [operand(side, first, count, is_skipped) for side in range(len(SIDES))]
            drained = emit_product(builder, init, sums.dtype, operands, **mma.attrs)
            phase = store.attrs.get("phase")
            phase = AccPhase.PARTIAL if phase and not ends else phase
            builder.store(sums, drained, store.window, phase=phase)

        terms = mma.operands[1].shape[1]
        if part := next((pair[0] for pair in held if pair and pair[0].skipped), None):
            self._interleaved(add, terms, part.skipped, part.chunk)
        else:
            add(ZERO, terms, False, True, True)

    def _interleaved(self, add: _Add, terms: int, skipped: int, chunk: int) -> None:
        """A partial panel's chunks are spread among the others, so that the moves can catch up."""
        builder, name, lead = self.builder, self.builder.index_name("k"), (skipped - 1) % chunk + 1
        fetched, kept = (skipped - lead) // chunk, (terms - skipped) // chunk - 1
        step, steps = Index.of(name), fetched + kept

        def either(_: Values) -> None:
            among_fetched = (step * fetched + (steps - 1)) // steps * chunk + lead
            among_kept = step * kept // steps * chunk + skipped
            builder.branch(
                (step * kept % steps).less(fetched),
                partial(add, among_fetched, chunk, True, False, False),
                partial(add, among_kept, chunk, False, False, False),
            )

        add(ZERO, lead, True, True, False)
        builder.loop([Span.of(name, 0, steps)], (), either)
        add(Index(terms - chunk), chunk, False, False, True)


def hold_operands(function: Function, target: Target, usable: float) -> Function:
    """`usable` scales the memories. DMAs that run from fixed descriptors have no panels."""
    if usable <= 1 / 2 or target.fabric.dmas or not any(map(_multiplies, function.body.ops)):
        return function
    return _Hold(_Sweep(function, target, usable).run(), target, usable).run()
