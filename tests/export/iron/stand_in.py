"""Builds and runs an export as its README says, with the stand-ins in place of AMD's tools."""

import re
import runpy
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace as Names
from unittest import mock

import numpy as np
from export.iron.iron_calls import Design
from export.iron.replay import Array

ORDERS = ("commands", "cores", "moves"), ("moves", "commands", "cores")
"""Moves are as late as they can be in the first launch, and cores in the second."""

_FLAGS = "-std=c++20 -Og -Wall -Werror -Wno-unused -ffp-contract=off -fno-strict-aliasing"


def compiled(folder):
    # Each library keeps its own cores, which have no 128-bit integers.
    flags = [*_FLAGS.split(), "-shared", "-fPIC", "-fno-gnu-unique", "-U__SIZEOF_INT128__"]
    include = Path(__file__).parent / "include"
    library = folder / f"kernels{len(list(folder.glob('*.so')))}.so"
    subprocess.run(["g++", *flags, "-I", include, folder / "kernels.cc", "-o", library], check=True)
    return library


def _built(folder):
    """The files that the README's aiecc line makes. It may use only options that 1.4.3 has."""
    (line,) = re.findall(r"^aiecc (.*) design\.mlir$", (folder / "README.md").read_text(), re.M)
    options = dict(word.partition("=")[::2] for word in line.split())
    outputs = [x.removeprefix("--get-") for x in options if x.startswith("--get-")]
    assert set(outputs) <= {"xclbin", "npu-insts", "full-elf"}
    assert set(options) == {x for name in outputs for x in (f"--get-{name}", f"--{name}-name")}
    return {name: folder / options[f"--{name}-name"] for name in outputs}


def _modules(folder, design, load_and_run):
    module = Names(operation=Names(verify=lambda: True))

    def kernel(xclbin_path=None, insts_path=None, *, kernel_name="MLIR_AIE", elf_path=None):
        given = {"xclbin": xclbin_path, "npu-insts": insts_path, "full-elf": elf_path}
        assert {name: path for name, path in given.items() if path} == _built(folder.resolve())
        assert kernel_name == ("main:sequence" if elf_path else "MLIR_AIE")
        assert elf_path or len(design.devices) == 1

    def tensor(array, dtype, device):
        assert (array.dtype, device) == (dtype, "npu")
        return Names(numpy=np.array(array).view)

    return {
        "aie": Names(
            iron=Names(tensor=tensor),
            utils=Names(DefaultNPURuntime=Names(load_and_run=load_and_run)),
        ),
        "aie.dialects": Names(aie=design.aie(), aiex=design.aiex()),
        "aie.extras.context": Names(mlir_mod_ctx=lambda: nullcontext(Names(module=module))),
        "aie.ir": Names(
            Attribute=Names(parse=str), FlatSymbolRefAttr=Names(get=str), InsertionPoint=lambda x: x
        ),
        "aie.iron.controlflow": Names(range_=lambda count: [0]),
        "aie.utils.npukernel": Names(NPUKernel=kernel),
    }


def launched(folder, orders=ORDERS, edit=lambda device: None):
    """The array after run.py, with the `status` of that. `edit` may damage the recorded design."""
    design, remaining = Design(), list(orders)

    def load_and_run(kernel, tensors):
        array.launch([tensor.numpy() for tensor in tensors], remaining.pop(0), len(remaining))

    with (
        mock.patch.dict(sys.modules, _modules(folder, design, load_and_run)),
        mock.patch.object(sys, "path", [str(folder), *sys.path]),
        mock.patch.object(sys, "dont_write_bytecode", True),
    ):
        runpy.run_path(str(folder / "design.py"), run_name="__main__")
        edit(design.devices["main"])
        array = Array(design, compiled(folder))
        try:
            runpy.run_path(str(folder / "run.py"), run_name="__main__")
        except SystemExit as exit:
            array.status = exit.code
    return array


def run_export(folder, orders=ORDERS, edit=lambda device: None):
    """The exit status of its run.py."""
    return launched(folder, orders, edit).status
