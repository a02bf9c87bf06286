"""Recognises `softmax(q @ k * scale + mask) @ v`, once its softmax is a composite op."""

from __future__ import annotations

from collections.abc import Iterator
from math import frexp, inf, prod, sqrt
from typing import NamedTuple

import numpy as np

from augend.graph.patterns import (
    Matcher,
    Replacement,
    Replacer,
    is_plain,
    number,
    operands,
    replace_patterns,
    source,
    with_number,
)
from augend.ir import Attrs, Function, Index, Op, ScalarName, Value, Window
from augend.ir.attributes import only
from augend.ir.expressions import producer, tree
from augend.ir.ops import terms_of
from augend.ir.sizes import is_dynamic
from augend.numerics.dtypes import f64, i64
from augend.numerics.floats import computed_in

_MOST_MASKING_STEPS = 6


def _product(op: Op | None) -> Op | None:
    """A product as the composite has it: no algorithm, its usual type and nothing to start from."""
    if op is None or op.name != "contract" or not op.attrs.keys() <= {"dtype", "name", "result"}:
        return None
    init, a, *_ = op.operands
    return op if number(init) == 0 and computed_in(a.dtype) is op.result.dtype else None


def _scores(value: Value) -> tuple[Op, float] | None:
    """The product and its scale."""
    value, factor = with_number(value, "mul")
    quotient = operands(value, "div") if factor is None else ()
    product = _product(source(quotient[0] if quotient else value).op)
    if product is None or "result" in product.attrs:
        return None
    if not quotient:
        return product, 1.0 if factor is None else factor
    # A divisor's reciprocal would be rounded twice, unless it is exact or known more exactly.
    divisor, depth = number(quotient[1]) or inf, terms_of(product)
    if not is_dynamic(depth) and divisor == np.array(sqrt(depth), value.dtype.numpy).item():
        return product, 1 / sqrt(depth)
    return (product, 1 / divisor) if frexp(divisor)[0] == 0.5 and divisor >= 1 else None


def _transposed(value: Value) -> Window:
    rank = len(value.shape)
    return Window.whole(value.shape).transpose((*range(rank - 2), rank - 1, rank - 2))


class _Masking(NamedTuple):
    """The mask is added to the scores, or picks between them and `fill`."""

    scores: Value
    mask: Value | None = None
    fill: float | None = None
    is_inverted: bool = False
    """True hides a score, as in PyTorch's `masked_fill`."""


def _maskings(value: Value) -> Iterator[_Masking]:
    """The ways to read a softmax's operand."""
    yield _Masking(value)
    if pair := operands(value, "add"):
        yield from (_Masking(pair[0], pair[1]), _Masking(pair[1], pair[0]))
    elif choice := operands(value, "where"):
        for place in (1, 2):
            if (fill := number(choice[3 - place])) is not None:
                yield _Masking(choice[place], choice[0], fill, place == 2)


def _before_zeroing(weights: Value) -> Value | None:
    """The `x` in `where(x != x, 0, x)`, by which PyTorch's exporters clear a fully masked row."""
    match operands(weights, "where"):
        case test, zero, x if number(zero) == 0:
            return x if list(operands(test, "ne")) == [x, x] else None
    return None


def _softmax_of_rows(weights: Value) -> Op | None:
    """Its result may have been rounded to the type of the values."""
    weights = _before_zeroing(weights) or weights
    cast = source(weights).made_by("cast")
    op = source(cast.operands[0] if cast and len(cast.attrs) == 1 else weights).made_by("softmax")
    return op if op and op.attrs["axes"] == (len(op.result.shape) - 1,) else None


def _attention(matcher: Matcher, root: Op) -> Replacement | None:
    if not _product(root):
        return None
    _, weights, v = root.operands
    if is_flipped := not _softmax_of_rows(weights):  # JAX multiplies the transposes.
        weights, v = v, weights
    softmax = _softmax_of_rows(weights)
    if softmax is None or softmax.operands[0].dtype is not root.result.dtype:
        return None
    found = [(m, scores) for m in _maskings(softmax.operands[0]) if (scores := _scores(m.scores))]
    if not found:
        return None
    (_, mask, fill, is_inverted), (product, scale) = found[0]
    if len(matcher.users[product.result]) > 1 or (mask and number(mask) is not None):
        return None
    seen_as = {weights: _transposed(weights) if is_flipped else Window.whole(weights.shape)}
    if not matcher.covers(root, [product.result, mask] if mask else [product.result], seen_as):
        return None

    def replacement(then: Replacer) -> Value:
        builder, values = then.builder, then.mapped((*product.operands[1:], v))
        if is_flipped:
            values[2] = builder.view(values[2], _transposed(v))
        if mask:
            given, window = then.new[mask], seen_as[mask]
            if is_inverted:
                given = builder.emit("map", given, builder.const(1, mask.dtype), fn="xor")
            values.append(given if is_plain(mask, window) else builder.view(given, window))
        names = product.attrs["name"], *softmax.attrs["names"], root.attrs["name"]
        attrs: Attrs = {"scale": scale, "names": then.names("attention", *names)}
        if fill is not None and fill != -inf:
            attrs["fill"] = fill
        if _before_zeroing(weights):
            attrs["zero_if_nan"] = True
        y = builder.emit("attention", *values, **(attrs | only(root.attrs, "result")))
        return builder.view(y, _transposed(y)) if is_flipped else y

    return replacement


def _reaches_softmax(matcher: Matcher, value: Value, steps: int = _MOST_MASKING_STEPS) -> bool:
    for op in matcher.users[value] if steps else ():
        is_masking = op.name == "view" or op.attrs.get("fn") in ("add", "where")
        if op.name == "softmax" or (is_masking and _reaches_softmax(matcher, op.result, steps - 1)):
            return True
    return False


def _scaling(matcher: Matcher, root: Op) -> Replacement | None:
    """Scores that are left are scaled as the composite's are. Which masks are recognised depends
    on the sizes, since a mask may fold to a constant, but the bits of the result must not."""
    if root.name != "map" or root.attrs["fn"] != "div":
        return None
    (scores, divisor), dtype = root.operands, root.result.dtype
    product = _product(source(scores).op)
    if not product or "result" in product.attrs or not _reaches_softmax(matcher, root.result):
        return None
    if not is_dynamic(depth := terms_of(product)):
        if not depth or number(divisor) != np.array(sqrt(depth), dtype.numpy).item():
            return None
    elif prod(producer(divisor).shape) != 1 or any(op.name == "load" for op in tree(divisor)):
        return None

    def replacement(then: Replacer) -> Value:
        builder, (x, given) = then.builder, then.mapped(root.operands)

        def step(fn: ScalarName, *values: Value) -> Value:
            return builder.emit("map", *values, **(root.attrs | {"fn": fn}))

        if not is_dynamic(depth):
            factor = np.array(1 / sqrt(depth), dtype.numpy).item()
            return step("mul", x, builder.const(factor, dtype, given.shape))
        size = builder.cast(builder.emit("index", value=Index.of(depth), dtype=i64, shape=()), f64)
        usual = builder.emit("map", size, fn="sqrt", wide=True)
        inverse = builder.emit("map", builder.const(1, f64), usual, fn="div", wide=True)
        is_usual = builder.emit("map", given, builder.cast(usual, dtype), fn="eq", wide=True)
        scaled = step("mul", x, builder.cast(inverse, dtype))
        return step("where", is_usual, scaled, step("div", x, given))

    return replacement


def recognize_attention(graph: Function) -> Function:
    return replace_patterns(replace_patterns(graph, _attention), _scaling)
