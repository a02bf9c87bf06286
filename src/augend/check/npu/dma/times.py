"""Numbers the moves of all cores in one order in which they could run.

Channels take their tasks in that order, and the command processor only ever waits for a task that
comes earlier than the one that it is about to start. So nothing can deadlock.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate, pairwise

from augend.check.npu.dma.steps import Share, Step
from augend.check.npu.dma.wiring import Unschedulable
from augend.check.npu.multicast import group_of
from augend.targets.record import Scope

_CORE, _PLACE, _LEVEL, _WAVE = 8, 20, 48, 76
"""A time has a field from each of these bits up. Between multicasts, the cores take turns."""


class Times:
    """`of` has the time of each move of each core, and `addresses` its place in the core's."""

    PIECES = 1 << _CORE
    """A move's descriptors have the times that follow its own, which are fewer than this."""

    def __init__(self, shares: Mapping[int, Share], columns: int) -> None:
        self.of: dict[int, list[int]] = {core: [] for core in shares}
        self.addresses: dict[int, list[int]] = {}
        self._columns = columns
        waves: dict[int, dict[int, Sequence[Step]]] = defaultdict(dict)
        moves: dict[int, list[Step]] = {}
        places: dict[Hashable, list[int]] = {}
        for core, share in shares.items():
            for wave, steps in share.batches:
                if id(steps) not in moves:
                    moves[id(steps)] = [step for step in steps if step.kind == "move"]
                waves[wave][core] = moves[id(steps)]
            key = tuple(id(batch.steps) for batch in share.batches)
            if key not in places:
                is_off_chip = (None in step.starts for batch in key for step in moves[batch])
                places[key] = list(accumulate(is_off_chip, initial=0))
            self.addresses[core] = places[key]
        self._cores = {wave: frozenset(cores) for wave, cores in waves.items()}
        known: dict[Hashable, dict[int, list[int]]] = {}
        for wave, cores in sorted(waves.items()):
            pattern = tuple((core, id(steps)) for core, steps in cores.items())
            if pattern not in known:
                known[pattern] = self._within_wave(cores)
            start = wave << _WAVE
            for core, times in known[pattern].items():
                self.of[core] += [start + time for time in times]

    def cores_at(self, time: int) -> frozenset[int]:
        return self._cores[time >> _WAVE]

    def same(self, time: int, core: int, other: int) -> int:
        """The time at which `other` does what a like `core` does at this one."""
        move = bisect_right(self.of[core], time) - 1
        return self.of[other][move] + time - self.of[core][move]

    def _within_wave(self, cores: Mapping[int, Sequence[Step]]) -> dict[int, list[int]]:
        scopes = {core: [x.scope for x in own if x.scope != "core"] for core, own in cores.items()}
        found = {}
        for core, levels in self._levels(scopes).items():
            multicasts, level, place, times = iter(levels), 0, 0, []
            for step in cores[core]:
                if step.scope == "core":
                    place += 1
                    times.append(level << _LEVEL | place << _PLACE | core << _CORE)
                else:
                    level, place = next(multicasts), 0
                    times.append(level << _LEVEL)
            found[core] = times
        return found

    def _levels(self, scopes: Mapping[int, Sequence[Scope]]) -> Mapping[int, Sequence[int]]:
        """For each multicast of each core, the longest chain of multicasts that ends with it."""
        if len(set(map(tuple, scopes.values()))) == 1:
            return {core: range(1, len(own) + 1) for core, own in scopes.items()}
        names: dict[int, list[Hashable]] = {core: [] for core in scopes}
        before: dict[Hashable, list[Hashable]] = defaultdict(list)
        for core, own in scopes.items():
            seen = Counter[Scope]()
            for scope in own:
                seen[scope] += 1
                names[core].append((scope, group_of(core, scope, self._columns), seen[scope]))
            for earlier, later in pairwise([None, *names[core]]):
                before[later].append(earlier)
        levels: dict[Hashable, int] = {}
        try:
            for name in TopologicalSorter(before).static_order():
                levels[name] = max((levels[x] + 1 for x in before.get(name, ())), default=0)
        except CycleError:
            problem = "the cores disagree on the order of their multicasts"
            raise Unschedulable(f"{problem}; write them in one order") from None
        return {core: [levels[name] for name in own] for core, own in names.items()}
