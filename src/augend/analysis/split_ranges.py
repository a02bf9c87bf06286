"""Range proofs for integer sums that are made in several pieces, as `split_sums` finds them."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from functools import reduce
from typing import NamedTuple

from augend.analysis.ranges import Facts, Hull, find_ranges, join
from augend.analysis.split_sums import SplitWalk, Whole, within
from augend.errors import AccumulatorOverflowError
from augend.ir import Function, Op, Value
from augend.ir.partial_sums import Flow, destination
from augend.numerics.dtypes import DType


class Split(NamedTuple):
    """`hull` bounds every running total. `dtype` is the narrowest type that one passes through."""

    whole: Whole
    hull: Hull
    dtype: DType
    unproved: list[Op]


def _full(value: Value) -> Hull:
    return value.dtype.min, value.dtype.max


def _splits(
    walk: SplitWalk, unproved: Container[Op], hull_of: Callable[[Value], Hull]
) -> dict[str, Split]:
    def split(whole: Whole) -> Split:
        hulls = (
            hull if op in unproved else within(hull, hull_of(destination(op)))
            for op, hull in whole.totals.items()
        )
        hull = reduce(lambda a, b: join(a, b) or a, hulls)
        steps = sorted(
            whole.steps, key=lambda op: (destination(op).dtype.max, op.location, op.name)
        )
        failing = [op for op in steps if op in unproved]
        types = [destination(op).dtype for op in failing[:1] or steps]
        return Split(whole, hull, next((t for t in types if t.holds(*hull)), types[-1]), failing)

    wholes = walk.wholes()
    described = {id(whole): whole for whole in wholes.values()}
    splits = {key: split(whole) for key, whole in described.items()}
    return {name: splits[id(whole)] for name, whole in wholes.items()}


def kernel_ranges(function: Function, weighs: bool) -> tuple[Facts, dict[str, Split]]:
    """Runs range analysis to bound each piece, and again with the totals that those give."""
    flow = Flow(function)
    if not flow.is_split(floats=False):
        return find_ranges(function, weighs), {}
    facts, products = find_ranges(function, weighs, {}), dict[Op, Hull]()
    products |= facts.sums
    for (_, drain), total in facts.totals.items():
        products[drain] = join(products.get(drain), total.products) or (0, 0)

    def hull_of(value: Value) -> Hull:
        return facts.wide.get(value) or _full(value)

    walk = SplitWalk(flow, None, hull_of, lambda op: products.get(op, (0, 0)))
    limits = {value: within(hull, _full(value)) for value, hull in walk.hulls.items()}
    facts = find_ranges(function, weighs, limits)
    for op in [op for op in facts.unproved if op.attrs.get("atomic")]:
        stored = walk.totals.get(op)
        if stored is None or op.operands[0].dtype.holds(stored.low, stored.high):
            del facts.unproved[op]
    drains = {
        drain
        for (_, drain), total in facts.totals.items()
        if total.hull and not (drain.attrs.get("wrap") or drain.result.dtype.holds(*total.hull))
    }
    return facts, _splits(walk, drains | facts.unproved.keys(), hull_of)


def graph_splits(graph: Function, facts: Facts, pieces: Mapping[str, Hull]) -> dict[str, Split]:
    """`facts` come from the graph's tile form, whose ops are matched to it by location."""
    flow = Flow(graph)
    if not flow.is_split(floats=False):
        return {}
    constants = graph.constant_values()

    def hull_of(value: Value) -> Hull:
        op = value.made_by("const", "load")
        if op and op.name == "const":
            return int(op.number), int(op.number)
        values = constants.get(op.operands[0]) if op else None
        if values is None:
            return _full(value)
        return int(values.min(initial=0)), int(values.max(initial=0))

    walk = SplitWalk(flow, None, hull_of, lambda op: pieces.get(flow.names[op], _full(op.result)))
    checked = {(op.location, op.name, destination(op).dtype) for op in facts.unproved}
    unproved = {
        op
        for op in graph.body.walk()
        if op.results and (op.location, op.name, op.result.dtype) in checked
    }
    return _splits(walk, unproved, hull_of)


def split_refusal(name: str, split: Split, op: Op, can_check: bool) -> AccumulatorOverflowError:
    dtype, (low, high) = destination(op).dtype, split.hull
    is_atomic = op.name == "store"
    what = "this atomic sum" if is_atomic else f"the sum of which {name} is a part"
    problem = (
        f"{what} cannot be proved to fit {dtype}: with what it starts from, its "
        f"{split.whole.terms} terms can sum to anything from {low} to {high}"
    )
    if is_atomic and not can_check:
        problem += ", and an NPU does not report an atomic add that overflows"
    remedies = [
        "make the weights constants",
        "use narrower terms or a wider type",
        "sum fewer terms",
    ]
    is_unknown = low <= dtype.min and high >= dtype.max
    if is_unknown:
        remedies.insert(
            0, "start it in the kernel, as with y[...] = 0, since an ag.Out can hold anything"
        )
    if can_check:
        remedies.append('compile with overflow="check"')
    elif is_atomic:
        remedies.append("add with y[...] += x outside ag.parallel, which is checked as it runs")
    advice = f"{'; '.join(remedies[:-1])}; or {remedies[-1]}"
    return AccumulatorOverflowError(
        op.location.explain(f"{problem}. You can {advice}"), range=split.hull
    )
