"""Decides what runs on several threads: outermost parallel loops and large stores, if they pay."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

from augend.backends.cpu.blocking import CYCLES_WORTH_THREADS
from augend.ir import ZERO, Function, Op, Ranges, Value, Values, Window
from augend.ir.builder import block_ranges
from augend.ir.expressions import tree
from augend.ir.ops import terms_of
from augend.ir.rewrite import Rewriter
from augend.ir.sizes import is_dynamic, most, size_of, typical
from augend.ir.window import is_long
from augend.numerics.integers import round_up
from augend.passes.split import dynamic_blocks, product_of, store_part, stripe
from augend.targets.record import Target

_STRIPES_PER_THREAD = 4
_BYTES_PER_CYCLE = 16
_UNKNOWN_ITERATIONS = 64
_TASK_CYCLES, _TASK_ELEMENTS = CYCLES_WORTH_THREADS, 256


def _usual(count: int) -> int:
    """Two limits from an array have the same typical value, but are seldom equal."""
    return typical(count) or min(most(count), _UNKNOWN_ITERATIONS)


def _iterations(op: Op, ranges: Ranges, number: Callable[[int], int] = _usual) -> int:
    counts = (span.stop - span.start for span in op.spans)
    return prod(max(0, number(size_of(n)) if n.is_dynamic else n.bounds(ranges)[1]) for n in counts)


def cycles(op: Op, ranges: Ranges, target: Target) -> float:
    """A rough cost of an op, good enough to tell small work from large."""
    if op.blocks:
        inner = zip(op.blocks, block_ranges(op, ranges), strict=True)
        costs = [sum(cycles(o, within, target) for o in block.ops) for block, within in inner]
        return max(costs) * _iterations(op, ranges)
    if op.name != "store":
        return 0.0
    total = typical(op.window.size) * op.operands[0].dtype.itemsize / _BYTES_PER_CYCLE
    for part in tree(op.operands[1]):
        if part.name == "mma":
            rate = target.instruction(part.attrs["instruction"]).products_per_cycle
            total += typical(prod(part.result.shape) * terms_of(part)) / rate
        elif part.name == "block_matmul":
            # Unpacking the weights costs about as much as a few rows do.
            (rows, columns), depth = map(typical, part.result.shape), part.operands[0].shape[1]
            total += (rows + 2) * columns * depth / target.processor.vector_bytes
        elif part.name != "const":
            total += (
                typical(part.result.type.nbytes)
                / _BYTES_PER_CYCLE
                / (2 if part.name == "load" else 8)
            )
    return total


class _Threads(Rewriter):
    def __init__(self, function: Function, target: Target, threads: int) -> None:
        super().__init__(function)
        self.target, self.threads = target, threads
        self.is_inside = False

    def rewrite(self, op: Op) -> Values:
        ranges = self.builder.ranges
        shareable = op.name == "store" or op.attrs.get("parallel")
        large = (
            shareable
            and not self.is_inside
            and cycles(op, ranges, self.target) > CYCLES_WORTH_THREADS
        )
        if large and op.name == "store" and self._stripe(op):
            return ()
        threads = min(self.threads, _iterations(op, ranges, most)) if large else 1
        outer, self.is_inside = self.is_inside, self.is_inside or threads > 1 or op.name == "setup"
        results = self.copy(op, cores=threads if threads > 1 else None)
        self.is_inside = outer
        return results

    def _stripe(self, op: Op) -> bool:
        buffer, value = self.mapped(op.operands)
        if value.made_by("block_matmul"):  # Its kernel has made what tasks it can.
            return False
        if is_dynamic(*op.window.shape):
            return not buffer.type.layout and self._in_tasks(op, buffer, value)
        count = self.threads * _STRIPES_PER_THREAD
        return stripe(self.builder, op, buffer, value, count, self.threads)

    def _in_tasks(self, op: Op, buffer: Value, value: Value) -> bool:
        """Cuts a store into tasks of a fixed cost, so that a small one stays on this thread."""
        builder, shape, strides = self.builder, op.window.shape, op.window.strided()[1]
        axes = [a for a, n in enumerate(shape[:1] if product_of(value) else shape) if is_long(n)]
        axes.sort(key=lambda axis: -abs(typical(strides[axis])))
        cost, spans = cycles(op, builder.ranges, self.target), []
        starts, counts = [ZERO] * len(shape), list(shape)
        for axis in axes:
            cost /= max(typical(shape[axis]), 1)
            size = max(1, int(_TASK_CYCLES / cost))
            size = round_up(size, _TASK_ELEMENTS) if typical(strides[axis]) == 1 else size
            name = builder.index_name(f"stripe{axis}")
            span, starts[axis], counts[axis] = dynamic_blocks(name, shape[axis], size)
            spans.append(span)
            if size > 1:
                break
        block = Window.block(shape, starts, tuple(counts))

        def task(_: Values) -> None:
            store_part(builder, op, buffer, value, block)

        if spans:
            builder.loop(spans, (), task, parallel=True, cores=self.threads)
        return bool(spans)


def assign_threads(function: Function, target: Target, threads: int) -> Function:
    return function if threads == 1 else _Threads(function, target, threads).run()
