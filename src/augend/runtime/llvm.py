"""LLVM IR text to object code, and object code into this process."""

from __future__ import annotations

import os
import sys
from contextlib import closing, suppress
from functools import cache, lru_cache
from threading import Thread
from typing import Any

import llvmlite
from llvmlite import binding

from augend.errors import UnsupportedError
from augend.host import forks
from augend.host.cgroups import usable_cores
from augend.runtime import codegen, elf
from augend.runtime.codegen import Machine as Machine
from augend.runtime.codegen import new_generator, parsed

VERSION = f"llvmlite {llvmlite.__version__}, LLVM {binding.llvm_version_info}"

# llvmlite holds this lock during each call into LLVM, and nothing here shares other state between
# calls. Holding it over a fork keeps the child from inheriting it, or LLVM, in mid-use.
forks.hold_over_forks(binding.ffi.lib._lock)

_LONG_TEXT = 1 << 18
"""More IR goes to children: LLVM cannot be interrupted, and would keep 35 MiB of this process."""


def host_architecture() -> str:
    """Either "x86_64" or "aarch64"."""
    system = os.uname()
    if system.sysname != "Linux" or system.machine not in ("x86_64", "aarch64"):
        raise UnsupportedError(
            f"Augend cannot run code on {system.sysname} {system.machine}; "
            "use Linux on x86-64 or AArch64"
        )
    return system.machine


@cache
def host_cpu() -> str:
    """LLVM's name for this processor."""
    return str(binding.get_host_cpu_name())


@cache
def host_features() -> frozenset[str]:
    """LLVM's names for the features that this processor and its kernel enable."""
    features = {name for name, enabled in binding.get_host_cpu_features().items() if enabled}
    if host_architecture() == "aarch64":
        features.add("neon")  # Part of the ABI, but LLVM knows only what /proc/cpuinfo lists.
    return frozenset(features)


def baseline_machine(architecture: str = "") -> Machine:
    """An architecture, by default the host's, with no optional features."""
    return Machine(f"{architecture or host_architecture()}-unknown-linux-gnu", "", "")


def compile_object(text: str, machine: Machine, *, level: int = 2, is_rare: bool = False) -> bytes:
    """A position-independent ELF object. `level` is the code generator's; no IR passes run.

    With `is_rare`, a child process does the job, unless this one has a code generator already.
    """
    with closing(Compilation(machine, level, is_rare)) as compilation:
        compilation.add(text)
        return compilation.finish()


class Compilation:
    """Compiles modules as they are added, in a child process for each core once there are enough.

    A thread waits on each child, and computes nothing. `close` kills the children.
    """

    def __init__(self, machine: Machine, level: int = 2, is_rare: bool = False) -> None:
        from queue import SimpleQueue  # A process that only loads code does not pay for it.

        self._machine, self._level = machine, level
        self._is_apart = is_rare and not _shared_generator.cache_info().currsize
        self._texts: list[str] = []
        self._objects: dict[int, bytes] = {}
        self._waiting: SimpleQueue[int | None] = SimpleQueue()
        self._threads: list[Thread] = []
        self._children: list[Any] = []

    def close(self) -> None:
        for child in self._children:
            child.kill()
        self._drain()
        for child in self._children:
            with suppress(OSError), child:  # Closes its pipes, and reaps it.
                pass

    def add(self, text: str) -> None:
        self._texts.append(text)
        self._waiting.put(len(self._texts) - 1)
        self._is_apart |= sum(map(len, self._texts)) > _LONG_TEXT
        if self._is_apart:
            self.start_children(self._waiting.qsize())

    def start_children(self, count: int) -> None:
        """Up to `count` more, while there are cores for them."""
        if sys.executable and not getattr(sys, "frozen", False):
            with suppress(OSError, RuntimeError):  # There is no process, or no thread, to be had.
                for _ in range(min(count, usable_cores() - len(self._threads))):
                    self._start_child()

    def finish(self) -> bytes:
        """The objects, end to end. A module that no child compiled is compiled here, or raises."""
        self._drain()
        return b"".join(self._objects.get(n) or self._here(n) for n in range(len(self._texts)))

    def _here(self, number: int) -> bytes:
        generator = _shared_generator(self._machine, self._level)
        with parsed(self._texts[number], generator) as module:
            return bytes(generator.emit_object(module))

    def _drain(self) -> None:
        for _ in self._threads:
            self._waiting.put(None)
        for thread in self._threads:
            thread.join()

    def _start_child(self) -> None:
        from subprocess import DEVNULL, PIPE, Popen

        env = os.environ | {"PYTHONPATH": os.path.dirname(os.path.dirname(llvmlite.__file__))}
        command = [sys.executable, "-P", "-S", codegen.__file__, *self._machine, str(self._level)]
        with forks.held_off:  # Until the child has started, we hold its ends of the pipes too.
            child = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=env)
        self._children.append(child)
        thread = Thread(target=self._feed, args=(child,), name="augend codegen", daemon=True)
        thread.start()
        self._threads.append(thread)

    def _feed(self, child: Any) -> None:
        with suppress(OSError):
            while (number := self._waiting.get()) is not None:
                codegen.send(self._texts[number].encode(), child.stdin)
                if not (code := codegen.receive(child.stdout)).startswith(b"\x7fELF"):
                    return
                self._objects[number], self._texts[number] = code, ""


def assembly(text: str, machine: Machine) -> str:
    """The code of `compile_object` as assembler text."""
    generator = _shared_generator(machine, 2)
    with parsed(text, generator) as module:
        return str(generator.emit_assembly(module))


class Library:
    """Objects, end to end, linked into the process until the `Library` is dropped."""

    __slots__ = ("_engine",)

    def __init__(self, code: bytes) -> None:
        # An engine cannot be made without a module. Taking it out again saves compiling it.
        with binding.parse_assembly("") as placeholder:
            # llvmlite's memory manager keeps sections adjacent, as the small code model needs.
            self._engine = binding.create_mcjit_compiler(
                placeholder, new_generator(baseline_machine(), 0), use_lmm=True
            )
            self._engine.remove_module(placeholder)
        # LLVM would leave these unresolved without a word, and the first call would crash.
        objects = list(elf.objects(code))
        missing = [name for name in elf.imports(objects) if not binding.address_of_symbol(name)]
        if missing:
            raise UnsupportedError(
                f"the compiled code calls {', '.join(missing)}, which this system's C library "
                "lacks; use a system with a recent glibc"
            )
        for each in objects:
            self._engine.add_object_file(binding.ObjectFileRef.from_data(each))
        self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        """Where an exported function or variable is."""
        address: int = self._engine.get_global_value_address(symbol)
        if not address:
            raise KeyError(symbol)
        return address


_shared_generator = lru_cache(maxsize=8)(new_generator)
