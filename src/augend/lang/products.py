"""Matrix products of whole arrays: NumPy's shape rules, down to the `contract` op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from augend.errors import InputError, UnsupportedError
from augend.ir import OpName, Shape, Value
from augend.ir.expressions import constant_of
from augend.ir.requirements import agree
from augend.ir.type_rules import IllTyped, broadcast
from augend.ir.window import broadcasts_to
from augend.lang.arithmetic import as_dtype, cast, limited, symbolic, where
from augend.lang.packed_weights import Weights
from augend.lang.rescaling import pair
from augend.lang.trace import current, refusal
from augend.lang.values import Symbolic, Tile, is_number
from augend.numerics import algorithms
from augend.numerics.algorithms import TERMS, DotAlgorithm
from augend.numerics.block_scaled import BlockScaled
from augend.numerics.dtypes import DType, DTypeLike, bf16, f32, f64, i32, i64
from augend.numerics.floats import is_narrow, rounded
from augend.runtime.binding import as_array


def zero_point_operands(zero_points: Any, a: Symbolic, b: Symbolic) -> list[Value]:
    """Both zero points, shaped to broadcast against their matrices; none if both are zero."""
    if zero_points is None:
        return []
    operands = []
    if a.dtype.is_float or b.dtype.is_float:
        raise refusal("floats have no zero points; leave zero_points out")
    sides = (("first", "row", a, -2), ("second", "column", b, -1))
    for given, (which, line, matrix, axis) in zip(pair(zero_points), sides, strict=True):
        dtype = matrix.dtype
        zero = limited(
            given, dtype.min, dtype.max, f"the zero point of the {which} ({dtype}) operand"
        )
        shape = zero.shape if zero.ndim != 1 else (zero.size, 1) if axis == -2 else (1, zero.size)
        # A zero point may vary along any axis but the one that is summed over.
        most = [
            1 if place == -3 - axis else n for place, n in enumerate(matrix.shape, -matrix.ndim)
        ]
        if not broadcasts_to(shape, tuple(most)):
            raise refusal(
                f"the {which} zero point has shape {zero.shape}; give one value, or one for each "
                f"{line} of the {which} operand, which has {matrix.shape[axis]}"
            )
        uniform = zero.size == 1 or (zero.size and constant_of(zero.value) is not None)
        operands.append((zero[(0,) * zero.ndim] if uniform else zero.reshape(shape)).read())
    return [] if all(constant_of(zero) == 0 for zero in operands) else operands


def typed_bias(
    bias: Any, a: DType, b: DType, algorithm: DotAlgorithm | None, wanted: DType | None = None
) -> Any:
    """A list has no dtype, so a float product's bias is rounded to the accumulator's type."""
    if not isinstance(bias, list | tuple):
        return bias
    values = as_array(bias, "the bias")
    if not (a.is_float and b.is_float):
        return bias
    as_dtype(values.dtype)  # Refuses complex numbers.
    return rounded(
        values, algorithm.accumulation_type if algorithm else _float_sum_type(a, b, wanted)
    )


def _float_sum_type(*types: DType | None) -> DType:
    return f64 if f64 in types else f32


def _resolved(given: Any) -> tuple[str, DotAlgorithm]:
    try:
        return algorithms.resolved(given)
    except (InputError, UnsupportedError) as error:
        raise refusal(str(error), type(error)) from None


def _parts(x: Symbolic, dtype: DType, count: int) -> list[Symbolic]:
    """Splits `x` into `count` terms of `dtype`. Truncation keeps each remainder exact."""
    builder, parts = current().builder, list[Symbolic]()
    for _ in range(count - 1):
        x = cast(x, f32)
        parts.append(Tile(builder.emit("cast", x.read(), dtype=dtype, truncate=True)))
        x = x - cast(parts[-1], f32)
    return [*parts, cast(x, dtype)]


def _by_algorithm(
    given: Any, a: Symbolic, b: Symbolic, contract: Callable[..., Symbolic]
) -> Symbolic:
    """Expands a float product by its dot algorithm, such as three bf16 products for one in f32.

    `contract(a, b, **attrs)` must emit one product of the narrow terms.
    """
    trace, (name, algorithm) = current(), _resolved(given)
    terms = TERMS[algorithm.num_primitive_operations]
    precisions = algorithm.lhs_precision_type, algorithm.rhs_precision_type
    formats = tuple(map(algorithms.operand_type, precisions, (a.dtype, b.dtype)))
    attrs: dict[str, Any] = {"algorithm": name, "given": (a.dtype, b.dtype), "formats": formats}
    attrs["imprecise"] = algorithm.allow_imprecise_accumulation
    with trace.at_full_width():
        # The mark tells auto-cast to leave what comes here alone.
        marked = (
            Tile(trace.builder.emit("cast", x.read(), dtype=x.dtype, wide=True)) for x in (a, b)
        )
        left, right = (
            _parts(x, to, 1 + max(map(max, terms))) for x, to in zip(marked, formats, strict=True)
        )
        if formats[0] is not formats[1]:
            left, right = [cast(left[0], bf16)], [cast(right[0], bf16)]  # It holds every fp8 value.
        *small, large = (contract(left[i], right[j], **attrs) for i, j in terms)
        if not small:
            return large
        total: Any = sum(small[1:], small[0])
        # An infinite operand has a NaN remainder, which must not spoil the infinite product.
        result: Symbolic = where(total != total, 0.0, total) + large
        return result


class Product:
    """What matmul and convolution share: operand and accumulator types, bias and output cast."""

    def __init__(
        self, what: str, a: Symbolic, b: Symbolic, bias: Any, algorithm: Any, out_dtype: Any
    ) -> None:
        builder = current().builder
        self.wanted = None if out_dtype is None else as_dtype(out_dtype)
        chosen = None if algorithm is None else _resolved(algorithm)[1]
        bias = typed_bias(bias, a.dtype, b.dtype, chosen, self.wanted)
        self.bias = offset = None if bias is None else symbolic(bias)
        self.algorithm, self.addend = algorithm, bias if is_number(bias) else offset
        total = _accumulator_type(what, a.dtype, b.dtype, self.wanted)
        if chosen is not None:
            if not total.is_float:
                raise refusal("a dot algorithm is for floats; integer products are always exact")
            total = chosen.accumulation_type
        elif total is f64 or (total.is_float and a.dtype is not b.dtype):
            # The mark keeps a narrow constant from being folded before auto-cast has seen it.
            a, b = (Tile(builder.cast(x.read(), total, wide=is_narrow(x.dtype))) for x in (a, b))
        self.a, self.b, self.total = a, b, total
        self.init: Symbolic = Tile(builder.const(0, total))
        if offset is not None and total.is_integer:
            if not offset.dtype.is_integer:
                raise refusal(
                    f"an integer product takes an integer bias, not {offset.dtype}; add it to the "
                    "result"
                )
            # The bias starts the sum, so that only the true result has to fit.
            self.init = offset if offset.dtype.bits > total.bits else cast(offset, total)

    def summed(
        self,
        op: OpName,
        name: str,
        operands: Sequence[Symbolic],
        zeros: Sequence[Value],
        **own: Any,
    ) -> Symbolic:
        """`operands` are the initial value and the two factors, arranged for `op`."""
        builder, (init, *factors), total = current().builder, operands, self.total
        own |= {"dtype": total, "name": builder.unique(name, "accumulator")}
        own["result"] = self.wanted if total.is_float and self.wanted is not total else None

        def emit(a: Symbolic, b: Symbolic, **attrs: Any) -> Symbolic:
            return Tile(builder.emit(op, init.read(), a.read(), b.read(), *zeros, **own, **attrs))

        a, b = factors
        return emit(a, b) if self.algorithm is None else _by_algorithm(self.algorithm, a, b, emit)

    def finished(self, sums: Symbolic) -> Any:
        if self.addend is not None and self.total.is_float:
            sums = sums + self.addend
        return cast(sums, self.wanted or self.total)


def matmul(
    a: Any,
    b: Any,
    *,
    zero_points: Any = None,
    bias: Any = None,
    algorithm: Any = None,
    out_dtype: DTypeLike | None = None,
    name: str = "matmul",
) -> Any:
    if current().builder.level != "graph":
        raise refusal("a kernel multiplies tiles with ag.acc, ag.mma and ag.drain")
    if isinstance(a, BlockScaled):
        raise refusal("block-scaled weights are the second operand of a product, not the first")
    if isinstance(b, BlockScaled | Weights):
        if zero_points is not None or algorithm is not None:
            raise refusal("block-scaled weights take no zero_points and no algorithm here")
        weights = b if isinstance(b, Weights) else Weights.of(b)
        return _block_matmul(symbolic(a), weights, bias, out_dtype, name)
    left, right = symbolic(a), symbolic(b)
    shape = _result_shape(left.shape, right.shape)
    product = Product("matmul", left, right, bias, algorithm, out_dtype)
    left, right, init = product.a, product.b, product.init
    if product.bias is not None and not broadcasts_to(product.bias.shape, shape):
        raise refusal(
            f"the bias has shape {product.bias.shape}, which does not broadcast to {shape}"
        )

    left = left if left.ndim > 1 else left[None, :]
    right = right if right.ndim > 1 else right[:, None]
    zeros = zero_point_operands(zero_points, left, right)
    full = _result_shape(left.shape, right.shape)
    if init.ndim and shape != full:
        init = init.broadcast(shape).reshape(full)
    # A batch of left operands with one right operand is a single, taller product.
    varies_by_row = (zeros and zeros[0].shape) or any(n != 1 for n in init.shape[:-1])
    if right.ndim == 2 < left.ndim and not varies_by_row:
        left = left.reshape(prod(left.shape[:-1]), left.shape[-1])
        init = init.reshape(init.shape[-1:])
    sums = product.summed("contract", name, (init, left, right), zeros)
    return product.finished(sums.reshape(shape))


def _block_matmul(x: Symbolic, weights: Weights, bias: Any, out_dtype: Any, name: str) -> Any:
    shape, builder = _result_shape(x.shape, weights.layout.shape), current().builder
    if not x.dtype.is_float or x.dtype is f64:
        raise refusal(
            f"block-scaled weights multiply f32 or narrower floats, not {x.dtype}; cast it"
        )
    wanted = f32 if out_dtype is None else as_dtype(out_dtype)
    sums: Any = Tile(builder.const(0, f32, shape))
    if 0 not in (*x.shape, *shape):
        sums = weights.emit(
            "block_matmul",
            weights.layout.padded(x.reshape(prod(x.shape[:-1]), x.shape[-1])),
            name=builder.unique(name, "accumulator"),
            result=None if wanted is f32 else wanted,
        ).reshape(shape)
    if (bias := typed_bias(bias, f32, f32, None)) is not None:
        bias = bias if is_number(bias) else symbolic(bias)
        if not (is_number(bias) or broadcasts_to(bias.shape, shape)):
            raise refusal(f"the bias has shape {bias.shape}, which does not broadcast to {shape}")
        sums = sums + bias
    return cast(sums, wanted)


def _result_shape(a: Shape, b: Shape) -> Shape:
    if not a or not b:
        raise refusal(f"matmul needs arrays of at least one dimension, not shapes {a} and {b}")
    if not agree(a[-1], b[-2 if len(b) > 1 else 0]):
        raise refusal(
            f"shapes {a} and {b} cannot be multiplied: the first needs as many columns as the "
            "second has rows"
        )
    try:
        batch = broadcast(a[:-2], b[:-2])
    except IllTyped:
        raise refusal(f"the batches of shapes {a} and {b} do not broadcast together") from None
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def _accumulator_type(what: str, a: DType, b: DType, wanted: DType | None) -> DType:
    if a.is_float != b.is_float or not (a.is_float or (a.is_integer and b.is_integer)):
        raise refusal(f"{what} takes two integer or two float arrays, not {a} and {b}; use ag.cast")
    if a.is_float:
        return _float_sum_type(a, b, wanted)
    return i64 if wanted is i64 or max(a.bits, b.bits) > 8 else i32
