"""The product that sums each block in integers, and then scales those sums.

A few rows of activations would leave most rows of a matrix unit idle. So each block of a step gets
a row of its own, with zeros at the other blocks' terms, and one product gives all their sums.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from augend.backends.npu.block_scaled.activations import as_diagonals
from augend.backends.npu.block_scaled.weights import Epilogue, FieldKernel, Weights, held
from augend.ir.block_rules import BLOCK_SUMS
from augend.kernels.basic import helper
from augend.kernels.interface import Call, Result
from augend.lang import kernels as ag
from augend.lang.sums import unfilled
from augend.lang.trace import current
from augend.lang.values import Symbolic
from augend.numerics.dtypes import bf16, f32, i8, i32


class _Activations(NamedTuple):
    """`totals` has the sum of each block's values."""

    values: Any
    scales: Any
    totals: Any

    def of_rows(self, rows: slice, is_one: bool) -> _Activations:
        """By step. The accumulator has either one row's blocks, or one block of several rows."""
        return _Activations(
            *(each[rows.start] if is_one else each[rows, :, 0].transpose(1, 0, 2) for each in self)
        )


def _add_group(acc: Any, values: Any, w: Weights, tile: Any, group: Any, width: int) -> Any:
    words = w.words(tile, group, width)
    if w.fields.in_group > 1 and not w.target.fabric.reaches(w.target.memory_for("right")):
        # Each operand that passes between two units needs a buffer and events of its own.
        codes = unfilled((w.fields.in_group, w.rows, width), i8)
        for field in range(w.fields.in_group):
            codes[field] = ag.cast(w.values(words, field), i8)
        return ag.mma(acc, values, codes.reshape(w.group, width))
    for field in range(w.fields.in_group):
        codes = w.values(words, field)
        if values.dtype.is_float and w.offset:
            codes = ag.cast(codes, f32) + float(w.offset)
        left = values[:, field * w.rows : (field + 1) * w.rows]
        codes = ag.cast(codes, values.dtype)
        # A plain cast of a constant would be made at compile time, and leave it wide.
        acc = ag.mma(acc, left, held(codes) if values.dtype.is_float else codes)
    return acc


def _scaled(sums: Any, totals: Any, w: Weights, tile: Any, first: Any, terms: int) -> Any:
    """Takes the zero points and the minima out of the sums, and applies the weights' scales."""
    place = tile, slice(first, first + terms), w.block, sums.shape[1]
    zeros = w.part("zeros", *place) if "zeros" in w.parts else None
    if w.offset and sums.dtype is i32:
        sums = sums + totals * w.offset
    if zeros is not None and zeros.dtype.is_integer:
        sums = sums - ag.cast(zeros, sums.dtype) * ag.cast(totals, sums.dtype)
    sums = ag.cast(sums, f32)
    if zeros is not None and zeros.dtype.is_float:
        sums = sums - zeros * ag.cast(totals, f32)
    sums = sums * w.factors("scales", *place)
    if "minima" in w.parts:
        sums = sums - w.factors("minima", *place) * ag.cast(totals, f32)
    return sums


@helper
def _sums_of_step(values: Any, w: Weights, tile: Any, step: Any, width: int) -> Any:
    rows, terms = values.shape
    acc = ag.acc((rows, width), f32 if values.dtype.is_float else i32)
    for g in ag.tiles(terms, w.group):
        acc = _add_group(acc, values[:, g], w, tile, (step * terms + g.start) // w.group, width)
    return ag.drain(acc)


@helper
def _scaled_in_steps(x: _Activations, w: Weights, tile: Any, width: int) -> Any:
    """Gives a row for each row of the accumulator."""
    steps, rows, terms = x.values.shape
    total = ag.full((rows, width), 0, f32)
    if w.target.fabric.dmas and terms > w.block and "subscales" in w.parts:
        # A channel can repeat only a few moves without new commands.
        totals = held(x.totals) if "minima" in w.parts else x.totals
        x, w = _Activations(x.values, held(x.scales), totals), w.with_spans_held(tile)
    for p in range(steps):
        sums = _sums_of_step(x.values[p], w, tile, p, width)
        total = total + _scaled(sums, x.totals[p], w, tile, p * terms, terms) * x.scales[p]
    return total


@helper
def _scaled_by_products(x: _Activations, w: Weights, tile: Any, width: int) -> Any:
    """Only the matrix unit is quick to add rows that lie in partitions."""
    steps, _, terms = x.values.shape
    total = ag.acc((1, width), f32)
    for p in range(steps):
        sums = _sums_of_step(x.values[p], w, tile, p, width)
        scaled = _scaled(sums, x.totals[p], w, tile, p * terms, terms)
        total = ag.mma(total, x.scales[p].T, scaled)
    return ag.drain(total)


@ag.kernel
def block_sums(
    x: _Activations, w: Weights, y: ag.Out, rows: int, scaled: Any, epilogue: Epilogue
) -> None:
    m, n = y.shape
    for j, i in ag.parallel(ag.tiles(n, w.columns), ag.tiles(m, rows)):
        total = scaled(x.of_rows(i, rows == 1), w, j.start // w.columns, y[i, j].shape[1])
        if rows == 1 and len(total) > 1:
            total = held(ag.sum(total, axis=0, keepdims=True))
        y[i, j] = epilogue(total, (i, j))


class BlockSums(FieldKernel):
    name = BLOCK_SUMS

    def lower(self, call: Call, arrays: Sequence[Symbolic], result: Result) -> None:
        w, (rows, step) = Weights(self.op, arrays, self.target), self.op.attrs["sizes"]
        dtype = i8 if self.target.multiplies_integers else bf16
        summed = bool(w.parts.keys() & {"zeros", "minima"} or (w.offset and dtype is i8))
        x = as_diagonals(call, self.target, arrays[0], w.block, step // w.block, dtype, summed)
        current().layer = f"{self.op.attrs['name']}.blocks"
        current().product_attrs["unpacks"] = True
        is_partitioned = self.target.memory_for("vectors").partitions
        scaled = _scaled_by_products if is_partitioned else _scaled_in_steps
        call(block_sums, _Activations(*x), w, result.y, rows, scaled, result.epilogue)
