"""Computes a tile's expression one vector at a time, and reports the checks that failed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from augend.backends.cpu.codegen import vectors
from augend.backends.cpu.codegen.arithmetic import compute
from augend.backends.cpu.codegen.code import Code, Reg
from augend.backends.cpu.codegen.floats import to_memory, to_register
from augend.backends.cpu.codegen.frame import Frame
from augend.backends.cpu.codegen.pairs import PairedSum, paired_sum
from augend.backends.cpu.codegen.prefetch import prefetch
from augend.backends.cpu.codegen.quantizing import round_trip, rounding_of
from augend.backends.cpu.codegen.rescale import Rescale
from augend.backends.cpu.codegen.vectors import element, splat, stored_item, vector
from augend.errors import KernelError
from augend.ir import ZERO, Index, Op, Shape, Value
from augend.ir.expressions import tree
from augend.ir.sizes import is_dynamic, larger, least, most, smaller
from augend.numerics.dtypes import DType, boolean, f32, i32


@dataclass(frozen=True, slots=True)
class Patch:
    """The part of a tile that one vector holds: `count` elements along `axis`, starting at `at`.

    The vector has room for `lanes`. For packing, each element may be a `group` of consecutive
    rows, of which the first `rows` exist. Both `count` and `rows` may be sizes, and such a
    `count` may be below 0.
    """

    at: tuple[Index, ...]
    axis: int
    count: int
    lanes: int
    group: int = 1
    rows: int = 1

    @property
    def is_full(self) -> bool:
        return (self.count, self.rows) == (self.lanes, self.group)

    def active(self, code: Code) -> Reg:
        """The mask of the lanes that hold elements."""
        numbers = [divmod(n, self.group) for n in range(self.lanes * self.group)]
        if not is_dynamic(self.count, self.rows):
            return vectors.mask(lane < self.count and row < self.rows for lane, row in numbers)
        lanes, rows = zip(*numbers, strict=True)
        masks = vectors.below(code, lanes, self.count), vectors.below(code, rows, self.rows)
        return code.binary("and", *masks)


def byte_strides(op: Op, rank: int) -> tuple[Index, Shape]:
    """Where a load or store starts, and its strides as broadcast to `rank` axes."""
    buffer = op.operands[0]
    if buffer.type.layout is not None:
        problem = "a packed buffer is read only by mma, as its second operand"
        raise KernelError(op.location.explain(problem))
    offset, strides = op.window.strided()
    size = buffer.dtype.itemsize
    return offset * size, tuple(step * size for step in ((0,) * rank + strides)[len(strides) :])


def walked_loads(value: Value) -> list[Op]:
    """The loads that are indexed as the tile is: all of them but a `gather`'s table."""
    loads, pending = [], [value]
    while pending:
        ops = tree(pending.pop(), stop=lambda op: op.name == "gather")
        loads += [op for op in ops if op.name == "load"]
        pending += [op.operands[1] for op in ops if op.name == "gather"]
    return list(dict.fromkeys(loads))


def _spread(code: Code, size: int, like: Reg) -> Reg:
    lanes, item = vectors.parts(like)
    return (
        vectors.spread_size(code, size, item, lanes) if is_dynamic(size) else splat(size, like.type)
    )


class Tiles:
    """Evaluates the expression under one store."""

    def __init__(self, code: Code, frame: Frame, rank: int) -> None:
        self.code, self.frame, self.rank = code, frame, rank
        self.masked = frame.target.processor.masked_access
        self.word_lanes = frame.target.processor.vector_bytes // 4
        self.sums: Callable[[Patch], Reg] | None = None
        """Gives the part of the drained accumulator that a patch covers."""
        self.given: dict[Op, Reg] = {}
        """Values that stand in for loads in the current patch, such as transposed ones."""
        self._faults: dict[Op, list[Reg]] = {}
        self._strides: dict[Op, tuple[Index, Shape]] = {}
        self._rescales: dict[Op, Rescale] = {}
        self._paired_sums: dict[Op, PairedSum | None] = {}
        self._varying_axes: dict[Value, frozenset[int]] = {}

    def strides(self, op: Op) -> tuple[Index, Shape]:
        if op not in self._strides:
            self._strides[op] = byte_strides(op, self.rank)
        return self._strides[op]

    def keep_axes(self, accesses: Sequence[Op], axes: Sequence[int]) -> None:
        """From now on patches name only these axes, in this order."""
        for op in accesses:
            offset, strides = self.strides(op)
            self._strides[op] = offset, tuple(strides[axis] for axis in axes)
        self.rank = len(axes)

    def axes_of(self, value: Value) -> frozenset[int]:
        """The axes along which a tile's elements differ."""
        if value not in self._varying_axes:
            op = value.op
            assert op is not None
            if op.name == "load":
                axes = frozenset(axis for axis, step in enumerate(self.strides(op)[1]) if step)
            elif op.name == "drain":
                axes = frozenset(range(self.rank))
            else:
                operands = op.operands[1:] if op.name == "gather" else op.operands
                axes = frozenset[int]().union(*map(self.axes_of, operands))
            self._varying_axes[value] = axes
        return self._varying_axes[value]

    def evaluate(self, value: Value, patch: Patch) -> Reg:
        axes = self.axes_of(value)
        at = tuple([index if axis in axes else ZERO for axis, index in enumerate(patch.at)])
        count = patch.count if patch.axis in axes else patch.lanes
        fields = at, patch.axis, count, patch.lanes, patch.group, patch.rows
        result: Reg = self.code.once(
            (self, value, fields), lambda: self._compute(value, Patch(*fields))
        )
        return result

    def prepare(self, value: Value, patch: Patch, *axes: int) -> None:
        """Hoists what is invariant along `axes`. Call it before emitting the loops over them."""

        def is_invariant(op: Op) -> bool:
            return self.axes_of(op.result).isdisjoint(axes)

        def is_leaf(op: Op) -> bool:
            return (
                op.name in ("drain", "gather") or is_invariant(op) or bool(self._paired(op, patch))
            )

        for op in tree(value, stop=is_leaf):
            if is_invariant(op):
                self.evaluate(op.result, patch)
            elif paired := self._paired(op, patch):
                for factors in (paired.lefts, paired.rights):
                    if all(self.axes_of(x).isdisjoint(axes) for x in factors):
                        self._interleaved(paired, factors, patch)
                for term in paired.others:
                    self.prepare(term, patch, *axes)

    def _paired(self, op: Op, patch: Patch) -> PairedSum | None:
        if op not in self._paired_sums:
            self._paired_sums[op] = paired_sum(op, self.frame.target)
        paired = self._paired_sums[op]
        return paired if paired and (patch.lanes, patch.group) == (paired.lanes, 1) else None

    def _interleaved(
        self, paired: PairedSum, factors: tuple[Value, ...], patch: Patch
    ) -> list[list[Reg]]:
        axes = frozenset[int]().union(*map(self.axes_of, factors))
        patch = replace(patch, at=tuple(i if n in axes else ZERO for n, i in enumerate(patch.at)))
        pairs: list[list[Reg]] = self.code.once(
            (self, factors, patch),
            lambda: paired.interleaved(self.code, factors, lambda x: self.evaluate(x, patch)),
        )
        return pairs

    def _compute(self, value: Value, patch: Patch) -> Reg:
        op, code, lanes = value.op, self.code, patch.lanes * patch.group
        assert op is not None
        match op.name:
            case "const":
                return splat(op.number, vector(element(value.dtype), lanes))
            case "index":
                return vectors.spread_size(code, op.index, element(value.dtype), lanes)
            case "load" | "gather":
                read = self.load if op.name == "load" else self._gather
                loaded = self.given.get(op) or read(op, patch)
                if value.dtype is boolean:
                    return vectors.compare(code, "icmp ne", loaded, splat(0, loaded.type))
                return to_register(code, loaded, value.dtype)
            case "drain":
                assert self.sums is not None
                return self.sums(patch)
        if rounding := rounding_of(value):
            return rounding.codes(code, self.evaluate(rounding.source, patch))
        if trip := round_trip(op):
            return trip[0].less(code, self.evaluate(trip[0].source, patch), trip[1])
        if paired := self._paired(op, patch):
            sides = (self._interleaved(paired, x, patch) for x in (paired.lefts, paired.rights))
            total = paired.total(code, *sides)
            for term in paired.others:
                total = code.binary("add", total, self.evaluate(term, patch))
            return total
        operands = [self.evaluate(operand, patch) for operand in op.operands]
        if op.name == "rescale":
            if op not in self._rescales:
                self._rescales[op] = Rescale(code, op, self.frame.layout.constants)
            return self._rescales[op].emit(*operands)
        result, fault = compute(code, op, operands)
        if fault is not None and op.attrs.get("check"):
            if not patch.is_full:
                fault = vectors.zero_unless(code, patch.active(code), fault)
            self._faults.setdefault(op, []).append(fault)
        return result

    def address(self, op: Op, patch: Patch, extra: int = 0) -> Reg:
        offset, strides = self.strides(op)
        for index, stride in zip(patch.at, strides, strict=True):
            offset += index * stride
        return self.code.offset(self.frame.pointer(op.operands[0]), offset + extra)

    def prefetch(self, op: Op, patch: Patch, ahead: int) -> None:
        """Prefetches the cache line `ahead` bytes after a patch."""
        prefetch(self.code, self.address(op, patch, ahead), is_write=op.name == "store")

    def _gather(self, op: Op, patch: Patch) -> Reg:
        code, (table, indices) = self.code, op.operands
        assert table.op is not None
        # Indices are clamped, as the code runs on after a failed check, and idle lanes hold junk.
        lanes, size = patch.lanes * patch.group, table.shape[0]
        places = self.evaluate(indices, patch)
        places = vectors.intrinsic(code, "smax", places, splat(0, places.type))
        last = _spread(code, smaller(larger(size - 1, 0), i32.max), places)
        places = vectors.intrinsic(code, "smin", places, last)
        item, (offset, (stride,)) = stored_item(table.dtype), byte_strides(table.op, 1)
        first = code.offset(self.frame.pointer(table.op.operands[0]), offset)
        if least(size) < 1:  # An empty table has nothing to read, so the frame stands in for it.
            is_empty = code.let("i1", f"icmp eq {code.index(Index.of(size))}, 0")
            first = code.select(is_empty, Reg("ptr", "%frame"), first)

        def pointer(lane: int) -> Reg:
            place = code.let("i32", f"extractelement {places}, i32 {lane}")
            move = code.binary("mul", code.convert("zext", place, "i64"), code.index(pitch))
            return code.let("ptr", f"getelementptr i8, {first}, {move}")

        def scattered() -> list[Reg]:
            used = range((most(patch.count) - 1) * patch.group + most(patch.rows))
            return [vectors.gather(code, item, map(pointer, used), lanes)]

        def dense() -> list[Reg]:
            return [vectors.load(code, pointer(0), item, lanes, lanes, masked=False)]

        pitch, is_packed = Index.of(stride), patch.group > 1
        if is_packed or stride != table.dtype.itemsize or not self._may_be_a_run(indices, patch):
            return scattered()[0]
        return code.choose(vectors.counts_up(code, places), dense, scattered)[0]

    def _may_be_a_run(self, indices: Value, patch: Patch) -> bool:
        """Whether the indices are a start plus offsets along the patch, as a row's are."""
        while (op := indices.made_by("cast", "require")) is not None:
            indices = op.operands[0]
        terms = op.operands if (op := indices.made_by("map")) and op.attrs["fn"] == "add" else ()
        is_long = most(patch.count) == patch.lanes > 1
        return is_long and sum(patch.axis in self.axes_of(term) for term in terms) == 1

    def load(self, op: Op, patch: Patch) -> Reg:
        """The elements as they are in memory."""
        code, dtype, strides = self.code, op.result.dtype, self.strides(op)[1]
        item, along = stored_item(dtype), strides[patch.axis]
        count, lanes = patch.count, patch.lanes

        def row(item: str, size: int, extra: int) -> Reg:
            def dense(at: int) -> Reg:
                address = self.address(op, patch, at)
                return vectors.load(code, address, item, count, lanes, self.masked)

            if along == 0:
                scalar = code.let(item, f"load {item}, {self.address(op, patch, extra)}, align 1")
                return vectors.broadcast(code, scalar, lanes)
            if is_dynamic(count):
                return self._load_some(self.address(op, patch, extra), along, item, size, patch)
            if along == size:
                return dense(extra)
            if along == 2 * size and count > 1:
                # The two halves overlap, so that nothing after the last element is read.
                a, b = dense(extra), dense(extra + (count - 1) * size)
                picks = [n if n < count else n + 1 - count + lanes for n in range(0, 2 * count, 2)]
                return vectors.shuffle(code, a, b, [*picks, *[lanes - 1] * (lanes - count)])
            places = (self.address(op, patch, extra + lane * along) for lane in range(count))
            return vectors.gather(code, item, places, lanes)

        if patch.group == 1:
            return row(item, dtype.itemsize, 0)
        across, size = strides[patch.axis - 1], patch.group * dtype.itemsize
        if across == dtype.itemsize and patch.rows == patch.group and size <= 8:
            # Each lane's group is already together in memory.
            groups = row(f"i{8 * size}", size, 0)
            return code.convert("bitcast", groups, vector(item, lanes * patch.group))
        # A row that turns out not to exist repeats the last one.
        starts = (smaller(r, patch.rows - 1) * across for r in range(most(patch.rows)))
        rows = [row(item, dtype.itemsize, start) for start in starts]
        rows += [splat(0, rows[0].type)] * (patch.group - len(rows))
        return vectors.interleaved(code, rows, dtype.itemsize)

    def can_mask(self, size: int) -> bool:
        """Processors with 32-byte vectors have masked moves for words, though slow ones."""
        return self.masked or (size >= 4 and self.frame.target.processor.vector_bytes >= 32)

    def _is_whole(self, patch: Patch) -> Reg | None:
        """Whether a patch turns out to be full, where that is worth testing."""
        if self.masked or most(patch.count) < patch.lanes:
            return None
        count = self.code.index(Index.of(patch.count))
        return self.code.let("i1", f"icmp eq {count}, {patch.lanes}")

    def _load_some(self, first: Reg, stride: int, item: str, size: int, patch: Patch) -> Reg:
        """Loads a patch whose count is known only at run time."""
        code, count, lanes = self.code, patch.count, patch.lanes

        def some() -> list[Reg]:
            if stride == size and self.can_mask(size):
                return [vectors.load(code, first, item, count, lanes, masked=True)]
            return [vectors.load_by_lane(code, first, stride, vector(item, lanes), count)]

        if stride != size or self.can_mask(size) or not (is_whole := self._is_whole(patch)):
            return some()[0]
        return code.choose(
            is_whole, lambda: [vectors.load(code, first, item, lanes, lanes, False)], some
        )[0]

    def _store_some(self, first: Reg, stride: int, value: Reg, size: int, patch: Patch) -> None:
        code = self.code

        def some() -> None:
            if stride == size and self.can_mask(size):
                vectors.store(code, first, value, patch.count, masked=True)
            else:
                vectors.store_by_lane(code, first, stride, value, patch.count)

        if stride == size and (is_whole := self._is_whole(patch)):
            code.branch(
                is_whole, lambda: vectors.store(code, first, value, patch.lanes, False), some
            )
        else:
            some()

    def packs(self, dtype: DType) -> bool:
        """Whether words are best narrowed to this type several vectors at once. Processors with
        masks have an instruction that narrows one."""
        return dtype.is_integer and dtype.bits <= 16 and not self.masked

    def to_store(self, op: Op, patch: Patch) -> Reg:
        """The elements as they will be in memory."""
        code, dtype = self.code, op.operands[0].dtype
        rounding = rounding_of(op.operands[1]) if self.packs(dtype) else None
        if rounding and rounding.source.dtype is f32 and patch.lanes > self.word_lanes:
            return rounding.packed(code, self.evaluate(rounding.source, patch))
        value = to_memory(code, self.evaluate(op.operands[1], patch), dtype)
        return vectors.resize_items(code, value, 8, signed=False) if dtype is boolean else value

    def store(self, op: Op, patch: Patch) -> None:
        code, dtype, value = self.code, op.operands[0].dtype, self.to_store(op, patch)
        along = self.strides(op)[1][patch.axis]
        if is_dynamic(patch.count):
            self._store_some(self.address(op, patch), along, value, dtype.itemsize, patch)
            return
        if along == dtype.itemsize or patch.count == 1:
            vectors.store(code, self.address(op, patch), value, patch.count, self.masked)
            return
        for lane in range(patch.count):
            scalar = code.let(stored_item(dtype), f"extractelement {value}, i32 {lane}")
            code.do(f"store {scalar}, {self.address(op, patch, lane * along)}, align 1")

    def report_faults(self) -> None:
        """Tests the faults found since the last call. Call it before entering or leaving a loop."""
        code, faults, self._faults = self.code, self._faults, {}
        for op, found in faults.items():
            for type in dict.fromkeys(fault.type for fault in found):
                first, *rest = (fault for fault in found if fault.type == type)
                for fault in rest:
                    first = code.binary("or", first, fault)
                lanes, item = vectors.parts(first)
                if item != "i1":
                    first = vectors.compare(code, "icmp slt", first, splat(0, type))
                bits = code.convert("bitcast", first, f"i{lanes}")
                self.frame.fail_if(code.let("i1", f"icmp ne {bits}, 0"), op)
