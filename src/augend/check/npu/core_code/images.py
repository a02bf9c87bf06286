"""Cuts a program's stages into images, each of which fits a core's program memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from operator import eq
from typing import NamedTuple, Protocol

from augend.check.errors import too_large
from augend.check.npu.core_code.loops import likeness
from augend.check.npu.core_code.products import clearings
from augend.check.npu.core_code.sizes import (
    FUNCTION,
    INSTRUCTION,
    JUMP,
    LOOP,
    Function,
    Parts,
    function_of,
    index_parts,
)
from augend.check.npu.instructions import Product, Vector
from augend.check.npu.program import Program
from augend.check.npu.resources import regions_of
from augend.check.npu.vector_loops.accesses import first_element
from augend.ir import Index, Op
from augend.ir.expressions import tree
from augend.ir.grid import trip_counts

_START_UP = 1024
"""The compiler's start-up code, the entry, and the functions of `events.h`."""
_CALL = JUMP + INSTRUCTION
_LOCK = 2 * INSTRUCTION


class Stage(Protocol):
    """Top-level ops between two barriers. `locks` has those of each event that the cores run."""

    @property
    def ops(self) -> Sequence[Op]: ...
    @property
    def columns(self) -> int: ...
    @property
    def cores(self) -> int: ...
    @property
    def locks(self) -> Mapping[Op, tuple[int, ...]]: ...


class Image(NamedTuple):
    """The code that every core holds while a slice of the stages runs."""

    stages: slice
    nbytes: int


def images(program: Program, stages: Sequence[Stage]) -> tuple[Image, ...]:
    """Each takes as many stages as fit. A stage that is too large by itself gets one alone."""
    sizer, room = _Sizer(program), program.target.fabric.program_bytes
    found, held = [Image(slice(0, 0), _START_UP)], Parts()
    for number, stage in enumerate(stages):
        parts = sizer.parts(stage) if stage.cores else {}
        added = sum(n for key, n in parts.items() if key not in held) + _CALL * bool(parts)
        if room and held and parts and found[-1].nbytes + added > room:
            found.append(Image(slice(number, number), _START_UP))
            held, added = Parts(), sum(parts.values()) + _CALL
        held |= parts
        found[-1] = Image(slice(found[-1].stages.start, number + 1), found[-1].nbytes + added)
    return tuple(found)


def check_fits(program: Program, stages: Sequence[Stage], nbytes: int) -> None:
    """Refuses an image that is too large, which then has just one stage with code."""
    room = program.target.fabric.program_bytes
    if room and nbytes > room:
        works = (work for stage in stages for work in program.work_in(*stage.ops))
        own = (work for work in works if isinstance(work, Product | Vector))
        largest = max(own, key=lambda work: sum(function_of(work, program.target).parts.values()))
        raise too_large(
            largest.op,
            f"this step and those that run with it take about {nbytes} bytes of code, but a core "
            f"of {program.target.name} holds {room}; export it as several programs",
        )


class _Sizer:
    def __init__(self, program: Program) -> None:
        self.program, self.regions = program, regions_of(program)
        self.functions: dict[Op, Function] = {}
        known: dict[Hashable, Function] = {}
        for op, work in program.work.items():
            if isinstance(work, Product | Vector) and work.target.window.size:
                has_check = any("check" in x.attrs for x in tree(op.operands[1]))
                key = likeness(work) if isinstance(work, Vector) and not has_check else op
                known[key] = self.functions[op] = known.get(key) or function_of(
                    work, program.target
                )
        groups = defaultdict(list)
        for function in known.values():
            groups[function.structure].append(function.numbers)
        self.passed = {
            structure: len({each for each in zip(*numbers, strict=True) if len(set(each)) > 1})
            for structure, numbers in groups.items()
        }
        """How many numbers each function takes as parameters."""

    def parts(self, stage: Stage) -> Parts:
        """Its own function, which equal stages share, and those that it calls."""
        self.stage, self.needed, self.nbytes = stage, Parts(), FUNCTION + _CALL + 2 * INSTRUCTION
        text = stage.columns, stage.cores, *self._statements(stage.ops, {})
        return {text: self.nbytes, **self.needed}

    def _index(self, index: Index, names: dict[str, Index]) -> Index:
        """Counts its code, and names loop indices by their depth."""
        nbytes, parts = index_parts(index)
        self.nbytes += nbytes
        self.needed |= parts
        return index.substitute(names)

    def _statements(self, ops: Sequence[Op], names: dict[str, Index]) -> Iterator[Hashable]:
        for op in ops:
            if op.blocks:
                yield from self._control(op, names)
            elif op in self.functions:
                yield self._call(op, names)
            elif op.name == "barrier":
                self.nbytes += _CALL
                yield op.name
            elif locks := self.stage.locks.get(op):
                self.nbytes += _LOCK * len(locks)
                yield op.name, locks, op.attrs.get("to") or op.attrs["source"]

    def _control(self, op: Op, names: dict[str, Index]) -> Iterator[Hashable]:
        inner = names | {x.name: Index.of(f"i{n}") for n, x in enumerate(op.spans, len(names))}
        bodies = tuple(tuple(self._statements(block.ops, inner)) for block in op.blocks)
        if not any(bodies):
            return
        limits = [index for span in op.spans for index in (span.start, span.stop)]
        limits += [op.attrs["condition"]] if op.name == "if" else []
        self.nbytes += LOOP * len(op.spans) + JUMP * sum(map(bool, bodies)) * (op.name == "if")
        if "cores" in op.attrs:  # Each core works out its own iterations, which may be just one.
            counts, cores = trip_counts(op), op.attrs["cores"]
            widths = op.attrs["grid"].widths(len(counts), cores) if "grid" in op.attrs else [cores]
            self.nbytes -= LOOP * sum(map(eq, counts, widths)) * (len(widths) == len(counts))
            limits += [Index.of("number") % cores] * len(op.spans)
        own = tuple(self._index(index, names) for index in limits)
        yield op.name, op.attrs.get("grid"), own, bodies

    def _call(self, op: Op, names: dict[str, Index]) -> Hashable:
        work, function = self.program.work[op], self.functions[op]
        self.needed |= function.parts
        self.nbytes += JUMP + INSTRUCTION * self.passed[function.structure]
        operands = work.operands
        if isinstance(work, Product):
            operands = work.target, work.left, work.right
            self.nbytes += 4 * INSTRUCTION + (JUMP + 8 * INSTRUCTION) * len(clearings(work))
        places = []
        for operand in operands:
            buffer = operand.buffer
            offset = first_element(operand) * buffer.type.dtype.itemsize
            places.append(self._index(buffer.start + offset + self.regions[buffer].start, names))
            self.nbytes += INSTRUCTION
        shapes = tuple(operand.window.shape for operand in work.operands)
        adds = isinstance(work, Product) and work.start is not None
        return function.structure, function.numbers, shapes, adds, *places
