"""Runs the code for AVX-512 on a processor that has only AVX2.

The plans and the LLVM IR are the real ones, except that each of its own instructions is spelled in
plain ones. As a plugin, `-p wide_vectors`, it makes `cpu:avx512` the default for any test.
"""

from functools import partial, reduce

import pytest

from augend.backends.cpu.codegen import vectors
from augend.backends.cpu.codegen.code import Code
from augend.runtime import llvm

_FEATURES = {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni"}


def _dot(code, total, a, b, *, is_signed):
    wide = vectors.resize_items(code, a, 32, is_signed), vectors.resize_items(code, b, 32)
    terms, count = code.binary("mul", *wide), vectors.parts(a)[0]
    depth = count // vectors.parts(total)[0]
    parts = (vectors.shuffle(code, terms, None, range(n, count, depth)) for n in range(depth))
    return reduce(partial(code.binary, "add"), parts, total)


def _shuffle_bytes(code, table, places):
    def half(start):
        operands = (
            vectors.shuffle(code, x, None, range(start, start + 32)) for x in (table, places)
        )
        return code.call("<32 x i8>", "llvm.x86.avx2.pshuf.b", *operands)

    return vectors.shuffle(code, half(0), half(32), range(64))


_PLAIN = {
    "vpdpbusd": partial(_dot, is_signed=False),
    "vpdpwssd": partial(_dot, is_signed=True),
    "pshuf": _shuffle_bytes,
}


def emulate(patch):
    """It does nothing where the instructions are real. The cache must be a fresh one."""
    own, call, start = llvm.host_features(), Code.call, llvm.Compilation.__init__
    if own >= _FEATURES:
        return
    if "avx2" not in own:
        pytest.skip("this processor has no AVX2")

    def plain_call(code, type, function, *arguments):
        if function.startswith("llvm.x86.avx512."):
            return _PLAIN[function.split(".")[3]](code, *arguments)
        return call(code, type, function, *arguments)

    def narrow_start(compilation, machine, *arguments):
        kept = (name for name in machine.features.split(",") if name[1:] not in _FEATURES)
        start(compilation, machine._replace(features=",".join(kept)), *arguments)

    patch.setattr(llvm, "host_features", lambda: own | _FEATURES)
    patch.setattr(Code, "call", plain_call)
    patch.setattr(llvm.Compilation, "__init__", narrow_start)


def pytest_configure():
    emulate(pytest.MonkeyPatch())
