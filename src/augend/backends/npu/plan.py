"""One of the candidate programs that an NPU back end compares."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from augend.ir import Function

if TYPE_CHECKING:
    from augend.backends.npu.estimate.clocks import QueueTimes
    from augend.check.npu.program import Program


@dataclass
class Plan:
    name: str
    function: Function
    notes: list[str]
    times: QueueTimes | None = None
    """None until it is estimated, and if it stalls."""
    decoded: Program | None = None
    """Held so that the estimate and the verifier need not decode the function again."""
