"""A record's vector instructions as rules see them: what each costs, and how types connect."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from math import inf
from typing import NamedTuple

from augend.backends.npu.legalize.terms import types_holding
from augend.numerics.dtypes import BY_NAME, DType, boolean, f32, i8, i16, u8, u16
from augend.targets.record import Target, VectorOp
from augend.targets.vector_ops import COMMUTATIVE, FREE, SCALAR, listing, matched_forms

_ROWS, _COLUMNS = 32, 128
"""The tile for which instructions are compared."""
OTHER_SIGN = {i8: u8, u8: i8, i16: u16, u16: i16}
SATURATING = ("saturates", "clamps")


class Hop(NamedTuple):
    """A conversion to `dtype`: by a bitcast, or by the `entry` of a cast, "where" or "ne"."""

    dtype: DType
    entry: VectorOp | None
    cost: float


Routes = dict[DType, tuple[float, tuple[Hop, ...]]]
"""For each type that can be reached, the cost and the way."""


def _cheapest_routes(source: DType, hops: Callable[[DType], Iterator[Hop]]) -> Routes:
    routes: Routes = {source: (0, ())}
    pending = [source]
    while pending:
        cost, way = routes[here := pending.pop(0)]
        for hop in hops(here):
            # Of two ways that cost nothing, the shorter wins.
            total = cost + hop.cost + 1e-9
            if hop.dtype not in routes or total < routes[hop.dtype][0]:
                routes[hop.dtype] = total, (*way, hop)
                pending.append(hop.dtype)
    return routes


def _admits(entry: VectorOp, low: float, high: float) -> bool:
    return entry.domain is None or entry.domain[0] <= low <= high <= entry.domain[1]


class Catalogue:
    def __init__(self, target: Target) -> None:
        self.target, self.fabric, self.types = target, target.fabric, tuple(BY_NAME.values())
        self._listing = {
            key: [entry for entry in entries if entry.mnemonic != SCALAR]
            for key, entries in listing(self.fabric).items()
        }
        own = (entry for entry in self.fabric.vector_ops if not entry.lane)
        self._on_vector_queue = {(x.name, x.mnemonic, dtype) for x in own for dtype in x.types}
        self._found: dict[object, list[VectorOp]] = {}
        self._is_partitioned = bool(target.memory_for("vectors").partitions)
        casts = (entry for entry in self.fabric.vector_ops if entry.name.startswith("cast"))
        self._limited = [entry for entry in casts if entry.domain]
        self._routes: dict[object, Routes] = {}
        copy = self.find("copy", f32, "t")
        self.copy_cost = self.cost(copy, f32) if copy else self.fabric.timing.scalar_cycles

    def cost(self, entry: VectorOp, dtype: DType) -> float:
        """The cycles for one element."""
        if entry.mnemonic == FREE:
            return 0
        if entry.lane and (entry.name, entry.mnemonic, dtype) in self._on_vector_queue:
            return inf  # A spare engine is for the pass that balances their work.
        if self.fabric.is_programmable or entry.mnemonic == SCALAR:
            return entry.cycles / (entry.lanes or 1)
        size = 4 if self._is_partitioned else dtype.itemsize
        cost = entry.cost or self.fabric.timing.vector
        return cost.cycles(_ROWS, _COLUMNS * size) / (_ROWS * _COLUMNS)

    def entries(self, name: str, dtype: DType) -> list[VectorOp]:
        return self._listing.get((name, dtype), [])

    def find(
        self,
        name: str,
        dtype: DType,
        forms: Sequence[str] = (),
        overflows: Sequence[str] = (),
        limits: tuple[float, float] = (-inf, inf),
    ) -> VectorOp | None:
        """The cheapest entry for such operands that overflows in one of these ways."""
        if (key := (name, dtype, (*forms,), *overflows)) not in self._found:
            orders = (forms, forms[::-1]) if name in COMMUTATIVE else (forms,)
            usable = (
                entry
                for entry in self.entries(name, dtype)
                if (not overflows or entry.overflow in overflows)
                and any(all(matched_forms(entry, order)) for order in orders)
            )
            self._found[key] = sorted(usable, key=lambda entry: self.cost(entry, dtype))
        return next((entry for entry in self._found[key] if _admits(entry, *limits)), None)

    def _hop(self, entry: VectorOp, source: DType, dtype: DType) -> Hop:
        return Hop(dtype, entry, self.cost(entry, max(source, dtype, key=lambda t: t.bits)))

    def exact_routes(self, source: DType, low: int, high: int) -> Routes:
        """For an integer within these limits, through types that hold it."""
        types = types_holding(low, high)

        def hops(here: DType) -> Iterator[Hop]:
            for dtype in types:
                entry = self.find(f"cast to {dtype}", here, "t", limits=(low, high))
                if not entry and here is boolean:
                    entry = self.find("where", dtype, ("t", "st", "st"))
                elif not entry and dtype is boolean:
                    entry = self.find("ne", here, ("t", "st")) or self.find("lt", here, ("st", "t"))
                if entry:
                    yield self._hop(entry, here, dtype)
                are_bytes = {here, dtype} == {boolean, u8} and not self.fabric.masks
                if are_bytes or OTHER_SIGN.get(here) is dtype:
                    yield Hop(dtype, None, 0)

        key = source, types, *(_admits(entry, low, high) for entry in self._limited)
        if key not in self._routes:
            self._routes[key] = _cheapest_routes(source, hops)
        return self._routes[key]

    def saturating_route(self, source: DType, goal: DType, is_whole: bool) -> tuple[Hop, ...]:
        """Casts that keep what `goal` holds, and take all else to its ends. It may be empty.

        A value that is not whole must be rounded by the first of them, so as to round only once.
        """

        def hops(here: DType) -> Iterator[Hop]:
            for dtype in types_holding(goal.min, goal.max):
                if dtype.is_float and here is source and not is_whole:
                    continue
                widens = dtype.is_float or (here.is_integer and dtype.holds(here.min, here.max))
                if entry := self.find(f"cast to {dtype}", here, "t", () if widens else SATURATING):
                    yield self._hop(entry, here, dtype)

        if (key := (source, goal, is_whole)) not in self._routes:
            self._routes[key] = _cheapest_routes(source, hops)
        return self._routes[key].get(goal, (0, ()))[1]


_LAST: list[Catalogue] = []


def catalogue_of(target: Target) -> Catalogue:
    """One compile plans many times over, and a record is slow to hash. So the last one is kept."""
    known = next((each for each in _LAST if each.target is target), None) or Catalogue(target)
    _LAST[:] = [known]
    return known
