"""Chooses the instruction for a product, from what the proof knows of its operands."""

from __future__ import annotations

from typing import NamedTuple

from augend.check.refusals import is_in_a_model, said_once
from augend.errors import UnsupportedError
from augend.ir import Function, Op, Value
from augend.ir.ops import terms_of
from augend.ir.sizes import typical
from augend.numerics.dtypes import DType, f32, i32
from augend.numerics.floats import FORMATS, contains
from augend.targets.record import Instruction, Target

_BYTES_PER_CYCLE = 32
_CYCLES_PER_ROW_SUM = 4

Limits = tuple[int, ...]
"""The lowest and the highest value of an operand, and then those of its zero point."""


class Form(NamedTuple):
    """An operand as an instruction gets it: less its zero point if `centred`, else plus `shift`.

    `magnitude` is the largest absolute value that it then has.
    """

    centred: bool
    shift: int
    magnitude: int
    zero: int
    """The largest absolute value of the zero point that is left to correct for."""

    @property
    def has_zero_point(self) -> bool:
        return self.zero != 0


class Choice(NamedTuple):
    instruction: Instruction
    a: Form
    b: Form
    copies_a: bool
    """Whether `a` must be converted or packed before the instruction can read it."""


def _forms(limits: Limits, dtype: DType) -> list[Form]:
    """The ways in which an operand fits `dtype`: centred, and with the first shift that does."""
    low, high, least_zero, most_zero = limits
    forms = []
    if dtype.holds(low - most_zero, high - least_zero) and (least_zero, most_zero) != (0, 0):
        forms.append(Form(True, 0, max(most_zero - low, high - least_zero), 0))
    for shift in (0, dtype.min - low, dtype.max - high):
        if dtype.holds(low + shift, high + shift):
            size = max(-low - shift, high + shift)
            zero = max(abs(least_zero + shift), abs(most_zero + shift))
            return [*forms, Form(False, shift, size, zero)]
    return forms


def _limits(op: Op) -> tuple[Limits, Limits]:
    """Of `a` and of `b`."""
    unknown = [n for v in op.operands[1:] for n in (v.dtype.min, v.dtype.max)] + [0] * 4
    ranges = tuple(op.attrs.get("ranges") or unknown)
    return ranges[0:2] + ranges[4:6], ranges[2:4] + ranges[6:8]


def as_stored(op: Op) -> Form:
    """The form of a product's right operand that leaves its values alone."""
    return next(form for form in _forms(_limits(op)[1], op.operands[2].dtype) if not form.centred)


def is_readable(a: Value, instruction: Instruction) -> bool:
    """Whether the instruction can take its left operand from where it is."""
    load = a.made_by("load")
    if load is None or a.dtype is not instruction.a:
        return False
    return instruction.depth == 1 or a.shape[-1] == 1 or load.window.strided()[1][-1] == 1


def _takes_floats(instruction: Instruction, op: Op) -> bool:
    """Operands may be widened to it, since that changes no value."""
    is_allowed = instruction.pair_bits is None or op.attrs.get("imprecise", False)
    return is_allowed and contains(instruction.a, op.operands[1].dtype)


def _exactly_in_floats(instruction: Instruction, sides: tuple[Limits, Limits]) -> list[Choice]:
    """Centred integers are floats too, if they have few enough bits. The proof covers the sum."""
    if instruction.acc is not f32 or instruction.a.bits < 16:
        return []
    a, b = (Form(True, 0, max(most - low, high - least), 0) for low, high, least, most in sides)
    fits = max(a.magnitude, b.magnitude) * FORMATS[instruction.a].unit <= 1
    return [Choice(instruction, a, b, True)] if fits else []


def check_products(function: Function, target: Target) -> None:
    """Lists all the products that the target has no instruction for."""
    products = (op for op in function.body.walk() if op.name == "mma")
    lacking = [op for op in products if 0 not in op.operands[1].shape and not _choices(op, target)]
    if lacking:
        raise said_once((op.location, _problem(op, target)) for op in lacking)


def _problem(op: Op, target: Target) -> str:
    total, a, b = (value.dtype for value in op.operands[:3])
    advice = _advice_on_model(op, target) if is_in_a_model(op.location) else _advice(op, target)
    return f"{target.name} cannot multiply {a} by {b} into {total}; {advice}"


def _advice_on_model(op: Op, target: Target) -> str:
    total, a = op.operands[:2]
    narrow = next((unit.a for unit in target.instructions if unit.acc is f32), None)
    if narrow and a.dtype is total.dtype is f32 and "wide" not in op.attrs:
        return (
            f"to round the operands to {narrow}, pass --auto-cast matmul "
            '(precision=ag.Precision(auto_cast="matmul") in Python)'
        )
    form = "f32 form" if total.dtype.is_float else "int8 form"
    return f"use the model's {form}, or another target"


def _advice(op: Op, target: Target) -> str:
    total, a = op.operands[:2]
    units = [unit for unit in target.instructions if unit.acc.is_float == total.dtype.is_float]
    if not units:
        return "cast the operands to a float type, or use another target"
    if total.dtype.is_float and all(unit.acc is not total.dtype for unit in units):
        return f"it adds in {units[0].acc}, so use an algorithm that does"
    kinds = " or ".join(dict.fromkeys(unit.a.name for unit in units))
    rounding = ", or let auto-cast round them (--auto-cast matmul)" * (a.dtype.name == "f32")
    return f"it multiplies {kinds}, so convert the operands with ag.cast{rounding}"


def _choices(op: Op, target: Target) -> list[Choice]:
    total, a = op.operands[:2]
    sides, choices = _limits(op), []
    for instruction in target.instructions:
        if total.dtype is i32 and not target.multiplies_integers:
            choices += _exactly_in_floats(instruction, sides)
        # Only the proof or a kernel knows the values, so it names an instruction that needs them.
        never_saturates = instruction.summed or instruction.splits_bytes
        is_special = never_saturates or instruction.skips_zeros
        named = op.attrs.get("instruction", None if is_special else instruction.name)
        if instruction.acc is not total.dtype or named != instruction.name:
            continue
        if total.dtype.is_float and not _takes_floats(instruction, op):
            continue
        readable = is_readable(a, instruction)
        if total.dtype.is_float or (instruction.a is instruction.b is instruction.acc):
            # In the accumulator's own type, even a subtraction that wraps gives the right sum.
            plain = Form(len(op.operands) > 3, 0, 0, 0)
            choices.append(Choice(instruction, plain, plain, plain.centred or not readable))
            continue
        for left in _forms(sides[0], instruction.a):
            for right in _forms(sides[1], instruction.b):
                limit = None if never_saturates else instruction.pair_limit
                if limit is None or 2 * left.magnitude * right.magnitude <= limit:
                    copies = left.centred or left.shift != 0 or not readable
                    choices.append(Choice(instruction, left, right, copies))
    return choices


def choose(op: Op, target: Target, bits: int | None = None) -> Choice:
    """The cheapest instruction per row of `a`, so a short last tile agrees with the full ones.

    An instruction whose operands are `bits` wide comes before any other.
    """
    depth, columns = typical(terms_of(op)), typical(op.operands[0].shape[1])
    if not (choices := _choices(op, target)):
        raise UnsupportedError(op.location.explain(_problem(op, target)))

    def cost(choice: Choice) -> tuple[bool, float, bool]:
        instruction = choice.instruction
        one_pass = depth * instruction.a.itemsize / _BYTES_PER_CYCLE
        cycles = depth * max(columns, instruction.columns) / instruction.products_per_cycle
        cycles += choice.copies_a * one_pass
        cycles += choice.b.has_zero_point * (one_pass + _CYCLES_PER_ROW_SUM)
        return instruction.a.bits != bits, cycles, choice.a.has_zero_point

    return min(choices, key=cost)
