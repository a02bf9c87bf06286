"""Turns the integers that a kernel takes from arrays into data, since an NPU's plan has no symbols.

Each is checked by a store of its own. A launch goes on after a failed check, so a read uses some
value within the limits, and a write is skipped. A window that depends on one is copied to or from
a buffer, and the rest of the kernel works on that.
"""

from __future__ import annotations

from functools import reduce
from math import prod

from augend.errors import UnsupportedError
from augend.ir import ZERO, Block, Function, Index, Op, ScalarName, Value, Values, Window
from augend.ir.expressions import sources, tree
from augend.ir.index import Atom, Symbol, Term
from augend.ir.offsets import Sliding, offset_access
from augend.ir.ops import may_fail
from augend.ir.rewrite import Rewriter
from augend.ir.window import REPEAT, Axis, row_major
from augend.lang.runtime_integers import in_order_where
from augend.numerics.dtypes import boolean, i32, i64
from augend.passes.offset_checks import has_failed, offset_checks, writes_at_offset
from augend.targets.record import Target

_FUNCTIONS: dict[str, ScalarName] = {
    "*": "mul", "//": "floordiv", "%": "mod", "min": "min", "max": "max", "<": "lt", "==": "eq",
}  # fmt: skip
_LONGEST_OFFSET = 32
"""In ops. A deeper expression would be cut, and perhaps between the access and its store."""
_MASKED = "ag.where(ag.arange(len(x))[:, None] < n, x, 0)"


def takes_offsets(target: Target) -> bool:
    """Whether its cores can address off-chip memory themselves, or its moves take offsets."""
    fabric, ends = target.fabric, (target.memory_for("shared"), target.memory_for("vectors"))
    routes = fabric.route(*ends), fabric.route(*ends[::-1])
    return fabric.reaches(ends[0]) or all(r and r.offset_cycles is not None for r in routes)


def _problem(op: Op, function: Function, target: Target) -> str | None:
    if function.level == "engine":
        return "bind a symbol in engine IR; use op.dynamic_slice or op.dynamic_update"
    if op.name == "if" and op.is_dynamic:
        return "branch on an integer from an array; choose between the values with ag.where"
    if op.name == "for" and op.is_dynamic:
        return (
            "take a loop limit from an array; loop up to the largest, and mask the rest, as in "
            + _MASKED
        )
    window = op.attrs.get("window")
    shapes = [value.shape for value in (*op.operands, *op.results)] + [
        window.shape if window else ()
    ]
    if any(Index.of(n).is_dynamic for shape in shapes for n in shape):
        return (
            "take a length from an array; take a fixed one, as in x[p : p + 16], or all of the "
            f"axis and mask the rest, as in {_MASKED}"
        )
    if window and window.is_dynamic and not takes_offsets(target):
        return (
            "take a subscript from an array, as its moves take no address from data; pass the "
            "rows themselves, as in cache[p : p + 1], or touch every row, as in cache[...] = "
            "ag.where(ag.arange(len(cache))[:, None] == p, key, cache)"
        )
    return None


def _along_one_axis(window: Window) -> tuple[Window, int]:
    """The same window, of a base in which the axes with run-time starts are joined into one."""
    moving = [axis for axis, start in enumerate(window.starts) if start.is_dynamic]
    first, stop = moving[0], moving[-1] + 1
    joined = window.base[first:stop]
    pitches = dict(enumerate(row_major(joined), first))
    start = sum((window.starts[axis] * pitch for axis, pitch in pitches.items()), ZERO)
    axes = [
        Axis(first, step * pitches[source])
        if source in pitches
        else Axis(source - (len(joined) - 1) * (source >= stop), step)
        for source, step in window.axes
    ]
    base = *window.base[:first], prod(joined), *window.base[stop:]
    starts = *window.starts[:first], start, *window.starts[stop:]
    return Window.make(base, starts, axes, window.shape), first


def _started(window: Window, axis: int, start: Index) -> Window:
    return window._replace(starts=(*window.starts[:axis], start, *window.starts[axis + 1 :]))


def _as_it_lies(window: Window) -> tuple[Window, Window]:
    """The window's elements in the order of memory, and the window as a view of those."""
    strides, starts = window.strided()[1], list(window.starts)
    order = sorted((n for n, s in enumerate(strides) if s), key=lambda n: -abs(strides[n]))
    axes, firsts, back = [], [], [REPEAT] * len(strides)
    for place, n in enumerate(order):
        (source, step), last = window.axes[n], window.shape[n] - 1
        starts[source] += min(step, 0) * last
        axes.append(Axis(source, abs(step)))
        firsts.append(Index(last * (step < 0)))
        back[n] = Axis(place, 1 if step > 0 else -1)
    shape = tuple(window.shape[n] for n in order)
    return Window.make(window.base, starts, axes, shape), Window.make(
        shape, firsts, back, window.shape
    )


class _Offsets(Rewriter):
    def __init__(self, function: Function, target: Target) -> None:
        super().__init__(function)
        self.integers: dict[Atom, Value] = {}
        self.loads_offsets = target.fabric.reaches(target.memory_for("shared"))
        """Whether a core reads an offset from memory. One for a move is computed on the chip."""
        self.checks = offset_checks(function)
        self.failures: list[Value] = []
        """For the checks that are in scope, whether they have failed."""
        self.flag: list[Value] = []
        """The buffer, if one is needed, that remembers those that are not."""

    def block(self, block: Block, arguments: Values) -> Values:
        if block is self.checks.home:
            self.flag.append(self._held(self.builder.const(0, i32)))
        outer, self.failures = self.failures, list(self.failures)
        yields = super().block(block, arguments)
        self.failures = outer
        return yields

    def rewrite(self, op: Op) -> Values:
        results = self._without_symbols(op)
        if op in self.checks.tested and 0 not in op.result.shape:
            self.failures.append(has_failed(self.builder, op, self.mapped(op.operands)))
        if op in self.checks.recorded:
            self.builder.store(self.flag[0], self.builder.cast(self._failed(True), i32))
        return results

    def _failed(self, reads_flag: bool) -> Value:
        """Whether any check in scope has failed, or one that has set the flag."""
        builder = self.builder

        def either(a: Value, b: Value) -> Value:
            value = builder.emit("map", a, b, fn="or")
            if len(tree(value)) <= _LONGEST_OFFSET:
                return value
            return builder.cast(builder.spill(builder.cast(value, i32)), boolean)

        self.failures = [reduce(either, self.failures or [builder.const(0, boolean)])]
        if reads_flag:
            return either(self.failures[0], builder.cast(builder.load(self.flag[0]), boolean))
        return self.failures[0]

    def _without_symbols(self, op: Op) -> Values:
        builder = self.builder
        if op.name == "scope":
            return self.block(op.blocks[0], ())
        if op.blocks or not any(index.is_dynamic for index in op.own_indices()):
            return self._bind(op, symbol) if (symbol := op.attrs.get("binds")) else self.copy(op)
        if op.name == "index":
            value = builder.cast(self._tile(op.index), op.result.dtype)
            return [builder.spread(value, op.result.shape)]
        window, axis = _along_one_axis(op.window)
        before, after = window.reach(axis) if window.size else (0, window.base[axis] - 1)
        # It may have only one place, or no element.
        if after - before == window.base[axis] - 1 and not writes_at_offset(op):
            return self.copy(op, window=_started(window, axis, Index(-before)))
        source, *stored = self.mapped(op.operands)
        if op.name != "store":
            return [self._read(self._held(source) if op.name == "view" else source, op.window)]
        self._write(op, source, *stored)
        return ()

    def _held(self, tile: Value) -> Value:
        buffer = self.builder.emit("alloc", dtype=tile.dtype, shape=tile.shape)
        self.builder.store(buffer, tile)
        return buffer

    def _map(self, fn: ScalarName, *operands: Value | int) -> Value:
        tiles = (x if isinstance(x, Value) else self.builder.const(x, i64) for x in operands)
        return self.builder.cast(self.builder.emit("map", *tiles, fn=fn), i64)

    def _clamped(self, value: Value, low: int, high: int) -> Value:
        return self._map("min", self._map("max", value, low), high)

    def _bind(self, store: Op, symbol: Symbol) -> Values:
        builder, value, (low, high) = self.builder, self.new[store.operands[1]], symbol.limits
        if may_fail(store):
            what = store.attrs.get("what", "an index is within its limits")
            checked = builder.emit("require", value, low=low, high=high, what=what, stated=True)
            self._held(checked)
            given = value
            if i32.holds(low, high):  # Any value will do after a failure, and i32 is quicker.
                value = builder.cast(builder.cast(value, i32, wrap=True), i64)
            if (low, high) != (i32.min, i32.max):
                value = self._clamped(value, low, high)
            self.failures.append(builder.emit("map", value, given, fn="ne"))
        self.integers[symbol] = value
        return ()

    def _tile(self, index: Index) -> Value:
        """An index's value, as an i64."""
        builder, own = self.builder, {a: n for a, n in index.terms if Index(0, {a: 1}).is_dynamic}
        parts = [
            self._atom(a) if n == 1 else self._map("mul", self._atom(a), n) for a, n in own.items()
        ]
        rest = builder.simplify(index - Index(0, own))
        if not rest.is_constant:
            parts.append(builder.emit("index", value=rest, dtype=i64, shape=()))
        elif rest.constant or not parts:
            parts.append(builder.const(rest.constant, i64))
        return reduce(lambda a, b: self._map("add", a, b), parts)

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, Term):
            return self._map(_FUNCTIONS[atom.kind], self._tile(atom.left), self._tile(atom.right))
        return self.integers[atom]

    def _sliding(
        self, buffer: Value, window: Window, is_skipped: Value | None = None
    ) -> tuple[Sliding, Value, Window]:
        """The access, a tile with its offset, and `window` as a view of what it moves."""
        window, axis = _along_one_axis(window)
        window, back = _as_it_lies(window)
        start, last = window.starts[axis], window.room(axis)
        value, (low, high) = self._tile(start), start.bounds(self.builder.ranges)
        value = value if low >= 0 and high <= last else self._clamped(value, 0, last)
        access = Sliding(buffer, _started(window, axis, ZERO), axis, last)
        offset = self.builder.cast(value, i32)
        if is_skipped and not is_skipped.made_by("const"):
            nowhere = self.builder.const(access.nowhere, i32)
            offset = self.builder.emit("map", is_skipped, nowhere, offset, fn="where")
        if self.loads_offsets or len(tree(offset)) > _LONGEST_OFFSET:
            offset = self.builder.spill(offset)
        return access, offset, back

    def _read(self, buffer: Value, window: Window) -> Value:
        access, offset, back = self._sliding(buffer, window)
        return self.builder.load(self._held(access.read(self.builder, offset)), back)

    def _write(self, store: Op, buffer: Value, value: Value) -> None:
        builder = self.builder
        if store.attrs.get("atomic"):  # Steps that may add to the same rows will run in order.
            value = builder.emit("map", self._read(buffer, store.window), value, fn="add")
        is_skipped = self._failed(store in self.checks.flagged)
        access, offset, back = self._sliding(buffer, store.window, is_skipped)
        load = value.made_by("load")
        is_plain = load and load.window == _as_it_lies(load.window)[0]
        if not is_plain or back != Window.whole(value.shape) or buffer in sources(value):
            held = builder.emit("alloc", dtype=value.dtype, shape=back.base)
            builder.store(held, value, back, phase=store.attrs.get("phase"))
            value = builder.load(held)
        access.write(builder, offset, value)


def lower_offsets(function: Function, target: Target) -> Function:
    if not function.is_dynamic:
        return function
    for op in function.body.walk():
        is_named = function.level != "engine" or "binds" in op.attrs
        if is_named and (problem := _problem(op, function, target)):
            raise UnsupportedError(op.location.explain(f"{target.name} cannot {problem}"))
    offsets = _Offsets(function, target)
    function = offsets.run(keep_accumulators=True)
    accesses = filter(None, map(offset_access, function.body.walk()))
    extents = {access.operands[0].op for access in accesses}
    return in_order_where(function, lambda _, op: op in extents or op.operands[0] in offsets.flag)
