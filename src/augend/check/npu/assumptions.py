"""Lists a program's assumptions: what it relies on that the vendor's documents do not say."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from augend.check.npu.instructions import Move, Product, Vector, Work
from augend.check.npu.program import Program
from augend.numerics.dtypes import DType
from augend.numerics.elementary import ROUTINES
from augend.targets.layout import block_of
from augend.targets.record import Fabric
from augend.targets.vector_ops import SCALAR, signature


def assumptions(program: Program) -> list[str]:
    """One sentence for each."""
    fabric = program.target.fabric
    sentences = [text for work in program.work.values() for text in _of_instruction(work, fabric)]
    used = {use for work in program.work.values() for use in _uses(work)}
    sentences += (a.claim for a in fabric.assumptions if used & set(product(a.ops, a.types)))
    return list(dict.fromkeys(sentences))


def _uses(work: Work) -> Iterator[tuple[str, DType]]:
    """Its ops and their operands' types, as an `Assumption` names them."""
    if isinstance(work, Product):
        yield work.instruction.name, work.instruction.a
    for op in work.functions if isinstance(work, Vector) else ():
        name = op.attrs.get("fn", "add") if op.name == "fold" else signature(op)[0]
        yield name, op.operands[0].dtype


def _of_instruction(work: Work, fabric: Fabric) -> Iterator[str]:
    if isinstance(work, Product):
        yield from _of_product(work)
    elif isinstance(work, Move) and not (fabric.has_workers and work.queue.spec.reaches):
        yield from _of_dma(work, fabric) if work.transfer else _of_move(work)
    elif isinstance(work, Vector):
        yield from _of_vector(work, fabric)


def _of_vector(work: Vector, fabric: Fabric) -> Iterator[str]:
    for op, entry in work.entries.items():
        if "check" in op.attrs:
            yield "A failed range check sets a status word, which is read after the launch."
        if entry.mnemonic == SCALAR:
            continue
        is_float_sum = op.name == "fold" and op.result.dtype.is_float and "fn" not in op.attrs
        if is_float_sum and not fabric.is_programmable:
            yield "The vector unit's order of summation is unknown; the bound holds for any."
        if entry.name in ROUTINES:
            yield f"The chip's {entry.name} is taken to give the CPU's bits; it will not."
        if entry.flushes:
            yield "Vector arithmetic counts subnormal operands and results as zero."
        if "wrap" in op.attrs and op.name != "cast":
            yield f"{op.result.dtype} vector arithmetic wraps around."


def _of_product(work: Product) -> Iterator[str]:
    instruction, buffer = work.instruction, work.target.buffer
    if instruction.adder in ("stepwise", "flushing"):
        subnormals = "count subnormals as zero" if instruction.flushes else "keep subnormals"
        yield (
            "The matrix unit adds exact products in ascending order, as the vendor's library does. "
            f"Each addition is taken to round to nearest, and to {subnormals}."
        )
    elif instruction.adder:
        yield (
            "The chip multiplies as its emulator does. Subnormal operands and sums count as zero, "
            "which is an underflow and outside the error bound."
        )
        if instruction.adder == "truncating":
            yield f"{instruction.name} rounds toward zero, so terms of one sign add up short."
    elif instruction.acc.is_float and instruction.chain:
        yield (
            f"The matrix unit is taken to add exact products in chains of {instruction.chain}, and "
            "those as a tree; the bound holds for any order."
        )
    elif instruction.acc.is_float:
        yield (
            "The matrix unit's order of summation is unknown: each instruction's products are "
            f"summed in f64, added to the accumulator and rounded once to {instruction.acc}. "
            "Subnormals are taken to be kept."
        )
    elif instruction.overflow == "saturates":
        yield f"{instruction.name} saturates after every {instruction.depth} terms."
    block = block_of(buffer.memory, buffer.type)
    if work.phase and buffer.memory.flag_bytes and block and buffer.type.shape[-2] % block[0]:
        yield f"A block with fewer than {block[0]} valid rows uses all of its unit flags."


def _of_dma(work: Move, fabric: Fabric) -> Iterator[str]:
    yield "A finished descriptor can be rewritten while others run, in any tile."
    route = fabric.route(work.source.buffer.memory, work.target.buffer.memory)
    if route and route.evidence.kind == "guessed":
        yield f"A move from {route.source} reaches one core by {route.evidence.source}."
    if work.shared_by != "core":
        yield "A core with no tile in a wave drops what is multicast to it."


def _of_move(work: Move) -> Iterator[str]:
    if work.is_atomic and work.target.buffer.type.dtype.is_float:
        yield "Atomic float adds land in program order; on the chip their order is unknown."
    shape = work.target.window.shape
    if not shape or shape[-1] < 2 or any(x.buffer.memory.partitions for x in work.operands):
        return
    reads, writes = work.source.strides(shape), work.target.strides(shape)
    start, end = work.source.buffer.memory, work.target.buffer.memory
    moving = [stride for stride, extent in zip(reads, shape, strict=True) if extent > 1]
    transposes = end.holds == "staging" and (moving[:-1] == [1] or shape[-2:-1] == (1,))
    if writes[-1] != 1 or not (reads[-1] == 1 or (transposes and reads[-1] > 0)):
        yield f"A move from {start.space} to {end.space} can stride along its innermost axis."
