"""The program of a model that has branches, loops or sizes that depend on data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from augend.driver.compiled import slots_of
from augend.driver.options import Options
from augend.driver.program import CompiledProgram, ModelProgram, Origin, Shapes
from augend.driver.targets import runs_here
from augend.errors import AugendError, InputError, UnsupportedError
from augend.ir import Function
from augend.numerics.dtypes import Array
from augend.report.facts import Facts
from augend.report.merging import merged_profile, merged_report, sum_names
from augend.runtime.script import Linker, listing, steps_of
from augend.runtime.scripted import ScriptedExecutable

if TYPE_CHECKING:
    from augend.interp.measure import Measured
    from augend.report.measuring import Measurement


def refusal(reason: str, what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{reason} is decided as the model runs, which {what} cannot do; call the program on the "
        "CPU, or choose outputs that come before it; if it follows from the inputs' shapes alone, "
        "give the inputs fixed shapes"
    )


class SplitProgram(ModelProgram):
    """Each region is a program of its own. `outline` has the signature and the script."""

    def __init__(
        self,
        model: Origin,
        shapes: Shapes | None,
        options: Options,
        outline: Facts,
        regions: Sequence[CompiledProgram],
    ) -> None:
        self.model, self.shapes, self.options, self.target = model, shapes, options, options.target
        self._facts, self._regions, self._executable = outline, regions, None
        if runs_here(self.target):
            parts: list[Any] = [region.executable for region in regions]
            self._executable = ScriptedExecutable(
                self.signature, slots_of(outline), outline["script"], parts, options.seed
            )

    @property
    def regions(self) -> Sequence[CompiledProgram]:
        return self._regions

    @property
    def facts(self) -> Facts:
        facts = self._facts
        checks = [
            {"where": step["where"], "what": f"{step['what']} is a size that the model can take"}
            for step in steps_of(facts["script"])
            if step["kind"] == "bind"
        ]
        return facts | {
            "report": merged_report(facts["name"], self.target, self._reports(), checks)
        }

    def _reports(self) -> list[Facts]:
        return [region.facts["report"] for region in self._regions]

    @property
    def source(self) -> Function:
        raise refusal(self._facts["reason"], "an export or a single graph")

    def ir(self, level: str) -> str:
        parts = ["\n".join(f"# {line}" for line in listing(self._facts["script"]))]
        parts += (f"# region_{n}\n{region.ir(level)}" for n, region in enumerate(self._regions))
        return "\n\n".join(parts)

    def constants(self) -> dict[str, Array]:
        return {
            f"region_{number}/{name}": values
            for number, region in enumerate(self._regions)
            for name, values in region.constants().items()
        }

    def make_room(self, sizes: Mapping[str, int]) -> None:
        for region in self._regions:
            region.make_room(sizes)

    def profile(self) -> Facts:
        from augend.report.profiling import SLICES

        return merged_profile([region.profile() for region in self._regions], SLICES)

    def visits(self, inputs: Sequence[Any]) -> Iterator[tuple[CompiledProgram, Sequence[Array]]]:
        executable, seen = self.executable, list[tuple[CompiledProgram, Sequence[Array]]]()
        assert isinstance(executable, ScriptedExecutable)

        def note(region: CompiledProgram, arrays: Sequence[Array], _: None) -> None:
            seen.append((region, arrays))

        noting = [(partial(note, region), region.executable.call) for region in self._regions]
        sizes, arrays, _ = executable.checked(inputs, None)
        try:
            Linker(noting, self.options.seed).link(self._facts["script"])(sizes, *arrays)
        except AugendError:
            yield from seen  # The last of them may show why.
            raise
        yield from seen

    def measure(self, inputs: Sequence[Array]) -> Measurement:
        if not runs_here(self.target):
            raise refusal(self._facts["reason"], f"a measurement for {self.target.name} here")
        sums: dict[str, Measured] = {}
        names = dict(zip(self._regions, sum_names(self._reports()), strict=True))
        try:
            for region, arrays in self.visits(inputs):
                found, failure = region.measure(arrays)
                for own, measured in found.items():
                    name = names[region].get(own, own)
                    sums[name] = _widened(sums.get(name, measured), measured)
                if failure:
                    return sums, failure
        except InputError as error:
            return sums, error
        return sums, None


def _widened(a: Measured, b: Measured) -> Measured:
    """What two runs of one sum reach together."""

    def span(*spans: Any) -> Any:
        ends = [end for each in spans for end in each or ()]
        return (min(ends), max(ends)) if ends else None

    return replace(
        a,
        range=span(a.range, b.range),
        error=max(a.error, b.error),
        finite=a.finite and b.finite,
        output_range=span(a.output_range, b.output_range),
    )
