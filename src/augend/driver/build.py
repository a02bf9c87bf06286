"""Runs the pipeline and LLVM, and gathers all that the cache keeps of the result."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from itertools import accumulate
from typing import Any

from augend.backends.cpu.codegen.emitter import Module, emit, machine_for
from augend.backends.cpu.threads import cycles
from augend.driver.options import Options
from augend.driver.pipeline import lower
from augend.driver.progress import report_step, show_progress
from augend.ir import Function, Index, Op, Value
from augend.ir.failures import failure
from augend.ir.sizes import most
from augend.passes.memory import buffers_of
from augend.report.describing import describe
from augend.report.facts import PRIVATE
from augend.runtime import llvm, memory

_CYCLES_WORTH_THE_GIL = 20_000
"""Shorter programs keep the GIL: getting it back from a busy thread takes far longer."""
_OPS_WORTH_CHILDREN = 200
"""So long a graph is likely to need LLVM's child processes, which start while the passes run."""


def build(function: Function, options: Options) -> tuple[dict[str, Any], bytes]:
    """What the runtime and the report need, as plain data, and the object code."""
    compilation = llvm.Compilation(machine_for(options.target))
    with show_progress(function.name, "planning"), closing(compilation):
        if len(function.body.ops) > _OPS_WORTH_CHILDREN:
            compilation.start_children(2)
        facts = _emitted(function, options, compilation)
        memory.tidy_beside(function.constants.values())
        report_step("generating machine code")
        return facts, compilation.finish()


def _emitted(function: Function, options: Options, compilation: llvm.Compilation) -> dict[str, Any]:
    lowered = lower(function, options)
    report_step("writing LLVM IR")
    engine, module = lowered.engine.function, emit(lowered.engine, split_off=compilation.add)
    compilation.add(module.text)
    layout, target = module.layout, options.target
    work = accumulate(cycles(op, {}, target) for op in engine.body.ops if op.name != "setup")
    used = {memory.name: layout.used_bytes[memory.holds] for memory in target.memories}
    arenas = [(arena.is_private, max(map(most, arena.sizes))) for arena in layout.arenas]
    for is_private, size in arenas:
        used[target.memory_for("private" if is_private else "shared").name] += size
    spent = _spent(module)
    gone = {place for places in spent for place in places}
    in_place = (b for b, place in layout.lasting.items() if not b.op and place not in gone)
    used[target.memory_for("constants").name] += sum(buffer.type.nbytes for buffer in in_place)
    report = describe(lowered, options.precision, used, layout.threads)
    report[PRIVATE]["arena_bytes"] = sum(size for _, size in arenas)
    return {
        "constants": [param.name for param in engine.params if param.is_constant],
        "packed_bytes": layout.used_bytes["constants"],
        "packed": [(b.op.attrs["address"], b.type.nbytes) for b in layout.lasting if b.op],
        "spent": spent,
        "chains": _chains(module.setup),
        "scratch_bytes": layout.scratch_bytes,
        "symbols": list(map(str, layout.dimensions)),
        "arenas": [(a.is_private, [str(Index.of(n)) for n in a.sizes]) for a in layout.arenas],
        "threads": layout.threads,
        "release_gil": layout.threads > 1 or any(done > _CYCLES_WORTH_THE_GIL for done in work),
        "failures": [list(failure(op)) for op in layout.checks],
        "steps": len(module.steps),
        "report": report,
    }


def _buffers(step: Op) -> set[Value]:
    return {buffer for op in step.walk() if op.name == "store" for buffer in buffers_of(op)}


def _chains(steps: Sequence[Op]) -> list[list[int]]:
    """The steps' numbers, in the smallest groups that have no buffer in common."""
    chains: dict[int, list[int]] = {}  # Each is known by its last step.
    chain_of: dict[Value, int] = {}
    used = list(map(_buffers, steps))
    for step, buffers in enumerate(used):
        earlier = [chains.pop(last) for last in {chain_of[b] for b in buffers if b in chain_of}]
        chains[step] = sorted([step, *(each for chain in earlier for each in chain)])
        chain_of.update({buffer: step for each in chains[step] for buffer in used[each]})
    return list(chains.values())


def _spent(module: Module) -> list[list[int]]:
    """Entry n has the table indices of the constants that are dead after n steps of the setup."""
    last = dict.fromkeys(module.layout.lasting, 0)
    for done, step in enumerate([*module.setup, *module.steps], start=1):
        last.update(dict.fromkeys(_buffers(step) & last.keys(), done))
    spent: list[list[int]] = [[] for _ in range(len(module.setup) + 1)]
    for buffer, done in last.items():
        if done < len(spent):
            spent[done].append(module.layout.lasting[buffer])
    return spent


def assembly(function: Function, options: Options) -> str:
    return llvm.assembly(emit(lower(function, options).engine).text, machine_for(options.target))
