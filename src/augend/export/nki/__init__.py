"""Exports for Trainium: an NKI 0.6 package with the kernel, and a runner."""

from __future__ import annotations

from textwrap import fill

from augend.check.npu.program import Program
from augend.check.npu.stale_reads import check_stale_reads
from augend.errors import UnsupportedError
from augend.export.nki.kernel import Kernel, arguments, results
from augend.export.nki.places import hbm_shape
from augend.export.nki.text import STATUS, host_type
from augend.export.source import Printed, Source, bundled_text, cannot_export
from augend.ir import Value
from augend.ir.expressions import tree
from augend.numerics.floats import FORMATS

_IMPORTS = "import nki\nimport nki.isa as nisa\nimport nki.language as nl"
_LEAST_TOLERANCE = 1e-4
_MOST_CORES = 2
_INEXACT = ("activation", "reciprocal")

_COMMANDS = """With the Neuron SDK, NumPy and ml_dtypes installed:

```sh
python run.py             # on the chip
python run.py --simulate  # on the CPU, with nki.simulate
```"""


def _usage(name: str, tolerance: float, cores: int) -> str:
    paragraphs = [
        "The runner exits with 1 unless integers equal the simulator's, and floats are within "
        f"{tolerance:g} times their output's largest value: the chip's functions and order of "
        "summation are its own.",
        f"`{name}.{name}` is the kernel. It takes the launch's `arguments` and returns its "
        "`results`, in the types and shapes of the manifest's `arrays`. An i64 is four u16 along "
        "one more axis. An argument that is also a result is updated in place. `status` has a word "
        "for each core. One other than 0 means that a check failed, and that the outputs are not "
        "to be used.",
        "NKI's compiler places the tiles and inserts the semaphores.",
    ]
    if cores > 1:
        paragraphs.append(
            f"Launch it as `{name}[{cores}](...)`, with `NEURON_LOGICAL_NC_CONFIG={cores}`. It "
            "then runs on both cores of one logical NeuronCore, which is what its estimate is for."
        )
    return "\n\n".join([_COMMANDS, *(fill(paragraph, 100) for paragraph in paragraphs)])


def _tolerance(program: Program) -> float:
    """The runner's tolerance. A sum or function that is off in its last bit on the chip may round
    to the next value of a narrow type."""
    unsure, tolerance = set[Value](), _LEAST_TOLERANCE
    for work in program.work.values():
        ops = tree(work.op.operands[1])
        is_own = any(op.name == "drain" or op.attrs.get("instruction") in _INEXACT for op in ops)
        if is_own or any(operand.buffer.value in unsure for operand in work.loads.values()):
            unsure.add(work.target.buffer.value)
            if (dtype := work.target.buffer.type.dtype).is_float:
                tolerance = max(tolerance, 2 * FORMATS[dtype].unit)
    return tolerance


def write(source: Source) -> Printed:
    name, target, program = source.name, source.program.target, source.decoded()
    if program.cores > _MOST_CORES:
        raise UnsupportedError(
            f"an NKI kernel runs on at most {_MOST_CORES} cores, but this plan has "
            f"{program.cores}; give the record of {target.name} that many"
        )
    for buffer in check_stale_reads(program):
        raise cannot_export(
            buffer.alloc,
            "in NKI each alloc is a new tile, so this one cannot stay resident; "
            "allocate it before the loop that reuses it",
        )
    head = f'"""{name} for {target.name}, written by Augend."""\n\n{_IMPORTS}\n\n'
    files = {
        f"{name}/__init__.py": "\n".join([head, *Kernel(source, program).lines(), ""]),
        "run.py": bundled_text("nki", "bundled", "run.py"),
    }
    launch = {
        "module": name,
        "function": name,
        "cores": program.cores,
        "arguments": [tensor.name for tensor in arguments(source)],
        "results": [tensor.name for tensor in results(source)] + [STATUS] * bool(source.checks),
        "environment": {
            "NEURON_PLATFORM_TARGET_OVERRIDE": target.name,
            "NEURON_LOGICAL_NC_CONFIG": str(program.cores),
        },
    }
    arrays = {
        tensor.name: {
            "dtype": host_type(tensor.value.dtype),
            "shape": hbm_shape(tensor.value.type),
        }
        for tensor in source.tensors
    }
    tolerance = _tolerance(program)
    usage = _usage(name, tolerance, program.cores)
    return Printed(files, [launch], usage, {"arrays": arrays, "tolerance": tolerance})
