"""Builds the kernel, launches it on the test vectors, and compares its outputs with theirs."""

from __future__ import annotations

import argparse
import json
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
FLAGS = (
    "-misa-spec=2.2", "-march=rv64im", "-mabi=lp64", "-mcmodel=medany", "-mno-relax", "-std=gnu11",
    "-O2", "-Wall", "-Wstack-usage=3072", "-ffreestanding", "-fno-strict-aliasing", "-nostdlib",
)  # fmt: skip
CHECKERS = ("-mem_check", "-l1_scp_check", "-l2_scp_check", "-flb_check", "-vpurf_check", "-Werror")

# The emulator's memory. On a card, the runtime chooses the addresses.
BOOT, STACKS, ARGUMENTS, MEMORY = 0x80_0000_1000, 0x80_0100_0000, 0x80_0200_0000, 0x81_0000_0000
KERNEL = 0x80_0580_1000
LINE, POISON = 64, 0xFF
INFINITIES = {"f16": 0x7C00, "bf16": 0x7F80, "f32": 0x7F80_0000}
SIZES = {"i16": 2, "u16": 2, "f16": 2, "bf16": 2, "i32": 4, "f32": 4, "i64": 8}


class Launch(NamedTuple):
    """`places` are offsets in `memory`. The `pointers` among the arguments count from it too."""

    memory: bytearray
    places: dict[str, int]
    arguments: bytearray
    pointers: list[int]


def manifest_of(export: Path) -> Any:
    return json.loads((export / "manifest.json").read_text())


def execute(*command: object, folder: Path) -> None:
    try:
        done = subprocess.run(
            list(map(str, command)), cwd=folder, stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}; see --help")
    if done.returncode:
        said = (done.stdout + done.stderr).decode(errors="replace").splitlines()
        said = [line for line in said if "INFO EMU" not in line]
        sys.exit("\n".join([*said[-10:], f"{command[0]} failed with status {done.returncode}"]))
    sys.stderr.write(done.stderr.decode(errors="replace"))


def build(compiler: str, entry: str, sources: list[Path], folder: Path) -> None:
    def link(name: str, address: int, *more: object) -> None:
        script = f"-Wl,--defsym=ORIGIN_ADDRESS={address:#x},--no-warn-rwx-segments"
        execute(compiler, *FLAGS, script, "-T", HERE / "link.ld", "-o", name, *more, folder=folder)

    link("kernel.elf", KERNEL, f"-DENTRY={entry}", HERE / "start.S", *sources, "-lgcc")
    addresses = {"KERNEL": KERNEL, "ARGUMENTS": ARGUMENTS, "STACKS": STACKS}
    link(
        "boot.elf", BOOT, *(f"-D{name}={at:#x}" for name, at in addresses.items()), HERE / "boot.S"
    )


def prepare(export: Path, is_ggml: bool) -> Launch:
    manifest = manifest_of(export)
    memory, places = bytearray(), dict[str, int]()

    def place(name: str, size: int, content: bytes = b"") -> None:
        places[name] = len(memory)
        memory.extend(content.ljust(-(-size // LINE) * LINE, bytes([POISON])))

    buffers = {buffer["name"]: buffer for buffer in manifest["buffers"]}
    for name, buffer in buffers.items():
        place(
            name, buffer["bytes"], (export / buffer["file"]).read_bytes() if buffer["file"] else b""
        )
    place("scratch", manifest["scratch"]["bytes"])
    place("status", 4, bytes(4))
    if not is_ggml:
        offsets = [places[name] for name in manifest["launches"][0]["arguments"]]
        arguments = bytearray(struct.pack(f"<{len(offsets)}Q", *offsets))
        return Launch(memory, places, arguments, list(range(0, len(arguments), 8)))

    arguments, pointers = bytearray(), []
    for name in manifest["ggml"]["tensors"]:
        tensor, ne = bytearray(336), buffers[name]["shape"][::-1]
        nb = 4, 4 * ne[0], 4 * ne[0] * ne[1], 4 * ne[0] * ne[1] * ne[2]
        struct.pack_into("<8q4x6i", tensor, 16, *ne, *nb, *manifest["ggml"]["op_params"])
        struct.pack_into("<Q", tensor, 248, places[name])
        pointers.append(len(arguments) + 248)
        arguments += tensor
    return Launch(memory, places, arguments, pointers)


def on_emulator(emulator: str, launch: Launch, shires: int, folder: Path) -> None:
    arguments = launch.arguments.copy()
    for at in launch.pointers:
        struct.pack_into("<Q", arguments, at, MEMORY + struct.unpack_from("<Q", arguments, at)[0])
    (folder / "arguments.bin").write_bytes(arguments)
    execute(
        *(emulator, *CHECKERS, "-shires", hex((1 << shires) - 1), "-minions", "0xffffffff"),
        *("-max_cycles", 1 << 40, "-mem_reset", POISON),
        *("-elf_load", "boot.elf", "-elf_load", "kernel.elf"),
        *("-file_load", f"{ARGUMENTS:#x},arguments.bin", "-file_load", f"{MEMORY:#x},before.bin"),
        *("-dump_addr", hex(MEMORY), "-dump_size", len(launch.memory), "-dump_file", "after.bin"),
        folder=folder,
    )


def on_card(launcher: str, launch: Launch, shires: int, folder: Path) -> None:
    (folder / "arguments.bin").write_bytes(launch.arguments)
    files = "kernel.elf", "arguments.bin", "before.bin", "after.bin"
    execute(launcher, *files, shires, *launch.pointers, folder=folder)


def differences(dtype: str, actual: bytes, expected: bytes) -> list[int]:
    """The elements whose bits differ. Any NaN stands for any other."""
    if actual == expected:
        return []
    size = SIZES.get(dtype, 1)
    magnitude, code = (1 << 8 * size - 1) - 1, {1: "<B", 2: "<H", 4: "<I", 8: "<Q"}[size]
    pairs = zip(struct.iter_unpack(code, actual), struct.iter_unpack(code, expected), strict=True)
    return [
        n
        for n, ((a,), (b,)) in enumerate(pairs)
        if a != b and min(a & magnitude, b & magnitude) <= INFINITIES.get(dtype, magnitude)
    ]


def compare(export: Path, launch: Launch, after: bytes) -> bool:
    manifest = manifest_of(export)
    (status,) = struct.unpack_from("<I", after, launch.places["status"])
    if status:
        claims = {check["status"]: check["what"] for check in manifest["checks"]}
        print(f"failed check {status}: {claims.get(status, 'unknown')}")
    agrees = not status
    for buffer in (buffer for buffer in manifest["buffers"] if buffer["expected"]):
        expected, start = (export / buffer["expected"]).read_bytes(), launch.places[buffer["name"]]
        wrong = differences(buffer["dtype"], after[start : start + len(expected)], expected)
        verdict = f"{len(wrong)} elements differ, from {wrong[0]} on" if wrong else "the same bits"
        print(f"{export.relative_to(HERE) / buffer['name']}: {verdict}")
        agrees &= not wrong
    return agrees


def _command(name: str) -> str:
    """A path must outlast the change of folder."""
    return str(Path(name).absolute()) if "/" in name else name


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--emulator", type=_command, help="sw-sysemu's sys_emu")
    where.add_argument("--card", type=_command, help="the program that is built from card.cpp")
    where.add_argument("--build", type=Path, help="only build, into this folder")
    parser.add_argument("--compiler", type=_command, default="riscv64-unknown-elf-gcc")
    parser.add_argument("--ggml", action="store_true", help="enter by ggml.c")
    options = parser.parse_args()
    manifest = manifest_of(HERE)
    # Several programs that were exported together have only GGML's entry in common.
    is_ggml = options.ggml or "programs" in manifest
    if is_ggml and not manifest["ggml"]:
        parser.error("only a plain f32 convolution has an entry for GGML")
    exports = [HERE / each["folder"] for each in manifest["ggml"]["shapes"]] if is_ggml else [HERE]
    sources = [export / "kernel.c" for export in exports] + [HERE / "ggml.c"] * is_ggml
    entry = (manifest["ggml"] if is_ggml else manifest["launches"][0])["entry"]
    if options.build:
        options.build.mkdir(parents=True, exist_ok=True)
        build(options.compiler, entry, sources, options.build)
        return 0
    with tempfile.TemporaryDirectory() as name:
        folder, run, agree = Path(name), on_emulator if options.emulator else on_card, True
        build(options.compiler, entry, sources, folder)
        for export in exports:
            launch, shires = prepare(export, is_ggml), manifest_of(export)["launches"][0]["shires"]
            (folder / "before.bin").write_bytes(launch.memory)
            run(options.emulator or options.card, launch, shires, folder)
            agree &= compare(export, launch, (folder / "after.bin").read_bytes())
        return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
