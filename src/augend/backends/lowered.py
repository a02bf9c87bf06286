"""The result of the pipeline, which the driver, the report and the command line read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from augend.check.engine import Verified
from augend.ir import Function
from augend.passes.prove import Proof

if TYPE_CHECKING:
    from augend.backends.npu.estimate.clocks import QueueTimes
    from augend.backends.npu.plan import Plan
    from augend.graph.host_stages import Staged


class Lowered(NamedTuple):
    source: Function
    """The function as it was given, with its precision settled."""
    proof: Proof
    engine: Verified
    plans: Sequence[Plan] = ()
    """The chosen plan comes first. A CPU has none."""
    staged: Staged | None = None
    """If the host runs part of the program. All the other fields then describe the chip's part."""

    @property
    def times(self) -> QueueTimes | None:
        return self.plans[0].times if self.plans else None

    @property
    def code_fits(self) -> bool:
        """Whether each image fits a core's program memory, if the chip loads images."""
        findings, target = self.engine.findings, self.engine.target
        images = findings.schedule or () if findings else ()
        return not any(0 < target.fabric.program_bytes < image.code_bytes for image in images)
