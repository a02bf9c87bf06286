"""`ag.BlockScaled`, a constant matrix of narrow codes with a scale for each block."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from importlib import import_module
from io import BytesIO
from typing import Any

import numpy as np

from augend.errors import InputError
from augend.host.float_modes import in_default_modes
from augend.numerics import blocks
from augend.numerics.arguments import is_whole
from augend.numerics.blocks import GROUP, LARGEST_BLOCK, PANEL, Columns, Encoding
from augend.numerics.dtypes import Array, as_dtype, bf16, f16, f32
from augend.numerics.integers import ceil_div, round_up

_WEIGHTS_AT_A_TIME = 1 << 19


class BlockScaled:
    """The K x N matrix `(codes - zero_points) * scales`, packed to `bits` for each code.

    `codes` is an array of integers, which may be signed. `scales`, and `zero_points` if it is an
    array, have a row for each `block` of rows. Scales of f16 or bf16 stay so, and others become
    f32. Multiply by it with `x @ w` or `ag.matmul(x, w)`.
    """

    __module__ = "augend"  # Pickles name it, and must not depend on a private module.
    __array_ufunc__ = None

    shape: tuple[int, int]
    encoding: Encoding
    filled: int
    """How many rows of each packed block are the matrix's. An encoding has only certain sizes of
    block, so any other is padded to the next."""
    span: int
    """How many rows share a scale. It is several blocks if they have subscales."""
    rounds: bool
    """Whether the model asks for the activations to be rounded to i8."""
    parts: dict[str, Array]
    """The packed arrays, by their names in `Columns`. Nothing can change them."""

    @in_default_modes
    def __init__(
        self, codes: Any, scales: Any, *, bits: int = 4, block: int = 32, zero_points: Any = 0
    ) -> None:
        for name, given in (("bits", bits), ("block", block)):
            if not is_whole(given):
                raise InputError(f"{name} must be a whole number, not {given!r}")
        bits, block, codes = int(bits), int(block), _numbers(codes, "codes")
        if codes.ndim != 2 or codes.dtype.kind not in "iu":
            raise InputError(f"codes must be a matrix of integers, not {codes.dtype}{codes.shape}")
        depth, count = codes.shape
        if 0 < depth <= block != 16:  # A single block is the same at any length.
            block = round_up(depth, GROUP)
        if not 1 <= block <= LARGEST_BLOCK:
            raise InputError(f"a block must have from 1 to {LARGEST_BLOCK:,} rows, not {block:,}")
        encoding = _checked(Encoding(bits, 16 if block <= 16 else round_up(block, GROUP)))
        bias, shape = _bias(codes, bits), (ceil_div(depth, block), count)
        scales = _floats(_numbers(scales, "scales", shape), "scales")
        zeros = _zero_points(_numbers(zero_points, "zero_points", shape, ()), bias)
        is_shared = zeros.dtype == np.uint8 and zeros.ndim == 0
        each = None if is_shared else np.broadcast_to(zeros, shape)

        def read(part: slice) -> Columns:
            unsigned = np.zeros((part.stop - part.start, self.padded_shape[0]), np.uint8)
            unsigned[:, self._own_rows()] = codes[:, part].T.astype(np.uint8) + np.uint8(bias)
            return Columns(unsigned, scales[:, part].T, None if each is None else each[:, part].T)

        encoding = encoding._replace(zero=int(zeros) if is_shared else 0)
        self._pack(read, codes.shape, encoding, block)

    @classmethod
    def from_columns(
        cls,
        read: Callable[[slice], Columns],
        shape: tuple[int, int],
        encoding: Encoding,
        span: int | None = None,
        rounds: bool = False,
    ) -> BlockScaled:
        """For importers. `read` is asked for a few columns at a time, and its codes must fit."""
        matrix = cls.__new__(cls)
        matrix._pack(read, shape, _checked(encoding), encoding.block, span, rounds)
        return matrix

    def _pack(
        self,
        read: Callable[[slice], Columns],
        shape: tuple[int, ...],
        encoding: Encoding,
        filled: int,
        span: int | None = None,
        rounds: bool = False,
    ) -> None:
        depth, count = map(int, shape)
        self.shape, self.encoding, self.rounds = (depth, count), encoding, rounds
        self.span, self.filled = span or encoding.block, filled
        stored = encoding.stored_depth(self.padded_shape[0])
        if self.span % encoding.block or stored % self.span:
            raise InputError(f"{depth} rows are not whole spans of {self.span}")
        # A program copies any constant that could change, so these end up as bytes.
        streams, dtypes = defaultdict[str, BytesIO](BytesIO), {}
        shapes: dict[str, tuple[int, ...]] = {}
        step = round_up(_WEIGHTS_AT_A_TIME // max(stored, 1) + 1, PANEL)
        for first in range(0, max(count, 1), step):
            for name, rows in read(slice(first, min(first + step, count))).parts().items():
                if name == "codes":
                    rows = blocks.packed_codes(encoding, blocks.padded(rows, stored))
                    shapes[name] = stored // GROUP, encoding.bits
                else:
                    run = self.span if name in ("scales", "minima") else encoding.block
                    rows, shapes[name] = blocks.padded(rows, stored // run), (stored // run,)
                streams[name].write(blocks.in_panels(rows).tobytes())
                dtypes[name] = rows.dtype
        self.parts = {
            name: np.frombuffer(stream.getvalue(), dtypes[name]).reshape(
                ceil_div(count, PANEL), *shapes[name], PANEL
            )
            for name, stream in streams.items()
        }

    @property
    def padded_shape(self) -> tuple[int, int]:
        """With the rows that pad each block, if the blocks are not filled."""
        (depth, count), block = self.shape, self.encoding.block
        return depth if self.filled == block else ceil_div(depth, self.filled) * block, count

    @property
    def nbytes(self) -> int:
        """The size of the packed codes, scales and zero points."""
        return sum(part.nbytes for part in self.parts.values())

    def columns(self, which: slice = slice(None)) -> Columns:
        """Unpacks a run of columns of the padded shape."""
        first, end, _ = which.indices(self.shape[1])
        panels, skipped = slice(first // PANEL, ceil_div(end, PANEL)), first % PANEL
        parts = {name: part[panels] for name, part in self.parts.items()}
        found = blocks.unpacked(self.encoding, parts, (self.padded_shape[0], end - first + skipped))
        return Columns(**{name: part[skipped:] for name, part in found.parts().items()})

    @in_default_modes
    def dequantized(self) -> Array:
        """The whole matrix in f32."""
        return blocks.weights_of(self.encoding, self.columns(), self.span).T[self._own_rows()]

    def _own_rows(self) -> Array | slice:
        """Where the matrix's rows are in the padded shape."""
        if self.filled == self.encoding.block:
            return slice(None)
        block, row = np.divmod(np.arange(self.shape[0]), self.filled)
        return np.asarray(block * self.encoding.block + row)

    def __rmatmul__(self, x: Any) -> Any:
        # The product is compiled, by layers that import this one.
        return import_module("augend").matmul(x, self)

    def __getstate__(self) -> dict[str, Any]:
        """Plain data, since pickles must open in every later version."""
        parts = {
            name: (part.tobytes(), as_dtype(part.dtype).name, part.shape)
            for name, part in self.parts.items()
        }
        return vars(self) | {"encoding": self.encoding._asdict(), "parts": parts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        parts = {
            name: np.frombuffer(data, as_dtype(dtype).numpy).reshape(shape)
            for name, (data, dtype, shape) in state["parts"].items()
        }
        vars(self).update(state, encoding=Encoding(**state["encoding"]), parts=parts)

    def __repr__(self) -> str:
        bits = self.encoding.bits
        return f"<BlockScaled of shape {self.shape}, {bits} bits in blocks of {self.filled}>"


def _checked(encoding: Encoding) -> Encoding:
    if problem := encoding.problem():
        raise InputError(problem)
    return encoding


def _numbers(given: Any, what: str, *shapes: tuple[int, ...]) -> Array:
    if hasattr(given, "mask") and isinstance(given, np.ndarray):
        raise InputError(f"{what} is a masked array; pass its .filled(value)")
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what} does not make an array ({error})") from None
    if array.dtype.kind in "bV" and array.itemsize == 1 and np.can_cast(array.dtype, np.float32):
        # These are booleans, and ml_dtypes' integers and floats of a few bits.
        array = array.astype(np.int8 if np.can_cast(array.dtype, np.int8) else np.float32)
    if array.dtype.kind not in "iuf" and array.dtype.name != bf16.storage:
        raise InputError(f"{what} must be integers or floats, not {array.dtype}")
    if shapes and array.shape not in shapes:
        raise InputError(
            f"{what} has shape {array.shape}, but needs a row for each block: {shapes[0]}"
        )
    return array


def _bias(codes: Array, bits: int) -> int:
    """What makes the codes unsigned."""
    low, high = (int(codes.min()), int(codes.max())) if codes.size else (0, 0)
    half = 1 << bits - 1
    bias = half if low < 0 else 0
    if low + bias < 0 or high + bias >= 2 * half:
        raise InputError(
            f"codes of {bits} bits are from 0 to {2 * half - 1}, or from {-half} to {half - 1}, "
            f"but these are from {low} to {high}"
        )
    return bias


def _floats(given: Array, what: str) -> Array:
    if given.dtype.name in (f16.storage, bf16.storage, f32.storage):
        return given.astype(as_dtype(given.dtype).numpy, copy=False)
    with np.errstate(over="ignore"):
        single = given.astype(np.float32)
    if (np.isinf(single) & np.isfinite(given)).any():
        raise InputError(f"{what} must be within the range of f32")
    return single


def _zero_points(given: Array, bias: int) -> Array:
    """Bytes if those hold them, since the sums of a block are then integers."""
    moved = given.astype(np.float64) + bias
    if ((moved >= 0) & (moved <= 255) & (moved == np.rint(moved))).all():
        return np.asarray(moved.astype(np.uint8))
    return _floats(np.asarray(moved) if bias else given, "zero_points")
