"""Makes well-typed IR in one normal form, so that text and passes agree on it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, Unpack, cast, get_args

import numpy as np

from augend.errors import CapacityError, InputError, KernelError
from augend.ir.attributes import Attrs, OpName, Span
from augend.ir.core import Block, Fixed, Level, Location, Op, Param, Role, Type, Value
from augend.ir.function import Function
from augend.ir.index import Index, Ranges, Symbol, assume
from augend.ir.ops import infer
from augend.ir.sizes import INTEGER, dimensions_of, symbols_of
from augend.ir.type_rules import IllTyped, need
from augend.ir.window import Shape, Window
from augend.numerics.dtypes import Array, DType, as_dtype

Values: TypeAlias = Sequence[Value]

_MOST_AXES = 64  # NumPy's limit
_INDEXED = {
    key for key, kind in Attrs.__annotations__.items() if {Index, Window} & {kind, *get_args(kind)}
}
"""The attributes that can mention a loop index."""


class _Checked(dict[str, Any]):
    """The attributes of an op whose type has been inferred from them."""

    __slots__ = ()


class Builder:
    """Appends ops to the block being built. It folds loops and branches that `ranges` decides."""

    def __init__(self, name: str, level: Level) -> None:
        self.name = name
        self.level = level
        self.location = Location()
        self.ranges: dict[str, tuple[int, int]] = {}
        self.params: list[Param] = []
        self.constants: dict[str, Array] = {}
        self.fixed: list[Fixed] = []
        self.ops: list[Op] = []
        self.around: list[list[Op]] = []
        """The ops so far of each block that encloses this one."""
        self._names: dict[str, int] = {}

    def error(self, message: str) -> Exception:
        """A wrong graph is wrong input; at the other levels someone wrote a kernel."""
        kind = InputError if self.level == "graph" else KernelError
        return kind(self.location.explain(message))

    def unique(self, name: str, namespace: str = "") -> str:
        """`name`, numbered if it has been given out before."""
        chosen = name
        while f"{namespace}:{chosen}" in self._names:
            self._names[f"{namespace}:{name}"] += 1
            chosen = f"{name}_{self._names[f'{namespace}:{name}']}"
        self._names[f"{namespace}:{chosen}"] = 1
        return chosen

    def param(self, name: str, role: Role, dtype: DType, shape: Shape) -> Value:
        """Declares a tensor. Inputs and results may share a name, as in a model that has them."""
        if len(shape) > _MOST_AXES:
            raise self.error(f"{name} has {len(shape)} dimensions, over the limit of {_MOST_AXES}")
        name = self.unique(name, "result" if role == "result" else "")
        self.params.append(Param(name, role, Value(Type("buffer", dtype, tuple(shape)))))
        return self.params[-1].value

    def constant(self, name: str, values: Array, role: Role = "captured") -> Value:
        """Declares a tensor whose values are copied now, unless nothing can change them."""
        dtype = as_dtype(values.dtype)
        buffer = self.param(name, role, dtype, values.shape)
        try:
            copy = None if _is_immutable(values) else True
            frozen = np.array(values, dtype.numpy, order="C", copy=copy)
        except MemoryError:
            problem = f"there is no memory to copy the constant {name} ({buffer.type})"
            raise CapacityError(self.location.explain(f"{problem}; pass it as an input")) from None
        frozen.flags.writeable = False
        self.constants[self.params[-1].name] = frozen
        return buffer

    def append(self, name: OpName, /, *operands: Value, **attrs: Unpack[Attrs]) -> Op:
        given = _Checked()
        for key, attr in attrs.items():
            if attr is not None and attr is not False:
                given[key] = self._settle(attr) if key in _INDEXED else attr
        if name == "store" and not given.get("phase", True):
            del given["phase"]  # Nothing is left to infer on a queue, so no phase is unspecified.
        try:
            result = infer(name, given, *[operand.type for operand in operands])
        except IllTyped as problem:
            raise self.error(f"{problem}{self._advice(operands, given.get('window'))}") from None
        results = () if result is None else (Value(result),)
        self.ops.append(Op(name, operands, cast(Attrs, given), results, self.location))
        return self.ops[-1]

    def _advice(self, operands: Values, window: Window | None) -> str:
        shapes = [value.shape for value in operands] + ([window.shape] if window else [])
        sizes = [n for shape in shapes for n in shape] * (self.level != "graph")
        if len(dimensions_of(sizes)) > 1:
            return "; axes that must agree need the same ag.Dim, or an assert that they do"
        if read := [name for name in symbols_of(map(Index.of, sizes)) if name.startswith(INTEGER)]:
            return f"; {min(read)} comes from an array, so for a fixed length write x[p : p + 8]"
        return ""

    def repeat(self, op: Op, operands: Values) -> Op:
        """`op` again, on other operands. Its type is inferred only if it could have changed."""
        attrs = op.attrs
        is_same = type(attrs) is _Checked
        for place, old in enumerate(op.operands):
            is_same &= operands[place].type == old.type
        for key in _INDEXED.intersection(attrs):
            is_same &= self._settle(attr := attrs.get(key)) is attr
        if not is_same:
            return self.append(op.name, *operands, **attrs)
        results = op.results and (Value(op.result.type),)
        self.ops.append(Op(op.name, tuple(operands), attrs, results, self.location))
        return self.ops[-1]

    def emit(self, name: OpName, /, *operands: Value, **attrs: Unpack[Attrs]) -> Value:
        return self.append(name, *operands, **attrs).result

    def _settle(self, attr: Any) -> Any:
        if isinstance(attr, Window):
            for at in attr.starts:
                if at.terms and at.simplify(self.ranges) is not at:
                    return attr.map_starts(self.simplify)
            return attr
        return self.simplify(attr) if isinstance(attr, Index) else attr

    def simplify(self, index: Index) -> Index:
        return index.simplify(self.ranges)

    def const(self, value: float, dtype: DType, shape: Shape = ()) -> Value:
        number = float(value) if dtype.is_float else int(value)
        return self.emit("const", value=number, dtype=dtype, shape=shape)

    def load(self, buffer: Value, window: Window | None = None) -> Value:
        return self.emit("load", buffer, window=window or Window.whole(buffer.shape))

    def store(
        self, buffer: Value, value: Value, /, window: Window | None = None, **attrs: Any
    ) -> None:
        self.append("store", buffer, value, window=window or Window.whole(buffer.shape), **attrs)

    def view(self, value: Value, window: Window) -> Value:
        if window == Window.whole(value.shape):
            return value
        if filler := value.made_by("const"):
            return self.const(filler.number, value.dtype, window.shape)
        return self.emit("view", value, window=window)

    def spread(self, value: Value, shape: Shape) -> Value:
        """A tile, broadcast to `shape`."""
        return self.view(value, Window.whole(value.shape).broadcast(shape))

    def cast(self, value: Value, /, dtype: DType, **attrs: Any) -> Value:
        if value.dtype is dtype:
            return value
        if (filler := value.made_by("const")) and not value.dtype.is_float:
            number = int(filler.number)
            if dtype.holds(number, number) or number == 0:
                return self.const(number, dtype, value.shape)
        return self.emit("cast", value, dtype=dtype, **attrs)

    def spill(self, value: Value) -> Value:
        """The same tile, written to a new buffer and read back."""
        buffer = self.emit("alloc", dtype=value.dtype, shape=value.shape)
        self.store(buffer, value)
        return self.load(buffer)

    def index_name(self, wanted: str) -> str:
        """A name for a loop index that hides none in scope."""
        while wanted in map(str, self.ranges):
            wanted += "_"
        return wanted

    @contextmanager
    def within(self, ranges: Ranges) -> Iterator[None]:
        outer, self.ranges = self.ranges, dict(ranges)
        try:
            yield
        finally:
            self.ranges = outer

    def block(self, params: Values, body: Callable[[], Values | None]) -> Block:
        outer, self.ops, location = self.ops, [], self.location
        self.around.append(outer)
        try:
            yields = tuple(body() or ())
            return Block(tuple(params), tuple(self.ops), yields)
        finally:
            self.ops, self.location = self.around.pop(), location

    def loop(
        self,
        spans: Sequence[Span],
        inits: Values,
        body: Callable[[Values], Values | None],
        **attrs: Any,
    ) -> Values:
        """Runs `body` over `spans`, from `inits`. Only a `parallel` loop has several spans."""
        spans = [Span(s.name, self.simplify(s.start), self.simplify(s.stop)) for s in spans]
        if any((s.stop - s.start).bounds(self.ranges)[1] <= 0 for s in spans):
            return inits
        ranges = loop_ranges(spans, self.ranges)
        once = (s for s in spans if s.start.is_constant and s.stop == s.start + 1)
        folded = {span.name for span in once if not isinstance(span.name, Symbol)}
        several = [span for span in spans if span.name not in folded]
        # Even one iteration has to be given to a worker.
        spans = several or spans[: bool(attrs.get("workers"))]
        with self.within(ranges):
            if not spans:
                return body(inits) or ()
            params = [Value(init.type) for init in inits]
            block = self.block(params, lambda: body(params))
        return self.close_loop(spans, inits, block, **attrs)

    def close_loop(
        self, spans: Sequence[Span], inits: Values, block: Block, **attrs: Any
    ) -> Values:
        """A `for` around a finished block."""
        self._same_types(inits, block.yields, "a loop changes the type of a value that it carries")
        given = {"spans": tuple(spans)} | {key: value for key, value in attrs.items() if value}
        return self._control("for", inits, cast(Attrs, given), inits, block)

    def branch(
        self,
        condition: Index,
        then: Callable[[], Values | None],
        other: Callable[[], Values | None],
    ) -> Values:
        condition = self.simplify(condition)
        if condition.is_constant:
            return (then if condition.constant else other)() or ()
        blocks = []
        for holds, body in ((True, then), (False, other)):
            with self.within(assume(self.ranges, condition, holds)):
                blocks.append(self.block((), body))
        return self.join(condition, *blocks)

    def join(self, condition: Index, then: Block, other: Block) -> Values:
        """An `if` of two finished blocks."""
        self._same_types(then.yields, other.yields, "the arms of a branch give different types")
        return self._control("if", (), {"condition": condition}, then.yields, then, other)

    def region(self, name: OpName, body: Callable[[], Values | None]) -> None:
        self._control(name, (), {}, (), self.block((), body))

    def _same_types(self, left: Values, right: Values, problem: str) -> None:
        try:
            need([v.type for v in left] == [v.type for v in right], problem)
            need(all(v.type.kind != "buffer" for v in left), "a buffer cannot be carried")
        except IllTyped as error:
            raise self.error(str(error)) from None

    def _control(
        self, name: OpName, operands: Values, attrs: Attrs, like: Values, *blocks: Block
    ) -> Values:
        results = tuple(Value(value.type) for value in like)
        self.ops.append(Op(name, tuple(operands), attrs, results, self.location, blocks))
        return results

    def finish(self) -> Function:
        """The function as built, results last."""
        params = tuple(
            sorted(self.params, key=lambda p: (p.role == "result", p.role == "captured"))
        )
        body = Block((), tuple(self.ops), ())
        return Function(self.name, self.level, params, body, self.constants, tuple(self.fixed))


def _is_immutable(owner: object) -> bool:
    """Whether it is `bytes`, or an aligned and read-only view of some."""
    if isinstance(owner, np.ndarray):
        return owner.flags.aligned and not owner.flags.writeable and _is_immutable(owner.base)
    return isinstance(owner, bytes)


def loop_ranges(spans: Sequence[Span], outer: Ranges) -> dict[str, tuple[int, int]]:
    """The ranges inside a loop over `spans`."""
    own = {s.name: (s.start.bounds(outer)[0], s.stop.bounds(outer)[1] - 1) for s in spans}
    return {**outer, **own}


def block_ranges(op: Op, outer: Ranges) -> list[Ranges]:
    """The ranges inside each of an op's blocks."""
    if op.name == "if":
        return [assume(outer, op.attrs["condition"], holds) for holds in (True, False)]
    return [loop_ranges(op.spans, outer)] * len(op.blocks)


def walk_with_ranges(ops: Sequence[Op], ranges: Ranges) -> Iterator[tuple[Op, Ranges]]:
    """Every op, with the ranges that hold where it stands."""
    for op in ops:
        yield op, ranges
        if op.blocks:
            for block, inner in zip(op.blocks, block_ranges(op, ranges), strict=True):
                yield from walk_with_ranges(block.ops, inner)
