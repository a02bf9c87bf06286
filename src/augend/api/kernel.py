"""`@ag.kernel`: a kernel that can also be called directly."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from augend.driver.compiled import cache_key
from augend.driver.eager import Recent, prepared, signature
from augend.driver.options import resolve
from augend.driver.printing import Show, captured
from augend.driver.program import CompiledProgram
from augend.errors import UnsupportedError
from augend.host.float_modes import in_default_modes
from augend.lang.capture import bind, is_fixed
from augend.lang.source import KernelDefinition, Reads
from augend.lang.trace import refusal, tracing
from augend.lang.values import Const

Runner = Callable[..., Any]


class Kernel(KernelDefinition):
    """Calling it compiles it for its arguments, unless it has been already, and runs it."""

    @in_default_modes
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # A hit in the first cache skips the capture, and one in the second skips the compile.
        self._by_arguments: Recent[tuple[Runner, Reads]] = Recent()
        self._by_content: Recent[Runner] = Recent()

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        if tracing():
            problem = "a kernel is called from another kernel or on arrays"
            raise refusal(f"{problem}; give it to ag.compile itself", UnsupportedError)
        code = self.function.__code__
        if keywords or len(arguments) != code.co_argcount or code.co_kwonlyargcount:
            arguments = bind(self.function, arguments, keywords)
        given = tuple(
            x if is_fixed(x) or isinstance(x, Const) else prepared(x, "an argument")
            for x in arguments
        )
        key = tuple(map(signature, given))
        known = self._by_arguments.entries.get(key)
        if known is None or not known[1].still_hold():
            known = self._by_arguments.keep(key, self._compile(given))
        # A list is passed unconverted. As an output it must be refused, not written through a copy.
        pairs = zip(arguments, given, strict=True)
        known[0](
            *(x if isinstance(x, list | tuple) else y for x, y in pairs if type(y) is np.ndarray)
        )

    def __reduce__(self) -> str:
        """Pickled by name, as a function is."""
        return self.function.__qualname__

    @in_default_modes
    def _compile(self, arguments: tuple[Any, ...]) -> tuple[Runner, Reads]:
        options = resolve()
        function, reads, show = captured(self.function, arguments, options)
        if function.constants:
            # A constant array may be changed in place, so such a kernel is captured on every call.
            reads.note(function.constants)
        # `cache_key` leaves out the values of float constants, but an executable holds them.
        floats = [
            array.tobytes()
            for array in function.constants.values()
            if array.dtype.kind not in "iub"
        ]
        key = cache_key(function, options), hash(tuple(floats))
        program = self._by_content.entries.get(key) or self._by_content.keep(
            key, CompiledProgram(function, options).executable
        )
        return partial(_shown_and_run, show, program) if show else program, reads


def _shown_and_run(show: Show, program: Runner, *arrays: Any) -> Any:
    show(arrays, None)
    return program(*arrays)


def kernel(function: Callable[..., Any]) -> Kernel:
    """Marks a function as a kernel. It is read from its source, not run by Python."""
    return Kernel(function)
