"""Checks that one iteration of a loop over workers makes the evictions and flushes that it needs.

The caches are not coherent. An iteration may trust only the lines that it has evicted and the bytes
that it has written, and must flush all that it writes. Addresses are relative to a line-aligned
base that moves with the iteration, so iterations that differ only by an offset are checked once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from operator import itemgetter
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from augend.check.errors import violation
from augend.check.index_keys import index_names, invariant_part
from augend.check.npu.buffers import Buffer
from augend.check.npu.footprints import strided_runs
from augend.check.npu.instructions import AtOffset, Work
from augend.check.npu.program import Program
from augend.check.npu.unroll import Fragment, in_sequence
from augend.check.npu.workers.byte_ranges import NO_BYTES, ByteRanges
from augend.check.npu.workers.skeleton import BranchGroup, Classes, RunGroup
from augend.errors import ProtocolError
from augend.ir import Index, Op
from augend.targets.record import Lane

_Kind: TypeAlias = Literal["read", "write", "flush", "evict"]
_ON_TARGET: dict[str, _Kind] = {"store": "write", "flush": "flush", "evict": "evict"}


@dataclass(frozen=True, slots=True, eq=False)
class Access:
    """A read, write, flush or eviction of the byte `ranges`, counted from byte `offset`."""

    op: Op
    queue: Lane
    buffer: Buffer
    kind: _Kind
    offset: Index
    ranges: ByteRanges
    keeps_coherent: bool = False
    """Whether it touches only some of those bytes, and evicts and flushes them itself."""

    @property
    def is_cached(self) -> bool:
        return self.queue.is_cached and not (self.kind == "write" and self.op.attrs.get("through"))

    @property
    def writes_whole_lines(self) -> bool:
        """Whether it writes back whole lines, so that no other writer may share one with it."""
        return self.kind == "write" and (self.is_cached or self.queue.is_buffered)

    def blocked_by(self, buffered: ByteRanges, line: int) -> ByteRanges:
        """The bytes that it may not touch while the `buffered` ones are still in a write buffer.
        A cached write would put their old values back, so for it they are whole lines."""
        return buffered.lines(line) if self.kind == "write" and self.is_cached else buffered


Touched: TypeAlias = dict[Access, ByteRanges]
"""The bytes that each access touches."""


class Use(NamedTuple):
    """How one `issuer` and its queues use one buffer, in each iteration of a branch group."""

    buffer: Buffer
    issuer: str
    branch: BranchGroup
    base: Index
    classes: Classes[Touched]
    """What each class of iterations writes, or reads from others, counted from the base."""
    indices: tuple[Index, ...]
    """The index expressions on which its addresses and branches depend."""
    writes: bool


def _accesses(work: Work) -> Iterator[Access]:
    """Its accesses to the buffers that workers share and may write."""
    kinds: list[_Kind] = ["read"] * len(work.reads)
    kinds.append(_ON_TARGET[work.op.name])
    for operand, kind in zip((*work.reads, work.target), kinds, strict=True):
        buffer, window = operand
        if window.size and buffer.can_change and not buffer.memory.per_worker:
            ends = strided_runs(window.shape, window.strided()[1]) * buffer.type.dtype.itemsize
            ranges = ByteRanges.merged(*ends.T)
            is_extent = isinstance(work, AtOffset) and operand == work.extent
            yield Access(
                work.op, work.queue.spec, buffer, kind, operand.first_byte, ranges, is_extent
            )


class Caches:
    """Checks each class of iterations when its uses are first asked for."""

    def __init__(self, program: Program) -> None:
        self._line = program.target.fabric.line_bytes
        self._check = cache(partial(_check_iteration, self._line))
        works = program.work | program.cache_ops
        self._accesses = {op: list(_accesses(work)) for op, work in works.items()}

    def uses(self, group: RunGroup) -> Iterator[Use]:
        for branch in group.branches:
            ops = [op for top in branch.ops for op in top.walk()]
            inner = index_names(*ops)
            for issuer, accesses in _by_use(a for op in ops for a in self._accesses.get(op, ())):
                first = invariant_part(accesses[0].offset, inner)
                base = first - first % self._line
                by_op = groupby(accesses, lambda access: access.op)
                fragments = {op: _fragment(list(own), base) for op, own in by_op}
                fragment = in_sequence(branch.ops, fragments, group.ranges)
                items, rows, table = group.classify(branch, fragment)
                classes = Classes([self._check(tuple(each)) for each in items], rows, table)
                indices = base, *fragment.indices
                writes = any(access.kind == "write" for access in accesses)
                yield Use(accesses[0].buffer, issuer, branch, base, classes, indices, writes)


def _by_use(accesses: Iterable[Access]) -> Iterator[tuple[str, list[Access]]]:
    """Groups the accesses that must be checked together, and gives each group's issuer."""
    groups: dict[tuple[Buffer, str], list[Access]] = defaultdict(list)
    for access in accesses:
        groups[access.buffer, access.queue.issuer or access.queue.name].append(access)
    for (_, issuer), own in groups.items():
        # Reads that bypass the caches are independent of each other.
        if all(each.kind == "read" and not each.is_cached for each in own):
            yield from ((issuer, [each]) for each in own)
        else:
            yield issuer, own


def _check_iteration(line: int, items: tuple[tuple[Access, int], ...]) -> Touched:
    """`items` has each execution of an access, with its offset from the base."""
    state = _Cache(line)
    for access, repeats in groupby(items, itemgetter(0)):
        offsets = np.array([offset for _, offset in repeats])
        # A buffered write can conflict with its own repeats, so those are checked one by one.
        for batch in offsets[:, None] if access.queue.is_buffered else [offsets]:
            state.record(access, ByteRanges.merged(*access.ranges.copies(batch)))
    return state.finish()


def _fragment(accesses: list[Access], base: Index) -> Fragment[tuple[Access, int]]:
    offsets = {access: access.offset - base for access in accesses}
    return Fragment(offsets.values(), lambda at: [(a, x.evaluate(at)) for a, x in offsets.items()])


class _Cache:
    """What one hardware thread's cache holds of one buffer, during one iteration."""

    def __init__(self, line: int) -> None:
        self._line = line
        self._evicted = self._written_to_cache = self._written = NO_BYTES
        self._dirty: Touched = {}
        self._touched: Touched = {}
        self._read_from_others: Touched = {}

    def record(self, access: Access, ranges: ByteRanges) -> None:
        if access.kind in ("flush", "evict"):
            self._write_back(ranges.lines(self._line), drops=access.kind == "evict")
            return
        self._check_queues(access, ranges)
        if access.kind == "read":
            may_be_stale = access.is_cached and not access.keeps_coherent
            if may_be_stale and ranges - self._evicted - self._written_to_cache:
                raise _stale(access, "reads")
            _add(self._read_from_others, access, ranges - self._written)
        else:
            self._write(access, ranges)
        _add(self._touched, access, ranges)

    def finish(self) -> Touched:
        """The bytes that the iteration wrote, and those that it read without writing them first."""
        for access in self._dirty:
            raise _unflushed(access, "when the iteration ends")
        writes = {a: ranges for a, ranges in self._touched.items() if a.kind == "write"}
        return self._read_from_others | writes

    def _write(self, access: Access, ranges: ByteRanges) -> None:
        self._written |= ranges
        lines = ranges.lines(self._line)
        if access.is_cached:
            if not access.keeps_coherent:
                self._written_to_cache |= ranges
                _add(self._dirty, access, lines)
            return
        for other in (other for other, dirty in self._dirty.items() if dirty & lines):
            raise _unflushed(other, f"when {access.op.location} writes the same line past it")
        self._evicted -= lines
        self._written_to_cache -= lines

    def _write_back(self, lines: ByteRanges, drops: bool) -> None:
        for access, dirty in self._dirty.items():
            if (dirty & lines) - self._evicted - self._written_to_cache.whole_lines(self._line):
                raise _stale(access, "writes part of a line, and so writes back the rest, of")
        self._dirty = {a: rest for a, dirty in self._dirty.items() if (rest := dirty - lines)}
        if drops:
            self._evicted |= lines

    def _check_queues(self, access: Access, ranges: ByteRanges) -> None:
        """Only the issuer's own accesses are certain to be over when another queue starts."""
        for other, earlier in self._touched.items():
            if other.kind == "write" and other.queue.is_buffered:
                if access.blocked_by(earlier, self._line) & ranges:
                    raise still_buffered(other, access)
            elif other.queue != access.queue and "write" in (other.kind, access.kind):
                is_ordered = other.queue.issuer is None and access.kind == "write"
                if not is_ordered and earlier & ranges:
                    raise race(other, access, "op.barrier(workers=True)")


def _add(table: Touched, access: Access, ranges: ByteRanges) -> None:
    if ranges:
        table[access] = table.get(access, NO_BYTES) | ranges


def _stale(access: Access, does: str) -> ProtocolError:
    name = access.queue.name
    return violation(
        access.op,
        f"missing eviction: {name} {does} {access.buffer}, and its cache may hold an old copy; "
        f"put op.evict(..., lane={name!r}) of those lines before it, in the same iteration",
    )


def _unflushed(access: Access, when: str) -> ProtocolError:
    name = access.queue.name
    return violation(
        access.op,
        f"missing flush: what this writes to {access.buffer} may still be in {name}'s cache "
        f"{when}; put op.flush(..., lane={name!r}) of those lines after it",
    )


def still_buffered(first: Access, second: Access) -> ProtocolError:
    return violation(
        second.op,
        f"this {second.kind}s {second.buffer} while what {first.queue.name} wrote there at "
        f"{first.op.location} may still be in a buffer; put op.barrier() between the two",
    )


def race(first: Access, second: Access, barrier: str, who: str = "") -> ProtocolError:
    return violation(
        second.op,
        f"race: {second.queue.name} {second.kind}s {second.buffer} without waiting for "
        f"{first.queue.name}{who}, which {first.kind}s those bytes at {first.op.location}; "
        f"put {barrier} between the two, or give each its own part",
    )
