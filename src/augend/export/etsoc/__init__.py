"""Exports for ET-SoC-1: C, with the tensor instructions as inline assembly.

The vendor calls a core a shire and a worker a minion. Each minion has two hardware threads (harts).
"""

from __future__ import annotations

from collections.abc import Mapping

from augend.errors import UnsupportedError
from augend.export.c_syntax import file
from augend.export.etsoc import ggml
from augend.export.etsoc.kernel import Kernel
from augend.export.etsoc.memory import LINE
from augend.export.scalar_header import scalar_header
from augend.export.source import Printed, Source, bundled_text
from augend.targets.etsoc import ETSOC1
from augend.targets.record import Fabric, Target

_RUNNER = ("start.S", "boot.S", "link.ld", "run.py", "card.cpp")
_BUNDLED = ("chip.h", "etsoc.h", "packed.h", *_RUNNER)
_LARGEST_SCRATCHPAD = 5 << 19
"""What a shire's cache gives to its scratchpad by default."""

_USAGE = """
```
python3 run.py --emulator path/to/sys_emu
```

This builds the kernel with `riscv64-unknown-elf-gcc`, runs the test vectors on sw-sysemu with its
coherence, scratchpad, barrier and register checkers, and compares. `--build FOLDER` only builds.
For a card, compile `card.cpp` as C++17, link it with et-platform's runtime and device layer, and
pass that program as `--card`. Nobody has tried this on a card.

| file | holds |
|---|---|
| `kernel.h` | `{entry}` and its arguments |
| `kernel.c`, `steps.h` | the program, and its vector loops |
| `packed.h` | the encodings of the packed instructions in those loops |
| `etsoc.h`, `chip.h`, `scalar.h` | tensor operations and barriers; the assembly; scalar loops |
| `start.S`, `link.ld` | the kernel's start in user mode, as the firmware launches it |
| `boot.S` | the start from reset, with no firmware |

Compile with `-march=rv64im -mabi=lp64` and link with libgcc. The f registers hold the accumulator,
so `chip.h` refuses a compiler that could use them.
"""

_GGML_USAGE = """
`ggml.c` has `entry_point`, which takes the filter, the image and the result as llama.cpp's ET back
end passes them for `GGML_OP_CONV_2D`. It runs the shapes in `ggml_supports.h`. It returns -1 for
any other shape, type, stride, padding or dilation, and for data that does not start on a 64-byte
line. On the host, include that header after `ggml.h`, and return `ag_et_supports_op(op)` from the
back end's `supports_op` for that op.
"""

_JOINT_USAGE = """
```
python3 run.py --emulator path/to/sys_emu
```

This links those kernels into one, and launches each one's test vectors through that entry.
`--build FOLDER` only builds.
"""

_HEADER = """\
#ifndef {guard}
#define {guard}

#include <stdint.h>

/* Each points to DRAM, and has its {line}-byte lines to itself. */
struct {name}_arguments {{
{fields}    char *scratch; /* {kernel.scratch.nbytes} bytes, with any contents */
    uint32_t *status; /* 0 beforehand; then the check that failed, if any */
}};

/* All 64 harts of shires 0 to {last} call this, as the firmware leaves them: with 4 KiB of stack,
   the L1 scratchpad on, all lanes enabled, barriers and credits clear, and no old copy of a
   tensor in a cache. It returns -1 if a tensor operation failed, and otherwise 0. */
int {kernel.entry}(const struct {name}_arguments *at);

#endif
"""


def write(source: Source) -> Printed:
    function, target = source.program.function, source.program.target
    _check_record(target)
    kernel = Kernel(source, source.decoded())
    files = {name: bundled_text("etsoc", "bundled", name) for name in _BUNDLED}
    files["kernel.c"], files["kernel.h"] = kernel.text(), _header(source, kernel)
    headers = ["etsoc.h", "packed.h", "scalar.h"]
    files["scalar.h"] = scalar_header(function)
    files["steps.h"] = file(
        ["/* The vector ops of kernel.c, and its moves of the sums. */"],
        [f'#include "{name}"' for name in headers],
        *kernel.steps.definitions(),
    )
    usage, for_ggml = _USAGE.format(entry=kernel.entry), dict[str, object]()
    if convolution := ggml.as_convolution(source):
        files |= ggml.files({".": convolution})
        usage += f"{_GGML_USAGE}Add `--ggml` to build or run that entry.\n"
        names = [tensor.name for tensor in convolution.tensors]
        for_ggml = {"tensors": names, "op_params": convolution.op_params}
        for_ggml |= ggml.facts({".": convolution})
    arguments = [*(tensor.name for tensor in source.tensors), "scratch", "status"]
    launch = {"entry": kernel.entry, "shires": kernel.scratch.cores, "arguments": arguments}
    facts = {
        "scratch": {"bytes": kernel.scratch.nbytes, "alignment": LINE},
        "ggml": for_ggml or None,
    }
    return Printed(files, [launch], usage, facts)


def join(sources: Mapping[str, Source]) -> Printed:
    """One entry for those of several exports, by folder, that are GGML's convolution."""
    found = {folder: ggml.as_convolution(source) for folder, source in sources.items()}
    convolutions = {folder: each for folder, each in found.items() if each}
    if not convolutions:
        return Printed({}, [], "", {"ggml": None})
    files = {name: bundled_text("etsoc", "bundled", name) for name in _RUNNER}
    usage, facts = _GGML_USAGE + _JOINT_USAGE, {"ggml": ggml.facts(convolutions)}
    return Printed(files | ggml.files(convolutions), [], usage, facts)


def _check_record(target: Target) -> None:
    """The chip's instruction formats are fixed, so a user's record may only leave things out."""

    def fixed(record: Target) -> object:
        fabric = record.fabric
        sized = {"capacity": 0, "evidence": None}
        memories = [
            m._asdict() | (sized if m.holds in ("vectors", "shared") else {})
            for m in record.memories
        ]
        return memories, fabric.lanes, fabric.routes, fabric.line_bytes

    if not (
        isinstance(target.hardware, Fabric)
        and fixed(target) == fixed(ETSOC1)
        and set(target.instructions) <= set(ETSOC1.instructions)
        and target.fabric.cores <= ETSOC1.fabric.cores
        and target.fabric.workers <= ETSOC1.fabric.workers
        and (target.memory_for("vectors").capacity or 0) <= _LARGEST_SCRATCHPAD
    ):
        raise UnsupportedError(
            f"{target.name} is not a chip that this toolchain builds for; of etsoc1's record, "
            "change only the timing, and use at most its shires, minions and 2.5 MiB of scratchpad"
        )


def _header(source: Source, kernel: Kernel) -> str:
    fields = "".join(
        f"    {'' if x.is_written else 'const '}char *{x.name}; /* {x.value.type} */\n"
        for x in source.tensors
    )
    name, last = source.name, kernel.scratch.cores - 1
    guard = f"{name.upper()}_H"
    return _HEADER.format(
        guard=guard, line=LINE, name=name, fields=fields, kernel=kernel, last=last
    )
