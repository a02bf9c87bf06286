"""What pto-isa's tile instructions compute, and the limits that its headers put on them."""

import operator
from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

TYPES = {
    "i8": np.int8, "ui8": np.uint8, "i16": np.int16, "i32": np.int32, "i64": np.int64,
    "f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn, "f8E5M2": ml_dtypes.float8_e5m2,
}  # fmt: skip
CONVERSIONS = {
    "f32": "f16 bf16 i16 i32 f8E4M3FN f8E5M2", "f16": "f32 i32 i16 i8 ui8", "bf16": "f32",
    "i16": "f16 f32", "i32": "f32 i16", "i8": "f16", "ui8": "f16",
    "f8E4M3FN": "f32", "f8E5M2": "f32",
}  # fmt: skip
BINARY = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv,
    "max": np.maximum, "min": np.minimum, "shl": operator.lshift, "shr": operator.rshift,
}  # fmt: skip
UNARY = {"tabs": np.abs, "tsqrt": np.sqrt, "texp": np.exp, "tlog": np.log}
ACROSS = {"trowsum": np.add, "trowmax": np.maximum, "trowmin": np.minimum}


class Form(NamedTuple):
    loc: str
    dtype: str
    rows: int
    cols: int
    v_row: int
    v_col: int
    blayout: str
    slayout: str

    @property
    def valid(self):
        return self.v_row, self.v_col

    @property
    def item(self):
        return np.dtype(TYPES[self.dtype]).itemsize

    @property
    def fractal(self):
        if self.slayout == "none_box":
            return 1, 32 // self.item
        if (self.loc, self.rows) == ("left", 1):
            return 1, 512 // self.item
        if self.loc == "acc":
            return 16, 16
        return (16, 32 // self.item) if self.slayout == "row_major" else (32 // self.item, 16)


@cache
def places(form):
    """How many elements from the tile's start each valid one lies."""
    height, width = form.fractal
    assert form.rows % height == form.cols % width == 0
    assert 0 < form.v_row <= form.rows
    assert 0 < form.v_col <= form.cols
    (down, row), (across, column) = map(divmod, np.indices(form.valid), form.fractal)
    if form.blayout == "row_major":
        block = down * (form.cols // width) + across
    else:
        block = across * (form.rows // height) + down
    within = column * height + row if form.slayout == "col_major" else row * width + column
    return block * height * width + within


def check_move(tile, view):
    """Between a tile and global memory."""
    down, across = view.strides if view.layout == "nd" else view.strides[::-1]
    assert across == 1
    assert view.shape == tile.valid
    assert (view.layout == "dn") == (tile.slayout == "col_major")
    if tile.loc == "vec":
        assert down >= tile.v_col
        assert tile.v_row < 4096
    else:
        assert 0 < down <= (65535 if tile.slayout != "none_box" and tile.loc == "mat" else 2**31)


def extract(out, source, values, top, left):
    if source.slayout == "none_box":
        assert (out.loc, out.rows, source.rows, top) == ("left", 1, 1, 0)
        assert source.cols % out.fractal[1] == left % out.fractal[1] == 0
        return values[:, left : left + out.v_col]
    assert out.rows > 1
    transposes = source.slayout != out.slayout
    units = [max(source.fractal)] * 2 if transposes else source.fractal
    for start, size, room, unit in zip(
        (top, left), (out.rows, out.cols), (source.rows, source.cols), units, strict=True
    ):
        assert start % unit == size % unit == room % unit == 0
        assert start + size <= room
    return values[top : top + out.v_row, left : left + out.v_col]


def product(name, out, left, right, a, b):
    """The cube takes its strides from the valid extents, so no operand may have spare fractals.
    A GEMV reads a plain row, and any other product reads fractals."""
    assert name.startswith("tgemv" if left.rows == 1 else "tmatmul")
    for form in (out, left, right):
        assert form.rows - form.v_row < form.fractal[0]
        assert form.cols - form.v_col < form.fractal[1]
    assert (left.loc, right.loc, out.loc) == ("left", "right", "acc")
    assert (left.dtype, out.dtype) == (right.dtype, "i32" if left.dtype == "i8" else "f32")
    return a.astype(np.float64) @ b.astype(np.float64)


def _converted(out, source, x, attributes):
    assert out.dtype in CONVERSIONS[source.dtype].split()
    assert "RINT" in attributes
    if "i" not in out.dtype:
        assert "OFF" in attributes
        return x.astype(TYPES[out.dtype])
    limits = np.iinfo(TYPES[out.dtype])
    return np.clip(np.rint(np.nan_to_num(x.astype(np.float64))), limits.min, limits.max)


def vector(name, out, forms, values, attributes):
    """`forms` has None for a scalar."""
    x, source = values[0], forms[0]
    assert all(form.loc == "vec" for form in (out, *forms) if form)
    if name == "texpands":
        assert out.dtype in ("i16", "i32", "f16", "f32")
        return x
    if name == "tcvt":
        assert out[2:] == source[2:]
        return _converted(out, source, x, attributes)
    assert out.dtype == source.dtype != "i64"
    if name in ("trowexpand", "tcolexpand"):
        assert source.valid == ((out.v_row, 1) if name == "trowexpand" else (1, out.v_col))
        return x
    if name in ACROSS:
        assert out.valid == (source.v_row, 1)
        return ACROSS[name].reduce(x, 1, x.dtype, keepdims=True)
    assert all(form == out for form in forms if form)
    if name == "tmov":
        return x
    if name in UNARY:
        assert out.dtype == "f32"
        return UNARY[name](x)
    fn, y = name[1:4], np.asarray(values[1], x.dtype)
    assert name not in ("tmaxs", "tmins") or out.dtype == "f32"
    assert (name == f"t{fn}s") == (forms[1] is None)
    assert out.dtype in {"div": ["f32"], "shl": ["i32"], "shr": ["i32"]}.get(fn, ["i32", "f32"])
    return BINARY[fn](x, y)
