"""Finds `quantize` and `dequantize` where a graph spells them out, as JAX's programs do."""

from __future__ import annotations

from collections.abc import Set

import numpy as np

from augend.graph.folding import ConstantRewriter
from augend.graph.qdq import scaled_integers
from augend.ir import Function, Op, ScalarName, Value, Values
from augend.ir.expressions import constant_of, operands_of, producer
from augend.ir.ops import is_product, may_fail
from augend.numerics.dtypes import Array, DType, f32, i8, i32, u8


def _orders(value: Value, fn: ScalarName) -> list[tuple[Value, ...]]:
    """The operands of a commutative step both ways round, where the first has the whole shape."""
    operands = operands_of(value, fn)
    return [pair for pair in (operands, operands[::-1]) if pair and pair[0].shape == value.shape]


def _before_widening(value: Value) -> Value:
    """What a value was before casts that cannot fail, to i32 or f32."""
    while (op := value.made_by("cast")) and value.dtype in (i32, f32) and not may_fail(op):
        if not op.operands[0].dtype.is_integer or op.attrs.keys() & {"wrap", "saturate"}:
            break
        value = op.operands[0]
    return value


def _as_dequantize(value: Value) -> tuple[Value, Value, Value | None] | None:
    """The integers, scale and zero point of `(float(q) - z) * scale` or `float(q - z) * scale`."""
    for steps, scale in _orders(value, "mul") if value.dtype is f32 else ():
        inner = _before_widening(steps)
        # A difference in a narrower type may overflow, which must stay an error.
        codes, zero = (inner.dtype.bits >= 32 and operands_of(inner, "sub")) or (steps, None)
        codes = _before_widening(codes)
        is_bias = codes.dtype is i32 and zero is None and producer(codes).made_by("load")
        if codes.shape == value.shape and (codes.dtype in (i8, u8) or is_bias):
            return codes, scale, zero
    return None


def _before_truncation(value: Value) -> Value:
    """Formats convert toward zero, by `where(x < 0, -floor(-x), floor(x))`."""
    if arms := operands_of(value, "where"):
        test, up = operands_of(arms[0], "lt"), operands_of(arms[1], "neg")
        down = operands_of(arms[2], "floor")
        negated = up and operands_of(up[0], "floor")
        if test and negated and constant_of(test[1]) == 0:
            return test[0] if down == test[:1] == operands_of(negated[0], "neg") else value
    return value


def _fits(values: Array, dtype: DType) -> bool:
    return bool(np.all(values == np.clip(np.rint(values), dtype.min, dtype.max)))


class _Recognize(ConstantRewriter):
    def __init__(self, graph: Function, without_nan: Set[Value] = frozenset()) -> None:
        super().__init__(graph)
        self.without_nan = without_nan

    def rewrite(self, op: Op) -> Values:
        if op.name == "map" and (found := _as_dequantize(op.result)):
            codes, scale, zero = found
            if (zeros := self._zero_point(codes.dtype, zero)) is not None:
                operands = *self.mapped((codes, scale)), *zeros
                return [self.builder.emit("dequantize", *operands, dtype=f32)]
        is_narrowed = op.name == "cast" and op.result.dtype in (i8, u8)
        if is_narrowed and (quantized := self._as_quantize(op)):
            return [quantized]
        return self.copy(op)

    def _as_quantize(self, cast: Op) -> Value | None:
        """From a cast of `min(max(rint(x / scale) + zero, low), high)`."""
        value, dtype = _before_truncation(cast.operands[0]), cast.result.dtype
        builder, upper = self.builder, self._before_clamp(value, "min", dtype)
        lower = upper and self._before_clamp(upper[0], "max", dtype)
        if not (upper and lower and value.dtype is f32):
            return None
        for rounded, *zero in _orders(lower[0], "add") or [(lower[0],)]:
            steps = operands_of(rounded, "rint")
            quotient = steps and operands_of(steps[0], "div")
            if not quotient or quotient[0].shape != value.shape:
                continue
            if (zeros := self._zero_point(dtype, *zero)) is not None:
                # `quantize` makes 0 of a NaN. A cast raises, unless it saturates.
                gives_zero = cast.attrs.get("saturate") and lower[1] <= 0 <= upper[1]
                if not gives_zero and self._may_be_nan(*quotient):
                    return builder.repeat(cast, [self.new[value]]).result
                operands = *self.mapped(quotient), *zeros
                codes = builder.emit("quantize", *operands, dtype=dtype, saturate=True)
                if lower[1] > dtype.min:
                    codes = builder.emit("map", codes, builder.const(lower[1], dtype), fn="max")
                if upper[1] < dtype.max:
                    codes = builder.emit("map", codes, builder.const(upper[1], dtype), fn="min")
                return codes
        return None

    def _may_be_nan(self, x: Value, scale: Value) -> bool:
        known = self.folder.values(self.new[scale])
        is_sound = known is not None and np.all(np.isfinite(known) & (known != 0))
        return not (is_sound and x in self.without_nan)

    def _before_clamp(self, value: Value, fn: ScalarName, dtype: DType) -> tuple[Value, int] | None:
        """What a `min` or `max` limits, and the limit, if that is one value of `dtype`."""
        for x, limit in _orders(value, fn):
            known = self.folder.values(self.new[limit])
            if known is not None and _fits(known, dtype) and known.size and np.ptp(known) == 0:
                return x, int(known.flat[0])
        return None

    def _zero_point(self, dtype: DType, zero: Value | None = None) -> list[Value] | None:
        """The operand for it, if it has one. None if it is not known to be of type `dtype`."""
        if zero is None:
            return []
        known = self.folder.values(self.new[zero])
        given = _before_widening(producer(zero)).dtype
        fits = given is dtype if known is None else _fits(known, dtype)
        return [self.builder.cast(self.new[zero], dtype, saturate=True)] if fits else None


def recognize_quantization(graph: Function) -> Function:
    """Only if a product has such weights. Without one, the steps are as quick as the ops."""
    weights = (producer(op.operands[2]) for op in graph.body.ops if is_product(op))
    if not any(map(_as_dequantize, weights)):
        return graph
    # Only once each `dequantize` is found can it be told which values are safe to `quantize`.
    graph = _Recognize(graph).run()
    return _Recognize(graph, scaled_integers(graph)).run()
