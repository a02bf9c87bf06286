"""Exports for Trainium: an NKI 0.6 package with the kernel, and a runner."""

from __future__ import annotations

from textwrap import fill

from augend.check.npu.stale_reads import check_stale_reads
from augend.errors import UnsupportedError
from augend.export.nki.kernel import Kernel, arguments, results
from augend.export.nki.places import PARTITIONS, hbm_shape
from augend.export.nki.text import STATUS, host_type
from augend.export.source import Printed, Source, bundled_text, cannot_export
from augend.export.tolerances import EXPLANATION, tolerances

_IMPORTS = "import nki\nimport nki.isa as nisa\nimport nki.language as nl"
_MOST_CORES = 2

_COMMANDS = """With the Neuron SDK, NumPy and ml_dtypes installed:

```sh
python run.py             # on the chip
python run.py --simulate  # on the CPU, with nki.simulate
```"""


def _usage(name: str, cores: int) -> str:
    paragraphs = [
        f"The runner exits with 1 unless the outputs agree with the simulator's. {EXPLANATION}",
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


def write(source: Source) -> Printed:
    name, target, program = source.name, source.program.target, source.decoded()
    if program.cores > _MOST_CORES:
        raise UnsupportedError(
            f"an NKI kernel runs on at most {_MOST_CORES} cores, but this plan has "
            f"{program.cores}; give the record of {target.name} that many"
        )
    if (count := target.memory_for("vectors").partitions) != PARTITIONS:
        raise UnsupportedError(
            f"NKI's tiles have {PARTITIONS} partitions, but the memories of {target.name} have "
            f"{count}; give them that many"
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
    shares = tolerances(source)
    arrays = {
        tensor.name: {
            "dtype": host_type(tensor.value.dtype),
            "shape": hbm_shape(tensor.value.type),
            "tolerance": shares[tensor.name],
        }
        for tensor in source.tensors
    }
    facts = {"arrays": arrays, "tolerance": max(shares.values(), default=0)}
    return Printed(files, [launch], _usage(name, program.cores), facts)
