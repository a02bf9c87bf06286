"""Hoists each `copy`: to load time for constants, and otherwise out of the loops that reuse it.

A copy that leaves a loop whose index it depends on keeps one tile for each value of that index.
A copy that unpacks fields of under a byte stays near its use, so that the weights stay narrow.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Set
from contextlib import contextmanager, suppress
from dataclasses import replace
from math import prod
from typing import NamedTuple

from augend.analysis.dependences import Timeline
from augend.ir import ZERO, Block, Function, Index, Op, Ranges, Span, Value, Values, Window
from augend.ir.expressions import NeedsCopy, Restrictor, constant_of, fingerprint, sources, tree
from augend.ir.index import Symbol, variables
from augend.ir.rewrite import Rewriter, stored_buffers
from augend.ir.sizes import larger, most, size_of, symbols_of, typical, without_symbols

_AT_LOAD = -1
_MOST_GROWTH = 2
"""How much larger than its source a hoisted copy may be, as when its tiles overlap."""
_MOST_COMBINED_GROWTH = 4
"""That of one which combines several parts of a constant, as Winograd's filters do."""
_MOST_UNPACKED = 1 << 16
"""How many elements such a copy may keep for reuse."""


class _Frame(NamedTuple):
    """An enclosing loop or branch. Appending to `ops` inserts just before it."""

    op: Op
    ops: list[Op]
    ranges: Ranges
    written: set[Value]
    staged: dict[Hashable, Value]


def _count(span: Span) -> int:
    return larger(size_of(span.stop - span.start), 0)


def _takes_bits(op: Op) -> bool:
    """Whether it picks fewer than eight bits out of the integers that it is computed from."""
    fn = op.attrs["fn"] if op.name == "map" and op.result.dtype.is_integer else None
    if fn in ("and", "mod"):
        return any(0 < (constant_of(side) or 0) < 128 for side in op.operands)
    if fn in ("shr", "floordiv") and (by := constant_of(op.operands[1])):
        bits = max((buffer.dtype.bits for buffer in sources(op.operands[0])), default=64)
        return (bits - by < 8) if fn == "shr" else (2**bits / abs(by) < 256)
    return False


def _load_time_ops(function: Function) -> set[Op]:
    """The allocations and stores that only rearrange constants, and so can run at load time."""
    known = {param.value for param in function.params if param.is_constant}
    writers: dict[Value, list[Op]] = {}
    for top in function.body.ops:
        for buffer in stored_buffers(top):
            writers.setdefault(buffer, []).append(top)
    load_time_ops: set[Op] = set()
    for op in (op for op in function.body.ops if op.name == "store"):
        (buffer, value), alloc = op.operands, op.operands[0].op
        if alloc is None or "memory" in alloc.attrs or writers[buffer] != [op]:
            continue
        is_plain = all(
            not part.blocks and part.name not in ("drain", "copy") and "check" not in part.attrs
            for part in (op, *tree(value))
        )
        read = sources(value)
        if not is_plain or not read <= known or op.attrs.get("atomic"):
            continue
        is_fixed = not any(part.is_dynamic for part in (op, *tree(value)))
        if is_fixed and prod(buffer.shape) <= _MOST_GROWTH * sum(prod(b.shape) for b in read):
            load_time_ops |= {op, alloc}
            known.add(buffer)
    return load_time_ops


def staged_together(function: Function) -> set[Value]:
    """The buffers whose uses `stage_copies` must see all at once: those that can be filled at
    load, and the constants that products may share a packed copy of."""
    readers: Counter[Value] = Counter()
    for top in function.body.ops:
        factors = [v for op in top.walk() if op.name == "mma" for v in op.operands[1:3]]
        readers.update({op.operands[0] for op in tree(*factors) if op.name == "load"})
    weights = {p.value for p in function.params if p.is_constant and readers[p.value] > 1}
    return weights | {op.result for op in _load_time_ops(function) if op.name == "alloc"}


class _Stage(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.frames: list[_Frame] = []
        self.depths = {p.value: _AT_LOAD if p.is_constant else 0 for p in function.params}
        self.bound: dict[str, int] = {}
        """The depth at which each integer from an array becomes known."""
        self.packed: dict[Hashable, Value] = {}
        self.packed_allocs: list[Op] = []
        self.setup: list[Op] = []
        self.load_time_ops = _load_time_ops(function)
        self.around = Timeline(function).around
        alike: dict[Hashable, list[Op]] = {}
        self.twins: dict[Op, list[Op]] = {}
        for op in (op for op in self.around if op.name == "copy"):
            self.twins[op] = alike.setdefault(fingerprint(tree(op.result)), [])
            self.twins[op].append(op)

    def rewrite(self, op: Op) -> Values:
        if op.name == "copy":
            return [self._place(op, self.new[op.operands[0]])]
        if op.name == "view" and op.operands[0].made_by("copy"):
            with suppress(NeedsCopy):
                return [Restrictor(self.builder).part(self.new[op.operands[0]], op.window)]
        if op in self.load_time_ops:
            return self._at_load(op)
        if op.blocks:
            written = {self.new.get(buffer, buffer) for buffer in stored_buffers(op)}
            self.frames.append(_Frame(op, self.builder.ops, self.builder.ranges, written, {}))
        results = self.copy(op)
        if op.blocks:
            self.frames.pop()
        elif op.name == "alloc":
            self.depths[results[0]] = len(self.frames)
        elif "binds" in op.attrs:
            self.bound[op.attrs["binds"]] = len(self.frames)
        return results

    def _at_load(self, op: Op) -> Values:
        if op.name == "alloc":
            with self._moved(self.packed_allocs, {}):
                (buffer,) = self.copy(op)
            self.depths[buffer] = _AT_LOAD
            return [buffer]
        (buffer, value), builder = self.mapped(op.operands), self.builder
        with self._moved(self.setup, {}):
            builder.store(
                buffer, Restrictor(builder).part(value, Window.whole(value.shape)), op.window
            )
        return ()

    def _depth(self, op: Op, value: Value, needed: set[str]) -> int:
        """The index of the outermost frame that the copy can, and should, be hoisted out of."""
        read, here = sources(value), len(self.frames)
        loads = [part for part in tree(value) if part.name == "load"]
        twins = [self.around[twin] for twin in self.twins[op] if twin is not op]
        size = typical(prod(value.shape))
        is_constant = all(self.depths[buffer] == _AT_LOAD for buffer in read)
        growth = _MOST_COMBINED_GROWTH if is_constant and len(loads) > 2 else _MOST_GROWTH
        limit = growth * max(size, typical(sum(prod(buffer.shape) for buffer in read)))
        unpacks = is_constant and any(map(_takes_bits, tree(value)))
        limit = min(limit, max(size, _MOST_UNPACKED)) if unpacks else limit

        def fits(depth: int) -> bool:
            spans, left = (
                self._spans(depth, needed),
                [s for f in self.frames[max(depth, 0) :] for s in f.op.spans],
            )
            limits = variables(*(end for span in spans for end in (span.start, span.stop)))
            is_box = limits.isdisjoint(span.name for span in left)
            # No memory can be set aside for as many tiles as an array may ask for.
            ends = symbols_of(end for span in spans for end in (span.start, span.stop))
            is_box &= self.bound.keys().isdisjoint(ends)
            return is_box and typical(prod(map(_count, spans))) * size <= limit

        symbols = symbols_of(map(Index.of, needed))
        known = [self.depths[buffer] for buffer in read]
        known += (self.bound.get(name, 0) for name in symbols if name.dim or name in self.bound)
        earliest = max(known, default=_AT_LOAD)
        if earliest == _AT_LOAD and not unpacks and fits(_AT_LOAD):
            return _AT_LOAD
        for depth in range(max(earliest, 0), here):
            frame = self.frames[depth]
            others = [self.builder.ranges[s.name] for s in frame.op.spans if s.name not in needed]
            # Where a branch has fixed the index, only the loop's other branches can reuse it.
            shared = any(frame.op in loops for loops in twins)
            reused = any(first < last or shared for first, last in others)
            # A branch may be all that keeps an outer index from reading out of bounds.
            inside = all(
                load.window.is_inside({**self.builder.ranges, **frame.ranges}) for load in loads
            )
            if reused and inside and frame.written.isdisjoint(read) and fits(depth):
                return depth
        return here

    def _spans(self, depth: int, needed: Set[str]) -> list[Span]:
        """The loops that a copy made before frame `depth` must run itself."""
        spans = [span for frame in self.frames[max(depth, 0) :] for span in frame.op.spans]
        return [self._as_here(span) for span in spans if span.name in needed]

    def _as_here(self, span: Span) -> Span:
        """Only the iterations that the branches around the copy let through."""
        if isinstance(span.name, Symbol):
            return span
        first, last = self.builder.ranges[span.name]
        return Span.of(span.name, first, last + 1)

    @contextmanager
    def _moved(self, ops: list[Op], ranges: Ranges) -> Iterator[None]:
        here, self.builder.ops = self.builder.ops, ops
        with self.builder.within(ranges):
            yield
        self.builder.ops = here

    def _place(self, op: Op, value: Value) -> Value:
        builder = self.builder
        # Made again here, the tile no longer mentions the indices that this branch has fixed.
        value = Restrictor(builder).part(value, Window.whole(value.shape))
        ops = tree(value)
        needed = variables(*(index for inner in ops for index in inner.own_indices()))
        depth = self._depth(op, value, needed)
        spans = self._spans(depth, needed)
        hoisted = {span.name for span in spans}
        shape = (
            *map(_count, spans),
            *(without_symbols(n, hoisted.__contains__) for n in value.shape),
        )
        if "layout" in op.attrs:  # A microkernel has one width.
            shape = (*shape[:-1], most(shape[-1]))
        starts = [*(Index.of(span.name) - span.start for span in spans), *[ZERO] * len(value.shape)]
        window = Window.block(shape, starts, value.shape)

        if depth == _AT_LOAD:
            allocs, stores, staged = self.packed_allocs, self.setup, self.packed
        elif depth < len(self.frames):
            allocs = stores = self.frames[depth].ops
            staged = self.frames[depth].staged
        else:
            allocs, stores, staged = builder.ops, builder.ops, {}
        key = (
            fingerprint(ops),
            op.attrs.get("layout"),
            tuple((n, builder.ranges.get(n)) for n in sorted(needed)),
        )
        if key not in staged:
            outer = {n: r for n, r in builder.ranges.items() if n not in hoisted}
            with self._moved(allocs, outer):
                buffer = builder.emit(
                    "alloc", dtype=value.dtype, shape=shape, layout=op.attrs.get("layout")
                )

            def fill(_: Values) -> None:
                again = Restrictor(builder).part(value, Window.whole(value.shape))
                builder.store(buffer, again, window)

            with self._moved(stores, outer):
                builder.loop(spans, (), fill, parallel=True)
            staged[key], self.depths[buffer] = buffer, depth
        return builder.load(staged[key], window)


def stage_copies(function: Function) -> Function:
    stage = _Stage(function)
    staged = stage.run()
    if not stage.setup:
        return staged
    setup = Op("setup", (), {}, (), stage.setup[0].location, (Block((), tuple(stage.setup), ()),))
    body = Block((), (*stage.packed_allocs, setup, *staged.body.ops), ())
    return replace(function, body=body)
