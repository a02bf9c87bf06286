"""Tensors, their views, and the memory that a launch holds at once."""

import os
from dataclasses import dataclass
from math import prod

import ml_dtypes
import numpy as np

_PLAIN = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "float16", "float32"]
_NARROW = ["bfloat16", "float8_e4m3", "float8_e4m3fn", "float8_e5m2"]
TYPES = {
    **{name: np.dtype(name) for name in _PLAIN},
    **{name: np.dtype(getattr(ml_dtypes, name)) for name in _NARROW},
    "tfloat32": np.dtype(np.float32),
}
BANK = 2048


class Refused(Exception):
    pass


def need(condition, rule):
    if not condition:
        raise Refused(rule)


class Launch:
    """A tile holds its bytes from its first use to its last."""

    current = None

    def __enter__(self):
        Launch.current, self.instructions, self.lives = self, 0, {}
        self.generation = 1 + int(os.environ["NEURON_PLATFORM_TARGET_OVERRIDE"].removeprefix("trn"))
        return self

    def __exit__(self, kind, *_):
        if kind is None:
            need(self.peak("sbuf") <= (128 + 32 * self.generation) * 1024, "SBUF is full")
            need(self.peak("psum") <= 8 * BANK, "PSUM is full")

    def touch(self, storage):
        self.lives.setdefault(storage.life, [self.instructions, 0])[1] = self.instructions

    def peak(self, buffer):
        changes = np.zeros(self.instructions + 2, np.int64)
        for life, (first, last) in self.lives.items():
            if life.buffer == buffer:
                changes[first] += life.partition_bytes
                changes[last + 1] -= life.partition_bytes
        return int(changes.cumsum().max())


@dataclass(eq=False)
class Life:
    buffer: str
    partition_bytes: int


class Storage:
    """`marks` has a byte for each byte: 0 is unwritten, 1 written, and 2 written by a product."""

    def __init__(self, size, pitch, buffer):
        self.bytes, self.marks = np.full(size, 0xFF, np.uint8), np.zeros(size, np.uint8)
        self.pitch, self.is_writable = pitch, True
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
        self.written = np.ndarray(
            (*shape, self.itemsize), np.uint8, storage.marks, offset, (*strides, 1)
        )

    @staticmethod
    def allocated(shape, dtype, buffer):
        need(dtype in TYPES, f"there is no type {dtype}")
        need(dtype != "float8_e4m3fn" or Launch.current.generation >= 4, "e4m3fn needs trn3")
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

    def ap(self, *, pattern, offset, dtype=None):
        need(not self.is_on_chip, "exports slice what is on the chip")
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

    def view(self, dtype):
        item, length = TYPES[dtype].itemsize, self.shape[-1] * self.itemsize
        need(self.strides[-1] == self.itemsize and length % item == 0, "the last axis is dense")
        shape, strides = (*self.shape[:-1], length // item), (*self.strides[:-1], item)
        return Tensor(self.storage, dtype, shape, self.offset, strides)
