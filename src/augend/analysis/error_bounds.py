"""The formats of each float sum, what chose them, and a bound on its rounding error.

Every rounding multiplies a term by a factor within one unit roundoff of 1. The bound is the product
of those factors, less 1, for the term that is rounded most often.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import expm1, log1p, prod
from typing import NamedTuple

from augend.analysis.chains import families
from augend.analysis.split_sums import Growth, SplitWalk, Whole
from augend.ir import Function, Op, Value
from augend.ir.attributes import MEANS, sum_kind
from augend.ir.block_rules import sums_blocks
from augend.ir.expressions import before_widening, joined_parts, producer, users_of
from augend.ir.meanings import scan_run
from augend.ir.ops import is_product, is_routine, terms_of
from augend.ir.partial_sums import Flow, destination
from augend.ir.sizes import most
from augend.numerics import orders
from augend.numerics.algorithms import DotAlgorithm, split_error
from augend.numerics.blocks import LARGEST_ACTIVATION
from augend.numerics.dtypes import DType, f32, i8
from augend.numerics.floats import FORMATS, contains, is_narrow
from augend.numerics.integers import ceil_div
from augend.targets.record import Instruction, Target

PROGRAM, ALGORITHM, AUTO_CAST, TARGET = "program", "algorithm", "auto_cast", "target"
PROMOTION = "mixed_precision_accumulation"
WINOGRAD = "winograd"
"""The bound is relative to the sum of |weight| times the largest |input| of its 4 x 4 tile."""
ACTIVATIONS, BLOCK_MAXIMA = "activations", "block_maxima"
"""The bound is relative to the sum of |weight| times the largest |activation| of its block."""

_WINOGRAD_ROUNDINGS = 2 + 4 + 4
"""In the transforms of the image, the filter and the sums."""
_WINOGRAD_GROWTH = 4 * 4
"""Along each axis, a transformed term is at most 2 inputs times twice the weights."""
_ROUNDINGS_A_BLOCK = 4
"""An online softmax scales its sums by a factor that may take two steps, and adds to them."""
_WEIGHT_ROUNDINGS = 4
"""A block-scaled weight has its zero point and minimum taken away, and has two scales."""
_BLOCK_ROUNDINGS = 4 + 3
"""A block's sum becomes a float, meets a correction and the activations' scale, and may be added
unfused. That scale is rounded, as is each quotient by it, and the steps are up to 127 of those."""
_NPU_ROUNDINGS = 2 + 2
"""An NPU may multiply by reciprocals in place of two divisions, and by a scale in three pieces."""


class FloatSum(NamedTuple):
    """`output` is None where the sum is not rounded again. `stays_narrow` says why an operand
    that was rounded, or is stored narrow, was not widened."""

    what: str
    terms: int
    operands: tuple[DType, ...]
    operands_by: str
    accumulator: DType
    accumulator_by: str
    output: DType | None
    error_bound: float
    stays_narrow: str = ""
    bound_kind: str | None = None
    growth: Growth = Growth()
    """Its error before the output is rounded, for when it is a piece of a longer sum."""
    whole: Whole | None = None
    flushes_below: float = 0
    """The instruction takes smaller operands for zero, which the bound does not cover."""


def _growth(errors: Iterable[tuple[float, int]]) -> float:
    """The sum of log(1 + u), from each relative error u and how often it can be made."""
    return sum(log1p(error) * count for error, count in errors)


def _bound(errors: Iterable[tuple[float, int]], growth: float = 0) -> float:
    return expm1(min(growth + _growth(errors), 700.0))


def _rounding(source: DType, to: DType | None) -> tuple[float, int]:
    if to is not None and not to.is_float:
        return 1, 1  # The nearest integer may be 0.
    return (FORMATS[to].unit, 1) if to and not contains(to, source) else (0, 0)


def _auto_cast_to(value: Value) -> DType | None:
    source = producer(value)
    if (cast := source.made_by("cast")) and cast.attrs.get("auto"):
        return source.dtype if is_narrow(source.dtype) else cast.operands[0].dtype
    earlier = joined_parts(source) or {before_widening(source)} - {source}
    return next(filter(None, map(_auto_cast_to, earlier)), None)


def _product(
    op: Op, total: DType, terms: int, output: DType | None, used: Sequence[Instruction]
) -> FloatSum:
    formats, by, count = tuple(value.dtype for value in op.operands[1:3]), PROGRAM, 1
    errors, per_term = list[tuple[float, int]](), 0.0
    if "algorithm" in op.attrs:
        formats, by = op.attrs["formats"], ALGORITHM
        count = DotAlgorithm.PRESETS[op.attrs["algorithm"]].num_primitive_operations
        errors += map(_rounding, op.attrs["given"], formats if count == 1 else (f32, f32))
        errors += [(split_error(formats[0], count), 1)] if count > 1 else []
    elif any(narrowed := list(map(_auto_cast_to, op.operands[1:3]))):
        formats = tuple(to or own for to, own in zip(narrowed, formats, strict=True))
        by = AUTO_CAST
        errors += (_rounding(f32, to) for to in narrowed)
    if op.attrs.get("winograd"):
        roundings = op.operands[1].shape[-1] + _WINOGRAD_ROUNDINGS
        errors.append((_WINOGRAD_GROWTH * _bound([(FORMATS[total].unit, roundings)]), 1))
    else:
        # No order of summation rounds a term more often than there are terms.
        # Rounding toward zero loses twice as much, and a step that takes two terms less than that.
        truncates = any(i.adder == "truncating" and contains(i.a, formats[0]) for i in used)
        per_term = log1p(FORMATS[total].unit * (1 + truncates))
        errors.append((expm1(per_term), count - 1))
    if is_narrow(total):
        per_term += log1p(FORMATS[f32].unit)
    if op.attrs.get("imprecise") or op.attrs.get("instruction"):
        errors += (
            (2.0**-unit.pair_bits, 1) for unit in used if unit.pair_bits and unit.a in formats
        )
    form = FORMATS[op.operands[1].dtype]
    flushes = any(unit.flushes and FORMATS[unit.a].bias == form.bias for unit in used)
    accumulator_by = ALGORITHM if "algorithm" in op.attrs else TARGET
    bound = _bound([*errors, _rounding(total, output)], terms * per_term)
    return FloatSum(
        product_name(op), terms, formats, by, total, accumulator_by, output, bound,
        growth=Growth(_growth(errors), per_term),
        bound_kind=WINOGRAD if op.attrs.get("winograd") else None,
        flushes_below=form.least_normal if flushes else 0,
    )  # fmt: skip


def _block_product(op: Op, target: Target, used: Sequence[Instruction]) -> FloatSum:
    terms, output, unit = op.attrs["shape"][0], op.attrs.get("result"), FORMATS[f32].unit
    truncates = any(instruction.adder == "truncating" for instruction in used)
    errors, additions = [(unit, _WEIGHT_ROUNDINGS), _rounding(f32, output)], terms
    entry = FloatSum("matmul", terms, (f32,), PROGRAM, f32, TARGET, output, 0)
    if narrow := _auto_cast_to(op.operands[0]):
        errors.append(_rounding(f32, narrow))
        entry = entry._replace(operands=(narrow,), operands_by=AUTO_CAST)
    if op.attrs.get("rounds"):
        # An activation moves by at most half a step, which is 1/254 of its block's largest.
        errors += (0.5 / LARGEST_ACTIVATION, 1), (unit, _BLOCK_ROUNDINGS)
        additions = ceil_div(terms, op.attrs["block"]) if sums_blocks(op) else terms
        entry = entry._replace(operands=(i8,), operands_by=ACTIVATIONS, bound_kind=BLOCK_MAXIMA)
    for narrow in op.attrs.get("formats", ()):
        errors.append((FORMATS[narrow].unit, 2))
        entry = entry._replace(operands=(narrow,), operands_by=AUTO_CAST)
    if target.is_simulated:
        errors.append((unit, _NPU_ROUNDINGS))
        entry = entry._replace(flushes_below=FORMATS[f32].least_normal * target.flushes)
    return entry._replace(error_bound=_bound([*errors, (unit * (1 + truncates), additions)]))


def product_name(op: Op) -> str:
    """The product's name in the report."""
    if op.name == "conv":
        return f"conv{len(op.attrs['strides'])}d"
    return "matmul" if op.name in ("contract", "recurrence") else "mma"


class _Summand(NamedTuple):
    format: DType
    by: str
    error: float
    stays_narrow: str


def _summand(op: Op) -> _Summand:
    value, wide = op.operands[0], op.result.dtype
    source = producer(value)
    if op.attrs.get("promoted"):
        return _Summand(wide, PROMOTION, FORMATS[wide].unit * bool(source.made_by("map")), "")
    if to := _auto_cast_to(value):
        return _Summand(to, AUTO_CAST, _bound([(FORMATS[to].unit, 1), (FORMATS[f32].unit, 1)]), "")
    if source.made_by("map"):
        return _Summand(value.dtype, PROGRAM, FORMATS[value.dtype].unit, "")
    cast, reason = source.made_by("cast"), ""
    if cast and any(is_narrow(side.dtype) for side in (cast.result, *cast.operands)):
        reason = "comes from an explicit cast, which is honoured"
    elif is_narrow(value.dtype):
        is_stored = source.made_by("load", "const")
        reason = f"is {'stored' if is_stored else 'handed on'} as {value.dtype}"
    return _Summand(value.dtype, PROGRAM, 0, reason)


def _stored_as(value: Value, users: Mapping[Value, Sequence[Op]]) -> DType | None:
    """The type that a kernel casts a sum or mean to, if it does nothing else with it."""
    if len(users[value]) != 1:
        return None
    (user,) = users[value]
    if user.name == "view" or (user.name == "map" and user.attrs.get("wide")):
        return _stored_as(user.result, users)
    return user.result.dtype if user.name == "cast" else None


def _terms_and_roundings(op: Op, target: Target) -> tuple[int, int]:
    """Of one sum of a reduction, a scan or a scatter. All the updates may go to one place.

    A cast marks a kernel's running sums, which are added as a tree.
    """
    shape = tuple(map(most, op.operands[-1].shape))
    if op.name == "scatter":
        return shape[0] + 1, shape[0]
    if op.name == "scan":
        last, run = max(shape[1] - 1, 0), scan_run(op) or 1
        return shape[1], min(last, run - 1) + last // run
    if op.name == "cast":
        return shape[op.attrs["axis"]], max(shape[op.attrs["axis"]] - 1, 0).bit_length()
    axes = op.attrs["axes"]
    steps = orders.steps(shape, axes)
    if op.attrs.get("at_once"):
        steps = iter([orders.Step(shape, axes[0], max(prod(shape[axis] for axis in axes), 1), 1)])
    count = sum(orders.roundings(step, is_ordered=target.reduces_in_order) for step in steps)
    return prod(shape[axis] for axis in axes), count


def _reduction(op: Op, tagged: Sequence[Op], target: Target, stored_as: DType | None) -> FloatSum:
    (terms, count), total = _terms_and_roundings(op, target), op.result.dtype
    what, output = sum_kind(op.attrs), op.attrs.get("result")
    output = stored_as if output is total and stored_as else output
    # A mean divides by a count that is itself rounded. A norm subtracts and multiplies first.
    count += 0 if what == "sum" else 2 if what in MEANS else 5
    summands = list(map(_summand, tagged)) or [_Summand(total, PROGRAM, 0, "")]
    errors = [(FORMATS[total].unit, count), *((s.error, 1) for s in summands)]
    by = next((s.by for s in summands if s.by != PROGRAM), PROGRAM)
    return FloatSum(
        what,
        terms,
        tuple(summand.format for summand in summands),
        by,
        total,
        TARGET,
        None if output is total else output,
        _bound([*errors, _rounding(total, output)]),
        next((s.stays_narrow for s in summands if s.stays_narrow), ""),
        growth=Growth(_growth(errors)),
    )


def _attention(op: Op, target: Target, used: Sequence[Instruction]) -> Iterator[FloatSum]:
    """The sums of the scores, the weights and the weighted values, when made in blocks."""
    (q, k, v), total = op.operands[:3], op.result.dtype
    depth, keys = map(most, k.shape[-2:])
    run = min(op.attrs["sizes"][1], keys)

    def product(a: Value, b: Value, terms: int, output: DType | None = None) -> FloatSum:
        contract = Op("contract", (a, a, b), op.attrs, (), op.location)
        return _product(contract, total, terms, output, used)

    def with_fading(piece: FloatSum) -> FloatSum:
        count = _ROUNDINGS_A_BLOCK * ceil_div(keys, run)
        bound = _bound([(piece.error_bound, 1), (FORMATS[total].unit, count)])
        return piece._replace(error_bound=bound)

    yield product(q, k, depth)
    rounded = None if v.dtype is total or _auto_cast_to(v) else v.dtype
    count = orders.roundings(orders.Step((run,), 0, run, 1), target.reduces_in_order)
    bound = _bound([(FORMATS[total].unit, count + 6), _rounding(total, rounded)])
    yield with_fading(FloatSum("softmax", keys, (total,), PROGRAM, total, TARGET, rounded, bound))
    values = product(v, v, keys, op.attrs.get("result"))
    for narrow in op.attrs.get("formats", ()):
        bound = _bound([(values.error_bound, 1), _rounding(total, narrow)])
        values = values._replace(
            operands=(narrow, v.dtype), operands_by=AUTO_CAST, error_bound=bound
        )
    yield with_fading(values)


def _chains(
    function: Function,
    terms: Mapping[str, int],
    used: Sequence[Instruction],
    users: Mapping[Value, Sequence[Op]],
) -> Iterator[tuple[str, FloatSum]]:
    family_of, ops = families(function), list(function.body.walk())
    casts = {
        op.operands[0]: op.result.dtype
        for op in ops
        if op.name == "cast" and len(users[op.operands[0]]) == 1
    }
    members: dict[frozenset[Value], list[Op]] = defaultdict(list)
    for op in (op for op in ops if op.name in ("mma", "fold", "drain")):
        members[family_of[op.operands[0]]].append(op)
    for acc in (op for op in ops if op.name == "acc" and op.result.dtype.is_float):
        name, total = acc.attrs.get("name", "acc"), acc.result.dtype
        family = members[family_of[acc.result]]
        output = next((casts[op.result] for op in family if op.result in casts), None)
        count = terms.get(name, 0)
        for op in (op for op in family if op.name == "mma"):
            yield name, _product(op, total, count, output, used)
        if name in terms and all(op.name != "mma" for op in family):
            unit = FORMATS[total].unit
            bound = _bound([(unit, count), _rounding(total, output)])
            entry = FloatSum("sum", count, (total,), PROGRAM, total, TARGET, output, bound)
            yield name, entry._replace(growth=Growth(0, log1p(unit)))


def _as_a_whole(piece: FloatSum | None, whole: Whole) -> FloatSum:
    formats = {destination(op).dtype for op in whole.steps}
    coarsest = max(formats, key=lambda dtype: (FORMATS[dtype].unit, dtype.name))
    if piece is None:
        piece = FloatSum("sum", 0, (coarsest,), PROGRAM, coarsest, PROGRAM, None, 0)
    is_rounded = FORMATS[coarsest].unit > FORMATS[piece.accumulator].unit
    return piece._replace(
        terms=max(piece.terms, whole.terms),
        output=coarsest if is_rounded else piece.output,
        error_bound=max(piece.error_bound, _bound([], whole.growth)),
        whole=whole,
    )


def _adds_floats(op: Op) -> bool:
    is_sum = (op.name == "reduce" or is_routine(op)) and op.attrs.get("fn") == "add"
    is_sum |= op.name == "cast" and "axis" in op.attrs
    return is_sum and op.result.dtype.is_float and "name" in op.attrs


def float_sums(
    function: Function, target: Target, terms: Mapping[str, int], used: Sequence[Instruction]
) -> dict[str, FloatSum]:
    """The sums by name. `terms` has each kernel's chain length, and `used` the instructions."""
    summands_of: dict[str, dict[Value, Op]] = defaultdict(dict)
    users = users_of(function)
    found = list(_chains(function, terms, used, users))
    for op in function.body.walk():
        if "summed" in op.attrs:
            summands_of[op.attrs["summed"]][op.result] = op
        elif is_product(op) and op.result.dtype.is_float:
            sum_ = _product(op, op.result.dtype, most(terms_of(op)), op.attrs.get("result"), used)
            found.append((op.attrs["name"], sum_))
        elif op.name == "block_matmul":
            found.append((op.attrs["name"], _block_product(op, target, used)))
        elif op.name == "recurrence" and (weights := op.operands[2]).dtype.is_float:
            # At each step the state is rounded to the format of the weights.
            step = Op(op.name, (op.operands[0], weights, weights), op.attrs, (), op.location)
            sum_ = _product(step, op.result.dtype, most(terms_of(op)), None, used)
            found.append((op.attrs["name"], sum_))
        elif op.name == "attention":
            found += zip(op.attrs["names"], _attention(op, target, used), strict=True)
        elif _adds_floats(op):
            own = summands_of.pop(op.attrs["name"], {})
            stored_as = (
                _stored_as(op.result, users) if op.attrs.keys() & {"at_once", "axis"} else None
            )
            found.append((op.attrs["name"], _reduction(op, list(own.values()), target, stored_as)))
    # Where parts of a sum have one name, the one with the largest bound is kept.
    sums = dict(sorted(found, key=lambda pair: pair[1].error_bound))
    flow = Flow(function) if sums or function.level != "graph" else None
    if flow is None or not flow.is_split(floats=True):
        return sums
    growths: dict[str, Growth] = {}
    for name, piece in found:
        growths[name] = Growth(*map(max, growths.get(name, piece.growth), piece.growth))
    wholes = SplitWalk(flow, growths).wholes()
    return sums | {name: _as_a_whole(sums.get(name), whole) for name, whole in wholes.items()}
