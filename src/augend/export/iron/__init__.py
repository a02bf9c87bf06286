"""Exports for XDNA2: an IRON design for the DMA moves, and `aie_api` C++ kernels for the cores."""

from __future__ import annotations

from augend.check.npu.core_code.images import check_fits
from augend.check.npu.dma import commands_of
from augend.check.npu.dma.commands import Start
from augend.check.npu.dma.wiring import Unschedulable
from augend.check.npu.program import Program
from augend.errors import UnsupportedError
from augend.export.iron.design import design_text
from augend.export.iron.places import Places
from augend.export.iron.routes import routes_of
from augend.export.iron.stages import HEADERS, kernels_text
from augend.export.scalar_header import scalar_header
from augend.export.source import Printed, Source, bundled_text
from augend.targets.record import Fabric
from augend.targets.vector_ops import SCALAR
from augend.targets.xdna import XDNA2

_XCLBIN = "--get-xclbin --xclbin-name=final.xclbin --get-npu-insts --npu-insts-name=insts.bin"
_FULL_ELF = "--get-full-elf --full-elf-name=aie.elf"

_USAGE = """
```sh
"$PEANO_INSTALL_DIR/bin/clang++" --target=aie2p-none-unknown-elf -std=c++20 -Os -DNDEBUG \\
    -ffp-contract=off -fno-strict-aliasing -ffunction-sections \\
    -I "$MLIR_AIE_INSTALL_DIR/include" -c kernels.cc
python design.py > design.mlir
aiecc {outputs} design.mlir
python run.py
```

That needs mlir-aie, Peano and XRT. `design.py` has the routes, locks and DMA tasks, `dataflow/`
makes IRON's calls for them, and `kernels.cc` is the program of every core. `run.py` launches the
test vectors twice and compares the results.

A launch takes the manifest's `arguments`, and its `places` say where each buffer lies in them. Your
own buffers are arguments by themselves. A DMA moves whole words, so allocate an argument's `bytes`,
of which the last `padding` are read or overwritten though they are not the tensor's. Afterwards
`scratch` starts with `status_words` 32-bit words, of which the largest is the launch's status.

AMD's tools have never seen these files, and the router may find no room for the {routes} routes.
"""


def write(source: Source) -> Printed:
    program = source.decoded()
    _check_record(program)
    try:
        images = commands_of(program)
        routes = list(map(routes_of, images))
    except Unschedulable as reason:
        name = source.program.function.name
        raise UnsupportedError(f"{name} cannot be exported for IRON: {reason}") from None
    for image in images:
        check_fits(program, image.stages, image.code_bytes)
    is_one = len(images) == 1
    names = [source.name if is_one else f"{source.name}_{n}" for n in range(len(images))]
    status_words = sum(len(image.cores) for image in images)
    places = Places(source, program, status_words)
    entries = {name: image.stages for name, image in zip(names, images, strict=True)}
    routed = dict(zip(names, zip(images, routes, strict=True), strict=True))
    files = {
        "design.py": design_text(source.name, places, routed),
        "kernels.cc": kernels_text(source, program, places, entries),
        **{header: bundled_text("iron", header) for header in HEADERS},
        "scalar.h": scalar_header(program.function),
        "run.py": bundled_text("iron", "dataflow", "run.py"),
        "dataflow/__init__.py": bundled_text("iron", "dataflow", "__init__.py"),
        "dataflow/builder.py": bundled_text("iron", "dataflow", "builder.py"),
    }
    facts = {
        "arguments": places.listed(),
        "places": {tensor.name: places.bases[tensor.value] for tensor in source.tensors},
        "cores": max(len(image.cores) for image in images),
        "status_words": status_words,
        "images": len(images),
        "code_bytes": [image.code_bytes for image in images],
        "stack_bytes": places.sizes["stack"],
        "routes": max(map(len, routes)),
        "moves": sum(isinstance(command, Start) for image in images for command in image),
    }
    launch = {"entry": "MLIR_AIE" if is_one else "main:sequence", "arguments": [*places.arguments]}
    usage = _USAGE.format(outputs=_XCLBIN if is_one else _FULL_ELF, routes=facts["routes"])
    return Printed(files, [launch], usage, facts)


def _check_record(program: Program) -> None:
    """A user's record may have less than the chip does, but the design supports no other array."""
    target, fabric, chip = program.target, program.target.fabric, XDNA2.fabric
    memories = {memory._replace(capacity=None): memory.capacity or 0 for memory in XDNA2.memories}
    wiring = "lanes", "links", "columns", "word_bytes"
    dmas = [[dma._replace(locks=0) for dma in each.dmas] for each in (fabric, chip)]
    if not (
        all(getattr(fabric, name) == getattr(chip, name) for name in wiring)
        and set(fabric.routes) <= set(chip.routes)
        and dmas[0] == dmas[1]
        and all(a.locks <= b.locks for a, b in zip(fabric.dmas, chip.dmas, strict=True))
        and fabric.cores <= chip.cores
        and set(target.instructions) <= set(XDNA2.instructions)
        and _calls(fabric) <= _calls(chip)
        and fabric.program_bytes <= chip.program_bytes
        and all(
            (memory.capacity or 0) <= memories.get(memory._replace(capacity=None), -1)
            for memory in target.memories
        )
    ):
        raise UnsupportedError(
            f"{target.name} has wiring, memories or instructions that XDNA2 lacks, so it cannot "
            "be exported for IRON; change only what it has less of"
        )


def _calls(fabric: Fabric) -> set[tuple[object, ...]]:
    listed = (op for op in fabric.vector_ops if op.mnemonic not in ("", SCALAR))
    return {(op.name, op.types, op.mnemonic, op.forms, op.flushes, op.overflow) for op in listed}
