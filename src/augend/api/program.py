"""A compiled program."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from augend.api.options import Options
from augend.api.simulating import Device, Run, simulate
from augend.api.targets import runs_here
from augend.errors import InputError, UnsupportedError
from augend.ir.core import LEVELS, Function, Param
from augend.ir.failures import Failure
from augend.numerics.dtypes import Array, DType
from augend.report import Report
from augend.runtime import cache, memory
from augend.runtime.executable import Executable, Plan, Slot, Stats
from augend.targets.record import Target

if TYPE_CHECKING:
    from concurrent.futures import Future

    from augend.api.pipeline import Lowered

Shapes = Mapping[str, Sequence[int]]


class TensorInfo(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: DType


def cache_key(function: Function, options: Options) -> str:
    """Covers all that can change the code or its messages.

    Integer constants are keyed by value, which covers whatever was proved from them.
    """
    places = {op.location: None for op in function.body.walk()}
    order = {place: number for number, place in enumerate(places)}
    where = (
        [place.explain("") for place in places],
        [order[op.location] for op in function.body.walk()],
    )
    values = [
        array.reshape(-1).view("u1").data
        for array in function.constants.values()
        if array.dtype.kind in "iub"
    ]
    return cache.key(str(function), repr(where), repr(options), *values)


class Program:
    """Made by `ag.compile` and `ag.load`. Calling it never compiles; any threads may call it."""

    __slots__ = (
        "__weakref__",
        "_entry",
        "_executable",
        "_function",
        "_layers",
        "_lowered",
        "_options",
        "_report",
        "_reshape",
    )

    def __init__(
        self,
        function: Function,
        options: Options,
        reshape: Callable[[Shapes], Program] | None = None,
    ) -> None:
        self._function, self._options, self._reshape = function, options, reshape
        self._executable: Executable | None = None
        self._entry: Callable[..., Any] = lambda inputs, out: None
        self._lowered: Lowered | None = None
        self._report = Report(self._describe() if options.target.has_lanes else self._load())

    def _lower(self) -> Lowered:
        """A report from the cache leaves this until it is needed."""
        from augend.api.pipeline import lower

        if self._lowered is None:
            lowered = lower(self._function, self._options)
            self._lowered = lowered._replace(plans=lowered.plans[:1])
            return lowered
        return self._lowered

    def _describe(self) -> dict[str, Any]:
        key = cache_key(self._function, self._options)
        if (found := cache.load(key)) is None:
            from augend.api.describing import describe

            lowered = self._lower()
            findings = lowered.engine.findings
            assert findings is not None
            found = describe(self._options, lowered, findings.used_bytes, findings.cores_used), b""
            cache.store(key, *found)
        return found[0]

    def _load(self) -> dict[str, Any]:
        function, options = self._function, self._options
        key = cache_key(function, options)
        if (found := cache.load(key)) is None:
            from augend.api.build import build

            found = build(function, options)
            cache.store(key, *found)
        facts, code = found
        if runs_here(options.target):
            plan = Plan(
                self._slots(),
                facts["packed_bytes"],
                facts["scratch_bytes"],
                facts["threads"],
                facts["release_gil"],
                tuple(Failure(*failure) for failure in facts["failures"]),
            )
            constants = [function.constants[name] for name in facts["constants"]]
            arena = memory.arena(plan.packed_bytes, "the program's packed constants")
            constants += [arena[start : start + size] for start, size in facts["packed"]]
            self._layers = facts["layers"]
            self._executable = Executable(code, plan, constants)
            self._entry = self._executable.entry
        report: dict[str, Any] = facts["report"]
        return report

    def _slots(self) -> tuple[Slot, ...]:
        tensors = (p for p in self._function.params if not p.is_constant)
        return tuple(Slot(p.name, p.value.dtype.numpy, p.value.shape, p.role) for p in tensors)

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        """Runs on inputs in order, or on one dict by name. Returns an array, or a tuple of them."""
        result = self._entry(inputs, out)
        return self._runnable().call(inputs, out) if result is None else result

    def submit(self, *inputs: Any, out: Any = None) -> Future[Any]:
        """Like a call, but returns at once. Leave the arrays alone until the future is done."""
        return self._runnable().submit(inputs, out)

    def simulate(self, *inputs: Any, device: Device | None = None) -> Run:
        """Runs an NPU program on the simulator: on a fresh device, unless one is given."""
        if not self.target.has_lanes:
            raise UnsupportedError(
                f"{self.target.name} is a CPU, which has no simulator; call the program"
            )
        lowered = self._lower()
        return simulate(lowered.engine, self._slots(), inputs, device, lowered.times)

    def _runnable(self) -> Executable:
        if self.target.has_lanes:
            raise UnsupportedError(
                f"a program for {self.target.name} cannot be called; use program.simulate(...)"
            )
        if self._executable is None:
            raise UnsupportedError(
                f'this machine cannot run code for {self.target.name}; compile with target="cpu"'
            )
        return self._executable

    def _tensors(self, wanted: Callable[[Param], bool]) -> tuple[TensorInfo, ...]:
        params = filter(wanted, self._function.params)
        return tuple(TensorInfo(p.name, p.value.shape, p.value.dtype) for p in params)

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """What a call takes, a kernel's `Out` arrays included."""
        return self._tensors(lambda param: param.role in ("in", "out"))

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self._tensors(lambda param: param.is_written)

    @property
    def constants(self) -> Mapping[str, Array]:
        """The constants, under the names that `ir` gives them."""
        prepared = self._lower().engine.function.constants if self.target.has_lanes else {}
        return MappingProxyType({**self._function.constants, **prepared})

    @property
    def target(self) -> Target:
        return self._options.target

    @property
    def report(self) -> Report:
        return self._report

    @property
    def stats(self) -> Stats:
        """What calls have cost so far, and the threads and memory that the program keeps."""
        return self._runnable().stats()

    def with_shapes(self, shapes: Shapes) -> Program:
        """The same model with other values for its dynamic dimensions."""
        if self._reshape is None:
            raise InputError(
                "with_shapes is for models from ag.load; call ag.compile with other examples"
            )
        return self._reshape(shapes)

    def ir(self, level: str) -> str:
        """The program as text. A kernel has no graph, so that level gives its tile text."""
        from augend.api import pipeline

        if level not in LEVELS:
            raise InputError(f"there is no level {level!r}; choose one of {', '.join(LEVELS)}")
        if level == "engine":
            return str(self._lower().engine.function)
        function = self._function
        if level == "tile":
            function = pipeline.to_tile(
                pipeline.with_precision(function, self._options), self._options
            )
        return str(function)

    def _assembly(self) -> str:
        from augend.api.build import assembly

        return assembly(self._function, self._options)

    def __repr__(self) -> str:
        return f"<augend.Program {self._function.name} for {self.target.name}>"
