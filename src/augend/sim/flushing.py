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


def _if_tiny(product: Array, operands: Sequence[Array], dtype: DType) -> Array:
    """The unit rounds to all its bits before it flushes, so less rounds up to the least normal."""
    form = FORMATS[dtype]
    if not (abs(product) == form.least_normal).any():
        return product
    a, b, *added = (x.astype(np.float64) for x in operands)
    is_tiny = abs(sum(added, a * b)) < form.least_normal * (1 - 2.0 ** -(form.fraction_bits + 2))
    return np.where(is_tiny, product * np.zeros((), product.dtype), product)


def flushing(op: Op, at: Indices, operands: Sequence[Array]) -> Array:
    dtype = op.result.dtype
    normal = [_flushed(x, value.dtype) for x, value in zip(operands, op.operands, strict=True)]
    if op.name != "fold" or not dtype.is_float:
        result = _flushed(np.asarray(OPS[op.name].meaning(op, at, *normal)), dtype)
        is_product = op.attrs.get("fn", op.attrs.get("kind")) in ("mul", "mul_add")
        return _if_tiny(result, normal, dtype) if is_product and dtype.is_float else result
    step = SCALARS[op.attrs.get("fn", "add")].meaning
    along_rows = "columns" not in op.attrs
    return orders.folded(lambda a, b: _flushed(step(a, b), dtype), normal[0], normal[1], along_rows)
