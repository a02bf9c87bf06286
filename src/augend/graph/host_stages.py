"""Gives the host the steps at a graph's edges that an NPU cannot do.

A step is at an edge if no product comes before it, or none after it. The graph then runs in up to
three stages: on the host, on the chip, and on the host again. Products always stay on the chip.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from augend.check.types import lacking_step
from augend.graph.lookups import can_look_up, needs_lookup
from augend.ir import Block, Builder, Function, Location, Op, Param, Type, Value
from augend.ir.expressions import producer, tree, users_of
from augend.ir.ops import takes_epilogue
from augend.numerics.dtypes import i64
from augend.targets.record import Target

Place = Literal["before", "chip", "after"]


class Stage(NamedTuple):
    """`reasons` says what the chip cannot do, with the places at which the graph asks for it."""

    place: Place
    graph: Function
    reasons: Mapping[str, Sequence[Location]]

    @property
    def inputs(self) -> list[Param]:
        return [param for param in self.graph.params if param.role == "in"]

    @property
    def results(self) -> list[Param]:
        return [param for param in self.graph.params if param.role == "result"]


class Staged(NamedTuple):
    """The stages run in order. Parameters that are the same tensor have the same `value`."""

    whole: Function
    stages: tuple[Stage, ...]

    @property
    def chip(self) -> Function:
        return next(stage.graph for stage in self.stages if stage.place == "chip")

    @property
    def on_host(self) -> list[Stage]:
        return [stage for stage in self.stages if stage.place != "chip"]


def _reason(op: Op, target: Target) -> str | None:
    if needs_lookup(op, target) and not can_look_up(target):
        return "look up a table that is off the chip"
    return lacking_step(op, target)


def _is_given(value: Value) -> bool:
    """Whether it is a constant or an input as it stands, which any stage can read for itself."""
    return value.op is None or producer(value).made_by("const", "load") is not None


def _closure(first: Iterable[Op], neighbours: Callable[[Op], Iterable[Op]]) -> set[Op]:
    found = set(waiting := list(first))
    while waiting:
        new = set(neighbours(waiting.pop())) - found
        found |= new
        waiting += new
    return found


def _places(graph: Function, reasons: Mapping[Op, str]) -> dict[Op, Place]:
    """For the ops that the host runs."""
    users, ops = users_of(graph), graph.body.ops

    def makers(op: Op) -> list[Op]:
        return [value.op for value in op.operands if value.op and not _is_given(value)]

    def takers(op: Op) -> list[Op]:
        return [user for value in op.results for user in users[value]]

    products = [op for op in ops if takes_epilogue(op) or op.name == "recurrence"]
    if not products and any(op.name != "gather" for op in reasons):
        return {}
    late, early = _closure(products, takers), _closure(products, makers)
    first = [op for op in reasons if op not in late]
    if first:
        # The chip would be slow at these, and the host is at work anyway.
        first += (op for op in ops if op not in late and _suits_a_host(op))
    before = _closure(first, makers)
    if products:
        before.update(op for op in ops if op.name == "store" and op.operands[1].op in before)
    after = _closure((op for op in reasons if op in late and op not in early), takers)
    return {op: "before" if op in before else "after" for op in before | after}


def _suits_a_host(op: Op) -> bool:
    computes = bool(op.results) and not _is_given(op.result)
    return computes and (op.name == "gather" or any(v.dtype is i64 for v in op.operands))


def _stage(
    graph: Function, place: Place, ops: Sequence[Op], passed: Mapping[Value, Param]
) -> Function:
    """`passed` has the tensor for each value that one stage leaves for another."""
    builder, new = Builder(graph.name, "graph"), {p.value: p.value for p in graph.params}
    params = list(graph.params)

    def repeat(op: Op) -> None:
        builder.location = op.location
        made = builder.repeat(op, [new[value] for value in op.operands])
        new.update(zip(op.results, made.results, strict=True))

    for op in ops:
        for value in (value for value in op.operands if value not in new):
            if value in passed:
                builder.location = op.location
                new[value] = builder.load(passed[value].value)
                params.append(passed[value]._replace(role="in"))
                continue
            for part in (part for part in tree(value) if part.result not in new):
                repeat(part)
        repeat(op)
        for value in passed.keys() & op.results:
            builder.store(passed[value].value, new[value])
            params.append(passed[value])
    used = {value for op in builder.ops for value in op.operands}
    if place == "chip":
        # Nothing is stored in an empty result, and some stage must still return it.
        stored = {op.operands[0] for op in graph.body.ops if op.name == "store"}
        used |= {param.value for param in graph.params if param.is_written} - stored
    kept = sorted(
        (p for p in params if p.value in used), key=lambda p: (p.is_written, p.is_constant)
    )
    return Function(
        graph.name if place == "chip" else f"{place}_{graph.name}",
        "graph",
        tuple(kept),
        Block((), tuple(builder.ops), ()),
        {param.name: graph.constants[param.name] for param in kept if param.is_constant},
    )


def split_off_host_stages(graph: Function, target: Target) -> Staged | None:
    """Takes a decomposed graph. None if the chip needs no help, or the host can give none."""
    if not target.is_simulated or graph.level != "graph":
        return None
    ops = [op for op in graph.body.ops if not (op.results and _is_given(op.result))]
    reasons = {op: reason for op in ops if (reason := _reason(op, target))}
    is_in_place = any(param.role == "out" for param in graph.params)
    if not reasons or is_in_place or not (places := _places(graph, reasons)):
        return None
    names = Builder(graph.name, "graph")
    for param in graph.params:
        names.unique(param.name)
    passed: dict[Value, Param] = {}
    for op in ops:
        for value in (v for v in op.operands if not _is_given(v) and v not in passed):
            assert value.op is not None
            if (maker := places.get(value.op, "chip")) != places.get(op, "chip"):
                name = names.unique("from_chip" if maker == "chip" else "from_host")
                buffer = Value(Type("buffer", value.dtype, value.shape))
                passed[value] = Param(name, "result", buffer)
    stages = []
    for place in "before", "chip", "after":
        if own := [op for op in ops if places.get(op, "chip") == place]:
            why: dict[str, list[Location]] = {}
            for op in (op for op in own if op in reasons and place != "chip"):
                why.setdefault(reasons[op], []).append(op.location)
            stages.append(Stage(place, _stage(graph, place, own, passed), why))
    return Staged(graph, tuple(stages))
