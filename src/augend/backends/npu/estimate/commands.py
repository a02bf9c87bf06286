"""The time that the command processor takes to set up an array's DMA tasks and load its code."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from augend.check.npu.dma.commands import Await, Command, Commands, Start, Stretch, Write
from augend.check.npu.dma.wiring import Port
from augend.targets.timing import Timing

_DESCRIPTOR, _TOKEN = 4, 2
"""In the time of one register's write. A descriptor is a block write and then its address, and a
token needs a masked write. Each of those takes twice as long."""


class Overhead(NamedTuple):
    """In cycles. A stage's cores start after the `lead`. The other commands overlap their work, but
    a channel that runs dry `stalls` while its next task is set up."""

    lead: float = 0
    stalls: float = 0
    total: float = 0

    def around(self, cycles: float, streaming: float) -> float:
        """For a stage that would take `cycles`, in which the busiest stream is `streaming`."""
        return max(self.lead + max(cycles, streaming + self.stalls), self.total)


def _writes(command: Command) -> int:
    if isinstance(command, Write):
        return _DESCRIPTOR * len(command.chain)
    if isinstance(command, Start):
        return 1 + _TOKEN * command.has_token
    return int(not isinstance(command, Await))


def _overhead(stretch: Stretch, cycles: float) -> Overhead:
    writes, stalls = list(map(_writes, stretch.commands)), Counter[Port]()
    dry: Port | None = None
    for command, count in zip(stretch.commands, writes, strict=True):
        if isinstance(command, Await):
            dry = command.stalls or dry
        elif dry:
            stalls[dry] += count
            dry = None if isinstance(command, Start) else dry
    counts = sum(writes[: stretch.lead]), max(stalls.values(), default=0), sum(writes)
    return Overhead(*(count * cycles for count in counts))


def overheads(images: Sequence[Commands], timing: Timing) -> dict[int, Overhead]:
    """By the number of barriers before the stage. A lone image stays loaded between launches."""
    parts: dict[int, list[Overhead]] = defaultdict(list)
    for commands in images:
        loading = len(commands.cores) * commands.code_bytes * timing.code_byte_cycles
        first = timing.reset_cycles + loading if len(images) > 1 else 0
        for stretch in commands.stretches:
            # A stage that had to be cut has a barrier that the plan does not.
            first += timing.barrier_cycles * (stretch.barriers in parts)
            own = _overhead(stretch, timing.command_cycles)
            parts[stretch.barriers] += [Overhead(first, 0, first), own]
            first = 0
    return {n: Overhead(*map(sum, zip(*own, strict=True))) for n, own in parts.items()}


def dma_account(images: Sequence[Commands]) -> dict[str, Any]:
    """The commands by kind, the descriptors that run, and the words that arrive by each route."""
    counts, arriving = Counter[str](), Counter[str]()
    for command in (command for commands in images for command in commands):
        if isinstance(command, Start):
            _, chain, repeats = command.task
            counts.update(tasks=1, descriptors_run=repeats * len(chain))
            for descriptor in chain:
                for port in descriptor.route:
                    route = f"{command.port.tile.memory} -> {port.tile.memory}"
                    arriving[route] += repeats * descriptor.words
        elif isinstance(command, Write):
            counts["descriptors_written"] += len(command.chain)
        else:
            counts["waits" if isinstance(command, Await) else "locks_set"] += 1
    names = "descriptors_written", "descriptors_run", "tasks", "waits", "locks_set"
    words = dict(sorted(arriving.items()))
    return {"images": len(images), **{name: counts[name] for name in names}, "words": words}
