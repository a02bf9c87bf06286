"""A function with other limits, or with fixed values, for its dimensions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from augend.ir.attributes import Span
from augend.ir.builder import Values
from augend.ir.core import Op, Value
from augend.ir.function import Function
from augend.ir.index import Index, Symbol
from augend.ir.requirements import Substitution
from augend.ir.rewrite import Rewriter
from augend.ir.sizes import Size, evaluated, size_of, smaller
from augend.ir.window import Window


def substituted(thing: Any, substitution: Substitution) -> Any:
    """An attribute or a type, with every symbol in it replaced."""
    match thing:
        case Size():
            return substitution.size(thing)  # type: ignore[arg-type]
        case Index():
            return substitution.index(thing)
        case Symbol():
            return substitution.symbol(thing).name
        case Span(Symbol() as name, _, _):
            index = substituted(name, substitution)
            return Span(index, index.low, index.high + 1)
        case Window():
            return Window.make(*substituted(tuple(thing), substitution))
        case tuple():
            parts = [substituted(part, substitution) for part in thing]
            return tuple(parts) if type(thing) is tuple else type(thing)(*parts)
    return thing


class _Substitute(Rewriter):
    def __init__(self, function: Function, substitution: Substitution) -> None:
        new = {p.value: Value(substituted(p.value.type, substitution)) for p in function.params}
        params = tuple(param._replace(value=new[param.value]) for param in function.params)
        super().__init__(replace(function, params=params))
        self.new, self.substitution = new, substitution

    def rewrite(self, op: Op) -> Values:
        if not op.blocks and not op.is_dynamic:
            return self.copy(op)
        return self.copy(op, **{k: substituted(x, self.substitution) for k, x in op.attrs.items()})


def specialized(function: Function, sizes: Mapping[str, int]) -> Function:
    """For just these values of its dimensions."""
    values = {dimension: Index(sizes[str(dimension)]) for dimension in function.dimensions}
    return _Substitute(function, Substitution(values)).run(True) if sizes else function


def with_capacities(function: Function, capacities: Mapping[str, int]) -> Function:
    """For dimensions that are no larger than these."""
    limited: dict[Symbol, Index] = {}
    for old in function.dimensions:
        low, high = (Substitution(limited).size(size_of(end)) for end in (old.low, old.high))
        high = smaller(high, capacities.get(str(old), high))
        limited[old] = Index.of(Symbol(old, Index.of(low), Index.of(high), old.dim))
    return _Substitute(function, Substitution(limited)).run(True) if capacities else function


def op_at(op: Op, values: Mapping[str, int]) -> Op:
    """A stand-in for an op that has no blocks, with the sizes that it has for these values."""
    operands, results = (
        tuple(Value(evaluated(value.type, values)) for value in group)
        for group in (op.operands, op.results)
    )
    attrs: Any = {key: evaluated(attr, values) for key, attr in op.attrs.items()}
    return Op(op.name, operands, attrs, results, op.location)
