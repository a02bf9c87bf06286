"""Prints the C program that every hart runs. Each picks its share of the loops by its number."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import chain, groupby
from operator import mul
from typing import NamedTuple

from augend.backends.npu.packed.routines import Routines
from augend.check.npu.instructions import AtOffset, Move, Product, Vector, Work
from augend.check.npu.program import Program
from augend.export.c_syntax import block, call, counting, file
from augend.export.etsoc.memory import LINE, Scope, bracketed, runs_under
from augend.export.etsoc.steps import PackedStep, ScalarStep, SumsStep
from augend.export.etsoc.tensors import Tensors
from augend.export.source import Scratch, Source, cannot_export
from augend.export.vector_c import VectorFunctions
from augend.ir import ONE, ZERO, Index, Op, Span
from augend.ir.index import combine
from augend.targets.record import Lane

_HARTS = ("hart0", "hart1")
_MINIONS = 32


class _Hart(NamedTuple):
    """One hart of a minion, in a loop over minions."""

    name: str
    tensors: Tensors

    def runs(self, queue: Lane) -> bool:
        return (queue.issuer or queue.name) == self.name


def _is_chip_barrier(op: Op) -> bool:
    return op.name == "barrier" and not op.attrs.get("workers")


def _is_for_all_shires(op: Op) -> bool:
    return "cores" in op.attrs or any(map(_is_chip_barrier, op.walk()))


class Kernel:
    def __init__(self, source: Source, program: Program) -> None:
        self._source, self._program, self._routines = source, program, Routines(program)
        self.scratch, self.steps = Scratch.of(program, LINE), VectorFunctions()
        self.entry = f"{source.name}_launch"

    def text(self) -> str:
        """Each stage between the chip's barriers is its own function, to keep them small."""
        stages, calls = list[list[str]](), list[str]()
        outermost = Scope(tensors={tensor.value: tensor.name for tensor in self._source.tensors})
        for is_barrier, ops in groupby(self._program.function.body.ops, _is_chip_barrier):
            body = self._for_all(list(ops), outermost)
            if is_barrier:
                calls += body
            elif body:
                name = f"stage_{len(stages)}"
                stages.append(self._stage(name, body))
                calls.append(call(name, "at", "shire", "minion", "hart"))
        is_buffered = any(work.queue.spec.is_buffered for work in self._program.work.values())
        entry = [
            "int64_t number = et_hart_number();",
            "int64_t shire = number / ET_HARTS;",
            *["int64_t minion = number % ET_HARTS / 2, hart = number % 2;"] * bool(stages),
            f"if (shire >= {self._program.cores}) return 0;",
            *calls,
            *["et_drain_when_done();"] * is_buffered,
            "return et_tensor_errors() ? -1 : 0;",
        ]
        return file(
            ["/* The verified program. Every hart runs it, and takes its part of each loop. */"],
            ['#include "kernel.h"', '#include "steps.h"'],
            [f"typedef struct {self._source.name}_arguments arguments;"],
            *stages,
            block(f"int {self.entry}(const arguments *at)", entry),
        )

    def _stage(self, name: str, body: list[str]) -> list[str]:
        shared, private, _ = self.scratch
        if any("own_scratch" in line for line in body):
            body = [f"char *own_scratch = at->scratch + {shared} + {private} * shire;", *body]
        if any("thread_turn" in line for line in body):
            minions = self._program.target.workers
            number = f"minion + {minions} * (1 - hart)"
            if minions < _MINIONS:
                number = f"minion < {minions} ? {number} : ET_HARTS"
            body = [f"int64_t thread = {number};", *body]
        if any("&status" in line for line in body):
            body = ["uint32_t status = 0;", *body, "if (status) et_max_global(at->status, status);"]
        parameters = "const arguments *at, int64_t shire, int64_t minion, int64_t hart"
        return block(f"ET_OUTLINE void {name}({parameters})", body)

    def _for_all(self, ops: Sequence[Op], scope: Scope) -> list[str]:
        """Only the first shire runs code outside loops over shires, but all reach its barriers."""
        lines: list[str] = []
        for is_for_all, group in groupby(ops, _is_for_all_shires):
            if not is_for_all:
                own = self._ops(list(group), scope, None)
                lines += block("if (shire == 0)", own) if own else []
                continue
            for op in group:
                if _is_chip_barrier(op):
                    lines.append(call("et_chip_barrier", self._program.cores))
                elif "cores" in op.attrs:
                    body = self._ops(op.blocks[0].ops, scope.within(op.spans), None)
                    lines += self._round_robin(op, scope, "shire", body)
                else:
                    lines += scope.control(op, self._for_all)
        return lines

    def _ops(self, ops: Sequence[Op], scope: Scope, hart: _Hart | None) -> list[str]:
        lines: list[str] = []
        for op in ops:
            if op.name == "barrier":
                lines.append("et_shire_barrier();")
            elif "workers" in op.attrs:
                lines += self._over_minions(op, scope)
            elif op.blocks:
                lines += scope.control(op, partial(self._ops, hart=hart))
            elif hart:
                lines += self._instruction(op, scope, hart)
        return lines

    def _over_minions(self, loop: Op, scope: Scope) -> list[str]:
        """Nothing orders a minion's two harts here, so each gets its own copy of the loop. In a
        loop over harts they run the same code, and hart 1 takes the first iterations."""
        lines, tensors = list[str](), Tensors(self._program, loop)
        if loop.attrs["workers"] > self._program.target.workers:
            hart = _Hart(self._program.target.fabric.vector_lane, tensors)
            body = self._ops(loop.blocks[0].ops, scope.within(loop.spans), hart)
            return self._round_robin(loop, scope, "thread", body)
        for number, name in enumerate(_HARTS):
            body = self._ops(loop.blocks[0].ops, scope.within(loop.spans), _Hart(name, tensors))
            lines += self._round_robin(loop, scope, "minion", body, f"hart == {number}")
        return lines

    def _round_robin(
        self, loop: Op, scope: Scope, who: str, body: list[str], *guards: str
    ) -> list[str]:
        """A loop whose iteration n runs on shire, minion or thread `n % count`."""
        if not body:
            return []
        names, turn = scope.within(loop.spans).names, f"{who}_turn"
        count = loop.attrs["cores" if who == "shire" else "workers"]
        lengths = [combine("max", s.stop - s.start, ZERO) for s in loop.spans]
        total = reduce(mul, lengths, ONE).simplify(scope.ranges)
        used = "\n".join(body)
        indices = []
        for place, span in enumerate(loop.spans):
            inner = scope.text(reduce(mul, lengths[place + 1 :], ONE))
            value = turn if inner == "1" else f"{turn} / {bracketed(inner)}"
            value += f" % {bracketed(scope.text(lengths[place]))}" if place else ""
            value += f" + {bracketed(scope.text(span.start))}" if span.start != ZERO else ""
            if re.search(rf"\b{names[span.name]}\b", used):
                indices.append(f"int64_t {names[span.name]} = {value};")
        present = {"shire": self._program.cores, "minion": _MINIONS, "thread": 2 * _MINIONS}[who]
        if count < min(present, total.bounds(scope.ranges)[1]):
            guards = (*guards, f"{who} < {count}")
        lines = block(counting(turn, who, scope.text(total), count), indices + body)
        return block(f"if ({' && '.join(guards)})", lines) if guards else lines

    def _instruction(self, op: Op, scope: Scope, hart: _Hart) -> list[str]:
        program = self._program
        if (queue := program.fences.get(op)) and hart.runs(spec := queue.spec):
            return [call("et_wait", f"ET_{spec.name}".upper()) if spec.issuer else "et_fence();"]
        work = program.work.get(op) or program.cache_ops.get(op)
        if not (work and hart.runs(work.queue.spec) and work.target.window.size):
            return []
        if work.queue.spec.issuer and isinstance(work, Move | Product):
            return [hart.tensors.call(work, scope)]
        if isinstance(work, Move | Vector):
            return [self._step(work, scope)]
        if isinstance(work, AtOffset):
            return self._at_offset(work, scope)
        return self._cache_op(work, scope)

    def _at_offset(self, work: AtOffset, scope: Scope) -> list[str]:
        number = f"*(int32_t *)({scope.address(work.number)})"
        if work.number.buffer in self._routines.uncached[work.op]:
            number = f"ET_LOAD_THROUGH({number})"
        scope = replace(scope, names={**scope.names, work.offset: "offset"})
        upkeep, last = [self._cache_op(each, scope) for each in work.upkeep], work.offset.limits[1]
        copy = [*chain(*upkeep[:1], [self._step(work.plain, scope)], *upkeep[1:])]
        if work.writes:
            copy = block(f"if (0 <= offset && offset <= {last})", copy)
        else:
            number = f"ag_clamp({number}, 0, {last})"
        return block("", [f"int64_t offset = {number};", *copy])

    def _step(self, work: Move | Vector, scope: Scope) -> str:
        routine, checks = self._routines.of(work), self._source.checks
        if isinstance(work, Move):
            if routine is None:
                raise cannot_export(
                    work.op, "the registers move as blocks of 32-bit words; name one"
                )
            move = SumsStep(work, routine)
            return self.steps.call(move, [scope.address(move.far)], scope)
        uncached = self._routines.uncached[work.op]
        step = PackedStep(work, checks, routine) if routine else ScalarStep(work, checks, uncached)
        return self.steps.call(step, [scope.address(x) for x in work.operands], scope)

    def _cache_op(self, work: Work, scope: Scope) -> list[str]:
        first, length, axes = runs_under(work.target)
        inner, *outer = axes or [(1, 0)]
        spans = [Span.of(f"run {n}", 0, count) for n, (count, _) in enumerate(outer)]
        further = Index(first, {s.name: step for s, (_, step) in zip(spans, outer, strict=True)})
        address = scope.within(spans).address(work.target, further)
        level = "ET_TO_L3" if work.target.buffer.memory.is_global else "ET_TO_L2"
        return scope.loops(spans, [call(f"et_{work.op.name}", level, address, length, *inner)])
