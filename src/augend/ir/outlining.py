"""Cuts a function into parts, and makes one function of all the parts that have one structure.

A model repeats its layers. A pass that works on one part at a time can then run once for each
distinct part, and its results are inlined to give the whole program again.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from augend.ir.attributes import Attrs
from augend.ir.core import Block, Op, Param, Role, Value
from augend.ir.function import Function


class Call(NamedTuple):
    """One part, as a use of a shared function."""

    callee: int
    ops: Sequence[Op]
    """The part itself."""
    buffers: dict[Value, Value]
    """The part's buffer for each parameter of the callee."""
    labels: dict[Any, Any]
    """The part's location, name of a sum or limits of one, for each of the callee's."""


class Outlined(NamedTuple):
    """The `functions` have no values for their constants, since each call has its own."""

    whole: Function
    functions: list[Function]
    body: list[Op | Call]
    """The `alloc` of each buffer that parts share, and the calls."""

    @property
    def calls(self) -> list[Call]:
        return [call for call in self.body if isinstance(call, Call)]

    def mapped(self, step: Callable[[Function], Function]) -> Outlined:
        """`step` may not add parameters, so it cannot make new constants."""
        return self._replace(functions=[step(function) for function in self.functions])

    def inlined(self) -> Function:
        """Without the buffers and captured constants that no function touches any more."""
        touched = {v for each in self.functions for op in each.body.walk() for v in op.operands}
        used = {given for call in self.calls for v, given in call.buffers.items() if v in touched}
        ops: list[Op] = []
        for item in self.body:
            if isinstance(item, Call):
                ops += copied(self.functions[item.callee].body, dict(item.buffers), item.labels).ops
            elif item.result in used:
                ops.append(item)
        whole = self.whole
        params = tuple(p for p in whole.params if p.role != "captured" or p.value in used)
        constants = {p.name: whole.constants[p.name] for p in params if p.is_constant}
        return replace(whole, params=params, constants=constants, body=Block((), tuple(ops), ()))


def copied(
    block: Block,
    new: dict[Value, Value],
    labels: Mapping[Any, Any],
    changes: Mapping[Op, Attrs] = {},
) -> Block:
    """The same ops on the values in `new`. Nothing is inferred, so no type may change."""
    params, ops = tuple([Value(value.type) for value in block.params]), []
    new.update(zip(block.params, params, strict=True))
    for op in block.ops:
        operands, attrs = tuple([new.get(value, value) for value in op.operands]), op.attrs
        blocks = op.blocks and tuple([copied(each, new, labels, changes) for each in op.blocks])
        results = tuple([new.setdefault(value, Value(value.type)) for value in op.results])
        if "name" in attrs:
            attrs = attrs | {"name": labels.get(attrs["name"], attrs["name"])}
        if "names" in attrs:
            attrs = attrs | {"names": tuple(labels.get(name, name) for name in attrs["names"])}
        if "limits" in attrs:
            attrs = attrs | {"limits": labels.get(attrs["limits"], attrs["limits"])}
        if op in changes:
            attrs = attrs | changes[op]
        location = labels.get(op.location, op.location)
        ops.append(Op(op.name, operands, attrs, results, location, blocks))
    return Block(params, tuple(ops), tuple([new.get(value, value) for value in block.yields]))


def _parts(ops: Sequence[Op], together: Container[Value]) -> Iterator[list[Op]]:
    """The shortest runs of ops between which only buffers pass, and none of those in `together`."""
    touched: list[set[Value]] = []
    for top in ops:
        inside = top.walk()
        values = {value for op in inside for value in op.operands}
        values.update(top.results, *[block.yields for op in inside for block in op.blocks])
        touched.append({v for v in values if v.type.kind != "buffer" or v in together})
    last = {value: place for place, values in enumerate(touched) for value in values}
    start = end = 0
    for place, values in enumerate(touched):
        end = max(end, place, *map(last.__getitem__, values))
        if end == place:
            yield list(ops[start : place + 1])
            start = place + 1


class _Outliner:
    def __init__(self, function: Function, ignored: Container[str]) -> None:
        self.ignored, self.outlined = ignored, Outlined(function, [], [])
        self.roles: dict[Value, Role] = {param.value: param.role for param in function.params}
        self.callees: dict[Hashable, tuple[int, list[Value], list[Any]]] = {}
        """By structure: the function's number, and its parameters and labels in order."""
        self.numbers: dict[Hashable, int] = {}
        self.known: dict[int, int] = {}
        """By the `id` of an op's attributes, which all the copies of the op share."""

    def attributes(self, op: Op) -> int:
        """The same number for attributes that are the same, but for a sum's name and limits."""
        if (number := self.known.get(id(op.attrs))) is None:
            # As numbers, 0.0 and -0.0 are equal.
            pairs = [
                (key, repr(attr) if type(attr) is float else attr)
                for key, attr in op.attrs.items()
                if key not in ("name", "names", "limits") and key not in self.ignored
            ]
            number = self.numbers.setdefault(tuple(pairs), len(self.numbers))
            self.known[id(op.attrs)] = number
        return number

    def structure(self, part: Block) -> tuple[Hashable, list[Value], list[Any]]:
        """What equal parts have in common, and the buffers and labels in which they differ."""
        form: list[Hashable] = []
        values: dict[Value, int] = {}
        buffers: list[Value] = []
        labels: dict[Any, int] = {}

        def define(value: Value) -> None:
            values[value] = len(values)
            form.append(value.type)

        def use(value: Value) -> int:
            if value not in values:
                define(value)
                if value in self.roles:
                    buffers.append(value)
                    form.append((self.roles[value], value.op and self.attributes(value.op)))
                else:
                    form.append(value)  # Nothing defines it, which is for the verifier to say.
            return values[value]

        def describe(block: Block) -> None:
            for value in block.params:
                define(value)
            for op in block.ops:
                place = labels.setdefault(op.location, len(labels))
                name = labels.setdefault(op.attrs.get("name"), len(labels))
                form.append((op.name, self.attributes(op), place, name, *map(use, op.operands)))
                if "names" in op.attrs:
                    form.extend(labels.setdefault(each, len(labels)) for each in op.attrs["names"])
                if "limits" in op.attrs:
                    form.append(("limits", labels.setdefault(op.attrs["limits"], len(labels))))
                for inner in op.blocks:
                    describe(inner)
                for value in op.results:
                    define(value)
            form.append(("yield", *map(use, block.yields)))

        describe(part)
        return tuple(form), buffers, list(labels)

    def add(self, ops: list[Op], together: Container[Value]) -> None:
        whole, functions, body = self.outlined
        shared = {op: None for op in ops if op.name == "alloc" and op.result not in together}
        self.roles.update({op.result: "out" for op in shared})
        body += shared
        if not (part := Block((), tuple(op for op in ops if op not in shared), ())).ops:
            return
        structure, buffers, labels = self.structure(part)
        if (known := self.callees.get(structure)) is None:
            new = {buffer: Value(buffer.type) for buffer in buffers}
            known = self.callees[structure] = len(functions), list(new.values()), labels
            params = (Param(f"buffer{n}", self.roles[b], new[b]) for n, b in enumerate(buffers))
            own = copied(part, new, {})
            functions.append(Function(whole.name, whole.level, tuple(params), own))
        callee, own_buffers, own_labels = known
        arguments = dict(zip(own_buffers, buffers, strict=True))
        body.append(Call(callee, part.ops, arguments, dict(zip(own_labels, labels, strict=True))))


def outline(
    function: Function, together: Container[Value] = (), ignored: Container[str] = ()
) -> Outlined:
    """All the ops that touch one of the buffers in `together` stay in one part.

    Parts may differ in the `ignored` attributes, for which a function has its first call's.
    """
    outliner = _Outliner(function, ignored)
    for part in _parts(function.body.ops, together):
        outliner.add(part, together)
    return outliner.outlined
