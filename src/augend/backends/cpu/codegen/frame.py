"""The frame that the runtime passes, in which code finds its buffers and reports failures."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple, TypeVar

from augend.backends.cpu.codegen.code import Code, Reg
from augend.ir import Function, Op, Value
from augend.ir.sizes import most
from augend.numerics.dtypes import Array
from augend.numerics.integers import round_up
from augend.targets.layout import bytes_in_a_call
from augend.targets.record import Target

STATUS, PARALLEL_FOR, SCRATCH, CONSTANTS, FIRST_SLOT = range(5)

_PAGE = 4096
"""Each thread's scratch starts a page, or the prefetcher would pull in its neighbour's lines."""


T = TypeVar("T")


def _numbered(things: Iterable[T], first: int) -> dict[T, int]:
    return {thing: number for number, thing in enumerate(things, first)}


class Arena(NamedTuple):
    """It has room for the largest of `sizes`, in bytes; for each thread if `is_private`."""

    is_private: bool
    sizes: list[int]


def arenas_of(function: Function, target: Target) -> list[Arena]:
    found: dict[int, Arena] = {}
    for op in (op for op in function.body.walk() if "arena" in op.attrs):
        is_private = target.memory(op.attrs["memory"]).holds == "private"
        sizes = found.setdefault(op.attrs["arena"], Arena(is_private, [])).sizes
        if (size := bytes_in_a_call(op.result.type)) not in sizes:
            sizes.append(size)
    return [found.get(number, Arena(False, [0])) for number in range(max(found, default=-1) + 1)]


class Layout(NamedTuple):
    """Where a whole program's buffers are at run time, and how its checks are numbered."""

    slots: dict[Value, int]
    """Each argument's word of the frame."""
    constants: dict[Value, Array]
    """The cache key covers the values of the integer ones, so code may depend on those."""
    lasting: dict[Value, int]
    """The index of each constant, and then of each packed buffer, in the frame's address table."""
    checks: dict[Op, int]
    """The status that each check reports. The largest wins, so the earliest op has the largest."""
    used_bytes: dict[str, int]
    threads: int
    private: set[Value]
    dimensions: dict[str, int]
    """The index of each in the address table, where its value follows the constants."""
    arenas: list[Arena]
    """After the dimensions, the table has each arena's offset in the scratch space, and then how
    far apart the threads' copies of it are."""

    @staticmethod
    def of(function: Function, target: Target) -> Layout:
        ops = list(function.body.walk())
        used = {memory.holds: 0 for memory in target.memories}
        roles = {memory.name: memory.holds for memory in target.memories}
        for op in ops:
            if "address" in op.attrs and "arena" not in op.attrs:
                role = roles[op.attrs["memory"]]
                used[role] = max(used[role], op.attrs["address"] + most(op.result.type.nbytes))
            elif op.name == "mma":
                used["accumulators"] = max(used["accumulators"], most(op.result.type.nbytes))
        constants = function.constant_values()
        allocs = {op.result: roles[op.attrs["memory"]] for op in ops if op.name == "alloc"}
        packed = (buffer for buffer, role in allocs.items() if role == "constants")
        lasting = _numbered((*constants, *packed), 0)
        return Layout(
            _numbered((p.value for p in function.params if not p.is_constant), FIRST_SLOT),
            constants,
            lasting,
            _numbered((op for op in reversed(ops) if op.attrs.get("check")), 1),
            used,
            max((op.attrs.get("cores", 1) for op in ops), default=1),
            {buffer for buffer, role in allocs.items() if role == "private"},
            _numbered(function.dimensions, len(lasting)),
            arenas_of(function, target),
        )

    def numbers(self, owner: Value | Op) -> tuple[int, ...]:
        """A check's status, a constant's index, or another buffer's frame word and byte offset.

        A buffer in an arena has the indices of the arena's two numbers.
        """
        if isinstance(owner, Op):
            if owner in self.checks:
                return (self.checks[owner],)
            owner = owner.result
        if owner in self.lasting:
            return (self.lasting[owner],)
        if owner.op is None:
            return self.slots[owner], 0
        if "arena" in owner.op.attrs:
            first = len(self.lasting) + len(self.dimensions) + 2 * owner.op.attrs["arena"]
            return first, first + 1
        return SCRATCH, owner.op.attrs["address"] + self.private_start(0) * (owner in self.private)

    def private_start(self, worker: int) -> int:
        shared, private = (round_up(self.used_bytes[role], _PAGE) for role in ("shared", "private"))
        return shared + worker * private

    @property
    def scratch_bytes(self) -> int:
        if self.used_bytes["private"]:
            return self.private_start(self.threads)
        return self.used_bytes["shared"]


class Places:
    """The numbers by which one step finds its buffers and names its checks.

    They are read from a table, so steps that differ only in them have the same code.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout, self._count = layout, 0
        self.starts: dict[Value | Op, int] = {}

    def of(self, owner: Value | Op) -> range:
        """Where in the table the numbers of a check, a parameter or an `alloc` are."""
        count = len(self._layout.numbers(owner))
        if owner not in self.starts:
            self.starts[owner], self._count = self._count, self._count + count
        return range(self.starts[owner], self.starts[owner] + count)


class Frame:
    """The frame as one function sees it. Addresses are read once, on entry.

    The function has the frame as `%frame`, and its step's numbers as `%places`.
    """

    def __init__(self, code: Code, layout: Layout, target: Target, places: Places) -> None:
        self.code, self.layout, self.target, self.places = code, layout, target, places
        self._pointers: dict[Value, Reg] = {}
        code.dimension = cache(lambda name: self._from_table(layout.dimensions[name]))

    def _from_table(self, place: int | str) -> Reg:
        return self.word(place, self.word(CONSTANTS).name, "i64")

    def _moved(self, pointer: Reg, offset: int | str) -> Reg:
        return self.code.let_at_entry("ptr", f"getelementptr i8, {pointer}, i64 {offset}")

    def word(self, place: int | str, table: str = "%frame", type: str = "ptr") -> Reg:
        address = self.code.let_at_entry("ptr", f"getelementptr i64, ptr {table}, i64 {place}")
        return self.code.let_at_entry(type, f"load {type}, {address}")

    def pointer(self, buffer: Value) -> Reg:
        if buffer not in self._pointers:
            self._pointers[buffer] = self._locate(buffer)
        return self._pointers[buffer]

    def _locate(self, buffer: Value) -> Reg:
        layout, places = self.layout, self.places.of(buffer.op or buffer)
        numbers = [self.word(place, "%places", "i64").name for place in places]
        if buffer in layout.lasting:
            return self.word(numbers[0], self.word(CONSTANTS).name)
        if buffer.op and "arena" in buffer.op.attrs:
            start, pitch = (self._from_table(number).name for number in numbers)
            pointer = self._moved(self.word(SCRATCH), start)
        else:
            pitch = str(layout.private_start(1) - layout.private_start(0))
            pointer = self._moved(self.word(numbers[0]), numbers[1])
        if buffer in layout.private:
            own = self.code.let_at_entry("i64", f"mul i64 %worker, {pitch}")
            return self._moved(pointer, own.name)
        return pointer

    def fail_if(self, condition: Reg, op: Op) -> None:
        code, (place,) = self.code, self.places.of(op)

        def record() -> None:
            address = code.let("ptr", f"getelementptr i64, ptr %places, i64 {place}")
            status = code.let("i64", f"load i64, {address}")
            code.let("i64", f"atomicrmw umax ptr %frame, {status} monotonic")
            if "binds" in op.attrs:  # What follows would use the index.
                self._leave()

        code.branch(condition, record, rare=True)

    def return_if_failed(self) -> None:
        status = self.code.let("i64", "load atomic i64, ptr %frame monotonic, align 8")
        self.code.branch(self.code.let("i1", f"icmp ne {status}, 0"), self._leave, rare=True)

    def _leave(self) -> None:
        self.code.do("ret void")
        self.code.start(self.code.fresh("never"))
