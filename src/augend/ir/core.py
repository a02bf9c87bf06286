"""Types, values, ops and blocks."""

from __future__ import annotations

import itertools
import linecache
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any, Final, Literal, NamedTuple, TypeAlias

from augend.ir.attributes import Attrs, OpName, Panel, Span
from augend.ir.index import Index, Symbol
from augend.ir.sizes import is_dynamic
from augend.ir.window import Shape, Window
from augend.numerics.dtypes import DType

Level: TypeAlias = Literal["graph", "tile", "engine"]
LEVELS: tuple[Level, ...] = ("graph", "tile", "engine")


class Location(NamedTuple):
    """A place in the user's source, or a model's node."""

    file: str = ""
    line: int = 0
    column: int = -1
    node: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.file else self.node or "<unknown place>"

    @property
    def brief(self) -> str:
        """Without the file's folder."""
        return f"{os.path.basename(self.file)}:{self.line}" if self.file else str(self)

    def explain(self, message: str) -> str:
        """`message` with this place, and the source line where there is one."""
        source = linecache.getline(self.file, self.line).rstrip() if self.file else ""
        if not source:
            return f"{self}: {message}"
        indent = len(source) - len(source.lstrip())
        # Columns count bytes of UTF-8.
        column = len(source.encode()[: self.column].decode(errors="ignore")) - indent
        caret = f"\n    {' ' * column}^" if self.column >= 0 else ""
        return f"{self}: {message}\n    {source.lstrip()}{caret}"


class Type(NamedTuple):
    """A `tile` is an array value, an `acc` an open sum, and a `buffer` a place in memory."""

    kind: Literal["tile", "acc", "buffer"]
    dtype: DType
    shape: Shape
    layout: Panel | None = None

    @property
    def stored_shape(self) -> Shape:
        if self.layout is None:
            return self.shape
        return self.shape[:-2] + self.layout.padded(*self.shape[-2:])

    @property
    def nbytes(self) -> int:
        return prod(self.stored_shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


class Value:
    """An SSA value. `op` made it; a parameter of a function or block has none."""

    __slots__ = ("dtype", "op", "shape", "type")

    def __init__(self, type: Type) -> None:
        self.type: Final = type
        self.dtype: Final = type.dtype
        self.shape: Final = type.shape
        self.op: Op | None = None

    def made_by(self, *names: OpName) -> Op | None:
        return self.op if self.op is not None and self.op.name in names else None


class Block(NamedTuple):
    params: tuple[Value, ...]
    ops: tuple[Op, ...]
    yields: tuple[Value, ...]

    def walk(self) -> list[Op]:
        """Its ops and those inside them, in program order."""
        found = []
        for op in self.ops:
            found.append(op)
            for block in op.blocks:
                found += block.walk()
        return found


@dataclass(slots=True, eq=False)  # A frozen one takes three times as long to make.
class Op:
    name: Final[OpName]
    operands: Final[tuple[Value, ...]]
    attrs: Final[Attrs]
    results: Final[tuple[Value, ...]]
    location: Final[Location]
    blocks: Final[tuple[Block, ...]] = ()
    result: Value = field(init=False, repr=False)
    """Its only result. Passes read this too often for it to be a property."""

    def __post_init__(self) -> None:
        for result in self.results:
            result.op, self.result = self, result

    @property
    def window(self) -> Window:
        return self.attrs["window"]

    @property
    def number(self) -> float:
        """A `const`'s value."""
        value = self.attrs["value"]
        assert not isinstance(value, Index)
        return value

    @property
    def index(self) -> Index:
        """An `index` op's value."""
        value = self.attrs["value"]
        assert isinstance(value, Index)
        return value

    @property
    def spans(self) -> tuple[Span, ...]:
        return self.attrs.get("spans", ())

    def walk(self) -> list[Op]:
        found = [self]
        for block in self.blocks:
            found += block.walk()
        return found

    def iterations(self, at: Mapping[str, int]) -> Iterator[dict[str, int]]:
        """The indices in each iteration of a loop, given those around it."""
        names = [span.name for span in self.spans]
        for point in itertools.product(*(span.values(at) for span in self.spans)):
            yield {**at, **dict(zip(names, point, strict=True))}

    @property
    def is_dynamic(self) -> bool:
        """Whether it mentions a symbol, or has an operand or a result of such a size."""
        sizes = (n for value in (*self.operands, *self.results) for n in value.shape)
        return is_dynamic(*sizes) or any(index.is_dynamic for index in self.own_indices())

    def own_indices(self) -> Iterator[Index]:
        """The index expressions among this op's attributes, those of sizes included."""
        for attr in self.attrs.values():
            if isinstance(attr, Window):
                yield from attr.starts
                yield from _sizes_in(attr.base + attr.shape)
            elif isinstance(attr, Index):
                yield attr
            elif isinstance(attr, Symbol):
                yield from (attr.low, attr.high)
            elif not isinstance(attr, str):
                yield from _sizes_in(attr)
        for span in self.spans:
            yield from (span.start, span.stop)


def _sizes_in(attr: Any) -> list[Index]:
    if type(attr) is tuple:
        return [index for part in attr if type(part) is not int for index in _sizes_in(part)]
    return [Index.of(attr)] if is_dynamic(attr) else []


Role: TypeAlias = Literal["in", "out", "const", "captured", "result"]


class Param(NamedTuple):
    """A tensor that a function is given.

    `in`, `out` (read and written in place) and `const` are among the examples given to
    `compile`. `captured` is a constant that is not, and `result` is returned.
    """

    name: str
    role: Role
    value: Value

    @property
    def is_constant(self) -> bool:
        return self.role in ("const", "captured")

    @property
    def is_written(self) -> bool:
        return self.role in ("out", "result")


class Fixed(NamedTuple):
    """An example that is not a tensor. Its value is already part of the body."""

    name: str
    position: int
    text: str
