"""Cuts a traced model into regions, which are ordinary graphs, and the script that runs them.

A cut is a step that a graph cannot take, such as a branch or the reading of a size from data. Each
op goes to the first region that needs it. `runtime/script.py` says what each kind of step does.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from augend.graph.folding import Folder
from augend.ir import Builder, Function, Index, Location, Op, Value, Window
from augend.ir.expressions import tree
from augend.ir.index import Symbol, is_dimension
from augend.ir.sizes import is_dynamic, size_of, symbols_of
from augend.lang.capture import finish_graph
from augend.lang.trace import Trace
from augend.lang.values import Tile
from augend.numerics.dtypes import u8
from augend.runtime.script import Script

_REPEATED = ("load", "view", "index", "arange", "dequantize")
"""These cost nothing once they are fused, so each region that needs one has its own."""


class Cut(NamedTuple):
    kind: str
    where: str
    reads: Sequence[Value | None]
    writes: Sequence[Value]
    """Buffers, which later ops load from."""
    data: dict[str, Any]


class Regions(NamedTuple):
    """A model that has cuts. Its script gives each region by its number."""

    outline: Function
    """It has the model's name, inputs and outputs, and no ops."""
    graphs: list[Function]
    script: Script
    reason: str
    """The node at which it is first cut."""
    is_for_sizes: bool
    """It is cut only where a rule could not follow a size."""


@dataclass(eq=False)
class _Region:
    ops: set[Op] = field(default_factory=set)
    takes: dict[Value, None] = field(default_factory=dict)
    gives: dict[Value, None] = field(default_factory=dict)


def _dimensions(ops: Iterable[Op]) -> list[Symbol]:
    indices = set[Index]()
    for op in ops:
        indices.update(op.own_indices())
        sizes = (n for value in (*op.operands, *op.results) for n in value.shape)
        indices.update(Index.of(n) for n in sizes if is_dynamic(n))
    return list(filter(is_dimension, symbols_of(indices)))


def _is_assumed(cut: Cut) -> bool:
    """Whether it checks a size and defines no dimension. Any later op may rely on that check,
    with nothing to show it."""
    return cut.kind == "bind" and not cut.data["symbol"]


def constants_of(builder: Builder) -> dict[Value, tuple[str, Any]]:
    """The name and the values of each constant's buffer."""
    return {p.value: (p.name, builder.constants[p.name]) for p in builder.params if p.is_constant}


def copy_ops(
    ops: Iterable[Op],
    constants: dict[Value, tuple[str, Any]],
    builder: Builder,
    new: dict[Value, Value],
) -> None:
    """Repeats another graph's ops, and notes their results in `new`. The constants are shared."""
    for op in ops:
        for buffer in (value for value in op.operands if value not in new):
            name, values = constants[buffer]
            new[buffer] = builder.param(name, "captured", buffer.dtype, buffer.shape)
            builder.constants[builder.params[-1].name] = values
        builder.location = op.location
        made = builder.repeat(op, [new[value] for value in op.operands])
        new.update(zip(op.results, made.results, strict=True))


class _Splitter:
    def __init__(self, trace: Trace, folder: Folder) -> None:
        self._trace, self._folder = trace, folder
        self._constants = constants_of(trace.builder)
        self._places = {op: place for place, op in enumerate(trace.builder.ops)}
        self._homes: dict[Op, _Region] = {}
        self._region = _Region()
        self._waiting: list[Cut] = []
        """The cuts that follow the open region."""
        self._late: set[Value | str] = set()
        """The buffers and dimensions that those define."""
        self.order: list[_Region | Cut] = []

    def stored(self, value: Value | None) -> Value | None:
        """The buffer of which a value is the whole, or else the value."""
        load = value and value.made_by("load")
        if not load or (buffer := load.operands[0]) in self._constants:
            return value
        return buffer if load.window == Window.whole(buffer.shape) else value

    def _is_earlier(self, op: Op) -> bool:
        if self._homes.get(op, self._region) is self._region:
            return False
        return op.name not in _REPEATED and not self._folder.is_constant(op.result)

    def _missing(self, values: Sequence[Value]) -> list[Op]:
        own = self._region.ops
        found = tree(*values, stop=lambda op: op in own or self._is_earlier(op))
        return [op for op in found if op not in own]

    def add(self, cut: Cut) -> None:
        """One region serves several cuts, unless one needs what another gives."""
        reads = [value for value in map(self.stored, cut.reads) if value and value.op]
        ops = self._missing(reads)
        needs = (*(x for op in ops for x in op.operands), *map(str, _dimensions(ops)))
        if not self._late.isdisjoint(needs) or (ops and any(map(_is_assumed, self._waiting))):
            self.close()
            ops = self._missing(reads)
        region = self._region
        for op in ops:
            if self._is_earlier(op):
                region.takes |= dict.fromkeys(op.results)
                self._homes[op].gives |= dict.fromkeys(op.results)
                continue
            region.ops.add(op)
            self._homes.setdefault(op, region)
            if op.name == "load" and op.operands[0] not in self._constants:
                region.takes[op.operands[0]] = None
        region.gives |= {value: None for value in reads if value not in region.takes}
        if region.gives and cut.kind != "key":
            self._waiting.append(cut)
            self._late.update(cut.writes, [cut.data.get("symbol", "")])
        else:
            self.order.append(cut)

    def close(self) -> None:
        self.order += [self._region, *self._waiting] if self._region.gives else []
        self._region, self._waiting, self._late = _Region(), [], set()

    def step(self, region: _Region, slots: dict[Value | None, int]) -> dict[str, Any]:
        """The step that runs a region, once `slots` has its results too."""
        builder, ops = Builder(self._trace.builder.name, "graph"), region.ops
        new = {x: builder.param(f"v{slots[x]}", "in", x.dtype, x.shape) for x in region.takes}
        shown = {Index.of(n).name for value in region.takes for n in value.shape}
        # An empty argument carries each dimension that no array shows.
        hidden = [symbol for symbol in _dimensions(ops) if symbol not in shown]
        for symbol in hidden:
            builder.param(str(symbol.dim), "in", u8, (0, size_of(Index.of(symbol))))
        with Trace(builder).active() as trace:
            for value in (value for value in region.takes if value.op):
                builder.location = value.op.location if value.op else Location()
                new[value] = builder.load(new[value])
            copy_ops(sorted(ops, key=self._places.__getitem__), self._constants, builder, new)
            trace.faults = {new[x]: fault for x, fault in self._trace.faults.items() if x in new}
            graph = finish_graph(trace, {f"v{slots[x]}": Tile(new[x]) for x in region.gives})
        return {"kind": "run", "region": graph, "dimensions": list(map(str, hidden))}


def split(
    trace: Trace,
    folder: Folder,
    inputs: Sequence[Value],
    cuts: Sequence[Cut],
    outputs: Sequence[Value | None],
) -> Script:
    """A script whose steps hold their regions' graphs. Slot 0 stands for what is left out."""
    splitter, end = _Splitter(trace, folder), Cut("return", "", outputs, (), {})
    for cut in (*cuts, end):
        splitter.add(cut)
    splitter.close()
    slots = {value: slot for slot, value in enumerate([None, *inputs])}
    count, steps = len(slots), []
    for part in splitter.order:
        taken = map(splitter.stored, part.reads) if isinstance(part, Cut) else part.takes
        reads = [slots[value] for value in taken]
        writes = part.writes if isinstance(part, Cut) else list(part.gives)
        slots |= {value: count + place for place, value in enumerate(writes)}
        count += len(writes)
        if isinstance(part, Cut):
            step = {"kind": part.kind, "where": part.where, **part.data}
        else:
            step = splitter.step(part, slots)
        steps.append(step | {"reads": reads, "writes": len(writes)})
    return {"inputs": len(inputs), "steps": steps[:-1], "outputs": steps[-1]["reads"]}


def numbered(script: Script, graphs: list[Function]) -> Script:
    """The script as plain data. Its regions are added to `graphs`."""
    steps = []
    for step in map(dict, script["steps"]):
        if "region" in step:
            graphs.append(step["region"])
            step["region"] = len(graphs) - 1
        if "scripts" in step:
            step["scripts"] = [numbered(inner, graphs) for inner in step["scripts"]]
        steps.append(step)
    return script | {"steps": steps}
