"""A decoder's file as a model, whose one program is a step of `frontends/decoding.py`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from augend.driver.compiled import simplified
from augend.driver.models import Model, Reads
from augend.driver.options import Options
from augend.driver.program import ModelProgram, Shapes
from augend.errors import InputError, UnsupportedError
from augend.frontends import ReadBeside, import_decoder, import_gguf_decoder, limits
from augend.ir import Function
from augend.numerics.arguments import is_whole
from augend.runtime import memory
from augend.runtime.dimensions import Values

if TYPE_CHECKING:
    from augend.frontends.regions import Regions


class DecoderModel(Model):
    most_bytes = sys.maxsize  # A GGUF file is read a tensor at a time.

    def __init__(self, path_or_bytes: object, options: Options, context: object = None) -> None:
        if options.target.is_simulated:
            raise UnsupportedError(
                f"a decoder runs on a CPU; to plan it for {options.target.name}, use `augend check`"
            )
        count: Any = context
        if context is not None and not (is_whole(count) and 1 <= count <= limits.MAX_CONTEXT):
            raise InputError(
                f"context must be a whole number from 1 to {limits.MAX_CONTEXT:,}, not {context!r}"
            )
        self._context = None if context is None else int(count)
        super().__init__(path_or_bytes, options)

    def compile(self, shapes: Shapes | None) -> ModelProgram:
        program = super().compile(shapes)
        memory.return_freed()  # Sessions take their memory from the system, and not from the heap.
        return program

    def _arguments(self) -> dict[str, Any]:
        return {"context": self._context}

    def _identity(
        self, shapes: Shapes | None, capacities: Values | None = None, region: int | None = None
    ) -> str:
        return repr(("decoder", self._source.digest, self._context))

    def _import(self, shapes: Shapes | None, reads: Reads) -> Function | Regions:
        source = self._source
        if source.read(0, min(source.size, 4)) != b"GGUF":
            if source.size > limits.MAX_FILE_BYTES:
                raise InputError(
                    f"{source.name} is not a GGUF file, and any other is limited to "
                    f"{limits.MAX_FILE_BYTES:,} bytes"
                )
            return super()._import(shapes, reads)
        with source.unchanged():
            graph = import_gguf_decoder(source.read, source.size, source.name, self._context)
        memory.return_freed()  # Rearranging the weights has left holes between them.
        return simplified(graph)

    def _translated(self, data: bytes, shapes: Shapes | None, read: ReadBeside) -> Function:
        promotes = self._options.precision.mixed_precision_accumulation
        return import_decoder(data, self._source.name, read, promotes, self._context)
