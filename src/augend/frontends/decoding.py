"""The graph of one step of a decoder, which every format's importer builds in the same form.

| parameter | role | holds |
|---|---|---|
| `ids` | in | the new tokens |
| `earlier` | in | an element for each earlier token; only its length is used |
| `logits` | out | a row for each of the last few new tokens, or none |
| any other | out | state of a fixed shape, which a session keeps between calls |
"""

from __future__ import annotations

from typing import Any

from augend.ir import Builder, Function, Index, Location, Window
from augend.ir.dim import Dim
from augend.ir.index import Symbol
from augend.ir.rewrite import without_dead_ops
from augend.ir.sizes import DIMENSION, size_of
from augend.lang.arithmetic import cast
from augend.lang.arranging import arange
from augend.lang.composites import trailing_attention
from augend.lang.masking import guard_discarded
from augend.lang.trace import current
from augend.lang.values import Symbolic, Tensor
from augend.numerics.dtypes import f32, i32

MOST_TOKENS = 128
"""A longer prompt takes several steps, which bounds the scratch space."""


def _dimension(name: str, least: int, limit: int, most: int) -> int:
    if least == most:
        return most
    return size_of(
        Index.of(Symbol(DIMENSION + name, Index(least), Index.of(limit), Dim(name, most)))
    )


class Step:
    """`tokens` new tokens follow `past` earlier ones, and the last `rows` of them get logits.

    It is used while a trace of the builder is active.
    """

    def __init__(self, builder: Builder, context: int) -> None:
        self._builder, self.context, most = builder, context, min(MOST_TOKENS, context)
        self.tokens = _dimension("tokens", 1, most, most)
        self.past = _dimension("past", 0, context - self.tokens, context - 1)
        self.rows = _dimension("rows", 0, self.tokens, most)
        self.ids = Tensor(builder.param("ids", "in", i32, (self.tokens,)))
        builder.param("earlier", "in", i32, (self.past,))

    def positions(self) -> Any:
        """Those of the new tokens."""
        return arange(self.past, self.past + self.tokens, 1, i32)

    def attend(self, name: str, q: Symbolic, k: Symbolic, v: Symbolic, scale: float) -> Any:
        """Appends to a layer's cache, and attends to it. Arrays are (tokens, heads, depth)."""
        keys, values = self.appended(f"{name}.keys", k), self.appended(f"{name}.values", v)
        y = trailing_attention(cast(q, f32).transpose(1, 0, 2), keys, values, scale, name)
        return y.transpose(1, 0, 2)

    def appended(self, name: str, new: Symbolic) -> Tensor:
        """Writes the new rows in place, and gives all the rows so far."""
        builder, (tokens, heads, depth) = self._builder, new.shape
        cache = builder.param(name, "out", f32, shape := (heads, self.context, depth))
        rows = cast(new, f32).transpose(1, 0, 2).read()
        builder.store(cache, rows, Window.block(shape, (0, Index.of(self.past), 0), rows.shape))
        return Tensor(cache, Window.block(shape, (0, 0, 0), (heads, self.past + tokens, depth)))

    def last_rows(self, x: Symbolic) -> Any:
        """Of an array with a row for each new token, those that get logits."""
        return x[self.tokens - self.rows :]

    def finish(self, logits: Symbolic) -> Function:
        builder, current().pinned = self._builder, Location(node="logits")
        value = cast(logits, f32).read()
        builder.store(builder.param("logits", "out", f32, (self.rows, value.shape[-1])), value)
        return guard_discarded(without_dead_ops(builder.finish()))
