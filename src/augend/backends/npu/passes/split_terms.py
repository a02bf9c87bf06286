"""Split K: the cores each sum a piece of a deep product's terms, and the pieces are then added.

It runs after the proof, which therefore concerns the whole sum, as on any other target. Integer
pieces and their additions may wrap, since the total is proved to fit. A float term is rounded no
more often than in one chain, so the error bound holds as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

from augend.backends.instructions import choose
from augend.ir import Builder, Function, Index, Op, Shape, Span, Value, Values, Window
from augend.ir.attributes import only
from augend.ir.expressions import constant_of, initial_value
from augend.ir.rewrite import Rewriter
from augend.numerics.integers import ceil_div
from augend.passes.prove import EXACT_IN_F32, is_split
from augend.targets.record import Target


def _in_parallel_blocks(
    builder: Builder,
    names: Sequence[str],
    shape: Shape,
    sizes: Shape,
    body: Callable[[list[Index], list[int]], None],
) -> None:
    """One parallel loop that calls `body(starts, counts)`, with branches for short last blocks."""
    axes = list(zip(map(builder.index_name, names), shape, sizes, strict=True))

    def block(counts: list[int]) -> None:
        if len(counts) == len(axes):
            body([Index.of(name) * size for name, _, size in axes], counts)
            return
        name, extent, size = axes[len(counts)]
        whole, short = (partial(block, [*counts, n]) for n in (size, extent % size))
        builder.branch(Index.of(name).less(extent // size), whole, short)

    spans = [Span.of(name, 0, ceil_div(extent, size)) for name, extent, size in axes]
    builder.loop(spans, (), lambda _: block([]), parallel=True)


class _Split(Rewriter):
    def __init__(self, function: Function, target: Target, notes: list[str]) -> None:
        super().__init__(function)
        self.target, self.notes = target, notes

    def rewrite(self, op: Op) -> Values:
        if not is_split(op) or not (mma := op.operands[0].op):
            return self.copy(op)
        builder, dtype, (m, n) = self.builder, mma.result.dtype, mma.result.shape
        (depth, width, height, step), k = mma.attrs["pieces"], mma.operands[1].shape[1]
        count = ceil_div(k, depth)
        partial_sums = builder.emit("alloc", dtype=dtype, shape=(count * m, n))

        def piece(starts: list[Index], sizes: list[int]) -> None:
            (first, left, top), (_, columns, rows) = starts, sizes
            where = Window.block((count * m, n), (first // depth * m + top, left), (rows, columns))
            builder.store(partial_sums, self._piece(mma, starts, sizes, step), where)

        names = "piece", "j", "i"
        _in_parallel_blocks(builder, names, (k, n, m), (depth, width, height), piece)
        blocks = (Window.block((count * m, n), (at * m, 0), (m, n)) for at in range(count))
        addends = [builder.load(partial_sums, block) for block in blocks]
        if constant_of(init := initial_value(mma)) != 0:
            addends.append(builder.cast(self.new[init], dtype))
        self._note(mma, f"{count} pieces of {depth} terms")
        return [reduce(self._add, addends)]

    def _note(self, mma: Op, pieces: str) -> None:
        acc = mma.operands[0].op
        assert acc is not None
        note = f"{acc.attrs.get('name', 'acc')} is summed across the cores, in {pieces}"
        self.notes += [note] * (note not in self.notes)

    def _add(self, a: Value, b: Value) -> Value:
        return self.builder.emit("map", a, b, fn="add", wrap=a.dtype.is_integer)

    def _piece(self, mma: Op, starts: list[Index], sizes: list[int], step: int) -> Value:
        """One block of the result, for one piece of the terms."""
        builder, dtype, (m, n) = self.builder, mma.result.dtype, mma.result.shape
        (first, left, top), (terms, columns, rows) = starts, sizes
        operands, k = self.mapped(mma.operands[1:]), mma.operands[1].shape[1]

        def empty() -> Value:
            return builder.emit("acc", builder.const(0, dtype), dtype=dtype, shape=(rows, columns))

        def multiply(total: Value, start: Index, count: int) -> Value:
            cuts = (
                Window.block((m, k), (top, first + start), (rows, count)),
                Window.block((k, n), (first + start, left), (count, columns)),
                Window.block((m, 1), (top, 0), (rows, 1)),
                Window.block((1, n), (0, left), (1, columns)),
            )
            pairs = zip(operands, cuts, strict=False)
            parts = [builder.view(builder.spread(x, c.base), c) if x.shape else x for x, c in pairs]
            attrs = only(mma.attrs, "ranges", "instruction", "imprecise", "wide")
            return builder.emit("mma", total, *parts, **attrs)

        def drained(total: Value) -> Value:
            return builder.emit("drain", total, wrap=dtype.is_integer)

        def add_chunk(total: Value, start: Index, count: int) -> Value:
            return self._add(total, drained(multiply(empty(), start, count)))

        if (exact := self._exact_terms(mma)) and exact < terms:
            return self._in_steps(builder.const(0, dtype, (rows, columns)), terms, exact, add_chunk)
        return drained(self._in_steps(empty(), terms, step, multiply))

    def _exact_terms(self, mma: Op) -> int | None:
        """How many terms a unit that multiplies integers as floats can sum without rounding."""
        unit, a, b, _ = choose(mma, self.target)
        if mma.result.dtype.is_float or unit.acc.is_integer:
            return None
        most = EXACT_IN_F32 // max(a.magnitude * b.magnitude, 1)
        return most - most % unit.depth or most

    def _in_steps(
        self, total: Value, terms: int, step: int, add: Callable[[Value, Index, int], Value]
    ) -> Value:
        name, (whole, rest) = self.builder.index_name("p"), divmod(terms, step)
        (total,) = self.builder.loop(
            [Span.of(name, 0, whole)], [total], lambda v: [add(v[0], Index.of(name) * step, step)]
        )
        return add(total, Index(whole * step), rest) if rest else total


def split_terms(function: Function, target: Target, notes: list[str]) -> Function:
    if not any(map(is_split, function.body.walk())):
        return function
    return _Split(function, target, notes).run()
