"""Huawei Ascend A2 and A5. A core here is one cube core with its two vector cores."""

from __future__ import annotations

from functools import partial

from augend.numerics.dtypes import (
    FLOATS,
    DType,
    bf16,
    boolean,
    f16,
    f32,
    fp8_e4m3fn,
    fp8_e5m2,
    i8,
    i16,
    i32,
    i64,
    tf32,
    u8,
    u16,
)
from augend.targets.ascend_vectors import vector_ops
from augend.targets.record import (
    Assumption,
    Evidence,
    Fabric,
    Instruction,
    Lane,
    Link,
    Memory,
    Route,
    Target,
    Tiling,
    Toolchain,
)
from augend.targets.timing import Bus, Cost, LastLevelCache, Timing

_LIMITS = Evidence("documented", "pto-isa, buffer_limits.hpp; PyPTO, soc.cpp")
_PATHS = Evidence("documented", "pto-isa, cube/buffer-hierarchy.md and TSTORE.md")
_CUBE = Evidence("documented", "pto-isa, TMatmul.hpp; asc-devkit, Mmad.md")
_EVENTS = Evidence("documented", "pto-isa, scalar/ops/pipeline-sync")
_GLOBAL = Evidence("guessed", "taken to be as large as the program needs")
_HBM_SIZE = Evidence("documented", "CANN's ops-cv, as its users quote the migration guide")
_UNRUN = Evidence("documented", "vendor documents; simulated, and never run on an NPU")
_TOOLCHAIN = Toolchain(
    "pto",
    "PTOAS 0.60 and pto-isa 3186c38",
    "run on the vendor's emulator",
    "PTOAS 0.60 (e32488c9) took every listed instruction, products and GEMVs with phases, the "
    "MLPerf Tiny models, ResNet-18 and MiniLM. Those instructions, products and the MLPerf Tiny "
    "models then ran on pto-isa's CPU simulator, to which the runner adds the forms that it lacks. "
    "Integers had the simulator's bits, and floats differed only in rounding. Events, unit flags "
    "and fp8 products are checked only by us",
)

_KIB = 1024
_FRACTAL_BYTES = 1024
_ROUTINE_BYTES = 16 * _KIB

_NZ = Tiling(16, 32, bytes_axis=1, blocks_by_columns=True, in_squares=True)
_ZZ = Tiling(16, 32, bytes_axis=1, in_squares=True)
_ZN = Tiling(32, 16, bytes_axis=0, elements_by_columns=True, in_squares=True)
_SUMS = Tiling(16, 16, bytes_axis=None, blocks_by_columns=True)
_PADDED_ROWS = Tiling(1, 32, bytes_axis=1)

_QUEUES = (
    *(Lane(f"cube.{pipe}", "cube") for pipe in ("S", "MTE2", "MTE1", "FIX")),
    Lane("cube.M", "cube", overlap_bytes=10 * _FRACTAL_BYTES),
    Lane("vector.MTE2", "vector", units=2),
    Lane("vector.V", "vector", units=2, reaches=("vectors",)),
    Lane("vector.MTE3", "vector", units=2),
)


_HERTZ = 1.85e9


def _at(gibibytes_per_second: float) -> Cost:
    rate = gibibytes_per_second * (1 << 30) / _HERTZ
    return Cost(start=0, bytes_per_cycle=rate, basis="documented")


# Measured rates are PyPTO's fits on A2 devices, and documented ones come from pto-isa's cost
# model. A5 is taken to be the same. Nothing is published on barriers or on submitting a launch.
# `make calibrate` fits `product_start`.
_DRAIN = Cost(start=164, bytes_per_cycle=118, basis="measured", least_per_row=4.45)
_LOAD = _at(100.9)._replace(step_bytes=32)
_LOOKUP = _LOAD._replace(start=40, least_per_row=20, basis="guessed")
"""The scalar unit starts a move for each row."""
_TIMING = Timing(
    hertz=_HERTZ,
    moves=(
        ("GM", "L1", _at(135)),
        ("L1", "L0A", Cost(start=0, bytes_per_cycle=129.7, basis="measured")),
        ("L1", "L0B", Cost(start=0, bytes_per_cycle=85.4, basis="measured")),
        ("L1", "BT", Cost(start=0, bytes_per_cycle=85.4, basis="guessed")),
        ("L0C", "GM", _DRAIN),
        ("L0C", "L1", _at(128)),
        ("L0C", "UB", _DRAIN._replace(basis="guessed")),
        ("GM", "UB", _LOAD),
        ("UB", "GM", _at(188.46)._replace(step_bytes=32)),
    ),
    vector=Cost(start=24, bytes_per_cycle=128, basis="documented"),
    unlisted_ops=0,
    product_start=14,
    barrier_cycles=1000,
    submission_seconds=5e-6,
    basis="guessed",
    scalar_cycles=10,
)

# Huawei's Ascend C guide (asc-devkit, l2_cache_split.md) gives about 1.6 TB/s beside an L2 of
# 192 MB. Reports of its white paper give the same for the 950PR, which A5 is taken to be.
_HBM = Bus(1.6e12 / _HERTZ, run_bytes=0, basis="documented")


def _timing(cores: int, is_a5: bool) -> Timing:
    """L2 has the `l2_size` and `l2_rate` of CANN's Ascend910_9391.ini and Ascend950PR_9599.ini.
    That the rate is in bytes a cycle for each core is a guess."""
    mebibytes, rate = (128, 100) if is_a5 else (192, 110)
    l2 = LastLevelCache(mebibytes << 20, cores * rate, "guessed")
    return _TIMING._replace(bus=_HBM, last_level=l2)


_ASSUMPTIONS = (
    Assumption(
        ("max", "min"), FLOATS, "Float maxima and minima propagate NaN, and order -0 below +0."
    ),
    Assumption(
        ("div", "sqrt", "exp", "log"),
        FLOATS,
        "The vector unit's div, sqrt, exp and log give the CPU's results. Their errors are not "
        "documented.",
    ),
)


def _ascend(
    name: str, cores: int, sums_kib: int, bias_kib: int, vectors_kib: int, is_a5: bool
) -> Target:
    memories = (
        Memory("GM", "shared", (128 if is_a5 else 64) << 30, 512, _HBM_SIZE),
        Memory("GM per core", "private", None, 512, _GLOBAL, part_of="GM"),
        Memory("L1", "staging", 512 * _KIB, 32, _LIMITS, _NZ),
        Memory("L0A", "left", 64 * _KIB, 512, _LIMITS, _NZ if is_a5 else _ZZ),
        Memory("L0B", "right", 64 * _KIB, 512, _LIMITS, _ZN),
        Memory(
            "L0C", "accumulators", sums_kib * _KIB, _FRACTAL_BYTES, _LIMITS, _SUMS, flag_bytes=512
        ),
        Memory("BT", "bias", bias_kib * _KIB, 64, _LIMITS),
        Memory(
            "UB", "vectors", vectors_kib * _KIB - _ROUTINE_BYTES, 32, _LIMITS, _PADDED_ROWS, units=2
        ),
    )
    adds = (i8, i16, i32, f16, f32) if is_a5 else (i8, i16, i32, f16, bf16, f32)
    narrowing = ((f32, f16), (f32, bf16))
    # The scalar unit reads an offset with pto-isa's `GetValue`, as it does a lookup's row numbers.
    of_vectors = partial(Route, largest_stride=i32.max, offset_cycles=int(_LOOKUP.start))
    routes = (
        Route("GM", "L1", "cube.MTE2", _PATHS, largest_stride=65535, transposes=True),
        *(Route("L1", operand, "cube.MTE1", _PATHS) for operand in ("L0A", "L0B", "BT")),
        Route("L0C", "GM", "cube.FIX", _PATHS, narrowing, adds, largest_stride=i32.max),
        Route("L0C", "L1", "cube.FIX", _PATHS, narrowing),
        *([Route("L0C", "UB", "cube.FIX", _PATHS, narrowing)] if is_a5 else []),
        of_vectors("GM", "UB", "vector.MTE2", _PATHS, lookup=_LOOKUP),
        of_vectors("UB", "GM", "vector.MTE3", _PATHS, atomic=adds),
    )
    within_side = partial(Link, events=8, depth=1, per_pair=True, broadcast=False, evidence=_EVENTS)
    links = (
        within_side(frozenset({"cube"})),
        within_side(frozenset({"vector"})),
        Link(
            frozenset({"cube", "vector"}),
            events=16,
            depth=15,
            per_pair=False,
            broadcast=not is_a5,
            evidence=_EVENTS,
        ),
    )
    block = sums_kib * _KIB // (256 * i32.itemsize), 256

    def mad(dtype: DType, total: DType, cycles: int = 1) -> Instruction:
        shape = 16, 32 // dtype.itemsize, 16
        return Instruction(
            f"mad.{dtype}", dtype, dtype, total, *shape, cycles, block, _CUBE, overflow="saturates"
        )

    instructions: tuple[Instruction, ...] = (
        mad(i8, i32),
        mad(f16, f32),
        mad(bf16, f32),
        mad(f32, f32, 8 if is_a5 else 2),
    )
    fp8_types = (fp8_e4m3fn, fp8_e5m2) if is_a5 else ()
    instructions += tuple(mad(dtype, f32) for dtype in fp8_types)
    types = (boolean, i8, u8, i16, u16, i32, f16, bf16, tf32, f32, *fp8_types)
    fabric = Fabric(
        cores=cores,
        lanes=_QUEUES,
        routes=routes,
        links=links,
        matrix_lane="cube.M",
        vector_lane="vector.V",
        relay_lane="cube.S",
        largest_extent=4095,
        vector_ops=vector_ops(is_a5, (*types, i64)),
        vector_types=(),
        timing=_timing(cores, is_a5),
        routine_bytes=_ROUTINE_BYTES,
        assumptions=_ASSUMPTIONS,
        masks=True,
    )
    description = f"Huawei Ascend {name[-2:].upper()}: {cores} cube and {2 * cores} vector cores"
    toolchain = _TOOLCHAIN._replace(architecture="a5" if is_a5 else "a3")
    return Target(
        name,
        description,
        (*types, i64),
        memories,
        instructions,
        fabric,
        _UNRUN,
        toolchain=toolchain,
    )


# UB's size is the part of 192 or 256 KiB that PyPTO takes to be safe to use. Its top is kept as
# scratch for the instructions that need some.
ASCEND_TARGETS = (
    _ascend("ascend-a2", 24, sums_kib=128, bias_kib=1, vectors_kib=184, is_a5=False),
    _ascend("ascend-a5", 36, sums_kib=256, bias_kib=4, vectors_kib=240, is_a5=True),
)
