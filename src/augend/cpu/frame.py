"""The frame that the runtime passes, in which code finds its buffers and reports failures."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from augend.cpu.code import Code, Reg
from augend.ir.core import Function, Op, Value, round_up
from augend.numerics.dtypes import Array
from augend.targets.record import Target

STATUS, PARALLEL_FOR, SCRATCH, CONSTANTS, FIRST_SLOT = range(5)

_PAGE = 4096
"""Each thread's scratch starts a page, or the prefetcher would pull in its neighbour's lines."""


T = TypeVar("T")


def _numbered(things: Iterable[T], first: int) -> dict[T, int]:
    return {thing: number for number, thing in enumerate(things, first)}


class Layout(NamedTuple):
    slots: dict[Value, int]
    """Each argument's word of the frame."""
    constants: dict[Value, Array]
    """The cache key covers the values of the integer ones, so code may depend on those."""
    lasting: dict[Value, int]
    """The places in the frame's table of the constants, and then of the packed buffers."""
    checks: dict[Op, int]
    """Each one's status, counting from the last op, since the largest status wins."""
    used_bytes: dict[str, int]
    threads: int

    @staticmethod
    def of(function: Function, target: Target) -> Layout:
        ops = list(function.body.walk())
        used = {memory.holds: 0 for memory in target.memories}
        roles = {memory.name: memory.holds for memory in target.memories}
        for op in ops:
            if op.name == "alloc":
                role = roles[op.attrs["memory"]]
                used[role] = max(used[role], op.attrs["address"] + op.result.type.nbytes)
            elif op.name == "mma":
                used["accumulators"] = max(used["accumulators"], op.result.type.nbytes)
        constants = function.constant_values()
        allocs = (op for op in ops if op.name == "alloc")
        packed = (op.result for op in allocs if roles[op.attrs["memory"]] == "constants")
        return Layout(
            _numbered((p.value for p in function.params if not p.is_constant), FIRST_SLOT),
            constants,
            _numbered((*constants, *packed), 0),
            _numbered((op for op in reversed(ops) if op.attrs.get("check")), 1),
            used,
            max((op.attrs.get("cores", 1) for op in ops), default=1),
        )

    def private_start(self, worker: int) -> int:
        shared, private = (round_up(self.used_bytes[role], _PAGE) for role in ("shared", "private"))
        return shared + worker * private

    @property
    def scratch_bytes(self) -> int:
        return (
            self.private_start(self.threads)
            if self.used_bytes["private"]
            else self.used_bytes["shared"]
        )


class Places:
    """The numbers by which one step finds its buffers and names its checks.

    They are read from a table, so steps that differ only in them have the same code.
    """

    def __init__(self) -> None:
        self.numbers: list[int] = []
        self._starts: dict[Value | Op, int] = {}

    def start(self, owner: Value | Op, *numbers: int) -> int:
        if owner not in self._starts:
            self._starts[owner] = len(self.numbers)
            self.numbers += numbers
        return self._starts[owner]


class Frame:
    """The frame as one function sees it. Addresses are read once, on entry.

    The function has the frame as `%frame`, and its step's numbers as `%places`.
    """

    def __init__(self, code: Code, layout: Layout, target: Target, places: Places) -> None:
        self.code, self.layout, self.target, self.places = code, layout, target, places
        self._pointers: dict[Value, Reg] = {}

    def _moved(self, pointer: Reg, offset: int | str) -> Reg:
        return self.code.let_at_entry("ptr", f"getelementptr i8, {pointer}, i64 {offset}")

    def word(self, place: int | str, table: str = "%frame", type: str = "ptr") -> Reg:
        address = self.code.let_at_entry("ptr", f"getelementptr i64, ptr {table}, i64 {place}")
        return self.code.let_at_entry(type, f"load {type}, {address}")

    def _numbers(self, owner: Value, *numbers: int) -> list[str]:
        start = self.places.start(owner, *numbers)
        return [self.word(start + n, "%places", "i64").name for n in range(len(numbers))]

    def pointer(self, buffer: Value) -> Reg:
        if buffer not in self._pointers:
            self._pointers[buffer] = self._locate(buffer)
        return self._pointers[buffer]

    def _locate(self, buffer: Value) -> Reg:
        layout = self.layout
        if buffer in layout.lasting:
            (place,) = self._numbers(buffer, layout.lasting[buffer])
            return self.word(place, self.word(CONSTANTS).name)
        if buffer.op is None:
            word, offset = self._numbers(buffer, layout.slots[buffer], 0)
            return self._moved(self.word(word), offset)
        address, start = buffer.op.attrs["address"], layout.private_start(0)
        is_private = self.target.memory(buffer.op.attrs["memory"]).holds == "private"
        word, offset = self._numbers(buffer, SCRATCH, address + start * is_private)
        pointer = self._moved(self.word(word), offset)
        if is_private:
            own = self.code.let_at_entry(
                "i64", f"mul i64 %worker, {layout.private_start(1) - start}"
            )
            return self._moved(pointer, own.name)
        return pointer

    def fail_if(self, condition: Reg, op: Op) -> None:
        code, place = self.code, self.places.start(op, self.layout.checks[op])

        def record() -> None:
            address = code.let("ptr", f"getelementptr i64, ptr %places, i64 {place}")
            status = code.let("i64", f"load i64, {address}")
            code.let("i64", f"atomicrmw umax ptr %frame, {status} monotonic")

        code.branch(condition, record, rare=True)
