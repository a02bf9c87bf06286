"""An embedding of floats, in a layout that a lookup and a tied product can both read in place."""

from __future__ import annotations

from typing import Any

from augend.lang.arranging import arange, gather
from augend.lang.products import matmul
from augend.lang.trace import current
from augend.lang.values import Tensor
from augend.numerics.dtypes import Array, i32


class Panels:
    """The values are (panels, width, tokens of a panel), and the first `count` tokens are real."""

    def __init__(self, values: Array, count: int, name: str) -> None:
        self._table, self._count = Tensor(current().builder.constant(name, values)), count

    def rows(self, ids: Any) -> Any:
        """The embeddings of ids that are known to be in the table."""
        table, (_, width, tokens) = self._table, self._table.shape
        starts = ids // tokens * (width * tokens) + ids % tokens
        places = starts[:, None] + arange(width, None, 1, i32) * tokens
        return gather(table.reshape(table.size), places)

    def product(self, x: Any, name: str) -> Any:
        """Of each row of `x` with each embedding."""
        panels, _, tokens = self._table.shape
        y = matmul(x, self._table, name=name).transpose(1, 0, 2)
        return y.reshape(x.shape[0], panels * tokens)[:, : self._count]
