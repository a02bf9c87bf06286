"""Captures a user's kernel, and runs a second program to show what it asks `ag.print` for.

The first program has no trace of the prints, so they change no plan, estimate or export.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from augend.driver.backends import block_shape
from augend.driver.options import Options
from augend.driver.program import CompiledProgram
from augend.host.float_modes import in_default_modes
from augend.ir import Function
from augend.lang.capture import capture_kernel
from augend.lang.printing import printed_text, prints
from augend.lang.source import Reads
from augend.runtime import binding

Show = Callable[[Sequence[Any], Any], None]
"""Takes a call's inputs and its `out`, and leaves them unchanged."""


def captured(
    function: FunctionType, examples: Sequence[Any], options: Options
) -> tuple[Function, Reads, Show | None]:
    capture = partial(capture_kernel, function, examples, partial(block_shape, options))
    kernel, reads = capture(prints=True)
    if not prints(kernel):
        return kernel, reads, None
    if kernel.constants:
        reads.note(kernel.constants)
    return capture()[0], reads, partial(_show, CompiledProgram(kernel, options))


@in_default_modes
def _show(program: CompiledProgram, inputs: Sequence[Any], out: Any) -> None:
    slots = [slot for slot in program.slots if slot.role != "result"]
    copies = [np.array(x) for x in binding.check(slots, binding.arrange(slots, inputs, out))]
    print(printed_text(program.source, program.run(copies)), end="", flush=True)
