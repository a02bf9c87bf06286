"""Exports for Ascend: `.pto` text for the assembler PTOAS, and a host runner.

The runner works on the chip, or on the CPU simulator of the vendor's pto-isa library.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from textwrap import fill
from typing import Any

from augend.check.npu.instructions import Vector
from augend.export.c_syntax import call
from augend.export.pto.context import STATUS, WORKSPACE, Context
from augend.export.pto.cube import Cube
from augend.export.pto.kernel import FFTS, launches_of, print_launch
from augend.export.source import Printed, Source, bundled_text
from augend.export.tolerances import EXPLANATION, tolerances
from augend.targets.vector_ops import SCALAR, signature

_C_TYPES = {
    "i8": "int8_t", "i16": "int16_t", "i32": "int32_t", "i64": "int64_t", "f16": "half",
    "bf16": "bfloat16_t", "f32": "float",
}  # fmt: skip

_TABLE = """\
// The buffers and launches of one program, for run.cpp.
static const buffer BUFFERS[] = {{
{rows}    {{"workspace", NULL, NULL, {workspace}, 1, 0, 0, 0}},
    {{"status", NULL, NULL, {status}, 1, 0, 0, 0}},
}};

static void launch_all(void** memory, uint64_t ffts, aclrtStream stream) {{
{calls}}}
"""

_USAGE = """
`kernel.pto` has one function for each launch, with the plan's own addresses and events, so PTOAS
must not insert any. It is written for PTOAS 0.60 and pto-isa at commit 3186c38.

On pto-isa's CPU simulator, with GCC 14:

```sh
ptoas --pto-arch={architecture} --pto-level=level3 kernel.pto -o kernel.cpp
g++ -std=c++23 -O1 -fwrapv -ffp-contract=off -pthread -D__CPU_SIM{define}{strict} \\
    -I"$PTO_ISA/include" run.cpp -o run
./run
```

On the chip, build `run.cpp` with CANN's compiler instead. This line has never been run:

```sh
bisheng -xcce --cce-aicore-arch={chip} -std=c++17 -O2{define} -I"$PTO_ISA/include" \\
    -I"$ASCEND_HOME_PATH/include" -L"$ASCEND_HOME_PATH/lib64" run.cpp -lascendcl -lruntime -o run
```

`./run` launches the test vectors and exits with 0 if the outputs agree. It prints the largest
difference. A failed check k writes k to word k - 1 of the status buffer, which starts as zeros.

{tolerances}

{slow}
"""


def write(source: Source) -> Printed:
    context = Context(source)
    cube = Cube(context)
    launches = [
        print_launch(context, cube, f"{source.name}_{number}", ops)
        for number, ops in enumerate(launches_of(context.program))
    ]
    architecture = "a5" if context.is_a5 else "a2a3"
    written = {
        "kernel.pto": context.text.module(f'pto.target_arch = "{architecture}"'),
        "program.h": _launch_table(context, launches),
        "vectors.h": bundled_text("vectors.h"),
        **{name: bundled_text("pto", name) for name in ("run.cpp", "cpu_cores.h", "cpu_missing.h")},
    }
    facts = {
        "workspace_bytes": context.workspace.nbytes,
        "status_words": len(source.checks),
        "on_the_scalar_unit": dict(sorted(_scalar_loops(context).items())),
    }
    return Printed(written, launches, _usage(context), facts)


def _scalar_loops(context: Context) -> Counter[str]:
    """How many loops the text has on the scalar unit, by what they compute."""
    vectors = (work for work in context.program.work.values() if isinstance(work, Vector))
    ops = (op for work in vectors for op, entry in work.entries.items() if entry.mnemonic == SCALAR)
    return Counter("{} on {}".format(*signature(op)) for op in ops)


def _launch_table(context: Context, launches: Sequence[Mapping[str, Any]]) -> str:
    tensors, calls = context.source.tensors, ""
    names = [*(tensor.name for tensor in tensors), WORKSPACE, STATUS]
    places, shares = {name: n for n, name in enumerate(names)}, tolerances(context.source)

    def argument(buffer: str, type: str) -> str:
        if buffer == FFTS:
            return "(int64_t*)ffts"
        return f"({_C_TYPES[type.removeprefix('!pto.ptr<').rstrip('>')]}*)memory[{places[buffer]}]"

    for launch in launches:
        arguments = (argument(**each) for each in launch["arguments"])
        calls += f"    {call('LAUNCH', launch['kernel'], launch['cores'], *arguments)}\n"
    return _TABLE.format(
        rows="".join(tensor.row(shares[tensor.name]) for tensor in tensors),
        workspace=context.workspace.nbytes,
        status=4 * len(context.source.checks),
        calls=calls,
    )


def _usage(context: Context) -> str:
    slow = "; ".join(sorted(_scalar_loops(context)))
    return _USAGE.format(
        architecture=context.source.toolchain.architecture,
        define=" -DAUGEND_A5" * context.is_a5,
        # Without this, an older compiler would take bf16 for f16.
        strict=" -DPTO_CPU_SIM_ENABLE_BF16" * any("_bf16_" in x for x in context.text.aliases),
        chip="dav-c310 -DREGISTER_BASE" if context.is_a5 else "dav-c220 -DMEMORY_BASE",
        tolerances=fill(EXPLANATION, 100),
        slow=slow and fill(f"These run slowly, an element at a time: {slow}.", 100),
    )
