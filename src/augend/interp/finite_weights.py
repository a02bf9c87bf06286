"""Finds the convolutions in which an infinite or NaN weight could meet padding."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from augend.interp import from_constants, meaning
from augend.ir import Function, Op, Value
from augend.ir.expressions import before_widening, producer, tree
from augend.ir.ops import is_product
from augend.numerics.dtypes import Array


def may_meet_padding(op: Op, graph: Function) -> bool:
    """Whether it is a convolution whose float weights are not known to be finite, and which has
    zeros that are not pixels: padding, a transposed convolution's gaps, or Winograd's tiles."""
    if op.name != "conv" or not op.result.dtype.is_float:
        return False
    adds_zeros = any(map(any, op.attrs["padding"])) or op.attrs.keys() & {"real", "winograd"}
    is_empty = 0 in (*op.operands[2].shape, *op.result.shape)
    return bool(adds_zeros) and not is_empty and not has_finite_weights(op, graph)


def has_finite_weights(op: Op, graph: Function) -> bool:
    """Whether a convolution's are known to be. The cache key says so for each float one."""
    elements = known_elements(producer(before_widening(producer(op.operands[2]))), graph)
    return elements is not None and bool(np.isfinite(elements).all())


def known_elements(value: Value, function: Function) -> Array | None:
    """The elements of a value that is computed from constants, or else None.

    A kernel's tile is another slice in each iteration, so it gives its whole source constant.
    """
    ops = tree(value)
    if function.level == "graph":
        return None if any(map(is_product, ops)) else from_constants(value, function)
    is_plain = all(op.name in ("const", "load", "view", "cast") for op in ops)
    return from_constants(value, function, _unsliced) if is_plain else None


def _unsliced(op: Op, indices: Mapping[str, int], values: Mapping[Value, Array]) -> Array | None:
    return values[op.operands[0]] if op.name in ("load", "view") else meaning(op, indices, values)
