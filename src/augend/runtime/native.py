"""Loads the runtime's native parts from the `.ll` files here: entry, thread pool and stopwatch."""

from __future__ import annotations

import ctypes
import functools
import os

from augend.runtime import cache, llvm, modes

# Never unloaded: threads run in this code, and builtins point into it.
_loaded: dict[str, llvm.Library] = {}

# The pool's time goes on cache lines moving between cores, so optimising it buys almost nothing,
# and would take five times as long to compile.
LEVELS = {"entry": 2, "pool": 0, "stopwatch": 2}

_SPIN_HINTS = {
    "x86_64": "@llvm.x86.sse2.pause()",
    "aarch64": "@llvm.aarch64.isb(i32 15)",  # YIELD does not pause on most cores.
}


def source(name: str, architecture: str) -> str:
    """The IR of `name`.ll with the parts that depend on the architecture filled in."""
    with open(os.path.join(os.path.dirname(__file__), f"{name}.ll"), encoding="utf-8") as file:
        text = file.read().replace("@SPIN_HINT()", _SPIN_HINTS[architecture])
    return text + modes.functions(architecture) if name == "entry" else text


def library(name: str) -> llvm.Library:
    """The process's one copy of `name`.ll."""
    if name not in _loaded:
        # Threads that race here all get the first copy, without a lock that a fork could copy.
        _loaded.setdefault(name, llvm.Library(object_code(name, llvm.host_architecture())))
    return _loaded[name]


@functools.cache
def entry_method() -> int:
    return library("entry").address("method")


@functools.cache
def parallel_for(is_limited: bool = False) -> int:
    """The address of `parallel_for(task, context, count, threads)`. Threads start on first use."""
    pool = library("pool")
    os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(pool.address("forget_threads")))
    return pool.address("limited_for" if is_limited else "parallel_for")


def pool_workers() -> int:
    """How many threads the pool has started."""
    return ctypes.c_int64.from_address(library("pool").address("workers")).value


def key(name: str, architecture: str) -> str:
    return cache.key("runtime", name, architecture)


def object_code(name: str, architecture: str) -> bytes:
    def build() -> tuple[dict[str, object], bytes]:
        text, machine = source(name, architecture), llvm.baseline_machine(architecture)
        return {}, llvm.compile_object(text, machine, level=LEVELS[name], is_rare=True)

    return cache.load_or_make(key(name, architecture), build)[1]
