"""What the RISC-V compiler makes of an export."""

import re
import subprocess

import numpy as np
import pytest
from export.etsoc.cards import COMPILER, command, for_this_machine, needs_compilers, runner

import augend as ag

pytestmark = needs_compilers

FLOAT_OPCODES = {0x07, 0x27, 0x43, 0x47, 0x4B, 0x4F, 0x53}
PACKED = {0x0B, 0x5B, 0x77, 0x7B}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It has floats for the compiler to place: on the hart that multiplies, after each sum."""
    folder, x = tmp_path_factory.mktemp("export"), np.zeros((16, 16), np.float32)

    @ag.kernel
    def layer(x: ag.Tensor, y: ag.Out):
        acc = ag.acc((16, 16), ag.f32, init=y[...])
        y[...] = ag.exp(ag.drain(ag.mma(acc, x[...], x[...])) * 0.1) / 3

    ag.compile(layer, x, x.copy(), target="etsoc1").export(folder)
    return folder


def linked(folder, name, *flags, origin=0x8005801000):
    script = "-T", folder / "link.ld", f"-Wl,--defsym=ORIGIN_ADDRESS={origin:#x}"
    sources = "-DENTRY=ag_layer_launch", folder / "start.S", folder / "kernel.c", "-lgcc"
    flags = *runner(folder)["FLAGS"], *flags
    return command(COMPILER, *flags, *script, "-o", folder / name, *sources)


@pytest.mark.parametrize("flags", [["-O2"], ["-O0"], ["-O3", "-flto"]], ids=" ".join)
def test_only_the_planned_steps_touch_the_accumulators_registers(folder, flags):
    assert linked(folder, "kernel.elf", *flags).returncode == 0
    listing = command("riscv64-unknown-elf-objdump", "-d", folder / "kernel.elf").stdout
    functions = {
        name: {int(word, 16) for word in re.findall(r"(?m)^ +\w+:\s+(\w{8})\s", body)}
        for name, body in re.findall(r"(?s)<(\w+)[\w.]*>:\n(.*?)(?:\n\n|$)", listing)
    }
    words = set().union(*functions.values())
    assert 0x801 in {word >> 20 for word in words if word & 0x7F == 0x73}, "it has a multiply"
    assert not any(name.startswith("__") for name in functions), "no float is soft"
    settling = {0xE000_0053 | n << 15 for n in range(32)}
    assert {word for word in words if word & 0x7F in FLOAT_OPCODES} <= settling
    packed = {name for name, own in functions.items() if PACKED & {w & 0x7F for w in own}}
    assert {name.partition("_")[0] for name in packed} == {"spill", "reload", "compute", "copy"}


@pytest.mark.parametrize("abi", ["lp64", "lp64f"])
def test_a_compiler_that_has_float_registers_is_refused(folder, abi):
    built = linked(folder, "refused.elf", "-march=rv64imf", f"-mabi={abi}", "-fsyntax-only")
    assert built.returncode != 0
    assert "the f registers hold the accumulator" in built.stderr


def test_the_kernel_runs_wherever_the_runtime_loads_it(folder):
    images = []
    for origin in (0x8005801000, 0x8123456040):
        assert linked(folder, "moved.elf", origin=origin).returncode == 0
        command("riscv64-unknown-elf-objcopy", "-Obinary", folder / "moved.elf", folder / "image")
        images.append((folder / "image").read_bytes())
    assert images[0] == images[1]


ROOTS = """
#include <stdio.h>
#include "etsoc.h"
int main(void) {
    for (float x; fread(&x, 4, 1, stdin); fwrite(&x, 4, 1, stdout)) x = et_sqrt(x);
}
"""


def test_square_roots_are_correctly_rounded(folder):
    (folder / "roots.c").write_text(ROOTS)
    program = for_this_machine(folder, folder / "roots", folder / "roots.c")
    around_powers = (np.arange(512, dtype=np.uint32)[:, None] << 23) + np.arange(5, dtype=np.uint32)
    random = np.random.default_rng(0).integers(0, 1 << 31, 100_000, np.uint32)
    x = np.concatenate([around_powers.ravel() - 2, random, random >> 12]).view(np.float32)
    done = subprocess.run([program], input=x.tobytes(), capture_output=True, check=True)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(np.frombuffer(done.stdout, np.float32), np.sqrt(x))
