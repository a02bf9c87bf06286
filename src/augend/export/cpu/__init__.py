"""A CPU program as an object file with a C header. It is the code that a Python call runs."""

from __future__ import annotations

from augend.export.cpu.features import checked, unchecked
from augend.export.cpu.object import UNSUPPORTED_PROCESSOR, Linked, linked
from augend.export.cpu.sizes import WRONG_SIZES, axis_size
from augend.export.scalar_c import stored_type
from augend.export.source import Dimension, Printed, Source, Tensor, bundled_text
from augend.ir.inequalities import highest, lowest

_USAGE = """
```sh
cc -O2 run.c {name}.o -lm -pthread -o run && ./run
```

That needs a C compiler for {triple}, and a processor with these features:
{features}.{warning}

`run.c` launches the test vectors and compares the results. Your own program needs only the header,
which explains the calls, and the object, which has its own copy of the constants.
"""

_HEADER = """\
/* Written by Augend for {target}. */
#ifndef {NAME}_H
#define {NAME}_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* The caller supplies both memories, at this alignment. The code allocates nothing. */
#define {NAME}_ALIGNMENT {made.alignment}
#define {NAME}_PACKED_BYTES {made.packed_bytes}
#define {NAME}_SCRATCH_BYTES {made.scratch_bytes}
#define {NAME}_THREADS {made.threads}

#ifndef AUGEND_PARALLEL_FOR
#define AUGEND_PARALLEL_FOR
/* Calls task(context, n, worker) for each n below count, and returns when all have finished.
   worker is below threads, and no two tasks that run at once may have the same one. */
typedef void augend_task(void *context, int64_t n, int64_t worker);
typedef void augend_parallel_for(augend_task *task, void *context, int64_t count, int64_t threads);
#endif

/* Both calls return 0, or the status of a failed check, which manifest.json explains.
   They ignore the floating-point modes of your threads, and leave them as they were. */

/* Fills packed, once. It must not be moved afterwards, and any number of threads may share it.
   On a processor that lacks the code's instructions it returns this, and run must not be called. */
{warning}#define {NAME}_UNSUPPORTED_PROCESSOR ({unsupported})
int {name}_setup(void *packed, void *scratch);
{sizes}
/* Calls that run at once need a scratch each. A null parallel_for keeps to the calling thread.
   Arrays are row-major, and one that is written may overlap no other. */
int {name}_run(
{parameters});

#ifdef __cplusplus
}}
#endif

#endif
"""

_SIZES = """
/* Each call chooses these sizes, where // rounds down:
{limits}
   For any others, both calls below return this, and touch no memory. */
#define {NAME}_WRONG_SIZES ({status})
{maxima}

/* The scratch that these sizes need, which is enough for the setup too.
   {NAME}_SCRATCH_BYTES is enough for all sizes. */
int64_t {name}_scratch_bytes({parameters});
"""

_TABLE = """\
/* What run.c needs to know of this program. */
#include "{name}.h"

#define ALIGNMENT {NAME}_ALIGNMENT
#define PACKED_BYTES {NAME}_PACKED_BYTES
#define SCRATCH_BYTES {scratch_bytes}
#define THREADS {NAME}_THREADS
#define UNSUPPORTED_PROCESSOR {NAME}_UNSUPPORTED_PROCESSOR
#define FEATURES "{features}"
#define SETUP {name}_setup
#define RUN(packed, scratch, loop, data) {name}_run({arguments})

static const struct buffer buffers[] = {{
{rows}}};
"""


def write(source: Source) -> Printed:
    name, processor = source.name, source.program.target.processor
    made = linked(source)
    files: dict[str, str | bytes] = {
        f"{name}.o": made.code,
        f"{name}.h": _header(source, made),
        "run.c": bundled_text("cpu", "run.c"),
        "vectors.h": bundled_text("vectors.h"),
        "run_buffers.h": _test_table(source),
    }
    arguments = [each.name for each in source.dimensions] + [x.name for x in source.variables]
    launches: list[dict[str, object]] = [
        {"entry": f"{name}_setup", "arguments": ["packed", "scratch"], "once": True},
        {"entry": f"{name}_run", "arguments": ["packed", "scratch", "parallel_for", *arguments]},
    ]
    facts: dict[str, object] = {
        "triple": processor.triple,
        "features": processor.features,
        "unsupported_processor": {
            "status": UNSUPPORTED_PROCESSOR,
            "tests": checked(processor.triple.partition("-")[0], processor.features),
            "untested": unchecked(processor),
        },
        "workspaces": [
            {"name": "packed", "bytes": made.packed_bytes, "alignment": made.alignment},
            {"name": "scratch", "bytes": made.scratch_bytes, "alignment": made.alignment},
        ],
    }
    if source.dimensions:
        facts["dimensions"] = list(map(_dimension, source.dimensions))
        facts["wrong_sizes"] = {"status": WRONG_SIZES}
    features = ", ".join(processor.features) or "only the baseline"
    warning = f" {_untested_warning(source)}".rstrip()
    usage = _USAGE.format(name=name, triple=processor.triple, features=features, warning=warning)
    return Printed(files, launches, usage, facts)


def _dimension(dimension: Dimension) -> dict[str, object]:
    symbol = dimension.symbol
    return {
        "name": dimension.name,
        "label": str(symbol.dim),
        "min": lowest(symbol.low),
        "max": highest(symbol.high),
        "in_vectors": dimension.example,
    }


def _sizes(source: Source) -> str:
    """The part of the header that only a program with dimensions has."""
    limits, maxima, prefix = [], [], source.name.upper()
    for name, symbol, _ in source.dimensions:
        low, high, own = map(source.formula, (symbol.low, symbol.high, axis_size(source, symbol)))
        limits.append(f"     {name}, from {low} to {high}" + f", equal to {own}" * (own != name))
        maxima.append(f"#define {prefix}_MAX_{name.upper()} {highest(symbol.high)}")
    return _SIZES.format(
        name=source.name,
        NAME=prefix,
        limits="\n".join(limits),
        maxima="\n".join(maxima),
        status=WRONG_SIZES,
        parameters=", ".join(f"int64_t {each.name}" for each in source.dimensions),
    )


def _declaration(source: Source, tensor: Tensor) -> str:
    element = "const " * (not tensor.is_written) + stored_type(tensor.value.dtype)
    return f"{element} *{tensor.name} /* {source.type_text(tensor)} */"


def _untested_warning(source: Source) -> str:
    """Empty if the setup tests for every instruction that the object may use."""
    names = ", ".join(unchecked(source.program.target.processor))
    return names and f"The setup cannot test for {names}: a processor that lacks any may crash."


def _header(source: Source, made: Linked) -> str:
    parameters = ["const void *packed, void *scratch, augend_parallel_for *parallel_for"]
    parameters += (f"int64_t {each.name}" for each in source.dimensions)
    parameters += (_declaration(source, tensor) for tensor in source.variables)
    warning = _untested_warning(source)
    return _HEADER.format(
        name=source.name,
        NAME=source.name.upper(),
        target=source.program.target.processor.triple,
        made=made,
        sizes=_sizes(source) if source.dimensions else "",
        warning=warning and f"/* {warning} */\n",
        unsupported=UNSUPPORTED_PROCESSOR,
        parameters=",\n".join(f"    {parameter}" for parameter in parameters),
    )


def _test_table(source: Source) -> str:
    """Allows bf16's last bit to differ, if the test vectors were summed in another order."""
    tensors, tolerance = source.variables, 0 if source.is_exact else 2.0**-7
    sizes = [str(each.example) for each in source.dimensions]
    arguments = ["packed", "scratch", "loop", *sizes, *(f"data[{n}]" for n in range(len(tensors)))]
    for_sizes = f"((size_t){source.name}_scratch_bytes({', '.join(sizes)}))"
    return _TABLE.format(
        name=source.name,
        NAME=source.name.upper(),
        arguments=", ".join(arguments),
        scratch_bytes=for_sizes if sizes else f"{source.name.upper()}_SCRATCH_BYTES",
        features=", ".join(source.program.target.processor.features),
        rows="".join(x.row(tolerance * x.value.dtype.is_float) for x in tensors),
    )
