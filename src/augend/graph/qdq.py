"""Runs what lies between `dequantize` and `quantize` on the integers, where that is possible.

Each `dequantize` is moved down past the ops that only pick elements. A product of two becomes an
exact integer sum, itself dequantised, and a `quantize` of that becomes one multiplication.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from augend.graph.folding import ConstantRewriter
from augend.graph.groups import undoing
from augend.ir import Attrs, Function, Op, ScalarName, Value, Values, Window
from augend.ir.attributes import only
from augend.ir.expressions import constant_of, fingerprint, users_of
from augend.ir.ops import terms_of
from augend.ir.sizes import least, most
from augend.ir.window import is_long
from augend.numerics.dtypes import f32, i8, i16, i32, i64, u8, u16

_LARGEST_TERM = 255 * 255
_SAFE_SCALES = np.float32(1e-30), np.float32(1e30)
"""Between these, an integer of 16 bits survives being multiplied and divided in f32."""


class _Quantized(NamedTuple):
    """`(codes - zero) * scale`. A parameter has no axes, or as many as the codes."""

    codes: Value
    scale: Value
    zero: Value | None = None
    is_sum: bool = False
    """The codes come from an integer product that this pass has made."""

    @property
    def parameters(self) -> list[Value]:
        return [self.scale, self.zero] if self.zero else [self.scale]

    @property
    def is_per_tensor(self) -> bool:
        return not any(parameter.shape for parameter in self.parameters)

    def can_be_summed(self, axes: Sequence[int]) -> bool:
        """Whether it has 8-bit integers, and a scale that can be taken out of such a sum."""
        varies = any(is_long(p.shape[axis]) for p in self.parameters if p.shape for axis in axes)
        return self.codes.dtype.is_integer and self.codes.dtype.bits == 8 and not varies


class _Propagate(ConstantRewriter):
    def __init__(self, graph: Function) -> None:
        super().__init__(graph)
        self.users = users_of(graph)
        self.quantized: dict[Value, _Quantized] = {}
        """By the original graph's values."""

    def rewrite(self, op: Op) -> Values:
        in_doubles = op.name in ("quantize", "dequantize") and op.operands[1].dtype is not f32
        if in_doubles or any(0 in value.shape for value in (*op.operands, *op.results)):
            return self.copy(op)
        if op.name == "quantize":
            return [self._quantize(op)]
        if (x := self._as_quantized(op)) is None:
            return self.copy(op)
        self.quantized[op.result] = x
        return [self.builder.emit("dequantize", x.codes, *x.parameters, dtype=op.result.dtype)]

    def _as_quantized(self, op: Op) -> _Quantized | None:
        """An op's result as integers with a scale, if it can be computed so."""
        name = op.attrs["fn"] if op.name == "map" else op.name
        given = [self.quantized.get(operand) for operand in op.operands]
        match [name, *given]:
            case "dequantize", *_:
                return self._dequantize(op, given[0])
            case "view", _Quantized() as x if not op.window.may_overlap:
                return self._view(op, x)
            case ("max", _Quantized() as x, None) | ("max", None, _Quantized() as x):
                return self._relu(op, x)
            case "pad", _Quantized(is_per_tensor=True) as x, None:
                pads_zeros = self._is_all(self.new[op.operands[1]], 0) and self._keeps_order(x)
                return self._on_codes(op, x, self._zero(x)) if pads_zeros else None
            case "pool", _Quantized(is_per_tensor=True) as x if op.attrs["fn"] == "max":
                return self._on_codes(op, x) if self._keeps_order(x) and _sees_image(op) else None
            case "gather", _Quantized(is_per_tensor=True) as x, _:
                return self._on_codes(op, x, self.new[op.operands[1]])
            case "concat", _Quantized(is_per_tensor=True) as x, *_:
                alike = [other.codes for other in given if other and self._are_alike(x, other)]
                return self._on_codes(op, x, *alike[1:]) if len(alike) == len(given) else None
            case "contract" | "conv", None, _Quantized() as a, _Quantized() as b:
                return self._product(op, a, b)
            case "add", _Quantized(), _Quantized():
                return self._with_bias(op, *op.operands) or self._with_bias(op, *op.operands[::-1])
        return None

    def _dequantize(self, op: Op, inner: _Quantized | None) -> _Quantized:
        """Scaling what had a scale of 1, as QLinearConv's sums have, just replaces that scale."""
        x = self._with_parameters(self.new[op.operands[0]], op)
        if inner and x.codes.dtype is f32 and not x.zero and self._is_all(inner.scale, 1):
            return inner._replace(scale=x.scale)
        return x

    def _with_parameters(self, codes: Value, op: Op) -> _Quantized:
        """The scale and zero point of a `quantize` or `dequantize`, each in its least shape."""
        scale, *zeros = (
            self._compact(given, Window.whole(given.shape).broadcast(codes.shape))
            for given in self.mapped(op.operands[1:])
        )
        zero = zeros[0] if zeros and not self._is_all(zeros[0], 0) else None
        return _Quantized(codes, scale, zero)

    def _quantize(self, op: Op) -> Value:
        """Sums are multiplied once, and a `dequantize` with the same parameters is undone."""
        builder, x = self.builder, self.quantized.get(op.operands[0])
        y = self._with_parameters(self.new[op.operands[0]], op)
        if x and x.is_sum:
            factor = self._float("div", x.scale, y.scale)
            steps = self._float("mul", builder.cast(x.codes, f32), factor)
            y = y._replace(codes=steps, scale=builder.const(1, f32))
        elif x and x.codes.dtype is op.result.dtype and x.codes.dtype in (i8, u8, i16, u16):
            (least, most), scale = _SAFE_SCALES, self.folder.values(y.scale)
            is_exact = scale is not None and np.all((least < scale) & (scale < most))
            is_same = self._are_alike(x, y._replace(codes=x.codes))
            if is_exact and is_same and y.codes.dtype is f32:
                return x.codes
        return builder.emit("quantize", y.codes, *y.parameters, **op.attrs)

    def _view(self, op: Op, x: _Quantized) -> _Quantized | None:
        shape, parameters = x.codes.shape, []
        for parameter in x.parameters:
            window = Window.whole(parameter.shape).broadcast(shape).select(op.window)
            if window is None and _flattens_rows(op) and parameter.shape[-1] == 1:
                # A value for each row is repeated for each matrix of the stack.
                parameter = self.builder.spread(parameter, (*shape[:-1], 1))
                window = Window.whole(parameter.shape).reshape((op.result.shape[0], 1))
            if window is None:
                return None
            parameters.append(self._compact(parameter, window))
        zero = x.zero and parameters[1]
        return _Quantized(self._viewed(x.codes, op.window), parameters[0], zero, x.is_sum)

    def _relu(self, op: Op, x: _Quantized) -> _Quantized | None:
        (limit,) = (self.new[value] for value in op.operands if value not in self.quantized)
        if x.codes.shape == op.result.shape and self._is_all(limit, 0) and self._keeps_order(x):
            return self._on_codes(op, x, self._zero(x))
        return None

    def _on_codes(self, op: Op, x: _Quantized, *others: Value) -> _Quantized:
        return x._replace(codes=self.builder.emit(op.name, x.codes, *others, **op.attrs))

    def _product(self, op: Op, a: _Quantized, b: _Quantized) -> _Quantized | None:
        builder, axes = self.builder, range(len(b.codes.shape))
        summed = (axes, axes[1:]) if op.name == "conv" else ([-1], [-2])
        is_plain = op.result.dtype is f32 and constant_of(op.operands[0]) == 0
        if "algorithm" in op.attrs or not is_plain:
            return None
        if not (a.can_be_summed(summed[0]) and b.can_be_summed(summed[1])):
            return None
        scale, zero = b.scale, self._zero(b)
        if op.name == "conv":
            scale, zero = self._as_vector(scale), self._as_vector(zero)
        zeros = (self._zero(a), zero) if a.zero or b.zero else ()
        attrs: Attrs = only(op.attrs, "name", "strides", "padding", "dilations", "groups")
        attrs["dtype"] = i32 if _room_for_bias(op) >= 0 else i64
        start = builder.const(0, attrs["dtype"])
        sums = builder.emit(op.name, start, a.codes, b.codes, *zeros, **attrs)
        scale = self._float("mul", a.scale, scale)
        scale = self._compact(scale, Window.whole(scale.shape).broadcast(sums.shape))
        return _Quantized(sums, scale, is_sum=True)

    def _with_bias(self, op: Op, value: Value, offset: Value) -> _Quantized | None:
        """An i32 bias in the units of a product's sums becomes their initial value."""
        builder, x, bias = self.builder, self.quantized[value], self.quantized[offset]
        is_bias = bias.codes.dtype is i32 and not bias.zero and not bias.is_sum
        if not (x.is_sum and is_bias and value.shape == op.result.shape):
            return None
        own, wanted = self.folder.values(bias.scale), self.folder.values(x.scale)
        if own is None or wanted is None or not np.all(own == wanted):
            return None
        # Back through the views of the product, to where the bias is arranged like its result.
        window, views = Window.whole(offset.shape).broadcast(value.shape), list[Op]()
        while len(self.users[value]) == 1 and (view := value.made_by("view")):
            inverse = undoing(view)
            if (undone := inverse and window.select(inverse)) is None:
                return None
            value, window, views = view.operands[0], undone, [view, *views]
        product = self.quantized[value].codes.made_by("contract", "conv")
        if not (product and value.made_by(product.name) and len(self.users[value]) == 1):
            return None
        start = self._compact(bias.codes, window)
        if prod(start.shape[:-1]) == 1:
            start = self._as_vector(start)
        elif product.name == "conv":
            return None
        builder.location = product.location
        sums = self._started_from(product, start)
        for view in views:
            sums = builder.view(sums, view.window)
        return x._replace(codes=sums)

    def _started_from(self, product: Op, bias: Value) -> Value:
        """Quantisers give a dead channel a bias near i32's limit. Its excess is added in f32."""
        builder, room, known = self.builder, _room_for_bias(product), self.folder.values(bias)
        start = bias
        if room >= 0 and (known is None or max(-int(known.min()), int(known.max())) > room):
            raised = builder.emit("map", bias, builder.const(-room, i32), fn="max")
            start = builder.emit("map", raised, builder.const(room, i32), fn="min")
        initial = builder.cast(start, product.result.dtype)
        sums = builder.emit(product.name, initial, *product.operands[1:], **product.attrs)
        if start is bias:
            return sums
        excess = builder.emit("map", bias, start, fn="sub")
        return self._float("add", builder.cast(sums, f32), builder.cast(excess, f32))

    def _viewed(self, value: Value, window: Window) -> Value:
        """A view, merged into the views and the load that it is taken of."""
        while (op := value.made_by("view", "load")) and (merged := op.window.select(window)):
            value, window = op.operands[0], merged
        is_stored = value.type.kind == "buffer"
        return (self.builder.load if is_stored else self.builder.view)(value, window)

    def _compact(self, value: Value, window: Window) -> Value:
        """A window without its repeats, and without axes if it is known to have one value."""
        if not value.shape and value.made_by("const"):
            return value
        known = self.folder.values(value)
        if known is not None and np.all(known == known.flat[0]):
            return self.builder.const(known.flat[0].item(), value.dtype)
        value = self._viewed(value, window)
        op = value.made_by("view", "load")
        shape = op.window.distinct_shape if op else value.shape
        corner = Window.block(value.shape, [0] * len(shape), shape if is_long(prod(shape)) else ())
        return self._viewed(value, corner)

    def _as_vector(self, value: Value) -> Value:
        size = prod(value.shape)
        return self._viewed(value, Window.whole((size,))) if value.shape else value

    def _float(self, fn: ScalarName, a: Value, b: Value) -> Value:
        return self.builder.emit("map", a, b, fn=fn, wide=True)

    def _zero(self, x: _Quantized) -> Value:
        return x.zero or self.builder.const(0, x.codes.dtype)

    def _is_all(self, value: Value, number: int) -> bool:
        known = self.folder.values(value)
        return known is not None and bool(np.all(known == number))

    def _keeps_order(self, x: _Quantized) -> bool:
        """Whether a larger integer is known to stand for a larger value."""
        scale = self.folder.values(x.scale)
        return scale is not None and bool(np.all((scale > 0) & (scale < np.inf)))

    def _are_alike(self, x: _Quantized, y: _Quantized) -> bool:
        """Whether both are known to have the same type, scale and zero point."""

        def are_equal(a: Value, b: Value) -> bool:
            left, right = self.folder.values(a), self.folder.values(b)
            if left is None or right is None:
                return bool(a.op and b.op and fingerprint([a.op]) == fingerprint([b.op]))
            return a.dtype is b.dtype and np.array_equal(left, right)

        is_same_kind = x.codes.dtype is y.codes.dtype and bool(x.zero) == bool(y.zero)
        return is_same_kind and all(map(are_equal, x.parameters, y.parameters))


def _room_for_bias(product: Op) -> int:
    """The largest bias with which a sum of 8-bit products still fits i32, whatever they are."""
    return i32.max - most(terms_of(product)) * _LARGEST_TERM


def _flattens_rows(view: Op) -> bool:
    """Whether it joins all axes but the last, as a matmul does with a stack of matrices."""
    source, shape = view.operands[0].shape, view.result.shape
    return shape[1:] == source[-1:] and view.window == Window.whole(source).reshape(shape)


def _sees_image(pool: Op) -> bool:
    """False if a window may hold nothing but padding, whose -inf no integer stands for."""
    steps = pool.attrs["sizes"], pool.attrs["dilations"], pool.attrs["padding"]
    axes = zip(pool.operands[0].shape, *steps, strict=True)
    return all(
        pad == (0, 0) or (max(map(most, pad)) <= (size - 1) * gap and gap <= least(n))
        for n, size, gap, pad in axes
    )


def scaled_integers(graph: Function) -> set[Value]:
    """The values that this pass computes as integers times a finite scale, which hold no NaN."""
    (propagation := _Propagate(graph)).run()
    found = set()
    for value, x in propagation.quantized.items():
        is_whole, scale = x.is_sum or x.codes.dtype.is_integer, propagation.folder.values(x.scale)
        if is_whole and scale is not None and np.isfinite(scale).all():
            found.add(value)
    return found


def propagate_quantization(graph: Function) -> Function:
    is_quantized = any(op.name in ("quantize", "dequantize") for op in graph.body.ops)
    return _Propagate(graph).run() if is_quantized else graph
