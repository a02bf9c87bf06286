"""Esperanto ET-SoC-1. A core here is a shire, and its workers are its 32 minions."""

from __future__ import annotations

from augend.numerics.dtypes import DType, bf16, boolean, f16, f32, i8, i16, i32, i64, u8, u16
from augend.targets.etsoc_packed import ISSUE_CYCLES, PACKED_OPS
from augend.targets.record import (
    Assumption,
    Evidence,
    Fabric,
    Instruction,
    Lane,
    Memory,
    Route,
    Target,
    Tiling,
    Toolchain,
)
from augend.targets.timing import Bus, Caches, Cost, Timing

_LAYOUT = Evidence("documented", "et-platform, layout.h; 2 MiB of the default 2.5, as in llama.cpp")
_LINES = Evidence("documented", "et-platform, sw-sysemu/cache.h and insns/tensors.cpp")
_TENSORS = Evidence("documented", "et-platform, sw-sysemu/insns/tensors.cpp")
_MULTIPLY = Evidence(
    "measured", "bits on sw-sysemu 0.21.0; cycles from et-soc1-prototyping's cards"
)
_PACKED = Evidence("documented", "et-platform, the packed instructions in sw-sysemu/insns")
_GLOBAL = Evidence("guessed", "taken to be as large as the program needs")
_CARD = Evidence("documented", "et-soc1-prototyping's notes, of the V3 card; it is the chip's most")
_UNRUN = Evidence("documented", "the vendor's emulator and published runs; never run on an NPU")

_TOOLCHAIN = Toolchain(
    "etsoc",
    "RISC-V GCC 12.2 and et-platform f5e7904",
    "run on the vendor's emulator",
    "each packed instruction, products, convolutions and the MLPerf Tiny models gave the "
    "simulator's bits on sw-sysemu 0.21.0, with its checkers for coherence, scratchpads, barriers "
    "and erratum 1.29, and no firmware",
)

_LINE, _WORD, _SIDE = 64, 4, 16
_DRAM, _L2, _L1, _REGISTERS = "DRAM", "L2 scratchpad", "L1 scratchpad", "vector registers"

# A line of the right operand has 16 columns of one word each, which a tensor load interleaves.
_ROWS = Tiling(1, _LINE, bytes_axis=1)
_WORDS = Tiling(_WORD, _SIDE, bytes_axis=0, elements_by_columns=True)


def _per_worker(name: str, holds: str, lines: int, tiling: Tiling | None = None) -> Memory:
    return Memory(name, holds, lines * _LINE, _LINE, _LINES, tiling, per_worker=True)


_MEMORIES = (
    Memory(_DRAM, "shared", 32 << 30, _LINE, _CARD),
    Memory("DRAM per shire", "private", None, _LINE, _GLOBAL, part_of=_DRAM),
    Memory(_L2, "vectors", 2 << 20, _LINE, _LAYOUT),
    _per_worker(_L1, "operands", 48),
    _per_worker("L1.left", "left", 32, _ROWS)._replace(within=_L1),
    _per_worker("L1.right", "right", 16, _WORDS)._replace(within=_L1),
    _per_worker(_REGISTERS, "accumulators", 16, _ROWS)._replace(
        alignment=16 * _LINE, registers_of="hart0"
    ),
)

_QUEUES = (
    *(
        Lane(hart, "minion", reaches=("shared", "private", "vectors"), is_cached=True)
        for hart in ("hart0", "hart1")
    ),
    *(Lane(load, "minion", stream="loads", issuer="hart0") for load in ("load0", "load1")),
    Lane("multiply", "minion", issuer="hart0"),
    Lane("store", "minion", issuer="hart0", is_buffered=True),
)

# Sums that are needed again leave by the hart's own stores: a tensor store cannot be read back.
_ROUTES = (
    Route(_L2, "L1.left", "load0", _TENSORS, by_lines=_SIDE),
    Route(_L2, "L1.right", "load1", _TENSORS, by_lines=_SIDE),
    Route(_REGISTERS, _DRAM, "store", _TENSORS, by_lines=_SIDE),
    *(Route(_REGISTERS, memory, "hart0", _PACKED) for memory in (_L2, _DRAM)),
    *(Route(memory, _REGISTERS, "hart0", _PACKED) for memory in (_L2, _DRAM)),
)

# Rates are those that et-soc1-prototyping measured at 600 MHz, shared out over 1,024 minions. A
# hart reads DRAM at the rate of L3, and the bus sees each byte of a stage once.
_HERTZ = 600e6
_FROM_L2 = Cost(start=0, bytes_per_cycle=4, basis="measured", least_per_row=8)
_FROM_L3 = Cost(start=0, bytes_per_cycle=1.6, basis="measured", least_per_row=8)
_TIMING = Timing(
    hertz=_HERTZ,
    moves=(
        (_L2, _L1, _FROM_L2),
        (_REGISTERS, _DRAM, _FROM_L3),
        (_REGISTERS, _L2, _FROM_L2),
        (_L2, _REGISTERS, _FROM_L2),
        (_DRAM, _REGISTERS, _FROM_L3),
    ),
    vector=Cost(start=50, bytes_per_cycle=32, basis="guessed"),
    unlisted_ops=0,
    product_start=17,
    barrier_cycles=5000,
    submission_seconds=10e-6,
    basis="guessed",
    bus=Bus(76e9 / _HERTZ, run_bytes=0, basis="measured"),
    caches=Caches(
        reach=((_L2, _FROM_L2), (_DRAM, _FROM_L3)),
        through=Cost(start=0, bytes_per_cycle=4.51e9 * _WORD / 1024 / _HERTZ, basis="measured"),
        upkeep=Cost(start=50, bytes_per_cycle=_LINE, basis="guessed", least_per_row=1),
        barrier_cycles=233,
    ),
    scalar_cycles=2 * ISSUE_CYCLES,
)


def _multiply(a: DType, b: DType, total: DType) -> Instruction:
    """A step takes one word of a row, for eight columns."""
    depth = _WORD // a.itemsize
    return Instruction(
        f"fma.{a}" if total.is_float else f"ima.{a}.{b}",
        a,
        b,
        total,
        1,
        depth,
        8,
        1 if total.is_float else 0.5,
        (_SIDE, _SIDE),
        _MULTIPLY,
        limit=(_SIDE, _SIDE * depth, _SIDE),
        adder=None if total.is_integer else "fused" if a is f32 else "truncating",
        resumes=total.is_float,
    )


_INSTRUCTIONS = (
    *(_multiply(dtype, dtype, f32) for dtype in (f32, f16)),
    *(_multiply(a, b, i32) for a in (i8, u8) for b in (i8, u8)),
)
_SIGNS = Assumption(
    ("ima.u8.i8", "ima.i8.u8"),
    (i8, u8),
    "The bits that make an operand unsigned are the emulator's; the SDK's header swaps them.",
)
_TYPES = (boolean, i8, u8, i16, u16, i32, i64, f16, bf16, f32)

ETSOC1 = Target(
    "etsoc1",
    "Esperanto ET-SoC-1: 32 shires of 32 minions of 2 harts",
    _TYPES,
    _MEMORIES,
    _INSTRUCTIONS,
    Fabric(
        cores=32,
        lanes=_QUEUES,
        routes=_ROUTES,
        links=(),
        matrix_lane="multiply",
        vector_lane="hart1",
        relay_lane="hart0",
        largest_extent=_LINE,
        vector_ops=PACKED_OPS,
        vector_types=(),
        timing=_TIMING,
        workers=32,
        line_bytes=_LINE,
        names=("shire", "minion"),
        assumptions=(_SIGNS,),
        masks=True,
    ),
    _UNRUN,
    toolchain=_TOOLCHAIN,
)
