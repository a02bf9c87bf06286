"""Runs a program on one input, and measures each sum's range, and its error against a wider sum."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from augend.errors import AccumulatorOverflowError, AugendError, InputError
from augend.interp import block_sums, interpret, meaning, recurrence
from augend.interp.shadows import Shadows, Wide, widened
from augend.ir import Op, Type, Value, meanings
from augend.ir.attributes import MEANS, sum_kind
from augend.ir.expressions import before_widening, users_of
from augend.ir.ops import OPS, is_routine
from augend.ir.partial_sums import Flow, destination, is_sum
from augend.ir.scalar import SCALARS
from augend.ir.sizes import evaluated, larger
from augend.ir.substitution import op_at
from augend.numerics.dtypes import Array, DType, f32, f64, i64
from augend.numerics.floats import rounded

OnTarget = Callable[[Op, Sequence[Array]], Array | None]
"""A float sum's result with the target's own roundings, or None if those are the reference's."""

Span = tuple[float, float]


@dataclass
class Measured:
    """`error` is relative to the sum of the terms' magnitudes. Only finite sums are in `range`.

    `output_range` has what is rounded to the output's type, after any bias, division or root.
    """

    range: Span | None = None
    error: float = 0
    finite: bool = True
    output_range: Span | None = None

    def include(self, values: Array) -> None:
        self.range = _spanning(self.range, values)


def _spanning(span: Span | None, values: Array) -> Span | None:
    if values.dtype.kind == "f":
        values = values[np.isfinite(values.astype(np.float64))]
    if not values.size:
        return span
    kind = float if values.dtype.kind == "f" else int
    low, high = kind(values.min()), kind(values.max())
    return (min(span[0], low), max(span[1], high)) if span else (low, high)


class _Open(NamedTuple):
    """An accumulator that is not yet drained, found by the identity of its array."""

    array: Array
    name: str
    wide: Wide | None


def measure(
    flow: Flow,
    arguments: Sequence[Array],
    outputs: Mapping[str, DType],
    totals: Mapping[Op, Sequence[str]],
    on_target: OnTarget,
) -> tuple[dict[str, Measured], AugendError | None]:
    """Measures the sums, by name, up to the first failure, which is returned too. `outputs` has the
    types that float sums are rounded to, and `totals` the ops that give a split sum's running
    total."""
    meter = _Meter(flow, outputs, totals, on_target)
    try:
        interpret(flow.function, *arguments, evaluate=meter.evaluate)
    except (AccumulatorOverflowError, InputError) as failure:
        return dict(meter.found), failure
    return dict(meter.found), None


def _roundings(
    total: Value, dtype: DType, users: Mapping[Value, Sequence[Op]], through: tuple[str, ...]
) -> set[Op]:
    """The first casts to `dtype` that a sum reaches through these ops."""
    seen, pending = set[Op](), [total]
    while pending:
        for op in users[pending.pop()]:
            if op not in seen and op.name in through:
                seen.add(op)
                pending += [op.result] * (op.result.dtype is not dtype)
    return {op for op in seen if op.name == "cast" and op.result.dtype is dtype}


class _Meter:
    def __init__(
        self,
        flow: Flow,
        outputs: Mapping[str, DType],
        totals: Mapping[Op, Sequence[str]],
        on_target: OnTarget,
    ) -> None:
        self.found: dict[str, Measured] = defaultdict(Measured)
        self.outputs, self.totals, self.on_target = outputs, totals, on_target
        self.completes = {op: own for op, own in flow.sums.items() if op.result.dtype.is_float}
        self.split = {name for names in totals.values() for name in names}
        self.shadows = Shadows(flow, bool(totals))
        self.users = users_of(flow.function)
        self.rounds: dict[Op, set[str]] = defaultdict(set)
        """The casts that round sums to their outputs' types, as far as the run has come."""
        self.high_halves: dict[str, Array] = {}
        self.open: dict[int, _Open] = {}
        self.at: Mapping[str, int] = {}
        self.values: Mapping[Value, Array] = {}

    def evaluate(
        self, op: Op, at: Mapping[str, int], values: Mapping[Value, Array]
    ) -> Array | None:
        self.at, self.values = at, values
        if op.name in ("acc", "mma", "fold", "drain"):
            return self._chain(op)
        if op.name == "block_matmul":
            return self._block_product(op)
        if is_routine(op) and "name" in op.attrs:
            return self._routine(op)
        if is_sum(op) and op.result.dtype.is_integer:
            return self._exact(op)
        if op in self.totals and destination(op).dtype.is_integer:
            self._add_exactly(op)
        if op.name == "store" and self.shadows.follows(op):
            stored = self.shadows.store(op, at, values)
            meaning(op, at, values)
            self._compare_total(op, op.window.of(values[op.operands[0]], at), stored)
            return None
        result = self._computed(op) if is_sum(op) else meaning(op, at, values)
        if result is None or op.name == "alloc":
            return result
        for name in self.rounds.get(op, ()):
            self._note_output(name, values[op.operands[0]], result)
        if total := self.completes.get(op):
            return self._finished(op, total, total.attrs["name"], result, self._reference(total))
        if self.shadows.follows(op):
            return self._shadowed(op, result, self.shadows.result(op, at, values))
        return result

    def _routine(self, op: Op) -> Array:
        operands, fixed = [self.values[value] for value in op.operands], op_at(op, self.at)
        if op.name == "recurrence":
            if op.operands[2].dtype.is_float:
                operands[2] = self._unrounded(op.operands[2], False).astype(op.result.dtype.numpy)
            return recurrence(fixed, operands, self._within_step)
        terms = [widened(x, op.result.dtype) if x.dtype.kind == "f" else x for x in operands]
        sizes = [abs(x) if x.dtype.kind == "f" else x for x in terms]
        wide = (np.asarray(OPS[op.name].meaning(fixed, {}, *xs)) for xs in (terms, sizes))
        return self._finished(op, op, op.attrs["name"], self._plain(op), Wide(*wide))

    def _block_product(self, op: Op) -> Array:
        name, (x, *parts) = op.attrs["name"], (self.values[value] for value in op.operands)
        wide, extremes = block_sums.reference(op, x, self._unrounded(op.operands[0], False), parts)
        for suffix, sums in extremes.items():
            self.found[f"{name}.{suffix}"].include(sums)
        return self._finished(op, op, name, self._computed(op), wide)

    def _within_step(
        self, op: Op, at: Mapping[str, int], values: Mapping[Value, Array]
    ) -> Array | None:
        if op.name != "contract":
            return meaning(op, at, values)
        self.at, self.values = at, values
        if op.result.dtype.is_integer:
            return self._exact(op)
        # Only a matrix unit has an order of its own, and a program for each step would be slow.
        result = self._plain(op)
        a, b = (widened(self._factor(op, value), op.result.dtype) for value in op.operands[1:3])
        wide = Wide(a @ b, abs(a) @ abs(b))
        self._compare(op.attrs["name"], widened(result, op.result.dtype), wide)
        return result

    def _finished(self, op: Op, total: Op, name: str, result: Array, wide: Wide) -> Array:
        """Measures the float sum, or piece of a split sum, whose result `op` has given."""
        output, count = self.outputs.get(name), evaluated(_count(total), self.at)
        as_output = widened(result, op.result.dtype)
        if output is not None and name not in self.split:
            steps = ("view", "cast", "map") if output.is_float else ()
            for cast in _roundings(op.result, output, self.users, steps):
                self.rounds[cast].add(name)
            is_direct = bool(_roundings(op.result, output, self.users, ("view", "cast")))
            as_output = _rounded(as_output / count, output, is_direct) * count
        self._compare(name, as_output, wide)
        return self._shadowed(op, result, wide) if self.shadows.follows(op) else result

    def _shadowed(self, op: Op, result: Array, wide: Wide) -> Array:
        result = np.asarray(result).view()
        self.shadows.keep(result, Wide(*(np.broadcast_to(x, result.shape) for x in wide)))
        self._compare_total(op, result, wide)
        return result

    def _compare_total(self, op: Op, result: Array, wide: Wide) -> None:
        dtype = destination(op).dtype
        for name in self.totals.get(op, ()):
            self._compare(name, widened(result, dtype), wide)
            if self.outputs.get(name) is dtype:
                self._note_output(name, np.broadcast_to(wide.total, result.shape), result)

    def _note_output(self, name: str, exact: Array, result: Array) -> None:
        entry, exact, result = self.found[name], widened(exact, f32), widened(result, f32)
        values = np.where(np.isfinite(result), result, exact)
        entry.output_range = _spanning(entry.output_range, values)

    def _add_exactly(self, op: Op) -> None:
        a, b = (self.values[value] for value in op.operands)
        a = op.window.of(a, self.at) if op.name == "store" else a
        add = SCALARS[op.attrs.get("fn", "add")].meaning
        self._include(op, add(*(np.array(x, object, ndmin=1) for x in (a, b))))

    def _include(self, op: Op, sums: Array, *own: str) -> None:
        for name in {*own, *self.totals.get(op, ())}:
            self.found[name].include(sums)

    def _computed(self, op: Op) -> Array:
        operands = [self.values[value] for value in op.operands]
        result = self.on_target(op, operands) if op.result.dtype.is_float else None
        return self._plain(op) if result is None else result

    def _exact(self, op: Op) -> Array:
        """Computes an integer sum in 64 bits first, so that one that overflows is measured too."""
        total = self._computed(replace(op, results=(Value(Type("tile", i64, op.result.shape)),)))
        self._include(op, total, op.attrs["name"])
        name, _, half = op.attrs["name"].rpartition(".")
        if op.name == "reduce" and half == "high":
            self.high_halves[name] = np.array(total, object, ndmin=1) << 32
        elif op.name == "reduce" and half == "low" and name in self.high_halves:
            self.found[name].include(self.high_halves.pop(name) + total.astype(object))
        return meanings.narrow(op, total, op.result.dtype)

    def _chain(self, op: Op) -> Array:
        first, dtype = self.values[op.operands[0]], op.result.dtype
        if op.name == "acc":
            name = op.attrs.get("name", "acc")
            wide = self.shadows.of(op, op.operands[0], self.values) if dtype.is_float else None
        else:
            _, name, wide = self.open.pop(id(first))
        if op.name == "drain":
            if wide:
                return self._finished(op, op, name, self._plain(op), wide)
            if dtype.is_integer and not op.attrs.get("wrap"):
                self._include(op, first, name)
            return self._plain(op)
        if wide and op.name != "acc":
            more = self._reference(op) if op.attrs.get("fn", "add") == "add" else None
            wide = more and Wide(wide.total + more.total, wide.size + more.size)
        result = (self._computed(op) if op.name == "mma" else self._plain(op)).view()
        self.open[id(result)] = _Open(result, name, wide)
        return result

    def _plain(self, op: Op) -> Array:
        return np.asarray(meaning(op, self.at, self.values))

    def _unrounded(self, value: Value, is_term: bool) -> Array:
        """A value in f64, before the roundings that the bound counts: auto-cast's and its own."""
        op = value.op
        if op is None or op.blocks:
            return self.values[value].astype(np.float64)
        if op.name == "cast" and (op.attrs.get("auto") or before_widening(value) is not value):
            return self._unrounded(op.operands[0], is_term)
        if op.name in ("view", "pad", "concat"):
            parts = (self._unrounded(part, is_term) for part in op.operands)
            return np.asarray(OPS[op.name].meaning(op, self.at, *parts))
        if is_term and op.name == "map" and value.dtype is not f64:
            operands = [self.values[part] for part in op.operands]
            floats = (
                x.astype(np.float32) if v.dtype.is_float else x
                for x, v in zip(operands, op.operands, strict=True)
            )
            result = SCALARS[op.attrs["fn"]].meaning(*floats)
            return np.broadcast_to(result, self.values[value].shape).astype(np.float64)
        return self.values[value].astype(np.float64)

    def _factor(self, op: Op, value: Value) -> Array:
        """A product's operand, before the casts with which a dot algorithm splits or rounds it."""
        marked = value
        while "algorithm" in op.attrs and (cast := marked.made_by("cast")):
            if cast.attrs.get("wide"):
                return self.values[marked].astype(np.float64)
            marked = cast.operands[0]
        return self._unrounded(value, is_term=False)

    def _reference(self, op: Op) -> Wide:
        dtype = op.result.dtype
        if op.name in ("reduce", "fold"):
            terms = widened(self._unrounded(op.operands[-1], is_term=op.name == "reduce"), dtype)
            pieces = self.shadows.found(op, op.operands[-1], self.values) or (terms, abs(terms))
            axes = op.attrs.get("axes", -2 if op.attrs.get("columns") else -1)
            return Wide(*(x.sum(axis=axes, keepdims=True) for x in pieces))
        a, b = (widened(self._factor(op, value), dtype) for value in op.operands[1:3])
        if op.name == "mma":
            stack = tuple(range(a.ndim - 2))
            return Wide((a @ b).sum(axis=stack), (abs(a) @ abs(b)).sum(axis=stack))
        init, init_size = self.shadows.of(op, op.operands[0], self.values)
        if op.name == "contract":
            return Wide(init + a @ b, init_size + abs(a) @ abs(b))
        total = meanings.convolved(op, init, a, b, lambda sofar, x, w: sofar + x @ w)
        if op.attrs.get("winograd"):
            return Wide(total, _tile_sizes(op, a, b))
        size = meanings.convolved(op, init_size, abs(a), abs(b), lambda sofar, x, w: sofar + x @ w)
        return Wide(total, size)

    def _compare(self, name: str, computed: Array, wide: Wide) -> None:
        entry = self.found[name]
        total, size = (np.broadcast_to(x, computed.shape) for x in wide)
        entry.include(total)
        distance = abs(computed - total)
        is_finite = np.isfinite(distance) & np.isfinite(size)
        entry.finite &= bool(is_finite.all())
        counted = is_finite & (size > 0)
        entry.error = max(entry.error, float((distance[counted] / size[counted]).max(initial=0)))


def _rounded(sums: Array, output: DType, is_direct: bool) -> Array:
    """Where other steps come first, the sum itself need not be within the output's range."""
    if not output.is_float:
        return np.asarray(np.rint(sums))
    fractions, exponents = (sums, 0) if is_direct else np.frexp(sums)
    nearest = rounded(np.asarray(fractions, np.float64), output).astype(sums.dtype)
    return np.asarray(np.ldexp(nearest, exponents))


def _count(op: Op) -> int:
    """What the sum is divided by before it is rounded: 1, except for a mean."""
    if sum_kind(op.attrs) not in MEANS:
        return 1
    return larger(prod(op.operands[0].shape[axis] for axis in op.attrs["axes"]), 1)


def _tile_sizes(op: Op, x: Array, w: Array) -> Array:
    """What Winograd's bound is relative to: each |weight| times the largest |input| of its tile."""
    _, height, width, _ = op.result.shape
    rows, columns = ((before, after + 1) for before, after in op.attrs["padding"])
    tiles = sliding_window_view(np.pad(abs(x), ((0, 0), rows, columns, (0, 0))), (4, 4), (1, 2))
    sizes = tiles[:, ::2, ::2].max(axis=(-2, -1)) @ abs(w).sum(axis=(1, 2)).T
    return np.asarray(sizes.repeat(2, axis=1).repeat(2, axis=2)[:, :height, :width])
