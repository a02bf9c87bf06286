"""The product that turns each tile of block-scaled weights into floats, and multiplies those."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

from augend.backends.npu.block_scaled.activations import as_floats
from augend.backends.npu.block_scaled.weights import Epilogue, FieldKernel, Weights, held
from augend.ir.block_rules import WIDENED
from augend.kernels.interface import Call, Result
from augend.lang import kernels as ag
from augend.lang.sums import unfilled
from augend.lang.trace import current
from augend.lang.values import Symbolic, Tensor
from augend.numerics.dtypes import DType, bf16, f32, u8
from augend.numerics.integers import ceil_div
from augend.targets.vector_ops import listing

_BF16_IN_F32 = 3


def _factors(w: Weights, tile: Any, terms: slice, run: int, width: int) -> dict[str, Any]:
    """In f32, with a row for each `run` of terms."""
    place = tile, terms, run, width
    found = {"scales": w.factors("scales", *place)}
    if "minima" in w.parts:
        found["minima"] = w.factors("minima", *place)
    if "zeros" in w.parts:
        found["zeros"] = ag.cast(w.part("zeros", *place), f32)
    return {name: held(rows) for name, rows in found.items()}


def _takes_pieces(w: Weights) -> bool:
    """Where only bf16 has a multiplier, if that holds each code less its zero point. A minimum
    could cancel the product, which must then be exact."""
    is_whole = "zeros" not in w.parts or w.parts["zeros"].dtype is u8
    is_exact = "minima" not in w.parts or w.parts["scales"].dtype is not f32
    return ("mul to f32", bf16) in listing(w.target.fabric) and is_whole and is_exact


def _in_bf16(scales: Any) -> list[Any]:
    """Pieces whose sum is exactly each scale."""
    pieces = [held(ag.cast(scales, bf16))]
    while len(pieces) < _BF16_IN_F32:
        scales = scales - ag.cast(pieces[-1], f32)
        pieces.append(held(ag.cast(scales, bf16)))
    return pieces


def _widened(w: Weights, values: Any, factors: dict[str, Any], dtype: DType) -> Any:
    steps = ag.cast(values, f32) + float(w.offset) if w.offset else ag.cast(values, f32)
    if "zeros" in factors:
        steps = steps - factors["zeros"]
    if "pieces" in factors:
        steps = ag.cast(ag.cast(steps, bf16), f32)
        weights = reduce(add, (steps * ag.cast(x, f32) for x in reversed(factors["pieces"])))
    else:
        weights = steps * factors["scales"]
    return ag.cast(weights - factors["minima"] if "minima" in factors else weights, dtype)


def _add_runs(acc: Any, x: Any, w: Weights, columns: Any, first: Any) -> Any:
    """Each group has one scale, so one tile of scales serves the same row of all the groups."""
    count, (tile, width) = ceil_div(x.shape[1], w.group), columns
    factors = _factors(w, tile, slice(first, first + count * w.group), w.group, width)
    if _takes_pieces(w):
        factors["pieces"] = _in_bf16(factors["scales"])
    words = w.codes[tile, first // w.group : first // w.group + count, :, :, :width]
    words = held(words) if w.target.fabric.has_one_processor else words
    words = [words[:, n].transpose(1, 0, 2) for n in range(w.fields.words)]
    weights = unfilled((count, w.fields.in_group, w.rows, width), x.dtype)
    for field in range(w.fields.in_group):
        widened = _widened(w, w.values(words, field), factors, x.dtype)
        weights[:, field].transpose(1, 0, 2)[...] = widened
    return ag.mma(acc, x, weights.reshape(count * w.group, width)[: x.shape[1]])


def _add_fields(
    acc: Any, x: Any, w: Weights, columns: Any, first: Any, picks: Sequence[Any]
) -> Any:
    """Rows in partitions cannot share a row of scales, so the matrix unit copies it to them."""
    run, (tile, width) = w.group // picks[0].shape[1], columns
    factors = _factors(w, tile, slice(first, first + w.group), run, width)
    words = w.words(tile, first // w.group, width)
    for field in range(ceil_div(x.shape[1], w.rows)):
        left = x[:, field * w.rows : (field + 1) * w.rows]
        count = left.shape[1]
        spread = {
            name: ag.drain(ag.mma(ag.acc((count, width), f32), picks[field][:count], rows))
            for name, rows in factors.items()
        }
        values = w.values([each[:count] for each in words], field)
        acc = ag.mma(acc, left, _widened(w, values, spread, x.dtype))
    return acc


def _held_picks(w: Weights) -> list[Any]:
    return (
        [held(w.parts["picks"][n]) for n in range(w.fields.in_group)] if "picks" in w.parts else []
    )


@ag.kernel
def widened(
    x: ag.Tensor,
    w: Weights,
    y: ag.Out,
    sizes: tuple[int, int],
    epilogue: Epilogue,
) -> None:
    (m, n), (rows, step) = y.shape, sizes
    for j, i in ag.parallel(ag.tiles(n, w.columns), ag.tiles(m, rows)):
        columns, picks = (j.start // w.columns, y[i, j].shape[1]), _held_picks(w)
        acc = ag.acc(y[i, j].shape, f32)
        for p in ag.tiles(x.shape[1], step):
            if picks:
                acc = _add_fields(acc, x[i, p], w, columns, p.start, picks)
            else:
                acc = _add_runs(acc, x[i, p], w, columns, p.start)
        y[i, j] = epilogue(ag.drain(acc), (i, j))


class Widened(FieldKernel):
    name = WIDENED

    def lower(self, call: Call, arrays: Sequence[Symbolic], result: Result) -> None:
        attrs, x, w = self.op.attrs, arrays[0], Weights(self.op, arrays, self.target)
        (dtype,) = attrs.get("formats", (f32,))
        if attrs.get("rounds"):
            x = as_floats(call, self.target, x, w.block, dtype)[:, : attrs["shape"][0]]
        elif dtype is not f32 or not isinstance(x, Tensor):
            x = held(ag.cast(x, dtype))
        current().product_attrs["unpacks"] = True
        call(widened, x, w, result.y, attrs["sizes"], result.epilogue)
