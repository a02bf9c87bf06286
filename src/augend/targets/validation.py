"""Refuses a user's record that is incomplete or inconsistent, and names the field at fault."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from augend.errors import InputError
from augend.ir.primitives import PRIMITIVES
from augend.ir.scalar import SCALARS
from augend.numerics.dtypes import BY_NAME, DType, boolean, i32, i64
from augend.targets.partitions import QUADRANT
from augend.targets.record import Fabric, Memory, Target, Tiling, VectorOp
from augend.targets.vector_ops import FORMS

Faults = Iterator[tuple[str, str]]
"""Each is the path of a field, and what is wrong with it."""

_POSITIVE = {
    "Bus": "bytes_per_cycle",
    "Cost": "bytes_per_cycle step_bytes",
    "Dma": "channels descriptors dimensions largest_count largest_stride largest_length "
    "iterations repeats queued",
    "Fabric": "cores largest_extent columns word_bytes workers line_bytes",
    "Instruction": "rows depth columns cycles block limit chain pair_bits",
    "Lane": "units",
    "LastLevelCache": "bytes_per_cycle",
    "Link": "events depth",
    "Memory": "capacity alignment units banks flag_bytes",
    "Processor": "vector_bytes l1_bytes l2_bytes l1_ways l2_ways l2_sharers unit_bytes fill_rates",
    "Tiling": "rows columns columns_by_type",
    "Timing": "hertz",
    "VectorOp": "limit",
}
"""The figures that cannot be 0. None but a `domain` can be negative."""
_NAMES = {
    int: "a whole number", float: "a number", str: "a string", bool: "True or False",
    NoneType: "None", DType: "a type such as ag.f32",
}  # fmt: skip
_CPU_ROLES = ("shared", "private", "constants", "accumulators")
_NPU_ROLES = ("shared", "private", "left", "right", "accumulators", "vectors")
_ROLES = (*_NPU_ROLES, "constants", "bias", "staging", "operands")
_FOLDS = [f"fold {fn}{way}" for fn in ("add", "max", "min") for way in ("", " columns")]
_MEANINGS = {*SCALARS, *PRIMITIVES, *_FOLDS, "cast", "gather", "guard", "rescale", "require"}

_fields_of = cache(get_type_hints)


def _choices(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def _is_a(value: Any, kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return isinstance(value, str) and value in get_args(kind)
    if get_origin(kind) is tuple and ... not in get_args(kind):
        return isinstance(value, tuple) and len(value) == len(get_args(kind))
    loosely: dict[Any, Any] = {int: Integral, float: Real, bool: Integral}
    return isinstance(value, loosely.get(kind) or get_origin(kind) or kind)


def _described(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return " or ".join(map(repr, get_args(kind)))
    if get_origin(kind) is tuple and ... not in get_args(kind):
        return f"a tuple of {len(get_args(kind))}"
    return _NAMES.get(kind) or f"a {kind.__name__}"


def _ill_typed(value: Any, wanted: Any, path: str, is_positive: bool = False) -> Faults:
    """Holds a value, and all that is in it, to the annotations of the record's classes."""
    kind = next((kind for kind in _choices(wanted) if _is_a(value, kind)), None)
    if kind is None:
        yield path, f"is {value!r:.60}; give {' or '.join(map(_described, _choices(wanted)))}"
    elif kind in (int, float) and ".domain" not in path:
        if not value >= 0 or (is_positive and not value):
            yield path, f"is {value}; give a number {'above 0' if is_positive else 'from 0 up'}"
    elif get_origin(kind) in (tuple, frozenset):
        kinds = [each for each in get_args(kind) if each is not ...]
        for place, part in enumerate(value):
            yield from _ill_typed(part, kinds[place % len(kinds)], f"{path}[{place}]", is_positive)
    elif kind is Target or hasattr(kind, "_fields"):
        positive = _POSITIVE.get(kind.__name__, "").split()
        for name, own in _fields_of(kind).items():
            inner = f"{path}.{name}".lstrip(".")
            yield from _ill_typed(getattr(value, name), own, inner, name in positive)


def _among(path: str, given: Iterable[str | None], known: Collection[str], what: str) -> Faults:
    for name in given:
        if name is not None and name not in known:
            yield path, f"names {name!r}, which is no {what}; choose from {', '.join(known)}"


def _repeated(path: str, parts: Sequence[Any]) -> Faults:
    names = [part.name for part in parts]
    for place, name in enumerate(names):
        if name in names[:place]:
            yield f"{path}[{place}].name", f"repeats {name!r}; give each its own name"


def _tiling(path: str, tiling: Tiling, target: Target) -> Faults:
    if tiling.bytes_axis not in (None, 0, 1):
        yield f"{path}.bytes_axis", f"is {tiling.bytes_axis}; give 0, 1 or None"
    widest = max((unit.acc.itemsize for unit in target.instructions), default=1)
    for axis, (name, extent) in enumerate({"rows": tiling.rows, "columns": tiling.columns}.items()):
        if axis == tiling.bytes_axis and extent < widest:
            yield f"{path}.{name}", f"is {extent} bytes, but an element can take {widest}"


def _memories(target: Target) -> Faults:
    names = [memory.name for memory in target.memories]
    yield from _repeated("memories", target.memories)
    for place, memory in enumerate(target.memories):
        path = f"memories[{place}]"
        yield from _among(f"{path}.holds", [memory.holds], _ROLES, "role")
        yield from _among(f"{path}.part_of", [memory.part_of], names, "memory")
        yield from _among(f"{path}.within", [memory.within], names, "memory")
        if memory.within and target.memory(memory.within).within:
            yield f"{path}.within", f"names {memory.within!r}, which is itself within a memory"
        if tiling := memory.tiling:
            yield from _tiling(f"{path}.tiling", tiling, target)
        may_be_open = memory.is_global or (memory.within and memory.holds == "staging")
        if target.is_simulated and memory.capacity is None and not may_be_open:
            yield f"{path}.capacity", f"is None; give the bytes of {memory.name}"
    for role in _NPU_ROLES if target.is_simulated else _CPU_ROLES:
        if all(memory.holds != role for memory in target.memories):
            yield "memories", f"has none that holds {role!r}; add one"


def _instructions(target: Target) -> Faults:
    yield from _repeated("instructions", target.instructions)
    if not target.instructions:
        yield "instructions", "is empty; add a matrix instruction"
    if boolean not in target.types:
        yield "types", "lacks truth values; add augend.targets.boolean"
    for place, unit in enumerate(target.instructions):
        if not unit.acc.is_float and unit.acc not in (i32, i64):
            yield f"instructions[{place}].acc", f"is {unit.acc}; integer sums are i32 or i64"
        for side in (side for side in "ab" if getattr(unit, side).is_float != unit.acc.is_float):
            problem = f"is {getattr(unit, side)}, which does not sum into {unit.acc}"
            yield f"instructions[{place}].{side}", problem


def _queues(target: Target) -> Faults:
    fabric, names = target.fabric, [queue.name for queue in target.fabric.lanes]
    yield from _repeated("hardware.lanes", fabric.lanes)
    for field in ("matrix_lane", "vector_lane", "relay_lane"):
        yield from _among(f"hardware.{field}", [getattr(fabric, field)], names, "queue")
    for place, memory in enumerate(target.memories):
        yield from _among(f"memories[{place}].registers_of", [memory.registers_of], names, "queue")
    for place, queue in enumerate(fabric.lanes):
        path = f"hardware.lanes[{place}]"
        yield from _among(f"{path}.issuer", [queue.issuer], names, "queue")
        yield from _among(f"{path}.reaches", queue.reaches, _ROLES, "role")
        if queue.name == fabric.vector_lane and "vectors" not in queue.reaches:
            yield f"{path}.reaches", "lacks 'vectors', which the vector queue works on"


def _leads(target: Target, start: Memory, end: Memory) -> bool:
    """Whether moves can take a tile there, by way of any staging memories."""
    reached = [start]
    for memory in reached:
        onward = (m for m in target.memories if m.holds == "staging" or m == end)
        reached += [m for m in onward if m not in reached and target.fabric.route(memory, m)]
    return end in reached


def _routes(target: Target) -> Faults:
    fabric, names = target.fabric, [memory.name for memory in target.memories]
    costs = {(source, destination) for source, destination, _ in fabric.timing.moves}
    for place, route in enumerate(fabric.routes):
        path = f"hardware.routes[{place}]"
        yield from _among(f"{path}.source", [route.source], names, "memory")
        yield from _among(f"{path}.target", [route.target], names, "memory")
        yield from _among(f"{path}.lane", [route.lane], [q.name for q in fabric.lanes], "queue")
        memories = target.memory(route.source), target.memory(route.target)
        ends = tuple(memory.within or memory.space for memory in memories)
        if ends not in costs and not (fabric.has_workers and fabric.queue(route.lane).is_cached):
            entry = f"({ends[0]!r}, {ends[1]!r}, Cost(...))"
            yield "hardware.timing.moves", f"has no cost for {path}; add {entry}"
        for memory in memories if fabric.dmas else ():
            if all(dma.memory not in (memory.physical, memory.space) for dma in fabric.dmas):
                yield "hardware.dmas", f"has none for {memory.physical}; add one"
    shared, vectors, sums = map(target.memory_for, ("shared", "vectors", "accumulators"))
    first = vectors if fabric.has_workers else shared
    ways = [(first, target.memory_for(side)) for side in ("left", "right")]
    ways += [(shared, vectors), (vectors, shared)] * (not fabric.reaches(shared))
    ways += [(sums, shared)] * (not fabric.reaches(sums))
    for start, end in ways:
        if not _leads(target, start, end):
            yield "hardware.routes", f"has no route from {start.name} to {end.name}; add one"


def _sharing(target: Target) -> Faults:
    for place, memory in enumerate(target.memories):
        is_a_columns = memory.holds == "staging" and target.memory(memory.physical).per_column
        if memory.shared_by != "core" and not is_a_columns:
            problem = "but cores share only a staging memory that is per_column; give 'core'"
            yield f"memories[{place}].shared_by", f"is {memory.shared_by!r}, {problem}"


def _partitions(target: Target) -> Faults:
    """The matrix unit and the vector unit have a lane for each partition, of all their memories."""
    fabric, on_chip = target.fabric, [m.partitions for m in target.memories if not m.is_global]
    usual = max(on_chip, key=on_chip.count)
    for place, memory in enumerate(target.memories):
        path, count = f"memories[{place}].partitions", memory.partitions
        if count and (memory.is_global or memory.tiling or fabric.is_programmable):
            whose = "off the chip, tiled, or of a programmable core"
            yield path, f"is {count}, but a memory that is {whose} has none; give 0"
        if count != usual and not memory.is_global:
            yield path, f"is {count}, but the chip's other memories have {usual}; give all the same"
        if count % QUADRANT:
            yield (
                path,
                f"is {count}, but tiles are turned in quadrants; give a multiple of {QUADRANT}",
            )
    for place, unit in enumerate(target.instructions):
        if usual and (terms := target.limits(unit)[1]) % usual:
            path = f"instructions[{place}].limit" if unit.limit else "hardware.largest_extent"
            yield path, f"allows {terms} terms; give a multiple of the memories' {usual} partitions"


def _extents(target: Target) -> Faults:
    most = target.fabric.largest_extent
    for unit in (unit for unit in target.instructions if not unit.limit):
        if most < (least := max(unit.rows, unit.depth, unit.columns)):
            problem = f"is {most}, less than one block of {unit.name}; give at least {least}"
            yield "hardware.largest_extent", problem


def _caches(target: Target) -> Faults:
    fabric, caches = target.fabric, target.fabric.timing.caches
    if fabric.has_workers and caches is None:
        yield "hardware.timing.caches", "is None, but a core with several workers needs a Caches"
    for memory in filter(fabric.reaches, target.memories):
        if caches and memory.space not in dict(caches.reach):
            yield "hardware.timing.caches.reach", f"has no cost for {memory.space}; add one"


def _vector_op(path: str, entry: VectorOp, fabric: Fabric) -> Faults:
    meaning, _, result = entry.name.partition(" to ")
    if not fabric.has_workers:  # Their records also price steps that only machine code has.
        yield from _among(f"{path}.name", [meaning], sorted(_MEANINGS), "vector op")
    yield from _among(f"{path}.name", [result or None], BY_NAME, "type")
    yield from _among(f"{path}.forms", "".join(entry.forms), FORMS, "form")
    queues = [queue.name for queue in fabric.lanes if queue.reaches]
    yield from _among(f"{path}.lane", [entry.lane], queues, "queue that reaches a memory")


def _refuse(target: Target, *checks: Faults) -> None:
    """Only the first fault is found, so a check may rely on those before it."""
    for path, problem in (fault for faults in checks for fault in faults):
        raise InputError(f"target {target.name!r}: {path} {problem}")


def check_fields(target: Target) -> None:
    """What must hold even of a record from an earlier release, before it is upgraded."""
    _refuse(target, _ill_typed(target, Target, ""), _memories(target), _instructions(target))


def check_fabric(target: Target) -> None:
    if isinstance(fabric := target.hardware, Fabric):
        entries = enumerate(fabric.vector_ops)
        ops = (_vector_op(f"hardware.vector_ops[{n}]", entry, fabric) for n, entry in entries)
        _refuse(target, _queues(target), _routes(target), _caches(target), *ops)
        _refuse(target, _sharing(target), _partitions(target), _extents(target))
