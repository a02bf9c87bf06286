"""IR as Python text, which the kernel parser reads back."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from augend.ir.attributes import Panel, Span
from augend.ir.core import Block, Fixed, Level, Op, Param, Value
from augend.ir.dim import UNBOUNDED
from augend.ir.index import ZERO, Index, Symbol
from augend.ir.ops import OPS
from augend.ir.phases import AccPhase, StorePhase
from augend.ir.sizes import DIMENSION, INTEGER, Size
from augend.ir.window import REPEAT, Window
from augend.numerics.dtypes import BY_NAME, Array, DType

LARGEST_INLINE_CONSTANT = 16
RESERVED = frozenset({"ag", "op", "range", "min", "max", "float", *BY_NAME, *keyword.kwlist})
_PREFIXES = {"tile": "t", "acc": "acc", "buffer": "buf"}


def identifier(name: str) -> str:
    """The nearest name that the text can use."""
    word = re.sub(r"\W", "_", name, flags=re.ASCII).lstrip("_")
    is_taken = word in RESERVED or word.startswith((DIMENSION, INTEGER))
    return f"v_{word}" if not word or word[0].isdigit() or is_taken else word


class Printer:
    def __init__(
        self, params: Sequence[Param], constants: Mapping[str, Array], body: Block
    ) -> None:
        self.params, self.constants, self.body = params, constants, body
        self.lines: list[str] = []
        self.names: dict[Value, str] = {}
        self.taken = {str(span.name) for op in body.walk() for span in op.spans}
        self.count = 0

    def function(
        self, name: str, level: Level, fixed: Sequence[Fixed], dimensions: Sequence[Symbol]
    ) -> str:
        declared = [self.declare(param) for param in self.params]
        for each in fixed:
            line = f"{self.claim(each.name)}: op.fixed({each.name!r}, {each.text!r})"
            declared.insert(each.position, line)
        declared[:0] = map(_dimension, dimensions)
        self.lines += [f"@op.{level}({name!r})"]
        self.lines += [f"def {identifier(name)}(", *(f"    {d}," for d in declared), "):"]
        self.block(self.body, 1, [])
        return "\n".join(self.lines) + "\n"

    def claim(self, name: str) -> str:
        word = identifier(name)
        while word in self.taken:
            word += "_"
        self.taken.add(word)
        return word

    def declare(self, param: Param) -> str:
        word = self.names[param.value] = self.claim(param.name)
        parts = [repr(param.role), repr(param.value.dtype), _literal(param.value.shape)]
        if word != param.name:
            parts.append(f"name={param.name!r}")
        values = self.constants.get(param.name) if param.is_constant else None
        if values is not None and values.size <= LARGEST_INLINE_CONSTANT:
            parts.append(f"values={_literal(tuple(values.ravel().tolist()))}")
        return f"{word}: op.tensor({', '.join(parts)})"

    def fresh(self, value: Value) -> str:
        self.count += 1
        self.names[value] = self.claim(f"{_PREFIXES[value.type.kind]}{self.count}")
        return self.names[value]

    def listed(self, values: Iterable[Value]) -> str:
        return ", ".join(self.names[value] for value in values)

    def block(self, block: Block, depth: int, targets: list[str]) -> None:
        indent, before = "    " * depth, len(self.lines)
        for op in block.ops:
            if op.blocks:
                self.control(op, depth)
            else:
                self.lines.append(indent + self.plain(op))
        if targets:
            self.lines.append(f"{indent}{', '.join(targets)} = {self.listed(block.yields)}")
        if len(self.lines) == before:
            self.lines.append(f"{indent}pass")

    def control(self, op: Op, depth: int) -> None:
        indent = "    " * depth
        targets = [self.fresh(result) for result in op.results]
        if op.name == "for":
            self.names.update(zip(op.blocks[0].params, targets, strict=True))
            if targets:
                self.lines.append(f"{indent}{', '.join(targets)} = {self.listed(op.operands)}")
            heads = [f"for {', '.join(span.name for span in op.spans)} in {_space(op)}:"]
        elif op.name == "if":
            heads = [f"if {op.attrs['condition']}:", "else:"]
        else:
            heads = [f"with op.{op.name}():"]
        for head, block in zip(heads, op.blocks, strict=True):
            if head != "else:" or block.ops or targets:
                self.lines.append(indent + head)
                self.block(block, depth + 1, targets)

    def plain(self, op: Op) -> str:
        attrs: Mapping[str, object] = op.attrs
        parts = [self.names[operand] for operand in op.operands]
        for key in (key for key in OPS[op.name].attributes if key in attrs):
            if key == "window" and (subscript := _subscript(op.window, op.operands[0])) is not None:
                parts[0] += subscript
            else:
                parts.append(f"{key}={_literal(attrs[key])}")
        call = f"op.{op.name}({', '.join(parts)})"
        if "binds" in attrs:
            return f"{attrs['binds']} = {call}"
        return f"{self.fresh(op.result)} = {call}  # {op.result.type}" if op.results else call


def _dimension(symbol: Symbol) -> str:
    """Its limits are left out where they are those that its user stated."""
    assert symbol.dim is not None
    most = symbol.dim.max
    parts = [repr(symbol.dim.name)] + [f"max={most}"] * (most is not None)
    parts += [f"low={symbol.low}"] * (symbol.low != ZERO)
    parts += [f"high={symbol.high}"] * (symbol.high != Index(UNBOUNDED if most is None else most))
    return f"{symbol}: op.dim({', '.join(parts)})"


def _space(op: Op) -> str:
    def bounds(span: Span) -> str:
        return f"range({span.stop})" if span.start == ZERO else f"range({span.start}, {span.stop})"

    ranges = ", ".join(map(bounds, op.spans))
    if not op.attrs.get("parallel"):
        return ranges
    attrs: Mapping[str, object] = op.attrs
    given = (key for key in ("cores", "workers", "grid") if key in attrs)
    keywords = "".join(f", {key}={_literal(attrs[key])}" for key in given)
    return f"op.parallel({ranges}{keywords})"


def _subscript(window: Window, source: Value) -> str | None:
    """A dense block of a buffer, as a subscript."""
    if source.type.kind != "buffer" or window.base != source.shape or window.size == 0:
        return None
    if window == Window.whole(source.shape):
        return ""
    dropped = len(window.base) - len(window.shape)
    # A slice would be cut to the array, which may not give the same form of a size.
    if window.is_dynamic:
        return None
    if dropped < 0 or window != Window.block(window.base, window.starts, window.shape):
        return None
    slices = zip(window.starts[dropped:], window.shape, strict=True)
    parts = [*map(str, window.starts[:dropped]), *(f"{at} : {at + n}" for at, n in slices)]
    return f"[{', '.join(parts)}]"


def _literal(value: Any) -> str:
    if isinstance(value, Window):
        axes = tuple(None if axis == REPEAT else tuple(axis) for axis in value.axes)
        return f"op.window({_literal(value.base)}, {value.starts}, {axes}, {_literal(value.shape)})"
    if isinstance(value, Symbol):
        return f"op.symbol('{value}', {value.low}, {value.high})"
    if isinstance(value, Size):
        return str(value.expression)
    if isinstance(value, AccPhase | StorePhase):
        return f"ag.{type(value).__name__}.{value.name}"
    if isinstance(value, Panel):
        listed = f", summed={value.summed}, spare={value.spare}" * bool(value.summed or value.spare)
        flags = ", flagged=True" * value.flagged + listed + ", halved=True" * value.halved
        return f"op.panel({value.group}, {value.lanes}{flags})"
    if isinstance(value, tuple):
        return f"({', '.join(map(_literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    assert isinstance(value, int | float | str | DType | Index)
    return repr(value)
