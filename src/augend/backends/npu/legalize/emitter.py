"""Turns a step into listed instructions: directly if it can, and else by the cheapest rule."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from math import inf
from typing import Any, TypeVar

import numpy as np

from augend.backends.npu.legalize.catalogue import SATURATING, Catalogue, Hop
from augend.backends.npu.legalize.folding import COMPARISONS, LIMITS, folded, unchanged
from augend.backends.npu.legalize.terms import (
    Node,
    Term,
    Unreachable,
    in_order,
    need,
    types_holding,
)
from augend.ir import Location, Op
from augend.ir.scalar import SCALARS
from augend.numerics.dtypes import Array, DType, as_dtype, bf16, boolean, f32, i16, i32
from augend.numerics.floats import rounded
from augend.targets.record import VectorOp

Rule = TypeVar("Rule", bound=Callable[..., Term])
_RULES: dict[tuple[str, bool], list[Callable[..., Term]]] = defaultdict(list)

_DEEPEST = 80
"""Rules that call each other without end are given up at this depth."""
_ROUNDABOUT = 1e3
"""The cost taken for a conversion that no casts make, so that it is tried last."""
_ONLY_ON_INTEGER_TYPES = ("shl", "shr", "and", "or", "xor", "floordiv", "mod")


def rule(*names: str, floats: bool = False) -> Callable[[Rule], Rule]:
    """Adds a way to compute these steps, on integers or with a last operand of `floats`.

    It is called with the emitter, the operands and the step's options, and also with `name` if
    it has several. It raises `Unreachable` where it does not apply.
    """

    def add(function: Rule) -> Rule:
        for name in names:
            _RULES[name, floats].append(partial(function, name=name) if names[1:] else function)
        return function

    return add


def _form(term: Term) -> str:
    is_index = any(node.name == "index" for node in term.nodes.values())
    return "st" if term.number is not None else "it" if is_index else "t"


def signed(dtype: DType) -> DType:
    """The signed integer type of the same size."""
    return as_dtype(f"i{dtype.bits}")


class Emitter:
    """`e(name, *operands)` computes a step exactly. An operand may be a Python number."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue, self.fabric, self.location = catalogue, catalogue.fabric, Location()
        self.is_last = False
        """Whether the op in hand gives what is stored, so that it must end in its own type."""
        self._serials, self._depth = count(), 0
        self._nodes: dict[Hashable, Node] = {}
        self._steps: dict[Hashable, Term | None] = {}

    def __call__(self, name: str, /, *operands: Any, **options: Any) -> Term:
        terms = self._terms(name, operands)
        known = ((x.dtype, repr(x.number)) if x.number is not None else x for x in terms)
        if (key := (name, *known, *options.items())) not in self._steps:
            need(self._depth < _DEEPEST)
            self._steps[key] = None  # A rule that comes back to this step fails.
            self._depth += 1
            try:
                self._steps[key] = self._step(name, terms, options)
            finally:
                self._depth -= 1
        if (result := self._steps[key]) is None:
            raise Unreachable
        return result

    def _terms(self, name: str, operands: Sequence[Any]) -> list[Term]:
        floats = (x.dtype for x in operands[name == "where" :] if isinstance(x, Term) and x.dtype)
        dtype = next(floats, f32)
        return [
            self.constant(x, dtype if isinstance(x, float) else None)
            if not isinstance(x, Term)
            else self.constant(x.low)
            if x.dtype is None and x.low == x.high and not x.is_constant
            else x
            for x in operands
        ]

    def _step(self, name: str, terms: list[Term], options: dict[str, Any]) -> Term:
        dtype = terms[-1].dtype
        if name == "where" and terms[0].number is not None:
            return terms[1] if terms[0].number else terms[2]
        if (values := folded(name, terms)) is not None:
            like = next((x.like for x in terms if x.like), None)
            return self.constant(values, None if name in COMPARISONS else dtype, like)
        limits = LIMITS[name](*terms) if dtype is None and name in LIMITS else None
        if limits and limits[0] == limits[1]:
            return self.constant(limits[0])
        if dtype is None and (same := unchanged(name, terms)) is not None:
            return same
        ways = [partial(way, self, *terms, **options) for way in _RULES[name, dtype is not None]]
        # Making a mask can cost more than doing without one, and so can widening before a product.
        narrow = bf16 if dtype else i16
        may_widen = name == "mul" and self.catalogue.entries(f"mul to {dtype or i32}", narrow)
        if may_widen or (name == "where" and boolean not in terms[0].nodes):
            ways.insert(0, partial(self.directly, name, *terms))
        elif name in SCALARS:
            with suppress(Unreachable):
                return self.directly(name, *terms)
        result = self.cheapest(ways)
        return result.within(*limits) if limits else result

    def cheapest(self, ways: Iterable[Callable[[], Term]]) -> Term:
        since, results = next(self._serials), []
        for way in ways:
            with suppress(Unreachable):
                results.append(way())
        need(results)
        if len(results) == 1:
            return results[0]
        return min(results, key=lambda x: sum(node.cost for node in in_order(x.roots(), since)))

    def directly(self, name: str, *operands: Any) -> Term:
        """By one instruction. For integers it may be on any type that holds them."""
        terms = self._terms(name, operands)
        if dtype := terms[-1].dtype:
            node = self.listed(name, dtype, *terms)
            return self.term(node, 0, 1) if name in COMPARISONS else self.term(node)
        low, high = LIMITS[name](*terms)
        numbers = terms[name == "where" :]
        least, most = min(low, *(x.low for x in numbers)), max(high, *(x.high for x in numbers))
        types = (
            t
            for t in types_holding(least, most)
            if not (t.is_float and name in _ONLY_ON_INTEGER_TYPES)
        )
        if name in ("shl", "shr"):
            types = (t for t in types if terms[1].high < t.bits)
        for dtype in self.by_cost(name, types, terms):
            with suppress(Unreachable):
                return self.term(self.listed(name, dtype, *terms), low, high)
        raise Unreachable

    def by_cost(self, name: str, types: Iterable[DType], terms: Sequence[Term]) -> list[DType]:
        """The types on which a step is listed, by its cost with that of converting its operands."""
        costs = {}
        for dtype in types:
            if entry := self.entry(name, dtype, *terms):
                moved = (x for x in terms[name == "where" :] if not {*entry.converts} & {*x.nodes})
                converting = sum(self.distance(x, dtype) for x in moved)
                costs[dtype] = self.catalogue.cost(entry, dtype) + converting
        return sorted(costs, key=costs.__getitem__)

    def entry(
        self, name: str, dtype: DType, *terms: Term, overflows: Sequence[str] = ()
    ) -> VectorOp | None:
        """The instruction that takes these operands, if one is listed."""
        if not self.catalogue.entries(name, dtype):
            return None
        ends = [end for x in terms for end in ((-inf, inf) if x.dtype else (x.low, x.high))]
        limits = min(ends), max(ends)
        return self.catalogue.find(name, dtype, [*map(_form, terms)], overflows, limits)

    def listed(
        self, name: str, dtype: DType, *operands: Any, to: DType | None = None, **attrs: Any
    ) -> Node:
        """One instruction on `dtype`, whose result is of that type or `to` another.

        With `wrap` or `saturate`, it must overflow in that way.
        """
        terms = self._terms(name, operands)
        overflows = ("wraps",) if "wrap" in attrs else SATURATING if "saturate" in attrs else ()
        whole_name = name if to in (None, dtype) else f"{name} to {to}"
        entry = self.entry(whole_name, dtype, *terms, overflows=overflows)
        if entry is None:
            raise Unreachable
        types = [boolean if name == "where" else dtype, *[dtype] * (len(terms) - 1)]
        return self.instruction(entry, dtype, [*map(self.held, terms, types)], **attrs)

    def instruction(
        self, entry: VectorOp, dtype: DType, operands: Sequence[Node], **attrs: Any
    ) -> Node:
        """The node of an entry, whose operands are ready for it."""
        name, _, to = entry.name.partition(" to ")
        result = as_dtype(to) if to else boolean if name in COMPARISONS else dtype
        attrs["instruction"] = entry.mnemonic
        if name in SCALARS and not to:
            name, attrs["fn"] = "map", name
        elif name == "cast":
            attrs["dtype"] = result
        elif name.startswith("fold"):
            name = "fold"
        elif name == "guard":
            result = operands[-1].dtype
        elif name != "gather":
            name, attrs["kind"], attrs["dtype"] = "primitive", name, result
        return self.node(result, name, operands, attrs, self.catalogue.cost(entry, dtype))

    def node(
        self,
        dtype: DType,
        name: str,
        operands: Sequence[Node],
        attrs: dict[str, Any],
        cost: float = 0,
        source: Op | None = None,
    ) -> Node:
        key = dtype, name, *operands, source, *((k, repr(v)) for k, v in attrs.items())
        if key not in self._nodes:
            place = next(self._serials), self.location
            self._nodes[key] = Node(dtype, name, tuple(operands), attrs, cost, *place, source)
        return self._nodes[key]

    def term(self, node: Node, low: int | None = None, high: int = 0) -> Term:
        """The float that a node holds, or else its integer, perhaps within known limits."""
        dtype = node.dtype
        if low is None and dtype.is_float:
            return Term(self, dtype, nodes={dtype: node})
        limits = (dtype.min, dtype.max) if low is None else (low, high)
        return Term(self, None, *limits, {dtype: node})

    def constant(self, values: Any, dtype: DType | None = None, like: Op | None = None) -> Term:
        """Integers, or floats that are rounded to `dtype`."""
        if dtype:
            array = rounded(np.atleast_1d(np.asarray(values, np.float64)), dtype).astype(np.float64)
            return Term(self, dtype, values=array, like=like if array.size > 1 else None)
        if isinstance(values, int):
            return Term(self, None, int(values), int(values), values=np.array([+values], object))
        array = (values.astype(np.int8) if values.dtype == bool else values).astype(object)
        low, high = array.min(), array.max()
        if low == high:
            return self.constant(low)
        return Term(self, None, low, high, values=array, like=like)

    def distance(self, x: Term, dtype: DType) -> float:
        """What it costs to have an integer in this type."""
        if x.is_constant or dtype in x.nodes:
            return 0
        routes = (self.catalogue.exact_routes(t, x.low, x.high) for t in x.nodes or (i32,))
        return min((own[dtype][0] for own in routes if dtype in own), default=_ROUNDABOUT)

    def held(self, x: Term, dtype: DType) -> Node:
        """The node that has a term in this type, which must hold it."""
        if dtype not in x.nodes:
            x.nodes[dtype] = self._converted(x, dtype)
        return x.nodes[dtype]

    def _converted(self, x: Term, dtype: DType) -> Node:
        if x.dtype is None and x.low == x.high:
            x = self.constant(x.low)
        if x.values is not None:
            return self._literal(x, x.values, dtype)
        assert x.dtype is None, "a float is converted by a cast"
        index = next((node for node in x.nodes.values() if node.name == "index"), None)
        if index and dtype is i32:
            return self.node(dtype, "index", (), index.attrs | {"dtype": dtype})
        routes = {t: self.catalogue.exact_routes(t, x.low, x.high).get(dtype) for t in x.nodes}
        usable = [(*route, source) for source, route in routes.items() if route]
        if not usable:
            return self("convert", x, dtype=dtype).nodes[dtype]
        _, hops, source = min(usable, key=lambda found: found[0])
        node = x.nodes[source]
        for hop in hops:
            node = x.nodes.setdefault(hop.dtype, self._hopped(node, hop))
        return node

    def _literal(self, x: Term, values: Array, dtype: DType) -> Node:
        if dtype is boolean and self.fabric.masks:
            # Only a comparison makes a mask.
            types = (t for t in x.types if t is not boolean)
            if not (ranked := self.by_cost("lt", types, [self.constant(0), x])):
                raise Unreachable
            return self.listed("lt", ranked[0], 0, x)
        if x.like is None:
            number = float(x.number) if dtype.is_float else x.number
            return self.node(dtype, "const", (), {"value": number, "dtype": dtype})
        place = next(self._serials), self.location
        return Node(dtype, "table", (), {}, 0, *place, x.like, values)

    def _hopped(self, node: Node, hop: Hop) -> Node:
        if hop.entry is None:
            return self.bitcast(node, hop.dtype)
        dtype = hop.dtype if hop.entry.name == "where" else node.dtype
        if hop.entry.name.startswith("cast"):
            return self.instruction(hop.entry, dtype, [node])
        zero, one = (self.held(self.constant(n), dtype) for n in (0, 1))
        operands = {"where": [node, one, zero], "ne": [node, zero], "lt": [zero, node]}
        return self.instruction(hop.entry, dtype, operands[hop.entry.name])

    def bitcast(self, node: Node, dtype: DType) -> Node:
        while node.attrs.get("kind") == "bitcast":
            (node,) = node.operands
        attrs = {"kind": "bitcast", "dtype": dtype}
        return node if node.dtype is dtype else self.node(dtype, "primitive", [node], attrs)

    def bits(self, x: Term) -> Term:
        """A float's bits, as a signed integer."""
        assert x.dtype is not None
        dtype = signed(x.dtype)
        if x.values is not None:
            return self.constant(x.values.astype(x.dtype.numpy).view(dtype.numpy), None, x.like)
        return self.term(self.bitcast(x.nodes[x.dtype], dtype))

    def from_bits(self, x: Term, dtype: DType) -> Term:
        """The float with the low bits of an integer."""
        storage = signed(dtype)
        x = self("wrap", x, dtype=storage)
        if x.values is not None:
            with np.errstate(all="ignore"):
                values = x.values.astype(storage.numpy).view(dtype.numpy).astype(np.float64)
            return self.constant(values, dtype, x.like)
        return self.term(self.bitcast(self.held(x, storage), dtype))
