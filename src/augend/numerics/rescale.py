"""TOSA's rescale as integer steps, for every emitter. `exact.scale` is what they must equal.

An emitter gives `apply(fn, *operands)`, which emits one wrapping step on its own kind of value.
`fn` is named as in a `map` op, and an operand may be a Python integer.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from augend.numerics.dtypes import DType
from augend.numerics.exact import DOUBLE_ROUNDING_STEP

Apply: TypeAlias = Callable[..., Any]

_LOW_WORD = (1 << 32) - 1


def half_away(apply: Apply, sign: Any, half: Any, step: Any) -> Any:
    """What to add before the shift. Double rounding moves the half away from zero by `step`.

    `step` is None for single rounding. `sign` has the input's sign, or is None if none is negative.
    """
    if step is None:
        return half
    above = apply("add", half, step)
    if sign is None:
        return above
    return apply("where", apply("lt", sign, 0), apply("sub", half, step), above)


def _half_and_step(apply: Apply, shift: Any, is_double: bool) -> tuple[Any, Any]:
    half = apply("shl", 1, apply("sub", shift, 1))
    step = apply("where", apply("lt", 31, shift), DOUBLE_ROUNDING_STEP, 0) if is_double else None
    return half, step


def scaled(
    apply: Apply, x: Any, multiplier: Any, shift: Any, is_double: bool, is_signed: bool = True
) -> Any:
    """`x * multiplier / 2**shift`, rounded, in 64-bit steps. The product must fit 63 bits."""
    half, step = _half_and_step(apply, shift, is_double)
    product = apply("mul", x, multiplier)
    # The multiplier is not negative, so the product has the input's sign where that matters.
    half = half_away(apply, product if is_signed else None, half, step)
    return apply("shr", apply("add", product, half), shift)


def _scaled_wide(
    apply: Apply, x: Any, multiplier: Any, shift: Any, is_double: bool, is_signed: bool
) -> Any:
    """The same for any i64, whose product is `high * 2**32 + low`. It saturates far beyond i32."""
    add, sub, mul, shr, mask = (partial(apply, fn) for fn in ("add", "sub", "mul", "shr", "and"))
    part = mul(mask(x, _LOW_WORD), multiplier)
    half = half_away(apply, x if is_signed else None, *_half_and_step(apply, shift, is_double))
    low = add(mask(part, _LOW_WORD), half)
    high = add(add(mul(shr(x, 32), multiplier), shr(part, 32)), shr(low, 32))
    first = apply("min", shift, 32)
    limit = shr(1 << 62, sub(32, first))
    kept = apply("shl", apply("max", apply("min", high, limit), sub(0, limit)), sub(32, first))
    return shr(add(kept, shr(mask(low, _LOW_WORD), first)), sub(shift, first))


def finished(apply: Apply, value: Any, zero: Any, dtype: DType) -> Any:
    """A scaled value plus the zero point, clamped to the result's type."""
    return apply("max", apply("min", apply("add", value, zero), dtype.max), dtype.min)


def in_64_bits(
    apply: Apply,
    operands: Sequence[Any],
    dtype: DType,
    is_double: bool,
    is_wide: bool,
    is_signed: bool = True,
) -> Any:
    """The whole op. With `is_wide`, the product of input and multiplier may pass 63 bits."""
    x, multiplier, shift, zero = operands
    steps = _scaled_wide if is_wide else scaled
    return finished(apply, steps(apply, x, multiplier, shift, is_double, is_signed), zero, dtype)
