"""Tensors and their views."""

from dataclasses import dataclass
from math import prod

import ml_dtypes
import numpy as np

from nki.launches import BANK, Launch, need

_PLAIN = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "float16", "float32"]
_NARROW = ["bfloat16", "float8_e4m3", "float8_e4m3fn", "float8_e5m2"]
TYPES = {
    **{name: np.dtype(name) for name in _PLAIN},
    **{name: np.dtype(getattr(ml_dtypes, name)) for name in _NARROW},
    "tfloat32": np.dtype(np.float32),
}
OUT_OF_BOUNDS = object()
"""What an offset outside its tensor gives in place of an access pattern."""


@dataclass(eq=False)
class Life:
    buffer: str
    partition_bytes: int


class Storage:
    """`marks` has a byte for each byte: 0 is unwritten, 1 written, and 2 written by a product.

    `claims` has, for each byte of shared HBM, a bit for each core that has read it since the last
    barrier, and one for each that has written it.
    """

    def __init__(self, size, pitch, buffer):
        self.bytes, self.marks = np.full(size, 0xFF, np.uint8), np.zeros(size, np.uint8)
        self.claims = np.zeros(size, np.uint8) if buffer == "shared_hbm" else None
        self.pitch = pitch
        self.life = Life(buffer, -(-pitch // BANK) * BANK if buffer == "psum" else pitch)


def _are_integers(numbers):
    return all(type(n) in (int, bool) and -(2**31) <= n < 2**31 for n in numbers)


class Tensor:
    """`offset` and `strides` are in bytes."""

    def __init__(self, storage, dtype, shape, offset, strides):
        need(_are_integers(shape) and 0 < len(shape) <= 5 and min(shape) > 0, f"no shape {shape}")
        self.storage, self.dtype, self.shape = storage, dtype, tuple(shape)
        self.offset, self.strides, self.buffer = offset, tuple(strides), storage.life.buffer
        self.itemsize = TYPES[dtype].itemsize
        if self.is_on_chip:
            need(len(shape) >= 2 and shape[0] <= 128, "a tile has at most 128 partitions")
        self.array = np.ndarray(shape, TYPES[dtype], storage.bytes, offset, strides)
        self.written, self.rows = self._bytewise(storage.marks), None

    def _bytewise(self, flags):
        shape, strides = (*self.shape, self.itemsize), (*self.strides, 1)
        return np.ndarray(shape, np.uint8, flags, self.offset, strides)

    def claim(self, writes):
        launch = Launch.latest
        if self.storage.claims is None or len(launch.cores) == 1:
            return
        claims, own = self._bytewise(self.storage.claims), launch.core.number
        rivals = (3 if writes else 2) << 2 * (1 - own)
        need(not (claims & rivals).any(), "the cores race for these bytes")
        claims[...] = claims | (2 if writes else 1) << 2 * own

    @staticmethod
    def argument(array):
        tensor = Tensor.allocated(array.shape, array.dtype.name, "shared_hbm")
        tensor.array[...], tensor.written[...] = array, 1
        return tensor

    @staticmethod
    def allocated(shape, dtype, buffer):
        need(dtype in TYPES, f"there is no type {dtype}")
        need(dtype != "float8_e4m3fn" or Launch.latest.generation >= 4, "e4m3fn needs trn3")
        need(buffer != "psum" or dtype in ("float32", "bfloat16"), "PSUM holds sums")
        item = TYPES[dtype].itemsize
        strides = [item * prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return Tensor(Storage(item * prod(shape), strides[0], buffer), dtype, shape, 0, strides)

    @property
    def is_on_chip(self):
        return self.buffer in ("sbuf", "psum")

    @property
    def start_partition(self):
        return self.offset // self.storage.pitch

    def __getitem__(self, key):
        key = [*key] if isinstance(key, tuple) else [key]
        if key[-1] is ...:
            key[-1:] = [slice(None)] * (len(self.shape) - len(key) + 1)
        need(len(key) == len(self.shape) and isinstance(key[0], slice), "index every axis")
        offset, shape, strides = self.offset, [], []
        for part, extent, stride in zip(key, self.shape, self.strides, strict=True):
            run = part if isinstance(part, slice) else slice(part, part + 1)
            start, stop, step = run.start or 0, extent if run.stop is None else run.stop, run.step
            need(0 <= start < stop <= extent and (step is None or step >= 1), "a slice is outside")
            need(shape or step in (None, 1), "partitions are consecutive")
            offset += start * stride
            if isinstance(part, slice):
                shape.append(len(range(start, stop, step or 1)))
                strides.append(stride * (step or 1))
        return Tensor(self.storage, self.dtype, shape, offset, strides)

    def reshape(self, shape):
        need(not self.is_on_chip and prod(shape) == prod(self.shape), "the same elements of HBM")
        strides = [self.itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return Tensor(self.storage, self.dtype, shape, self.offset, strides)

    def ap(self, *, pattern, offset, dtype=None, indirect_dim=None, **indirect):
        """With `vector_offset`, partition p takes the row that its number there names. A
        `scalar_offset` moves the whole pattern along an axis."""
        need(not self.is_on_chip, "exports slice what is on the chip")
        is_resized = TYPES[dtype or self.dtype].itemsize != self.itemsize
        need(len(indirect) <= (not is_resized), "one offset, in the tensor's own elements")
        vector_offset, number = (indirect.get(f"{kind}_offset") for kind in ("vector", "scalar"))
        if number is not None:
            need(number.shape == (1, 1) and number.buffer == "sbuf", "an offset is one of SBUF")
            need(number.dtype in ("int32", "uint32") and number.written.all(), "it has 32 bits")
            Launch.latest.core.touch(number.storage.life)
            place, step = number.array.item(), self.strides[indirect_dim]
            # NKI does not say whether it tests the index or the address, so both must agree.
            if place * step >= len(self.storage.bytes):
                return OUT_OF_BOUNDS
            need(0 <= place < self.shape[indirect_dim], "it is outside")
            offset += place * step // self.itemsize
        if vector_offset is not None:
            (step, count), *rest = pattern
            need(indirect_dim == 0 and vector_offset.shape == (count, 1), "one row a partition")
            need(vector_offset.dtype in ("int32", "uint32"), "row numbers have 32 bits")
            need(step * TYPES[dtype or self.dtype].itemsize == self.strides[0], "rows are axis 0")
            table = self.ap(pattern=[[step, self.shape[0]], *rest], offset=offset, dtype=dtype)
            table.rows = vector_offset
            return table
        dtype = dtype or self.dtype
        steps, shape = zip(*pattern, strict=True)
        need(_are_integers((*steps, offset)) and min(*steps, offset) >= 0, "steps go forwards")
        item = TYPES[dtype].itemsize
        last = offset + sum(step * (n - 1) for step, n in pattern)
        need(last * item < len(self.storage.bytes), "a pattern ends outside its tensor")
        return Tensor(self.storage, dtype, shape, offset * item, [step * item for step in steps])

    def broadcast(self, dim, size):
        need(self.shape[dim] == 1 and dim > 0, "only a free axis of one element is broadcast")
        shape, strides = [*self.shape], [*self.strides]
        shape[dim], strides[dim] = size, 0
        return Tensor(self.storage, self.dtype, shape, self.offset, strides)

    def reshape_dim(self, dim, shape):
        need(dim == 1 == len(self.shape) - 1 and prod(shape) == self.shape[1], "it splits a row")
        strides = self.strides[0], self.strides[1] * shape[1], self.strides[1]
        return Tensor(self.storage, self.dtype, (self.shape[0], *shape), self.offset, strides)

    def view(self, dtype):
        item, length = TYPES[dtype].itemsize, self.shape[-1] * self.itemsize
        need(self.strides[-1] == self.itemsize and length % item == 0, "the last axis is dense")
        shape, strides = (*self.shape[:-1], length // item), (*self.strides[:-1], item)
        return Tensor(self.storage, dtype, shape, self.offset, strides)
