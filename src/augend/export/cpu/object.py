"""The emitted module, its constants and two entries for C, as one object file."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from augend.cpu.emitter import emit, machine_for
from augend.cpu.frame import CONSTANTS, FIRST_SLOT, PARALLEL_FOR, SCRATCH, STATUS
from augend.export.source import Source
from augend.ir.core import round_up
from augend.runtime import elf, llvm

_SECTION = ".rodata.constants"

_ONE_BY_ONE = """
define internal void @one_by_one(ptr %task, ptr %context, i64 %count, i64 %threads) #0 {
start:
  br label %test
test:
  %number = phi i64 [0, %start], [%next, %call]
  %more = icmp slt i64 %number, %count
  br i1 %more, label %call, label %done
call:
  call void %task(ptr %context, i64 %number, i64 0)
  %next = add i64 %number, 1
  br label %test
done:
  ret void
}"""


class Linked(NamedTuple):
    code: bytes
    packed_bytes: int
    scratch_bytes: int
    alignment: int
    threads: int


def linked(source: Source) -> Linked:
    """The packed memory starts with the table of where each constant and packed buffer is."""
    target, module = source.program.target, emit(source.program, is_private=True)
    layout, alignment = module.layout, target.memory_for("constants").alignment
    raw = list(source.program.function.constant_values().values())
    starts = list(accumulate((round_up(array.nbytes, alignment) for array in raw), initial=0))
    head = round_up(8 * len(layout.lasting), alignment)
    places = [("@constants", start) for start in starts[:-1]]
    places += [("%packed", head + b.op.attrs["address"]) for b in layout.lasting if b.op]

    setup = [
        line
        for n, (base, offset) in enumerate(places)
        for line in (
            f"%buffer{n} = getelementptr i8, ptr {base}, i64 {offset}",
            f"%row{n} = getelementptr ptr, ptr %packed, i64 {n}",
            f"store ptr %buffer{n}, ptr %row{n}",
        )
    ]
    run = [
        "%serial = icmp eq ptr %parallel_for, null",
        "%loop = select i1 %serial, ptr @one_by_one, ptr %parallel_for",
    ]
    slots = [f"%slot{n}" for n in range(len(layout.slots))]
    parts = [
        module.text,
        f"@constants = internal constant [{max(starts[-1], 1)} x i8] zeroinitializer, "
        f'section "{_SECTION}", align {alignment}',
        _ONE_BY_ONE,
        _entry(source.name, "setup", [], setup, "@one_by_one", []),
        _entry(source.name, "run", ["%parallel_for", *slots], run, "%loop", slots),
    ]
    code = bytearray(llvm.compile_object("\n".join(parts), machine_for(target)))
    # Weights are written straight into the section: as IR text they would take thrice the room.
    section = elf.section_start(code, _SECTION)
    for array, start in zip(raw, starts, strict=False):
        code[section + start : section + start + array.nbytes] = array.tobytes()
    packed_bytes = head + layout.used_bytes["constants"]
    sizes = (round_up(max(size, 1), alignment) for size in (packed_bytes, layout.scratch_bytes))
    return Linked(bytes(code), next(sizes), next(sizes), alignment, layout.threads)


def _entry(
    name: str, what: str, more: Sequence[str], first: Sequence[str], loop: str, slots: Sequence[str]
) -> str:
    """Fills a frame, walks the steps of `what`, and returns the status."""
    words = {STATUS: "null", PARALLEL_FOR: loop, SCRATCH: "%scratch", CONSTANTS: "%packed"}
    words |= dict(enumerate(slots, FIRST_SLOT))
    lines = [f"%frame = alloca [{len(words)} x i64]", *first]
    for n, value in words.items():
        lines += [f"%word{n} = getelementptr i64, ptr %frame, i64 {n}"]
        lines += [f"store ptr {value}, ptr %word{n}"]
    lines += [
        f"call void @augend_{what}(ptr %frame)",
        f"%status = load i64, ptr %word{STATUS}",
        "%short = trunc i64 %status to i32",
        "ret i32 %short",
    ]
    parameters = ", ".join(f"ptr {parameter}" for parameter in ("%packed", "%scratch", *more))
    return f"define i32 @{name}_{what}({parameters}) #0 {{\n  " + "\n  ".join(lines) + "\n}"
