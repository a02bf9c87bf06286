"""Prints the verified program as one NKI function.

NKI's statements take effect in order, and its compiler inserts the semaphores, so events print as
nothing. NKI specialises the function for each core, so a test of `core` costs nothing at run time.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from itertools import groupby

from augend.check.npu.instructions import AtOffset, Lookup, Move, Product, Vector
from augend.check.npu.program import Program
from augend.export.nki.cores import barriers_before, is_spread
from augend.export.nki.moves import print_at_offset, print_lookup, print_move, print_product
from augend.export.nki.places import Places, hbm_text, tile_text
from augend.export.nki.text import STATUS, VECTOR, Text
from augend.export.nki.vectors import print_vector
from augend.export.source import Source, Tensor
from augend.ir import Op, Type
from augend.ir.grid import core_of
from augend.ir.index import assume
from augend.numerics.dtypes import i32


def arguments(source: Source) -> list[Tensor]:
    """The tensors that the kernel takes. NKI has no empty ones."""
    return [tensor for tensor in source.tensors if tensor.file and tensor.value.type.nbytes]


def results(source: Source) -> list[Tensor]:
    return [tensor for tensor in source.tensors if tensor.is_written and tensor.value.type.nbytes]


class Kernel:
    def __init__(self, source: Source, program: Program) -> None:
        self.source, self.program, self.text = source, program, Text(source.checks)
        self.places = Places(self.text)
        self.used = {buffer.value for _, buffer in self.program.uses() if buffer.size}

    def lines(self) -> list[str]:
        source, text, names = self.source, self.text, self.places.names
        names.update({tensor.value: tensor.name for tensor in source.tensors})
        for tensor in (tensor for tensor in results(source) if not tensor.file):
            text.line(f"{tensor.name} = {hbm_text(tensor.value.type, tensor.name)}")
        returned = [tensor.name for tensor in results(source)]
        if source.checks:
            words = Type("buffer", i32, (self.program.cores, 1))
            text.line(f"final_{STATUS} = {hbm_text(words, STATUS)}")
            text.line(f"{STATUS} = {tile_text((1, 1), i32)}")
            text.call("nisa.memset", dst=STATUS, value=0, engine=VECTOR)
        if self.program.cores > 1:
            self._on_cores(source.program.function.body.ops)
        else:
            self._ops(source.program.function.body.ops)
        if source.checks:
            returned.append(f"final_{STATUS}")
            own = "[core:core + 1, :]" * (self.program.cores > 1)
            text.call("nisa.dma_copy", dst=returned[-1] + own, src=STATUS)
        text.line(f"return {', '.join(returned) or '()'}")
        parameters = [f"    {tensor.name}," for tensor in arguments(source)]
        return ["@nki.jit", f"def {source.name}(", *parameters, "):", *text.lines]

    def _on_cores(self, ops: Sequence[Op]) -> None:
        """Both cores declare what both use, and reach every barrier."""
        text, places, barriers = self.text, self.places, barriers_before(self.program)
        text.line("core = nl.program_id(0)")
        spread = self.program.work_in(*filter(is_spread, ops))
        common = {operand.buffer.value.op for work in spread for operand in work.operands}
        for op in (op for op in ops if op in common):
            buffer = self.program.buffers[op.result]
            places.declare(buffer, is_shared=buffer.is_shared)
        stretch, keys = 0, {}
        for op in ops:
            stretch += op in barriers
            keys[op] = stretch, is_spread(op)
        for (_, on_both), group in groupby(ops, keys.__getitem__):
            steps = list(group)
            for tensor in barriers.get(steps[0], ()):
                text.call("nisa.core_barrier", data=places.names[tensor], cores=(0, 1))
            steps = [op for op in steps if op not in common]
            if any(self._prints(op) or self._declares(op) for op in steps):
                with nullcontext() if on_both else text.block("if core == 0"):
                    self._ops(steps)

    def _declares(self, op: Op) -> bool:
        return op.name == "alloc" and op.result in self.used

    def _prints(self, op: Op) -> bool:
        return any(each.name == "store" and each.window.size for each in op.walk())

    def _ops(self, ops: Sequence[Op]) -> None:
        for op in ops:
            if self._declares(op):
                self.places.declare(self.program.buffers[op.result])
            elif not self._prints(op):
                continue
            elif op.name == "for":
                self._loop(op)
            elif op.name == "if":
                self._branch(op)
            elif op.blocks:
                self._ops(op.blocks[0].ops)
            else:
                self._work(op)

    def _work(self, op: Op) -> None:
        match self.program.work[op]:
            case Lookup() as lookup:
                print_lookup(self.places, lookup)
            case AtOffset() as work:
                print_at_offset(self.places, work)
            case Move() as move:
                print_move(self.places, move, self.program.target.fabric)
            case Product() as product:
                print_product(self.places, product)
            case Vector() as vector:
                print_vector(self.places, vector)

    def _loop(self, op: Op) -> None:
        places, outer = self.places, dict(self.places.indices)
        with ExitStack() as loops:
            for span in op.spans:
                limits = places.index(span.start), places.index(span.stop)
                places.indices[span.name] = loops.enter_context(self.text.loop("i", *limits))
            if is_spread(op) and self.program.cores > 1:
                loops.enter_context(self.text.block(f"if core == {places.index(core_of(op))}"))
            self._ops(op.blocks[0].ops)
        places.indices = outer

    def _branch(self, op: Op) -> None:
        text, condition = self.text, self.places.index(op.attrs["condition"])
        for head, holds, block in zip(
            (f"if {condition}", "else"), (True, False), op.blocks, strict=False
        ):
            if holds or any(map(self._prints, block.ops)):
                with text.block(head):
                    text.ranges = assume(text.ranges, condition, holds)
                    self._ops(block.ops)
