"""The exact dot products of unsigned codes and signed activations, on each kind of processor.

Both come as vectors of i32, with four terms in each lane. The activations are within +-127.
"""

from __future__ import annotations

from collections.abc import Sequence

from augend.backends.cpu.codegen import vectors
from augend.backends.cpu.codegen.code import Code, Reg
from augend.backends.cpu.codegen.floats import Vector
from augend.backends.cpu.codegen.vectors import parts, splat, vector
from augend.numerics.blocks import Encoding
from augend.targets.record import Processor

_SIGNS = 0x80808080


def as_items(code: Code, value: Reg, bits: int) -> Reg:
    """The same vector, as integers of this size."""
    lanes, item = parts(value)
    return code.convert("bitcast", value, vector(f"i{bits}", lanes * int(item[1:]) // bits))


class Dots:
    """The portable way, which multiplies the even and the odd bytes as i16."""

    name = ""
    run = 1
    """How many calls of `add` make a sum, which `widened` then adds to the block's."""
    offset = 0
    """What `weights` has taken from each value."""

    def __init__(self, code: Code, processor: Processor, encoding: Encoding) -> None:
        self.code, self.processor, self.encoding = code, processor, encoding

    def weights(self, values: Reg) -> list[Reg]:
        """The form in which `add` takes them."""
        pairs = Vector(self.code, as_items(self.code, values, 16))
        return [(pairs & 0xFF).reg, (pairs >> 8).reg]

    def activations(self, values: Reg) -> list[Reg]:
        code, pairs = self.code, as_items(self.code, values, 16)
        eight = splat(8, pairs.type)
        return [code.binary("ashr", x, eight) for x in (code.binary("shl", pairs, eight), pairs)]

    def add(self, total: Reg | None, weights: Sequence[Reg], x: Sequence[Reg]) -> Reg:
        """Adds four products to each lane of a sum, which None starts."""
        even, odd = map(self._pairs, weights, x)
        return self._plus(total, self.code.binary("add", even, odd))

    def widened(self, block: Reg | None, total: Reg) -> Reg:
        return self._plus(block, total)

    def _plus(self, total: Reg | None, more: Reg) -> Reg:
        return more if total is None else self.code.binary("add", total, more)

    def _pairs(self, a: Reg, b: Reg) -> Reg:
        """Each two neighbouring products of i16, added in i32."""
        code, type = self.code, vector("i32", parts(a)[0] // 2)
        if self.processor.triple.startswith("x86"):
            family = "sse2" if self.processor.vector_bytes == 16 else "avx2"
            return code.call(type, f"llvm.x86.{family}.pmadd.wd", a, b)
        return code.call(type, "llvm.aarch64.neon.saddlp.v4i32.v8i16", code.binary("mul", a, b))


class _Bytes(Dots):
    """An instruction adds four products of bytes to each lane."""

    run = 8

    def weights(self, values: Reg) -> list[Reg]:
        flipped = (
            self.code.binary("xor", values, splat(_SIGNS, values.type)) if self.offset else values
        )
        return [as_items(self.code, flipped, 8)]

    def activations(self, values: Reg) -> list[Reg]:
        return [as_items(self.code, values, 8)]

    def _start(self, total: Reg | None) -> Reg:
        return total or splat(0, vector("i32", self.processor.vector_bytes // 4))


class _Vnni(_Bytes):
    name = "vpdpbusd"

    def add(self, total: Reg | None, weights: Sequence[Reg], x: Sequence[Reg]) -> Reg:
        total, bits = self._start(total), 8 * self.processor.vector_bytes
        return self.code.call(total.type, f"llvm.x86.avx512.vpdpbusd.{bits}", total, *weights, *x)


class _Sdot(_Bytes):
    name = "sdot"

    def __init__(self, code: Code, processor: Processor, encoding: Encoding) -> None:
        super().__init__(code, processor, encoding)
        self.offset = 128 * (encoding.largest > 127)

    def add(self, total: Reg | None, weights: Sequence[Reg], x: Sequence[Reg]) -> Reg:
        total = self._start(total)
        return self.code.call(total.type, "llvm.aarch64.neon.sdot.v4i32.v16i8", total, *weights, *x)


class _ShortSums(_Bytes):
    """AVX2 adds pairs of products in i16, for as long as the width of the codes proves them."""

    name = "vpmaddubsw"

    def __init__(self, code: Code, processor: Processor, encoding: Encoding) -> None:
        super().__init__(code, processor, encoding)
        self.run = encoding.terms_in_16_bits // 2

    def add(self, total: Reg | None, weights: Sequence[Reg], x: Sequence[Reg]) -> Reg:
        pairs = self.code.call(vector("i16", 16), "llvm.x86.avx2.pmadd.ub.sw", *weights, *x)
        return self._plus(total, pairs)

    def widened(self, block: Reg | None, total: Reg) -> Reg:
        return self._plus(block, self._pairs(total, splat(1, total.type)))


class _MovedSigns(_ShortSums):
    """Codes of 8 bits are centred, and give their signs to the activations.

    A pair is then at most 2 * 128 * 127, which fits i16.
    """

    def __init__(self, code: Code, processor: Processor, encoding: Encoding) -> None:
        super().__init__(code, processor, encoding)
        self.run, self.offset = 1, 128

    def weights(self, values: Reg) -> list[Reg]:
        (signed,) = super().weights(values)
        return [vectors.intrinsic(self.code, "abs", signed, Reg("i1", "false")), signed]

    def add(self, total: Reg | None, weights: Sequence[Reg], x: Sequence[Reg]) -> Reg:
        sizes, signs = weights
        signed = self.code.call(signs.type, "llvm.x86.avx2.psign.b", *x, signs)
        return super().add(total, [sizes], [signed])


def _kind(processor: Processor, encoding: Encoding) -> type[Dots]:
    if {"avxvnni", "avx512vnni"}.intersection(processor.features):
        return _Vnni
    if "avx2" in processor.features:
        return _ShortSums if encoding.terms_in_16_bits else _MovedSigns
    return _Sdot if "dotprod" in processor.features else Dots


def dots_for(code: Code, processor: Processor, encoding: Encoding) -> Dots:
    return _kind(processor, encoding)(code, processor, encoding)


def short_sum(processor: Processor, encoding: Encoding) -> tuple[int, int] | None:
    """If the processor adds products in i16: how many, and the largest size of their weights."""
    if (kind := _kind(processor, encoding)) is _ShortSums:
        return encoding.terms_in_16_bits, encoding.largest
    return (2, 128) if kind is _MovedSigns else None


def mnemonic(processor: Processor, encoding: Encoding) -> str:
    """The instruction that multiplies rounded activations, for the report."""
    portable = "vpmaddwd" if processor.triple.startswith("x86") else "mul.i16"
    return _kind(processor, encoding).name or portable


def fused(processor: Processor, a: Vector, b: Vector, c: Vector) -> Vector:
    """`a * b + c` in f32, rounded once. Plain x86 would make a call for each lane."""
    if "fma" in processor.features or not processor.triple.startswith("x86"):
        return a.apply("fma", b, c)
    # The product is exact in f64. The sum is rounded to odd, so rounding it again is still right.
    a, b, c = (x.converted("fpext", "double") for x in (a, b, c))
    product = a * b
    total = product + c
    share = total - product
    lost = product - (total - share) + (c - share)
    bits = total.recast()
    is_too_large = Vector(a.code, a.code.binary("xor", bits.reg, lost.recast().reg)) >> 63
    odd = bits.unless(lost.apply("fabs") > 0.0, bits - is_too_large | 1)
    return odd.recast().converted("fptrunc", "float")
