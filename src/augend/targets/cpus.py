"""The CPU records, one per instruction set."""

from __future__ import annotations

from math import prod

from augend.numerics.dtypes import (
    FLOATS,
    DType,
    bf16,
    boolean,
    f16,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    u8,
    u16,
)
from augend.numerics.floats import computed_in
from augend.targets.record import Evidence, Instruction, Memory, Processor, Target, Toolchain

TRIPLES = {"x86_64": "x86_64-unknown-linux-gnu", "aarch64": "aarch64-unknown-linux-gnu"}

_X86 = Evidence("documented", "Intel and AMD instruction references")
_ARM = Evidence("documented", "Arm A-profile architecture reference")
_LLVM = Evidence("documented", "LLVM language reference")
_HOST = Evidence("documented", "host memory")
_TIMED = Evidence("measured", "tested and timed on AMD Zen 5")
_RUN = Evidence("measured", "tested on AMD Zen 5")
_EMULATED = Evidence("documented", "Arm's reference; tested under qemu-user and never timed")

_TOOLCHAINS = {
    architecture: Toolchain("cpu", "any C11 compiler for Linux", "run by us", detail)
    for architecture, detail in {
        "x86_64": "linked with GCC 12; the AVX2 and generic objects ran natively and under "
        "qemu-user 7.2, and the others hold the code that runs natively from Python",
        "aarch64": "linked with GCC 12, and run under qemu-user 7.2",
    }.items()
}

_AVX2 = ("avx2", "fma", "f16c", "bmi", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
_SUMMED = {"vpmaddubsw.sum1": (1, 2.0), "vpmaddubsw.sum2few": (2, 0.5), "vpmaddubsw.sum2": (2, 2.0)}
"""The fields `summed` and `listed`."""
_NIBBLES = "vpmaddubsw.nibbles"


def _cpu(
    name: str,
    description: str,
    architecture: str,
    features: tuple[str, ...],
    registers: tuple[int, int],
    block: tuple[int, int],
    dots: list[tuple[str, DType, DType, int, int, float]],
    evidence: Evidence,
) -> Target:
    """`registers` is their count and size, `block` is in rows and vectors, and each dot product is
    a name, two operand types, rows, depth and cycles."""
    count, size = registers
    source = _X86 if architecture == "x86_64" else _ARM

    def instruction(
        label: str, a: DType, b: DType, rows: int, depth: int, cycles: float, acc: DType = i32
    ) -> Instruction:
        lanes = size // computed_in(acc).itemsize
        summed, listed = _SUMMED.get(label, (0, 0))
        # Sums in 16 bits need registers too. With none to spare, LLVM spills.
        most_rows = 2 if label == _NIBBLES else block[0] - summed - bool(summed)
        return Instruction(
            label, a, b, acc, rows, depth, lanes // rows, cycles, (most_rows, block[1] * lanes),
            source if depth > 1 else _LLVM,
            pair_limit=i16.max if label.startswith("vpmaddubsw") else None,
            summed=summed, listed=listed, splits_bytes=label == _NIBBLES,
        )  # fmt: skip

    # It takes a load for each multiply-add, and a panel of 64 terms in L1, which is too much of
    # both for 64-byte vectors.
    sparse = instruction("fma.sparse", f32, f32, 1, 1, 0.56, f32)
    sparse = sparse._replace(block=(block[0], prod(block) * sparse.columns), skips_zeros=True)
    instructions = (
        *(instruction(*dot, f32 if dot[1].is_float else i32) for dot in dots),
        *([sparse] if size == 32 else []),
        instruction("mul.i32", i32, i32, 1, 1, 1.0),
        instruction("mul.i64", i64, i64, 1, 1, 2.0, i64),
        instruction("fma.f32", f32, f32, 1, 1, 0.5, f32),
        instruction("fma.f64", f64, f64, 1, 1, 0.5, f64),
        # For the dot algorithms that round their sum after every term.
        *(instruction(f"fma.{narrow}", f32, f32, 1, 1, 4.0, narrow) for narrow in (bf16, f16)),
    )
    memories = (
        Memory("registers", "accumulators", count * size, size, source),
        Memory("packed", "constants", None, 64, _HOST),
        Memory("shared", "shared", None, 64, _HOST),
        Memory("private", "private", None, 64, _HOST),
    )
    model = "x86-64" if architecture == "x86_64" else "generic"
    l2_bytes = 1 << 20 if size == 64 else 1 << 19
    # Only Intel's cores have VNNI without BF16. Streams gain Ice Lake what they lose Zen 5.
    in_streams = "avx512vnni" in features and "avx512bf16" not in features
    processor = Processor(
        TRIPLES[architecture], model, features, size, size == 64, 1 << 15, l2_bytes, in_streams
    )
    types = (boolean, i8, u8, i16, u16, i32, i64, *FLOATS)
    toolchain = _TOOLCHAINS[architecture]
    return Target(
        name, description, types, memories, instructions, processor, evidence, toolchain=toolchain
    )


def cpu_targets(architecture: str) -> list[Target]:
    """All CPU records, fastest first. The last is the portable one for `architecture`."""
    vnni = [("vpdpbusd.us", u8, i8, 1, 4, 0.5), ("vpdpbusd.su", i8, u8, 1, 4, 0.5)]
    vnni += [("vpdpwssd", i16, i16, 1, 2, 0.5)]
    pairs = [("vpmaddubsw.us", u8, i8, 1, 4, 1.0), ("vpmaddwd", i16, i16, 1, 2, 0.67)]
    pairs += [(name, u8, i8, 1, 4, (2 + 1 / n) / 3) for name, (n, _) in _SUMMED.items()]
    pairs += [(_NIBBLES, u8, i8, 1, 4, 4.25 / 3)]
    dot = [("sdot", i8, i8, 1, 4, 0.5), ("udot", u8, u8, 1, 4, 0.5)]
    matrix = [("smmla", i8, i8, 2, 8, 0.5), ("ummla", u8, u8, 2, 8, 0.5)]
    matrix += [("usmmla", u8, i8, 2, 8, 0.5)]
    widening = [("mul.i16", i16, i16, 1, 1, 0.5)]
    x86, arm = "x86_64", "aarch64"
    portable = (
        ((16, 16), (4, 2), [("vpmaddwd", i16, i16, 1, 2, 0.67)])
        if architecture == x86
        else ((32, 16), (4, 4), widening)
    )
    halves = [("vdpbf16ps", bf16, bf16, 1, 2, 0.5)]
    return [
        _cpu("cpu:avx512bf16", "x86-64 with AVX-512 VNNI and BF16", x86,
             (*_AVX512, "avx512vnni", "avx512bf16"), (32, 64), (6, 4), vnni + halves, _TIMED),
        _cpu("cpu:avx512", "x86-64 with AVX-512 VNNI", x86, (*_AVX512, "avx512vnni"),
             (32, 64), (6, 4), vnni, _TIMED),
        _cpu("cpu:avxvnni", "x86-64 with AVX-VNNI", x86, (*_AVX2, "avxvnni"),
             (16, 32), (6, 2), vnni, _RUN),
        _cpu("cpu:avx2", "x86-64 with AVX2 and FMA", x86, _AVX2, (16, 32), (6, 2), pairs,
             Evidence("measured", "tested and timed on AMD Zen 3")),
        _cpu("cpu:i8mm", "AArch64 with int8 matrix multiplication", arm,
             ("neon", "dotprod", "i8mm"), (32, 16), (8, 2), matrix + widening, _EMULATED),
        _cpu("cpu:neon", "AArch64 with dot product", arm, ("neon", "dotprod"),
             (32, 16), (4, 4), dot + widening, _EMULATED),
        _cpu("cpu:generic", "any processor of this machine's architecture", architecture, (),
             *portable, _RUN if architecture == x86 else _EMULATED),
    ]  # fmt: skip
