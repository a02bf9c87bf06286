"""Checks that accumulators are linear: each is used exactly once on every feasible path."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeAlias

from augend.analysis.paths import Body, Walk
from augend.check.errors import violation
from augend.ir import Function, Op


class _Link:
    """One SSA value of an accumulator. `start` is the `acc` op, `op` made the value, and `user`
    consumed it. `serial` numbers the links in order of creation."""

    def __init__(self, op: Op, start: Op, serial: int) -> None:
        self.op, self.start, self.serial = op, start, serial
        self.name = start.attrs.get("name", "acc")
        self.user: Op | None = None


Links: TypeAlias = Sequence[_Link | None]


def _needs_walk(op: Op) -> bool:
    """False if each accumulator in `op` is made and used once within one block, and so is safe."""
    if any(value.type.kind == "acc" for value in (*op.operands, *op.results)):
        return True
    for block in op.blocks:
        plain = [each for each in block.ops if not each.blocks]
        made = Counter(v for each in plain for v in each.results if v.type.kind == "acc")
        taken = Counter(v for each in plain for v in each.operands if v.type.kind == "acc")
        if made != taken or any(_needs_walk(inner) for inner in block.ops if inner.blocks):
            return True
    return False


class _Uses(Walk[_Link | None]):
    def __init__(self) -> None:
        super().__init__()
        self.open: dict[_Link, None] = {}
        self.fresh: list[_Link] = []
        """Has every link that nothing has used yet."""
        self.made = 0
        self._needs_walk = cache(_needs_walk)

    def step(self, op: Op) -> Links:
        return super().step(op) if self._needs_walk(op) else [None] * len(op.results)

    def visit(self, op: Op) -> Links:
        start = op
        if op.name != "acc":
            link = self.states[op.operands[0]]
            assert link is not None
            self._take(link, op)
            start = link.start
        if op.name == "drain":
            return [None]
        self.made += 1
        made = _Link(op, start, self.made)
        self.fresh.append(made)
        if op.name != "acc":
            self.open[made] = None
        return [made]

    def _take(self, link: _Link, op: Op) -> None:
        if link.user is not None:
            first = "added to"
            advice = "go on with the one that was returned: acc = ag.mma(acc, ...)"
            if link.user.name == "drain":
                first = "drained"
                advice = "keep the drained tile, or start anew with ag.acc(init=...)"
            raise violation(
                op,
                f"accumulator {link.name} is used again after it was {first} at "
                f"{link.user.location}; {advice}",
            )
        link.user = op
        self.open.pop(link, None)

    def either(self, *paths: Callable[[], Links]) -> Links:
        """A link is used if it is on either path, and open if it is on either."""
        opened, unused = self.open, [link for link in self.fresh if link.user is None]
        self.fresh = list(unused)
        ends, left_open, used = [], dict[_Link, None](), dict[_Link, Op | None]()
        for path in paths:
            self.open = dict(opened)
            for link in unused:
                link.user = None
            given = path()
            ends.append([(link, link and link.user, link in self.open) for link in given])
            left_open |= {link: None for link in self.open if link not in given}
            used |= {link: link.user for link in unused if link.user}
        self.open = left_open
        for link, user in used.items():
            link.user = user
        return [self._merged(*pair) for pair in zip(*ends, strict=True)]

    def _merged(self, *ends: tuple[_Link | None, Op | None, bool]) -> _Link | None:
        links, users, are_open = zip(*ends, strict=True)
        if (merged := links[0]) and links[0] is not links[1]:
            merged = _Link(merged.op, merged.start, merged.serial)
            self.fresh.append(merged)
            merged.user = next(filter(None, users), None)
            for link in links:
                link.user = link.user or merged.op
        if any(are_open):
            self.open[merged] = None
        return merged  # type: ignore[no-any-return]

    def repeat(self, loop: Op, count: int, carried: Links, body: Body[_Link | None]) -> Links:
        before, seen = self.made, list[object]()
        while len(seen) < count:
            carried = body(carried)
            state = [
                link and (link.op, link.user, carried.index(link), min(link.serial, before + 1))
                for link in carried
            ]
            if state in seen:
                # The states now go round, as when two accumulators change places.
                period = 1 + seen[::-1].index(state)
                count = len(seen) + 1 + (count - len(seen) - 1) % period
            seen.append(state)
        return carried


def check_use_once(function: Function) -> None:
    uses = _Uses()
    uses.block(function.body, ())
    for link in uses.open:
        raise violation(
            link.op,
            f"what is added here to accumulator {link.name}, from {link.start.location}, is "
            "never drained on some path; keep the result (acc = ag.mma(acc, ...)) and end "
            "every path with ag.drain or ag.store",
        )
