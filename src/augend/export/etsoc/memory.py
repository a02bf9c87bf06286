"""Where operands lie: as C addresses, and as runs of bytes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from augend.check.npu.instructions import Operand
from augend.export import c_syntax
from augend.ir import Index, Value

LINE = 64
_BASES = {"shared": "at->scratch", "private": "own_scratch", "vectors": "ET_SCRATCHPAD"}


@dataclass(frozen=True, kw_only=True)
class Scope(c_syntax.Scope):
    """It also has the C names of the tensors."""

    tensors: Mapping[Value, str]

    def address(self, operand: Operand, further: Index | int = 0) -> str:
        """A `char *`."""
        buffer, offset = operand.buffer, self.text(operand.first_byte + further)
        base = f"at->{self.tensors[buffer.value]}" if buffer.param else _BASES[buffer.memory.holds]
        return base if offset == "0" else f"{base} + {bracketed(offset)}"


def bracketed(text: str) -> str:
    return f"({text})" if " " in text else text


class ByteRanges(NamedTuple):
    """Runs of `length` bytes from `first` on, at each step of the `axes`: (count, stride)."""

    first: int
    length: int
    axes: list[tuple[int, int]]


def runs_under(operand: Operand) -> ByteRanges:
    """Byte ranges that touch the same cache lines as the window, with short gaps filled."""
    item, window = operand.buffer.type.dtype.itemsize, operand.window
    moves = zip(window.strided()[1], window.shape, strict=True)
    first, length = window.flat_reach()[0] * item, item
    axes: list[tuple[int, int]] = []
    for stride, count in sorted((abs(stride) * item, n) for stride, n in moves if stride):
        if not axes and stride - length < LINE:
            length += stride * (count - 1)
        elif axes and stride == axes[-1][0] * axes[-1][1]:
            axes[-1] = axes[-1][0] * count, axes[-1][1]
        else:
            axes.append((count, stride))
    return ByteRanges(first, length, axes)
