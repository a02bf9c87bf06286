"""Decodes engine IR into an NPU's buffers, instructions and events, or refuses it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import prod
from typing import NamedTuple
from weakref import WeakValueDictionary

from augend.analysis.dependences import Timeline
from augend.check.errors import refuse
from augend.check.npu.buffers import Buffer, param_buffer, placed_buffer
from augend.check.npu.decoding import decode_store, queue_named, queue_of, unit_of
from augend.check.npu.instructions import Move, Operand, Queue, Vector, Work
from augend.check.npu.worker_rules import check_buffer, check_place, check_work
from augend.ir import Function, Op, Ranges, Value
from augend.ir.builder import walk_with_ranges
from augend.ir.grid import trip_counts
from augend.targets.record import Link, Target


class Channel(NamedTuple):
    """A set of numbered events. `queues` is the ordered pair that owns them, or empty."""

    link: Link
    queues: tuple[str, ...]
    unit: int


@dataclass(eq=False)
class Program:
    """Tables by op. `work` has the stores, and `cache_ops` the flushes and evictions. `ends` has,
    for a signal or wait, each queue that runs it and the channel of its event."""

    function: Function
    target: Target
    timeline: Timeline
    cores: int = 1
    buffers: dict[Value, Buffer] = field(default_factory=dict)
    work: dict[Op, Work] = field(default_factory=dict)
    cache_ops: dict[Op, Work] = field(default_factory=dict)
    ends: dict[Op, list[tuple[Queue, Channel]]] = field(default_factory=dict)
    fences: dict[Op, Queue] = field(default_factory=dict)
    barriers: list[Op] = field(default_factory=list)

    def work_in(self, *ops: Op) -> list[Work]:
        """The instructions among `ops` and in their blocks."""
        return [self.work[op] for top in ops for op in top.walk() if op in self.work]

    def uses(self) -> Iterator[tuple[Op, Buffer]]:
        for op, work in self.work.items():
            for buffer, _ in work.operands:
                yield op, buffer


_IN_USE: WeakValueDictionary[tuple[int, int], Program] = WeakValueDictionary()
"""A plan is checked for size, timed and verified, and is decoded once for all three."""


def decode(function: Function, target: Target) -> Program:
    key = id(function), id(target)
    return _IN_USE.get(key) or _IN_USE.setdefault(key, _decoded(function, target))


def _decoded(function: Function, target: Target) -> Program:
    program = Program(function, target, Timeline(function))
    program.buffers.update({p.value: param_buffer(p, target) for p in function.params})
    for op, ranges in walk_with_ranges(function.body.ops, {}):
        around = program.timeline.around[op]
        check_place(op, around, target)
        if op.blocks:
            _check_control(program, op, around)
        elif op.name == "alloc":
            program.buffers[op.result] = placed_buffer(op, target, ranges)
            check_buffer(program.buffers[op.result], around, target)
        elif op.name == "store":
            program.work[op] = decode_store(op, target, program.buffers)
            check_work(program.work[op], target)
        elif op.name in ("flush", "evict"):
            program.cache_ops[op] = _cache_op(op, program)
        elif op.name in ("signal", "wait"):
            program.ends[op] = _ends(op, target, ranges)
        elif op.name == "fence":
            program.fences[op] = queue_of(op, target.fabric)
        elif op.name == "barrier" and not op.attrs.get("workers"):
            if around and "cores" in around[0].attrs:
                raise refuse(op, "all cores must reach a barrier; put it between loops over cores")
            program.barriers.append(op)
    _check_one_drain(program)
    if target.fabric.has_one_processor:
        _mark_stores_beside_moves(program.work)
    return program


def _mark_stores_beside_moves(works: dict[Op, Work]) -> None:
    moves = (x for x in works.values() if isinstance(x, Move) and not x.op.attrs.get("neighbours"))
    targets = (move.target for move in moves)
    shared = {buffer for buffer, window in targets if window.size < prod(buffer.type.shape)}
    for op, work in works.items():
        if isinstance(work, Vector) and work.target.buffer in shared:
            works[op] = replace(work, is_beside_moves=True)


def _cache_op(op: Op, program: Program) -> Work:
    queue, buffer = queue_of(op, program.target.fabric), program.buffers[op.operands[0]]
    if not queue.spec.is_cached or buffer.memory.per_worker:
        raise refuse(op, f"{queue} keeps no cache of {buffer.memory.name}; drop this {op.name}")
    return Work(op, queue, Operand(buffer, op.window), {})


def _check_control(program: Program, op: Op, around: tuple[Op, ...]) -> None:
    target = program.target
    if op.name == "setup":
        raise refuse(op, f"{target.name} runs nothing at load time; pass a packed constant instead")
    if op.results:
        raise refuse(op, "loops and branches carry no values here; pass them through a buffer")
    if "cores" not in op.attrs:
        return
    cores, limit = op.attrs["cores"], target.fabric.cores
    if around:
        raise refuse(
            op, "a loop over cores cannot be in a loop, branch or job; make it the outermost"
        )
    if not 1 <= cores <= limit:
        raise refuse(op, f"{target.name} has {limit} cores, not {cores}; use at most that many")
    counts, grid, columns = trip_counts(op), op.attrs.get("grid"), target.fabric.columns
    if grid:
        widths = grid.widths(len(counts), cores)
        if grid.columns > columns or widths[grid.down] > limit // columns:
            problem = f"the cores of {target.name} stand in {columns} columns of {limit // columns}"
            raise refuse(op, f"{problem}; use a grid within that")
        if any(count < width for count, width in zip(counts, widths, strict=True)):
            raise refuse(op, "this grid has cores that would never run; make it smaller")
    program.cores = max(program.cores, min(cores, prod(counts)))


def _ends(op: Op, target: Target, ranges: Ranges) -> list[tuple[Queue, Channel]]:
    fabric, signals = target.fabric, op.name == "signal"
    own, other = (queue_named(op, key, fabric) for key in ("lane", "to" if signals else "source"))
    if own == other:
        raise refuse(op, f"{own.name} already runs in order; drop this {op.name}")
    link = fabric.link(own.name, other.name)
    if link is None:
        raise refuse(op, f"no events link {own.name} and {other.name}; use a barrier")
    low, high = op.attrs["event"].bounds(ranges)
    if low < 0 or high >= link.events:
        raise refuse(
            op,
            f"{own.name} and {other.name} have no event {low if low < 0 else high}; "
            f"use 0 to {link.events - 1}",
        )
    count = max(own.units, other.units)
    if own.side != other.side and "unit" not in op.attrs:
        units = list(range(count))
    elif own.side != other.side and link.broadcast:
        raise refuse(op, f"every unit takes part in events of {other.name} here; drop unit")
    else:
        units = [unit_of(op, count)]
    pair = (own.name, other.name) if signals else (other.name, own.name)
    queues = pair if link.per_pair else ()
    return [(Queue(own, u if own.units > 1 else 0), Channel(link, queues, u)) for u in units]


def _check_one_drain(program: Program) -> None:
    """Only one queue may clear a memory's unit flags, since two would compete for them."""
    first: dict[tuple[str, int] | Value, Work] = {}
    for work in program.work.values():
        for buffer, _ in work.loads.values():
            if work.phase and buffer.memory.flag_bytes and buffer is not work.target.buffer:
                other = first.setdefault(buffer.storage, work)
                if other.queue != work.queue:
                    raise refuse(
                        work.op,
                        f"{other.queue} also clears unit flags of {buffer.memory.name}, at "
                        f"{other.op.location}; use phases with one queue and events with the other",
                    )
