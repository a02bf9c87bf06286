"""Links the program's LLVM module, its constants and two C entry points into one object file."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from augend.backends.cpu.codegen.emitter import emit, machine_for
from augend.backends.cpu.codegen.frame import CONSTANTS, FIRST_SLOT, PARALLEL_FOR, SCRATCH, STATUS
from augend.export.cpu import features, sizes
from augend.export.source import Source
from augend.numerics.integers import round_up
from augend.runtime import elf, llvm, modes

UNSUPPORTED_PROCESSOR = -1
"""The status of a setup that finds an instruction missing."""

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

# The caller's loop runs in the caller's modes, so that any thread it starts inherits those. Each
# task then enters the defaults. The first word of a context is the frame, and the two words
# before a frame are that loop and those modes.
_ON_CALLERS_THREADS = """
define internal void @on_threads(ptr %task, ptr %context, i64 %count, i64 %threads) #0 {
  %frame = load ptr, ptr %context
  %loop.at = getelementptr i64, ptr %frame, i64 -2
  %loop = load ptr, ptr %loop.at
  %modes.at = getelementptr i64, ptr %frame, i64 -1
  %modes = load i64, ptr %modes.at
  %job = alloca [2 x ptr]
  store ptr %task, ptr %job
  %context.at = getelementptr ptr, ptr %job, i64 1
  store ptr %context, ptr %context.at
  call void @restore_modes(i64 %modes)
  call void %loop(ptr @in_default_modes, ptr %job, i64 %count, i64 %threads)
  call i64 @enter_default_modes()
  ret void
}

define internal void @in_default_modes(ptr %job, i64 %number, i64 %worker) #0 {
  %task = load ptr, ptr %job
  %context.at = getelementptr ptr, ptr %job, i64 1
  %context = load ptr, ptr %context.at
  %modes = call i64 @enter_default_modes()
  call void %task(ptr %context, i64 %number, i64 %worker)
  call void @restore_modes(i64 %modes)
  ret void
}"""

_SETUP = """
define i32 @{name}_setup(ptr %packed, ptr %scratch) nounwind {baseline} {{
  %is_able = call i1 @has_features()
  br i1 %is_able, label %able, label %unable
able:
  %status = call i32 @set_up(ptr %packed, ptr %scratch)
  ret i32 %status
unable:
  ret i32 {status}
}}"""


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
        "%loop = select i1 %serial, ptr @one_by_one, ptr @on_threads",
        "store ptr %parallel_for, ptr %block",
        "%modes.at = getelementptr i64, ptr %block, i64 1",
        "store i64 %modes, ptr %modes.at",
    ]
    slots = [f"%slot{n}" for n in range(len(layout.slots))]
    arguments = ["ptr %parallel_for", *(f"ptr {slot}" for slot in slots)]
    architecture = target.processor.triple.partition("-")[0]
    baseline = features.BASELINE[architecture]
    parts = [
        module.text,
        f"@constants = internal constant [{max(starts[-1], 1)} x i8] zeroinitializer, "
        f'section "{_SECTION}", align {alignment}',
        _ONE_BY_ONE,
        _ON_CALLERS_THREADS,
        modes.functions(architecture),
        features.has_features(architecture, target.processor.features),
        _SETUP.format(name=source.name, baseline=baseline, status=UNSUPPORTED_PROCESSOR),
        _entry("internal i32 @set_up", "setup", [], setup, "@one_by_one", []),
    ]
    name = f"i32 @{source.name}_run"
    if source.dimensions:
        parts.append(sizes.functions(source, layout, alignment, baseline, arguments))
        name = "internal i32 @run_with_table"
    parts.append(_entry(name, "run", arguments, run, "%loop", slots))
    code = bytearray(llvm.compile_object("\n".join(parts), machine_for(target)))
    # Weights are written straight into the section, since as IR text they are three times as large.
    section = elf.section_start(code, _SECTION)
    for array, start in zip(raw, starts, strict=False):
        code[section + start : section + start + array.nbytes] = array.tobytes()
    packed_bytes = head + layout.used_bytes["constants"]
    memories = packed_bytes, sizes.most_scratch_bytes(layout)
    packed_bytes, scratch_bytes = (round_up(max(size, 1), alignment) for size in memories)
    return Linked(bytes(code), packed_bytes, scratch_bytes, alignment, layout.threads)


def _entry(
    head: str, what: str, more: Sequence[str], first: Sequence[str], loop: str, slots: Sequence[str]
) -> str:
    """An entry point, which fills in a frame, runs `what` and returns the status."""
    words = {STATUS: "null", PARALLEL_FOR: loop, SCRATCH: "%scratch", CONSTANTS: "%packed"}
    words |= dict(enumerate(slots, FIRST_SLOT))
    lines = [
        f"%block = alloca [{2 + len(words)} x i64]",
        "%frame = getelementptr i64, ptr %block, i64 2",
        "%modes = call i64 @enter_default_modes()",
        *first,
    ]
    for n, value in words.items():
        lines += [f"%word{n} = getelementptr i64, ptr %frame, i64 {n}"]
        lines += [f"store ptr {value}, ptr %word{n}"]
    lines += [
        f"call void @augend_{what}(ptr %frame)",
        "call void @restore_modes(i64 %modes)",
        f"%status = load i64, ptr %word{STATUS}",
        "%short = trunc i64 %status to i32",
        "ret i32 %short",
    ]
    parameters = ", ".join(("ptr %packed", "ptr %scratch", *more))
    return f"define {head}({parameters}) #0 {{\n  " + "\n  ".join(lines) + "\n}"
