"""Model files to graph IR."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from augend.errors import CapacityError, InputError, UnsupportedError
from augend.frontends.files import ReadBeside, no_folder, read_model, reader_beside
from augend.frontends.formats import recognise
from augend.ir.dim import Dim
from augend.wording import printable

if TYPE_CHECKING:
    from augend.frontends.regions import Regions
    from augend.ir import Function

__all__ = [
    "ReadBeside",
    "import_decoder",
    "import_gguf_decoder",
    "import_model",
    "naming",
    "read_model",
    "reader_beside",
]


def import_model(
    data: bytes,
    name: str,
    shapes: Mapping[str, Sequence[int | Dim]] | None = None,
    read_beside: ReadBeside = no_folder,
    promotes: bool = True,
    must_fix: bool = False,
    outputs: Sequence[str] = (),
) -> Function | Regions:
    """The graph in a model file, or its regions. `shapes` can fix its dynamic dimensions, and with
    `must_fix` has to. `outputs` names the tensors to give in place of its own.

    Unless it `promotes`, ONNX's narrow floats are rounded after every node, as other formats' are.
    """
    from augend.frontends.shapes import Given

    name, given = printable(name), Given(shapes, must_fix, outputs)
    kind = recognise(data, name)
    with naming(name):
        # Imported late, so that a program found in the cache loads no importer.
        if kind == "ONNX":
            from augend.frontends.onnx import import_onnx

            return import_onnx(data, name, given, read_beside, promotes)
        if kind == "TOSA":
            from augend.frontends.tosa import import_tosa

            return import_tosa(data, name, given)
        from augend.frontends.stablehlo import import_stablehlo

        return import_stablehlo(data, name, given)


def import_gguf_decoder(
    read: Callable[[int, int], bytes], size: int, name: str, context: int | None
) -> Function:
    """One step of the decoder in a GGUF file, as `decoding.py` describes it."""
    from augend.frontends.gguf.decoders import import_gguf
    from augend.frontends.gguf.reader import GGUF

    with naming(name := printable(name)):
        return import_gguf(GGUF(read, size), name, context)


def gguf_metadata(read: Callable[[int, int], bytes], size: int, name: str) -> Mapping[str, Any]:
    from augend.frontends.gguf.reader import GGUF

    with naming(printable(name)):
        return GGUF(read, size).metadata


def import_decoder(
    data: bytes, name: str, read_beside: ReadBeside, promotes: bool, context: int | None
) -> Function:
    """The same, for a file of any other format."""
    kind = recognise(data, name := printable(name))
    if kind != "ONNX":
        raise UnsupportedError(f"{name} is in {kind}'s format, but a decoder is GGUF or ONNX")
    with naming(name):
        from augend.frontends.onnx.decoders import import_onnx_decoder

        return import_onnx_decoder(data, name, context, read_beside, promotes)


@contextmanager
def naming(name: str) -> Iterator[None]:
    """An importer's errors call the model "it", and get its name here."""
    try:
        yield
    except (InputError, UnsupportedError) as error:
        error.args = (f"{name}: {error}",)
        raise error from None
    except MemoryError:
        raise CapacityError(f"{name}: there is no memory to import it; free some") from None
