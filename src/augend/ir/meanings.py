"""What each op computes, in NumPy. Integer results are exact; `narrow` gives them their type."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import numpy as np

from augend.ir.attributes import Attrs, ScalarName
from augend.ir.core import Op
from augend.ir.index import Index
from augend.ir.primitives import PRIMITIVES
from augend.ir.scalar import SCALARS, identity
from augend.ir.window import Window
from augend.numerics import exact, orders
from augend.numerics.dtypes import Array, DType
from augend.numerics.floats import computed_in, is_narrow, rounded

Indices = Mapping[str, int]
_SCAN_RUN = 256


class OutOfRange(Exception):
    """A value is not within the op's limits."""


def _as_float(values: Array, dtype: DType) -> Array:
    return rounded(values, dtype) if is_narrow(dtype) else values.astype(dtype.numpy)


def narrow(op: Op, values: Array, dtype: DType) -> Array:
    values = np.asarray(values)
    if not dtype.is_integer:
        return _as_float(values, dtype)
    if not op.attrs.get("wrap") and not exact.fits(values, dtype):
        raise OutOfRange
    return exact.wrap(values, dtype)


def _wide(values: Array, dtype: DType) -> Array:
    """Integers in a type that holds a product of two, and narrow floats as f32."""
    if is_narrow(dtype):
        return values.astype(np.float32)
    return exact.widen(values, 1 << (2 * dtype.bits - 3)) if dtype.is_integer else values


def _sum(a: Array, b: Array) -> Array:
    a, b = np.asarray(a), np.asarray(b)
    bound = exact.magnitude(a) + exact.magnitude(b)
    return np.asarray(exact.widen(a, bound) + exact.widen(b, bound))


def const(op: Op, at: Indices) -> Array:
    return np.full(op.result.shape, op.attrs["value"], op.result.dtype.numpy)


def index(op: Op, at: Indices) -> Array:
    return np.full(op.result.shape, op.index.evaluate(at), op.result.dtype.numpy)


def arange(op: Op, at: Indices) -> Array:
    return np.arange(op.result.shape[0], dtype=op.result.dtype.numpy)


def map_(op: Op, at: Indices, *operands: Array) -> Array:
    # One more axis keeps Python's integers in arrays: NumPy unwraps 0-d results.
    wide = [_wide(x[..., None], v.dtype) for x, v in zip(operands, op.operands, strict=True)]
    return narrow(op, SCALARS[op.attrs["fn"]].meaning(*wide)[..., 0], op.result.dtype)


def cast(op: Op, at: Indices, values: Array) -> Array:
    dtype, saturate = op.result.dtype, op.attrs.get("saturate")
    if limits := op.attrs.get("limits"):
        values = np.clip(values, limits[0], limits[1])
    if dtype.is_float:
        return rounded(values, dtype, bool(saturate), bool(op.attrs.get("truncate")))
    if not dtype.is_integer:
        return values.astype(dtype.numpy)
    if op.operands[0].dtype.is_float:
        whole = np.rint(values.astype(np.float64))
        if not saturate and not np.isfinite(whole).all():
            raise OutOfRange
        finite = np.clip(np.nan_to_num(whole), -(2.0**64), 2.0**64)
        if np.all(abs(finite) < 2.0**62):
            values = np.asarray(finite).astype(np.int64)
        else:
            values = np.array([int(x) for x in finite.flat], object).reshape(values.shape)
    values = exact.widen(values, exact.magnitude(values))
    return narrow(op, _clamp(values, dtype) if saturate else values, dtype)


def bitcast(op: Op, at: Indices, values: Array) -> Array:
    return np.array(values).view(op.result.dtype.numpy)


def _clamp(values: Array, dtype: DType) -> Array:
    return np.where(values < dtype.min, dtype.min, np.where(values > dtype.max, dtype.max, values))


def require(op: Op, at: Indices, values: Array) -> Array:
    if ((values < op.attrs["low"]) | (values > op.attrs["high"])).any():
        raise OutOfRange
    return values


def rescale(
    op: Op, at: Indices, values: Array, multiplier: Array, shift: Array, zero: Array
) -> Array:
    scaled = exact.scale(values, multiplier, shift, op.attrs["rounding"])
    return narrow(op, _clamp(_sum(scaled, zero), op.result.dtype), op.result.dtype)


def primitive(op: Op, at: Indices, *operands: Array) -> Array:
    dtype = op.result.dtype
    made = PRIMITIVES[op.attrs["kind"]].meaning(dtype, *(x[..., None] for x in operands))[..., 0]
    return made if op.attrs["kind"] in ("copy", "transpose", "bitcast") else narrow(op, made, dtype)


def guard(op: Op, at: Indices, *operands: Array) -> Array:
    if operands[0].any():
        raise OutOfRange
    return np.broadcast_arrays(*operands)[-1]


def window(op: Op, at: Indices, source: Array) -> Array:
    return op.window.of(source, at).copy()


def _add_products(dtype: DType, total: Array, a: Array, b: Array, *zeros: Array) -> Array:
    if dtype.is_float:
        a, b = (x.astype(computed_in(dtype).numpy) for x in (a, b))
        for k in range(a.shape[-1]):
            terms = a[..., k, None], b[..., k, None, :]
            total = _as_float(exact.fused_multiply_add(*terms, total.astype(a.dtype)), dtype)
        return total
    if zeros:
        negated = (-exact.widen(zero, exact.magnitude(zero)) for zero in zeros)
        a, b = map(_sum, (a, b), negated)
    return _sum(total, exact.integer_product(a, b))


def contract(op: Op, at: Indices, *operands: Array) -> Array:
    total = _add_products(op.result.dtype, *operands)
    return narrow(op, np.broadcast_to(total, op.result.shape), op.result.dtype)


def is_depthwise(op: Op) -> bool:
    """Such a convolution rounds each float product before it adds it."""
    return bool(op.attrs["groups"] > 1 and op.operands[2].shape[-1] == 1)


def real_pixels(op: Op) -> tuple[tuple[int, int, int], ...]:
    """For each axis of a convolution's image, the slice of pixels that are not inserted zeros."""
    return op.attrs.get("real") or tuple((0, n, 1) for n in op.operands[1].shape[1:-1])


def convolved(
    op: Op, init: Array, x: Array, w: Array, add: Callable[[Array, Array, Array], Array]
) -> Array:
    """Convolves one filter position at a time, with `add(total, a, b)` on batches of matrices."""
    groups, sizes = op.attrs["groups"], w.shape[1:-1]
    x = np.pad(x, ((0, 0), *op.attrs["padding"], (0, 0)))
    is_real = np.zeros((*op.operands[1].shape[:-1], 1), bool)
    is_real[:, *(slice(*real) for real in real_pixels(op))] = True
    is_real = np.pad(is_real, ((0, 0), *op.attrs["padding"], (0, 0)))
    skips = op.result.dtype.is_float and not np.isfinite(w).all()
    # The axes become: group, pixel, channel.
    pixels, width = prod(op.result.shape[:-1]), w.shape[0] // groups
    total = np.broadcast_to(init, w.shape[:1]).reshape(groups, 1, width)
    for tap in np.ndindex(sizes):
        moves = zip(
            tap, op.attrs["dilations"], op.attrs["strides"], op.result.shape[1:], strict=False
        )
        key: list[Any] = [slice(None), *(slice(t * d, t * d + n * s, s) for t, d, s, n in moves)]
        seen = x[tuple(key)]
        a = seen.reshape(pixels, groups, w.shape[-1]).transpose(1, 0, 2)
        added = add(total, a, w[:, *tap].reshape(groups, width, w.shape[-1]).transpose(0, 2, 1))
        total = np.where(is_real[tuple(key)].reshape(pixels, 1), added, total) if skips else added
    total = np.broadcast_to(total, (groups, pixels, width))
    return total.transpose(1, 0, 2).reshape(op.result.shape)


def conv(op: Op, at: Indices, init: Array, x: Array, w: Array, *zeros: Array) -> Array:
    dtype = op.result.dtype
    if zeros:
        spread = zeros[0], zeros[1].reshape(-1, *[1] * (w.ndim - 1))
        x, w = map(_sum, (x, w), (-exact.widen(zero, exact.magnitude(zero)) for zero in spread))

    def add(total: Array, a: Array, b: Array) -> Array:
        if dtype.is_float and is_depthwise(op):
            return np.asarray(total + a.astype(total.dtype) * b.astype(total.dtype))
        return _add_products(dtype, total, a, b)

    return narrow(op, convolved(op, init, x, w, add), dtype)


def pad(op: Op, at: Indices, values: Array, fill: Array) -> Array:
    result = np.full(op.result.shape, fill, values.dtype)
    starts = [before for before, _ in op.attrs["widths"]]
    Window.block(result.shape, starts, values.shape).of(result, at)[...] = values
    return result


def concat(op: Op, at: Indices, *parts: Array) -> Array:
    return np.asarray(np.concatenate(parts, op.attrs["axis"]))


def gather(op: Op, at: Indices, table: Array, indices: Array) -> Array:
    if table.ndim == 2:
        return np.take_along_axis(table, np.clip(indices, 0, table.shape[1] - 1), 1)
    return np.asarray(
        (table if table.size else np.zeros(1, table.dtype)).take(indices, mode="clip")
    )


def lookup(op: Op, at: Indices, table: Array, rows: Array) -> Array:
    return np.asarray(table.take(rows[:, 0], axis=0, mode="clip"))


def _at_offset(op: Op, at: Indices, table: Array, offset: Array) -> Array:
    first = min(max(int(offset.item()), 0), op.window.room(0))
    return op.window._replace(starts=(Index(first), *op.window.starts[1:])).of(table, at)


def dynamic_slice(op: Op, at: Indices, table: Array, offset: Array) -> Array:
    return _at_offset(op, at, table, offset).copy()


def dynamic_update(op: Op, at: Indices, table: Array, offset: Array, values: Array) -> Array:
    updated = table.copy()
    if 0 <= offset.item() <= op.window.room(0):
        _at_offset(op, at, updated, offset)[...] = values
    return updated


def _applied(fn: ScalarName, *operands: Any) -> Any:
    return SCALARS[fn].meaning(*operands)


def combined(attrs: Attrs, a: Any, b: Any, apply: Callable[..., Any] = _applied) -> Any:
    """One step of a scan or a scatter. A kernel passes its own way to `apply` a function."""
    if not attrs.get("logarithmic"):
        return apply(attrs["fn"], a, b)
    top = apply("max", a, b)
    small = apply("exp", apply("where", a == b, 0.0, apply("min", a, b) - top))
    total = small + 1.0
    # The quotient makes up for the bits that the sum has lost.
    return top + apply("where", total == 1.0, small, apply("log", total) * (small / (total - 1.0)))


def _step(op: Op, a: Array, b: Array) -> Array:
    if (dtype := op.result.dtype).is_float:
        return np.asarray(combined(op.attrs, a, b))
    return narrow(op, combined(op.attrs, _wide(a, dtype), _wide(b, dtype)), dtype)


def scan_run(op: Op) -> int | None:
    """A float sum starts afresh from +0 after so many terms, as one down a column does, and the
    total so far is added to each result. That keeps a long one accurate."""
    is_float_sum = op.attrs["fn"] == "add" and op.result.dtype.is_float
    return _SCAN_RUN if is_float_sum else None


def scan(op: Op, at: Indices, x: Array) -> Array:
    y, count, run = x.copy(), x.shape[1] if x.size else 0, scan_run(op)
    for n in range(count):
        if n % (run or count):
            y[:, n] = _step(op, y[:, n - 1], x[:, n])
        elif run:
            y[:, n] += 0
    if run:
        for n in range(run, count, run):
            y[:, n : n + run] = _step(op, y[:, n - 1, None], y[:, n : n + run])
    return y


def scatter(op: Op, at: Indices, matrix: Array, places: Array, updates: Array) -> Array:
    y = matrix.copy()
    for place, row in zip(places.tolist(), updates, strict=True):
        if 0 <= place < len(y):
            y[place] = _step(op, y[place], row) if "fn" in op.attrs else row
    return y


def _order(keys: Array, descending: bool) -> Array:
    if not descending:
        return np.argsort(keys, stable=True)
    return np.asarray(keys.shape[-1] - 1 - np.argsort(keys[..., ::-1], stable=True)[..., ::-1])


def argsort(op: Op, at: Indices, keys: Array) -> Array:
    return _order(keys, "descending" in op.attrs)[:, : op.result.shape[1]].astype(np.int32)


def overlaps(a: Any, b: Any, most: Any, apply: Callable[..., Any] = _applied) -> Any:
    """Whether boxes share more than `most` of their union. Each has its low corner first."""
    height, width = (apply("min", a[n + 2], b[n + 2]) - apply("max", a[n], b[n]) for n in (0, 1))
    first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    both = height * width
    return (height > 0) & (width > 0) & (both / (first + second - both) > most)


def suppress(
    op: Op, at: Indices, corners: Array, scores: Array, candidates: Array, limit: Array, most: Array
) -> Array:
    chosen, y = [], np.zeros(op.result.shape, np.int32)
    for row, (image, kind) in enumerate(np.ndindex(candidates.shape)):
        kept, boxes = list[int](), corners[image]
        for box in _order(scores[image, kind], True)[: max(candidates[image, kind], 0)]:
            if len(kept) < limit and not overlaps(boxes[box, :, None], boxes[kept].T, most).any():
                kept.append(box)
        chosen += [row * len(boxes) + box for box in kept]
    y[-1] = count = min(len(chosen), len(y) - 1)
    y[:count] = chosen[:count]
    return y


def alloc(op: Op, at: Indices) -> Array:
    """Fresh memory holds poison, so that a read before any write shows in the result."""
    dtype = op.result.dtype
    return np.full(op.result.shape, np.nan if dtype.is_float else dtype.max // 3, dtype.numpy)


def store(op: Op, at: Indices, buffer: Array, values: Array) -> None:
    target, dtype = op.window.of(buffer, at), op.operands[0].dtype
    if op.attrs.get("atomic"):
        values = narrow(op, _wide(target, dtype) + _wide(values, dtype), dtype)
    if (bound := op.attrs.get("binds")) and not bound.low.evaluate(
        at
    ) <= values <= bound.high.evaluate(at):
        raise OutOfRange
    target[...] = values


def copy(op: Op, at: Indices, values: Array) -> Array:
    return values


def acc(op: Op, at: Indices, init: Array) -> Array:
    return np.broadcast_to(init, op.result.shape)


def mma(op: Op, at: Indices, total: Array, a: Array, b: Array, *zeros: Array) -> Array:
    for place in np.ndindex(a.shape[:-2]):
        total = _add_products(op.result.dtype, total, a[place], b[place], *zeros)
    return total


def _folded(fn: ScalarName, total: Array, terms: Array, along_rows: bool) -> Array:
    if fn != "add" or terms.dtype.kind == "f":
        return orders.folded(SCALARS[fn].meaning, total, terms, along_rows)
    wide = exact.widen(terms, exact.magnitude(terms) * terms.size)
    return _sum(total, wide.sum(axis=-1 if along_rows else -2, keepdims=True))


def fold(op: Op, at: Indices, total: Array, rows: Array) -> Array:
    return _folded(op.attrs.get("fn", "add"), total, rows, not op.attrs.get("columns"))


def reduce(op: Op, at: Indices, values: Array) -> Array:
    """A graph's sum follows `orders.steps`, as the library's kernels do. A tile's is one fold."""
    fn, dtype, axes = op.attrs["fn"], op.result.dtype, op.attrs["axes"]
    start = np.array(identity(fn, dtype), dtype.numpy)
    if values.size == 0:
        return np.full(op.result.shape, start)
    if op.attrs.get("at_once"):
        along_rows = axes == (1,)
        matrix = values if along_rows else values.reshape(-1, prod(op.result.shape))
        return narrow(op, _folded(fn, start, matrix, along_rows).reshape(op.result.shape), dtype)
    if values.shape == op.result.shape and fn == "add":
        return narrow(op, values + start, dtype)
    for step in orders.steps(values.shape, axes):
        runs = np.split(
            values.reshape(step.shape), range(step.run, step.shape[step.axis], step.run), step.axis
        )
        values = np.concatenate(
            [_folded(fn, start, run, step.is_along_rows) for run in runs], step.axis
        )
    return narrow(op, values.reshape(op.result.shape), dtype)


def drain(op: Op, at: Indices, total: Array) -> Array:
    return narrow(op, total, op.result.dtype)
