"""LLVM IR text to object code, and object code into this process."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, NamedTuple

import llvmlite
from llvmlite import binding

from augend.errors import UnsupportedError
from augend.runtime import elf

VERSION = f"llvmlite {llvmlite.__version__}, LLVM {binding.llvm_version_info}"

# llvmlite holds this lock during each call into LLVM, and nothing here shares other state between
# calls. Holding it over a fork keeps the child from inheriting it, or LLVM, in mid-use.
_lock = binding.ffi.lib._lock
os.register_at_fork(
    before=_lock.__enter__, after_in_parent=_lock.__exit__, after_in_child=_lock.__exit__
)

# The loader reserves an object's memory in advance, but on x86-64 it overlooks the table behind
# calls to imported functions, and aborts. This byte's alignment leaves room for 128 of them.
_ROOM_FOR_IMPORTS = "\n@augend.room_for_imports = internal global i8 0, align 1024"


class Machine(NamedTuple):
    """What to generate code for, in LLVM's spelling. `features` is like "+avx2,+fma"."""

    triple: str
    cpu: str
    features: str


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


def baseline_machine() -> Machine:
    """The host's architecture with no optional features."""
    return Machine(f"{host_architecture()}-unknown-linux-gnu", "", "")


def compile_object(text: str, machine: Machine, *, level: int = 2) -> bytes:
    """A position-independent ELF object. `level` is the code generator's; no IR passes run."""
    generator = _shared_generator(machine, level)
    with _parsed(text, generator) as module:
        return bytes(generator.emit_object(module))


def assembly(text: str, machine: Machine) -> str:
    """The code of `compile_object` as assembler text."""
    generator = _shared_generator(machine, 2)
    with _parsed(text, generator) as module:
        return str(generator.emit_assembly(module))


class Library:
    """An object from `compile_object`, linked into the process until the `Library` is dropped."""

    __slots__ = ("_engine",)

    def __init__(self, code: bytes) -> None:
        # An engine cannot be made without a module. Taking it out again saves compiling it.
        with binding.parse_assembly("") as placeholder:
            # llvmlite's memory manager keeps sections adjacent, as the small code model needs.
            self._engine = binding.create_mcjit_compiler(
                placeholder, _new_generator(baseline_machine(), 0), use_lmm=True
            )
            self._engine.remove_module(placeholder)
        # LLVM would leave these unresolved without a word, and the first call would crash.
        missing = [name for name in elf.imports(code) if not binding.address_of_symbol(name)]
        if missing:
            raise UnsupportedError(
                f"the compiled code calls {', '.join(missing)}, which this system's C library "
                "lacks; use a system with a recent glibc"
            )
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        """Where an exported function or variable is."""
        address: int = self._engine.get_global_value_address(symbol)
        if not address:
            raise KeyError(symbol)
        return address


@contextmanager
def _parsed(text: str, generator: Any) -> Iterator[Any]:
    # The parser takes default alignments from the layout. No newline, to keep the line numbers.
    header = f'target triple = "{generator.triple}" target datalayout = "{generator.target_data}" '
    # A context never frees its types and constants, so each module gets its own.
    with (
        binding.create_context() as context,
        binding.parse_assembly(header + text + _ROOM_FOR_IMPORTS, context) as module,
    ):
        module.verify()
        yield module


def _new_generator(machine: Machine, level: int) -> Any:
    if machine.triple.startswith(f"{os.uname().machine}-"):
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        binding.initialize_native_asmparser()
    else:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
    return binding.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.cpu, features=machine.features, opt=level, reloc="pic", codemodel="small"
    )


_shared_generator = lru_cache(maxsize=8)(_new_generator)
