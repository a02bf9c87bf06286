"""What pto-isa's tile instructions compute, and the limits that its headers put on them."""

from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

TYPES = {
    "i8": np.int8, "ui8": np.uint8, "i16": np.int16, "i32": np.int32, "i64": np.int64,
    "f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn, "f8E5M2": ml_dtypes.float8_e5m2,
}  # fmt: skip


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
