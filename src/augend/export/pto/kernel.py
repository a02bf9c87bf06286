"""Splits a program into launches at its barriers, and prints each as one function, with a section
for the cube and one for the vector cores."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cache
from itertools import groupby
from math import prod
from typing import Any

from augend.check.npu.buffers import Buffer
from augend.check.npu.instructions import AtOffset, Move, Queue, Vector, Work
from augend.check.npu.program import Program
from augend.check.npu.unroll import in_order
from augend.export.pto.context import Context, unsupported
from augend.export.pto.cube import Cube
from augend.export.pto.scalar_loops import print_loop
from augend.export.pto.text import CORE
from augend.export.pto.transfers import transfer, transfer_at_offset
from augend.export.pto.vector import VectorPrinter
from augend.ir import Index, Op, Span
from augend.ir.builder import block_ranges
from augend.ir.grid import trip_counts
from augend.targets.vector_ops import SCALAR

FFTS = "ffts"
"""On A2, the address through which a core's sides signal each other."""
_VERBS = {"signal": "set", "wait": "wait"}
_SECOND_UNIT = 16
"""On A5, the cube has each counter once for each vector core, this far apart."""


def launches_of(program: Program) -> list[list[Op]]:
    """The end of a launch serves as the barrier. Nothing on the chip may be used across it."""
    runs: list[list[Op]] = [[]]
    for op in program.function.body.ops:
        if op.name == "barrier":
            runs.append([])
        else:
            runs[-1].append(op)
    first: dict[Buffer, int] = {}
    for number, run in enumerate(runs):
        for op in (op for top in run for op in top.walk()):
            if op.name == "barrier" or "grid" in op.attrs:
                raise unsupported(op, "a barrier inside a loop or branch, or a grid of cores")
            work = program.work.get(op)
            for buffer, _ in work.operands if work else ():
                if first.setdefault(buffer, number) != number and not buffer.memory.is_global:
                    what = f"that {buffer.memory.name} keeps a value across a loop over cores"
                    advice = "finish this sum before that loop, or start it after"
                    raise unsupported(op, what, advice)
        _check_events(program, run)
    return [run for run in runs if program.work_in(*run)]


def _check_events(program: Program, ops: list[Op]) -> None:
    """Signals must precede their waits, since a wait can stop a side of a core from issuing."""
    pending: Counter[Hashable] = Counter()
    for op, at, core in in_order(ops, program.ends):
        for _, channel in program.ends[op]:
            key = core, channel.queues, channel.unit, op.attrs["event"].evaluate(at)
            pending[key] += 1 if op.name == "signal" else -1
            if pending[key] < 0:
                raise unsupported(op, "a wait that stands before its signal", "move the signal up")
    if any(pending.values()):
        raise unsupported(ops[-1], "that an event outlasts a barrier", "wait for it before that")


def print_launch(context: Context, cube: Cube, name: str, ops: Sequence[Op]) -> dict[str, Any]:
    """Returns the launch's entry in the manifest."""
    text, fabric = context.text, context.program.target.fabric
    cores = max(_cores(op) for op in ops if op.blocks or op.name == "store")
    context.arguments.clear()

    def numbered(hint: str, op: str, count: int) -> Index:
        number = text.let(f"arith.index_cast {text.let(f'pto.{op}')} : i64 to index", hint)
        return text.bind(f"%{hint}", number, 0, count - 1)

    is_used = text.condition(numbered("core", "get_block_idx", cores).less(cores))
    # The branch also keeps PTOAS from sharing a value between the two sections.
    with text.region("pto.section.cube"), text.region(f"scf.if {is_used}"):
        _Part(context, cube, fabric.queue(fabric.matrix_lane).side, 0).launch(ops, cores)
    with text.region("pto.section.vector"):
        queue = fabric.queue(fabric.vector_lane)
        own = numbered("unit", "get_subblock_idx", queue.units)
        for unit in range(queue.units):
            with text.region(f"scf.if {text.condition(own.equals(unit))}"):
                _Part(context, cube, queue.side, unit).launch(ops, cores)
    used = sorted(context.arguments.items())
    signature = ", ".join(f"{argument.name}: {argument.type}" for argument, _ in used)
    text.close_function(f"func.func @{name}({signature}) attributes {{pto.entry}}")
    arguments = [{"buffer": buffer, "type": argument.type} for argument, buffer in used]
    return {"kernel": name, "cores": cores, "arguments": arguments}


def _cores(op: Op) -> int:
    return max(min(op.attrs["cores"], prod(trip_counts(op))), 1) if "cores" in op.attrs else 1


def _pipe(queue: str) -> str:
    return queue.rpartition(".")[2]


def _ends(op: Op) -> tuple[str, str]:
    """The queue that signals, and the queue that waits."""
    own = op.attrs["lane"]
    return (own, op.attrs["to"]) if op.name == "signal" else (op.attrs["source"], own)


class _Part:
    """The ops that one side of a core, or one vector core, issues."""

    def __init__(self, context: Context, cube: Cube, side: str, unit: int) -> None:
        self.context, self.cube, self.side, self.unit = context, cube, side, unit
        self.text, self.program = context.text, context.program
        self.fabric = self.program.target.fabric
        self.is_cube = side == self.fabric.queue(self.fabric.matrix_lane).side
        self.is_mine = cache(self._is_mine)

    def _queues(self, op: Op) -> list[Queue]:
        program = self.program
        if op in program.work:
            return [program.work[op].queue] if op.window.size else []
        if op in program.fences:
            return [program.fences[op]]
        return [queue for queue, _ in program.ends.get(op, ())]

    def _is_mine(self, op: Op) -> bool:
        if op.blocks:
            return any(self.is_mine(inner) for block in op.blocks for inner in block.ops)
        return (self.side, self.unit) in ((spec.side, unit) for spec, unit in self._queues(op))

    def launch(self, ops: Sequence[Op], cores: int) -> None:
        text, core, mine = self.text, Index.of(CORE), list(filter(self.is_mine, ops))
        crossings = (o for top in mine for o in top.walk() if o.name in ("signal", "wait"))
        if not self.context.is_a5 and any(map(self._crosses, crossings)):
            text.line(
                f"pto.set_ffts {self.context.argument(FFTS, 'i64', FFTS).name} : !pto.ptr<i64>"
            )
        for is_spread, run in groupby(mine, lambda op: "cores" in op.attrs):
            if is_spread or cores == 1:
                self._ops(list(run))
                continue
            with text.region(f"scf.if {text.condition(core.equals(0))}"):
                self._ops(list(run))
        text.barrier()

    def _ops(self, ops: Sequence[Op]) -> None:
        for op in filter(self.is_mine, ops):
            if op.name == "if":
                self._branch(op)
            elif "cores" in op.attrs:
                self._over_cores(op)
            elif op.blocks:
                self._loops(op, op.spans)
            elif op.name == "fence":
                self.text.barrier(_pipe(op.attrs["lane"]))
            elif op.name != "store":
                self._event(op, *op.attrs["event"].bounds(self.text.ranges))
            elif self.is_cube:
                self.cube.print(self.program.work[op])
            else:
                self._on_vector_core(self.program.work[op])

    def _on_vector_core(self, work: Work) -> None:
        if isinstance(work, Move):
            transfer(self.context, work)
            return
        if isinstance(work, AtOffset):
            transfer_at_offset(self.context, work)
            return
        assert isinstance(work, Vector)
        if any(entry.mnemonic == SCALAR for entry in work.entries.values()):
            print_loop(self.context, work)
        else:
            VectorPrinter(self.context, work).print()

    def _branch(self, op: Op) -> None:
        text, (then, other) = self.text, op.blocks
        inside = block_ranges(op, text.ranges)
        with text.region(f"scf.if {text.condition(op.attrs['condition'])}", inside[0]):
            self._ops(then.ops)
        if any(map(self.is_mine, other.ops)):
            with text.region("else", inside[1]):
                self._ops(other.ops)

    def _name(self, span: Span, value: Index) -> None:
        text = self.text
        low, high = span.start.bounds(text.ranges)[0], span.stop.bounds(text.ranges)[1] - 1
        text.bind(span.name, text.index(value), low, high)

    def _loops(self, op: Op, spans: Sequence[Span]) -> None:
        if not spans:
            self._ops(op.blocks[0].ops)
            return
        with self.text.loop(spans[0].start, spans[0].stop) as value:
            self._name(spans[0], value)
            self._loops(op, spans[1:])

    def _over_cores(self, op: Op) -> None:
        """Iteration n runs on core n % cores. A core beyond those starts past the end."""
        counts, cores, core = trip_counts(op), op.attrs["cores"], Index.of(CORE)
        first = core + (Index(1) - core.less(cores)).simplify(self.text.ranges) * prod(counts)
        with self.text.loop(first, Index(prod(counts)), cores) as number:
            for place, span in enumerate(op.spans):
                value = number // prod(counts[place + 1 :]) % counts[place] + span.start
                self._name(span, value.simplify(self.text.ranges))
            self._ops(op.blocks[0].ops)

    def _crosses(self, op: Op) -> bool:
        return len({self.fabric.queue(queue).side for queue in _ends(op)}) > 1

    def _event(self, op: Op, low: int, high: int) -> None:
        """PTOAS fails on many computed event numbers, so each number has a branch."""
        text, emit = self.text, self._across if self._crosses(op) else self._within
        if low >= high:
            emit(op, low)
            return
        with text.region(f"scf.if {text.condition(op.attrs['event'].equals(low))}"):
            emit(op, low)
        with text.region("else"):
            self._event(op, low + 1, high)

    def _within(self, op: Op, event: int) -> None:
        if self.fabric.relay_lane in _ends(op):
            raise unsupported(op, f"an event of {self.fabric.relay_lane} within the cube side")
        source, target = map(_pipe, _ends(op))
        self.text.flag(_VERBS[op.name], source, target, event)

    def _across(self, op: Op, event: int) -> None:
        text, queue, verb = self.text, op.attrs["lane"], _VERBS[op.name]
        # The scalar pipe has no part in these events, so the relay rides on the cube's last pipe.
        pipe = "FIX" if queue == self.fabric.relay_lane else _pipe(queue)
        if not self.context.is_a5:
            text.line(f"pto.sync.{verb} <PIPE_{pipe}>, {event}")
            return
        # PTOAS takes none of these events on pipe M.
        if (verb, pipe) == ("wait", "M"):
            raise unsupported(op, "that cube.M waits for a vector core", "let cube.MTE1 wait")
        if pipe == "M":
            text.barrier()
            pipe = "FIX"
        for unit in [channel.unit for _, channel in self.program.ends[op]] if self.is_cube else [0]:
            text.line(f"pto.{verb}_intra_block <PIPE_{pipe}>, {event + unit * _SECOND_UNIT}")
