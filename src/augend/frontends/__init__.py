"""Model files to graph IR."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from augend.errors import CapacityError, InputError, UnsupportedError
from augend.frontends.files import ReadBeside, no_folder, read_model, reader_beside
from augend.frontends.formats import recognise
from augend.ir.dim import Dim
from augend.wording import printable

if TYPE_CHECKING:
    from augend.frontends.regions import Regions
    from augend.ir import Function

__all__ = ["ReadBeside", "import_model", "read_model", "reader_beside"]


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
    try:
        # Imported late, so that a program found in the cache loads no importer.
        if kind == "ONNX":
            from augend.frontends.onnx import import_onnx

            return import_onnx(data, name, given, read_beside, promotes)
        if kind == "TOSA":
            from augend.frontends.tosa import import_tosa

            return import_tosa(data, name, given)
        from augend.frontends.stablehlo import import_stablehlo

        return import_stablehlo(data, name, given)
    except (InputError, UnsupportedError) as error:
        error.args = (f"{name}: {error}",)
        raise error from None
    except MemoryError:
        raise CapacityError(f"{name}: there is no memory to import it; free some") from None
