"""Packed instructions, and the choice of one for each way in which lanes can lie in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd
from typing import Literal, NamedTuple, TypeAlias

from augend.check.npu.instructions import Operand
from augend.ir import Index

LANES, WORD, REGISTERS = 8, 4, 32
VECTOR = LANES * WORD
ALL_LANES = (1 << LANES) - 1
FARTHEST = (1 << 31) - 1
"""A lane's offset in bytes is an i32."""

Offsets: TypeAlias = tuple[int | None, ...]
"""Each lane's distance in bytes from an address, or None for a lane that is not used."""


@dataclass(slots=True, eq=False)
class Register:
    """A value, and the register that it has been given."""

    number: int | None = None


class Address(NamedTuple):
    """`offset` bytes from the first element of `work.operands[operand]`."""

    operand: int
    offset: Index


class Slot(NamedTuple):
    """A vector on the stack."""

    number: int


class Table(NamedTuple):
    """A vector among the program's constants."""

    words: tuple[int, ...]


class Scalar(NamedTuple):
    """The value of an `index` op or the status of a check, by its place in the store's `tree`."""

    place: int


Argument: TypeAlias = Register | Address | Slot | Table | Scalar | int


@dataclass(slots=True, eq=False)
class Instruction:
    """`arguments` are in the assembler's order, after any `result`. It touches only the lanes in
    `mask`, whose `offsets` are there if it reaches memory."""

    mnemonic: str
    result: Register | None = None
    arguments: tuple[Argument, ...] = ()
    mask: int = ALL_LANES
    offsets: Offsets = ()
    size: int = WORD
    """The bytes that each lane reads or writes."""

    @property
    def sources(self) -> list[Register]:
        return [each for each in self.arguments if isinstance(each, Register)]

    @property
    def is_load(self) -> bool:
        return self.result is not None and bool(self.offsets)

    @property
    def address(self) -> Address | None:
        return next((each for each in self.arguments if isinstance(each, Address)), None)

    @property
    def nbytes(self) -> int:
        return self.size * len(set(self.offsets) - {None})


DENSE: Offsets = tuple(range(0, VECTOR, WORD))


def whole_load(result: Register, place: Slot | Table) -> Instruction:
    return Instruction("flw.ps", result, (place,), offsets=DENSE)


def whole_store(value: Register, place: Slot) -> Instruction:
    return Instruction("fsw.ps", None, (value, place), offsets=DENSE)


def mask_of(used: Sequence[bool]) -> int:
    return sum(is_used << lane for lane, is_used in enumerate(used))


Reach: TypeAlias = Literal["", "g"]
"""A mnemonic's letter for an access that passes the caches by. Those with "l", which stop at L2,
would be quicker in the scratchpad, but the vendor's coherence checker loses track of them there."""


class Placement(NamedTuple):
    """An operand's first element is at `residue` plus a multiple of `alignment`."""

    alignment: int
    residue: int
    reach: Reach

    @staticmethod
    def of(operand: Operand, is_uncached: bool) -> Placement:
        start = operand.first_byte
        alignment = gcd(VECTOR, *(factor for _, factor in start.terms))
        return Placement(alignment, start.constant % alignment, "g" if is_uncached else "")

    def at(self, offset: Index) -> Placement:
        alignment = gcd(self.alignment, *(factor for _, factor in offset.terms))
        return Placement(alignment, (self.residue + offset.constant) % alignment, self.reach)


class Form(NamedTuple):
    """An access takes its lanes' offsets from a `table` in a register, or a `pattern` of bits."""

    mnemonic: str
    table: Table | None = None
    pattern: int | None = None


def form_of(place: Placement, offsets: Offsets, size: int, is_store: bool) -> Form:
    """The quickest instruction. None crosses a multiple of 32 bytes: A0 silicon has errata on
    misaligned accesses, and ignores the mask of an uncached store of a whole vector."""
    used, width = [at for at in offsets if at is not None], {1: "b", 2: "h", 4: "w"}[size]
    is_dense = size == WORD and all(
        at in (None, own) for at, own in zip(offsets, DENSE, strict=True)
    )
    is_whole = len(used) == LANES or not (is_store and place.reach)
    if is_dense and is_whole and (place.alignment, place.residue) == (VECTOR, 0):
        return Form(f"f{'s' if is_store else 'l'}w{place.reach}.ps")
    verb = "fsc" if is_store else "fg"
    if not place.reach and size == WORD and not is_store and not any(used):
        return Form("fbc.ps")
    is_in_block = 0 <= place.residue + min(used) <= place.residue + max(used) < place.alignment
    if not place.reach and is_in_block:
        bits = (VECTOR // size - 1).bit_length()
        fields = ((at or 0) % VECTOR // size << bits * lane for lane, at in enumerate(offsets))
        return Form(f"{verb}32{width}.ps", pattern=sum(fields))
    # A short vector shares the table of the whole ones.
    step = offsets[1] or 0
    is_even = all(at in (None, lane * step) for lane, at in enumerate(offsets))
    words = (lane * step if is_even else at or 0 for lane, at in enumerate(offsets))
    return Form(f"{verb}{width}{place.reach}.ps", Table(tuple(words)))


def access(
    form: Form,
    value: Register,
    address: Address,
    offsets: Offsets,
    size: int,
    table: Register | None,
) -> Instruction:
    """A load into `value`, or a store of it. `table` holds the form's, if it has one."""
    between = [each for each in (table, form.pattern) if each is not None]
    mask = mask_of([at is not None for at in offsets])
    if form.mnemonic.startswith("fs"):
        return Instruction(form.mnemonic, None, (value, *between, address), mask, offsets, size)
    return Instruction(form.mnemonic, value, (*between, address), mask, offsets, size)
