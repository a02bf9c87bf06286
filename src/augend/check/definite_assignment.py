"""Definite assignment: each element of a buffer must be stored before it is loaded.

A buffer is empty each time its `alloc` runs. A result starts empty and counts as loaded at the end.
Most loads are dominated by a store to the same window or to the whole buffer, which proves them
safe. A buffer with any other load is simulated element by element, in `written_elements`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from math import prod

from augend.check.written_elements import (
    Access,
    Lifetime,
    Node,
    Region,
    Unwritten,
    first_unwritten,
    walk,
)
from augend.errors import ProtocolError, UnsupportedError
from augend.ir import Block, Function, Index, Location, Op, Ranges, Value, Window
from augend.ir.builder import block_ranges
from augend.ir.expressions import tree


def _is_whole(window: Window) -> bool:
    return window.size == prod(window.base) and not (window.repeats or window.may_overlap)


def _starts_with_fill(nodes: Sequence[Node], firsts: Mapping[str, Index]) -> bool:
    """Whether the first access surely stores the whole buffer, as a sum's first product does.
    `firsts` has the value of each enclosing loop's index in its first iteration."""
    match nodes:
        case [Access(window, writes), *_]:
            return writes and _is_whole(window)
        case [Region(op, _, arms), *_] if op.name == "if":
            condition = op.attrs["condition"].substitute(firsts)
            taken = [arms[not condition.constant]] if condition.is_constant else arms
            return all(_starts_with_fill(arm, firsts) for arm in taken)
        case [Region(op, ranges, [body]), *_]:
            runs = all((span.stop - span.start).bounds(ranges)[0] > 0 for span in op.spans)
            own = {span.name: span.start.substitute(firsts) for span in op.spans}
            return runs and _starts_with_fill(body, {**firsts, **own})
    return False


class Initialization:
    """Finds the buffers that need the slow check. Stores in `exempt` may load unwritten data."""

    def __init__(self, function: Function, exempt: Container[Op] = ()) -> None:
        self._is_engine, self._exempt = function.level == "engine", exempt
        self._results = {p.value: p.name for p in function.params if p.role == "result"}
        inputs = (param.value for param in function.params if param.role != "result")
        self._stored = set[Value | tuple[Value, Window]](inputs)
        """The buffers and windows that surely hold values at the op that is being visited."""
        self.unproved: dict[Value, Lifetime] = {}
        """The buffers with a load that no single store dominates."""

        self._nodes = self._slice(function.body, {}, None)
        for result in self._results:
            nodes = self._nodes[result]
            if prod(result.shape) and not _starts_with_fill(nodes, {}):
                end = Access(Window.whole(result.shape), False, Location(node=function.name))
                nodes.append(end)
                self.unproved[result] = Lifetime(None)

    def _slice(self, block: Block, ranges: Ranges, loop: Op | None) -> dict[Value, list[Node]]:
        """The program's slice for each buffer, without the accesses that a store dominates."""
        nodes: dict[Value, list[Node]] = defaultdict(list)
        stored, own = self._stored, list[Value | tuple[Value, Window]]()
        for op in block.ops:
            if op.blocks:
                inside, within = block_ranges(op, ranges), op if op.name == "for" else loop
                arms = [self._slice(*arm, within) for arm in zip(op.blocks, inside, strict=True)]
                for buffer in {buffer: None for arm in arms for buffer in arm}:
                    nodes[buffer].append(Region(op, inside[0], [a.get(buffer, ()) for a in arms]))
            for buffer, window, writes in self._accesses(op):
                if window.size and not (buffer in stored or (buffer, window) in stored):
                    nodes[buffer].append(Access(window, writes, op.location))
                    own.append(buffer if _is_whole(window) else (buffer, window))
                    stored.add(own[-1])
        stored.difference_update(own)

        for buffer in (op.result for op in block.ops if op.name == "alloc"):
            loads = (n for n in walk(nodes[buffer]) if isinstance(n, Access) and not n.writes)
            if not _starts_with_fill(nodes[buffer], {}) and any(loads):
                self.unproved[buffer] = Lifetime(loop)
            else:
                del nodes[buffer]
        return nodes

    def _accesses(self, op: Op) -> Iterator[tuple[Value, Window, bool]]:
        """At the engine level, a load happens when the store that uses it runs."""
        if op.name == "load" and not self._is_engine:
            yield op.operands[0], op.window, False
        elif op.name == "store":
            parts = tree(op.operands[1]) if self._is_engine and op not in self._exempt else ()
            yield from ((o.operands[0], o.window, False) for o in parts if o.name == "load")
            yield op.operands[0], op.window, not op.attrs.get("atomic")

    def unwritten(self, buffer: Value, lifetime: Lifetime) -> Unwritten | None:
        nodes = walk(self._nodes[buffer])
        if any(n.window.is_dynamic if isinstance(n, Access) else n.op.is_dynamic for n in nodes):
            place = buffer.op.location if buffer.op else Location(node="a result")
            problem = f"with symbols, {buffer.type} cannot be shown to be written before it is read"
            raise UnsupportedError(place.explain(f"{problem}; first fill all of it with one store"))
        return first_unwritten(buffer, lifetime, self._nodes[buffer])

    def check(self, buffer: Value, lifetime: Lifetime) -> None:
        if not (found := self.unwritten(buffer, lifetime)):
            return
        if buffer.op is None:
            problem = (
                f"part of the result {self._results[buffer]} is returned or read before it is "
                'written; store to all of it first, or give it the role "out"'
            )
        else:
            point = ", ".join(f"{name} = {value}" for name, value in found.indices.items())
            problem = (
                f"stale read: {f'where {point}, ' if point else ''}this reads elements of "
                f"{buffer.type} that nothing has written since its alloc at {buffer.op.location}; "
                "store to them first, or allocate it before any loop that is to reuse them"
            )
        raise ProtocolError(found.location.explain(problem))


def check_initialized(function: Function) -> None:
    initialization = Initialization(function)
    for buffer, lifetime in initialization.unproved.items():
        initialization.check(buffer, lifetime)
