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
