"""AMD XDNA2: 8 columns, each of a shim, a memory tile and 4 cores."""

from __future__ import annotations

from functools import partial

from augend.numerics.dtypes import DType, bf16, boolean, f32, i8, i16, i32, i64, u8
from augend.targets.record import (
    Assumption,
    Dma,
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
from augend.targets.timing import Bus, Cost, Timing
from augend.targets.xdna_vectors import INTEGERS, SCALAR_CYCLES, VECTOR_OPS

_MODEL = Evidence("documented", "mlir-aie, AIETargetModel.h and its architecture notes")
_LIMITS = Evidence("documented", "mlir-aie, verifyStridesWraps; channels from a user's comment")
_API = Evidence("documented", "aie_api, aie.hpp and detail/aie2p")
_BF16 = Evidence("guessed", "aie_api's shape; the rate is from one run of amd/IRON's benchmarks")
_ROUTES = Evidence("documented", "Taka et al., arXiv:2512.13282; mlir-aie's object FIFOs")
_PACKETS = Evidence("guessed", "packet routing, on a stream that also multicasts")
_TOKENS = Evidence("guessed", "the command processor waits for one transfer and starts another")
_GLOBAL = Evidence("guessed", "taken to be as large as the program needs")
_UNRUN = Evidence("documented", "vendor sources and published runs; simulated, never run by us")

_KIB = 1024
_WORD = 4
_CORE_BYTES = 63 * _KIB  # The stack takes the other KiB.
_TILE_BYTES = 512 * _KIB
_LOAD_BYTES = 64  # aie_api loads 512 bits only from a multiple of this.

# A matrix is stored as strips one micro-tile wide, so a descriptor needs three dimensions for it.
_STRIPS = Tiling(8, 8, bytes_axis=None, blocks_by_columns=True)
_LEFT_STRIPS = _STRIPS._replace(columns_by_type=((i16, 4),))

_MEMORIES = (
    Memory("dram", "shared", None, 64, _GLOBAL),
    Memory("dram per core", "private", None, 64, _GLOBAL, part_of="dram"),
    Memory("memory tile", "staging", _TILE_BYTES, 32, _MODEL, per_column=True),
    Memory("memory tile.row", "staging", None, 32, _MODEL, within="memory tile", shared_by="row"),
    Memory(
        "memory tile.column", "staging", None, 32, _MODEL, within="memory tile", shared_by="column"
    ),
    Memory("core", "vectors", _CORE_BYTES, _LOAD_BYTES, _MODEL),
    Memory("core.left", "left", 8 * _KIB, _LOAD_BYTES, _MODEL, _LEFT_STRIPS, within="core"),
    Memory("core.right", "right", 8 * _KIB, _LOAD_BYTES, _MODEL, _STRIPS, within="core"),
    Memory("core.sums", "accumulators", 36 * _KIB, _LOAD_BYTES, _MODEL, _STRIPS, within="core"),
)

_QUEUES = (
    Lane("core", "core", reaches=("vectors", "left", "right", "accumulators")),
    # The array: one operand goes to a row of cores at once, and the other to a column.
    Lane("shim.row", "shim", stream="shim 0", shared_by="row"),
    Lane("tile.row", "array", stream="row", shared_by="row"),
    Lane("shim.column", "shim", stream="shim 1", shared_by="column"),
    Lane("tile.column", "array", stream="column", shared_by="column"),
    # "each" is not multicast: it brings each core of a column its own data, such as a bias.
    Lane("shim.each", "shim", stream="shim 1", shared_by="column"),
    Lane("tile.each", "array", stream="column", shared_by="column"),
    Lane("core.out", "array", stream="results"),
    Lane("tile.out", "shim", stream="shim out", shared_by="column"),
    # A core that works alone streams to and from its shim.
    Lane("direct.left", "direct", stream="shim 0", shared_by="column"),
    Lane("direct.right", "direct", stream="shim 1", shared_by="column"),
    Lane("direct.out", "direct", stream="shim out", shared_by="column"),
)

_OPERANDS, _RESULTS = ("core.left", "core.right"), ("core", "core.sums")
_ROUTE_TABLE = (
    Route("dram", "core.left", "direct.left", _ROUTES),
    *(Route("dram", memory, "direct.right", _ROUTES) for memory in ("core.right", "core")),
    *(Route(memory, "dram", "direct.out", _ROUTES) for memory in _RESULTS),
    *(Route("dram", f"memory tile.{s}", f"shim.{s}", _ROUTES) for s in ("row", "column")),
    *(
        Route(f"memory tile.{scope}", memory, f"tile.{scope}", _ROUTES)
        for scope in ("row", "column")
        for memory in (*_OPERANDS, "core")
    ),
    Route("dram", "memory tile", "shim.each", _ROUTES),
    *(Route("memory tile", memory, "tile.each", _PACKETS) for memory in (*_OPERANDS, "core")),
    *(Route(memory, "memory tile", "core.out", _ROUTES) for memory in _RESULTS),
    Route("memory tile", "dram", "tile.out", _ROUTES),
)

# The events are locks: a core's 16, and its quarter of the memory tile's 64.
_locks = partial(Link, events=16, depth=63, per_pair=False, broadcast=False)
_LINKS = (
    _locks(frozenset({"shim"}), evidence=_TOKENS),
    _locks(frozenset({"direct"}), evidence=_TOKENS),
    _locks(frozenset({"core", "array", "direct"}), evidence=_MODEL),
    _locks(frozenset({"shim", "array"}), evidence=_MODEL),
)

_DMAS = (
    Dma(
        "dram",
        channels=2,
        descriptors=16,
        dimensions=3,
        largest_count=1023,
        largest_stride=1 << 20,
        largest_length=(1 << 32) - 1,
        evidence=_LIMITS,
    ),
    # Its descriptors have four dimensions, but in one set up at run time the fourth only repeats.
    Dma(
        "memory tile",
        channels=6,
        descriptors=48,
        dimensions=3,
        largest_count=1023,
        largest_stride=1 << 17,
        largest_length=(1 << 17) - 1,
        evidence=_LIMITS,
        locks=64,
    ),
    Dma(
        "core",
        channels=2,
        descriptors=16,
        dimensions=3,
        largest_count=255,
        largest_stride=1 << 13,
        largest_length=(1 << 14) - 1,
        evidence=_LIMITS,
    ),
)

_HERTZ = 1.8e9
# The rate is from a user's trace; the start is unknown.
_STREAM = Cost(start=64, bytes_per_cycle=8, basis="guessed")

# `make calibrate` fits `_RELOAD`, the bus's rate, the submission and the bf16 instruction.
# `run_bytes` charges each contiguous run one extra DRAM burst, which reproduces the measured 25%
# slowdown of a row-major B.
_RELOAD = 9.8
_TIMING = Timing(
    hertz=_HERTZ,
    moves=tuple(
        (source, target, _STREAM)
        for source in ("dram", "memory tile", "core")
        for target in ("dram", "memory tile", "core")
        if source != target
    ),
    vector=Cost(start=20, bytes_per_cycle=64, basis="guessed"),
    unlisted_ops=0,
    product_start=20,
    barrier_cycles=2000,
    submission_seconds=69.4e-6,
    basis="guessed",
    bus=Bus(64e9 / _HERTZ, run_bytes=64, basis="measured"),
    scalar_cycles=SCALAR_CYCLES,
    command_cycles=100,  # From xdna-emu's provisional traces of XDNA1.
    # From mlir-air's pull requests 1334, which is taken to have loaded 32 cores, and 1694.
    code_byte_cycles=353e-6 * _HERTZ / (1684 * _WORD * 32),
    reset_cycles=280e-6 * _HERTZ,
)


def _mac(
    a: DType, b: DType, total: DType, shape: tuple[int, int, int], evidence: Evidence = _API
) -> Instruction:
    name = f"mac.{'x'.join(map(str, shape))}.{a}.{b}" + ".i64" * (total is i64)
    cycles = 8.6 if total.is_float else 1
    return Instruction(
        name, a, b, total, *shape, cycles, (256, 512), evidence, overflow="unknown", reload=_RELOAD
    )


_INSTRUCTIONS = (
    *(_mac(a, b, i32, (8, 8, 8)) for a in (i8, u8) for b in (i8, u8)),
    # The i16 instruction accumulates in 64 bits. A sum that is proved to fit i32 is stored as that.
    *(_mac(i16, i16, total, (4, 4, 8)) for total in (i32, i64)),
    # aie_api makes it of eight elementwise multiply-adds. AMD's manual AM020 rules out subnormals.
    _mac(bf16, bf16, f32, (4, 8, 8), _BF16)._replace(adder="flushing"),
)
_ROUNDING = Assumption(
    ("add", "sub", "cast to bf16"),
    (f32,),
    "The accumulators round f32, and treat infinities and NaNs, as IEEE 754 does.",
)
_TYPES = (boolean, *INTEGERS, i64, bf16, f32)

XDNA2 = Target(
    "xdna2",
    "AMD XDNA2: 32 cores, 8 memory tiles and 8 shims",
    _TYPES,
    _MEMORIES,
    _INSTRUCTIONS,
    Fabric(
        cores=32,
        lanes=_QUEUES,
        routes=_ROUTE_TABLE,
        links=_LINKS,
        matrix_lane="core",
        vector_lane="core",
        relay_lane="core",
        largest_extent=1016,
        vector_ops=VECTOR_OPS,
        vector_types=(),
        timing=_TIMING,
        columns=8,
        dmas=_DMAS,
        word_bytes=_WORD,
        assumptions=(
            _ROUNDING,
            _ROUNDING._replace(ops=("cast to f32",), types=(i32,)),
            _ROUNDING._replace(ops=("mul to f32",), types=(bf16,)),
        ),
        masks=True,
        program_bytes=16 * _KIB,
    ),
    _UNRUN,
    toolchain=Toolchain(
        "iron",
        "mlir-aie 1.4.3 and aie_api at dc3ab77",
        "checked only by us",
        "g++ compiles the kernels against our stand-in for aie_api, and our stand-in for IRON "
        "replays the design with them, which gives the simulator's bits; AMD's tools were not run",
    ),
)
