"""Synchronises workers, whose caches are not coherent and whose queues do not block.

A worker evicts what others may have written before it reads it, and flushes what it writes, unless
the store passes the caches by. A fence awaits one of a worker's own queues. Barriers separate
stages, and dependent loops over workers.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from augend.analysis.stages import stages
from augend.backends.npu.passes.edits import Edits
from augend.backends.npu.passes.moves import memory_of, stores_in
from augend.backends.npu.workers.cache_lines import fills_lines
from augend.ir import ZERO, Function, Index, Op, Value
from augend.ir.expressions import sources, tree
from augend.ir.grid import placements
from augend.ir.offsets import offset_access
from augend.ir.rewrite import stored_buffers
from augend.passes.memory import buffers_of
from augend.targets.layout import size_in
from augend.targets.record import Target

_IsShared = Callable[[Value], bool]
"""Whether another worker could write a buffer."""


def _keep_coherent(edits: Edits, target: Target, is_shared: _IsShared) -> None:
    function, fabric = edits.function, target.fabric
    for store in stores_in(function.body.ops):
        (buffer, value), queue = store.operands, store.attrs["lane"]
        if not fabric.queue(queue).is_cached:
            continue
        # A copy at an offset sees to the lines that the offset picks.
        extent = (access := offset_access(store)) and access.operands[0].op
        is_kept = store.attrs.get("through") or value.made_by("dynamic_update")
        loads = (part for part in tree(value) if part.name == "load" and part is not extent)
        read = [(load.operands[0], load.window) for load in loads if load.window.size]
        # Part of a line is written by fetching all of it, and all of it is written back.
        if not (is_kept or fills_lines(store.window, fabric.per_line(buffer.dtype))):
            read.append((buffer, store.window))
        for source, window in dict.fromkeys(read):
            if is_shared(source):
                once = window._replace(shape=window.distinct_shape)
                edits.before[store].append(edits.new_op("evict", source, window=once, lane=queue))
        if is_shared(buffer) and not is_kept:
            edits.after[store] = [edits.new_op("flush", buffer, window=store.window, lane=queue)]


class _InFlight(NamedTuple):
    queue: str
    buffer: Value
    writes: bool


_Busy = frozenset[_InFlight]


def _insert_fences(edits: Edits, target: Target, loops: Sequence[Op]) -> None:
    """A dataflow analysis of the uses in flight. A worker's buffers never overlap each other."""
    awaited: dict[Op, set[str]] = defaultdict(set)

    def after(ops: Sequence[Op], busy: _Busy) -> _Busy:
        for op in ops:
            if op.name == "if":
                busy = after(op.blocks[0].ops, busy) | after(op.blocks[1].ops, busy)
            elif op.name == "for":
                entry = busy
                while not (busy := after(op.blocks[0].ops, entry)) <= entry:
                    entry |= busy
            elif op.name == "fence":
                busy = frozenset(use for use in busy if use.queue != op.attrs["lane"])
            elif op.name == "store":
                busy = issue(op, busy)
        return busy

    def issue(store: Op, busy: _Busy) -> _Busy:
        queue, buffers = store.attrs["lane"], [store.operands[0], *sources(store.operands[1])]
        uses = {
            _InFlight(queue, buffer, place == 0)
            for place, buffer in enumerate(buffers)
            if memory_of(target, buffer).per_worker
        }
        awaited[store] |= {
            other.queue
            for other in busy
            for use in uses
            if other.queue != queue and other.buffer is use.buffer and (other.writes or use.writes)
        }
        busy = frozenset(use for use in busy if use.queue not in awaited[store])
        return busy | uses if target.fabric.queue(queue).issuer else busy

    for body in (loop.blocks[0].ops for loop in loops):
        unfinished = {use.queue for use in after(body, frozenset())}
        edits.after[body[-1]] += (edits.new_op("fence", lane=name) for name in sorted(unfinished))
    for store, queues in awaited.items():
        edits.before[store] += (edits.new_op("fence", lane=name) for name in sorted(queues))


class _Use(NamedTuple):
    storage: Hashable
    start: Index
    size: int
    writes: bool


_Uses = frozenset[tuple[Hashable, int, int, bool]]
"""The same, at known addresses."""


@cache
def _clash(earlier: _Uses, later: _Uses) -> bool:
    return any(
        storage == other and (writes or other_writes) and -size < start - other_start < other_size
        for storage, start, size, writes in earlier
        for other, other_start, other_size, other_writes in later
    )


def _uses(loop: Op, target: Target, is_shared: _IsShared) -> Iterator[_Use]:
    written = stored_buffers(loop)
    for buffer in filter(is_shared, {b for store in stores_in([loop]) for b in buffers_of(store)}):
        if buffer.op is None:
            yield _Use(id(buffer), ZERO, 1, buffer in written)
        else:
            attrs, memory = buffer.op.attrs, memory_of(target, buffer)
            start = attrs.get("slot", ZERO) * attrs.get("pitch", 0) + attrs["address"]
            yield _Use(memory.name, start, size_in(memory, buffer.type), buffer in written)


def _insert_barriers(edits: Edits, uses: Mapping[Op, Sequence[_Use]]) -> None:
    """Slots depend on loop indices, so this unrolls all loops around those over workers."""
    waiting: set[Op] = set()

    def after(ops: Sequence[Op], at: Mapping[str, int], since: _Uses) -> _Uses:
        """Extends the uses `since` the last barrier, and notes each loop that needs a new one."""
        for op in ops:
            if (own := uses.get(op)) is not None:
                now = frozenset((u.storage, u.start.evaluate(at), u.size, u.writes) for u in own)
                if op in waiting or _clash(since, now):
                    waiting.add(op)
                    since = frozenset()
                since |= now
            elif op.name == "if":
                since = after(op.blocks[not op.attrs["condition"].evaluate(at)].ops, at, since)
            elif op.blocks:
                for inner in op.iterations(at):
                    since = after(op.blocks[0].ops, inner, since)
        return since

    for number, stage in enumerate(stages(edits.function.body)):
        if number:
            edits.before[stage[0]].append(edits.new_op("barrier"))
        if "cores" not in stage[0].attrs:
            after(stage, {}, frozenset())
            continue
        cores: dict[int, _Uses] = defaultdict(frozenset)
        for core, _, at in placements(stage[0]):
            cores[core] = after(stage[0].blocks[0].ops, at, cores[core])
    for loop in waiting:
        edits.before[loop].append(edits.new_op("barrier", workers=True))


def synchronize_workers(function: Function, target: Target) -> Function:
    unchanging = {param.value for param in function.params if not param.is_written}

    def is_shared(buffer: Value) -> bool:
        return buffer not in unchanging and not memory_of(target, buffer).per_worker

    edits, loops = Edits(function), [op for op in function.body.walk() if "workers" in op.attrs]
    _keep_coherent(edits, target, is_shared)
    _insert_fences(edits, target, loops)
    _insert_barriers(edits, {loop: list(_uses(loop, target, is_shared)) for loop in loops})
    return edits.run()
