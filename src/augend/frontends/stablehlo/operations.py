"""The table of operations, and the rules that do not sum. Calls and composites are inlined."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import astuple
from functools import partial
from typing import Any

from augend.frontends import functions, powers
from augend.frontends.data_movement import positions, reversed_along, spread
from augend.frontends.functions import truncated
from augend.frontends.importing import elements_in, filled
from augend.frontends.stablehlo import sums
from augend.frontends.stablehlo.module import ELEMENT_TYPES, Node
from augend.ir import Elementwise
from augend.lang import arranging, trigonometry
from augend.lang.arithmetic import cast, elementwise, maximum, minimum, sigmoid, where
from augend.lang.trace import current
from augend.lang.values import Symbolic, Tensor
from augend.numerics.dtypes import DType, boolean
from augend.numerics.floats import FORMATS, Format, computed_in

_ON_TRUTH: dict[Elementwise, Elementwise] = {"add": "or", "max": "or", "mul": "and", "min": "and"}


def constant(node: Node) -> Symbolic:
    dtype, shape = node.result.dtype, node.result.shape
    if "splat" in node.attributes:
        return filled(node.attributes["splat"], dtype, shape)
    values = elements_in(node.data, ELEMENT_TYPES[node.attributes["stored"]])
    values = values.astype(dtype.numpy, copy=False).reshape(shape)
    return Tensor(current().builder.constant("constant", values))


def iota(node: Node) -> Any:
    shape, axis = node.result.shape, node.attributes["iota_dimension"]
    return positions(len(shape), axis, shape[axis]).broadcast(shape)


def identity(node: Node, *operands: Symbolic) -> tuple[Symbolic, ...]:
    return operands


def reshape(node: Node, x: Symbolic) -> Any:
    return x.reshape(node.result.shape)


def transpose(node: Node, x: Symbolic) -> Any:
    return x.transpose(node.attributes["permutation"])


def broadcast_in_dim(node: Node, x: Symbolic) -> Any:
    targets, shape = node.attributes["broadcast_dimensions"], node.result.shape
    ordered = x.transpose(sorted(range(x.ndim), key=targets.__getitem__))
    widened = ordered[tuple(slice(None) if axis in targets else None for axis in range(len(shape)))]
    return widened.broadcast(shape)


def strided_slice(node: Node, x: Symbolic) -> Any:
    bounds = (node.attributes[name] for name in ("start_indices", "limit_indices", "strides"))
    return x[tuple(map(slice, *bounds))]


def reverse(node: Node, x: Symbolic) -> Any:
    return reversed_along(x, node.attributes["dimensions"])


def concatenate(node: Node, *parts: Symbolic) -> Any:
    return arranging.concatenate(parts, node.attributes["dimension"])


def pad(node: Node, x: Symbolic, filler: Symbolic) -> Any:
    lows, highs = node.attributes["edge_padding_low"], node.attributes["edge_padding_high"]
    pitches = [gap + 1 for gap in node.attributes["interior_padding"]]
    return spread(x, filler, pitches, list(zip(lows, highs, strict=True)))


def _scalar(name: Elementwise, node: Node, *operands: Symbolic) -> Symbolic:
    """The rule of an operation that the graph has under this name."""
    is_logical = node.result.dtype is boolean
    return elementwise(_ON_TRUTH.get(name, name) if is_logical else name, *operands)


def square(x: Symbolic) -> Any:
    return x & x if x.dtype is boolean else x * x


def clamp(low: Symbolic, x: Symbolic, high: Symbolic) -> Any:
    with current().at_full_width():
        raised = maximum(x, low)
    return minimum(raised, high)


def compare(node: Node, a: Symbolic, b: Symbolic) -> Any:
    return getattr(operator, node.attributes["comparison_direction"].lower())(a, b)


def convert(node: Node, x: Symbolic) -> Symbolic:
    """The cast itself is the one that gives every result its declared type."""
    return truncated(x) if x.dtype.is_float and node.result.dtype.is_integer else x


def _reduced_type(node: Node) -> DType | None:
    """The type that has just the bits which reduce_precision leaves."""
    own = FORMATS[node.result.dtype]
    exponent, fraction = node.attributes["exponent_bits"], node.attributes["mantissa_bits"]
    if exponent >= own.exponent_bits and fraction >= own.fraction_bits:
        return node.result.dtype
    if exponent > own.exponent_bits or fraction > own.fraction_bits:
        return None
    return next((t for t, form in FORMATS.items() if form == Format(exponent, fraction)), None)


def reduce_precision(node: Node, x: Symbolic) -> Any:
    dtype = _reduced_type(node)
    assert dtype is not None, "unsupported_form has refused it"
    form = FORMATS[dtype]
    if form.exponent_bits == FORMATS[x.dtype].exponent_bits:
        return cast(x, dtype)
    with current().at_full_width():
        # A shorter exponent leaves no subnormals: what rounds below the least normal is zero.
        x, least = cast(x, computed_in(x.dtype)), 2.0 ** (1 - form.bias) * (1 - form.unit / 2)
        return cast(where(abs(x) < least, x * 0.0, x), dtype)


def _of_operands(function: Callable[..., Any], node: Node, *operands: Symbolic) -> Any:
    return function(*operands)


_SCALARS: dict[str, Elementwise] = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "negate": "neg",
    "abs": "abs",
    "maximum": "max",
    "minimum": "min",
    "and": "and",
    "or": "or",
    "xor": "xor",
    "not": "invert",
    "sqrt": "sqrt",
    "exponential": "exp",
    "log": "log",
    "tanh": "tanh",
    "chlo.erf": "erf",
    "floor": "floor",
    "round_nearest_even": "rint",
}
_COMPOSED: dict[str, Callable[..., Any]] = {
    "ceil": functions.ceil,
    "chlo.square": square,
    "clamp": clamp,
    "cosine": trigonometry.cos,
    "divide": functions.divide,
    "exponential_minus_one": functions.exponential_minus_one,
    "is_finite": functions.is_finite,
    "log_plus_one": functions.log_plus_one,
    "logistic": sigmoid,
    "power": powers.power,
    "remainder": functions.remainder,
    "round_nearest_afz": functions.round_away_from_zero,
    "rsqrt": functions.rsqrt,
    "select": where,
    "sign": functions.sign,
    "sine": trigonometry.sin,
}
_ANNOTATIONS = (
    "optimization_barrier",
    "sdy.reshard",
    "sdy.sharding_constraint",
    "custom_call @LayoutConstraint",
    "custom_call @Sharding",
    "custom_call @annotate_device_placement",
    "custom_call @xla.sdy.FuncResultSharding",
)

OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_scalar, scalar) for name, scalar in _SCALARS.items()},
    **{name: partial(_of_operands, function) for name, function in _COMPOSED.items()},
    **dict.fromkeys(_ANNOTATIONS, identity),
    "batch_norm_grad": sums.batch_norm_grad,
    "batch_norm_inference": sums.batch_norm_inference,
    "batch_norm_training": sums.batch_norm_training,
    "broadcast_in_dim": broadcast_in_dim,
    "compare": compare,
    "concatenate": concatenate,
    "constant": constant,
    "convert": convert,
    "convolution": sums.convolution,
    "dot": sums.dot,
    "dot_general": sums.dot_general,
    "iota": iota,
    "pad": pad,
    "reduce": sums.reduce,
    "reduce_precision": reduce_precision,
    "reduce_window": sums.reduce_window,
    "reshape": reshape,
    "reverse": reverse,
    "slice": strided_slice,
    "transpose": transpose,
}
"""A rule takes the node and its operands. It gives a result or a tuple, perhaps in a wider type."""


def unsupported_form(node: Node) -> str | None:
    """The valid form that the node's rule does not take, told from declarations alone."""
    attributes = node.attributes
    match node.operation:
        case "constant" if not attributes:
            return "elided, sparse or external elements"
        case "power" if not node.result.dtype.is_float:
            return "integers"
        case "remainder" if node.result.dtype.is_float:
            return "floats"
        case "compare":
            kind, dtype = attributes.get("compare_type"), node.operands[0].dtype
            if kind == "TOTALORDER":
                return "a total order"
            if dtype.is_integer and kind == ("UNSIGNED" if dtype.min else "SIGNED"):
                return f"{kind} order on {dtype}"
        case "reduce_precision" if not _reduced_type(node):
            exponent, fraction = attributes["exponent_bits"], attributes["mantissa_bits"]
            return f"{exponent} exponent and {fraction} mantissa bits of {node.result.dtype}"
        case "convolution" if len(node.result.shape) == 2:
            return "no spatial axis"
        case "convolution" | "dot" | "dot_general":
            return sums.unsupported_product(node)
        case "reduce" | "reduce_window":
            return sums.unsupported_reduce(node)
        case name if name in _ANNOTATIONS:
            before, after = (list(map(astuple, side)) for side in (node.operands, node.results))
            return None if before == after else "results unlike its operands"
    return None
