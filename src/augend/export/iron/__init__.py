"""Exports for XDNA2: an IRON design for the DMA moves, and `aie_api` C++ kernels for the cores."""

from __future__ import annotations

from typing import Any

from augend.check.npu.program import Program
from augend.errors import UnsupportedError
from augend.export.iron.dataflow.array import HOST_BUFFERS, Unprintable
from augend.export.iron.dataflow.routes import routes_of
from augend.export.iron.dataflow.sequence import Sequence, Start
from augend.export.iron.design import Design
from augend.export.iron.kernels import Kernels
from augend.export.iron.places import Places
from augend.export.scalar_header import scalar_header
from augend.export.source import Printed, Source, bundled_text
from augend.targets.xdna import XDNA2

_DATAFLOW = ("__init__", "array", "builder", "routes", "sequence")

_USAGE = """
```sh
"$PEANO_INSTALL_DIR/bin/clang++" --target=aie2p-none-unknown-elf -std=c++20 -Os -DNDEBUG \\
    -ffp-contract=off -fno-strict-aliasing -I "$MLIR_AIE_INSTALL_DIR/include" -c kernels.cc
python design.py > design.mlir
aiecc --no-compile-host --no-xchesscc --no-xbridge --aie-generate-xclbin \\
    --xclbin-name=final.xclbin --aie-generate-npu-insts --npu-insts-name=insts.bin design.mlir
python run.py
```

That needs mlir-aie, Peano and XRT. `design.py` has the plan's moves and events, `dataflow/` makes
IRON's calls for them, and `kernels.cc` is the program of every core. `run.py` launches the test
vectors twice and compares the results.

A launch takes the three `arguments` in the manifest, whose `places` say where each buffer lies in
them. Afterwards `scratch` starts with a 32-bit status for each core, of which the largest counts.

AMD's tools have never seen these files. A core has 16 KiB for code, which a whole network may
exceed, and the router may find no room for the {routes} routes. The command processor starts all
{moves} moves one by one, and elementwise work is scalar code, so expect far less than the
estimated speed.
"""


def write(source: Source) -> Printed:
    program = source.decoded()
    _check_record(program)
    places = Places(source, program)
    design = Design(source, program, places).text()
    counts = _counts(design, source)
    files = {
        "design.py": design,
        "kernels.cc": Kernels(source, program, places).text(),
        "core.h": bundled_text("iron", "core.h"),
        "events.h": bundled_text("iron", "events.h"),
        "scalar.h": scalar_header(program.function),
        "run.py": bundled_text("iron", "dataflow", "run.py"),
        **{f"dataflow/{x}.py": bundled_text("iron", "dataflow", f"{x}.py") for x in _DATAFLOW},
    }
    hosts = {tensor.name: places[program.buffers[tensor.value]] for tensor in source.tensors}
    facts = {
        "arguments": [{"name": name, "bytes": places.sizes[name]} for name in HOST_BUFFERS],
        "places": {name: (place.buffer, place.byte.constant) for name, place in hosts.items()},
        **counts,
    }
    launches = [{"entry": "MLIR_AIE", "arguments": HOST_BUFFERS}]
    return Printed(files, launches, _USAGE.format(**counts), facts)


def _check_record(program: Program) -> None:
    """A user's record may have less than the chip does, but the design supports no other array."""
    target, fabric, chip = program.target, program.target.fabric, XDNA2.fabric
    memories = {memory._replace(capacity=None): memory.capacity or 0 for memory in XDNA2.memories}
    wiring = "lanes", "routes", "links", "columns", "dmas", "word_bytes"
    if not (
        all(getattr(fabric, name) == getattr(chip, name) for name in wiring)
        and fabric.cores <= chip.cores
        and set(target.instructions) <= set(XDNA2.instructions)
        and all(
            (memory.capacity or 0) <= memories.get(memory._replace(capacity=None), -1)
            for memory in target.memories
        )
    ):
        raise UnsupportedError(
            f"{target.name} has wiring, memories or instructions that XDNA2 lacks, so it cannot "
            "be exported for IRON; change only what it has less of"
        )


def _counts(design: str, source: Source) -> dict[str, int]:
    """Runs the design that was just printed, so that what IRON cannot express is refused now."""
    names: dict[str, Any] = {"__name__": "design"}
    sequence = Sequence()
    exec(design, names)
    try:
        names["plan"](sequence)
        routes = routes_of(sequence.commands)
    except Unprintable as reason:
        raise UnsupportedError(
            f"{source.program.function.name} cannot be exported for IRON: {reason}; "
            "write each signal above its wait, or export it in smaller parts"
        ) from None
    moves = sum(isinstance(command, Start) for command in sequence.commands)
    return {"cores": len(sequence.cores), "routes": len(routes), "moves": moves}
