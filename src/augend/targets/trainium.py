"""AWS Trainium 1, 2 and 3. A core here is a NeuronCore of generation 2, 3 or 4.

A record is the part of a chip that one NKI kernel can use: one core of Trainium 1, and from
Trainium 2 on the two cores of a logical NeuronCore, each with the HBM stack that it reaches.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from augend.numerics.dtypes import (
    DType,
    bf16,
    boolean,
    f16,
    f32,
    fp8_e4m3,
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
from augend.numerics.floats import FORMATS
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
    Toolchain,
    VectorOp,
)
from augend.targets.timing import Bus, Cost, Timing

_GUIDES = Evidence("documented", "Neuron SDK 2.32, the NKI architecture guides")
_ISA = Evidence("documented", "Neuron SDK 2.32, nki.isa; cycles from its 2.26 pages")
_SEMAPHORES = Evidence("guessed", "the vendor's compiler inserts them, and gives no count")
_UNRUN = Evidence("documented", "vendor documents; simulated, and never run on an NPU")
_NKI = Toolchain(
    "nki",
    "NKI 0.6.0, of Neuron SDK 2.32",
    "checked only by us",
    "exports run on our own NumPy stand-in, with both cores, and their calls bind to the "
    "signatures that the SDK publishes; neither NKI's compiler nor its simulator has been tried",
)

_LINK = Link(
    frozenset({"core"}),
    events=256,
    depth=255,
    per_pair=False,
    broadcast=False,
    evidence=_SEMAPHORES,
)

_KIB, _PARTITIONS, _BANKS = 1024, 128, 8
_BANK_BYTES = 2 * _KIB
_ALIGNMENT = 4 * _PARTITIONS
_RESERVED = 17 * _KIB
"""AWS's own kernels leave 16,912 bytes of each SBUF partition to the compiler."""

_SBUF = ("vectors", "left", "right")
_QUEUES = (
    Lane("tensor", "core", reaches=("vectors", "accumulators")),
    Lane("vector", "core", reaches=(*_SBUF, "accumulators")),
    Lane("scalar", "core", reaches=(*_SBUF, "accumulators")),
    Lane("gpsimd", "core", reaches=_SBUF),
    Lane("dma.in", "core"),
    Lane("dma.out", "core"),
)
_TILE = "tgc"
"""An engine takes any stride within a partition, even none."""
_ASSUMPTIONS = (
    Assumption(("reciprocal",), (f32,), "The reciprocal is rounded correctly."),
    Assumption(("scale_add",), (f32,), "scalar_tensor_tensor rounds its product to f32."),
    Assumption(
        ("exp_of_sum",), (f32,), "The scalar engine rounds a bias's sum to f32 before its exp."
    ),
    Assumption(("max", "min"), (f32,), "A maximum or minimum with NaN is NaN, and -0 is below +0."),
)
_SHORT = (boolean, i8, u8, i16, u16)
_INTEGERS = (*_SHORT, i32, i64)


class _Chip(NamedTuple):
    """Clock rates are in GHz, and GpSimd has the scalar engine's. Transfer rates are in GB/s.
    `columns` is the widest f32 product."""

    generation: int
    cores: int
    hbm_gib: int
    hbm_rate: float
    partition_kib: int
    tensor_rate: float
    vector_rate: float
    scalar_rate: float
    dma_rate: float
    columns: int


def _instructions(chip: _Chip, fp8_types: tuple[DType, ...]) -> tuple[Instruction, ...]:
    def matmul(dtype: DType, total: DType = f32, depth: int = _PARTITIONS) -> Instruction:
        """It takes a cycle for each column, and at least 64."""
        is_double = depth > _PARTITIONS
        name = f"matmul.{dtype}" + ".double_row" * is_double + f".{total}" * (total is not f32)
        return Instruction(
            name,
            dtype,
            dtype,
            total,
            _PARTITIONS,
            depth,
            64,
            64 * (4 if dtype is f32 else 1),
            (_PARTITIONS, min(chip.columns, 2048)),
            _ISA,
            pair_bits=11 if is_double else None,
            pairs_halves=is_double,
            chain=32,
            limit=(_PARTITIONS, depth, chip.columns * 4 // total.itemsize),
        )

    return (
        *map(matmul, (*fp8_types, bf16, f16, tf32, f32)),
        *(matmul(dtype, depth=2 * _PARTITIONS) for dtype in fp8_types if chip.generation >= 3),
        *([matmul(bf16, bf16)] if chip.generation >= 4 else []),
    )


def _dma(chip: _Chip) -> Cost:
    """The guide calls runs of under 256 bytes overhead-bound. We take them to cost 256."""
    rate = chip.dma_rate / chip.tensor_rate
    return Cost(1300 * chip.tensor_rate, rate, "documented", least_per_row=256 / rate)


def _engine(chip: _Chip, clock: float, start: int, each: int) -> Cost:
    """`start` of an engine's cycles, and `each` for each element of a partition."""
    slower = chip.tensor_rate / clock
    return Cost(start * slower, 4 * _PARTITIONS / (each * slower), "documented")


def _timing(chip: _Chip) -> Timing:
    """In the tensor engine's cycles. Nothing is published on barriers or on submitting."""
    return Timing(
        hertz=chip.tensor_rate * 1e9,
        moves=(
            ("HBM", "SBUF", _dma(chip)),
            ("SBUF", "HBM", _dma(chip)),
            ("SBUF", "SBUF", _dma(chip)),
        ),
        vector=_engine(chip, chip.vector_rate, 100, 1),
        unlisted_ops=0,
        product_start=0,
        barrier_cycles=5000,
        submission_seconds=10e-6,
        basis="guessed",
        bus=Bus(chip.hbm_rate / chip.tensor_rate, run_bytes=0, basis="documented"),
    )


def _listed(
    mnemonic: str, names: str, types: tuple[DType, ...], *forms: str, **fields: Any
) -> list[VectorOp]:
    entry = VectorOp("", types, _ISA, mnemonic=mnemonic, forms=forms)._replace(**fields)
    return [entry._replace(name=name) for name in names.split(", ")]


def _arithmetic(chip: _Chip, native: tuple[DType, ...]) -> list[VectorOp]:
    """The vector and scalar engines compute in f32, and convert any type as they read and write."""
    twice, eight = (_engine(chip, chip.vector_rate, 100, n) for n in (2, 8))
    in_f32 = partial(_listed, converts=native)
    activation = partial(in_f32, lane="scalar", cost=_engine(chip, chip.scalar_rate, 100, 1))
    binary = "add, sub, mul, max, min, lt, le, eq, ne"
    return [
        *in_f32("tensor_scalar", binary, (f32,), _TILE, "si"),
        *in_f32("tensor_scalar", "sub, lt, le", (f32,), "si", _TILE),
        # The operand that has a number for each partition is never converted.
        *_listed("tensor_scalar", binary, (f32,), _TILE, "c"),
        *_listed("tensor_scalar", "sub, lt, le", (f32,), "c", _TILE),
        *in_f32("tensor_tensor", binary, (f32,), _TILE, _TILE, cost=twice),
        *in_f32("scalar_tensor_tensor", "scale_add", (f32,), _TILE, "c", _TILE, cost=twice),
        *in_f32("tensor_scalar", "abs, neg", (f32,), _TILE),
        *in_f32("reciprocal", "reciprocal", (f32,), _TILE, cost=eight),
        *in_f32("tensor_reduce", "fold add, fold max, fold min", (f32,), _TILE),
        *activation("activation", "exp, tanh, erf", (f32,), _TILE),
        *activation("activation", "exp_of_sum", (f32,), _TILE, "c"),
        *activation("activation", "log", (f32,), _TILE, domain=(2.0**-64, 2.0**64)),
        *activation("activation", "sqrt", (f32,), _TILE, domain=(2.0**-116, 2.0**118)),
    ]


def _gpsimd(chip: _Chip, native: tuple[DType, ...]) -> list[VectorOp]:
    def ops(each: int, *listed: Any, **fields: Any) -> list[VectorOp]:
        cost = _engine(chip, chip.scalar_rate, 150, each)._replace(basis="guessed")
        return _listed(*listed, lane="gpsimd", cost=cost, **fields)

    across, slab = "fold add columns, fold max columns", (_PARTITIONS, 1 << 16)
    return [
        *ops(2, "tensor_tensor", "add, sub, mul, max, min", (i32,), _TILE, _TILE),
        *ops(16, "tensor_partition_reduce", across, (f32,), _TILE, converts=native, limit=slab),
        *ops(8, "nc_n_gather", "gather", native, "t", _TILE),
    ]


def _on_bits(chip: _Chip, native: tuple[DType, ...]) -> list[VectorOp]:
    """What moves and combines bits without converting them. An i64 is only stored, as two i32."""
    twice = _engine(chip, chip.vector_rate, 100, 2)
    integers, stored = (*_SHORT, i32), (*native, i64)
    joining, choosing = (
        partial(_listed, cost=_engine(chip, chip.vector_rate, 200, n)) for n in (1, 3)
    )
    return [
        *_listed("memset", "copy", native, "si"),
        *_listed("tensor_copy", "copy", stored, _TILE),
        *_listed("nc_stream_shuffle", "copy", stored, "r"),
        *_listed("nc_transpose", "copy", native, "T"),
        *_listed("dma_copy", "copy", stored, "x", cost=_dma(chip)),
        *_listed("tensor_scalar", "and, or, xor", integers, _TILE, "s"),
        *_listed("tensor_tensor", "and, or, xor", integers, _TILE, _TILE, cost=twice),
        *_listed("tensor_scalar", "shl, lshr", (u8, u16, i32), _TILE, "s"),
        *_listed("tensor_tensor", "shl, lshr", (u8, u16, i32), _TILE, _TILE, cost=twice),
        *choosing("memset+tensor_copy_predicated", "where", native, _TILE, _TILE, "si"),
        *choosing("memset+tensor_copy_predicated", "where", native, _TILE, "si", _TILE),
        *choosing("tensor_copy+tensor_copy_predicated", "where", native, _TILE, _TILE, _TILE),
        *_listed("tensor_copy", "low_word to i32, high_word to i32", (i64,), _TILE),
        *joining("tensor_copy+tensor_copy", "join_words to i64", (i32,), _TILE, _TILE),
        *choosing("scalar_tensor_tensor+tensor_copy", "guard", (boolean,), "e"),
    ]


def _transposes(chip: _Chip) -> list[VectorOp]:
    """The tensor engine multiplies by the identity. Before Trainium 2 that takes as long as any
    f32 product, and spreads an infinity or a NaN."""
    is_product, largest = chip.generation < 3, FORMATS[f32].largest
    each = 4 if is_product else 2
    cost = Cost(0, 4 * _PARTITIONS / each, "documented", least_per_row=64 * each / _PARTITIONS)
    domain = (-largest, largest) if is_product else None
    fields = {"lane": "tensor", "cost": cost, "domain": domain, "limit": (_PARTITIONS,) * 2}
    return _listed("nc_transpose", "transpose", (f32,), "T", **fields)


def _casts(native: tuple[DType, ...]) -> Iterator[VectorOp]:
    """They go through f32, so an i32 would be rounded twice on its way to bf16 or tf32."""
    for to in (dtype for dtype in native if dtype is not boolean):
        types = tuple(t for t in native if t is not to and not (t is i32 and to in (bf16, tf32)))
        yield from _listed("tensor_copy", f"cast to {to}", types, _TILE, overflow="clamps")


def _spare(chip: _Chip, floats: tuple[DType, ...]) -> Iterator[VectorOp]:
    """From Trainium 2 on, the scalar engine can also scale, copy and convert."""
    cost = _engine(chip, chip.scalar_rate, 100, 1)
    listed = partial(_listed, lane="scalar", cost=cost)
    yield from listed("tensor_scalar", "add, mul", (f32,), _TILE, "s", converts=floats)
    for to in (f32, bf16, f16):
        yield from listed("tensor_copy", "copy" if to is f32 else f"cast to {to}", (f32,), _TILE)


def _vector_ops(chip: _Chip, native: tuple[DType, ...]) -> tuple[VectorOp, ...]:
    groups = _on_bits(chip, native), _arithmetic(chip, native), _gpsimd(chip, native)
    spare = _spare(chip, tuple(t for t in native if t.is_float)) if chip.generation >= 3 else ()
    return *chain(*groups), *_transposes(chip), *_casts(native), *spare


def _trainium(name: str, chip: _Chip) -> Target:
    fp8_types = (fp8_e4m3, fp8_e5m2, *([fp8_e4m3fn] if chip.generation >= 4 else []))
    floats = (*fp8_types, bf16, f16, tf32, f32)
    sbuf = (chip.partition_kib * _KIB - _RESERVED) * _PARTITIONS

    def on_chip(name: str, holds: str, size: int) -> Memory:
        return Memory(name, holds, size, _ALIGNMENT, _GUIDES, partitions=_PARTITIONS)

    memories = (
        Memory("HBM", "shared", chip.hbm_gib << 30, 64, _GUIDES),
        Memory("HBM per core", "private", None, 64, _GUIDES, part_of="HBM"),
        on_chip("SBUF", "vectors", sbuf),
        *(on_chip(f"SBUF.{side}", side, sbuf // 4)._replace(within="SBUF") for side in _SBUF[1:]),
        on_chip("PSUM", "accumulators", _BANKS * _BANK_BYTES * _PARTITIONS)._replace(
            banks=_BANKS, holds_groups=True
        ),
    )
    casts = tuple((source, to) for source in floats for to in floats)
    parts = ("SBUF", "SBUF.left", "SBUF.right")
    native = (*_SHORT, i32, *floats)
    transposed = tuple(t for t in native if t.itemsize > 1 and chip.generation >= 3)
    # A DMA converts any type by way of f32 (the SDK's nki-dma-overview.rst).
    widening = (*casts, (i8, bf16), (u8, bf16))
    inward = Route("HBM", "", "dma.in", _ISA, widening, transposed_types=transposed)
    outward = Route("", "HBM", "dma.out", _ISA, casts)
    indirect = _dma(chip)._replace(basis="guessed")
    # A DMA also transposes within SBUF, which makes a computed tile a left operand.
    turned = ("SBUF", "SBUF.right") if transposed else ()
    fabric = Fabric(
        cores=chip.cores,
        lanes=_QUEUES,
        routes=(
            # NKI's guide to access patterns has these as `vector_offset` and `scalar_offset`.
            # Its reference for `dma_copy` has `oob_mode.skip`, which drops a move out of bounds.
            inward._replace(target="SBUF", lookup=indirect, offset_cycles=0),
            *(inward._replace(target=part, offset_cycles=0) for part in parts[1:]),
            outward._replace(source="SBUF", offset_cycles=0),
            *(outward._replace(source=part) for part in parts[1:]),
            *(inward._replace(source=part, target=parts[1], lane="dma.out") for part in turned),
        ),
        links=(_LINK,),
        matrix_lane="tensor",
        vector_lane="vector",
        relay_lane="gpsimd",
        largest_extent=max(2048, 2 * chip.columns),
        vector_ops=_vector_ops(chip, native),
        vector_types=(),
        timing=_timing(chip),
        free_casts=True,
        assumptions=_ASSUMPTIONS,
    )
    cores = "a pair of NeuronCores" if chip.cores > 1 else "one NeuronCore"
    description = f"AWS Trainium {name[-1]}: {cores} of version {chip.generation}"
    types = (*_INTEGERS, *floats)
    instructions = _instructions(chip, fp8_types)
    return Target(name, description, types, memories, instructions, fabric, _UNRUN, toolchain=_NKI)


TRAINIUM_TARGETS = (
    _trainium("trn1", _Chip(2, 1, 16, 410, 192, 2.8, 1.12, 1.4, 272, 512)),
    _trainium("trn2", _Chip(3, 2, 24, 750, 224, 2.4, 0.96, 1.2, 368, 512)),
    _trainium("trn3", _Chip(4, 2, 36, 1175, 256, 2.4, 1.2, 1.2, 528, 4096)),
)
