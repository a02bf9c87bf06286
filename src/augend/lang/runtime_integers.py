"""Lets a kernel use an integer from an array as a loop limit or a subscript.

Each such integer is bound to a symbol, which indices can mention. An access that cannot be proved
to be inside its array binds one more, whose limits are checked as the kernel runs.
"""

from __future__ import annotations

from dataclasses import replace

from augend.ir import Block, Builder, Function, Index, Op, Value
from augend.ir.expressions import fingerprint
from augend.ir.index import Symbol, apply
from augend.ir.rewrite import stored_buffers
from augend.ir.sizes import INTEGER, is_dynamic, symbols_of
from augend.lang.trace import current
from augend.numerics.dtypes import i32, i64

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
    limits = max(value.dtype.min, i32.min), min(value.dtype.max, i32.max)
    return Index.of(_bound_already(value) or _bind(value, *limits, "a limit or a subscript"))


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


def _bind(value: Value, low: int, high: int, what: str) -> Symbol:
    builder = current().builder
    symbol = Symbol(builder.unique(f"{INTEGER}n", "symbol"), Index.of(low), Index.of(high))
    cell = builder.emit("alloc", dtype=i64, shape=())
    builder.store(cell, builder.cast(value, i64), binds=symbol, what=what)
    return symbol


def checked(index: Index, high: int, what: str) -> Index:
    """The same index, known to be from 0 to `high`. If it is not, the call raises."""
    value = current().builder.emit("index", value=index, dtype=i64, shape=())
    return Index.of(_bind(value, 0, high, what))


def in_one_scope(kernel: Function) -> Function:
    """A symbol does not outlast its step, so a kernel that binds one outside any loop is one."""
    first = next((op for op in kernel.body.ops if "binds" in op.attrs), None)
    if first is None:
        return kernel
    scope = Op("scope", (), {}, (), first.location, (kernel.body,))
    return replace(kernel, body=Block((), (scope,), ()))
