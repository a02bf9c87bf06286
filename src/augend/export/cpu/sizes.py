"""LLVM IR that checks a C caller's sizes and lays out the arenas, as `runtime/dynamic.py` does."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from augend.backends.cpu.codegen.code import Code, Reg, word
from augend.backends.cpu.codegen.frame import Layout
from augend.errors import CapacityError
from augend.export.source import Source
from augend.ir import Index
from augend.ir.index import Symbol, combine
from augend.ir.sizes import most
from augend.runtime.dynamic import arena_numbers, arena_unit

WRONG_SIZES = -2
"""The status of a call whose sizes the program cannot take."""

_MOST_SCRATCH_BYTES = 1 << 62

# `@lay_out` fills the table's last words. Calls share the packed memory, so each has its own table.
_ENTRIES = """
define i64 @{name}_scratch_bytes({sizes}) nounwind {baseline} {{
  %table = alloca [{words} x i64]
  %bytes.at = alloca i64
  call void @lay_out(ptr %table, ptr %bytes.at, {sizes})
  %bytes = load i64, ptr %bytes.at
  ret i64 %bytes
}}

define i32 @{name}_run(ptr %packed, ptr %scratch, {loop}, {sizes}{slots}) #0 {{
  %table = alloca [{words} x i64]
  %bytes.at = alloca i64
  call void @lay_out(ptr %table, ptr %bytes.at, {sizes})
  %bytes = load i64, ptr %bytes.at
  %is_wrong = icmp slt i64 %bytes, 0
  br i1 %is_wrong, label %wrong, label %right
right:
  call void @llvm.memcpy.p0.p0.i64(ptr %table, ptr %packed, i64 {address_bytes}, i1 false)
  %status = call i32 @run_with_table(ptr %table, ptr %scratch, {loop}{slots})
  ret i32 %status
wrong:
  ret i32 {status}
}}"""


def axis_size(source: Source, symbol: Symbol) -> Index:
    """The size of the axis that gives a dimension. It is rounded if only some sizes are allowed."""
    place, axis = source.program.function.dimension_axes()[symbol]
    given = [tensor for tensor in source.tensors if tensor.role in ("in", "inout")]
    return Index.of(given[place].value.shape[axis])


def most_scratch_bytes(layout: Layout) -> int:
    arenas = [(arena.is_private, max(map(most, arena.sizes))) for arena in layout.arenas]
    _, end = arena_numbers(layout.scratch_bytes, layout.threads, arenas)
    if end > _MOST_SCRATCH_BYTES:
        raise CapacityError(
            f"the largest sizes would need {end:,} bytes of scratch space; state smaller maxima"
        )
    return end


def functions(
    source: Source, layout: Layout, alignment: int, baseline: str, arguments: Sequence[str]
) -> str:
    """The entry points that take sizes. `arguments` are the loop and the arrays."""
    sizes = {each.symbol: Reg("i64", f"%{each.name}") for each in source.dimensions}
    parameters = ", ".join(map(str, sizes.values()))
    head = f"internal void @lay_out(ptr %table, ptr %bytes, {parameters}) {baseline}"
    entries = _ENTRIES.format(
        name=source.name,
        baseline=baseline,
        sizes=parameters,
        loop=arguments[0],
        slots="".join(f", {slot}" for slot in arguments[1:]),
        words=len(layout.lasting) + len(sizes) + 2 * len(layout.arenas),
        address_bytes=8 * len(layout.lasting),
        status=WRONG_SIZES,
    )
    return _lay_out(source, layout, alignment, sizes).function(head) + entries


def _lay_out(source: Source, layout: Layout, alignment: int, sizes: dict[Symbol, Reg]) -> Code:
    code = Code({})  # It calls only intrinsics, which need no declarations.
    code.dimension = lambda name: next(reg for own, reg in sizes.items() if own == name)

    def refuse() -> None:
        code.do(f"store {word(WRONG_SIZES)}, ptr %bytes")
        code.do("ret void")
        code.start(code.fresh("never"))

    def rounded_up(number: Reg, unit: int) -> Reg:
        return code.binary("and", code.binary("add", number, word(unit - 1)), word(-unit))

    # Limits mention only earlier dimensions, so nothing is computed from an unchecked size.
    numbers, end = [], word(layout.scratch_bytes)
    for symbol in source.program.function.dimensions:
        tests = ("slt", symbol.low), ("sgt", symbol.high), ("ne", axis_size(source, symbol))
        for test, limit in tests:
            code.branch(
                code.let("i1", f"icmp {test} {sizes[symbol]}, {code.index(limit).name}"), refuse
            )
        numbers.append(sizes[symbol])
    for is_private, buffers in layout.arenas:
        largest = code.index(reduce(partial(combine, "max"), map(Index.of, buffers)))
        start, pitch = (rounded_up(number, arena_unit(is_private)) for number in (end, largest))
        numbers += [start, pitch]
        copies = word(layout.threads if is_private else 1)
        end = code.binary("add", start, code.binary("mul", pitch, copies))
    for place, number in enumerate(numbers, len(layout.lasting)):
        code.do(f"store {number}, {code.offset(Reg('ptr', '%table'), Index(8 * place))}")
    total = rounded_up(code.call("i64", "llvm.smax.i64", end, word(1)), alignment)
    code.do(f"store {total}, ptr %bytes")
    return code
