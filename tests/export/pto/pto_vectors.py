"""What the vector instructions compute. Each refuses what PTOAS 0.60 does, and what pto-isa's
headers would get wrong on the chip or leave to the scalar unit."""

import operator

import numpy as np
from export.pto.pto_tiles import TYPES

CONVERSIONS = {
    "f32": "f32 f16 bf16 i16 i32 i64", "f16": "f32 i32 i16 i8 ui8", "bf16": "f32 i32",
    "i16": "f16 f32", "i32": "f32 i16 i64", "i64": "f32 i32", "i8": "f16", "ui8": "f16",
}  # fmt: skip
MORE_ON_A5 = {
    "f32": "f8E4M3FN f8E5M2", "f8E4M3FN": "f32", "f8E5M2": "f32", "i8": "i16 i32", "i16": "i32",
}  # fmt: skip
NUMBERS, INTEGERS = ("i16", "i32", "f16", "f32"), ("i16", "i32")
BINARY = {
    "add": (np.add, NUMBERS), "sub": (np.subtract, NUMBERS), "mul": (np.multiply, NUMBERS),
    "max": (np.maximum, NUMBERS), "min": (np.minimum, NUMBERS), "div": (np.divide, ("f32",)),
    "and": (np.bitwise_and, INTEGERS), "or": (np.bitwise_or, INTEGERS),
    "shl": (np.left_shift, INTEGERS), "shr": (np.right_shift, INTEGERS),
}  # fmt: skip
UNARY = {"tabs": np.abs, "tsqrt": np.sqrt, "texp": np.exp, "tlog": np.log}
FOLDS = {"sum": np.add, "max": np.maximum, "min": np.minimum}
WITH_SCRATCH = ("trowsum", "trowmax", "trowmin", "tcolsum", "tsel", "ttrans")
"""Their last input is overwritten."""


def _converted(out, source, x, attributes, is_a5):
    listed = CONVERSIONS.get(source.dtype, "") + " " + MORE_ON_A5.get(source.dtype, "") * is_a5
    assert out.dtype in listed.split()
    assert out.valid == source.valid
    if out.dtype == source.dtype:
        return np.floor(x) if "FLOOR" in attributes else np.rint(x)
    assert "RINT" in attributes
    if "i" not in out.dtype:
        assert "OFF" in attributes
        return x.astype(TYPES[out.dtype])
    assert "ON" in attributes
    # What becomes of a NaN is not documented.
    whole = x if "i" in source.dtype else np.rint(np.nan_to_num(x.astype(np.longdouble), nan=77))
    limits = np.iinfo(TYPES[out.dtype])
    return np.clip(whole.astype(np.longdouble), limits.min, limits.max)


def _compared(out, forms, x, y, attributes, is_a5):
    test = attributes.split("#pto<cmp ")[1][:2]
    assert forms[0].dtype in ("f32", "f16") or is_a5 or test in ("eq", "ne")
    assert not is_a5 or out.cols == forms[0].cols
    assert out.dtype == "ui8"
    return np.packbits(getattr(operator, test)(x, np.asarray(y, x.dtype)), 1, "little")


def _transposed(out, source, spare, x, is_a5):
    side, block = max(16, 32 // out.item), 32 // out.item
    assert out.valid == source.valid[::-1]
    assert is_a5 or out.cols % side == 0
    needed = -(-source.v_row // side) * side * -(-source.v_col // block) * block
    assert spare.rows * spare.cols >= max(needed, source.rows * source.cols)
    return x.T


def _binary(name, out, forms, x, y, is_a5):
    is_by_rows = name.startswith("tcolexpand")
    fn = name.removeprefix("tcolexpand" if is_by_rows else "t")
    fn = fn if forms[1] else fn.removesuffix("s")
    assert forms[1] or name == f"t{fn}s"
    function, types = BINARY[fn]
    assert out.dtype in types
    assert forms[0] == out or (name, forms[0].valid) == ("tadds", out.valid)
    assert forms[1] in (None, out._replace(rows=1, v_row=1) if is_by_rows else out)
    # The first four are wrong or slow on A2, and PTOAS refuses the last on i32.
    assert is_a5 or name not in ("tsubs", "tdivs", "tshl", "tshr", "tands")
    assert is_a5 or not is_by_rows or max(out.rows, out.cols * out.item // 32) <= 255
    assert forms[1] or fn not in ("shl", "shr") or 0 <= y < 8 * out.item
    if fn in ("max", "min") and "f" in out.dtype:
        return np.where(x == y, np.where(np.signbit(x) == (fn == "max"), y, x), function(x, y))
    return function(x, np.asarray(y, x.dtype))


def vector(name, out, forms, values, attributes, is_a5):
    """`forms` has None for a scalar."""
    x, source = values[0], forms[0]
    assert all(form.loc == "vec" for form in (out, *forms) if form)
    if name == "texpands":
        # A2 fills one stretch of memory, whatever the padding.
        assert out.dtype in NUMBERS
        assert out.v_col == out.cols or out.rows == 1
        return x
    if name == "tcvt":
        return _converted(out, source, x, attributes, is_a5)
    if name in ("tcmp", "tcmps"):
        return _compared(out, forms, *values, attributes, is_a5)
    if name == "tsel":
        assert forms[1] == forms[2] == out
        return np.where(np.unpackbits(x, 1, out.v_col, "little"), *values[1:3])
    assert out.dtype == source.dtype != "i64"
    if name in ("trowexpand", "tcolexpand"):
        assert source.valid == ((out.v_row, 1) if name == "trowexpand" else (1, out.v_col))
        return x
    if name[4:] in FOLDS:
        axis = int(name.startswith("trow"))
        assert out.valid == ((source.v_row, 1) if axis else (1, source.v_col))
        return FOLDS[name[4:]].reduce(x, axis, x.dtype, keepdims=True)
    if name == "ttrans":
        return _transposed(out, *forms, x, is_a5)
    if name == "tgather":
        assert out.v_col == out.cols == forms[1].v_col == forms[1].cols
        assert values[1].min() >= 0
        return x[0][values[1]]
    if name == "tmov" or name in UNARY:
        assert source == out
        return x if name == "tmov" else UNARY[name](x.astype(np.float64))
    return _binary(name, out, forms, *values, is_a5)
