"""Divides the on-chip memories of one stage among sums, operands and vector ops.

The sums and the resident tiles take what they need. The operands then take the longest chunks along
K that fit, and the vector ops have the rest. A buffer that one queue fills while another reads it
gets two slots.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, reduce
from math import lcm
from operator import or_
from typing import NamedTuple, TypeAlias

from augend.analysis.dependences import Timeline
from augend.backends.npu.array_model import regular_depth
from augend.backends.npu.block_model import Arrangement, scopes_in, shares_memories, vector_reserve
from augend.backends.npu.passes.distribute import invariants_of
from augend.backends.npu.passes.edits import Edits
from augend.backends.npu.passes.holding import Holding, has_room_for_results
from augend.backends.npu.passes.moves import Mover, is_on_chip, memory_of, stores_in
from augend.backends.npu.passes.products import Staging
from augend.backends.npu.passes.slots import alternating_slots
from augend.ir import ZERO, Block, Builder, Function, Index, Op, Ranges, Value
from augend.ir.builder import walk_with_ranges
from augend.ir.expressions import sources, tree
from augend.ir.grid import wave_of
from augend.ir.ops import has_mma
from augend.numerics.integers import ceil_div
from augend.passes.memory import last_uses, queues_using
from augend.passes.split import product_of
from augend.targets.layout import size_in
from augend.targets.record import Memory, Scope, Target

Needs: TypeAlias = Counter[tuple[Memory, int]]
"""Bytes, by memory and by the number of slots that they will be given."""

_UNLIMITED = 1 << 62
_BESIDE_A_TABLE, _LARGEST_TABLES = 768, 5000
"""In bytes: for padding and the other inputs; and the most for which operands give way."""
_VECTOR_SHARE, _GATHERED_SHARE = 1 / 4, 1 / 2
"""The largest shares of a column's memory for vector ops, and for staging whole results."""
_OF_PRODUCTS = ("staging", "left", "right", "accumulators")
_DOUBLED = ("staging", "left", "right", "vectors")
"""Sums are doubled only in banks. A finished matmul sets Ascend's unit flag until its result is
stored, and the vendor's documents disagree on whether a core may have two such results at once."""


def needs_of(block: Block, target: Target) -> Needs:
    """The bytes of the buffers that a block allocates. One that a move fills takes two slots."""
    moves = (op for op in stores_in(block.ops) if op.attrs["lane"] != target.fabric.vector_lane)
    moved = {op.operands[0] for op in moves}
    needs: Needs = Counter()
    for buffer in (op.result for op in block.walk() if op.name == "alloc"):
        memory = memory_of(target, buffer)
        needs[memory, 1 + (buffer in moved)] += size_in(memory, buffer.type)
    return needs


class Life(NamedTuple):
    """A buffer takes `size` bytes of one unit's memory between two places in the program."""

    first: int
    last: int
    size: int
    unit: int


def lives_on_chip(timeline: Timeline, target: Target) -> dict[str, list[Life]]:
    """By physical memory, the sums and the resident tiles."""
    lives = defaultdict[str, list[Life]](list)
    for buffer, until in last_uses(timeline).items():
        alloc, memory = buffer.op, memory_of(target, buffer)
        if alloc and is_on_chip(buffer) and not is_in_transit(alloc, timeline):
            size = alloc.attrs.get("resident", 1) * size_in(memory, buffer.type)
            unit = alloc.attrs.get("unit") or 0
            span = timeline.start[alloc], until
            if "ring" in alloc.attrs:  # Nothing else in its stage takes its bytes.
                top = (*timeline.around[alloc], alloc)[0]
                span = timeline.start[top], max(timeline.end[top], until)
            lives[memory.physical].append(Life(*span, size, unit))
    return lives


def is_in_transit(alloc: Op, timeline: Timeline) -> bool:
    """Whether an on-chip buffer is a job's own, and so takes from the room for vector ops."""
    return "resident" not in alloc.attrs and any(op.name == "job" for op in timeline.around[alloc])


def most_held(lives: Iterable[Life], first: int = 0, last: int = _UNLIMITED) -> int:
    """The most bytes that one unit holds at once, of the lives that meet this range."""
    lives = [life for life in lives if life.first <= last and first <= life.last]
    held = (
        sum(x.size for x in lives if x.first <= life.first <= x.last and x.unit == life.unit)
        for life in lives
    )
    return max(held, default=0)


class MemoryBudget(NamedTuple):
    """`depths` has each product's chunk of K at each level of staging. `vectors` is the bytes left
    for vector ops, and `gathered` those of the largest result that may be staged whole on its way
    out."""

    is_spread: bool
    scopes: Mapping[str, Scope]
    depths: Mapping[Op, Sequence[int]]
    vectors: int
    gathered: int


class _Product:
    def __init__(self, staging: Staging, ranges: Ranges) -> None:
        self.staging, self.ranges, self._needs = staging, ranges, cache(self._try)
        self.depths: list[int] = []
        self.spared: set[Memory] = set()

    def _try(self, terms: int) -> Needs:
        staging = self.staging

        def stage() -> None:
            staging.new_totals()
            operands = staging.chunk_of(staging.mma.operands[1:3], ZERO, terms)
            for level in range(len(staging.levels)):
                operands = staging.staged(operands, level)

        with staging.builder.within(self.ranges):
            return needs_of(staging.builder.block((), stage), staging.mover.target)

    def needs(self, terms: int, level: int) -> Needs:
        """The bytes for a chunk of `terms` in this level's memories, and those before it."""
        deeper = {memory.physical for way in self.staging.levels[level + 1 :] for memory in way}
        needs = self._needs(min(terms, self.staging.terms))
        own = (key for key in needs if key[0].physical not in deeper and key[0] not in self.spared)
        return Counter({key: needs[key] for key in own})


def _deepest(fits: Callable[[int], bool], unit: int, most: int) -> int:
    """The longest chunk that fits: `most` or a multiple of `unit`, and 0 if none does."""
    if fits(most):
        return most
    return unit * bisect_left(range(unit, most, unit), True, key=lambda terms: not fits(terms))


class _Allocator:
    """`rows` is how many cores share each column's memory, or 0 if one core works without it."""

    def __init__(
        self, target: Target, rows: int, kept: Counter[str], usable: float, has_epilogue: bool
    ) -> None:
        self.target, self.rows, self.kept, self.usable = target, rows, kept, usable
        self.held: Needs = Counter()
        self.core = target.memory_for("vectors")
        self.tile = next((memory for memory in target.memories if memory.per_column and rows), None)
        self.gathered, self.reserve = 0, vector_reserve(self._capacity(self.core), has_epilogue)

    def _capacity(self, memory: Memory) -> int:
        return int((self.target.capacity_of(memory) or _UNLIMITED) * self.usable)

    def _used(self, needs: Needs) -> Counter[str]:
        used = self.kept.copy()
        for (memory, slots), size in needs.items():
            used[memory.physical] += slots * size * (self.rows if memory.per_column else 1)
        return used

    def gather(self, sizes: Iterable[int]) -> None:
        """Reserves memory to stage the largest of these results that fits whole."""
        most = self._capacity(self.tile) // self.rows * _GATHERED_SHARE if self.tile else 0
        self.gathered = max((size for size in sizes if size <= most), default=0)

    @property
    def vectors(self) -> int:
        return self._left_by(self.held)

    def _left_by(self, needs: Needs) -> int:
        capacity = self._capacity(self.core)
        left = max(capacity - self._used(needs)[self.core.physical], self.reserve)
        if self.tile is None:
            return left
        return min(left, int(self._capacity(self.tile) // self.rows * _VECTOR_SHARE))

    def _fits(self, needs: Needs) -> bool:
        used = self._used(self.held | needs)
        used[self.core.physical] += self.reserve
        if self.tile:
            used[self.tile.physical] += self.rows * (
                self._left_by(self.held | needs) + self.gathered
            )
        return all(used[memory.physical] <= self._capacity(memory) for memory, _ in needs)

    def pick_depth(self, products: Sequence[_Product], level: int) -> int:
        """Picks one chunk of K for these products at a level. The later levels have theirs."""

        def needs(terms: int) -> Needs:
            return reduce(or_, (product.needs(terms, level) for product in products))

        inner = [product.depths[0] for product in products if product.depths]
        unit = min(inner) if inner else lcm(*(product.staging.step for product in products))
        most = max(product.staging.terms for product in products)
        if most > (limit := min(product.staging.longest_chunk for product in products)):
            most = max(limit // unit, 1) * unit
        terms = _deepest(lambda terms: self._fits(needs(terms)), unit, most) or unit
        if self.target.fabric.dmas:
            terms = regular_depth([x.staging.terms for x in products], terms, unit)
        if len(products) == 1 or self._fits(needs(terms)):
            self.held |= needs(terms)
        return terms


def _room_for_tables(store: Op) -> int:
    """A fused loop needs its tables whole, and its inputs get a quarter of the vector ops' room."""
    tables = {op.operands[0] for op in tree(store.operands[1]) if op.name == "gather"}
    nbytes = sum(table.type.nbytes + _BESIDE_A_TABLE for table in tables)
    return 4 * min(nbytes, _LARGEST_TABLES)


def budget_for(
    stage: Sequence[Op], target: Target, kept: Counter[str], usable: float, holding: Holding | None
) -> MemoryBudget:
    """`kept` is the bytes that sums and resident tiles take of each physical memory. `usable`
    scales every memory."""
    cores, grid = stage[0].attrs.get("cores", 1), stage[0].attrs.get("grid")
    terms = (x.operands[1].shape[-1] for top in stage for x in top.walk() if x.name == "mma")
    is_spread = shares_memories(target, Arrangement(cores, grid), max(terms, default=0))
    scopes = scopes_in(target, grid, invariants_of(stage[0])) if grid else {}
    rows = ceil_div(cores, grid.columns if grid else target.fabric.columns) if is_spread else 0
    mover = Mover(Builder("", "engine"), target, is_spread)
    stores = {op: ranges for op, ranges in walk_with_ranges(stage, {}) if op.name == "store"}
    products = {
        op: _Product(Staging(mover, mma, scopes), ranges)
        for op, ranges in stores.items()
        if (mma := product_of(op.operands[1]))
    }
    results = [op for op in stores if products and not is_on_chip(op.operands[0])]
    has_epilogue = not all(op.operands[1].made_by("load") for op in results)
    allocator = _Allocator(target, rows, kept, usable, has_epilogue)
    if target.fabric.is_programmable:
        allocator.reserve = max([allocator.reserve, *(_room_for_tables(op) for op in stores)])
    allocator.gather(op.window.size * op.operands[0].dtype.itemsize for op in results)
    every = list(products.values())
    if holding:
        allocator.held = holding.needs()
        for product in every:
            product.spared = holding.memories_spared(product.staging.mma)
    for level in reversed(range(len(every[0].staging.levels) if every else 0)):
        # Cores that share a multicast need equal chunks. Elsewhere that only makes shares fair.
        common = allocator.pick_depth(every, level)
        for product in every:
            own = common if grid or len(every) == 1 else allocator.pick_depth([product], level)
            product.depths.insert(0, own)
    depths = {op: product.depths for op, product in products.items()}
    return MemoryBudget(is_spread, scopes, depths, allocator.vectors, allocator.gathered)


def _staged_results(function: Function, target: Target) -> set[Value]:
    """The buffers in a column's memory through which the results of products leave."""
    multiplying = [top for top in function.body.ops if has_mma(top)]
    multiplying = [top for top in multiplying if not has_room_for_results(top, target)]
    leaving = (store for store in stores_in(multiplying) if not is_on_chip(store.operands[0]))
    buffers = (buffer for store in leaving for buffer in sources(store.operands[1]))
    return {buffer for buffer in buffers if memory_of(target, buffer).per_column}


def _slot(loops: Sequence[Op]) -> Index:
    """The slot, 0 or 1, in each iteration of the innermost of these nested loops.

    It is the parity of `wave_of`, which counts the iterations that this core has already run. If
    that loop has odd length, the outer loops' slot is added, so that slots alternate throughout.
    """
    if not loops:
        return ZERO
    *outer, loop = loops
    lengths = [span.stop - span.start for span in loop.spans]
    is_odd = all(length.is_constant and length.constant % 2 for length in lengths)
    return (wave_of(loop) + (_slot(outer) if is_odd else 0)) % 2


def _doubled_sums(timeline: Timeline, target: Target, usable: float) -> set[Value]:
    """The sums in loops, if there are banks to fill one while the one before is drained."""
    memory, looped, once = target.memory_for("accumulators"), dict[Value, Life](), list[Life]()
    for buffer, until in last_uses(timeline).items() if memory.holds_groups else ():
        if buffer.op and memory_of(target, buffer) == memory:
            life = Life(timeline.start[buffer.op], until, size_in(memory, buffer.type), 0)
            if timeline.around[buffer.op]:
                looped[buffer] = life
            else:
                once.append(life)
    needed = most_held(once) + 2 * most_held(looped.values())
    return set(looped) if needed <= (memory.capacity or 0) * usable else set()


def double_buffer(function: Function, target: Target, usable: float) -> Function:
    edits, queues = Edits(function), queues_using(function)
    drain = target.fabric.route(target.memory_for("accumulators"), target.memory_for("shared"))
    # A result that is staged on its way out already has its accumulator as a second slot. The
    # memory is better spent on longer chunks of the operands.
    staged, loops_of = _staged_results(function, target), dict[Op, list[Op]]()
    sums = _doubled_sums(timeline := Timeline(function), target, usable)
    for op, enclosing in timeline.around.items():
        if op.name != "alloc" or len(queues[op.result]) < 2 or op.attrs.get("resident") == 1:
            continue
        loops = [outer for outer in enclosing if outer.name == "for"]
        if is_on_chip(op.result):
            is_doubled = memory_of(target, op.result).holds in _DOUBLED and op.result not in staged
        else:
            # Off the chip, only a buffer that accumulators are drained into in a loop is doubled,
            # so that the next drain can overlap the reading of the previous result.
            is_doubled = bool(loops and drain and drain.lane in queues[op.result])
            is_doubled &= "ring" not in op.attrs
        if is_doubled or op.result in sums:
            loops_of[op] = loops
    slots = {op: _slot(loops) for op, loops in loops_of.items()}
    # A product's chunks should alternate even from one loop to the next.
    chunks = (op for op in slots if memory_of(target, op.result).holds in _OF_PRODUCTS)
    passing = slots if target.fabric.dmas else [op for op in chunks if "resident" not in op.attrs]
    slots |= alternating_slots(function, {op: queues[op.result] for op in passing})
    edits.attrs.update((op, {"slot": slot}) for op, slot in slots.items())
    return edits.run()
