"""`ag.Program`: the public face of a `CompiledProgram`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from augend.api.simulating import Device, Run
from augend.driver.printing import Show
from augend.driver.program import CompiledProgram, ModelProgram
from augend.errors import InputError, UnsupportedError
from augend.host.float_modes import in_default_modes
from augend.ir.dim import Dim
from augend.numerics.dtypes import Array, DType, as_dtype
from augend.report import Report
from augend.runtime.executable import Stats
from augend.targets.record import Target

if TYPE_CHECKING:
    from concurrent.futures import Future
    from os import PathLike


class TensorInfo(NamedTuple):
    name: str
    shape: tuple[int | Dim, ...]
    dtype: DType


class Program:
    """Made by `ag.compile` and `ag.load`. Any threads may call it.

    A call compiles only if a dimension that has no maximum outgrows its capacity.
    """

    __module__ = "augend"  # Pickles name it, and must not depend on a private module.
    __slots__ = ("__weakref__", "_compiled", "_entry", "_show")

    def __init__(self, compiled: CompiledProgram, show: Show | None = None) -> None:
        self._compiled, self._entry, self._show = compiled, compiled.fast_entry, show
        if show and not compiled.target.is_simulated:
            self._entry = show  # It returns None, so the call goes on by the slow path.

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        """Runs on inputs in order, or on one dict by name. Returns an array, or a tuple of them."""
        result = self._entry(inputs, out)
        return self._compiled.executable.call(inputs, out) if result is None else result

    def submit(self, *inputs: Any, out: Any = None) -> Future[Any]:
        """Like a call, but returns at once. Leave the arrays alone until the future is done."""
        return self._compiled.executable.submit(inputs, out)

    @in_default_modes
    def simulate(self, *inputs: Any, device: Device | None = None) -> Run:
        """Runs an NPU program on the simulator: on a fresh device, unless one is given."""
        if not self.target.is_simulated:
            raise UnsupportedError(
                f"{self.target.name} is a CPU, which has no simulator; call the program"
            )
        if device is not None and not isinstance(device, Device):
            raise InputError(f"device must be an ag.Device, not {device!r}")
        lowered, chip = self._compiled.lower(), device._chip if device else None
        if self._show:
            self._show(inputs, None)
        outputs = self._compiled.simulate(inputs, chip)
        assert lowered.times is not None, "a program that stalls on a fresh device stalls on any"
        return Run(outputs, lowered.times, self._compiled.source_files)

    def _tensors(self, *roles: str) -> tuple[TensorInfo, ...]:
        facts = self._compiled.facts
        dims = {text: Dim(*fields) for text, fields in facts["sizes"].items()}
        return tuple(
            TensorInfo(name, tuple(dims.get(size, size) for size in shape), as_dtype(dtype))
            for name, role, shape, dtype in facts["tensors"]
            if role in roles
        )

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """What a call takes, a kernel's `Out` arrays included."""
        return self._tensors("in", "out")

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self._tensors("out", "result")

    @property
    @in_default_modes
    def constants(self) -> Mapping[str, Array]:
        """The constants, under the names that `ir` gives them."""
        return MappingProxyType(self._compiled.constants())

    @property
    def target(self) -> Target:
        return self._compiled.target

    @property
    def report(self) -> Report:
        return Report(self._compiled.facts["report"], self._compiled.profile)

    @property
    def stats(self) -> Stats:
        """What calls have cost so far, and the threads and memory that the program keeps."""
        return self._compiled.executable.stats()

    @in_default_modes
    def with_shapes(self, shapes: Mapping[str, Sequence[int | Dim]]) -> Program:
        """The same model with other values for its dynamic dimensions, sharing its weights."""
        if not isinstance(self._compiled, ModelProgram):
            raise InputError(
                "with_shapes is for models from ag.load; call ag.compile with other examples"
            )
        return Program(self._compiled.model.compile(shapes))

    @in_default_modes
    def ir(self, level: str) -> str:
        """The program as text. A kernel has no graph, so that level gives its tile text."""
        return self._compiled.ir(level)

    @in_default_modes
    def export(
        self,
        folder: str | PathLike[str],
        *,
        phases: bool = True,
        overwrite: bool = False,
        host: str | Target | None = None,
    ) -> None:
        """Writes what the target's own toolchain takes, with test vectors and a host runner.

        `host` is the CPU for an NPU program's host stages. By default it is any of this kind.
        """
        from augend.driver.exporting import export

        export(self._compiled, folder, phases, overwrite, host=host)

    def _assembly(self) -> str:
        """The machine code as text. `replay` calls this on both of the commits that it compares."""
        from augend.driver.build import assembly

        return "\n".join(assembly(each.function, each.options) for each in self._compiled.regions)

    @in_default_modes
    def __getstate__(self) -> dict[str, Any]:
        from augend.driver.pickling import to_state

        return to_state(self._compiled)

    @in_default_modes
    def __setstate__(self, state: dict[str, Any]) -> None:
        from augend.driver.pickling import from_state

        Program.__init__(self, from_state(state))

    def __copy__(self) -> Program:
        """A program is immutable, so it is its own copy."""
        return self

    def __deepcopy__(self, _: object) -> Program:
        return self

    @in_default_modes
    def _repr_html_(self) -> str:
        from augend.report.page import as_card

        tensors = {"input": self.inputs, "output": self.outputs}
        return as_card(self._compiled.facts["report"], tensors)

    def __repr__(self) -> str:
        return f"<augend.Program {self._compiled.facts['name']} for {self.target.name}>"


@in_default_modes
def export_all(
    programs: Iterable[Program] | Mapping[str, Program],
    folder: str | PathLike[str],
    *,
    phases: bool = True,
    overwrite: bool = False,
    host: str | Target | None = None,
) -> None:
    """Exports programs of one target so that they link together, each in a folder of its name.

    Those of a sequence are named by their places. On ET-SoC-1, the convolutions among them get one
    entry point for GGML, which dispatches by shape.
    """
    from augend.driver import exporting

    if isinstance(programs, Iterable) and not isinstance(programs, Mapping):
        programs = {str(place): program for place, program in enumerate(programs)}
    if not isinstance(programs, Mapping) or not all(type(x) is Program for x in programs.values()):
        raise InputError("export_all takes a list of programs, or a dict of them by name")
    compiled = {name: unwrap(program) for name, program in programs.items()}
    exporting.export_all(compiled, folder, phases, overwrite, host=host)


def unwrap(program: Program) -> CompiledProgram:
    """For Augend's own tools, such as the command line, that need more than the public methods."""
    return program._compiled
