"""Keeps the elements that a `where` discards from failing their checks.

Both arms of a `where` are computed. So a step that may fail is given a harmless operand wherever
a mask, worked out backwards from the conditions, says that its result is not used.
"""

from __future__ import annotations

from math import prod
from typing import Any

from augend.ir import Attrs, Function, Op, Shape, Value, Values, Window
from augend.ir.expressions import tree
from augend.ir.ops import is_elementwise, may_fail
from augend.ir.rewrite import Rewriter
from augend.ir.sizes import most, size_of
from augend.ir.window import REPEAT, is_long
from augend.lang.arithmetic import cast, converted, maximum, minimum
from augend.lang.arranging import pad, spaced
from augend.lang.reductions import reduced
from augend.lang.trace import Trace, current
from augend.lang.values import Out, Tile
from augend.numerics.dtypes import boolean, u8


def is_arm(op: Op, place: int) -> bool:
    return place > 0 and op.attrs.get("fn") == "where"


def passes_on(op: Op, place: int) -> bool:
    """Whether each element of operand `place` affects only known elements of the result."""
    match op.name:
        case "view":
            return not op.window.shares_axes
        case "pad":
            return place == 0
        case "gather":
            return place == 1
        case "concat" | "reduce" | "softmax" | "layer_norm" | "rms_norm" | "gelu":
            return True
        case "quantize" | "dequantize":
            return True
    return is_elementwise(op)


def _leaves_out(op: Op) -> bool:
    return op.name == "view" and most(prod(op.window.base) - prod(op.window.distinct_shape)) > 0


def partly_used(function: Function) -> dict[Value, bool]:
    """The values that nothing uses in full, and for each whether it reaches an arm of a `where`."""
    ops = list(function.body.walk())
    if not any(is_arm(op, 1) for op in ops):
        return {}
    whole = {value for op in ops for block in op.blocks for value in block.yields}
    partly: dict[Value, bool] = {}
    for op in reversed(ops):
        is_partial = len(op.results) == 1 and op.result in partly and op.result not in whole
        for place, operand in enumerate(op.operands):
            if passes_on(op, place) and (is_partial or is_arm(op, place) or _leaves_out(op)):
                reaches = is_arm(op, place) or (is_partial and partly[op.result])
                partly[operand] = partly.get(operand, False) or reaches
            else:
                whole.add(operand)
    return {value: reaches for value, reaches in partly.items() if value not in whole}


def raise_known_faults(trace: Trace, function: Function) -> None:
    """What fails on every input is an error now, and not only when the program runs."""
    if trace.faults:
        partly = partly_used(function)
        for value in (value for op in function.body.walk() for value in op.results):
            if value in trace.faults and not partly.get(value):
                raise trace.faults[value]


def guard_discarded(function: Function) -> Function:
    """Masks each op that needs a run-time check and whose result may be discarded."""
    partly = partly_used(function)
    steps = [value.op for value, reaches in partly.items() if reaches and value.op]
    if not (steps := [op for op in steps if not op.blocks and may_fail(op)]):
        return function
    from augend.analysis.ranges import unproved_among

    # Later steps are guarded too: a harmless operand may be outside what they were proved for.
    guarded = {op.result for op in unproved_among(function, steps)}
    for op in function.body.walk():
        if not guarded.isdisjoint(op.operands) and op.result in partly:
            guarded.add(op.result)
    if not guarded:
        return function
    rewriter = _Guard(function, guarded)
    with Trace(rewriter.builder).active():
        return rewriter.run(keep_accumulators=True)


class _Guard(Rewriter):
    """Recomputes the `guarded` values for each op that uses them, with that op's own masks."""

    def __init__(self, function: Function, guarded: set[Value]) -> None:
        super().__init__(function)
        self.guarded = guarded

    def rewrite(self, op: Op) -> Values | None:
        if not self.guarded.isdisjoint(op.results):
            return None
        if self.guarded.isdisjoint(op.operands):
            return self.copy(op)
        found = tree(*op.operands, stop=lambda part: part.result not in self.guarded)
        parts = [part for part in found if not self.guarded.isdisjoint(part.results)]
        masks = self._masks(op, parts)
        for part in parts:
            self.builder.location = part.location
            operands = self.mapped(part.operands)
            if may_fail(part):
                # a - 0 always fits, but 0 - b may not, so a subtraction masks its second operand.
                place = int(part.attrs.get("fn") == "sub")
                operands[place] = self._harmless(part, operands[place], masks[part.result])
            self.new[part.result] = self.builder.repeat(part, operands).result
        self.builder.location = op.location
        return self.copy(op)

    def _harmless(self, op: Op, operand: Value, mask: Any) -> Value:
        """Replaces the operand, outside `mask`, with 0 or with the least value that is allowed."""
        instead = converted(op.attrs.get("low", 0), operand.dtype)
        return self.builder.emit("map", mask.read(), operand, instead, fn="where", wide=True)

    def _masks(self, root: Op, parts: list[Op]) -> dict[Value, Any]:
        """For each part, truth values that broadcast to its shape and say where it is used."""
        # A condition may itself come from a part. Wherever its unchecked value is wrong, it is
        # either discarded or raises.
        for part in parts:
            self.new[part.result] = _unchecked(part, self.mapped(part.operands))
        masks: dict[Value, Any] = {}
        for op in (root, *reversed(parts)):
            for place, operand in enumerate(op.operands):
                if operand not in self.guarded:
                    continue
                mask = masks.get(op.result)
                if is_arm(op, place):
                    condition = Tile(self.new[op.operands[0]])
                    chosen = condition if place == 1 else ~condition
                    mask = chosen if mask is None else mask & chosen
                mask = _operand_mask(op, place, _filled(True) if mask is None else mask)
                masks[operand] = masks[operand] | mask if operand in masks else mask
        return masks


def _unchecked(op: Op, operands: Values) -> Value:
    """The op in a form that gives some value in range, where it would have raised."""
    builder = current().builder
    if op.name == "require":
        within = minimum(maximum(Tile(operands[0]), op.attrs["low"]), op.attrs["high"])
        value: Value = cast(within, op.result.dtype).read()
        return value
    mode: Attrs = {"saturate": True} if op.name == "cast" else {"wrap": True}
    return builder.emit(op.name, *operands, **(op.attrs | mode if may_fail(op) else op.attrs))


def _filled(truth: bool) -> Tile:
    return Tile(current().builder.const(truth, boolean))


def _operand_mask(op: Op, place: int, mask: Any) -> Any:
    """Turns the mask of an op's result into the mask of its operand number `place`."""
    shape = op.operands[place].shape
    if 0 in (*shape, *op.result.shape):
        return _filled(False)
    if op.name == "view":
        return _through_window(mask, op.window).reshape(shape)
    if op.name == "pad":
        starts = [before for before, _ in op.attrs["widths"]]
    elif op.name == "concat":
        starts, axis = [0] * len(shape), op.attrs["axis"]
        starts[axis] = sum(part.shape[axis] for part in op.operands[:place])
    else:
        # All the elements along an op's `axes` count, if any of the results there does.
        axes = op.attrs.get("axes", ())
        return _unbroadcast(mask, tuple(1 if a in axes else n for a, n in enumerate(shape)))
    return mask.broadcast(op.result.shape).view(Window.block(op.result.shape, starts, shape))


def _unbroadcast(mask: Any, shape: Shape) -> Any:
    """An element is used if any of its copies is."""
    extents = ((1,) * mask.ndim + shape)[len(shape) :]
    if axes := tuple(
        axis for axis, n in enumerate(extents) if n == 1 and is_long(mask.shape[axis])
    ):
        mask = cast(reduced(cast(mask, u8), "max", axes, "max"), boolean)
    return mask[(0,) * (mask.ndim - len(shape))]


def _through_window(mask: Any, window: Window) -> Any:
    """The mask of a window's base. What the window leaves out is not used."""
    builder, distinct = current().builder, window._replace(shape=window.distinct_shape)
    mask = _unbroadcast(mask, distinct.shape).broadcast(distinct.shape)
    if inverse := distinct.inverse():
        return mask.view(inverse)
    if builder.level != "graph":
        buffer = builder.emit("alloc", dtype=boolean, shape=window.base)
        builder.store(buffer, _filled(False).read())
        builder.store(buffer, mask.read(), distinct)
        return Out(buffer)
    moving = {axis.source: n for n, axis in enumerate(window.axes) if axis != REPEAT}
    sources = range(len(window.base))
    axes = [window.axes[moving[s]] if s in moving else REPEAT for s in sources]
    order = sorted(range(mask.ndim), key=lambda n: window.axes[n].source)
    mask = mask.transpose(order).reshape(
        [mask.shape[moving[s]] if s in moving else 1 for s in sources]
    )
    mask = mask[tuple(slice(None, None, -1 if axis.step < 0 else 1) for axis in axes)]
    widths = []
    for source, axis in zip(sources, axes, strict=True):
        mask = spaced(mask, _filled(False), source, abs(axis.step))
        first = size_of(window.starts[source]) + window.reach(source)[0]
        widths.append((first, window.base[source] - first - mask.shape[source]))
    return pad(mask, widths, _filled(False))
