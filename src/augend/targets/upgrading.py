"""Brings up to date a user's record from before vector instructions had mnemonics.

Such a record only hinted at its vector unit, and its exporter knew the rest. So it takes the
instructions of the built-in record that it is most like, and what else was added with them.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from augend.targets.etsoc_packed import ACCESSES
from augend.targets.record import Dma, Fabric, Instruction, Route, Target, VectorOp
from augend.targets.timing import STRONGEST_FIRST, Timing
from augend.targets.vector_ops import SCALAR
from augend.targets.xdna_vectors import SOFT_FLOAT_CYCLES

T = TypeVar("T")

_LAST_OLD_FIELD = {
    Fabric: "routine_bytes", Timing: "last_level", Route: "by_lines", Dma: "evidence",
    Instruction: "resumes",
}  # fmt: skip
"""A route's limits were there, but only those that the exporter did not work around itself."""

_WHOLE_CHIPS = {1: 2, 2: 8}
"""A Trainium record had all the cores of its chip, and now has those that one kernel can use."""


def _likeness(a: Target, b: Target) -> tuple[int, ...]:
    def traits(target: Target) -> list[set[object]]:
        fabric, toolchain = target.fabric, target.toolchain
        is_partitioned = bool(target.memory_for("vectors").partitions)
        return [
            {(fabric.has_workers, fabric.has_one_processor, is_partitioned)},
            {toolchain and (toolchain.format, toolchain.architecture)},
            {*target.types, *(unit.name for unit in target.instructions)},
            {(memory.name, memory.capacity) for memory in target.memories},
        ]

    return tuple(-len(x ^ y) for x, y in zip(traits(a), traits(b), strict=True))


def _filled(old: Any, model: Any) -> Any:
    """With the model's values for the later fields that it leaves at their defaults."""
    added = old._fields[old._fields.index(_LAST_OLD_FIELD[type(old)]) + 1 :]
    unset = (name for name in added if getattr(old, name) == old._field_defaults[name])
    return old._replace(**{name: getattr(model, name) for name in unset})


def _each_filled(olds: Sequence[T], models: Sequence[T], key: Callable[[T], Hashable]) -> Any:
    known = {key(model): model for model in models}
    return tuple(_filled(old, known.get(key(old), old)) for old in olds)


def _retimed(entry: VectorOp, model: Fabric, timing: Timing) -> VectorOp:
    """The old record had one cost for all vector ops. An instruction's cost differs from the
    model's as that one does: by as many cycles to start, and by the same factor in its rate."""
    own, usual, cost = timing.vector, model.timing.vector, entry.cost
    if entry.mnemonic == SCALAR:
        slower = timing.emulated_cycles / SOFT_FLOAT_CYCLES
        return entry._replace(cycles=entry.cycles * (slower or 1))
    slower = usual.bytes_per_cycle / own.bytes_per_cycle
    if model.is_programmable:
        return entry if entry.name in ACCESSES else entry._replace(cycles=entry.cycles * slower)
    is_move = any(cost == move for *_, move in model.timing.moves)
    if cost is None or is_move or entry.lane == model.matrix_lane:
        return entry
    cost = cost._replace(
        start=max(cost.start + (own.start - usual.start), 0),
        bytes_per_cycle=cost.bytes_per_cycle / slower,
        basis=cost.basis if own == usual else max(cost.basis, own.basis, key=STRONGEST_FIRST.index),
        least_per_row=max(cost.least_per_row * slower, own.least_per_row),
        per_row=cost.per_row * slower + own.per_row,
        step_bytes=max(cost.step_bytes, own.step_bytes),
    )
    return entry._replace(cost=cost)


def upgraded(target: Target, built_in: Sequence[Target]) -> Target:
    """`built_in` are the NPUs. In a current record, an entry without a mnemonic takes its name."""
    if not target.is_simulated:
        return target
    old = target.fabric
    is_current = old.timing.scalar_cycles or any(entry.mnemonic for entry in old.vector_ops)
    if is_current or not old.vector_types:
        named = tuple(e if e.mnemonic else e._replace(mnemonic=e.name) for e in old.vector_ops)
        hardware = old._replace(vector_ops=named)
        return target if named == old.vector_ops else replace(target, hardware=hardware)
    model = max(built_in, key=lambda other: _likeness(target, other))
    new, reaches = model.fabric, {queue.name: queue.reaches for queue in model.fabric.lanes}
    lanes = tuple(q._replace(reaches=q.reaches or reaches.get(q.name, ())) for q in old.lanes)
    queues = {queue.name for queue in lanes if queue.reaches}
    entries = (_retimed(entry, new, old.timing) for entry in new.vector_ops)
    fabric = _filled(old, new)._replace(
        vector_ops=tuple(e if e.lane in queues else e._replace(lane=None) for e in entries),
        lanes=lanes,
        timing=_filled(old.timing, new.timing),
        routes=_each_filled(old.routes, new.routes, lambda route: route[:3]),
        dmas=_each_filled(old.dmas, new.dmas, lambda dma: dma.memory),
    )
    if target.memory_for("vectors").partitions and _WHOLE_CHIPS.get(new.cores) == old.cores:
        fabric = fabric._replace(cores=new.cores, timing=fabric.timing._replace(bus=new.timing.bus))
    units = _each_filled(target.instructions, model.instructions, lambda unit: unit.name)
    # XDNA2's adder was taken to keep subnormals, which it does not.
    adders = {unit.name: unit.adder for unit in model.instructions if unit.adder == "flushing"}
    units = tuple(unit._replace(adder=adders.get(unit.name, unit.adder)) for unit in units)
    return replace(target, hardware=fabric, instructions=units)
