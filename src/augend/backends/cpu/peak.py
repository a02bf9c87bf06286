"""One core's peak: a loop of independent multiply-adds that never touches memory."""

from __future__ import annotations

import ctypes
from functools import cache

from augend.backends.cpu.codegen.emitter import machine_for
from augend.runtime import llvm
from augend.targets.record import Instruction, Target

_TRIPS = 50_000

# Registers 13 to 15 hold operands. Twelve sums cover the latency on the units of current cores.
_SUMS = {"x86_64": range(12), "aarch64": [*range(12), *range(16, 28)]}
_PAIRS = "vpmaddubsw %ymm14, %ymm15, %ymm12; vpmaddwd %ymm13, %ymm12, %ymm12; "

# One multiply-add into the register numbered `{i}`, by architecture, vector bytes and mnemonic.
_ASSEMBLY = {
    ("x86_64", 64, "vpdpbusd"): "vpdpbusd %zmm14, %zmm15, %zmm{i}",
    ("x86_64", 64, "vdpbf16ps"): "vdpbf16ps %zmm14, %zmm15, %zmm{i}",
    ("x86_64", 64, "fma"): "vfmadd231ps %zmm14, %zmm15, %zmm{i}",
    ("x86_64", 32, "vpdpbusd"): "{{vex}} vpdpbusd %ymm14, %ymm15, %ymm{i}",
    ("x86_64", 32, "vpmaddubsw"): _PAIRS + "vpaddd %ymm12, %ymm{i}, %ymm{i}",
    ("x86_64", 32, "fma"): "vfmadd231ps %ymm14, %ymm15, %ymm{i}",
    ("aarch64", 16, "smmla"): "smmla v{i}.4s, v14.16b, v15.16b",
    ("aarch64", 16, "sdot"): "sdot v{i}.4s, v14.16b, v15.16b",
    ("aarch64", 16, "fma"): "fmla v{i}.4s, v14.4s, v15.4s",
}


class PeakLoop:
    """Each call does `operations` operations, counting a multiply-add as two."""

    def __init__(self, assembly: str, products: int, machine: llvm.Machine) -> None:
        architecture = llvm.host_architecture()
        sums = _SUMS[architecture]
        body = [assembly.format(i=i) for i in sums]
        self.operations = 2 * products * len(sums) * _TRIPS
        self._library = llvm.Library(llvm.compile_object(_function(body, architecture), machine))
        self._run = ctypes.CFUNCTYPE(None)(self._library.address("peak"))

    def __call__(self) -> None:
        self._run()


def _fastest_like(target: Target, used: Instruction) -> Instruction:
    """The record's fastest integer instruction, or its fastest float one of the same shape."""
    peers = [other for other in target.instructions if other.acc.is_float == used.acc.is_float]
    if used.acc.is_float:
        peers = [other for other in peers if (other.depth, other.a) == (used.depth, used.a)]
    return max(peers, key=lambda other: other.products_per_cycle)


@cache
def peak_loop(target: Target, instruction: str) -> PeakLoop | None:
    """The peak against which an instruction is measured. None if `_ASSEMBLY` lacks its loop."""
    best, processor = _fastest_like(target, target.instruction(instruction)), target.processor
    key = llvm.host_architecture(), processor.vector_bytes, best.name.partition(".")[0]
    if key not in _ASSEMBLY or not processor.features:
        return None
    return PeakLoop(_ASSEMBLY[key], best.rows * best.depth * best.columns, machine_for(target))


def _function(body: list[str], architecture: str) -> str:
    # The registers are cleared first, since a stray subnormal would slow the f32 loop.
    if architecture == "x86_64":
        registers = [f"xmm{i}" for i in range(16)]
        lines = ["vzeroall", "1:", *body, "dec $0", "jnz 1b", "vzeroupper"]
    else:
        registers = [f"v{i}" for i in range(32)]
        clear = [f"movi {register}.16b, #0" for register in registers]
        lines = [*clear, "1:", *body, "subs $0, $0, #1", "b.ne 1b"]
    text = "\\0A".join(lines)
    clobbers = ",".join(f"~{{{name}}}" for name in [*registers, "cc"])
    return f"""
define void @peak() {{
  call i64 asm sideeffect "{text}", "=r,0,{clobbers}"(i64 {_TRIPS})
  ret void
}}
"""
