"""Converts and packs the operands of each product for its instruction.

The corrections for zero points become part of the initial value of the accumulator.
"""

from __future__ import annotations

from functools import partial
from math import prod

from augend.backends.cpu.codegen.microkernels import microkernel_for
from augend.backends.cpu.codegen.microkernels.broadcast import Broadcast, is_stored_panel
from augend.backends.instructions import as_stored, choose
from augend.backends.zero_points import Wrapping
from augend.ir import ZERO, Function, Op, Panel, Value, Values, Window
from augend.ir.attributes import only
from augend.ir.expressions import before_widening, sources
from augend.ir.ops import terms_of
from augend.ir.rewrite import Rewriter
from augend.ir.sizes import is_dynamic, least, most, typical
from augend.numerics.dtypes import bf16, f16, f32
from augend.targets.record import Instruction, Target

_HALVED_VECTOR_BYTES, _HALVED_TERMS = 32, 256


class _Prepare(Rewriter):
    def __init__(self, function: Function, target: Target) -> None:
        super().__init__(function)
        self.target, self.wrapping = target, Wrapping(self.builder)
        self.inputs = {param.value for param in function.params if not param.is_written}
        self.constants = {param.value for param in function.params if param.is_constant}

    def rewrite(self, op: Op) -> Values:
        if op.name != "mma":
            return self.copy(op)
        builder, wrapping = self.builder, self.wrapping
        total, a, b, *zeros = self.mapped(op.operands)
        assert total.op is not None
        dtype, init, (*stack, rows, depth) = total.dtype, total.op.operands[0], a.shape
        zero_a, zero_b = zeros or (builder.const(0, dtype),) * 2
        choice = choose(op, self.target)
        instruction, microkernel = choice.instruction, microkernel_for(choice.instruction)
        a, zero_a = wrapping.operand(a, zero_a, choice.a, instruction.a, dtype)
        is_late = microkernel.reads_unpacked and self._widens_late(op, instruction)
        if is_late and dtype.is_integer:
            choice = choice._replace(b=as_stored(op))
        if microkernel.reads_unpacked and self._may_be_one_row(op, instruction):
            b, is_late = before_widening(b), True
        b, layers = self._whole_stack(b)
        packed_as = b.dtype if is_late else instruction.b
        b, zero_b = wrapping.operand(b, zero_b, choice.b, packed_as, dtype)
        a = builder.emit("copy", a) if choice.copies_a else a
        b = self._laid_out(b, op, instruction)
        b = builder.cast(builder.view(b, layers), instruction.b)

        sums = partial(wrapping.sums, instruction=instruction.name)

        def column_sums(start: Value) -> Value:
            ones = builder.const(1, a.dtype, (*stack, 1, depth))
            return sums((1, b.shape[-1]), start, "mma", ones, b)

        def row_sums(start: Value) -> Value:
            if microkernel.folds_rows and not stack:
                return sums((rows, 1), start, "fold", a)
            ones = builder.const(1, b.dtype, (*stack, depth, 1))
            return sums((rows, 1), start, "mma", a, microkernel.pack(builder, ones, instruction))

        if choice.a.has_zero_point:
            term = wrapping.column_term(column_sums, terms_of(op), zero_a, zero_b)
            init = wrapping.apply("add", init, term)
        if choice.b.has_zero_point:
            init = wrapping.apply("add", init, wrapping.row_term(row_sums, zero_b))
        total = builder.emit("acc", init, dtype=dtype, shape=total.shape)
        attrs = only(op.attrs, "streamed") | {"instruction": instruction.name}
        return [builder.emit("mma", total, a, b, **attrs)]

    def _laid_out(self, b: Value, mma: Op, instruction: Instruction) -> Value:
        """The right operand as the microkernel will read it, which is mostly a packed copy."""
        microkernel, (*stack, rows, _) = microkernel_for(instruction), mma.operands[1].shape
        if microkernel is Broadcast:
            if instruction.b is f32 and is_stored_panel(b) and sources(b) <= self.constants:
                return b
            if self._is_read_in_halves(mma, instruction):
                layout = Panel(1, instruction.columns, halved=True)
                return self.builder.emit("copy", b, layout=layout)
        must_pack = stack or not microkernel.reads_unpacked
        if must_pack or self._is_worth_packing(b, most(rows), instruction):
            return microkernel.pack(self.builder, b, instruction)
        return b

    def _widens_late(self, mma: Op, instruction: Instruction) -> bool:
        """Whether weights stay narrow in memory: with few rows, widening them does not pay."""
        total, a, b = mma.operands[:3]
        if total.dtype.is_float:
            return instruction.depth == 1 and most(total.shape[0]) <= instruction.block[0]
        # A short last block of many rows shares the others' packed weights.
        rows = max(map(most, [total.shape[0], *(prod(buffer.shape[:-1]) for buffer in sources(a))]))
        is_narrow = b.dtype.bits == 8 and instruction.b.bits == 16 and len(b.shape) == 2
        return is_narrow and rows <= instruction.block[0]

    def _may_be_one_row(self, mma: Op, instruction: Instruction) -> bool:
        """Whether any number of f32 rows meet 16-bit weights, as in a decoder. Those stay narrow,
        since one row takes as long as the weights take to read."""
        a, b = mma.operands[1], before_widening(mma.operands[2])
        is_mixed = before_widening(a).dtype is instruction.b is f32 and b.dtype in (f16, bf16)
        return is_mixed and is_dynamic(a.shape[-2]) and sources(b) <= self.constants

    def _is_read_in_halves(self, mma: Op, instruction: Instruction) -> bool:
        """Whether constant weights may have so few rows to serve that memory sets the pace.

        It delivers two streams of short loads a fifth quicker than one.
        """
        a, b = mma.operands[1:3]
        # A short last block of many rows shares the others' packed weights.
        rows = max(least(prod(each.shape[:-1])) for each in (a, *sources(a)))
        is_few = rows <= 4 * instruction.block[0] and sources(b) <= self.constants
        is_short = self.target.processor.vector_bytes == _HALVED_VECTOR_BYTES
        is_deep = len(b.shape) == 2 and least(b.shape[0]) >= _HALVED_TERMS
        return is_few and is_short and is_deep and instruction.depth == 1

    def _whole_stack(self, b: Value) -> tuple[Value, Window]:
        """The stack of which `b` is most, which is then packed only once, and `b`'s window."""
        load = b.made_by("load")
        if load and len(b.shape) > 2 and not load.is_dynamic and load.operands[0] in self.inputs:
            window, (source, step) = load.window, load.window.axes[0]
            start, shape = window.starts[source], (window.base[source], *b.shape[1:])
            if step == 1 and not window.shares_axes and shape[0] <= 2 * b.shape[0]:
                starts = (*window.starts[:source], ZERO, *window.starts[source + 1 :])
                whole = self.builder.load(
                    load.operands[0], window._replace(starts=starts, shape=shape)
                )
                return whole, Window.block(shape, (start, *[0] * (len(shape) - 1)), b.shape)
        return b, Window.whole(b.shape)

    def _is_worth_packing(self, b: Value, rows: int, instruction: Instruction) -> bool:
        load = b.made_by("load")
        if load is None or instruction.depth > 1 or load.window.strided()[1][1] != 1:
            return True
        # Rows that lie far apart would evict each other, however few bytes they have.
        depth, columns, pitch = map(typical, (*b.shape, load.window.strided()[1][0]))
        span = depth * max(abs(pitch), columns) * b.dtype.itemsize
        small = span <= self.target.processor.l1_bytes
        return sources(b) <= self.constants or not (small or rows <= instruction.block[0])


def prepare_operands(function: Function, target: Target) -> Function:
    return _Prepare(function, target).run()
