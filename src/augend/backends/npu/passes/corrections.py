"""Takes zero points and initial values out of products, so that the matrix unit only multiplies.

Their terms are kept beside the accumulator in two companion tiles, which are added once it is
drained. The initial value stays if it can be the unit's bias. A programmable core corrects its sums
in place, so there products keep their zero points, and only constant terms are taken out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from math import prod

from augend.analysis.dependences import Timeline
from augend.backends.instructions import choose
from augend.backends.npu.passes.fit_accumulators import raw_bound
from augend.backends.npu.passes.live_ranges import LiveRange, distinct, live_ranges_of
from augend.backends.npu.passes.moves import slice_of
from augend.backends.npu.passes.row_sums import stacked_row_sums
from augend.backends.zero_points import Wrapping
from augend.ir import ZERO, Block, Function, Op, Shape, Value, Values, Window
from augend.ir.attributes import only
from augend.ir.expressions import NeedsCopy, Restrictor, constant_of, producer, sources
from augend.ir.ops import is_elementwise
from augend.ir.rewrite import Rewriter
from augend.ir.type_rules import broadcast
from augend.ir.window import REPEAT
from augend.targets.record import Target


def _rows_are_alike(value: Value) -> bool:
    op = value.op
    if len(value.shape) < 2 or value.shape[0] == 1:
        return True
    if op is None:
        return False
    if op.name in ("load", "view"):
        return op.window.axes[0] == REPEAT
    return (op.name == "const" or is_elementwise(op)) and all(map(_rows_are_alike, op.operands))


def _takes_bias(live: LiveRange, target: Target) -> bool:
    acc, init = live.acc, live.acc.operands[0]
    # The first product reads the bias, so it has to be in scope for all of them.
    if live.first is not acc or sum(op.name == "acc" for op in live.ops) > 1:
        return False
    instruction = choose(live.products[0], target).instruction
    if instruction.acc is not acc.result.dtype:
        return False
    if target.fabric.is_programmable:
        return instruction.resumes
    memory = next((memory for memory in target.memories if memory.holds == "bias"), None)
    if memory is None or constant_of(init) is not None or not _rows_are_alike(init):
        return False
    reach = acc.attrs.get("reach") or 0
    is_safe = acc.result.dtype.is_float or raw_bound(live, target) + reach <= init.dtype.max
    fits = memory.capacity is None or acc.result.shape[1] * init.dtype.itemsize <= memory.capacity
    return is_safe and fits


def _varying(value: Value) -> Shape:
    return () if constant_of(value) is not None else value.shape


class _Correct(Rewriter):
    def __init__(self, function: Function, target: Target) -> None:
        super().__init__(function)
        self.target, self.lives = target, live_ranges_of(function)
        self.in_place, self.constants = target.fabric.has_one_processor, function.constant_values()
        self.biased = {live.acc for live in distinct(self.lives) if _takes_bias(live, target)}
        self.shapes = {live.acc: self._companion_shapes(live) for live in distinct(self.lives)}
        self.around = Timeline(function).around
        self.companions: dict[Value, list[Value]] = {}

    def _companion_shapes(self, live: LiveRange) -> list[Shape]:
        """The shapes of the tiles that vary by column (with the initial value) and by row."""
        rows, columns = live.acc.result.shape
        starts = [] if live.acc in self.biased else [op for op in live.ops if op.name == "acc"]
        by_column: list[Shape] = [_varying(op.operands[0]) for op in starts]
        by_row: list[Shape] = []
        for op in () if self.in_place else live.products:
            choice = choose(op, self.target)
            zero_a, zero_b = map(_varying, op.operands[3:]) if op.operands[3:] else ((), ())
            by_column += [(1, columns), zero_a] if choice.a.has_zero_point else []
            by_row += [(rows, 1), zero_b] if choice.b.has_zero_point else []
        needed = any(by_column + by_row) or any(constant_of(op.operands[0]) != 0 for op in starts)
        return [broadcast(*by_column), broadcast(*by_row)] if needed else []

    def rewrite(self, op: Op) -> Values | None:
        if op.blocks and any(result in self.lives for result in op.results):
            self._control(op)
            return None
        if op.name not in ("acc", "mma", "drain"):
            return self.copy(op)
        if op.name == "drain":
            (total,) = self.copy(op, wrap=self.new[op.operands[0]].dtype.is_integer)
            dtype = op.result.dtype
            # Integers that were summed in floats are not NaN, so the cast need not test for it.
            limits = (dtype.min, dtype.max) if total.dtype.is_float and dtype.is_integer else None
            total = self.builder.cast(total, dtype, ranges=limits)
            instruction = choose(self.lives[op.operands[0]].products[0], self.target).instruction
            for companion in self.companions[op.operands[0]]:
                total = Wrapping(self.builder, instruction).apply("add", total, companion)
            return [total]
        return [self._start(op) if op.name == "acc" else self._product(op)]

    def _start(self, op: Op) -> Value:
        builder, live, init = self.builder, self.lives[op.result], self.new[op.operands[0]]
        zero = builder.const(0, init.dtype)
        if live.acc not in self.biased:
            number = constant_of(init)
            start, init = zero, init if number is None else builder.const(number, init.dtype)
        elif self.in_place:
            start, init = init, zero
        elif self.target.fabric.has_workers:
            start, init = zero if constant_of(init) == 0 else self._in_memory(init), zero
        else:
            first_row = slice_of(op.result.shape, 0, ZERO, 1)
            row = builder.view(builder.spread(init, op.result.shape), first_row)
            start, init = self._in_memory(row), zero
        self.companions[op.result] = [init, zero] if self.shapes[live.acc] else []
        # Integers may be summed in floats.
        dtype = choose(live.products[0], self.target).instruction.acc
        return builder.emit("acc", builder.cast(start, dtype), **(op.attrs | {"dtype": dtype}))

    def _in_memory(self, value: Value) -> Value:
        if producer(value).made_by("load") and self._can_be_fetched(value):
            return value
        return self.builder.emit("copy", value)

    def _can_be_fetched(self, value: Value) -> bool:
        routes = self.target.fabric.routes
        limited = [route for route in routes if route.largest_stride and route.transposes]
        if not limited:
            return True
        try:
            load = Restrictor(self.builder).part(value, Window.whole(value.shape)).op
        except NeedsCopy:
            return False
        assert load is not None
        return all(route.takes(value.shape, load.window.strided()[1]) for route in limited)

    def _operand(
        self, value: Value, adjust: Callable[[Value], tuple[Value, Value]]
    ) -> tuple[Value, Value]:
        """Adjusts an operand. A programmable core adjusts a variable one as each tile arrives."""
        if self.in_place and not self._is_constant(value):
            return adjust(self._in_memory(value))
        value, zero = adjust(value)
        # A constant is packed, so that a DMA can take its tiles whole.
        return self.builder.emit("copy", value) if self.in_place else self._in_memory(value), zero

    def _is_constant(self, value: Value) -> bool:
        return self.constants.keys() >= sources(value)

    def _product(self, op: Op) -> Value:
        builder, (total, a, b, *zeros) = self.builder, self.mapped(op.operands)
        choice, dtype, (rows, columns) = choose(op, self.target), op.result.dtype, total.shape
        instruction, wrapping = choice.instruction, Wrapping(builder, choice.instruction)
        zero_a, zero_b = zeros or (builder.const(0, dtype),) * 2
        b_is_constant = self._is_constant(b)
        a, zero_a = self._operand(
            a, lambda x: wrapping.operand(x, zero_a, choice.a, instruction.a, dtype)
        )
        b, zero_b = self._operand(
            b, lambda x: wrapping.operand(x, zero_b, choice.b, instruction.b, dtype)
        )

        def column_sums(start: Value) -> Value:
            terms = builder.cast(self._as_matrix(b, 1), dtype)
            return wrapping.sums((1, columns), start, "fold", terms, columns=True)

        def row_sums(start: Value) -> Value:
            if self.target.fabric.has_workers and (sums := stacked_row_sums(wrapping, a, dtype)):
                return wrapping.apply("add", start, sums)
            terms = builder.cast(self._as_matrix(a, 0), dtype)
            return wrapping.sums((rows, 1), start, "fold", terms)

        companions = self.companions[op.result] = list(self.companions[op.operands[0]])
        live = self.lives[op.result]
        if not self.in_place:
            if choice.a.has_zero_point:
                term = wrapping.column_term(column_sums, prod(a.shape) // rows, zero_a, zero_b)
                companions[0] = wrapping.apply("add", companions[0], term)
            if choice.b.has_zero_point:
                term = wrapping.row_term(row_sums, zero_b)
                companions[1] = wrapping.apply("add", companions[1], term)
        elif choice.a.has_zero_point and b_is_constant and self._is_alone(op, live):
            assert total.op is not None
            term = wrapping.column_term(column_sums, a.shape[1], zero_a, zero_b)
            start = wrapping.apply("add", total.op.operands[0], term)
            total, zero_a = builder.emit("acc", start, **total.op.attrs), builder.const(0, dtype)
        kept = self.in_place and any(constant_of(zero) != 0 for zero in (zero_a, zero_b))
        operands = (a, b, zero_a, zero_b) if kept else (a, b)
        attrs = only(op.attrs, "phase") | {"instruction": instruction.name}
        return builder.emit("mma", total, *operands, **attrs)

    def _as_matrix(self, operand: Value, side: int) -> Value:
        """Joins the matrices of a stack along K."""
        builder, (*stack, rows, columns) = self.builder, operand.shape
        if not stack:
            return operand
        last = len(stack)
        order = range(last + 2) if side else (last, *range(last), last + 1)
        lined_up = builder.view(operand, Window.whole(operand.shape).transpose(order))
        shape = (prod(stack) * rows, columns) if side else (rows, prod(stack) * columns)
        return builder.view(lined_up, Window.whole(shape))

    def _is_alone(self, product: Op, live: LiveRange) -> bool:
        """Whether a product follows its `acc` directly, and is the only one."""
        together = self.around[product] == self.around[live.acc]
        return together and live.products == [product] and live.acc in self.biased

    def _flatten(self, values: Iterable[Value]) -> list[Value]:
        """The new values, each accumulator followed by its companions."""
        flat = []
        for value in values:
            shapes = self.shapes[self.lives[value].acc] if value in self.lives else []
            pairs = zip(self.companions.get(value, ()), shapes, strict=True)
            flat += [self.new[value], *(self.builder.spread(tile, shape) for tile, shape in pairs)]
        return flat

    def _unflatten(self, values: Iterable[Value], flat: Values) -> None:
        rest = iter(flat)
        for value in values:
            self.new[value] = next(rest)
            if value in self.lives:
                self.companions[value] = [next(rest) for _ in self.shapes[self.lives[value].acc]]

    def _control(self, op: Op) -> None:
        def run(block: Block, arguments: Values = ()) -> Values:
            self._unflatten(block.params, arguments)
            self.block(block._replace(params=()), ())
            return self._flatten(block.yields)

        arms = [partial(run, block) for block in op.blocks]
        if op.name == "for":
            results = self.builder.loop(op.spans, self._flatten(op.operands), *arms)
        else:
            results = self.builder.branch(op.attrs["condition"], *arms)
        self._unflatten(op.results, results)


def separate_corrections(function: Function, target: Target) -> Function:
    return _Correct(function, target).run()
