"""Prints a minion's tensor loads, products and stores, as calls of `etsoc.h`."""

from __future__ import annotations

from collections.abc import Sequence

from augend.backends.npu.packed.routines import line_and_column
from augend.check.npu.instructions import Move, Operand, Product
from augend.check.npu.program import Program
from augend.check.npu.worker_rules import in_words
from augend.export.c_syntax import call
from augend.export.etsoc.memory import LINE, Scope
from augend.export.source import cannot_export
from augend.ir import ONE, ZERO, Index, Op, Span
from augend.targets.layout import block_of

_LAYOUTS = {1: "ET_PLAIN", 2: "ET_INTERLEAVE_16", 4: "ET_INTERLEAVE_8"}
"""By the number of rows in one line."""
_UNKNOWN = "what follows the iteration"


class Tensors:
    """Prints for one loop over minions. In the L1 scratchpad, right operands follow left ones."""

    def __init__(self, program: Program, loop: Op) -> None:
        self._is_last = _LastProducts(program, loop).is_last
        buffers = (work.target.buffer for work in program.work_in(loop))
        self._lefts = max((b.end for b in buffers if b.memory.holds == "left"), default=0) // LINE

    def call(self, work: Move | Product, scope: Scope) -> str:
        if isinstance(work, Product):
            return self._multiply(work, scope)
        if work.target.buffer.memory.holds in ("left", "right"):
            return self._load(work, scope)
        return self._store(work, scope)

    def _line(self, operand: Operand) -> Index:
        return line_and_column(operand)[0] + self._lefts * (operand.buffer.memory.holds == "right")

    def _far(self, move: Move, far: Operand, scope: Scope) -> tuple[str, int]:
        """The address of a move's end outside the minion, and the bytes between its rows."""
        down, *_ = far.strides(move.target.window.shape)
        if down < 0:
            raise cannot_export(
                move.op, f"{move.queue} has no negative stride; copy the rows first"
            )
        return scope.address(far), down * far.buffer.type.dtype.itemsize

    def _load(self, move: Move, scope: Scope) -> str:
        near = move.target
        height, _ = block_of(near.buffer.memory, near.buffer.type) or (1, 1)
        height = 1 if in_words(move) else height
        address, down = self._far(move, move.source, scope)
        lines = scope.text(self._line(near)), near.window.shape[0] // height
        unit = f"ET_{move.queue.spec.name}".upper()
        return call("et_load", unit, _LAYOUTS[height], *lines, address, down)

    def _multiply(self, product: Product, scope: Scope) -> str:
        unit, (rows, terms) = product.instruction, product.left.window.shape
        if product.target.first_byte.simplify(scope.ranges) != ZERO:
            raise cannot_export(
                product.op, "a multiply writes from f0 on; use a buffer of one matrix"
            )
        is_last = ZERO if unit.resumes else self._is_last[product.op]
        word = line_and_column(product.left)[1] // unit.depth
        places = self._line(product.left), word, self._line(product.right), is_last
        return call(
            "et_multiply",
            f"ET_{unit.a}_{unit.b}".upper(),
            "ET_ADD" if product.start else "ET_OVERWRITE",
            rows,
            terms // unit.depth,
            product.target.window.shape[1],
            *map(scope.text, places),
        )

    def _store(self, move: Move, scope: Scope) -> str:
        address, down = self._far(move, move.target, scope)
        top = scope.text(line_and_column(move.source)[0])
        return call("et_store", address, down, top, *move.target.window.shape)


def _choose(condition: Index, then: Index, otherwise: Index) -> Index:
    return otherwise + condition * (then - otherwise)


class _LastProducts:
    """Finds the last product of each integer sum, since only it delivers the sum to the registers.

    This is a backward analysis of one loop over minions, and `is_last` has a condition for each
    product. Each method is told whether the sum is `over` after some ops, and returns whether it
    is before them.
    """

    def __init__(self, program: Program, loop: Op) -> None:
        self._program = program
        self.is_last: dict[Op, Index] = {}
        works = program.work_in(loop)
        if any(isinstance(work, Product) and not work.instruction.resumes for work in works):
            self._before(loop.blocks[0].ops, ONE)

    def _uses_sums(self, op: Op) -> bool:
        operands = (x for work in self._program.work_in(op) for x in work.operands)
        return any(operand.buffer.memory.holds == "accumulators" for operand in operands)

    def _before(self, ops: Sequence[Op], over: Index) -> Index:
        for op in filter(self._uses_sums, reversed(ops)):
            if op.name == "if":
                arms = (self._before(arm.ops, over) for arm in op.blocks)
                over = _choose(op.attrs["condition"], *arms)
            elif op.blocks:
                over = self._before_loop(op, op.spans, over)
            elif isinstance(work := self._program.work[op], Product):
                self.is_last[op], over = over, ZERO if work.start else ONE
            else:
                over = ONE
        return over

    def _before_loop(self, loop: Op, spans: Sequence[Span], over: Index) -> Index:
        if not spans:
            return self._before(loop.blocks[0].ops, over)
        (name, start, stop), inner = spans[0], spans[1:]
        entry = self._before_loop(loop, inner, Index.of(_UNKNOWN))
        if _UNKNOWN in entry.variables():
            raise cannot_export(
                loop,
                "the last multiply of an integer sum must be marked, and some iterations of "
                "this loop may have none; leave those out of the loop",
            )

        def from_iteration(index: Index) -> Index:
            return _choose(index.less(stop), entry.substitute({name: index}), over)

        self._before_loop(loop, inner, from_iteration(Index.of(name) + 1))
        return from_iteration(start)
