"""Recognises softmax, layer norm, RMS norm and GELU where a graph spells them out.

Each rule here takes only forms that round no less often than the composite's decomposition.
"""

from __future__ import annotations

from math import inf, prod, sqrt

from augend.graph.patterns import (
    Factors,
    Matcher,
    Replacement,
    Replacer,
    operands,
    replace_patterns,
    size_in,
    source,
    with_number,
)
from augend.ir import Function, Op, OpName, ScalarName, Value
from augend.ir.attributes import only
from augend.ir.sizes import is_dynamic
from augend.lang.decompositions import GELU_CUBE, GELU_SLOPE
from augend.numerics.floats import FORMATS

_GELU_ROUNDINGS = 4
"""Its constants may be written as products and quotients of rounded ones."""


def _is_near(found: float, wanted: float, like: Value, roundings: int = 1) -> bool:
    return abs(found - wanted) <= roundings * FORMATS[like.dtype].unit * wanted


def _reduction(value: Value, fn: ScalarName) -> Op | None:
    op = source(value).made_by("reduce")
    return op if op and op.attrs["fn"] == fn and not op.attrs.get("at_once") else None


def _sum(value: Value) -> tuple[Op, Value] | None:
    """A sum and its terms, unless those have been widened or the sum is rounded afterwards."""
    op = _reduction(value, "add")
    mark = op and op.operands[0].made_by("cast")
    if not (op and mark and mark.attrs.keys() == {"dtype", "summed"}):
        return None
    is_wide = mark.operands[0].dtype is op.attrs.get("result", value.dtype) is value.dtype
    return (op, mark.operands[0]) if is_wide else None


def _mean(matcher: Matcher, value: Value) -> tuple[Op, Value] | None:
    coefficient, above, below = matcher.factors(value)
    if len(above) != 1 or not (found := _sum(above[0])):
        return None
    count = prod(found[1].shape[axis] for axis in found[0].attrs["axes"])
    if below or is_dynamic(count):
        return found if coefficient == 1 and list(map(size_in, below)) == [count] else None
    return found if count and _is_near(coefficient, 1 / count, value) else None


def _squared(value: Value) -> Value | None:
    pair = operands(value, "mul")
    return pair[0] if pair and pair[0] is pair[1] else None


def _softmax(matcher: Matcher, root: Op, factors: Factors) -> Replacement | None:
    """`exp(x - max(x)) / sum(exp(x - max(x)))`."""
    coefficient, above, below = factors
    if not (coefficient == len(above) == len(below) == 1 and (found := _sum(below[0]))):
        return None
    (total, terms), exponent = found, operands(above[0], "exp")
    lowered = operands(exponent[0], "sub") if exponent and terms is above[0] else ()
    top = _reduction(lowered[1], "max") if lowered else None
    if top is None or top.operands[0] is not (x := lowered[0]):
        return None
    if top.attrs["axes"] != (axes := total.attrs["axes"]) or not matcher.covers(root, [x]):
        return None
    return lambda then: then.builder.emit(
        "softmax", then.new[x], axes=axes, names=then.names("softmax", total.attrs["name"])
    )


def _mean_square(matcher: Matcher, value: Value, centred: Value) -> Op | None:
    """The sum in `mean(centred**2)`. Flax has that as `max(0, mean(x**2) - mean(x)**2)`."""
    squared = centred
    clamped, floor = with_number(value, "max")
    if floor in (0, None) and (terms := operands(clamped, "sub")):
        parts, mean = operands(centred, "sub"), _squared(terms[1])
        is_same = parts and mean and source(mean) is source(parts[1])
        found = _mean(matcher, parts[1]) if is_same else None
        if not found or found[1] is not parts[0]:
            return None
        value, squared = terms[0], parts[0]
    found = _mean(matcher, value)
    return found[0] if found and _squared(found[1]) is squared else None


def _norm(matcher: Matcher, root: Op, factors: Factors) -> Replacement | None:
    """`y / sqrt(mean(y**2) + eps)`, perhaps with a scale. In a layer norm `y` is `x - mean(x)`."""
    coefficient, above, below = factors
    if not (coefficient == len(below) == 1 and (rooted := operands(below[0], "sqrt"))):
        return None
    variance, eps = with_number(rooted[0], "add")
    found = [(y, total) for y in above if (total := _mean_square(matcher, variance, y))]
    if len(found) != 1 or len(above) > 2 or not 0 <= (eps or 0) < inf:
        return None
    ((x, total),) = found
    name: OpName = "rms_norm"
    sums, scales, axes = [total], [value for value in above if value is not x], total.attrs["axes"]
    parts = operands(x, "sub")
    if parts and (mean := _mean(matcher, parts[1])) and mean[1] is parts[0]:
        x, name, sums = parts[0], "layer_norm", [mean[0], total]
    if sums[0].attrs["axes"] != axes or not matcher.covers(root, [x, *scales]):
        return None

    def replacement(then: Replacer) -> Value:
        builder, names = then.builder, then.names(name, *(op.attrs["name"] for op in sums))
        y = builder.emit(name, then.new[x], axes=axes, eps=eps or 0.0, names=names)
        attrs = only(root.attrs, "wide") | {"fn": "mul"}
        return builder.emit("map", y, *then.mapped(scales), **attrs) if scales else y

    return replacement


def _polynomial(matcher: Matcher, value: Value, x: Value) -> dict[int, float]:
    """Its coefficients by power of `x`, if it is `c * x**n`, perhaps times a sum of two such."""

    def monomial(factors: Factors) -> tuple[int, float] | None:
        is_power = not factors.below and all(factor is x for factor in factors.above)
        return (len(factors.above), factors.coefficient) if is_power else None

    coefficient, above, below = matcher.factors(value)
    others = [factor for factor in above if factor is not x]
    addends = operands(others[0], "add") if len(others) == 1 else ()
    if below or (others and not addends):
        return {}
    terms = [(1, 1.0) if v is x else monomial(matcher.factors(v)) for v in addends] or [(0, 1.0)]
    known = dict(filter(None, terms))
    if len(known) < len(terms):
        return {}
    return {power + len(above) - len(others): c * coefficient for power, c in known.items()}


_GATES = {"erf": {1: sqrt(0.5)}, "tanh": {1: GELU_SLOPE, 3: GELU_SLOPE * GELU_CUBE}}
"""The polynomial in `x` that each function is given."""


def _gelu(matcher: Matcher, root: Op, factors: Factors) -> Replacement | None:
    """`x / 2 * (1 + gate)`."""
    if factors.coefficient != 0.5 or len(factors.above) != 2 or factors.below:
        return None
    for x, other in (factors.above, factors.above[::-1]):
        shifted, one = with_number(other, "add")
        gate = source(shifted).made_by("map") if one == 1 else None
        if gate and (wanted := _GATES.get(fn := gate.attrs["fn"])):
            found = _polynomial(matcher, gate.operands[0], x)
            is_gelu = found.keys() == wanted.keys() and all(
                _is_near(found[n], wanted[n], x, _GELU_ROUNDINGS) for n in wanted
            )
            if is_gelu and matcher.covers(root, [x]):
                break
    else:
        return None
    return lambda then: then.builder.emit("gelu", then.new[x], approximate=fn == "tanh")


def _ending_in_a_product(matcher: Matcher, root: Op) -> Replacement | None:
    if root.attrs.get("fn") not in ("mul", "div"):
        return None
    factors = matcher.factors(root.result)
    return next(filter(None, (rule(matcher, root, factors) for rule in _RULES)), None)


_RULES = _softmax, _norm, _gelu


def recognize_composites(graph: Function) -> Function:
    return replace_patterns(graph, _ending_in_a_product)
