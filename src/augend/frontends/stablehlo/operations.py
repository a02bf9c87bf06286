"""The table of operations, and the rules that do not sum. Calls and composites are inlined."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import astuple
from functools import partial
from typing import Any

from augend.frontends import functions, powers
from augend.frontends.data_movement import positions, reversed_along, spread, spread_shape
from augend.frontends.functions import truncated
from augend.frontends.importing import Operand, elements_in, filled
from augend.frontends.shapes import shown
from augend.frontends.stablehlo import indexing, sizes, sums
from augend.frontends.stablehlo.module import ELEMENT_TYPES, Node
from augend.ir import Elementwise, Shape
from augend.ir.window import broadcasts_to
from augend.lang import trigonometry
from augend.lang.arithmetic import (
    cast,
    elementwise,
    exp,
    inverse_root,
    maximum,
    minimum,
    sigmoid,
    where,
    widened,
)
from augend.lang.trace import current
from augend.lang.values import Symbolic, Tensor
from augend.numerics.dtypes import DType, boolean, f32, f64
from augend.numerics.elementary import polynomial
from augend.numerics.floats import FORMATS, Format, computed_in

_ON_TRUTH: dict[Elementwise, Elementwise] = {"add": "or", "max": "or", "mul": "and", "min": "and"}
# Chebyshev fits of erfc(x) * exp(x * x) * (x + 3) in (x - 3) / (x + 3), to 5e-9 and 2e-17. Each
# holds from 0 up to an x at which erfc has underflowed.
_ERFC_IS_ZERO = {f32: 10.5, f64: 27.5}
_ERFC = {
    f32: (
        1.07400691, -0.883394464, 0.590228447, -0.310466518, 0.119527078, -0.0268374257,
        -0.00121720932, 0.00307963215, -0.000497142238, -0.000333150355,
    ),
    f64: (
        1.0740069070883398, -0.8833944531698837, 0.5902283571041005, -0.31046726190055324,
        0.11952776128737946, -0.02682723462493867, -0.0012124166295302537, 0.0030340620078960485,
        -0.0005483096613882773, -0.0002767778985118868, 0.00010756125978404707,
        3.0398395857214974e-05, -1.7469531163649673e-05, -4.749811089571144e-06,
        2.7624151327076425e-06, 9.99581291027978e-07, -4.025735997562877e-07,
        -2.3331470746830066e-07, 4.014040714241591e-08, 4.8920275880392766e-08,
        2.49104231279171e-09, -6.421561420477452e-09, -1.6264297830467866e-09,
    ),
}  # fmt: skip


def constant(node: Node) -> Symbolic:
    dtype, shape = node.result.dtype, node.result.shape
    if "splat" in node.attributes:
        return filled(node.attributes["splat"], dtype, shape)
    values = elements_in(node.data, ELEMENT_TYPES[node.attributes["stored"]])
    values = values.astype(dtype.numpy, copy=False).reshape(shape)
    return Tensor(current().builder.constant("constant", values))


def _result_shape(node: Node) -> Shape:
    shape = node.attributes.get("shape", node.result.shape)
    return node.counted("its shape", shape, len(node.result.dimensions or ()), 0)


def iota(node: Node) -> Any:
    shape, axis = _result_shape(node), node.attributes["iota_dimension"]
    return positions(len(shape), axis, shape[axis]).broadcast(shape)


def identity(node: Node, *operands: Symbolic) -> tuple[Symbolic, ...]:
    return operands


def reshape(node: Node, x: Symbolic) -> Any:
    return x.reshape(_result_shape(node))


def transpose(node: Node, x: Symbolic) -> Any:
    return x.transpose(node.attributes["permutation"])


def broadcast_in_dim(node: Node, x: Symbolic) -> Any:
    targets, shape = node.attributes["broadcast_dimensions"], _result_shape(node)
    ordered = x.transpose(sorted(range(x.ndim), key=targets.__getitem__))
    spaced = ordered[tuple(slice(None) if axis in targets else None for axis in range(len(shape)))]
    if not broadcasts_to(spaced.shape, shape):
        raise node.error(f"shape {shown(x.shape)} does not broadcast to {shown(shape)}")
    return spaced.broadcast(shape)


def reverse(node: Node, x: Symbolic) -> Any:
    return reversed_along(x, node.attributes["dimensions"])


def concatenate(node: Node, *parts: Symbolic) -> Any:
    return node.concatenated(list(map(Operand, parts)), node.attributes["dimension"]).array


def pad(node: Node, x: Symbolic, filler: Symbolic) -> Any:
    lows, highs, gaps = (
        node.counted(name, node.attributes[name], x.ndim, least)
        for name, least in (
            ("edge_padding_low", None),
            ("edge_padding_high", None),
            ("interior_padding", 0),
        )
    )
    pitches = sums.pitches_for(x, [int(gap) + 1 for gap in gaps])
    padding = list(zip(lows, highs, strict=True))
    node.counted("its shape", spread_shape(x.shape, pitches, padding), x.ndim, 0)
    return spread(x, filler, pitches, padding)


def _scalar(name: Elementwise, node: Node, *operands: Symbolic) -> Symbolic:
    """The rule of an operation that the graph has under this name."""
    is_logical = node.result.dtype is boolean
    return elementwise(_ON_TRUTH.get(name, name) if is_logical else name, *operands)


def square(x: Symbolic) -> Any:
    return x & x if x.dtype is boolean else x * x


def erfc(x: Symbolic) -> Any:
    """Unlike `1 - erf(x)`, it keeps its relative precision where it is small."""
    with current().at_full_width():
        x = widened(x)
        size = minimum(abs(x), _ERFC_IS_ZERO[x.dtype])
        scale = 1.0 / (size + 3.0)
        tail = polynomial((size - 3.0) * scale, _ERFC[x.dtype]) * scale * exp(-(size * size))
        is_negative, rest = x < 0, 2.0 - tail
    return where(is_negative, rest, tail)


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
    "chlo.erfc": erfc,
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
    "rsqrt": inverse_root,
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
    "slice": indexing.strided_slice,
    "transpose": transpose,
}
"""A rule takes the node and its operands. It gives a result or a tuple, perhaps in a wider type."""

ON_TRACED: dict[str, Callable[..., Any]] = {
    "dynamic_slice": indexing.dynamic_slice,
    "dynamic_update_slice": indexing.dynamic_update_slice,
    "gather": indexing.gather,
    "get_dimension_size": sizes.dimension_size,
    "real_dynamic_slice": indexing.real_dynamic_slice,
    "scatter": indexing.scatter,
    "select": sizes.select,
    sizes.ASSERTION: sizes.assertion,
}
"""The rules that ask what their operands hold, or how those were made."""

ELEMENTWISE = {*_SCALARS, *_COMPOSED, "compare", "select"}
SUPPORTED = {*OPERATIONS, *ON_TRACED, *sizes.STATIC_FORMS}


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
        case "convolution" | "dynamic_conv" if len(attributes["dimension_numbers"][0]) == 2:
            return "no spatial axis"
        case "convolution" | "dynamic_conv" | "dot" | "dot_general":
            return sums.unsupported_product(node)
        case sizes.ASSERTION | sizes.DYNAMIC_WINDOW if not sizes.is_as_jax_writes(node):
            return "other operands or results than Augend expects"
        case "reduce" | "reduce_window" | sizes.DYNAMIC_WINDOW:
            return sums.unsupported_reduce(node)
        case "scatter":
            return indexing.unsupported_scatter(node)
        case name if name in _ANNOTATIONS:
            before, after = (list(map(astuple, side)) for side in (node.operands, node.results))
            return None if before == after else "results unlike its operands"
    return None
