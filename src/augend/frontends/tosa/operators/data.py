"""Operators that define or rearrange values and compute nothing."""

from __future__ import annotations

from math import prod
from typing import Any

from augend.frontends.data_movement import paired, positions, reversed_along
from augend.frontends.importing import Operand, elements_in
from augend.frontends.limits import shape_problem
from augend.frontends.shapes import shown
from augend.frontends.tosa.graph import Node
from augend.lang import arranging
from augend.lang.arithmetic import cast, limited_where_used
from augend.numerics.dtypes import Array, DType, i32
from augend.numerics.integers import round_up

_PADDING_BYTES = 8
_INFERRED = -1


def decode(node: Node, raw: memoryview, dtype: DType, count: int, what: str) -> Array:
    """Little-endian values, which a writer may have padded, even if there are none."""
    size = count * dtype.itemsize
    node.need(
        size <= len(raw) <= round_up(max(size, 1), _PADDING_BYTES),
        f"{what} has {len(raw):,} bytes, but {count:,} of {dtype} take {size:,}",
    )
    return elements_in(raw[:size], dtype)


def constant(node: Node) -> Operand:
    tensor = node.outputs[0]
    shape = tuple(n for n in tensor.shape or () if isinstance(n, int))
    node.need(shape == tensor.shape, f"a constant has the dynamic shape {shown(tensor.shape)}")
    values = decode(node, tensor.data, node.dtype, prod(shape), "its data").reshape(shape)
    return Operand(values, tensor.name)


def identity(node: Node, x: Operand) -> Operand:
    return x


def _numbers(shape: Operand) -> list[int]:
    assert shape.values is not None, "only CONST_SHAPE gives a shape"
    return [int(n) for n in shape.values.flat]


def _for_each_axis(
    node: Node, x: Operand, shape: Operand, what: str, least: int | None = None, each: int = 1
) -> list[int]:
    node.need(x.shape, "the input has no axis")
    return list(node.counted(what, _numbers(shape), each * x.ndim, least))


def reshape(node: Node, x: Operand, shape: Operand) -> Operand:
    wanted = _numbers(shape)
    # Converters leave the dimension that follows a dynamic batch to be inferred.
    known = [1 if n == _INFERRED else n for n in wanted]
    problem = shape_problem(known)
    node.need(problem is None, f"its new shape {problem}")
    result = tuple(x.size // prod(known) if n == _INFERRED else n for n in wanted)
    node.need(
        wanted.count(_INFERRED) <= 1 and prod(result) == x.size,
        f"shape {shown(x.shape)} cannot be reshaped to {wanted}",
    )
    return x.reshaped(result)


def slice_(node: Node, x: Operand, start: Operand, size: Operand) -> Any:
    starts, sizes = _for_each_axis(node, x, start, "start"), _for_each_axis(node, x, size, "size")
    declared, parts = node.outputs[0].shape or (), []
    for axis, (first, count, extent) in enumerate(zip(starts, sizes, x.shape, strict=True)):
        is_open = count == _INFERRED and declared[axis : axis + 1] in ((), (None,))
        stop = extent if is_open else first + count
        node.need(
            0 <= first < stop <= extent,
            f"start {starts} and size {sizes} are not a part of shape {shown(x.shape)}",
        )
        parts.append(slice(first, stop))
    return x.array[tuple(parts)]


def pad(node: Node, x: Operand, padding: Operand, filler: Operand) -> Any:
    widths = _for_each_axis(node, x, padding, "padding", least=0, each=2)
    return arranging.pad(x.array, paired(widths), node.scalar(filler, "pad_const").array)


def concat(node: Node, *parts: Operand) -> Operand:
    return node.concatenated(parts, node.axis_of(parts[0]))


def transpose(node: Node, x: Operand) -> Any:
    node.need(x.shape, "the input has no axis")
    return node.transposed(x, node.attributes["perms"], "perms")


def reverse(node: Node, x: Operand) -> Any:
    return reversed_along(x.array, [node.axis_of(x)])


def tile(node: Node, x: Operand, multiples: Operand) -> Any:
    return x.tiled(_for_each_axis(node, x, multiples, "multiples", least=1))


def gather(node: Node, table: Operand, indices: Operand) -> Any:
    node.need_rank(table, 3, "the table")
    node.need_rank(indices, 2, "the tensor of indices")
    batch, rows, channels = table.shape
    node.need_shape(indices, (batch, indices.shape[1]), "the tensor of indices")
    row = cast(limited_where_used(indices.parameter, 0, rows - 1, "an index"), i32)[:, :, None]
    places = (positions(3, 0, batch) * rows + row) * channels + positions(3, 2, channels)
    return arranging.gather(table.array.reshape(-1), places)
