"""The error for a sum that may overflow, with the largest safe K and an input that does so."""

from __future__ import annotations

import itertools
from bisect import bisect_left
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from augend.analysis.ranges import Chain, Hull, RangeWalk, Sum, Total
from augend.check.refusals import advice_on_overflow, is_in_a_model
from augend.errors import AccumulatorOverflowError, AugendError, Witness
from augend.host.float_modes import in_default_modes
from augend.ir import Function, Op, Span, Value
from augend.ir.ops import has_mma, terms_of
from augend.ir.sizes import is_dynamic
from augend.numerics.dtypes import Array, DType
from augend.numerics.intervals import Interval, product_sum


class _Step(NamedTuple):
    op: Op
    indices: dict[str, int]
    factors: list[Interval]
    before: Sum


class _Culprit(NamedTuple):
    safe_terms: int
    total: Interval
    steps: list[_Step]


class _Diagnosis(RangeWalk):
    """Repeats the range analysis, and records each product of the named accumulator."""

    def __init__(self, function: Function, name: str) -> None:
        super().__init__(function)
        self.name = name
        self.steps: dict[Chain, list[_Step]] = {}
        self.worst: _Culprit | None = None

    def unrolls(self, loop: Op, span: Span) -> bool:
        """Each iteration of a loop that carries a sum is visited, so that every term is seen."""
        return bool(loop.results) and has_mma(loop)

    def add(self, op: Op, total: Sum) -> Sum:
        if op.result.dtype.is_integer and total.chain.acc.attrs.get("name", "acc") == self.name:
            step = _Step(op, self.indices, self.factors(op), total)
            self.steps.setdefault(total.chain, []).append(step)
        return super().add(op, total)

    def drain(self, op: Op, total: Sum) -> Interval | None:
        steps, init = self.steps.pop(total.chain, None), total.chain.init
        if steps and init and not op.result.dtype.holds(*(init + total.products).hull()):
            safe = _safe_terms(steps, lambda sums: op.result.dtype.holds(*(init + sums).hull()))
            if self.worst is None or safe < self.worst.safe_terms:
                self.worst = _Culprit(safe, init + total.products, steps)
        return super().drain(op, total)


def _safe_terms(steps: list[_Step], fits: Callable[[Interval], bool]) -> int:
    step = next((s for s in reversed(steps) if fits(s.before.products)), None)
    if step is None:
        return 0
    a, b, zero_a, zero_b = step.factors
    a, b = (a - zero_a).each(np.atleast_2d), (b - zero_b).each(np.atleast_2d)

    def overflows(terms: int) -> bool:
        products = product_sum(a.each(lambda x: x[:, :terms]), b.each(lambda x: x[:terms]), terms)
        return not fits(step.before.products + products)

    depth = step.op.operands[1].shape[1]
    return step.before.terms + bisect_left(range(1, depth + 1), True, key=overflows)


def _safe_biases(culprit: _Culprit, dtype: DType) -> Hull | None:
    """The range of biases that would fit, if the only trouble is that the bias is unknown."""
    init = culprit.steps[0].before.chain.init
    assert init is not None
    (least, most), (low, high) = init.hull(), culprit.total.hull()
    biases = dtype.min - min(low - least, 0), dtype.max - max(high - most, 0)
    is_unknown = least <= dtype.min and most >= dtype.max
    return biases if is_unknown and biases[0] <= 0 <= biases[1] else None


def _varies(op: Op) -> bool:
    """Whether a call decides how many terms an op adds to a sum."""
    if op.name == "mma":
        return is_dynamic(terms_of(op))
    return op.is_dynamic and any(value.type.kind == "acc" for value in op.results)


def _in_proportion(total: Total) -> int:
    """The terms that fit beside the initial value, if they all have one range."""
    assert total.hull is not None
    assert total.products is not None
    dtype = total.acc.result.dtype
    ends = zip(total.hull, total.products, (dtype.min, dtype.max), strict=True)
    counts = (total.terms * (limit - end + own) // own for end, own, limit in ends if own)
    return max(0, min(counts, default=0))


def refusal(
    function: Function, total: Total, interpret: Callable[..., object], can_check: bool
) -> AccumulatorOverflowError:
    acc, terms, hull = total[:3]
    assert hull is not None
    name, dtype = acc.attrs.get("name", "acc"), acc.result.dtype
    if varies := any(op.name != "acc" and _varies(op) for op in function.body.walk()):
        culprit, safe = None, _in_proportion(total)
    else:
        diagnosis = _Diagnosis(function, name)
        diagnosis.run()
        culprit = diagnosis.worst
        safe = culprit.safe_terms if culprit else 0
    wider = ", sum into i64 (out_dtype=ag.i64)" if dtype.bits < 64 else ""
    wider += ", give its length a smaller max" * varies
    instead = 'or compile with overflow="check"' if can_check else "or sum fewer terms"
    message = (
        f"accumulator {name} cannot be proved to fit {dtype}: its {terms} terms can sum to "
        "anything "
        f"from {hull[0]} to {hull[1]}, and the largest safe K is {safe}. Make the weights and the "
        f"bias constants{wider}, {instead}"
    )
    if culprit and (biases := _safe_biases(culprit, dtype)):
        low, high = biases
        check = ', or compile with overflow="check"' * can_check
        message = (
            f"accumulator {name} cannot be proved to fit {dtype}: its bias is not a constant, so "
            f"it can be any {dtype} and leaves no room for the {terms} terms. Make it a constant, "
            f"clamp it to {low} to {high} with ag.maximum and ag.minimum, or add it to the "
            f"result{check}"
        )
    if is_in_a_model(acc.location):
        message = f"{message.partition('. Make')[0]}. {advice_on_overflow(can_check)}"
    return AccumulatorOverflowError(
        acc.location.explain(message),
        range=hull,
        largest_safe_k=safe,
        find_witness=lambda: (
            _witness(function, culprit, interpret) if culprit and not function.is_dynamic else None
        ),
    )


@in_default_modes
def _witness(
    function: Function, culprit: _Culprit, interpret: Callable[..., object]
) -> Witness | None:
    """Picks inputs that push each term of the worst element one way. None unless they overflow."""
    acc = culprit.steps[0].before.chain.acc
    upward = culprit.total.hull()[1] > acc.result.dtype.max
    ends = np.broadcast_to(culprit.total.high if upward else culprit.total.low, acc.result.shape)
    row, column = np.unravel_index(ends.argmax() if upward else ends.argmin(), ends.shape)
    arguments = [param.value for param in function.params if param.role in ("in", "out")]
    arrays = {value: np.zeros(value.shape, value.dtype.numpy) for value in arguments}

    init = acc.operands[0]
    _source(init, arrays, culprit.steps[0].indices)[...] = (
        init.dtype.max if upward else init.dtype.min
    )
    for step in culprit.steps:
        shapes = [value.shape for value in step.op.operands[1:3]] * 2
        lines: list[Any] = [(row, slice(None)), (slice(None), column)] * 2
        ends_of = [
            [np.broadcast_to(end, shape)[line].astype(object) for end in factor.ends()]
            for factor, shape, line in zip(step.factors, shapes, lines, strict=True)
        ]
        corners = np.array(list(itertools.product(*ends_of)))
        products = (corners[:, 0] - corners[:, 2]) * (corners[:, 1] - corners[:, 3])
        best = products.argmax(axis=0) if upward else products.argmin(axis=0)
        chosen = corners[best, :, np.arange(len(best))].T
        for place, value in enumerate(step.op.operands[1:]):
            target = _source(value, arrays, step.indices)
            if place < 2:
                target[lines[place]] = chosen[place]
            elif len(best):
                target[...] = chosen[place][0]
    try:
        interpret(function, *arrays.values())
    except AugendError as error:
        return tuple(arrays.values()) if isinstance(error, AccumulatorOverflowError) else None
    return None


def _source(value: Value, arrays: dict[Value, Array], indices: dict[str, int]) -> Array:
    """The elements of an argument that `value` is read from; a dummy if it is computed."""
    op = value.op
    if op is not None and op.name in ("cast", "require"):
        return _source(op.operands[0], arrays, indices)
    if op is not None and op.name == "view":
        return op.window.of(_source(op.operands[0], arrays, indices), indices)
    if op is not None and op.name == "load" and op.operands[0] in arrays:
        return op.window.of(arrays[op.operands[0]], indices)
    return np.zeros(value.shape, np.int64)
