"""The frame that the runtime passes, in which code finds its buffers and reports failures."""

from __future__ import annotations

from typing import NamedTuple

from augend.cpu.code import Code, Reg
from augend.ir.core import Function, Op, Value, round_up
from augend.numerics.dtypes import Array
from augend.targets.record import Target

STATUS, PARALLEL_FOR, SCRATCH, PACKED, CONSTANTS, FIRST_SLOT = range(6)

_PAGE = 4096
"""Each thread's scratch starts a page, or the prefetcher would pull in its neighbour's lines."""


class Layout(NamedTuple):
    slots: list[Value]
    constants: dict[Value, Array]
    """The cache key covers the values of the integer ones, so code may depend on those."""
    checks: list[Op]
    """Last op first: status n means `checks[n - 1]`, and the largest status wins."""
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
        return Layout(
            [param.value for param in function.params if not param.is_constant],
            function.constant_values(),
            [op for op in reversed(ops) if op.attrs.get("check")],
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


class Frame:
    """The frame as one function sees it. Addresses are read once, on entry."""

    def __init__(self, code: Code, layout: Layout, target: Target, base: Reg) -> None:
        self.code, self.layout, self.target, self.base = code, layout, target, base
        self._pointers: dict[Value, Reg] = {}

    def _moved(self, pointer: Reg, offset: int | str) -> Reg:
        return self.code.let_at_entry("ptr", f"getelementptr i8, {pointer}, i64 {offset}")

    def word(self, place: int, table: Reg | None = None) -> Reg:
        return self.code.let_at_entry(
            "ptr", f"load ptr, {self._moved(table or self.base, 8 * place)}"
        )

    def pointer(self, buffer: Value) -> Reg:
        if buffer not in self._pointers:
            self._pointers[buffer] = self._locate(buffer)
        return self._pointers[buffer]

    def _locate(self, buffer: Value) -> Reg:
        layout = self.layout
        if buffer.op is None:
            if buffer in layout.slots:
                return self.word(FIRST_SLOT + layout.slots.index(buffer))
            return self.word(list(layout.constants).index(buffer), self.word(CONSTANTS))
        role = next(m.holds for m in self.target.memories if m.name == buffer.op.attrs["memory"])
        start = self.word(PACKED if role == "constants" else SCRATCH)
        if role == "private":
            first, second = layout.private_start(0), layout.private_start(1)
            own = self.code.let_at_entry("i64", f"mul i64 %worker, {second - first}")
            start = self._moved(self._moved(start, first), own.name)
        return self._moved(start, buffer.op.attrs["address"])

    def fail_if(self, condition: Reg, op: Op) -> None:
        status = self.layout.checks.index(op) + 1

        def record() -> None:
            self.code.let("i64", f"atomicrmw umax {self.base}, i64 {status} monotonic")

        self.code.branch(condition, record, rare=True)
