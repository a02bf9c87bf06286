"""The passes behind `ag.Precision`: auto-cast narrows floats, and promotion widens sums' inputs.

Auto-cast rounds an f32 value with a marked cast and widens it again, so no declared type changes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from augend.ir import Builder, Function, Op, Value, Values
from augend.ir.expressions import before_widening, joined_parts, producer
from augend.ir.ops import is_product
from augend.ir.rewrite import Rewriter, replace_ops
from augend.ir.scalar import SCALARS
from augend.numerics.dtypes import DType, f32
from augend.numerics.floats import FP8, contains, is_narrow


def _is_auto(value: Value) -> bool:
    return value.op is not None and bool(value.op.attrs.get("auto"))


def _through_views(
    builder: Builder, value: Value, change: Callable[[Value], Value | None]
) -> Value | None:
    """Applies `change` beneath any views of `value`, and rebuilds them. None if it declines."""
    view = value.made_by("view")
    if view is None:
        return change(value)
    source = _through_views(builder, view.operands[0], change)
    return source and builder.view(source, view.window)


def _through_copies(
    builder: Builder, value: Value, widen: Callable[[Value], Value | None]
) -> Value | None:
    """Like `_through_views`, but also looks through ops that join tiles, such as `concat`."""

    def change(source: Value) -> Value | None:
        if source.op is None or not (parts := joined_parts(source)):
            return widen(source)
        wide = [_through_copies(builder, part, widen) for part in parts]
        if not any(wide):
            return None
        both = (builder.cast(new or old, f32) for new, old in zip(wide, parts, strict=True))
        return builder.emit(source.op.name, *both, **source.op.attrs)

    return _through_views(builder, value, change)


def _rounded(value: Value) -> Value | None:
    """If auto-cast rounded `value` and widened it again, returns the narrow value in between."""
    return value.op.operands[0] if value.op and _is_auto(value) and value.dtype is f32 else None


def _unrounded(value: Value) -> Value | None:
    """If auto-cast rounded `value`, returns the f32 value from before that."""
    narrow = _rounded(value)
    return narrow.op.operands[0] if narrow and narrow.op else None


def _widened_from(value: Value) -> DType | None:
    """The narrow type of an operand that is f32 only to match the other."""
    source = producer(value)
    dtype = before_widening(source).dtype
    return dtype if is_narrow(dtype) and not _is_auto(source) else None


class _AutoCast(Rewriter):
    def __init__(self, function: Function, everything: bool, dtype: DType) -> None:
        super().__init__(function)
        self.everything, self.dtype = everything, dtype

    def rewrite(self, op: Op) -> Values:
        builder = self.builder
        if op.name == "cast" and op.attrs.get("wide"):
            source = self.new[op.operands[0]]
            source = _through_copies(builder, source, _unrounded) or source
            return [builder.emit("cast", source, **op.attrs)]
        if op.attrs.get("wide") or "algorithm" in op.attrs:
            return self.copy(op)
        if op.name == "recurrence" and op.operands[2].dtype is f32:
            inputs, hidden, weights, *extras = self.mapped(op.operands)
            attrs = op.attrs | {"imprecise": self.dtype in FP8}
            return [builder.emit(op.name, inputs, hidden, self._narrow(weights), *extras, **attrs)]
        if op.name in ("block_matmul", "block_lookup"):  # Their scales are not f32 loads to round.
            first, *parts = self.mapped(op.operands)
            return [builder.emit(op.name, first, *(_unrounded(x) or x for x in parts), **op.attrs)]
        if op.name == "attention" and op.result.dtype is f32:
            return [self._attention(op)]
        multiplies = is_product(op) or op.name == "mma"
        if multiplies and op.operands[1].dtype is op.result.dtype is f32:
            total, *operands = self.mapped(op.operands)
            if self._stay_wide(*map(_widened_from, operands)):
                return [builder.emit(op.name, total, *map(self._as_f32, operands), **op.attrs)]
            attrs = op.attrs | {"imprecise": self.dtype in FP8}
            return [builder.emit(op.name, total, *map(self._narrow, operands), **attrs)]
        results = self.copy(op)
        if self.everything and op.name in ("load", "map") and op.result.dtype is f32:
            return [self._as_f32(results[0])]
        return results

    def _stay_wide(self, *own: DType | None) -> bool:
        """For a product whose operands may have been widened from these types."""
        return all(own) or any(dtype and not contains(self.dtype, dtype) for dtype in own)

    def _attention(self, op: Op) -> Value:
        """The weights take the type of the values. If that stays f32, `formats` rounds them."""
        q, k, v, *masks = self.mapped(op.operands)
        if q.dtype is f32:
            stay_wide = self._stay_wide(_widened_from(q), _widened_from(k))
            q, k = map(self._as_f32 if stay_wide else self._narrow, (q, k))
        if v.dtype is f32 and not self._stay_wide(None, _widened_from(v)):
            v = self._narrow(v)
        attrs = op.attrs | {"imprecise": self.dtype in FP8 and _is_auto(q) and _is_auto(v)}
        if v.dtype is f32:
            attrs["formats"] = (self.dtype,)
        return self.builder.emit(op.name, q, k, v, *masks, **attrs)

    def _as_f32(self, value: Value) -> Value:
        if _widened_from(value):
            return value
        return self.builder.emit("cast", self._narrow(value), dtype=f32, auto=True)

    def _narrow(self, value: Value) -> Value:
        builder = self.builder
        already = _through_views(builder, value, _rounded)
        return already or builder.emit("cast", value, dtype=self.dtype, auto=True)


def auto_cast(function: Function, everything: bool, dtype: DType) -> Function:
    """Narrows products' f32 operands and, with `everything`, f32 loads and elementwise results."""
    return _AutoCast(function, everything, dtype).run(keep_accumulators=True)


def is_rounded_map(op: Op | None) -> bool:
    """Whether an op computes in f32 and rounds to a narrow float."""
    return op is not None and op.name == "map" and is_narrow(op.result.dtype)


def unrounded_map(builder: Builder, op: Op, operands: Values) -> Value:
    assert not SCALARS[op.attrs["fn"]].compares
    wide = (builder.cast(value, f32) if value.dtype.is_float else value for value in operands)
    return builder.emit("map", *wide, **(op.attrs | {"wide": True}))


def _widened(builder: Builder, value: Value) -> Value | None:
    """Recomputes a narrow value in f32. Its other users still see the rounded one."""
    if value.op is None or not is_rounded_map(value.op):
        return _unrounded(value)
    builder.location, here = value.op.location, builder.location
    wide = unrounded_map(builder, value.op, value.op.operands)
    builder.location = here
    return wide


def promote_sums(function: Function) -> Function:
    def promoted(old: Rewriter, op: Op) -> Values:
        builder = old.builder
        wide = _through_copies(builder, old.new[op.operands[0]], partial(_widened, builder))
        if wide is None:
            return old.copy(op)
        return [builder.emit("cast", wide, **(op.attrs | {"promoted": True}))]

    return replace_ops(function, lambda op: "summed" in op.attrs, promoted, keep_accumulators=True)


def drop_marks(function: Function) -> Function:
    """Removes the casts that only marked an operand for auto-cast or for promotion."""
    return replace_ops(
        function,
        lambda op: op.name == "cast" and op.attrs.keys() & {"summed", "wide"},
        lambda old, op: [old.builder.cast(old.new[op.operands[0]], op.result.dtype)],
        keep_accumulators=True,
    )
