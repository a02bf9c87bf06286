"""Accumulators and stores: the part of the language that only kernels have."""

from __future__ import annotations

from typing import Any, Unpack

from augend.errors import ProtocolError
from augend.ir import Attrs, Function, Op, OpName, Shape, Type, Value, Values
from augend.ir.expressions import constant_of, sources
from augend.ir.phases import AccPhase, StorePhase
from augend.ir.rewrite import Rewriter
from augend.ir.sizes import least
from augend.lang.arithmetic import as_dtype, cast, common_float, flag, symbolic
from augend.lang.loop_indices import as_extent
from augend.lang.products import zero_point_operands
from augend.lang.trace import Trace, current, refusal
from augend.lang.values import Accumulator, Extent, Out, Symbolic, Tensor, Tile
from augend.numerics.dtypes import DType, DTypeLike, f32, f64, i32, i64


def _in_kernel(name: str) -> Trace:
    trace = current()
    if trace.builder.level == "graph":
        raise refusal(f"{name} belongs in an @ag.kernel; a graph works on whole arrays")
    return trace


def _append(name: OpName, operands: Values, result: Type, /, **attrs: Unpack[Attrs]) -> Op:
    """Adds an op whose accumulator has its largest shape; `with_true_extents` settles that."""
    builder = current().builder
    builder.ops.append(Op(name, tuple(operands), attrs, (Value(result),), builder.location))
    return builder.ops[-1]


def block_shape(a: Tensor, b: Tensor) -> tuple[int, int, int]:
    """Rows, columns and depth of the blocks in which the target best multiplies `a` by `b`."""
    trace, left, right = _in_kernel("ag.block_shape"), symbolic(a), symbolic(b)
    if min(left.ndim, right.ndim) < 2:
        raise refusal(f"ag.block_shape takes matrices, not {left.shape} and {right.shape}")
    assert trace.block_shape is not None
    first, second = (Type("tile", x.dtype, x.shape) for x in (left, right))
    return trace.block_shape(first, second, is_constant(right))


def is_constant(array: Symbolic) -> bool:
    return sources(array.read()) <= {p.value for p in current().builder.params if p.is_constant}


def _exceeds(size: int, limit: int) -> bool:
    return least(limit - size) < 0


def acc(shape: tuple[int, int], dtype: DTypeLike, *, init: Any = None) -> Accumulator:
    """A new accumulator of at most `shape`, which starts at zero or at `init`."""
    trace, total = _in_kernel("ag.acc"), as_dtype(dtype)
    listed = shape if isinstance(shape, tuple | list) else ()
    sizes = tuple(as_extent(n, "a dimension") for n in listed)
    if len(sizes) != 2 or min(map(least, sizes)) < 0:
        raise refusal(f"an accumulator's shape is (rows, columns), not {shape!r}")
    # Only a dot algorithm can ask for a narrow one.
    if total not in (i32, i64, f32, f64) and not trace.product_attrs.get("wide"):
        raise refusal(f"an accumulator is ag.i32, ag.i64, ag.f32 or ag.f64, not {total}")
    first = symbolic(0 if init is None else init)
    start = (first if first.dtype is i64 and total is i32 else stored_as(first, total)).read()
    given = (1, 1, *start.shape)[-2:]
    if len(start.shape) > 2 or any(
        n != 1 and _exceeds(n, most) for n, most in zip(given, sizes, strict=True)
    ):
        raise refusal(f"init has shape {start.shape}, more than the accumulator's {sizes}")

    name = trace.name_of_sum("acc", trace.assigning or "acc")
    op = _append("acc", [start], Type("acc", total, sizes), dtype=total, name=name)
    unwritten = tuple(most if n == 1 else n for n, most in zip(given, sizes, strict=True))
    trace.extents[op] = accumulator = Accumulator(op.result, Extent(), unwritten)
    return accumulator


def scratch(shape: Shape, dtype: DTypeLike) -> Out:
    """An array of zeros that the kernel can write and read, until the end of this iteration."""
    builder = _in_kernel("ag.scratch").builder
    given = shape if isinstance(shape, tuple | list) else (shape,)
    array = unfilled(tuple(given), as_dtype(dtype))
    builder.store(array.buffer, builder.const(0, array.dtype))
    return array


def unfilled(shape: Shape, dtype: DType) -> Out:
    """Scratch space for a library kernel, which must write each element before it reads it."""
    sizes = tuple(as_extent(n, "a dimension") for n in shape)
    return Out(current().builder.emit("alloc", dtype=dtype, shape=sizes))


def _open(accumulator: Any, user: str) -> Accumulator:
    if not isinstance(accumulator, Accumulator):
        raise refusal(f"{user} takes an accumulator, not {accumulator!r}; make one with ag.acc")
    return accumulator


def _phase(phase: Any, kind: type[AccPhase | StorePhase]) -> dict[str, Any]:
    if phase is not None and not isinstance(phase, kind):
        choices = ", ".join(f"ag.{kind.__name__}.{member.name}" for member in kind)
        raise refusal(f"phase must be one of {choices}, not {phase!r}; or leave it out")
    return {} if phase is None else {"phase": phase}


def mma(
    acc: Accumulator, a: Any, b: Any, *, zero_points: Any = None, phase: AccPhase | None = None
) -> Accumulator:
    """Adds `(a - za) @ (b - zb)` to an accumulator. Only the one returned may be used again.

    Of two stacks of matrices, it adds each pair's product in order.
    """
    builder, total = _in_kernel("ag.mma").builder, _open(acc, "ag.mma")
    left, right = symbolic(a), symbolic(b)
    if min(left.ndim, right.ndim) < 2 or left.shape[:-2] != right.shape[:-2]:
        raise refusal(
            f"ag.mma takes two matrices, or two equal stacks of them, not shapes {left.shape} and "
            f"{right.shape}"
        )
    if all(x.dtype.is_float for x in (total, left, right)) and left.dtype is not right.dtype:
        wide = common_float([left.dtype, right.dtype])
        left, right = cast(left, wide), cast(right, wide)
    extent = (left.shape[-2], right.shape[-1])
    if any(map(_exceeds, extent, total.shape)):
        raise refusal(
            f"the product has shape {extent}, more than the accumulator's {total.shape}; "
            "enlarge the accumulator or take smaller tiles"
        )
    if total.extent.shape not in (None, extent):
        raise refusal(
            f"the product has shape {extent}, but this accumulator's other products have "
            f"{total.extent.shape}; use a separate accumulator"
        )
    operands = [left.read(), right.read(), *zero_point_operands(zero_points, left, right)]
    written = _phase(phase, AccPhase)
    # The op is built once for its type check, which must see the extent and not the capacity.
    builder.append("mma", Value(Type("acc", total.dtype, extent)), *operands, **written)
    builder.ops.pop()
    total.extent.fix(extent)
    attrs = current().product_attrs
    op = _append("mma", [total.value, *operands], total.value.type, **written, **attrs)
    return Accumulator(op.result, total.extent)


def drain(acc: Accumulator) -> Any:
    """Closes an accumulator and gives its sums, in the extent of its operands."""
    _in_kernel("ag.drain")
    return _drain(_open(acc, "ag.drain"))


def drain_low_bits(acc: Accumulator) -> Any:
    """Drains with wrapping, for library kernels that have proved a larger total to fit."""
    return _drain(_open(acc, "ag.drain"), **({"wrap": True} if acc.dtype.is_integer else {}))


def _drain(total: Accumulator, **attrs: Any) -> Tile:
    unwritten = total.extent.shape is None
    shape: Shape = total.extent.shape or total.unwritten_shape
    total.extent.fix(shape)
    op = _append("drain", [total.value], Type("tile", total.dtype, shape), **attrs)
    return Tile(op.result, elastic=unwritten)


def stored_as(array: Symbolic, dtype: DType) -> Symbolic:
    """The conversion that a store makes, which never rounds to an integer."""
    number = constant_of(array.value) if isinstance(array, Tile) else None
    is_whole = number is not None and number % 1 == 0 and dtype.holds(int(number), int(number))
    if array.dtype.is_float and not dtype.is_float and not is_whole:
        raise refusal(
            f"{array.dtype} cannot become {dtype} unasked; round it with ag.cast(x, ag.{dtype})"
        )
    converted: Symbolic = cast(array, dtype)
    return converted


def store(view: Out, value: Any, *, phase: StorePhase | None = None, atomic: bool = False) -> None:
    """Writes a view of an output; with `atomic`, adds to it. An accumulator is drained first."""
    builder = _in_kernel("assigning to a subscript").builder
    if not isinstance(view, Out):
        raise refusal(
            "an input cannot be written; annotate the parameter as ag.Out"
            if isinstance(view, Tensor)
            else "only a view of an ag.Out can be written; compute a new tile, as with ag.where, "
            "or use ag.scratch(shape, dtype)"
        )
    written = _phase(phase, StorePhase)
    if isinstance(value, Accumulator):
        value = _drain(value, **written)
    elif phase:
        problem = "a final store clears an accumulator's flag, but this stores a tile"
        raise refusal(f"{problem}; pass the accumulator itself, or no phase", ProtocolError)
    tile = stored_as(symbolic(value), view.dtype)
    if isinstance(tile, Tile) and tile.elastic:
        tile = tile[tuple(slice(n) for n in (1, 1, *view.shape)[-tile.ndim :])]
    while tile.ndim > view.ndim and tile.shape[0] == 1:
        tile = tile[0]
    builder.store(view.buffer, tile.read(), view.window, atomic=flag(atomic, "atomic"))


class _TrueExtents(Rewriter):
    def __init__(self, function: Function, trace: Trace) -> None:
        super().__init__(function)
        self.accumulators = trace.extents

    def rewrite(self, op: Op) -> Values:
        if op not in self.accumulators:
            return self.copy(op)
        accumulator = self.accumulators[op]
        return self.copy(op, shape=accumulator.extent.shape or accumulator.unwritten_shape)


def with_true_extents(trace: Trace) -> Function:
    """Finishes a capture, shrinking each accumulator to the extent of its operands."""
    return _TrueExtents(trace.builder.finish(), trace).run(keep_accumulators=True)
