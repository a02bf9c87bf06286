"""Lets a kernel use an integer from an array as a loop limit or a subscript.

Each such integer is bound to a symbol, which indices can mention. An access that cannot be proved
to be inside its array binds one more, whose limits are checked as the kernel runs.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from augend.ir import ONE, Block, Builder, Function, Index, Op, Value, Values
from augend.ir.builder import walk_with_ranges
from augend.ir.expressions import fingerprint
from augend.ir.index import Symbol, apply, is_dimension
from augend.ir.inequalities import highest, lowest
from augend.ir.requirements import Substitution
from augend.ir.rewrite import Rewriter, replace_ops, stored_buffers
from augend.ir.sizes import INTEGER, is_dynamic, larger, size_of, symbols_of
from augend.lang.trace import current, refusal
from augend.numerics.dtypes import i32, i64

_LONGEST = 1 << 24
"""A length from an array that could pass this has no limit by which to set memory aside."""
_KINDS = {"mul": "*", "floordiv": "//", "mod": "%", "min": "min", "max": "max"}


def depends_on_data(*indices: Index) -> bool:
    return any(symbol.startswith(INTEGER) for symbol in symbols_of(indices))


def has_symbols() -> bool:
    """Whether the kernel so far has a dimension, or an integer from an array that is in scope."""
    builder = current().builder
    sizes = (n for param in builder.params for n in param.value.shape)
    return is_dynamic(*sizes) or bool(_bindings(builder))


def _bindings(builder: Builder) -> list[Op]:
    return [op for ops in (*builder.around, builder.ops) for op in ops if "binds" in op.attrs]


def index_of(value: Value) -> Index:
    """An integer tile of one element. Its arithmetic is kept, so `n + 4` is 4 more than `n`."""
    op = value.op
    match op and op.name, op and op.attrs.get("fn"):
        case _ if op is None:
            pass
        case "const", _:
            return Index(int(op.number))
        case "index", _:
            return op.index
        case "cast", _ if op.operands[0].dtype.is_integer and _widens(op):
            return index_of(op.operands[0])
        case "map", "add" | "sub":
            a, b = map(index_of, op.operands)
            return a + b if op.attrs["fn"] == "add" else a - b
        case "map", str(fn) if fn in _KINDS:
            divisor = op.operands[1].made_by("const")
            if fn not in ("floordiv", "mod") or (divisor and divisor.number > 0):
                return apply(_KINDS[fn], *map(index_of, op.operands))
    low, high = max(value.dtype.min, i32.min), min(value.dtype.max, i32.max)
    claim = f"a limit or a subscript is within {low} to {high}"
    return Index.of(_bound_already(value) or _bind(value, low, high, claim))


def _widens(cast: Op) -> bool:
    source = cast.operands[0].dtype
    return cast.result.dtype.holds(source.min, source.max)


def _bound_already(value: Value) -> Symbol | None:
    """The symbol of this value, or of the same element if that cannot have changed between them."""
    builder, load = current().builder, value.made_by("load")
    inputs = {param.value for param in builder.params if not param.is_written}
    for op in _bindings(builder):
        stored = op.operands[1]
        source = cast.operands[0] if (cast := stored.made_by("cast")) and _widens(cast) else stored
        other = source.made_by("load")
        is_same = source is value
        if load and other and fingerprint([load]) == fingerprint([other]):
            is_same |= load.operands[0] in inputs or _is_unchanged(builder.ops, other, load)
        if is_same:
            return op.attrs["binds"]
    return None


def _is_unchanged(ops: list[Op], *loads: Op) -> bool:
    if not all(load in ops for load in loads):
        return False
    first, last = sorted(map(ops.index, loads))
    return not any(loads[0].operands[0] in stored_buffers(op) for op in ops[first:last])


def _bind(value: Value, low: int, high: int, claim: str) -> Symbol:
    builder = current().builder
    symbol = Symbol(builder.unique(f"{INTEGER}n", "symbol"), Index.of(low), Index.of(high))
    cell = builder.emit("alloc", dtype=i64, shape=())
    builder.store(cell, builder.cast(value, i64), binds=symbol, what=claim)
    return symbol


def _checks_of(index: Index) -> list[Symbol]:
    """The symbols in scope that were bound to this index, to check that it is from 0 to a limit."""
    builder = current().builder
    given = ((op.attrs["binds"], op.operands[1].made_by("index")) for op in _bindings(builder))
    index = builder.simplify(index)
    return [s for s, op in given if op and s.low != ONE and builder.simplify(op.index) == index]


def _as_tile(index: Index) -> Value:
    return current().builder.emit("index", value=index, dtype=i64, shape=())


def checked(index: Index, high: int, what: str, limits: str = "") -> Index:
    """The same index, known to be from 0 to `high`. If it is not, the call raises."""
    known = (symbol for symbol in _checks_of(index) if symbol.high == Index.of(high))
    is_plain = all(map(is_dimension, Index.of(high).variables()))
    limits = limits or (f"0 to {high}" if is_plain else "the array")
    claim = f"{what} is within {limits}"
    return Index.of(next(known, None) or _bind(_as_tile(index), 0, high, claim))


def check_assertion(condition: Index, text: str) -> None:
    """The call raises unless the condition holds."""
    _bind(_as_tile(ONE - condition.equals(0)), 1, 1, text)


def length_of(index: Index, room: int | None = None) -> int:
    """A number of elements that depends on data, and has to fit in `room`.

    All the tiles of one length get one size, so that they can be combined.
    """
    index = Index.of(current().size(index))
    smallest = Substitution({s: Index(s.limits[0]) for s in symbols_of([index]) if s.dim})
    if highest(smallest.index(index)) < _LONGEST:
        length = larger(size_of(index), 0)
        if lowest(index) < 0:
            checked(index, length, "a length", "the numbers from 0 up")
        return length
    if known := _checks_of(index):
        return size_of(Index.of(known[0]))
    if room is None:
        raise refusal(
            "this size comes from an array, and has no limit by which to set memory aside; take "
            "n = min(n, limit) first, or work in ag.tiles"
        )
    return size_of(checked(index, room, "the length of the slice"))


def settled(kernel: Function) -> Function:
    """The kernel in the form that the passes need, if it binds any symbol."""
    if not any("binds" in op.attrs for op in kernel.body.walk()):
        return kernel
    kernel = in_order_where(kernel, _is_placed_by_data)
    # A symbol does not outlast its step, so a kernel that binds one outside any loop is one.
    first = next((op for op in kernel.body.ops if "binds" in op.attrs), None)
    if first is None:
        return kernel
    scope = Op("scope", (), {}, (), first.location, (kernel.body,))
    return replace(kernel, body=Block((), (scope,), ()))


def _is_placed_by_data(loop: Op, access: Op) -> bool:
    return not _read_inside(loop).isdisjoint(symbols_of(access.window.starts))


def in_order_where(kernel: Function, is_placed_by_data: Callable[[Op, Op], bool]) -> Function:
    """Where data decides what the steps of a parallel loop touch, they may meet, so take turns.

    The test is given a loop, and a load or store in it.
    """
    from augend.analysis.stripes import overlaps

    in_order: dict[Op, set[str]] = {}
    for loop, ranges in walk_with_ranges(kernel.body.ops, {}):
        for accesses, names in overlaps(loop, ranges) if loop.attrs.get("parallel") else ():
            if any(is_placed_by_data(loop, op) for op, _ in accesses):
                in_order.setdefault(loop, set()).update(names)

    def reordered(old: Rewriter, loop: Op) -> Values:
        inner = [span for span in loop.spans if span.name in in_order[loop]]
        outer = [span for span in loop.spans if span not in inner]
        return old.builder.loop(outer, (), lambda _: old.in_order(loop, inner), parallel=True)

    return replace_ops(kernel, in_order.__contains__, reordered, keep_accumulators=True)


def _read_inside(loop: Op) -> set[Symbol]:
    """The symbols whose values depend on what a loop's steps read from arrays."""
    found: set[Symbol] = set()
    for op in (op for op in loop.walk() if "binds" in op.attrs):
        given = op.operands[1].made_by("index")
        if given is None or not found.isdisjoint(symbols_of([given.index])):
            found.add(op.attrs["binds"])
    return found
