"""Prints an op that no vector instruction can do, as a loop on the scalar unit."""

from __future__ import annotations

from math import prod

from augend.check.npu.instructions import Input, Operand, Vector, Work
from augend.export.pto.context import STATUS, Context, matrix_shape, matrix_strides, unsupported
from augend.export.pto.scalar import MAPS, Scalar, computed, shortened
from augend.export.pto.text import Text, Tile, pitch
from augend.ir import Index, Op, Shape
from augend.ir.scalar import identity
from augend.numerics.dtypes import DType, as_dtype, bf16, f16, i16, i32, tf32
from augend.numerics.elementary import ROUTINES
from augend.numerics.floats import FP8
from augend.targets.vector_ops import signature


def report(context: Context, work: Work, check: Op, has_failed: Scalar) -> None:
    """Each check has its own status word, so cores that fail together write the same value."""
    text, status = context.text, context.source.checks.index(check) + 1
    word = Tile.vector(context.scratch(work)[0], i32, 1, 1)
    with text.region(f"scf.if {has_failed.name}"):
        text.barrier()
        text.set(word, Index(), text.constant(status, "i32"))
        text.barrier()
        pointer = context.argument(STATUS, "i32", STATUS).plus(status - 1)
        text.op("tstore", text.view(pointer, (1, 1), 1), word)
        text.barrier()


class _Elements:
    """A window's elements, as i64 or f32 values."""

    def __init__(self, text: Text, operand: Operand, dtype: DType, shape: Shape) -> None:
        *outer, self.width = (1, *operand.buffer.type.shape)
        self.text, self.dtype, self.first = text, dtype, operand.window.strided()[0]
        self.strides, stored = matrix_strides(operand, shape), i16 if dtype is bf16 else dtype
        self.tile = Tile.vector(operand.buffer.start, stored, prod(outer), self.width)

    def _offset(self, row: Index, column: Index) -> Index:
        place = self.first + row * self.strides[0] + column * self.strides[1]
        return place // self.width * pitch(self.width, self.dtype) + place % self.width

    def read(self, *at: Index) -> Scalar:
        value = Scalar(self.text, self.text.get(self.tile, self._offset(*at)), self.tile.element)
        if self.dtype is bf16:
            return (value.to("extsi", "i64") << 16).from_bits()
        if self.dtype.is_float:
            return value.to("extf", "f32")
        return value.to("extsi" if self.dtype.min else "extui", "i64")

    def write(self, value: Scalar, *at: Index, truncate: bool = False) -> None:
        if self.dtype in (bf16, tf32) or truncate:
            value = shortened(value, self.dtype, truncate)
        value = value.bits() >> 16 if self.dtype is bf16 else value
        stored = value.to("truncf" if self.dtype is f16 else "trunci", self.tile.element)
        self.text.set(self.tile, self._offset(*at), stored.name)


def _number(text: Text, number: float | Index, dtype: DType) -> Scalar:
    return Scalar(text, *text.scalar(number, "f32" if dtype.is_float else "i64"))


def print_loop(context: Context, work: Vector) -> None:
    text, (function,), inputs, dtype = context.text, work.functions, work.inputs, work.output_dtype
    name, shape, attrs = signature(function)[0], work.target.window.shape, function.attrs
    if name in ("copy", "gather") and inputs[0].operand:
        dtype = as_dtype(f"i{dtype.bits}")
        inputs = inputs[0]._replace(dtype=dtype), *inputs[1:]
    is_known = name in (*MAPS, *ROUTINES, "copy") or function.name not in ("map", "primitive")
    if not is_known or {dtype, *(x.dtype for x in inputs)} & {*FP8}:
        what = f"{name} on {inputs[-1].dtype} in a scalar loop"
        raise unsupported(work.op, what, "use another type")

    def read(x: Input, shape: Shape, *at: Index) -> Scalar:
        if x.operand:
            return _Elements(text, x.operand, x.dtype, shape).read(*at)
        assert x.number is not None
        return _number(text, x.number, x.dtype)

    out, (rows, columns) = _Elements(text, work.target, dtype, shape), matrix_shape(work, shape)
    with text.on_scalar_unit("V"), text.repeat(rows) as row, text.repeat(columns) as column:
        if function.name == "fold":
            fn, terms = attrs.get("fn", "add"), function.operands[1].shape
            out.write(_number(text, identity(fn, dtype), dtype), row, column)
            with text.repeat(terms["columns" not in attrs]) as term:
                at = (term, column) if "columns" in attrs else (row, term)
                out.write(MAPS[fn](out.read(row, column), read(inputs[0], terms, *at)), row, column)
        elif name == "gather":
            table = function.operands[0].shape
            index = read(inputs[1], shape, row, column).as_index(table[0] - 1)
            out.write(read(inputs[0], table, Index(), index), row, column)
        elif name == "copy":
            out.write(read(inputs[0], shape, row, column), row, column)
        else:
            value, has_failed = computed(function, *(read(x, shape, row, column) for x in inputs))
            out.write(value, row, column, truncate="truncate" in attrs)
            if attrs.get("check"):
                report(context, work, function, has_failed())
