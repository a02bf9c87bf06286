"""exp, log, tanh, erf and sqrt: as the CPU computes them, or around an instruction's domain."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, log, nan
from typing import Any

from augend.backends.npu.legalize.emitter import Emitter, rule
from augend.backends.npu.legalize.rules.division import ONE, normalized, power_of_two, sign_of
from augend.backends.npu.legalize.rules.floats import WHOLE
from augend.backends.npu.legalize.terms import Term, Unreachable, need
from augend.numerics.dtypes import f32, i32
from augend.numerics.elementary import ROUTINES
from augend.numerics.floats import FORMATS


class _Singles:
    """What `numerics.elementary` needs besides the operators."""

    form = FORMATS[f32]

    def __init__(self, e: Emitter) -> None:
        self.e = e

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        return self.e("where", condition, a, b)

    def copysign(self, size: Any, sign: Any) -> Any:
        return self.e("copysign", size, sign)

    def power_of_two(self, exponent: Any) -> Any:
        low_bits = self.e.bits(exponent + (1.5 * WHOLE + self.form.bias))
        return self.e.from_bits(self.e("wrapping", low_bits, ONE.bit_length() - 1, fn="shl"), f32)

    def split(self, x: Any) -> tuple[Any, Any]:
        e, size = self.e, self.e.bits(x) & i32.max
        exponent = (size >> self.form.fraction_bits) - self.form.bias
        fraction = e.from_bits(size & ONE - 1 | self.form.bias * ONE, f32)
        return fraction, e("cast", exponent, dtype=f32)


@rule(*ROUTINES, floats=True)
def _as_on_the_cpu(e: Emitter, x: Term, name: str) -> Term:
    need(x.dtype is f32)
    result: Term = ROUTINES[name](_Singles(e), x)
    return result


def _on_positives(e: Emitter, x: Term, at_zero: Any, compute: Callable[[Term], Term]) -> Term:
    """`compute` need only be right where `x` is finite and above zero."""
    is_plain = (x > 0.0) & (x < inf)
    special = e("where", x > 0.0, x, e("where", x >= 0.0, at_zero, nan))
    return e("where", is_plain, compute(is_plain), special)


@rule("log", "sqrt", floats=True)
def _within_domain(e: Emitter, x: Term, name: str) -> Term:
    """Scales the ends of the range into the domain of an instruction."""
    need(x.dtype is f32)
    limit, step = 2.0**60, 2.0**100
    entry = e.catalogue.find(name, f32, "t", limits=(1 / limit, limit))
    if entry is None:
        raise Unreachable

    def by_size(small: float, large: float, other: float) -> Term:
        return e("where", x < 1 / limit, small, e("where", x > limit, large, other))

    def compute(is_plain: Term) -> Term:
        scaled = e("where", is_plain, x * by_size(step, 1 / step, 1.0), 1.0)
        result = e.term(e.instruction(entry, f32, [e.held(scaled, f32)]))
        if name == "log":
            return result + by_size(-log(step), log(step), 0.0)
        return result * by_size(step**-0.5, step**0.5, 1.0)

    return _on_positives(e, x, -inf if name == "log" else x, compute)


@rule("sqrt", floats=True)
def _square_root(e: Emitter, x: Term) -> Term:
    """Correctly rounded. A float estimate leaves a remainder that a word holds exactly."""
    need(x.dtype is f32)

    def compute(_: Term) -> Term:
        digits, exponent = normalized(e, x)
        digits = digits + digits * (exponent & 1)
        m = e("cast", digits, dtype=f32) * 2.0**-23
        # Newton's steps toward 1 / sqrt(m), for m from 1 to 4.
        inverse = e.from_bits(0x5F3759DF - ((e.bits(m) & i32.max) >> 1), f32)
        for _step in range(3):
            inverse = inverse * (1.5 - m * 0.5 * inverse * inverse)
        root = e("nearest", m * inverse * 2.0**24, low=1 << 23, high=1 << 26)
        square = e("wrapping", root, root, fn="mul")
        rest = e("wrapping", e("wrapping", digits, 25, fn="shl"), square, fn="sub")
        step = e("nearest", e("cast", rest, dtype=f32) * inverse * 2.0**-25, low=-16, high=16)
        moved = e("wrapping", step, root * 2 + step, fn="mul")
        odd = (root + step) * 2 + sign_of(e, e("wrapping", rest, moved, fn="sub"))
        return e("cast", odd, dtype=f32) * power_of_two(e, (exponent >> 1) - 25)

    return _on_positives(e, x, x, compute)
