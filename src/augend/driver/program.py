"""The state behind an `ag.Program`, which the rest of the compiler works with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from augend.driver.backends import backend_for
from augend.driver.compiled import (
    Compiled,
    cache_key,
    signature,
    signature_of,
    simplified,
    slots_of,
    up_to,
)
from augend.driver.options import Options
from augend.driver.progress import show_progress
from augend.driver.targets import plain_host, runs_here
from augend.errors import InputError, UnsupportedError
from augend.host.float_modes import in_default_modes
from augend.ir import Function
from augend.ir.core import LEVELS
from augend.ir.dim import Dim
from augend.numerics.dtypes import Array
from augend.numerics.precision import Precision
from augend.report.facts import Facts
from augend.runtime import binding, cache
from augend.runtime.dimensions import Signature, Values
from augend.runtime.dynamic import Build, DynamicExecutable
from augend.runtime.executable import Executable
from augend.runtime.plan import Slot
from augend.targets.record import Target

if TYPE_CHECKING:
    from augend.backends.lowered import Lowered
    from augend.graph.host_stages import Place, Stage
    from augend.report.measuring import Measurement
    from augend.runtime.scripted import ScriptedExecutable
    from augend.sim import Device

Shapes = Mapping[str, Sequence[int | Dim]]
Code = tuple[Compiled, Sequence[Array] | None]
"""With its packed constants, if this machine can run it."""
Compile = Callable[[Values | None], Code]
"""Gives the code for some capacities. The executable keeps it, so it must not hold the program:
a cycle would delay freeing both."""


class CompiledProgram:
    """A function compiled for one target, and loaded if this machine can run it.

    `facts` is the plain data that the cache keeps: the signature, the report, and what the runtime
    needs. After a cache hit no pass has run, so methods that need the passes import them on demand.
    """

    def __init__(
        self,
        function: Function | Callable[[], Function],
        options: Options,
        made: tuple[Code, Compile] | None = None,
    ) -> None:
        """A callable gives a function that is already simplified, when that is first needed.
        `made` has its code, if the caller has that, and the way to compile for other capacities."""
        self._function = simplified(function) if isinstance(function, Function) else function
        self.options, self.target = options, options.target
        self._lowered: tuple[Values, Lowered] | None = None
        self._on_host: dict[Place, CompiledProgram] = {}
        self._executable: Executable | DynamicExecutable | ScriptedExecutable | None = None
        if self.target.is_simulated:
            _check_fixed_sizes(self.source, self.target)
            self._facts: Facts = {**signature(self.source), "capacities": {}}
            key = cache_key(self.source, options)
            self._facts["report"], _ = cache.load_or_make(key, self._describe_npu)
            return
        compile = made[1] if made else partial(_compiled, self.source, options)
        compiled, constants = made[0] if made else compile(None)
        self._facts = compiled.facts
        if constants is not None and compiled.facts["dimensions"]:
            build, grow = compiled.dynamic_build(constants), partial(_grown, compile)
            self._executable = DynamicExecutable(self.signature, build, grow)
        elif constants is not None:
            self._executable = compiled.executable(constants)

    @property
    def regions(self) -> Sequence[CompiledProgram]:
        """The programs of one graph each that it is made of."""
        return [self]

    def visits(self, inputs: Sequence[Any]) -> Iterable[tuple[CompiledProgram, Sequence[Array]]]:
        """Each run of a region in a call, with its arguments."""
        return [(self, inputs)]

    @property
    def facts(self) -> Facts:
        executable = self._executable
        return executable.build.facts if isinstance(executable, DynamicExecutable) else self._facts

    @property
    def signature(self) -> Signature:
        return signature_of(self._facts)

    @property
    def source(self) -> Function:
        """The IR as it was captured or imported, and then simplified."""
        known = self._function
        self._function = function = known if isinstance(known, Function) else known()
        return function

    @property
    def function(self) -> Function:
        """The source, for dimensions up to their capacities so far."""
        return up_to(self.source, self.facts["capacities"])

    def make_room(self, sizes: Mapping[str, int]) -> None:
        """Grows the capacities as a call would. `sizes` has dimensions by their names."""
        if isinstance(self._executable, DynamicExecutable):
            own = self.signature.dimensions
            self._executable.make_room({d.symbol: sizes.get(d.name, 0) for d in own})

    def specialized(self, inputs: Sequence[Any]) -> tuple[Function, Sequence[Slot]]:
        """The source and the slots, for just the sizes of these inputs."""
        from augend.ir.substitution import specialized

        if not self.facts["dimensions"]:
            return self.source, self.slots
        sizes = self.signature
        values, slots = sizes.solve(sizes.shapes_of(binding.arrange(sizes.slots, inputs, None)))
        return specialized(self.source, values), slots

    @property
    def slots(self) -> tuple[Slot, ...]:
        return slots_of(self.facts)

    @property
    def fast_entry(self) -> Callable[..., Any]:
        """Takes `(inputs, out)`, and returns None if the call must go to `executable.call`."""
        return self._executable.entry if self._executable else lambda *_: None

    @property
    def executable(self) -> Executable | DynamicExecutable | ScriptedExecutable:
        if self.target.is_simulated:
            raise UnsupportedError(
                f"a program for {self.target.name} cannot be called; use program.simulate(...)"
            )
        if self._executable is None:
            raise UnsupportedError(
                f'this machine cannot run code for {self.target.name}; compile with target="cpu"'
            )
        return self._executable

    def source_files(self) -> list[str]:
        """The files that the program was made from, which Augend must never overwrite."""
        return [file for op in self.source.body.walk() if (file := op.location.file)]

    def lower(self) -> Lowered:
        """Runs the pipeline. Of several candidate plans, later calls see only the chosen one."""
        from augend.driver.pipeline import lower

        capacities, known = self.facts["capacities"], self._lowered
        if known and known[0] == capacities:
            return known[1]
        with show_progress(self.source.name, "planning"):
            lowered = lower(up_to(self.source, capacities), self.options)
        self._lowered = capacities, lowered._replace(plans=lowered.plans[:1])
        return lowered

    def ir(self, level: str) -> str:
        from augend.driver import pipeline

        if level not in LEVELS:
            raise InputError(f"there is no level {level!r}; choose one of {', '.join(LEVELS)}")
        if level == "engine":
            return str(self.lower().engine.function)
        function, options = self.function, self.options
        if level == "tile":
            function = pipeline.with_precision(function, options)
            function = pipeline.to_tile(function, backend_for(options))
        elif function.level == "graph":
            function = pipeline.optimize(function)
        return str(function)

    def constants(self) -> dict[str, Array]:
        folded = self.lower().engine.function.constants if self.target.is_simulated else {}
        return {**self.source.constants, **folded}

    def run(self, inputs: Sequence[Any]) -> tuple[Array, ...]:
        """Calls a CPU program, or simulates an NPU program on a fresh device."""
        if self.target.is_simulated:
            return self.simulate(inputs)
        outputs = self.executable(*inputs)
        return outputs if isinstance(outputs, tuple) else (outputs,)

    def simulate(self, inputs: Sequence[Any], chip: Device | None = None) -> tuple[Array, ...]:
        from augend.driver.simulating import simulate, simulate_stages

        lowered = self.lower()
        if lowered.staged is None:
            return simulate(lowered.engine, self.slots, inputs, chip)
        runs = {stage.place: self.on_host(stage).run for stage in lowered.staged.on_host}
        return simulate_stages(lowered, runs, self.slots, inputs, chip)

    def on_host(self, stage: Stage) -> CompiledProgram:
        """One of an NPU program's host stages, compiled for this machine."""
        from augend.driver.hosting import host_options

        if stage.place not in self._on_host:
            options = host_options(self.options, plain_host())
            self._on_host[stage.place] = CompiledProgram(stage.graph, options)
        return self._on_host[stage.place]

    def runnable_options(self) -> Options:
        """The program's options, with this machine in place of a CPU that it cannot run."""
        can_run = self.target.is_simulated or runs_here(self.target)
        return self.options if can_run else self.options._replace(target=plain_host())

    def profile(self) -> Facts:
        """The data for the drawings of the HTML report."""
        from augend.report.profiling import profile

        key = cache.key("profile", cache_key(self.function, self.options))
        return cache.load_or_make(key, lambda: (profile(self.lower()), b""))[0]

    def measure(self, inputs: Sequence[Array]) -> Measurement:
        """Interprets the program on `inputs`, and records each sum's actual range and error."""
        from augend.driver.pipeline import with_precision
        from augend.graph.decompose import decompose
        from augend.graph.host_stages import split_off_host_stages
        from augend.report.measuring import measure_sums

        source, slots = self.specialized(inputs)
        arguments = binding.check(slots, binding.arrange(slots, inputs, None))
        # The rounding of activations belongs to their product's error, so that stays one op.
        function = decompose(
            with_precision(source, self.options),
            lambda op: {"block": op.attrs["block"]} if op.name == "block_matmul" else {},
        )
        options = self.runnable_options()._replace(overflow="check", verify=True)
        staged = split_off_host_stages(function, self.target)
        graphs = [stage.graph for stage in staged.on_host] if staged else []
        on_host = {op.location for graph in graphs for op in graph.body.ops if "name" in op.attrs}

        def run_graph(graph: Function, arrays: Sequence[Array], precision: Precision) -> Array:
            own = options._replace(precision=precision)
            if graph.body.ops[-1].location in on_host:
                own = own._replace(target=plain_host())
            return CompiledProgram(graph, own).run(arrays)[0]

        with show_progress(function.name, f"measuring its sums for {self.target.name}"):
            return measure_sums(function, arguments, self.facts["report"], self.target, run_graph)

    def _describe_npu(self) -> tuple[Facts, bytes]:
        """The cache's entry for an NPU program, which has a report but no machine code."""
        from augend.driver.hosting import with_host_stages
        from augend.report.describing import describe

        lowered, precision = self.lower(), self.options.precision
        findings = lowered.engine.findings
        assert findings is not None
        report = describe(lowered, precision, findings.used_bytes, findings.cores_used)
        stages = lowered.staged.on_host if lowered.staged else []
        hosts = {stage.place: self.on_host(stage).facts["report"] for stage in stages}
        return with_host_stages(report, lowered.staged, hosts), b""


class Origin(Protocol):
    """The model that a program was loaded from."""

    def compile(self, shapes: Shapes | None) -> ModelProgram: ...
    def contents(self) -> dict[str, Any]: ...
    def files(self) -> list[str]: ...


class ModelProgram(CompiledProgram):
    """A model compiled for one set of input shapes.

    One that runs here drops its graph and raw weights, and imports them again on demand.
    """

    def __init__(
        self,
        model: Origin,
        shapes: Shapes | None,
        options: Options,
        graph: Callable[[], Function],
        made: tuple[Code, Compile] | None = None,
    ) -> None:
        self.model, self.shapes = model, shapes
        super().__init__(graph, options, made)

    def source_files(self) -> list[str]:
        return self.model.files()


def _compiled(function: Function, options: Options, capacities: Values | None) -> Code:
    compiled = Compiled.of(function, options, capacities)
    return compiled, compiled.pack(dict(function.constants)) if runs_here(options.target) else None


@in_default_modes
def _grown(compile: Compile, capacities: Values) -> Build:
    compiled, constants = compile(capacities)
    return compiled.dynamic_build(constants or ())


def _check_fixed_sizes(function: Function, target: Target) -> None:
    """An NPU's plan is made for its sizes."""
    if dimensions := function.dimensions:
        names = " and ".join(repr(str(dimension.dim)) for dimension in dimensions)
        raise UnsupportedError(f"{target.name} needs fixed sizes; give a number for {names}")
