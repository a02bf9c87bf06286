"""Prints `kernels.cc`: a function for each distinct stage, and an entry for each image."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod

from augend.check.npu.core_code.images import Stage
from augend.check.npu.instructions import Product, Vector
from augend.check.npu.program import Program
from augend.export.c_syntax import Scope, block, counting, file
from augend.export.iron.kernels import Kernels
from augend.export.iron.places import Places
from augend.export.source import Source
from augend.ir import Op
from augend.ir.grid import trip_counts

HEADERS = ("accesses.h", "events.h", "floats.h", "lanes.h", "products.h")


def kernels_text(
    source: Source, program: Program, places: Places, images: Mapping[str, Sequence[Stage]]
) -> str:
    """`images` has the stages of each entry. The linker keeps only what an entry reaches."""
    kernels, names, entries = Kernels(source, program, places), dict[tuple[str, ...], str](), []
    for entry, stages in images.items():
        body = ["Core core(place, memory, mail);", "ag::set_modes();"]
        for stage in (stage for stage in stages if stage.cores):
            lines = _StagePrinter(program, kernels, stage).lines()
            body.append(f"{names.setdefault(lines, f'stage_{len(names)}')}(core);")
        head = f'extern "C" void {entry}(int32_t place, int32_t *memory, int32_t *mail)'
        entries.append(block(head, [*body, "core.finish();"]))
    return file(
        [f"// The cores' share of {source.name}. design.py has the moves that feed them."],
        [f'#include "{header}"' for header in HEADERS],
        *kernels.definitions(),
        *(block(f"AG_ROUTINE void {name}(Core &core)", lines) for lines, name in names.items()),
        *entries,
    )


class _StagePrinter:
    def __init__(self, program: Program, kernels: Kernels, stage: Stage) -> None:
        self.program, self.kernels, self.stage = program, kernels, stage

    def lines(self) -> tuple[str, ...]:
        stage, body = self.stage, list[str]()
        for op in stage.ops:
            if "cores" in op.attrs:
                body += self._own_iterations(op)
            elif (lines := self._block([op], Scope())) and stage.cores > 1:
                body += block("if (number == 0)", lines)
            else:
                body += lines
        head = [f"if (!core.enter({stage.columns}, {stage.cores})) return;"]
        head += ["const int number = core.number();"] * any("number" in line for line in body)
        head += ["uint32_t &status = core.status();"] * any("status" in line for line in body)
        return *head, *body

    def _own_iterations(self, loop: Op) -> list[str]:
        """The inverse of `ir.grid.core_of`."""
        scope, cores, grid = Scope().within(loop.spans), loop.attrs["cores"], loop.attrs.get("grid")
        if not (lines := self._block(loop.blocks[0].ops, scope)):
            return []
        counts, names = trip_counts(loop), [scope.names[span.name] for span in loop.spans]
        starts = [f"{span.start} + ".removeprefix("0 + ") for span in loop.spans]
        if grid or len(counts) == 1:
            own, widths = {0: "number"}, [cores]
            if grid:
                own = {
                    grid.across: f"number % {grid.columns}",
                    grid.down: f"number / {grid.columns}",
                }
                widths = grid.widths(len(counts), cores)
            for place in reversed(range(len(counts))):
                name, first = names[place], starts[place] + own.get(place, "0")
                if counts[place] == widths[place]:
                    lines = [f"const long {name} = {first};", *lines]
                else:
                    lines = block(
                        counting(name, first, loop.spans[place].stop, widths[place]), lines
                    )
        else:
            indices = (
                f"const long {name} = {start}{_digit('turn', counts, place)};"
                for place, (name, start) in enumerate(zip(names, starts, strict=True))
            )
            lines = block(counting("turn", "number", prod(counts), cores), [*indices, *lines])
        if cores < self.stage.cores:
            return block(f"if (number < {cores})", lines)
        return block("", lines) if lines[0].startswith("const") else lines

    def _block(self, ops: Sequence[Op], scope: Scope) -> list[str]:
        lines: list[str] = []
        for op in ops:
            work = self.program.work.get(op)
            if op.blocks:
                lines += scope.control(op, self._block)
            elif op.name == "barrier":
                lines.append("core.barrier();")
            elif isinstance(work, Product | Vector):
                lines += self.kernels.calls(work, scope)
            elif locks := self.stage.locks.get(op):
                other = op.attrs.get("to") or op.attrs["source"]
                lines += [f"core.{op.name}({lock});  // {other}" for lock in locks]
        return lines


def _digit(name: str, counts: Sequence[int], place: int) -> str:
    inner = prod(counts[place + 1 :])
    return name + f" / {inner}" * (inner > 1) + f" % {counts[place]}" * (place > 0)
