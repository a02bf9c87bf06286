"""Tiles as expression trees: walking them, and computing only a window of one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from augend.ir.attributes import ScalarName
from augend.ir.builder import Builder
from augend.ir.core import Block, Op, Value
from augend.ir.function import Function
from augend.ir.offsets import Sliding
from augend.ir.ops import is_elementwise
from augend.ir.window import Window
from augend.numerics.floats import contains

_DEEPEST_RECURSION = 64


def tree(*roots: Value, stop: Callable[[Op], bool] = lambda op: False) -> list[Op]:
    """The ops that compute `roots`, operands first. Loads and what `stop` picks are leaves."""
    order: list[Op] = []
    seen: set[Op] = set()
    # A value is still to be explored. An op is finished when it comes to the top again.
    pending: list[Value | Op] = [*reversed(roots)]
    while pending:
        if isinstance(top := pending.pop(), Op):
            order.append(top)
        elif (op := top.op) is not None and op not in seen:
            seen.add(op)
            pending.append(op)
            if op.name != "load" and not op.blocks and not stop(op):
                pending += op.operands[::-1]
    return order


def sources(value: Value) -> set[Value]:
    """The buffers that a tile is computed from, and any value that a loop or branch gave it."""
    if load := value.made_by("load"):
        return {load.operands[0]}
    ops = tree(value)
    loaded = {op.operands[0] for op in ops if op.name == "load"}
    used = {value, *(v for op in ops if op.name != "load" for v in op.operands)}
    return loaded | {v for v in used if v.op is None or v.op.blocks}


def all_blocks(body: Block) -> list[Block]:
    """`body` and every block inside it."""
    return [body, *(block for op in body.walk() for block in op.blocks)]


def initial_value(product: Op) -> Value:
    """What the accumulator of an `mma` or `fold` starts from, if it comes straight from `acc`."""
    acc = product.operands[0].op
    assert acc is not None
    return acc.operands[0]


def users_of(function: Function) -> dict[Value, list[Op]]:
    users: dict[Value, list[Op]] = defaultdict(list)
    for op in function.body.walk():
        for operand in dict.fromkeys(op.operands):
            users[operand].append(op)
    return users


def fingerprint(ops: list[Op]) -> Hashable:
    """Equal for two trees that compute the same from the same buffers."""
    places = {op.result: place for place, op in enumerate(ops)}
    return tuple(
        (op.name, tuple(op.attrs.items()), tuple(places.get(v, v) for v in op.operands))
        for op in ops
    )


def constant_of(value: Value) -> int | float | None:
    """The number that fills a tile, if the IR says so."""
    op = value.made_by("const")
    return op.number if op else None


def operands_of(value: Value, fn: ScalarName) -> tuple[Value, ...]:
    """Those of the `map` by `fn` that makes a value, or none."""
    op = value.made_by("map")
    return op.operands if op and op.attrs["fn"] == fn else ()


class NeedsCopy(Exception):
    """The window cannot be taken of `value` without first writing it to memory."""

    def __init__(self, value: Value) -> None:
        self.value = value


class Restrictor:
    """Recomputes part of a tile from the matching parts of what it is made of.

    The loads are repeated where the builder stands, so their buffers must be unchanged.
    """

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self._done: dict[tuple[Value, Window], Value] = {}
        self._depth = 0

    def part(self, value: Value, window: Window) -> Value:
        if (value, window) not in self._done:
            outer = self.builder.location
            self._depth += 1
            try:
                if self._depth == _DEEPEST_RECURSION:
                    self._operands_first(value, window)
                self.builder.location = value.op.location if value.op else outer
                self._done[value, window] = self.compute(value, window)
            finally:
                self._depth -= 1
            self.builder.location = outer
        return self._done[value, window]

    def _operands_first(self, value: Value, window: Window) -> None:
        for op in tree(value, stop=lambda op: not is_elementwise(op))[:-1]:
            if is_elementwise(op) and op.result.shape == value.shape:
                self.part(op.result, window)

    def compute(self, value: Value, window: Window) -> Value:
        op = value.op
        if op is None:
            raise NeedsCopy(value)
        if op.name in ("const", "index"):
            return self.builder.emit(op.name, **(op.attrs | {"shape": window.shape}))
        if op.name == "load":
            return self.builder.load(op.operands[0], self.select(value, op.window, window))
        if op.name == "view":
            return self.part(op.operands[0], self.select(value, op.window, window))
        if is_elementwise(op):
            parts = [self.spread_part(operand, value, window) for operand in op.operands]
            return self.builder.emit(op.name, *parts, **op.attrs)
        if op.name == "gather":
            table, indices = op.operands
            whole = self.part(table, Window.whole(table.shape))
            return self.builder.emit("gather", whole, self.part(indices, window), **op.attrs)
        if op.name == "lookup":
            return self.rows(op, window)
        if op.name == "dynamic_slice" and (access := Sliding.of(op)):
            part = access._replace(window=self.select(value, access.window, window))
            offset = op.operands[1]
            return part.read(self.builder, self.part(offset, Window.whole(offset.shape)))
        if op.name == "drain":
            if (fold := op.operands[0].made_by("fold")) and "instruction" in fold.attrs:
                # Legal code may compare terms with their own fold, which that op then broadcasts.
                window = window._replace(shape=window.distinct_shape)
            return self.builder.emit("drain", self.sums(op.operands[0], window), **op.attrs)
        raise NeedsCopy(value)

    def rows(self, lookup: Op, window: Window) -> Value:
        """A block of a lookup, from those columns of the table and those of the row numbers."""
        table, numbers = lookup.operands
        if window != Window.block(lookup.result.shape, window.starts, window.shape):
            raise NeedsCopy(lookup.result)
        (top, left), (height, width) = window.starts, window.shape
        columns = self.part(table, Window.block(table.shape, (0, left), (table.shape[0], width)))
        some = self.part(numbers, Window.block(numbers.shape, (top, 0), (height, 1)))
        return self.builder.emit("lookup", columns, some)

    def sums(self, total: Value, window: Window) -> Value:
        """A block of an accumulator, from the matching rows and columns of its operands."""
        op, (rows, columns) = total.op, total.shape
        if (
            op is None
            or op.blocks
            or window != Window.block(total.shape, window.starts, window.shape)
        ):
            raise NeedsCopy(total)
        if op.name == "acc":
            init = self.spread_part(op.operands[0], total, window)
            return self.builder.emit("acc", init, **(op.attrs | {"shape": window.shape}))
        (top, left), (height, width) = window.starts, window.shape
        down_columns = bool(op.attrs.get("columns"))
        stack, depth = op.operands[1].shape[:-2], op.operands[1].shape[-1 - down_columns]
        first = [0] * len(stack)
        blocks = [
            Window.block((*stack, rows, depth), (*first, top, 0), (*stack, height, depth)),
            Window.block((*stack, depth, columns), (*first, 0, left), (*stack, depth, width)),
        ][down_columns:]
        parts = [self.part(v, block) for v, block in zip(op.operands[1:], blocks, strict=False)]
        lines = [
            Window.block((rows, 1), (top, 0), (height, 1)),
            Window.block((1, columns), (0, left), (1, width)),
        ]
        for zero, line in zip(op.operands[3:], lines, strict=False):
            spread = Window.whole(zero.shape).broadcast(line.base)
            parts.append(self.part(zero, self.select(total, spread, line)))
        return self.builder.emit(op.name, self.sums(op.operands[0], window), *parts, **op.attrs)

    def spread_part(self, operand: Value, whole: Value, window: Window) -> Value:
        """`window` of an operand that is broadcast to the shape of `whole`."""
        spread = Window.whole(operand.shape).broadcast(whole.shape)
        return self.part(operand, self.select(whole, spread, window))

    @staticmethod
    def select(value: Value, outer: Window, inner: Window) -> Window:
        selected = outer.select(inner)
        if selected is None:
            raise NeedsCopy(value)
        return selected


def slides(value: Value) -> bool:
    """Whether a tile is computed from sliding windows."""
    return any("window" in op.attrs and op.window.shares_axes for op in tree(value))


def producer(value: Value) -> Value:
    """The value that this is a view of."""
    while view := value.made_by("view"):
        value = view.operands[0]
    return value


def joined_parts(value: Value) -> Sequence[Value]:
    """What a value has been copied together from."""
    op = value.made_by("pad", "concat")
    return op.operands if op else ()


def before_widening(value: Value) -> Value:
    """What a cast between floats has made this from without changing it, or else the value."""
    cast = value.made_by("cast")
    source = cast.operands[0] if cast and not cast.attrs.get("saturate") else value
    both_floats = source.dtype.is_float and value.dtype.is_float
    return source if both_floats and contains(value.dtype, source.dtype) else value
