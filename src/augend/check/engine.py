"""The last check before code is emitted: engine IR against its target's record."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from augend.analysis.dependences import needing_memory
from augend.check.cpu import check_op, check_placement, unplanned
from augend.check.races import check_races
from augend.check.use_once import check_use_once
from augend.errors import KernelError
from augend.ir import Block, Function, Op
from augend.ir.outlining import Outlined, outline
from augend.ir.verifier import verify
from augend.targets.record import Fabric, Processor, Target

if TYPE_CHECKING:
    from augend.check.npu import Findings

_SEAL = object()


class Verified:
    """Engine IR that has passed `verify_engine`, which alone can make one."""

    def __init__(
        self, outlined: Outlined, target: Target, seal: object, findings: Findings | None = None
    ) -> None:
        if seal is not _SEAL:
            raise TypeError("only verify_engine makes verified IR")
        self.function, self.outlined = outlined.whole, outlined
        self.target, self.findings = target, findings


def verify_engine(function: Function, target: Target, protocol: bool = True) -> Verified:
    """Parts that differ only in their buffers are checked once. Addresses are checked for all."""
    if function.level != "engine":
        raise KernelError(f"code is emitted from engine IR, not from the {function.level} level")
    outlined = outline(function, ignored=["address", "arena"])
    allocs = Block((), tuple(op for op in outlined.body if isinstance(op, Op)), ())
    for part in (replace(function, body=allocs), *outlined.functions):
        _check_part(part, target, set(function.dimensions))
    if isinstance(target.hardware, Fabric):
        from augend.check.npu import verify_queues

        return Verified(outlined, target, _SEAL, verify_queues(function, target, protocol))
    check_placement(function, target)
    return Verified(outlined, target, _SEAL)


def _check_part(function: Function, target: Target, dimensions: set[str]) -> None:
    verify(function, dimensions)
    check_use_once(function)
    # The checker for workers compares all their iterations anyway, and far more quickly.
    if target.workers == 1:
        check_races(function)
    for op in function.body.walk():
        if op.blocks and op.results:
            raise unplanned(
                op, "at the engine level, loops and branches pass values through buffers"
            )
        if isinstance(target.hardware, Processor):
            check_op(op, target)
    for value in needing_memory(function):
        assert value.op is not None
        raise unplanned(
            value.op, "this tile must be stored to a buffer before it is used like this"
        )
