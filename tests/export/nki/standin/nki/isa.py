"""The instructions. Each takes keywords alone, and only those that exports use."""

import math
from types import SimpleNamespace

import numpy as np

from nki.launches import Launch, need
from nki.tensors import OUT_OF_BOUNDS, TYPES, Tensor

engine = SimpleNamespace(vector="vector", gpsimd="gpsimd", tensor="tensor", scalar="scalar")
matmul_perf_mode = SimpleNamespace(double_row="double_row")
oob_mode = SimpleNamespace(skip="skip")

_COMPARISONS = "less", "less_equal", "greater", "greater_equal", "equal", "not_equal"
_ARITHMETIC = {
    name: getattr(np, name)
    for name in ("add", "subtract", "multiply", "maximum", "minimum", *_COMPARISONS)
}
_ON_BITS = {
    name: getattr(np, name)
    for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift")
}
_FUNCTIONS = {
    "exp": np.exp, "log": np.log, "tanh": np.tanh, "sqrt": np.sqrt, "erf": np.vectorize(math.erf),
}  # fmt: skip
_VALID = {"log": (2.0**-64, 2.0**64), "sqrt": (2.0**-116, 2.0**118)}
"""Outside these ranges the scalar engine gives invalid results."""


def _issue(name, unit, *tiles, is_in_step=True):
    """Operands of an engine lie on the chip and, if `is_in_step`, in the same partitions."""
    launch = Launch.latest
    launch.executed[name] += 1
    launch.core.instructions += 1
    for tile in tiles:
        launch.core.touch(tile.storage.life)
        need(tile.is_on_chip or unit == "dma", f"{unit} cannot reach HBM")
        need(tile.buffer != "psum" or unit not in ("dma", "gpsimd"), f"{unit} cannot reach PSUM")
        if unit != "dma":
            step = 128 if tile.shape[0] > 64 else 64 if tile.shape[0] > 32 else 32
            need(tile.start_partition % step == 0, "a tile cannot start at this partition")
    if is_in_step and unit != "dma":
        need(len({(t.start_partition, t.shape[0]) for t in tiles}) == 1, "partitions differ")


def _read(tile):
    need(tile.written.all(), "this has not been written")
    return tile.array


def _floats(tile):
    return _read(tile).astype(np.float32)


def _write(dst, values, mark=1):
    need(all(s or n == 1 for s, n in zip(dst.strides, dst.shape, strict=True)), "dst repeats")
    need(values.shape == dst.shape, f"{values.shape} is written to {dst.shape}")
    dst.array[...], dst.written[...] = values, mark


def _convert(dst, values, mark=1):
    """From f32: to nearest even, and integers saturate."""
    values = values.astype(np.float32)
    if "int" in dst.dtype:
        limits = np.iinfo(TYPES[dst.dtype])
        whole = np.nan_to_num(np.rint(values).astype(np.float64), nan=99)  # Nobody says what.
        values = np.clip(whole, limits.min, limits.max)
    elif dst.dtype == "tfloat32":
        bits = values.view(np.uint32)
        nearest = (bits + 0xFFF + (bits >> 13 & 1) >> 13 << 13).view(np.float32)
        values = np.where(np.isnan(values), values, nearest)
    _write(dst, values.astype(TYPES[dst.dtype]), mark)


def _copy(dst, src):
    if dst.dtype == src.dtype:
        _write(dst, _read(src).copy())
    else:
        _convert(dst, _floats(src))


def _dma(name, dst, src, values, marks):
    _issue(name, "dma", dst, src)
    need(values.shape == dst.shape, f"{values.shape} is moved to {dst.shape}")
    dst.claim(writes=True)
    src.claim(writes=False)
    route = tuple("SBUF" if each.is_on_chip else "HBM" for each in (src, dst))
    Launch.latest.moved[route] += values.size * (dst if src.is_on_chip else src).itemsize
    if dst.dtype == src.dtype:
        # Moving unwritten bytes does no harm until something computes with them.
        _write(dst, values.copy(), np.minimum(marks, 1))
    else:
        need(marks.all(), "this has not been written")
        _convert(dst, values)


def dma_copy(*, dst, src, oob_mode="error"):
    if dst is OUT_OF_BOUNDS or src is OUT_OF_BOUNDS:
        need(oob_mode == "skip", "an offset is outside its tensor")
        _issue("dma_copy", "dma", src if dst is OUT_OF_BOUNDS else dst)
        return
    rows = ...
    if src.rows is not None:
        Launch.latest.core.touch(src.rows.storage.life)
        rows = _read(src.rows)[:, 0]
        need(((rows >= 0) & (rows < src.shape[0])).all(), "a row is outside the table")
    _dma("dma_copy", dst, src, src.array[rows], src.written[rows])


def dma_transpose(*, dst, src):
    need(Launch.latest.generation >= 3, "DMAs transpose from trn2 on")
    need(dst.buffer == "sbuf" and dst.dtype == src.dtype, "it fills SBUF, and does not convert")
    need(src.itemsize in (2, 4) and len(src.shape) in (2, 3), "it takes 2 or 4 bytes an element")
    need(src.strides[-1] == src.itemsize == dst.strides[-1], "the innermost axes are dense")
    order = [*range(len(src.shape))][::-1]
    _dma("dma_transpose", dst, src, src.array.T, src.written.transpose(*order, -1))


def nc_transpose(*, dst, data, engine):
    _issue("nc_transpose", engine, dst, data, is_in_step=False)
    need(max(data.shape) <= {"vector": 32, "tensor": 128}[engine], "the tile is too large")
    if engine == "tensor":
        need((data.buffer, dst.buffer) == ("sbuf", "psum"), "it goes from SBUF to PSUM")
        need(Launch.latest.generation >= 3 or np.isfinite(data.array).all(), "trn1 spreads NaN")
    need(dst.dtype == data.dtype and len(data.shape) == 2, "it does not convert")
    _write(dst, _read(data).T.copy())


def core_barrier(*, data, cores):
    launch = Launch.latest
    need(len(launch.cores) == 2 and cores == (0, 1), "a barrier is for a pair of cores")
    need(data.buffer == "shared_hbm", "a barrier is on a shared tensor")
    launch.executed["core_barrier"] += 1
    launch.wait(data.storage)


def tensor_copy(*, dst, src, engine):
    _issue("tensor_copy", engine, dst, src)
    need(engine != "scalar" or Launch.latest.generation >= 3, "trn1's scalar engine cannot copy")
    _copy(dst, src)


def memset(*, dst, value, engine="vector"):
    _issue("memset", engine, dst)
    if "int" in dst.dtype:
        need(type(value) in (int, bool) and -(2**31) <= value < 2**31, "NKI's integers are i32")
        _write(dst, np.full(dst.shape, value, TYPES[dst.dtype]))
    else:
        _convert(dst, np.full(dst.shape, value, np.float32))


def tensor_copy_predicated(*, dst, src, predicate, reverse_pred=False):
    _issue("tensor_copy_predicated", "vector", dst, src, predicate)
    need(predicate.dtype in ("uint8", "uint16", "uint32"), "a predicate is unsigned")
    need(src.dtype == dst.dtype and src.shape == predicate.shape, "src is like dst")
    _write(dst, np.where((_read(predicate) != 0) != reverse_pred, _read(src), _read(dst)))


def _on_bits(dst, op, tile, other, engine):
    need(engine == "vector" and "int" in tile.dtype, "bits are integers, on the vector engine")
    need(dst.dtype == tile.dtype == other.dtype.name, "nothing converts bits")
    if "shift" in op:
        need(tile.dtype.startswith("u") and other.max() < 8 * tile.itemsize, "shifts are logical")
    _write(dst, _ON_BITS[op](_read(tile), other))


def tensor_tensor(*, dst, data1, data2, op, engine):
    _issue("tensor_tensor", engine, dst, data1, data2)
    need(data1.shape == data2.shape, "nothing is broadcast")
    need({data1.buffer, data2.buffer} != {"psum"}, "only one operand may be in PSUM")
    if op in _ON_BITS:
        _on_bits(dst, op, data1, _read(data2), engine)
    elif engine == "gpsimd":
        types = {dst.dtype, data1.dtype, data2.dtype}
        need(types in ({"int32"}, {"uint32"}), "GpSimd computes on 32-bit integers")
        _write(dst, _ARITHMETIC[op](_read(data1), _read(data2)))
    else:
        _convert(dst, _ARITHMETIC[op](_floats(data1), _floats(data2)))


def tensor_scalar(*, dst, data, op0, operand0, engine, reverse0=False):
    is_affine = op0 in ("add", "multiply") and Launch.latest.generation >= 3
    need(engine == "vector" or (engine == "scalar" and is_affine), f"{engine} has no {op0}")
    if isinstance(operand0, Tensor):
        _issue("tensor_scalar", engine, dst, data, operand0)
        need(operand0.dtype == "float32" and operand0.shape[1:] == (1,), "one f32 a partition")
        _convert(dst, _ARITHMETIC[op0](*(_floats(data), _read(operand0))[:: 1 - 2 * reverse0]))
        return
    _issue("tensor_scalar", engine, dst, data)
    need(type(operand0) is (int if op0 in _ON_BITS else float), "the scalar has the wrong type")
    if op0 in _ON_BITS:
        need(not reverse0 and -(2**31) <= operand0 < 2**31, "NKI's integers are i32")
        _on_bits(dst, op0, data, np.array(operand0, TYPES[data.dtype]), engine)
    elif op0 == "abs":
        need(operand0 == 0, "a unary operator takes 0")
        _convert(dst, abs(_floats(data)))
    else:
        _convert(dst, _ARITHMETIC[op0](*(_floats(data), np.float32(operand0))[:: 1 - 2 * reverse0]))


def scalar_tensor_tensor(*, dst, data, op0, operand0, op1, operand1):
    column = [operand0] * isinstance(operand0, Tensor)
    _issue("scalar_tensor_tensor", "vector", dst, data, operand1, *column)
    need(data.shape == operand1.shape, "two tiles of one shape")
    if column:
        need(operand0.dtype == "float32" and operand0.shape[1:] == (1,), "one f32 a partition")
    need(column or type(operand0) is float, "a float or a column")
    first = _ARITHMETIC[op0](_floats(data), _floats(operand0) if column else np.float32(operand0))
    _convert(dst, _ARITHMETIC[op1](first, _floats(operand1)))


def activation(*, dst, op, data, bias=None):
    _issue("activation", "scalar", dst, data, *[bias] * (bias is not None))
    need(bias is None or bias.shape[1:] == (1,), "one bias a partition")
    x = _floats(data) if bias is None else _floats(data) + _floats(bias)
    if op in _VALID:
        need(((x >= _VALID[op][0]) & (x <= _VALID[op][1])).all(), f"{op} is invalid here")
    _convert(dst, _FUNCTIONS[op](x.astype(np.float64)))


def reciprocal(*, dst, data):
    _issue("reciprocal", "vector", dst, data)
    _convert(dst, 1 / _floats(data))


def tensor_reduce(*, dst, op, data, axis, keepdims):
    _issue("tensor_reduce", "vector", dst, data)
    need(axis == len(data.shape) - 1 and op in ("add", "maximum", "minimum"), "no such reduction")
    _convert(dst, _ARITHMETIC[op].reduce(_floats(data), axis, keepdims=keepdims))


def tensor_partition_reduce(*, dst, op, data):
    _issue("tensor_partition_reduce", "gpsimd", dst, data, is_in_step=False)
    need(op in ("add", "maximum"), f"there is no {op} across partitions")
    _convert(dst, _ARITHMETIC[op].reduce(_floats(data), 0, keepdims=True))


def nc_stream_shuffle(*, dst, src, shuffle_mask):
    _issue("nc_stream_shuffle", "vector", dst, src, is_in_step=False)
    need(len(shuffle_mask) == 32 >= dst.shape[0] and dst.dtype == src.dtype, "one quadrant")
    _write(dst, _read(src)[shuffle_mask[: dst.shape[0]]])


def nc_n_gather(*, dst, data, indices):
    _issue("nc_n_gather", "gpsimd", dst, data, indices)
    need(indices.dtype == "uint32" and dst.dtype == data.dtype, "indices are u32")
    need(_read(indices).max() < data.shape[1], "an index is outside the table")
    _write(dst, np.take_along_axis(_read(data), _read(indices), 1))


def nc_matmul(*, dst, stationary, moving, accumulate, perf_mode=None):
    _issue("nc_matmul", "tensor", dst, stationary, moving, is_in_step=False)
    is_new, types = Launch.latest.generation >= 4, {stationary.dtype, moving.dtype}
    need((dst.buffer, stationary.buffer, moving.buffer) == ("psum", "sbuf", "sbuf"), "memories")
    need(len(types) == 1 and "float" in moving.dtype, "the operands are floats of one type")
    need(dst.dtype == "float32" or is_new, "only trn3 sums in bf16")
    need(stationary.shape[:-1] == moving.shape[:-1], "the operands have the same terms")
    need(stationary.shape[-1] <= 128, "the stationary operand has at most 128 columns")
    need(moving.shape[-1] <= (16384 // dst.itemsize if is_new else 512), "too many columns")
    need(len(moving.shape) == (3 if perf_mode else 2), "only double_row has a third axis")
    a, b = (_read(x).astype(np.float64) for x in (stationary, moving))
    if perf_mode:
        is_fp8 = moving.itemsize == 1 and Launch.latest.generation >= 3
        need(is_fp8 and moving.shape[1] == 2, "double_row takes pairs of fp8, from trn2 on")
        fraction, exponent = np.frexp(np.einsum("kpm,kpn->kmn", a, b))
        total = np.ldexp(np.rint(fraction * 2**11), exponent - 11).sum(0)
    else:
        total = a.T @ b
    need(type(accumulate) is bool, "the first product overwrites, and the rest add")
    if accumulate:
        need((dst.written == 2).all(), "only a product starts a group")
        total += _floats(dst)
    _convert(dst, total, mark=2)
