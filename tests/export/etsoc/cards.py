"""Runs an export's own runner, with a stand-in for the card."""

import json
import runpy
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

COMPILER = "riscv64-unknown-elf-gcc"
STAND_IN = Path(__file__).with_name("stand_in")
needs_compilers = pytest.mark.skipif(
    not (shutil.which(COMPILER) and shutil.which("gcc")), reason=f"needs gcc and {COMPILER}"
)


def command(*words):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False)


def runner(folder):
    return runpy.run_path(str(folder / "run.py"))


def for_this_machine(folder, output, *more):
    flags = (
        "-O0",
        "-ffunction-sections",
        "-Wl,--gc-sections",
        "-ffp-contract=off",
        "-fno-strict-aliasing",
        f"-I{folder}",
    )
    built = command("gcc", *flags, "-include", STAND_IN / "chip.h", "-o", output, *more, "-lm")
    assert built.returncode == 0, built.stderr
    return output


def launched(folder, ggml=False):
    """The runner builds the real kernel too, so this also compiles it for RISC-V."""
    manifest = json.loads((folder / "manifest.json").read_text())
    entry = (manifest["ggml"] if ggml else manifest["launches"][0])["entry"]
    kernels = [folder / each["folder"] for each in manifest["ggml"]["shapes"]] if ggml else [folder]
    sources = STAND_IN / "card.c", *(x / "kernel.c" for x in kernels), *[folder / "ggml.c"] * ggml
    card = for_this_machine(folder, folder / "card", f"-DENTRY={entry}", *sources)
    return command(sys.executable, folder / "run.py", "--card", card, *["--ggml"] * ggml)


def assert_agrees(folder, ggml=False):
    done = launched(folder, ggml)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    assert "the same bits" in done.stdout


def assert_runs_as_charged(program, folder, *vectors):
    """The export gives the right bits, by the instructions and bytes that were estimated.

    `vectors` are inputs and outputs, in place of the export's own.
    """
    program.export(folder)
    if vectors:
        set_vectors(folder, *vectors)
    assert_agrees(folder)
    executed, charged = Counter(), program.report.to_dict()["charged"]
    for line in (folder / "card.counts").read_text().splitlines():
        count, name = line.split(" ", 1)
        executed[name] += int(count)
    moved = {route: totals["bytes"] for route, totals in charged["routes"].items()}
    expected = Counter(charged["instructions"] | moved)
    assert executed == expected, (executed - expected, expected - executed)
    return charged


def set_vectors(folder, inputs, outputs):
    buffers = json.loads((folder / "manifest.json").read_text())["buffers"]
    for key, arrays in (("file", inputs), ("expected", outputs)):
        files = [buffer[key] for buffer in buffers if buffer[key] and buffer["role"] != "const"]
        for file, array in zip(files, arrays, strict=True):
            (folder / file).write_bytes(np.asarray(array).tobytes())
