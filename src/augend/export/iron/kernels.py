"""Prints the cores' products and elementwise work as C++."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

from augend.check.npu.instructions import Operand, Product, Vector
from augend.export.c_syntax import Scope, file, index_text
from augend.export.iron.halves import CoreHalf
from augend.export.scalar_c import stored_type
from augend.export.vector_c import VectorFunction, VectorFunctions
from augend.ir import ZERO, Index, Shape, Type, Window
from augend.numerics.dtypes import bf16
from augend.targets.layout import block_of, padded_shape, size_in


@dataclass
class Kernels(CoreHalf):
    functions: VectorFunctions = field(default_factory=VectorFunctions)

    def text(self) -> str:
        entry = self.entry(["set_modes();"])
        return file(
            [f"// The cores' share of {self.source.name}. design.py has the moves that feed them."],
            ['#include "core.h"', '#include "events.h"'],
            *self.functions.definitions(),
            entry,
        )

    def work(self, work: Product | Vector, scope: Scope) -> list[str]:
        if isinstance(work, Product):
            return [self._product(work, scope)]
        if not work.target.window.size:
            return []
        pointers = [self.pointer(buffer, "char", ZERO, scope) for buffer, _ in work.operands]
        return [self.functions.call(_InStrips(work, self.source.checks), pointers, scope)]

    def _product(self, work: Product, scope: Scope) -> str:
        unit = work.instruction
        sums = "accfloat" if unit.acc.is_float else f"acc{32 if unit.a.bits == 8 else 64}"
        matrices = ", ".join(self._matrix(x, scope) for x in (work.target, work.left, work.right))
        (m, k), n = work.left.window.shape, work.right.window.shape[1]
        adds = str(work.start is not None).lower()
        return f"product<{unit.rows}, {unit.depth}, {sums}>({matrices}, {m}, {k}, {n}, {adds});"

    def _matrix(self, operand: Operand, scope: Scope) -> str:
        buffer, window = operand
        dtype = buffer.type.dtype
        pitch = size_in(buffer.memory, Type(buffer.type.kind, dtype, window.shape))
        offset = window.strided()[0] // window.size * pitch
        type = "bfloat16" if dtype is bf16 else stored_type(dtype)
        return self.pointer(buffer, type, offset, scope)


class _InStrips(VectorFunction):
    """Its pointers are to whole buffers, since a core keeps matrices in strips of columns."""

    def offset(self, operand: Operand, at: Sequence[Index]) -> str:
        buffer, window = operand
        places = [x if x.is_constant else Index.of(self.parameter(x)) for x in window.starts]
        for axis, place in zip(reversed(window.axes), reversed(at), strict=False):
            if axis.step:
                places[axis.source] += place * axis.step
        tile, shape = block_of(buffer.memory, buffer.type), buffer.type.shape
        if tile is None:
            return index_text(_flat(places, window.base))
        if window.base == shape:
            matrix, (row, column) = _flat(places[:-2], shape[:-2]), places[-2:]
        else:
            flat = _flat(places, window.base)
            matrix = flat // prod(shape[-2:]) if len(shape) > 2 else ZERO
            row, column = flat // shape[-1] % shape[-2], flat % shape[-1]
        rows, columns = padded_shape(buffer.memory, buffer.type)[-2:]
        within = f"in_strips<{rows}, {tile[1]}>({index_text(row)}, {index_text(column)})"
        return index_text(matrix * (rows * columns) + Index.of(within))


def _flat(places: Sequence[Index], shape: Shape) -> Index:
    return Window.block(shape, places, ()).strided()[0]
