"""Applies range analysis: marks the ops that need a run-time check, and picks each sum's type."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

from augend.analysis.chains import families
from augend.analysis.outliers import WINDOW, summing_instruction
from augend.analysis.ranges import Facts, Hull, Total, find_ranges, join
from augend.analysis.split_ranges import Split, graph_splits, kernel_ranges, split_refusal
from augend.check.refusals import advice_on_overflow, is_in_a_model, said_once
from augend.errors import AccumulatorOverflowError, UnsupportedError
from augend.ir import Attrs, Builder, Function, Index, Op, Span, Value, Values, Window
from augend.ir.attributes import without
from augend.ir.expressions import sources
from augend.ir.ops import may_fail, terms_of
from augend.ir.rewrite import Rewriter, replace_ops
from augend.ir.sizes import is_dynamic, most
from augend.numerics.dtypes import DType, i16, i32, i64, u8
from augend.passes.split import dynamic_blocks
from augend.passes.stacks import unstack_products
from augend.targets.record import Target

EXACT_IN_F32 = 1 << 24
_SHORTEST_CHUNK = 64
"""With fewer provable terms than this, 64-bit products are quicker than 32-bit chunks."""
_ROWS_WORTH_A_LIST = 3
"""Fewer wait for their weights to arrive, and a list of outliers would add to them."""


class Proof(NamedTuple):
    accumulators: list[Total]
    """One for each accumulator in the source, however many parts its loops were split into."""
    checks: list[Op]
    multiplies: int
    sums: dict[str, Hull]
    """The range of each integer reduction, by name."""
    splits: dict[str, Split]
    """The integer sums that are made in pieces, by the name of each piece."""


def is_proved(total: Total) -> bool:
    return total.hull is None or total.acc.result.dtype.holds(*total.hull)


def is_split(op: Op) -> bool:
    """Whether `op` drains a sum of one product, whose terms the cores of an NPU are to share."""
    mma = op.operands[0].made_by("mma") if op.name == "drain" else None
    return bool(mma and "pieces" in mma.attrs and mma.operands[0].made_by("acc"))


def _merged(a: Total, b: Total) -> Total:
    return Total(a.acc, max(a.terms, b.terms), join(a.hull, b.hull), join(a.products, b.products))


def enforce_limits(function: Function) -> Function:
    """Spells out the clamps in a user's text. Only a library kernel's are known to do nothing."""

    def clamped(old: Rewriter, op: Op) -> Values:
        builder, value = old.builder, old.new[op.operands[0]]
        low, high = (builder.const(end, i32) for end in op.attrs["limits"] or ())
        value = builder.emit("map", builder.emit("map", value, low, fn="max"), high, fn="min")
        return [builder.cast(value, **without(op.attrs, "limits"))]

    return replace_ops(function, lambda op: "limits" in op.attrs, clamped, keep_accumulators=True)


def prove(
    function: Function, overflow: str, target: Target, source: Function | None = None
) -> tuple[Function, Proof]:
    """A sum that cannot be proved is checked if `overflow` says so and the target can.

    `source` is the user's program before lowering. Split sums are sought there, since those that
    library kernels introduce are not the user's.
    """
    can_check = target.checks_sums and function.level == "tile"
    weighs, is_kernel = not target.multiplies_integers, source and source.level != "graph"
    facts, splits = (
        kernel_ranges(function, weighs) if is_kernel else (find_ranges(function, weighs), {})
    )
    named: dict[str, Total] = {}
    for (acc, drain), total in facts.totals.items():
        if not drain.attrs.get("wrap"):
            name = acc.attrs.get("name", "acc")
            named[name] = _merged(named.get(name, total), total)
    # The refusal and the chunking of a long sum both need products of single matrices.
    large = {name for name, total in named.items() if total.hull and not i32.holds(*total.hull)}
    kept = _exact_in_f32(function, facts, large)
    large |= {acc.attrs.get("name", "acc") for acc in _beyond_f32(facts)}
    if (unstacked := unstack_products(function, large, kept)) is not function:
        return prove(unstacked, overflow, target, source)
    _refuse_splits(splits, overflow, target, can_check)
    for total in named.values():
        if total.hull and total.products and not is_proved(total):
            if overflow == "prove" or not can_check:
                from augend.check.overflow import refusal
                from augend.interp import interpret

                raise refusal(function, total, interpret, can_check)
            if not i64.holds(*total.products):
                problem = "this sum can need more than 64 bits; narrow its operands with ag.cast"
                raise UnsupportedError(total.acc.location.explain(problem))
    _check_exact_in_floats(function, facts, target)
    sums: dict[str, Hull] = {}
    closed: dict[str, Hull] = {}
    for op, hull in facts.sums.items():
        if not op.result.dtype.holds(*hull):
            problem = f"this sum can leave {op.result.dtype}; narrow its terms with ag.cast"
            raise UnsupportedError(op.location.explain(problem))
        sums[op.attrs["name"]] = join(sums.get(op.attrs["name"]), hull) or hull
    for cast in (op for op in function.body.walk() if op.name == "cast" and "name" in op.attrs):
        name, hull = cast.attrs["name"], facts.wide.get(cast.operands[0], (0, 0))
        closed[name] = join(closed.get(name), hull) or hull
        if cast in facts.unproved and (overflow == "prove" or not can_check):
            raise _unproved_sum(cast, hull, can_check)
    sums |= closed
    if source and not is_kernel:
        pieces = {name: total.hull for name, total in named.items() if total.hull} | sums
        splits = graph_splits(source, facts, pieces) if pieces else {}
        _refuse_splits(splits, overflow, target, can_check)
    proof = Proof(list(named.values()), list(facts.unproved), facts.multiplies, sums, splits)
    return _Apply(function, facts, target).run(), proof


def _refuse_splits(
    splits: dict[str, Split], overflow: str, target: Target, can_check: bool
) -> None:
    """Raises for a sum of partial sums that is unproved, unless it can be checked at run time.

    An NPU can check a plain addition, but neither an atomic one nor its accumulators.
    """
    checkable = {"store": target.checks_sums, "drain": can_check}
    for name, split in splits.items():
        for op in split.unproved:
            if op.name == "drain" and op not in split.whole.totals:
                continue  # The piece overflows by itself, which has its own refusal.
            if overflow == "prove" or not checkable.get(op.name, True):
                raise split_refusal(name, split, op, checkable.get(op.name, True))


def _unproved_sum(cast: Op, hull: Hull, can_check: bool) -> AccumulatorOverflowError:
    instead = 'or compile with overflow="check"' if can_check else "or sum fewer terms"
    advice = f"Make the weights and the bias constants, {instead}"
    message = (
        f"accumulator {cast.attrs['name']} cannot be proved to fit {cast.result.dtype}: it can be "
        f"anything from {hull[0]} to {hull[1]}. "
        f"{advice_on_overflow(can_check) if is_in_a_model(cast.location) else advice}"
    )
    return AccumulatorOverflowError(cast.location.explain(message), range=hull)


def _beyond_f32(facts: Facts) -> dict[Op, Total]:
    """The integer sums, by their `acc`, that a matrix unit of floats might round.

    f32 holds every partial sum, in any order, if it holds the sum of the terms' magnitudes.
    """
    totals = facts.totals.values()
    return {t.acc: t for t in totals if round(facts.weights.get(t.acc, 0) * t.terms) > EXACT_IN_F32}


def _exact_in_f32(function: Function, facts: Facts, beyond_i32: set[str]) -> set[Op]:
    """Of the products of those sums, the ones that can each be a chunk, even if they are stacks."""
    sums = [acc for acc in _beyond_f32(facts) if acc.attrs.get("name", "acc") not in beyond_i32]
    chains = families(function) if sums and function.level == "tile" else {}
    return {
        op
        for acc in sums
        for value in chains.get(acc.result, ())
        if (op := value.made_by("mma")) and facts.weights[acc] * most(terms_of(op)) <= EXACT_IN_F32
    }


def _check_exact_in_floats(function: Function, facts: Facts, target: Target) -> None:
    """Refuses those that cannot be made in chunks of a useful length either."""
    problems, totals = [], _beyond_f32(facts)
    chains = families(function) if totals and function.level == "tile" else {}
    for acc, total in totals.items():
        steps = (value.op for value in chains.get(acc.result, ()) if value.op in facts.operands)
        largest = max((_largest_term(facts.operands[op]) for op in steps if op), default=i64.max)
        if largest * _SHORTEST_CHUNK <= EXACT_IN_F32:
            continue
        weight = facts.weights[acc]
        problem = (
            f"{target.name} has no integer product, and f32 is exact only while the terms' "
            f"magnitudes sum to {EXACT_IN_F32}"
        )
        if is_in_a_model(acc.location):
            problem += "; use the model's int8 or f32 form, or another target"
        else:
            most = int(EXACT_IN_F32 / weight)
            shorter = f"keep K to {most}, " * bool(most)
            problem += (
                f". Those of accumulator {acc.attrs.get('name', 'acc')} can reach "
                f"{round(weight * total.terms)}; {shorter}use narrower operands or smaller "
                "constant weights, or cast to floats"
            )
        problems.append((acc.location, problem))
    if problems:
        raise said_once(problems)


def _narrow_buffers(function: Function, facts: Facts) -> set[Value]:
    """The kernels' own buffers of i64 whose elements all fit i32."""
    if function.level != "tile":
        return set()
    found = {b for b, hull in facts.held.items() if b.dtype is i64 and hull and i32.holds(*hull)}
    for op in function.body.walk() if found else ():
        if op.name in ("gather", "lookup"):
            found -= sources(op.operands[0])  # A table has to stay a plain load.
        elif op.name == "store" and op.attrs.keys() != {"window"}:
            found.discard(op.operands[0])
    return found


def _may_saturate(a: Hull, b: Hull) -> bool:
    """Whether two products can leave i16, once `a` has been shifted to be unsigned."""
    return 2 * (a[1] - min(a[0], 0)) * max(map(abs, b)) > i16.max


def _summed_in_16_bits(facts: Facts, target: Target) -> dict[Op, str]:
    """The instruction of each product of constant bytes that has few rows, or few outliers.

    The products of one constant agree, so that they can share its packed copy.
    """
    by_weights: dict[frozenset[Value], list[Op]] = {}
    for op in facts.samples:
        (_, a, b, *_), (low, high) = op.operands, facts.operands[op][1]
        are_bytes = a.dtype.bits == 8 and high - low <= u8.max
        if are_bytes and not is_dynamic(a.shape[-1]) and a.shape[-1] >= WINDOW:
            by_weights.setdefault(frozenset(sources(b)), []).append(op)
    names: dict[Op, str] = {}
    for ops in by_weights.values():
        rows = max(most(op.result.shape[0]) for op in ops)
        depth = max(op.operands[1].shape[-1] for op in ops)
        samples = [sample for op in ops for sample in facts.samples[op]]
        if rows >= _ROWS_WORTH_A_LIST:
            unit = summing_instruction(target, samples, depth, rows)
        elif any(_may_saturate(*facts.operands[op][:2]) for op in ops):
            unit = next((unit for unit in target.instructions if unit.splits_bytes), None)
        else:
            unit = None  # The plain instruction is exact, and quicker.
        if unit:
            names |= dict.fromkeys(ops, unit.name)
    return names


class _Apply(Rewriter):
    """Marks unproved ops as checked, drops proved checks, and picks each sum's real type.

    A sum within i32 gets an i32 accumulator. Any other may become an i64 tile, to which each `mma`
    adds chunks that are short enough to be proved in i32. One that a matrix unit of floats would
    round becomes a tile too, with chunks that f32 holds.
    """

    def __init__(self, function: Function, facts: Facts, target: Target) -> None:
        super().__init__(function)
        # An instruction that adds narrow products into 64 bits needs no chunks.
        self.sums_in_i64 = any(
            unit.acc is i64 and unit.a is not i64 for unit in target.instructions
        )
        self.facts = facts
        self.hulls: dict[Value, Hull | None] = {}
        chains = families(function) if function.level == "tile" else {}
        self.step = max([_SHORTEST_CHUNK, *(memory.partitions for memory in target.memories)])
        """A chunk has a multiple of so many terms, so that it starts in the first partition."""
        self.limit = i32.max if target.multiplies_integers else EXACT_IN_F32
        # A sum that the cores will share is cut into chunks once it has been cut into pieces.
        shared = {acc for acc, drain in facts.totals if is_split(drain)}
        self.weights = {
            value: facts.weights[acc]
            for acc in _beyond_f32(facts)
            if acc not in shared
            for value in chains[acc.result]
        }
        """For the sums that f32 might round, a bound on the mean term of each product."""
        self.instructions = _summed_in_16_bits(facts, target) if function.level == "tile" else {}
        self.narrowed = _narrow_buffers(function, facts)
        self.reaches: dict[Op, int] = {}
        for (acc, drain), total in facts.totals.items():
            self.reaches[acc] = max(self.reaches.get(acc, 0), total.reach)
            for value in () if drain.attrs.get("wrap") else chains.get(acc.result, ()):
                self.hulls[value] = join(self.hulls.get(value), total.hull)

    def rewrite(self, op: Op) -> Values:
        builder = self.builder
        if op.name in ("acc", "mma", "fold", "drain"):
            total = op.result if op.name == "acc" else op.operands[0]
            hull = self.hulls.get(total)
            if total in self.weights:
                return [self._wide(op, hull or (i32.min, i32.max))]
            if hull is None or i32.holds(*hull):
                return [self._narrow(op, hull)]
            return [self._narrow(op, None) if self.sums_in_i64 else self._wide(op, hull)]
        if "limits" in op.attrs:  # They have served, and would keep equal layers apart.
            return self.copy(op, limits=None)
        if op.name == "alloc" and op.result in self.narrowed:
            return self.copy(op, dtype=i32)
        if op.name == "load" and op.operands[0] in self.narrowed:
            return [builder.cast(self.copy(op)[0], i64)]
        if op.name == "store" and op.operands[0] in self.narrowed:
            builder.store(self.new[op.operands[0]], self._in_i32(op.operands[1]), op.window)
            return ()
        if op.name == "reduce" and self._reduces_in_i32(op):
            narrow = builder.emit("reduce", self._in_i32(op.operands[0]), **op.attrs)
            return [builder.cast(narrow, op.result.dtype)]
        # Accesses rest on a symbol's limits, so its check does not depend on any analysis.
        if op in self.facts.unproved or ("binds" in op.attrs and may_fail(op)):
            return self.copy(op, check=True)
        if self._needs_only_i32(op):
            operands = [self._in_i32(v) if v.dtype is i64 else self.new[v] for v in op.operands]
            if op.name == "cast":
                saturate = op.attrs.get("saturate")
                return [builder.cast(operands[0], op.result.dtype, saturate=saturate)]
            narrow = builder.emit(op.name, *operands, **without(op.attrs, "check"))
            return [builder.cast(narrow, op.result.dtype)]
        if not op.blocks and (may_fail(op) or "check" in op.attrs):
            if op.name == "require":
                return self.mapped(op.operands)
            attrs = without(op.attrs, "check")
            return builder.append(op.name, *self.mapped(op.operands), **attrs).results
        return self.copy(op)

    def _reduces_in_i32(self, op: Op) -> bool:
        if op in self.facts.sums:
            return i32.holds(*self.facts.sums[op])
        # The range of an extreme includes its start, if there may be no terms.
        hulls = (self.facts.wide.get(value) for value in (op.operands[0], op.result))
        return op.result.dtype is i64 and all(hull and i32.holds(*hull) for hull in hulls)

    def _needs_only_i32(self, op: Op) -> bool:
        """Whether a proved step on i64 gives the same in i32, which every target is quicker at."""
        if op.name not in ("map", "cast") or self.builder.level != "tile":
            return False
        hulls = [self.facts.wide.get(v) for v in (*op.operands, op.result) if v.dtype is i64]
        if op.operands[-1].dtype is not i64 or not all(h and i32.holds(*h) for h in hulls):
            return False
        is_shift = op.attrs.get("fn") in ("shl", "shr")
        return not is_shift or self.facts.wide[op.operands[1]][1] < i32.bits

    def _in_i32(self, terms: Value) -> Value:
        """A value that is known to fit i32, as i32. A widening cast before it is bypassed."""

        def narrowed(value: Value) -> Value:
            builder, op = self.builder, value.op
            if op is not None and op.name == "view":
                return builder.view(narrowed(op.operands[0]), op.window)
            is_widened = op is not None and op.name == "cast" and not may_fail(op)
            if op and is_widened and not op.attrs.get("saturate"):
                value = op.operands[0]
            return builder.cast(value, i32, wrap=not i32.holds(value.dtype.min, value.dtype.max))

        return narrowed(self.new[terms])

    def _ranges(self, op: Op) -> tuple[int, ...] | None:
        """The ranges of an `mma`'s operands, from which its instruction is chosen later."""
        needs_ranges = op.name == "mma" and self.builder.level == "tile"
        hulls = self.facts.operands.get(op) if needs_ranges else None
        return tuple(limit for hull in hulls for limit in hull) if hulls else None

    def _narrow(self, op: Op, hull: Hull | None) -> Value:
        """Copies an op of a sum that stays in an accumulator: of i32 if there is a `hull`."""
        builder = self.builder
        if op.name == "acc":
            dtype = op.result.dtype if hull is None else i32
            init = builder.cast(self.new[op.operands[0]], dtype, wrap=True)
            reach = self.reaches.get(op) if builder.level == "tile" else None
            attrs = op.attrs | {"dtype": dtype, "reach": reach or None}
            return builder.emit("acc", init, **attrs)
        is_named = op in self.instructions and self.new[op.operands[0]].dtype is i32
        named: Attrs = {"instruction": self.instructions[op]} if is_named else {}
        result = self.copy(op, **(named | {"ranges": self._ranges(op)}))[0]
        return builder.cast(result, op.result.dtype) if op.name == "drain" else result

    def _wide(self, op: Op, hull: Hull) -> Value:
        """Rewrites an op of a sum that is too long for an accumulator, and is kept as a tile."""
        builder, (total, *operands) = self.builder, self.mapped(op.operands)
        held = i32 if i32.holds(*hull) else i64
        if op.name == "acc":
            return builder.spread(builder.cast(total, held, wrap=held is i32), op.result.shape)
        if op.name == "drain":
            dtype, fits = op.result.dtype, op.result.dtype.holds(*hull)
            return builder.cast(total, dtype, check=not fits, what="a sum of products")
        hulls = self.facts.operands.get(op)
        if hulls is None:
            return total  # No path reaches it.
        terms, chunk, dtype = terms_of(op), self.limit // _largest_term(hulls), i32
        depth = most(terms)
        if self.weights.get(op.operands[0], inf) * depth <= self.limit:
            chunk = depth
        if chunk < min(depth, _SHORTEST_CHUNK):
            chunk, dtype = depth, i64
        step = self.step if chunk >= self.step else _SHORTEST_CHUNK
        chunk = max(1, chunk - chunk % step or chunk) if chunk < depth else max(depth, 1)

        def add(running: Value, start: Index, count: int) -> Value:
            part = _chunk(builder, op, operands, start, count, dtype, self._ranges(op))
            # Only the total is known to fit i32, and it does so whatever wraps on the way.
            marks: Attrs = {"wrap": held is i32, "check": not i64.holds(*hull)}
            return builder.emit("map", running, builder.cast(part, held), **(marks | {"fn": "add"}))

        name, whole = builder.index_name("chunk"), depth // chunk
        if is_dynamic(terms):
            span, start, count = dynamic_blocks(name, terms, chunk)
            return builder.loop([span], [total], lambda v: [add(v[0], start, count)])[0]
        (total,) = builder.loop(
            [Span.of(name, 0, whole)], [total], lambda v: [add(v[0], Index.of(name) * chunk, chunk)]
        )
        return add(total, Index(whole * chunk), depth % chunk) if depth % chunk else total


def _largest_distance(values: Hull, zeros: Hull) -> int:
    return max(abs(values[0] - zeros[1]), abs(values[1] - zeros[0]))


def _largest_term(hulls: tuple[Hull, ...]) -> int:
    a, b, zero_a, zero_b = hulls
    return max(1, _largest_distance(a, zero_a) * _largest_distance(b, zero_b))


def _chunk(
    builder: Builder,
    op: Op,
    operands: Values,
    start: Index,
    count: int,
    dtype: DType,
    ranges: tuple[int, ...] | None,
) -> Value:
    """The sum of `count` of an op's terms."""
    (a, b, *zeros), (rows, columns) = operands, op.result.shape
    if len(a.shape) == 2:  # A stack that is left by now is one chunk.
        a = builder.view(a, Window.block(a.shape, (0, start), (rows, count)))
        b = builder.view(b, Window.block(b.shape, (start, 0), (count, columns)))
    total = builder.emit("acc", builder.const(0, dtype), dtype=dtype, shape=op.result.shape)
    return builder.emit("drain", builder.emit("mma", total, a, b, *zeros, ranges=ranges))
