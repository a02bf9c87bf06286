"""The address and size of each buffer, and the errors for bytes of one that hold no value."""

from __future__ import annotations

from dataclasses import dataclass

from augend.check.errors import refuse, too_large, violation
from augend.errors import ProtocolError
from augend.host.forks import cached_property
from augend.ir import ZERO, Function, Index, Location, Op, Param, Ranges, Type, Value
from augend.targets.layout import size_in
from augend.targets.record import Memory, Target


@dataclass(frozen=True, eq=False)
class Buffer:
    """`size` bytes from `start` in one unit's memory. A parameter has storage of its own.

    `ranges` are those of the loop indices that `start` may depend on.
    """

    value: Value
    memory: Memory
    unit: int
    start: Index
    size: int
    ranges: Ranges
    param: Param | None = None

    @property
    def type(self) -> Type:
        return self.value.type

    @property
    def alloc(self) -> Op:
        assert self.value.op is not None
        return self.value.op

    @cached_property
    def storage(self) -> tuple[str, int] | Value:
        """Equal for buffers whose addresses count from the same byte."""
        return self.value if self.param else (self.memory.name, self.unit)

    @property
    def is_shared(self) -> bool:
        return self.memory.holds == "shared"

    @property
    def can_change(self) -> bool:
        """Inputs and constants are never written, so reading them is always safe."""
        return self.param is None or self.param.is_written

    @cached_property
    def end(self) -> int:
        return self.start.bounds(self.ranges)[1] + self.size

    @cached_property
    def extent(self) -> tuple[int, int]:
        """The first byte and the end of the elements, over all of the buffer's slots."""
        low, high = self.start.bounds(self.ranges)
        return low, high + self.type.nbytes

    def __str__(self) -> str:
        if self.param:
            return self.param.name
        unit = f" of unit {self.unit}" if self.memory.units > 1 else ""
        return f"{self.type} at byte {self.start} of {self.memory.name}{unit}"


def param_buffer(param: Param, target: Target) -> Buffer:
    memory = target.memory_for("shared")._replace(tiling=None)
    return Buffer(param.value, memory, 0, ZERO, param.value.type.nbytes, {}, param)


def placed_buffer(op: Op, target: Target, ranges: Ranges) -> Buffer:
    attrs, names = op.attrs, [memory.name for memory in target.memories]
    if attrs.get("memory") not in names or "address" not in attrs:
        raise refuse(op, f"this buffer has no place; give an address and a memory among {names}")
    memory, unit = target.memory(attrs["memory"]), attrs.get("unit") or 0
    if "layout" in attrs:
        raise refuse(op, f"{memory.name} decides how its buffers are laid out; drop layout")
    if not 0 <= unit < memory.units:
        raise refuse(op, f"{memory.name} has no unit {unit}; use 0 to {memory.units - 1}")
    if ("slot" in attrs) != ("pitch" in attrs):
        raise refuse(op, "a buffer starts at address + slot * pitch; give both or neither")
    start = attrs.get("slot", ZERO) * attrs.get("pitch", 0) + attrs["address"]
    if start.bounds(ranges)[0] < 0 or not start.is_multiple_of(memory.alignment):
        raise refuse(
            op,
            f"a buffer in {memory.name} cannot start at byte {start}; "
            f"use multiples of {memory.alignment}, from 0 up",
        )
    buffer = Buffer(op.result, memory, unit, start, size_in(memory, op.result.type), ranges)
    if (capacity := target.capacity_of(memory)) is not None and buffer.end > capacity:
        raise too_large(
            op,
            f"{buffer.type} takes {buffer.size} bytes with its padding and ends at byte "
            f"{buffer.end}, but {memory.physical} holds {capacity}; "
            "use a lower address or a smaller block",
        )
    return buffer


def unwritten_read(op: Op, who: str, verb: str, buffer: Buffer) -> ProtocolError:
    origin = "" if buffer.param else f", from {buffer.alloc.location},"
    when = "launch" if buffer.memory.shared_by == "core" else "wave"
    problem = f"{who} {verb} bytes of {buffer}{origin} that nothing has written in this {when}"
    return violation(op, f"{problem}; store to all of them first")


def unwritten_result(function: Function, param: Param) -> ProtocolError:
    stores = (op for op in function.body.walk() if op.name == "store")
    places = (op.location for op in stores if op.operands[0] is param.value)
    return ProtocolError(
        next(places, Location(node=function.name)).explain(
            f"part of the result {param.name} is never written; store to all of it, "
            'or give it the role "out"'
        )
    )
