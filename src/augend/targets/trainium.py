"""AWS Trainium 1, 2 and 3. A core here is a NeuronCore of generation 2, 3 or 4.

A record is the part of a chip that one NKI kernel can use: one core of Trainium 1, and from
Trainium 2 on the two cores of a logical NeuronCore, each with the HBM stack that it reaches.
"""

from __future__ import annotations

from typing import NamedTuple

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
_ROUTINE = Evidence("guessed", "NKI has no such instruction; exports carry a routine for it")
_SEMAPHORES = Evidence("guessed", "the vendor's compiler inserts them, and gives no count")
_UNRUN = Evidence("documented", "vendor documents; simulated, and never run on an NPU")
_NKI = Toolchain(
    "nki",
    "NKI 0.6.0, of Neuron SDK 2.32",
    "checked only by us",
    "exports run against our own NumPy stand-in, and their calls bind to the signatures that the "
    "SDK publishes; neither NKI's compiler nor its simulator has been tried",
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
    Lane("tensor", "core"),
    Lane("vector", "core", reaches=(*_SBUF, "accumulators")),
    Lane("scalar", "core", reaches=(*_SBUF, "accumulators")),
    Lane("gpsimd", "core", reaches=_SBUF),
    Lane("dma.in", "core"),
    Lane("dma.out", "core"),
)
_RECIPROCAL = "The reciprocal that starts a division is within a few units in the last place."
_SHORT = (boolean, i8, u8, i16, u16)
_INTEGERS = (*_SHORT, i32, i64)


class _Chip(NamedTuple):
    """Clock rates are in GHz and transfer rates in GB/s. `columns` is the widest f32 product."""

    generation: int
    cores: int
    hbm_gib: int
    hbm_rate: float
    partition_kib: int
    tensor_rate: float
    vector_rate: float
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
            chain=32,
            limit=(_PARTITIONS, depth, chip.columns * 4 // total.itemsize),
        )

    return (
        *map(matmul, (*fp8_types, bf16, f16, tf32, f32)),
        *(matmul(dtype, depth=2 * _PARTITIONS) for dtype in fp8_types if chip.generation >= 3),
        *([matmul(bf16, bf16)] if chip.generation >= 4 else []),
    )


def _vector_ops(floats: tuple[DType, ...]) -> tuple[VectorOp, ...]:
    """The first matching entry applies. f32 is exact on short integers, and GpSimd on i32."""

    def ops(names: str, types: tuple[DType, ...], queue: str | None = None) -> list[VectorOp]:
        return [VectorOp(name, types, _ISA, queue) for name in names.split()]

    def routines(names: str, types: tuple[DType, ...], steps: int) -> list[VectorOp]:
        return [VectorOp(name, types, _ROUTINE, steps=steps) for name in names.split()]

    arithmetic, native = "add sub mul neg abs max min lt le eq ne", (*_SHORT, i32, *floats)
    casts = [f"cast to {to}" for to in native]
    return (
        VectorOp("fold columns", floats, _ISA, "gpsimd"),
        *ops("fold", floats),
        *ops(arithmetic, (*_SHORT, *floats)),
        *ops(arithmetic, (i32,), "gpsimd"),
        *ops("and or xor where", native),
        *ops("exp log tanh erf sqrt", floats, "scalar"),
        *(VectorOp(name, native, _ISA) for name in casts),
        *(VectorOp(name, (i64,), _ROUTINE, steps=10) for name in casts),
        VectorOp("cast to i64", native, _ROUTINE, steps=10),
        *routines(f"{arithmetic} and or xor where", (i64,), 30),
        *routines("shl shr require fold", _INTEGERS, 30),
        *routines("rescale", _INTEGERS, 100),
        *routines("floordiv mod", _INTEGERS, 1200),
        *routines("div", floats, 40),
    )


def _timing(chip: _Chip) -> Timing:
    """In the tensor engine's cycles. Nothing is published on barriers or on submitting."""
    slower = chip.tensor_rate / chip.vector_rate
    dma = Cost(
        start=1300 * chip.tensor_rate,
        bytes_per_cycle=chip.dma_rate / chip.tensor_rate,
        basis="documented",
    )
    return Timing(
        hertz=chip.tensor_rate * 1e9,
        moves=(("HBM", "SBUF", dma), ("SBUF", "HBM", dma)),
        vector=Cost(
            start=100 * slower, bytes_per_cycle=4 * _PARTITIONS / slower, basis="documented"
        ),
        unlisted_ops=8,
        product_start=0,
        barrier_cycles=5000,
        submission_seconds=10e-6,
        basis="guessed",
        bus=Bus(chip.hbm_rate / chip.tensor_rate, run_bytes=0, basis="documented"),
    )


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
    fabric = Fabric(
        cores=chip.cores,
        lanes=_QUEUES,
        routes=(
            *(Route("HBM", part, "dma.in", _ISA, casts) for part in parts),
            *(Route(part, "HBM", "dma.out", _ISA, casts) for part in parts),
        ),
        links=(_LINK,),
        matrix_lane="tensor",
        vector_lane="vector",
        relay_lane="gpsimd",
        largest_extent=max(2048, 2 * chip.columns),
        vector_ops=_vector_ops(floats),
        vector_types=(*_INTEGERS, *floats),
        timing=_timing(chip),
        free_casts=True,
        assumptions=(Assumption(("div",), floats, _RECIPROCAL),),
    )
    cores = "a pair of NeuronCores" if chip.cores > 1 else "one NeuronCore"
    description = f"AWS Trainium {name[-1]}: {cores} of version {chip.generation}"
    types = (*_INTEGERS, *floats)
    instructions = _instructions(chip, fp8_types)
    return Target(name, description, types, memories, instructions, fabric, _UNRUN, toolchain=_NKI)


TRAINIUM_TARGETS = (
    _trainium("trn1", _Chip(2, 1, 16, 410, 192, 2.8, 1.12, 272, 512)),
    _trainium("trn2", _Chip(3, 2, 24, 750, 224, 2.4, 0.96, 368, 512)),
    _trainium("trn3", _Chip(4, 2, 36, 1175, 256, 2.4, 1.2, 528, 4096)),
)
