"""Adds an elementwise sum of small products, such as a depthwise filter's, two at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from augend.backends.cpu.codegen.code import Code, Reg
from augend.backends.cpu.codegen.dots import multiply_add
from augend.backends.cpu.codegen.vectors import joined, parts, resize_items, shuffle, splat, vector
from augend.ir import Op, Value
from augend.ir.expressions import operands_of
from augend.ir.ops import may_fail
from augend.numerics.dtypes import i16, i32
from augend.targets.record import Instruction, Target

_FEWEST_TERMS, _MOST_TERMS = 3, 64


def _terms(value: Value) -> list[Value]:
    terms, pending = list[Value](), [value]
    while pending:
        value = pending.pop()
        added = operands_of(value, "add") if len(terms) + len(pending) < _MOST_TERMS else ()
        if added and value.op and not may_fail(value.op):
            pending += added[::-1]
        else:
            terms.append(value)
    return terms


def _narrow_factors(term: Value) -> tuple[Value, ...]:
    """Those of a product, before they were widened, if both fit i16."""
    casts = (factor.made_by("cast") for factor in operands_of(term, "mul"))
    factors = tuple(cast.operands[0] for cast in casts if cast)
    fit = all(x.dtype.is_integer and i16.holds(x.dtype.min, x.dtype.max) for x in factors)
    return factors if len(factors) == 2 and fit else ()


class PairedSum(NamedTuple):
    """It takes the elements of two vectors of sums at once, which fill one vector of i16."""

    instruction: Instruction
    lefts: tuple[Value, ...]
    rights: tuple[Value, ...]
    others: list[Value]
    """The terms that are no such products."""

    @property
    def lanes(self) -> int:
        return 2 * self.instruction.columns

    def interleaved(
        self, code: Code, factors: tuple[Value, ...], evaluate: Callable[[Value], Reg]
    ) -> list[list[Reg]]:
        """Each two factors side by side, as unpacking leaves them: within each 16 bytes, the low
        half goes to the first vector and the high half to the second."""
        lanes = self.lanes
        words = [resize_items(code, evaluate(x), 16, bool(x.dtype.min)) for x in factors]
        words += [splat(0, words[0].type)] * (len(words) % 2)
        low = [n // 8 * 8 + n % 8 // 2 + n % 2 * lanes for n in range(lanes)]
        return [
            [shuffle(code, a, b, [pick + half for pick in low]) for half in (0, 4)]
            for a, b in zip(words[::2], words[1::2], strict=True)
        ]

    def total(self, code: Code, lefts: list[list[Reg]], rights: list[list[Reg]]) -> Reg:
        halves = [splat(0, vector("i32", self.instruction.columns))] * 2
        for pair in zip(lefts, rights, strict=True):
            steps = zip(halves, *pair, strict=True)
            halves = [multiply_add(code, self.instruction, *step) for step in steps]
        both, half = joined(code, halves), parts(halves[0])[0]
        order = [n // 8 * 4 + n % 4 + n % 8 // 4 * half for n in range(self.lanes)]
        return shuffle(code, both, None, order)


def paired_sum(op: Op, target: Target) -> PairedSum | None:
    """Wider vectors gain nothing by it, since their one shuffle unit would be as busy as before."""
    if op.result.dtype is not i32 or op.attrs.get("fn") != "add":
        return None
    units = (i for i in target.instructions if (i.a, i.b, i.depth, i.rows) == (i16, i16, 2, 1))
    if (instruction := next(units, None)) is None or target.processor.vector_bytes > 32:
        return None
    terms = [(term, _narrow_factors(term)) for term in _terms(op.result)]
    products = [factors for _, factors in terms if factors]
    if len(products) < _FEWEST_TERMS:
        return None
    lefts, rights = zip(*products, strict=True)
    return PairedSum(instruction, lefts, rights, [term for term, factors in terms if not factors])
