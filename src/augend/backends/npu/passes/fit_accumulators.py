"""Splits the sums that the matrix unit cannot hold from start to finish.

Such a sum becomes an ordinary tile. Each product is added to it in blocks that fit the unit, and in
chunks of K that are too short to overflow.
"""

from __future__ import annotations

from functools import partial

from augend.analysis.chains import families
from augend.backends.instructions import choose
from augend.backends.npu.block_model import fitting_block, overfull
from augend.backends.npu.passes.live_ranges import LiveRange, distinct, live_ranges_of
from augend.backends.zero_points import Wrapping
from augend.errors import CapacityError, ProtocolError
from augend.ir import Function, Index, Op, Shape, Type, Value, Values, Window
from augend.ir.attributes import without
from augend.ir.expressions import constant_of, producer, sources
from augend.ir.ops import is_elementwise
from augend.ir.rewrite import Rewriter
from augend.numerics.dtypes import DType, i64
from augend.numerics.integers import ceil_div
from augend.passes.split import emit_product, in_2d_blocks, in_blocks
from augend.targets.layout import size_in
from augend.targets.record import Instruction, Memory, Target


def largest_term(op: Op, target: Target) -> int:
    """The most that one term adds to an intermediate that must not overflow, or 0 if none."""
    instruction, a, b, _ = choose(op, target)
    if instruction.overflow == "unknown":
        # The corrections count too, in whatever order they are made.
        return (a.magnitude + a.zero) * (b.magnitude + b.zero)
    return a.magnitude * b.magnitude if instruction.overflow == "saturates" else 0


def raw_bound(live: LiveRange, target: Target) -> int:
    """The most that such an intermediate can reach over the whole sum."""
    sizes = {op: largest_term(op, target) * op.operands[1].shape[1] for op in live.products}
    return max((sum(sizes[step.op] for step in chain.products) for chain in live.chains), default=0)


def _exceeded_limit(type: Type, instruction: Instruction, target: Target) -> str:
    """Describes the limit that an accumulator exceeds all by itself."""
    for role, size in overfull(target, instruction, *type.shape).items():
        verb = "takes" if role == "accumulators" else "has operands that need"
        memory = target.memory_for(role)
        return f"{verb} {size} bytes of {memory.name}, which holds {memory.capacity}"
    most_rows, _, most_columns = target.limits(instruction)
    return f"has a side above the {most_rows} x {most_columns} that one instruction takes"


def _shrunk(type: Type, memory: Memory, least_rows: int, most_bytes: int) -> Shape:
    rows, columns = type.shape
    while size_in(memory, Type("tile", type.dtype, (rows, columns))) > most_bytes:
        if rows > least_rows:
            rows = ceil_div(rows, 2)
        elif columns > 1:
            columns = ceil_div(columns, 2)
        else:
            break
    return rows, columns


def _obstacle(live: LiveRange, live_bytes: int, target: Target) -> str | None:
    """Why the accumulator cannot stay in the matrix unit as it is."""
    memory, type = target.memory_for("accumulators"), live.acc.result.type
    instruction = choose(live.products[0], target).instruction
    size, fitting = size_in(memory, type), fitting_block(target, instruction, *type.shape)
    if fitting != type.shape:
        return f"{_exceeded_limit(type, instruction, target)}; {fitting[0]} x {fitting[1]} fits"
    if memory.capacity is not None and live_bytes > memory.capacity:
        share = size * memory.capacity // live_bytes
        rows, columns = _shrunk(type, memory, instruction.rows, share)
        return (
            f"takes {size} bytes of {memory.name}, which holds {memory.capacity}, while sums that "
            f"are open with it take {live_bytes - size}; shrink each in proportion, this one to "
            f"{rows} x {columns}"
        )
    is_unknown = instruction.overflow == "unknown"
    reach = max(op.attrs.get("reach") or 0 for op in live.ops) if is_unknown else 0
    if type.dtype.is_integer and raw_bound(live, target) + reach > type.dtype.max:
        verb = "overflow" if is_unknown else "saturate"
        return f"could {verb} before its zero points are taken out; sum fewer terms"
    return None


def _check_groups(live: LiveRange, count: int, memory: Memory) -> None:
    if memory.holds_groups and count > memory.banks:
        raise ProtocolError(
            live.acc.location.explain(
                f"with {_described(live.acc)}, {count} groups are open at once, but each of the "
                f"{memory.banks} banks of {memory.name} holds one; drain one before this begins"
            )
        )


def _to_split(lives: list[LiveRange], target: Target) -> dict[Op, str]:
    """Why each sum is split. A split sum needs the whole memory, so all live with it are too."""
    memory, reasons = target.memory_for("accumulators"), dict[Op, str]()
    groups: list[list[LiveRange]] = []
    for live in lives:
        if not groups or live.start > max(other.end for other in groups[-1]):
            groups.append([])
        groups[-1].append(live)
    for group in groups:
        found = {}
        for live in group:
            others = [other for other in group if other.start <= live.start <= other.end]
            _check_groups(live, sum(other.copies for other in others), memory)
            used = sum(other.copies * size_in(memory, other.acc.result.type) for other in others)
            found[live.acc] = _obstacle(live, used, target)
        if any(found.values()):
            shared = f"is open while another sum needs all of {memory.name}; finish one first"
            # The cause comes first, so that an error names it.
            reasons |= {acc: reason for acc, reason in found.items() if reason}
            reasons |= {acc: shared for acc, reason in found.items() if not reason}
    return reasons


def _described(acc: Op) -> str:
    rows, columns = acc.result.shape
    return f"accumulator {acc.attrs.get('name', 'acc')} ({acc.result.dtype}, {rows} x {columns})"


class _Fit(Rewriter):
    def __init__(self, function: Function, target: Target, notes: list[str]) -> None:
        super().__init__(function)
        self.target, self.lives = target, live_ranges_of(function)
        self.constants = function.constant_values().keys()
        # Workers take a sum of any size, tile by tile.
        self.split = {} if target.fabric.has_workers else _to_split(distinct(self.lives), target)
        for acc, reason in self.split.items():
            if self.lives[acc.result].has_phases and target.memory_for("accumulators").flag_bytes:
                advice = "Written phases keep it from being split, so you can also leave them out"
                raise CapacityError(acc.location.explain(f"{_described(acc)} {reason}. {advice}"))
            notes.append(f"{_described(acc)} is summed in pieces, because it {reason}")

    def changes(self, op: Op) -> bool:
        if op.name not in ("acc", "mma", "drain"):
            return False
        live = self.lives.get(op.result if op.name == "acc" else op.operands[0])
        return live is None or live.acc in self.split

    def rewrite(self, op: Op) -> Values:
        if not self.changes(op):
            return self.copy(op)
        total = self.new[op.operands[0]]
        if op.name == "mma":
            return [self._add(op, total)]
        dtype = op.result.dtype
        # Parts of a sum can be larger than the whole, so if they must not wrap they get 64 bits.
        if op.name == "acc" and (live := self.lives.get(op.result)) and dtype.is_integer:
            dtype = dtype if self._wrapping(live.products[0]).may_wrap else i64
        total = self.builder.cast(total, dtype, wrap=dtype.is_integer)
        return [self.builder.spread(total, op.result.shape)]

    def _wrapping(self, product: Op) -> Wrapping:
        return Wrapping(self.builder, choose(product, self.target).instruction)

    def _computed_once(self, operand: Value, dtype: DType) -> Value:
        """A computed operand is finished before the blocks begin, unless it has still to change."""
        op = producer(operand).op
        is_computed = op and is_elementwise(op) and not sources(operand) <= self.constants
        return self.builder.spill(operand) if is_computed and operand.dtype is dtype else operand

    def _add(self, op: Op, total: Value) -> Value:
        builder, (a, b, *zeros) = self.builder, self.mapped(op.operands[1:])
        (m, n), k, dtype = op.result.shape, a.shape[1], op.result.dtype
        instruction = choose(op, self.target).instruction
        height, width = fitting_block(self.target, instruction, m, n)
        depth = min(k, dtype.max // term if (term := largest_term(op, self.target)) else k)
        # Pieces of whole instructions and words are the quickest to fetch.
        depth = depth if depth in (k, depth % 64) else depth - depth % 64
        if (height, width) != (m, n):
            a, b = self._computed_once(a, instruction.a), self._computed_once(b, instruction.b)
        buffer = builder.emit("alloc", dtype=total.dtype, shape=(m, n))
        is_only = constant_of(total) == 0 and depth == k
        if not is_only:
            builder.store(buffer, total)

        def add(top: Index, rows: int, left: Index, columns: int, first: Index, terms: int) -> None:
            blocks = [
                Window.block((m, k), (top, first), (rows, terms)),
                Window.block((k, n), (first, left), (terms, columns)),
                Window.block((m, 1), (top, 0), (rows, 1)),
                Window.block((1, n), (0, left), (1, columns)),
            ]
            pairs = zip((a, b, *zeros), blocks, strict=False)
            parts = [builder.view(builder.spread(value, cut.base), cut) for value, cut in pairs]
            zero, attrs = builder.const(0, dtype), without(op.attrs, "phase")
            drained = builder.cast(emit_product(builder, zero, dtype, parts, **attrs), total.dtype)
            where = Window.block((m, n), (top, left), (rows, columns))
            if not is_only:
                drained = self._wrapping(op).apply("add", builder.load(buffer, where), drained)
            builder.store(buffer, drained, where)

        def block(top: Index, rows: int, left: Index, columns: int) -> None:
            in_blocks(builder, "terms", k, depth, partial(add, top, rows, left, columns))

        in_2d_blocks(builder, (m, n), (height, width), block)
        return builder.load(buffer)


def _is_empty(op: Op) -> bool:
    return op.name == "mma" and 0 in (*op.result.shape, *op.operands[1].shape)


class _DropEmpty(Rewriter):
    """Removes products of no terms, which are no instruction and so cannot start or end a sum.

    The user's phases around them may rely on them, so those are dropped and inferred afresh.
    """

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        family_of, empty = families(function), filter(_is_empty, function.body.walk())
        self.shortened = {value for op in empty for value in family_of[op.result]}

    def rewrite(self, op: Op) -> Values:
        if _is_empty(op):
            return self.mapped(op.operands[:1])
        if op.attrs.get("phase") and op.operands[0] in self.shortened:
            return self.copy(op, phase=None)
        return self.copy(op)


def fit_accumulators(function: Function, target: Target, notes: list[str]) -> Function:
    if any(map(_is_empty, function.body.walk())):
        function = _DropEmpty(function).run()
    fit = _Fit(function, target, notes)
    return fit.run() if any(map(fit.changes, function.body.walk())) else function
