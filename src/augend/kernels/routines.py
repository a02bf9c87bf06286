"""The kernels of the routines: the ops that are a loop of their own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from augend.ir import Op, ScalarName, Shape
from augend.ir.attributes import only
from augend.ir.meanings import combined, overlaps, scan_run
from augend.ir.sizes import most
from augend.kernels import sorting
from augend.kernels.interface import Call
from augend.kernels.matmul import matmul
from augend.lang import cells
from augend.lang import kernels as ag
from augend.lang.arithmetic import elementwise
from augend.lang.sums import is_constant, unfilled
from augend.lang.trace import current
from augend.lang.values import Out, Symbolic, Tensor, Tile
from augend.numerics.dtypes import DType

_LINES, _COLUMNS = 8, 1024
"""A task of a scan has so many lines of single elements, which wait for each other less than one
does for itself, or so many columns."""


@ag.kernel
def scan(x: ag.Tensor, y: ag.Out, combine: Callable[..., Any], run: int | None, lines: int) -> None:
    outer, count, inner = x.shape
    for i, j in ag.parallel(ag.tiles(outer, lines), ag.tiles(inner, _COLUMNS)):
        for part in ag.tiles(count, run or _longest(x)):
            y[i, part.start, j] = x[i, part.start, j] + 0 if run else x[i, part.start, j]
            for n in range(part.start + 1, part.stop):
                y[i, n, j] = combine(y[i, n - 1, j], x[i, n, j])
            if run and part.start > 0:
                y[i, part, j] = combine(y[i, part.start - 1, None, j], y[i, part, j])


def _longest(x: Symbolic) -> int:
    return max(most(x.shape[1]), 1)


@ag.kernel
def scatter(
    matrix: ag.Tensor, places: ag.Tensor, updates: ag.Tensor, y: ag.Out, combine: Any
) -> None:
    y[...] = matrix
    for n in range(len(places)):
        place = int(places[n])
        if 0 <= place < len(y):
            y[place] = combine(y[place], updates[n]) if combine else updates[n]


@ag.kernel
def recur(steps: int, backwards: tuple[bool, ...], step: Callable[[int, int], None]) -> None:
    for way in ag.parallel(range(len(backwards))):
        for time in reversed(range(steps)) if backwards[way] else range(steps):
            step(int(way), time)


class _InKernel:
    """The `Workspace` of a step, whose states are updated in place."""

    def __init__(self, call: Call, states: dict[str, Out]) -> None:
        self.call, self.states = call, states

    def multiply(self, a: Any, b: Any, zeros: Sequence[Any], dtype: DType) -> Any:
        """Stores what it is given and what it gives, since each is read many times."""
        (rows, _), (_, columns) = a.shape, b.shape
        load = a.read().made_by("load")
        a = Tensor(load.operands[0], load.window) if load else _copied(a)
        lines: tuple[Shape, ...] = (rows, 1), (1, columns)
        zeros = tuple(zero.broadcast(line) for zero, line in zip(zeros, lines, strict=False))
        sums = unfilled((rows, columns), dtype)
        start = Tile(current().builder.const(0, dtype, sums.shape))
        self.call(matmul, a, b, start, zeros, sums, dtype, lambda tile, _: tile)
        return sums

    def keep(self, state: str, value: Any) -> Any:
        self.states[state][...] = value
        return self.states[state]


def _recurrence(call: Call, op: Op, operands: Sequence[Symbolic], y: Out) -> None:
    arrays, steps = cells.named(op, operands), operands[0].shape[0]
    current().product_attrs = only(op.attrs, "imprecise")
    if "mask" in arrays:
        arrays["mask"] = _opaque(arrays["mask"])
    for place, name in enumerate(states := cells.states_of(op)):
        y[steps + place] = arrays[name]
        arrays[name] = y[steps + place]

    def step(way: int, time: int) -> None:
        now = cells.at_step(arrays, way, time)
        workspace = _InKernel(call, {name: now[name] for name in states})
        y[time, way] = cells.Step(op, way, now, workspace).run()

    call(recur, steps, op.attrs["backwards"], step)


def _copied(x: Symbolic) -> Out:
    copy = unfilled(x.shape, x.dtype)
    copy[...] = x
    return copy


def _opaque(x: Symbolic) -> Symbolic:
    """Range analysis would follow a loop over integer constants one element at a time."""
    is_table = isinstance(x, Tensor) and not x.dtype.is_float and is_constant(x)
    return _copied(x) if is_table else x


def _applied(fn: ScalarName, *operands: Any) -> Any:
    return ag.where(*operands) if fn == "where" else elementwise(fn, *operands)


def _combined(op: Op, a: Symbolic, b: Symbolic) -> Any:
    if "wrap" in op.attrs:
        attrs = only(op.attrs, "fn", "wrap")
        return Tile(current().builder.emit("map", a.read(), b.read(), **attrs))
    return combined(op.attrs, a, b, _applied)


def emit_routine(call: Call, op: Op, operands: Sequence[Symbolic], y: Out) -> None:
    if op.name == "recurrence":
        _recurrence(call, op, operands, y)
        return
    operands = list(map(_opaque, operands))
    combine = partial(_combined, op) if "fn" in op.attrs else None
    match op.name:
        case "scan":
            call(scan, *operands, y, combine, scan_run(op), _LINES if y.shape[2] == 1 else 1)
        case "scatter":
            call(scatter, *operands, y, combine)
        case "argsort":
            call(sorting.argsort, *operands, y, "descending" in op.attrs)
        case "suppress":
            call(sorting.suppress, *operands, y, partial(overlaps, apply=_applied))
