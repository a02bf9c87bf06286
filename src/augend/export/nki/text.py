"""Writes lines of Python, with NKI's spelling of types and numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from math import isfinite

from augend.ir import ZERO, Index, Op
from augend.ir.index import combine
from augend.numerics.dtypes import DType, boolean, i64, tf32
from augend.numerics.integers import ceil_div

STATUS = "status"
VECTOR = "nisa.engine.vector"
_WIDTH = 100


def host_type(dtype: DType) -> str:
    """The NumPy type in which it is passed. NKI has no 64-bit type."""
    return {boolean: "uint8", i64: "uint16"}.get(dtype, dtype.storage)


def type_text(dtype: DType) -> str:
    """On the chip, where an i64 is two i32."""
    return "nl." + {tf32: "tfloat32", i64: "int32"}.get(dtype, host_type(dtype))


def float_text(number: float) -> str:
    return repr(float(number)) if isfinite(number) else f'float("{number}")'


class Text:
    """A function's body. `ranges` are those of its loop indices, which have names of our own."""

    def __init__(self, checks: Sequence[Op]) -> None:
        self._checks = checks
        self.lines: list[str] = []
        self.ranges: dict[str, tuple[int, int]] = {}
        self._depth, self._numbers = 1, count(1)

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    def new_name(self, word: str) -> str:
        return f"{word}{next(self._numbers)}"

    def call(self, function: str, **arguments: object) -> None:
        """By keyword, since positions have moved between releases."""
        parts = [f"{key}={value}" for key, value in arguments.items() if value is not None]
        whole = f"{function}({', '.join(parts)})"
        if 4 * self._depth + len(whole) <= _WIDTH:
            self.line(whole)
            return
        for text in (f"{function}(", *(f"    {part}," for part in parts), ")"):
            self.line(text)

    def status_for(self, check: Op) -> int:
        return self._checks.index(check) + 1

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head}:")
        length, ranges = len(self.lines), dict(self.ranges)
        self._depth += 1
        yield
        if len(self.lines) == length:
            self.line("pass")
        self._depth, self.ranges = self._depth - 1, ranges

    @contextmanager
    def loop(self, word: str, start: Index, stop: Index) -> Iterator[Index]:
        name = f"{word}{self._depth}"
        with self.block(f"for {name} in range({'' if start == ZERO else f'{start}, '}{stop})"):
            self.ranges[name] = start.bounds(self.ranges)[0], stop.bounds(self.ranges)[1] - 1
            yield Index.of(name)

    @contextmanager
    def in_runs(self, word: str, extent: int, most: int) -> Iterator[tuple[Index, Index]]:
        """Loops over `extent` in chunks of up to `most`, and gives each one's start and length."""
        if extent <= most:
            yield ZERO, Index(extent)
            return
        with self.loop(word, ZERO, Index(ceil_div(extent, most))) as number:
            start = number * most
            rest = combine("min", Index(most), Index(extent) - start)
            yield start, rest if extent % most else Index(most)
