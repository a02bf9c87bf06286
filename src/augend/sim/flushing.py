"""Vector instructions that count subnormal operands and results as zero."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from augend.ir import Op
from augend.ir.meanings import Indices
from augend.ir.ops import OPS
from augend.ir.scalar import SCALARS
from augend.numerics import orders
from augend.numerics.dtypes import Array, DType
from augend.numerics.floats import FORMATS


def _flushed(values: Array, dtype: DType) -> Array:
    if not dtype.is_float:
        return values
    is_tiny = abs(values) < FORMATS[dtype].least_normal
    return np.where(is_tiny, values * np.zeros((), values.dtype), values)


def flushing(op: Op, at: Indices, operands: Sequence[Array]) -> Array:
    dtype = op.result.dtype
    normal = [_flushed(x, value.dtype) for x, value in zip(operands, op.operands, strict=True)]
    if op.name != "fold" or not dtype.is_float:
        return _flushed(np.asarray(OPS[op.name].meaning(op, at, *normal)), dtype)
    step = SCALARS[op.attrs.get("fn", "add")].meaning
    along_rows = "columns" not in op.attrs
    return orders.folded(lambda a, b: _flushed(step(a, b), dtype), normal[0], normal[1], along_rows)
