"""Arrays that touch a page which may not be accessed, so that a stray access is a crash."""

import ctypes
import mmap
from unittest import mock

import numpy as np

from augend.driver.compiled import Compiled, signature_of
from augend.runtime import memory
from augend.runtime.dynamic import DynamicExecutable

_protect = ctypes.CDLL(None).mprotect


def guarded(array, at_end, alignment=1):
    """A copy. At the end, it stops short of the page by less than `alignment`."""
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    pages = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for offset in (0, page + size):
        assert _protect(ctypes.c_void_p(pages.ctypes.data + offset), page, 0) == 0
    start = page + (size - array.nbytes) // alignment * alignment * at_end
    copy = pages[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def run_guarded(program, inputs, at_end):
    """The outputs of a call in which the constants and the working memory are guarded too."""

    def arena(size, _):
        return guarded(np.full(size, 0xA5, np.uint8), at_end, memory.CACHE_LINE)

    function = program._compiled.function
    compiled = Compiled.of(function, program._compiled.options)
    constants = {name: guarded(x, at_end) for name, x in function.constants.items()}
    inputs = tuple(guarded(np.asarray(x), at_end) for x in inputs)
    signature = signature_of(compiled.facts)
    _, slots = signature.solve(tuple(x.shape for x in inputs))
    out = tuple(guarded(np.zeros(x.shape, x.dtype), at_end) for x in slots if x.role == "result")
    with mock.patch.object(memory, "arena", arena):
        packed = compiled.pack(constants)
        if function.dimensions:
            executable = DynamicExecutable(signature, compiled.dynamic_build(packed), None)
        else:
            executable = compiled.executable(packed)
        returned = executable.call(inputs, out or None)
    assert executable.stats().copied_bindings == 0
    return returned if isinstance(returned, tuple) else (returned,)
