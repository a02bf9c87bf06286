"""Prints the cores' products and elementwise work as C++."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from augend.check.npu.buffers import Buffer
from augend.check.npu.core_code.loops import is_scalar, vector_code
from augend.check.npu.core_code.products import (
    Sums,
    clearings,
    has_last_row,
    in_flight,
    matrix_sums,
    sizes,
)
from augend.check.npu.core_code.transposes import transpose_of
from augend.check.npu.instructions import Operand, Product, Vector
from augend.check.npu.program import Program
from augend.check.npu.vector_loops.accesses import first_element, stored_place
from augend.export.c_syntax import Scope, call, index_text
from augend.export.iron.loops import SharedLoops, VectorLoops, lane_type
from augend.export.iron.places import Places
from augend.export.source import Source
from augend.export.vector_c import VectorFunction, VectorFunctions
from augend.ir import ZERO, Index


class Kernels:
    """The calls that do the cores' work, and the functions that those need."""

    def __init__(self, source: Source, program: Program, places: Places) -> None:
        self.source, self.target, self.places = source, program.target, places
        vectors = (work for work in program.work.values() if isinstance(work, Vector))
        loops = (x for x in vectors if x.target.window.size and not is_scalar(x))
        codes = (
            vector_code(x) for x in loops if not (matrix_sums(x, self.target) or transpose_of(x))
        )
        self._loops = SharedLoops(VectorLoops(code, source.checks) for code in codes)
        self._scalar_loops = VectorFunctions()

    def definitions(self) -> Iterator[list[str]]:
        yield from self._loops.definitions()
        yield from self._scalar_loops.definitions()

    def calls(self, work: Product | Vector, scope: Scope) -> list[str]:
        """They may use `core` and `status`."""
        if isinstance(work, Product):
            return self._product(work, scope)
        if not work.target.window.size:
            return []
        if is_scalar(work):
            pointers = [self._pointer(buffer, "char", ZERO, scope) for buffer, _ in work.operands]
            return [
                self._scalar_loops.call(_ScalarLoops(work, self.source.checks), pointers, scope)
            ]
        if sums := matrix_sums(work, self.target):
            return [self._sums(work, sums, scope)]
        if matrix := transpose_of(work):
            bits = f"int{8 * matrix.itemsize}_t"
            ends = (self._first(operand, scope, bits) for operand in (work.target, matrix.source))
            return [call("ag::transpose", *ends, matrix.rows, matrix.columns, *matrix.steps)]
        name, loops, numbers = self._loops.calls[work.op]
        pointers = [self._first(operand, scope) for operand in work.operands]
        indices = (scope.text(index) for _, index in loops.indices)
        return [call(name, *pointers, *indices, *["&status"] * loops.can_fail, *numbers)]

    def _product(self, work: Product, scope: Scope) -> list[str]:
        unit, lines = work.instruction, []
        for side, first, count, step, kept in clearings(work):
            start = self._first((work.left, work.right)[side], scope, "int8_t", first)
            lines.append(call("ag::keep_bytes", start, count, step, hex(kept)))
        sums = "accfloat" if unit.acc.is_float else f"acc{32 if unit.a.bits == 8 else 64}"
        form = ", ".join(map(str, (unit.rows, unit.depth, *in_flight(work), sums)))
        matrices = (self._first(x, scope) for x in (work.target, work.left, work.right))
        adds = str(work.start is not None).lower()
        name = "odd_product" if has_last_row(unit, *sizes(work)) else "product"
        return [*lines, call(f"ag::{name}<{form}>", *matrices, *sizes(work), adds)]

    def _sums(self, work: Vector, sums: Sums, scope: Scope) -> str:
        pointers = (self._first(operand, scope) for operand in (work.target, sums.matrix))
        return call(f"ag::add_sums<{str(sums.of_rows).lower()}>", *pointers, sums.count, sums.terms)

    def _first(self, operand: Operand, scope: Scope, type: str = "", skipped: int = 0) -> str:
        dtype = operand.buffer.type.dtype
        offset = first_element(operand) * dtype.itemsize + skipped
        return self._pointer(operand.buffer, type or lane_type(dtype), offset, scope)

    def _pointer(self, buffer: Buffer, type: str, offset: Index, scope: Scope) -> str:
        return f"core.at<{type}>({scope.text(self.places[buffer].byte + offset)})"


class _ScalarLoops(VectorFunction):
    """Its pointers are to whole buffers, since a core keeps matrices in strips of columns."""

    @property
    def kind(self) -> str:
        return "scalar_loop"

    def offset(self, operand: Operand, at: Sequence[Index]) -> str:
        buffer, window = operand
        starts = (x if x.is_constant else Index.of(self.parameter(x)) for x in window.starts)
        return index_text(stored_place(Operand(buffer, window._replace(starts=tuple(starts))), at))

    def store(self, element: str, value: str) -> str:
        return f"{element} = {value}, AG_SCALAR_STEP();"
