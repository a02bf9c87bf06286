"""The operations that sum: products, reductions, batch norm and sliding windows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

from augend.errors import InputError, UnsupportedError
from augend.frontends.data_movement import (
    Sliding,
    check_padded,
    paired,
    reversed_along,
    spread,
    spread_inside,
    spread_shape,
)
from augend.frontends.importing import filled
from augend.frontends.stablehlo.module import ELEMENT_TYPES, Node
from augend.frontends.transposed_convolution import Spread
from augend.ir import ScalarName, Shape
from augend.ir.attributes import SumKind
from augend.ir.expressions import before_widening, constant_of
from augend.ir.requirements import at_most
from augend.ir.scalar import identity
from augend.ir.window import Widths
from augend.lang.arithmetic import cast, common_float, elementwise
from augend.lang.norms import BatchNorm
from augend.lang.pooling import pooled
from augend.lang.products import matmul
from augend.lang.reductions import REDUCTIONS
from augend.lang.routines import scan
from augend.lang.values import Symbolic, Tile
from augend.numerics.algorithms import DotAlgorithm, resolved
from augend.numerics.dtypes import boolean, f32, f64, i16, i32, i64, tf32, u8, u16

_PRECISION_TYPES = {**ELEMENT_TYPES, "tf32": tf32}
_LOW_HALF = (1 << 32) - 1
COMBINERS: dict[str, ScalarName] = {
    "stablehlo.add": "add",
    "stablehlo.maximum": "max",
    "stablehlo.minimum": "min",
    "stablehlo.multiply": "mul",
    "stablehlo.and": "and",
    "stablehlo.or": "or",
}
ON_TRUTH_VALUES: dict[str, ScalarName] = {"add": "max", "or": "max", "mul": "min", "and": "min"}


def dot(node: Node, a: Symbolic, b: Symbolic) -> Any:
    return _product(node, _unwidened(a), _unwidened(b))


def dot_general(node: Node, a: Symbolic, b: Symbolic) -> Any:
    a, b = _unwidened(a), _unwidened(b)
    a_batch, b_batch, a_summed, b_summed = node.attributes["dot_dimension_numbers"]
    rows = [axis for axis in range(a.ndim) if axis not in a_batch + a_summed]
    columns = [axis for axis in range(b.ndim) if axis not in b_batch + b_summed]
    paired_a, paired_b = a_batch + a_summed, b_batch + b_summed
    node.need_sizes(_sizes(b, paired_b), _sizes(a, paired_a), "what it pairs of the second operand")
    left, right = _matrices(a, a_batch, rows, a_summed), _matrices(b, b_batch, b_summed, columns)
    return _product(node, left, right).reshape(_sizes(a, a_batch + rows) + _sizes(b, columns))


def _sizes(x: Symbolic, axes: Sequence[int]) -> Shape:
    return tuple(x.shape[axis] for axis in axes)


def _unwidened(x: Symbolic) -> Symbolic:
    """Integers are multiplied exactly at any width, and much faster at the one they came in."""
    widening = x.value.made_by("cast") if isinstance(x, Tile) else None
    source = widening.operands[0] if widening else None
    if source and source.dtype.is_integer and x.dtype.holds(source.dtype.min, source.dtype.max):
        return Tile(source)
    return x


def _matrices(
    x: Symbolic, batch: Sequence[int], rows: Sequence[int], columns: Sequence[int]
) -> Any:
    shape = (*_sizes(x, batch), prod(_sizes(x, rows)), prod(_sizes(x, columns)))
    return x.transpose((*batch, *rows, *columns)).reshape(shape)


def _product(node: Node, a: Symbolic, b: Symbolic, multiply: Callable[..., Any] = matmul) -> Any:
    """`multiply`, in the types and with the precision that the node asks for."""
    dtype, algorithm = node.result.dtype, _algorithm(node)
    a, b = (cast(x, u8) if x.dtype is boolean else x for x in (a, b))
    if algorithm is None and (a.dtype.is_float or b.dtype.is_float):
        if dtype is f64 or a.dtype.is_float != b.dtype.is_float:
            common = f64 if dtype is f64 else common_float([a.dtype, b.dtype])
            a, b = cast(a, common), cast(b, common)
        # Only a product of f32 operands is subject to auto-cast.
        is_precise = set(node.attributes.get("precision_config", ())) - {"DEFAULT"}
        if is_precise and common_float([a.dtype, b.dtype]) is f32:
            algorithm = DotAlgorithm.PRESETS["F32_F32_F32"]
    if a.dtype is b.dtype is i32:
        # The sum of whole products could need more than 64 bits. That of each half's cannot.
        high = multiply(cast(a >> 16, i16), b, name=f"{node.layer}.high")
        return (high << 16) + multiply(cast(a & 0xFFFF, u16), b, name=f"{node.layer}.low")
    out_dtype = None if dtype is boolean else dtype
    return multiply(a, b, algorithm=algorithm, out_dtype=out_dtype, name=node.layer)


def _algorithm(node: Node) -> DotAlgorithm | None:
    given = node.attributes.get("algorithm") if node.operation == "dot_general" else None
    if given is None:
        return None
    lhs, rhs, total = (_PRECISION_TYPES[name] for name in given["types"])
    lhs_count, rhs_count, products, is_imprecise = given["numbers"]
    algorithm = DotAlgorithm(lhs, rhs, total, lhs_count, rhs_count, products, bool(is_imprecise))
    return resolved(algorithm)[1]


def unsupported_product(node: Node) -> str | None:
    floats = [operand.dtype.is_float for operand in node.operands]
    if any(floats) and not node.result.dtype.is_float:
        return "float operands and an integer result"
    try:
        algorithm = _algorithm(node)
    except (KeyError, InputError, UnsupportedError):
        given = node.attributes["algorithm"]
        return f"the algorithm <{', '.join(map(str, given['types'] + given['numbers']))}>"
    return "an algorithm on integers" if algorithm and not all(floats) else None


def _combiner(node: Node) -> ScalarName | None:
    name = COMBINERS.get(node.attributes["combiner"])
    if name and node.result.dtype is boolean:
        return ON_TRUTH_VALUES.get(name, name)
    return name if name in REDUCTIONS else None


def _terms_of(node: Node, x: Symbolic) -> Symbolic:
    # JAX widens before every sum of narrow floats, which must not hide them from promotion.
    x = Tile(before_widening(x.read())) if _combiner(node) == "add" else x
    return cast(x, f64) if node.result.dtype is f64 else x


def reduce(node: Node, x: Symbolic, start: Symbolic) -> Any:
    name, dtype, axes = _combiner(node), node.result.dtype, node.attributes["dimensions"]
    assert name is not None, "unsupported_reduce has refused it"
    x = _terms_of(node, x)
    if constant_of(start.read()) == identity(name, dtype):
        return REDUCTIONS[name](x, axes, out_dtype=dtype)
    return _from_start(name, x, start, lambda terms: REDUCTIONS[name](terms, axes))


def _from_start(
    fn: ScalarName, x: Symbolic, start: Symbolic, fold: Callable[[Symbolic], Any]
) -> Any:
    """`fold(x)`, combined with the init value. Only the whole of a sum has to fit."""
    if fn != "add" or x.dtype is not i64:
        return elementwise(fn, fold(x), start)
    high, low = fold(x >> 32) + (start >> 32), fold(x & _LOW_HALF) + (start & _LOW_HALF)
    return ((high + (low >> 32)) << 32) | (low & _LOW_HALF)


def unsupported_reduce(node: Node) -> str | None:
    if len(node.results) > 1:
        return "several operands, as argmax has"
    return None if _combiner(node) else "a body other than a sum, maximum, minimum, any or all"


def _norm(node: Node, x: Symbolic, what: SumKind = "batch_norm") -> BatchNorm:
    return BatchNorm(x, node.attributes["epsilon"], node.attributes["feature_index"], what)


def batch_norm_inference(
    node: Node, x: Symbolic, scale: Symbolic, offset: Symbolic, mean: Symbolic, variance: Symbolic
) -> Any:
    norm = _norm(node, x)
    return norm.normalised(norm.statistics(mean, variance), scale, offset)


def batch_norm_training(node: Node, x: Symbolic, scale: Symbolic, offset: Symbolic) -> Any:
    norm = _norm(node, x)
    statistics = norm.statistics()
    normalised = norm.normalised(statistics, scale, offset)
    return normalised, statistics.mean.reshape(-1), statistics.var.reshape(-1)


def batch_norm_grad(
    node: Node, x: Symbolic, scale: Symbolic, mean: Symbolic, variance: Symbolic, grad: Symbolic
) -> Any:
    norm = _norm(node, x, "batch_norm_grad")
    # The statistics are given, but stand for the batch's own, so the gradient goes through them.
    for_x, for_scale, for_offset = norm.gradients(
        grad, norm.statistics(mean, variance), scale, of_mean=True, of_var=True
    )
    return for_x, for_scale.reshape(-1), for_offset.reshape(-1)


def _steps(node: Node, name: str, rank: int) -> Shape:
    return tuple(map(int, node.counted(name, node.attributes.get(name) or (1,) * rank, rank, 1)))


def _padding(node: Node, rank: int) -> Widths:
    widths = node.attributes.get("padding") or [0] * 2 * rank
    return paired(node.counted("padding", widths, 2 * rank, None))


def pitches_for(x: Symbolic, pitches: Sequence[int]) -> Shape:
    """An empty axis has no gaps, so a dimension that has some must be at least 1."""
    pairs = zip(pitches, x.shape, strict=True)
    return tuple(pitch if pitch > 1 and at_most(1, n) else 1 for pitch, n in pairs)


def convolution(node: Node, x: Symbolic, w: Symbolic) -> Any:
    x_axes, w_axes, y_axes = node.attributes["dimension_numbers"]
    rank, groups = x.ndim - 2, node.attributes["feature_group_count"]
    x, w = _unwidened(x).transpose(x_axes), _unwidened(w).transpose(w_axes)
    reversals = enumerate(node.attributes.get("window_reversal") or (), 1)
    w = reversed_along(w, [axis for axis, is_reversed in reversals if is_reversed])
    if (batch_groups := node.attributes["batch_group_count"]) > 1:
        # Each part of the batch becomes a group of channels.
        parts = x.reshape(batch_groups, -1, *x.shape[1:])
        parts = parts.transpose(*range(1, x.ndim), 0, x.ndim)
        x, groups = parts.reshape(*parts.shape[:-2], -1), batch_groups
    pitches = pitches_for(x, (1, *_steps(node, "lhs_dilation", rank), 1))
    strides, dilations = _steps(node, "window_strides", rank), _steps(node, "rhs_dilation", rank)
    window = Sliding(w.shape[1:-1], strides, dilations, _padding(node, rank))

    def convolve(part: Sliding, image: Symbolic, filters: Symbolic, _: None, **more: Any) -> Any:
        return _product(node, image, filters, partial(part.convolve, groups=groups, **more))

    sums = Spread(x, filled(0, x.dtype), pitches[1:-1]).convolved(convolve, window, w)
    return sums.transpose([y_axes.index(n) for n in range(x.ndim)])


def _running_axis(node: Node, shape: Shape) -> tuple[int, bool] | None:
    """If each window is a prefix along one axis, as in `cumsum`: that, and whether from its end."""
    rank, sizes = len(shape), tuple(node.attributes["window_dimensions"])
    names = "window_strides", "base_dilations", "window_dilations"
    if any(set(_steps(node, name, rank)) != {1} for name in names):
        return None
    for axis, n in enumerate(shape):
        for ends in ((n - 1, 0), (0, n - 1)):
            wanted = [(n, ends) if other == axis else (1, (0, 0)) for other in range(rank)]
            if n != 1 and list(zip(sizes, _padding(node, rank), strict=False)) == wanted:
                return axis, ends[0] == 0
    return None


def reduce_window(node: Node, x: Symbolic, start: Symbolic) -> Any:
    fn, dtype, rank = _combiner(node), node.result.dtype, x.ndim
    assert fn is not None, "unsupported_reduce has refused it"
    x = _terms_of(node, x)
    if not rank:
        return elementwise(fn, x, start)
    pitches, padding = pitches_for(x, _steps(node, "base_dilations", rank)), _padding(node, rank)
    is_plain = constant_of(start.read()) == identity(fn, dtype)
    if is_plain and (running := _running_axis(node, x.shape)):
        flipped = running[:1] * running[1]
        results = scan(reversed_along(x, flipped), running[0], fn, node.layer, dtype)
        return reversed_along(results, flipped)
    if is_plain:
        x, padding, _ = spread_inside(x, filled(identity(fn, x.dtype), x.dtype), pitches, padding)
    else:
        # The padding holds the init value, and so counts in a sum.
        check_padded(spread_shape(x.shape, pitches, padding))
        x, padding = spread(cast(x, dtype), cast(start, dtype), pitches, padding), ((0, 0),) * rank
    fold = partial(
        pooled,
        fn=fn,
        sizes=_steps(node, "window_dimensions", rank),
        strides=_steps(node, "window_strides", rank),
        padding=padding,
        dilations=_steps(node, "window_dilations", rank),
        name=node.layer,
    )
    return fold(x, out_dtype=dtype) if is_plain else _from_start(fn, x, start, fold)
