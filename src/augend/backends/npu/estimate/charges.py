"""What the estimate charges for each instruction, and the report's account of it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from augend.check.npu.instructions import AtOffset, Move, Work
from augend.ir import Op
from augend.targets.record import VectorOp
from augend.targets.timing import STRONGEST_FIRST, Basis
from augend.targets.vector_ops import FREE, SCALAR, signature


class Charge(NamedTuple):
    """`count` executions, which take `cycles` in all. A scalar loop counts its elements, and says
    `what` it computes."""

    mnemonic: str
    count: int  # type: ignore[assignment]
    cycles: float
    what: str = ""


class OpTime(NamedTuple):
    """The time of one store, which the record's `Cost` formulas give for its operands."""

    cycles: float
    basis: Basis
    """The weakest evidence behind it: measured, documented or guessed."""
    ideal_cycles: float = 0
    """For a matmul, its time at the unit's peak, with no start-up and no padding."""
    bus_cycles: float = 0
    """Its time on the off-chip bus, if none of its `off_chip_bytes` are cached."""
    off_chip_bytes: int = 0
    charges: tuple[Charge, ...] = ()
    moved: tuple[tuple[str, int], ...] = ()
    """Its bytes by route, if it is not a move of exactly its window."""


def weakest(*bases: Basis) -> Basis:
    return max(bases, key=STRONGEST_FIRST.index)


def charges_for(entry: VectorOp, count: int, cycles: float) -> tuple[Charge, ...]:
    names = [name for name in entry.mnemonic.split("+") if name != FREE]
    return tuple(Charge(name, count, cycles / len(names)) for name in names)


def scalar_charge(function: Op, entry: VectorOp, elements: int, start: float = 0) -> Charge:
    what = "{} on {}".format(*signature(function))
    return Charge(SCALAR, elements, start + elements * entry.cycles, what)


def _bytes_of(move: Move) -> int:
    """A move that converts counts those that it reads from off the chip, or else that arrive."""
    end = move.source if move.source.buffer.memory.is_global else move.target
    return move.target.window.size * end.buffer.type.dtype.itemsize


def account(
    runs: Counter[Work], critical: Counter[Work], times: Mapping[Op, OpTime], cycles: int
) -> dict[str, Any]:
    """`runs` counts executions on all cores, and `critical` those on each stage's slowest."""
    instructions, routes = Counter[str](), defaultdict[str, Counter[str]](Counter)
    elements, places = Counter[str](), dict[str, str]()
    busy = defaultdict[str, defaultdict[object, float]](lambda: defaultdict(float))
    for work, count in runs.items():
        for route, size in times[work.op].moved:
            routes[route].update(moves=count, bytes=count * size)
        move = work.plain if isinstance(work, AtOffset) else work
        if isinstance(move, Move) and not times[work.op].moved:
            route = f"{move.source.buffer.memory.space} -> {move.target.buffer.memory.space}"
            routes[route].update(moves=count, bytes=count * _bytes_of(move))
        for charge in times[work.op].charges:
            if charge.mnemonic != SCALAR:
                instructions[charge.mnemonic] += count * charge.count
                continue
            elements[charge.what] += count * charge.count
            places.setdefault(charge.what, work.op.location.brief)
            busy[charge.what][work.queue] += critical[work] * charge.cycles
    # Units work side by side, so the busiest one's loops are what the launch waits for.
    shares = {what: min(max(own.values()) / max(cycles, 1), 1.0) for what, own in busy.items()}
    return {
        "instructions": dict(sorted((+instructions).items())),
        "routes": {route: dict(totals) for route, totals in sorted(routes.items())},
        "scalar_loops": [
            {"what": what, "where": places[what], "elements": elements[what], "share": shares[what]}
            for what in sorted(shares, key=shares.__getitem__, reverse=True)
        ],
    }
