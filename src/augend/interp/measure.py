"""Runs a program on one input, and measures each sum against a wider one of the same terms."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from augend.errors import AccumulatorOverflowError, AugendError, InputError
from augend.interp import interpret, meaning
from augend.ir import meanings
from augend.ir.core import Function, Op, Type, Value
from augend.ir.expressions import before_widening, users_of
from augend.ir.ops import MEANS, OPS, is_product
from augend.ir.scalar import SCALARS
from augend.numerics.algorithms import DotAlgorithm
from augend.numerics.dtypes import Array, DType, f64, i64
from augend.numerics.floats import rounded

OnTarget = Callable[[Op, Sequence[Array]], Array | None]
"""A float sum's result with the target's own roundings, or None if those are the reference's."""


@dataclass
class Measured:
    """`error` is relative to the sum of the terms' magnitudes. Only finite sums are in `range`."""

    range: tuple[float, float] | None = None
    error: float = 0
    finite: bool = True

    def include(self, values: Array) -> None:
        if values.size:
            kind = float if values.dtype.kind == "f" else int
            low, high = kind(values.min()), kind(values.max())
            old = self.range or (low, high)
            self.range = min(old[0], low), max(old[1], high)


class _Wide(NamedTuple):
    """A sum in the wider type, and the sum of its terms' magnitudes."""

    total: Array
    size: Array


class _Open(NamedTuple):
    """An accumulator. Loops pass its array on as it is, so that identifies it."""

    array: Array
    name: str
    wide: _Wide | None


def measure(
    function: Function,
    arguments: Sequence[Array],
    outputs: Mapping[str, DType | None],
    on_target: OnTarget,
) -> tuple[dict[str, Measured], AugendError | None]:
    """By name, up to the first failure, if any. `outputs` has what float sums are rounded to."""
    meter = _Meter(function, outputs, on_target)
    try:
        interpret(function, *arguments, evaluate=meter.evaluate)
    except (AccumulatorOverflowError, InputError) as failure:
        return meter.found, failure
    return meter.found, None


def _widened(values: Array, dtype: DType) -> Array:
    return np.asarray(values).astype(np.longdouble if dtype is f64 else np.float64)


def _is_sum(op: Op) -> bool:
    return is_product(op) or (op.name == "reduce" and op.attrs["fn"] == "add")


def _last_steps(function: Function) -> dict[Op, Op]:
    """The ops that complete float sums, each with its sum."""
    users, steps, split = users_of(function), dict[Op, Op](), dict[str, Op]()
    for op in (op for op in function.body.walk() if _is_sum(op) and op.result.dtype.is_float):
        algorithm = DotAlgorithm.PRESETS.get(op.attrs.get("algorithm", ""))
        if algorithm and algorithm.num_primitive_operations > 1:
            split[op.attrs["name"]] = op
        else:
            steps[op] = op
    # An algorithm's largest product comes last, and is then added to the others.
    return steps | {users[op.result][0]: op for op in split.values() if users[op.result]}


class _Meter:
    def __init__(
        self, function: Function, outputs: Mapping[str, DType | None], on_target: OnTarget
    ) -> None:
        self.found: dict[str, Measured] = {}
        self.outputs, self.on_target, self.completes = outputs, on_target, _last_steps(function)
        self.open: dict[int, _Open] = {}
        self.at: Mapping[str, int] = {}
        self.values: Mapping[Value, Array] = {}

    def evaluate(
        self, op: Op, at: Mapping[str, int], values: Mapping[Value, Array]
    ) -> Array | None:
        self.at, self.values = at, values
        if op.name in ("acc", "mma", "fold", "drain"):
            return self._chain(op)
        if _is_sum(op) and op.result.dtype.is_integer:
            return self._exact(op)
        result = self._computed(op) if _is_sum(op) else meaning(op, at, values)
        if total := self.completes.get(op):
            assert result is not None
            self._compare(total, total.attrs["name"], result, self._reference(total))
        return result

    def _entry(self, name: str) -> Measured:
        return self.found.setdefault(name, Measured())

    def _computed(self, op: Op) -> Array:
        operands = [self.values[value] for value in op.operands]
        result = self.on_target(op, operands) if op.result.dtype.is_float else None
        result = meaning(op, self.at, self.values) if result is None else result
        assert result is not None
        return result

    def _exact(self, op: Op) -> Array:
        """In 64 bits first, so that a sum that overflows is measured too."""
        wide = Op(
            op.name,
            op.operands,
            op.attrs,
            (Value(Type("tile", i64, op.result.shape)),),
            op.location,
        )
        total = self._computed(wide)
        self._entry(op.attrs["name"]).include(total)
        return meanings.narrow(op, total, op.result.dtype)

    def _chain(self, op: Op) -> Array:
        first, dtype = self.values[op.operands[0]], op.result.dtype
        if op.name == "acc":
            start = _widened(first, dtype) if dtype.is_float else None
            name, wide = (
                op.attrs.get("name", "acc"),
                None if start is None else _Wide(start, abs(start)),
            )
        else:
            _, name, wide = self.open.pop(id(first))
        if op.name == "drain":
            if wide:
                self._compare(op, name, first, wide)
            elif dtype.is_integer and not op.attrs.get("wrap"):
                self._entry(name).include(first)
            return self._plain(op)
        if wide and op.name != "acc":
            more = self._reference(op) if op.attrs.get("fn", "add") == "add" else None
            wide = more and _Wide(wide.total + more.total, wide.size + more.size)
        result = (self._computed(op) if op.name == "mma" else self._plain(op)).view()
        self.open[id(result)] = _Open(result, name, wide)
        return result

    def _plain(self, op: Op) -> Array:
        return np.asarray(meaning(op, self.at, self.values))

    def _as_given(self, value: Value, is_term: bool) -> Array:
        """Before the roundings that the error bound counts: auto-cast's, and a term's own."""
        op = value.op
        if op is None or op.blocks:
            return self.values[value].astype(np.float64)
        if op.name == "cast" and (op.attrs.get("auto") or before_widening(value) is not value):
            return self._as_given(op.operands[0], is_term)
        if op.name in ("view", "pad", "concat"):
            parts = (self._as_given(part, is_term) for part in op.operands)
            return np.asarray(OPS[op.name].meaning(op, self.at, *parts))
        if is_term and op.name == "map" and value.dtype is not f64:
            given = [self.values[part] for part in op.operands]
            floats = (
                x.astype(np.float32) if v.dtype.is_float else x
                for x, v in zip(given, op.operands, strict=True)
            )
            return np.broadcast_to(SCALARS[op.attrs["fn"]].meaning(*floats), value.shape).astype(
                np.float64
            )
        return self.values[value].astype(np.float64)

    def _factor(self, op: Op, value: Value) -> Array:
        """An algorithm's parts are casts of what it was given, which is marked."""
        marked = value
        while "algorithm" in op.attrs and (cast := marked.made_by("cast")):
            if cast.attrs.get("wide"):
                return self.values[marked].astype(np.float64)
            marked = cast.operands[0]
        return self._as_given(value, is_term=False)

    def _reference(self, op: Op) -> _Wide:
        dtype = op.result.dtype
        if op.name in ("reduce", "fold"):
            terms = _widened(self._as_given(op.operands[-1], is_term=op.name == "reduce"), dtype)
            axes = op.attrs.get("axes", -2 if op.attrs.get("columns") else -1)
            total, size = (x.sum(axis=axes, keepdims=True) for x in (terms, abs(terms)))
            return _Wide(total, size)
        a, b = (_widened(self._factor(op, value), dtype) for value in op.operands[1:3])
        if op.name == "mma":
            stack = tuple(range(a.ndim - 2))
            return _Wide((a @ b).sum(axis=stack), (abs(a) @ abs(b)).sum(axis=stack))
        init = _widened(self.values[op.operands[0]], dtype)
        if op.name == "contract":
            return _Wide(init + a @ b, abs(init) + abs(a) @ abs(b))
        total = meanings.convolved(op, init, a, b, lambda sofar, x, w: sofar + x @ w)
        if op.attrs.get("winograd"):
            return _Wide(total, _tile_sizes(op, a, b))
        size = meanings.convolved(op, abs(init), abs(a), abs(b), lambda sofar, x, w: sofar + x @ w)
        return _Wide(total, size)

    def _compare(self, op: Op, name: str, computed: Array, wide: _Wide) -> None:
        entry, output = self._entry(name), self.outputs.get(name)
        total, size = (np.broadcast_to(x, computed.shape) for x in wide)
        entry.include(total[np.isfinite(total.astype(np.float64))])
        result = _widened(computed, op.result.dtype) / _count(op)
        if output is not None:
            result = (
                rounded(result.astype(np.float64), output) if output.is_float else np.rint(result)
            )
        distance = abs(_widened(result, op.result.dtype) * _count(op) - total)
        is_finite = np.isfinite(distance) & np.isfinite(size)
        entry.finite &= bool(is_finite.all())
        counted = is_finite & (size > 0)
        entry.error = max(entry.error, float((distance[counted] / size[counted]).max(initial=0)))


def _count(op: Op) -> int:
    """A mean is divided before it is rounded."""
    if op.attrs.get("what") not in MEANS:
        return 1
    return max(prod(op.operands[0].shape[axis] for axis in op.attrs["axes"]), 1)


def _tile_sizes(op: Op, x: Array, w: Array) -> Array:
    """What Winograd's bound is relative to: each |weight| times the largest |input| of its tile."""
    _, height, width, _ = op.result.shape
    rows, columns = ((before, after + 1) for before, after in op.attrs["padding"])
    tiles = sliding_window_view(np.pad(abs(x), ((0, 0), rows, columns, (0, 0))), (4, 4), (1, 2))
    sizes = tiles[:, ::2, ::2].max(axis=(-2, -1)) @ abs(w).sum(axis=(1, 2)).T
    return np.asarray(sizes.repeat(2, axis=1).repeat(2, axis=2)[:, :height, :width])
