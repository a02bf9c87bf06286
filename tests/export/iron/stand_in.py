"""Builds and runs an export as its README says, with the stand-ins in place of AMD's tools."""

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

_FLAGS = "-std=c++20 -Og -Wall -Werror -Wno-unused-variable -ffp-contract=off -fno-strict-aliasing"


def compiled(folder):
    # Each library keeps its own cores, which have no 128-bit integers.
    flags = [*_FLAGS.split(), "-shared", "-fPIC", "-fno-gnu-unique", "-U__SIZEOF_INT128__"]
    include = Path(__file__).parent / "include"
    library = folder / f"kernels{len(list(folder.glob('*.so')))}.so"
    subprocess.run(["g++", *flags, "-I", include, folder / "kernels.cc", "-o", library], check=True)
    return library


def _modules(design, load_and_run):
    module = Names(operation=Names(verify=lambda: True))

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
        "aie.ir": Names(Attribute=Names(parse=str)),
        "aie.iron.controlflow": Names(range_=lambda count: [0]),
        "aie.utils.npukernel": Names(NPUKernel=lambda xclbin_path, insts_path: None),
    }


def run_export(folder, orders=ORDERS, edit=lambda design: None):
    """The exit status of its run.py. `edit` may damage the recorded design."""
    design, remaining = Design(), list(orders)

    def load_and_run(kernel, tensors):
        array.launch([tensor.numpy() for tensor in tensors], remaining.pop(0), len(remaining))

    with (
        mock.patch.dict(sys.modules, _modules(design, load_and_run)),
        mock.patch.object(sys, "path", [str(folder), *sys.path]),
        mock.patch.object(sys, "dont_write_bytecode", True),
    ):
        runpy.run_path(str(folder / "design.py"), run_name="__main__")
        edit(design)
        array = Array(design, compiled(folder))
        try:
            runpy.run_path(str(folder / "run.py"), run_name="__main__")
        except SystemExit as exit:
            return exit.code
    raise AssertionError("run.py did not exit")
