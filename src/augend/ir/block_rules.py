"""The operands and type rules of the ops on block-scaled weights.

After its first operand, such an op has the codes, the scales and then the parts that `extras`
names, all packed as `numerics/blocks.py` describes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from augend.ir.attributes import Attrs
from augend.ir.core import Op, Type
from augend.ir.requirements import agree
from augend.ir.type_rules import need, tile
from augend.numerics.blocks import GROUP, PANEL, Encoding
from augend.numerics.dtypes import DType, bf16, f16, f32, i8, i32, u8
from augend.numerics.integers import ceil_div

T = TypeVar("T")

_FLOATS = f16, bf16, f32
_PART_TYPES: dict[str, tuple[DType, ...]] = {
    "codes": (i32,),
    "scales": _FLOATS,
    "zeros": (u8, *_FLOATS),
    "subscales": (i8, u8),
    "minima": _FLOATS,
    "subminima": (i8, u8),
    "row_scales": (f32,),
    "row_sums": (i32,),
}
ROUNDED = "row_scales", "row_sums"
"""A product whose activations have been rounded already takes i8, and these for each block."""
BLOCK_SUMS, WIDENED = "block sums", "widened"
"""The kernels of an NPU."""


def encoding_in(attrs: Attrs) -> Encoding:
    return Encoding(attrs["bits"], attrs["block"], attrs["zero"], attrs.get("table", ()))


def parts_in(attrs: Attrs, parts: Sequence[T]) -> dict[str, T]:
    return dict(zip(("codes", "scales", *attrs.get("extras", ())), parts, strict=True))


def encoding_of(op: Op) -> Encoding:
    return encoding_in(op.attrs)


def sums_blocks(op: Op) -> bool:
    """Whether a product adds each block in integers. An NPU may multiply floats instead."""
    return bool(op.attrs.get("rounds")) and op.attrs.get("kernel") != WIDENED


def parts_of(op: Op, operands: Sequence[T]) -> dict[str, T]:
    """All the operands but the first, by name."""
    return parts_in(op.attrs, operands[1:])


def _matrix(attrs: Attrs, given: Sequence[Type], rows: int) -> dict[str, Type]:
    encoding, names = encoding_in(attrs), attrs.get("extras", ())
    need(not encoding.problem(), "{}", encoding.problem())
    is_shape = [type(n) is int and n >= 0 for n in attrs["shape"]] == [True, True]
    need(is_shape, "{} is not the shape of a matrix", attrs["shape"])
    is_listed = (
        len(_PART_TYPES.keys() & {"codes", "scales", *names}) == len(names) + 2 == len(given)
    )
    need(is_listed, "extras must name each operand after the scales, from {}", [*_PART_TYPES][2:])
    parts, (depth, columns) = parts_in(attrs, given), attrs["shape"]
    need("minima" in parts or "subminima" not in parts, "subminima need minima")
    need("zeros" not in parts or not encoding.zero, "zero must be 0 where there are zeros")

    stored, panels = encoding.stored_depth(depth), ceil_div(columns, PANEL)
    blocks, spans = stored // encoding.block, (*parts["scales"].shape, 0, 0)[1]
    need(spans == blocks or (spans and blocks % spans == 0), "a scale is for whole blocks")
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(ROUNDED, (rows, blocks))
    shapes |= dict.fromkeys(("scales", "minima"), (panels, spans, PANEL))
    shapes["codes"] = panels, stored // GROUP, encoding.bits, PANEL
    for name, part in parts.items():
        shape = shapes.get(name, (panels, blocks, PANEL))
        suits = part.kind == "tile" and part.dtype in _PART_TYPES[name] and part.shape == shape
        need(suits, "the {} cannot be {}; they need the shape {}", name, part, shape)
    return parts


def block_matmul(attrs: Attrs, x: Type, *given: Type) -> Type:
    need(x.kind == "tile" and len(x.shape) == 2, "the activations are a matrix, not {}", x)
    parts, (depth, columns) = _matrix(attrs, given, x.shape[0]), attrs["shape"]
    if parts.keys() & ROUNDED:
        is_rounded = x.dtype is i8 and attrs.get("rounds") and parts.keys() >= {*ROUNDED}
        need(is_rounded, "rounded activations are i8, with row_scales and row_sums")
        depth = encoding_in(attrs).stored_depth(depth)
    else:
        need(x.dtype.is_float and x.dtype.bits <= 32, "the activations cannot be {}", x.dtype)
    need(agree(x.shape[1], depth), "the activations are {}, but need {} columns", x, depth)
    return tile(f32, (x.shape[0], columns))


def block_lookup(attrs: Attrs, places: Type, *given: Type) -> Type:
    is_line = places.kind == "tile" and places.dtype is i32 and len(places.shape) == 1
    need(is_line, "the columns' numbers are a line of i32, not {}", places)
    need(not _matrix(attrs, given, 0).keys() & ROUNDED, "a lookup has no activations")
    return tile(f32, (places.shape[0], attrs["shape"][0]))
