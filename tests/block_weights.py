"""Random block-scaled matrices of every kind, and their products in plain NumPy."""

import ml_dtypes
import numpy as np

import augend as ag
from augend.numerics.blocks import Columns, Encoding
from augend.numerics.exact import fused_multiply_add

_MXFP4 = tuple(12 + sign * n for sign in (1, -1) for n in (0, 1, 2, 3, 4, 6, 8, 12))

# Each has an encoding, the rows that share a scale, the scales' type, and its other parts.
KINDS = {
    "Q4_0": (Encoding(4, 32, 8), 32, np.float16, ()),
    "Q8_0": (Encoding(8, 32, 128), 32, np.float16, ()),
    "Q5_0": (Encoding(5, 32, 16), 32, np.float16, ()),
    "Q4_K": (Encoding(4, 32), 256, np.float16, ("subscales", "minima", "subminima")),
    "Q6_K": (Encoding(6, 16, 32), 256, np.float16, ("subscales",)),
    "MXFP4": (Encoding(4, 32, 12, _MXFP4), 32, ml_dtypes.bfloat16, ()),
    "2 bits, integer zeros": (Encoding(2, 16), 16, np.float32, ("zeros",)),
    "4 bits, float zeros": (Encoding(4, 128), 128, np.float32, ("float zeros",)),
    "8 bits, integer zeros": (Encoding(8, 64), 64, np.float32, ("zeros",)),
    "8 bits, float zeros": (Encoding(8, 16), 16, np.float32, ("float zeros",)),
    "7 bits, minima": (Encoding(7, 96), 96, np.float16, ("minima",)),
}


class Matrix:
    """`packed` is what is tested. The rest has a row for each row of the matrix, or each block."""

    def __init__(self, kind, depth, count, rounds=False, seed=0, extreme=False):
        rng, (encoding, span, dtype, others) = np.random.default_rng(seed), KINDS[kind]
        self.block, top = encoding.block, (1 << encoding.bits) - 1
        blocks, spans = (count, -(-depth // self.block)), (count, -(-depth // span))
        codes = rng.integers(0, top + 1, (count, depth), np.uint8)
        if extreme:
            codes[::2], codes[1::2] = np.argmax(encoding.table) if encoding.table else top, 0
        choices = {
            "zeros": lambda: rng.integers(0, top + 1, blocks, np.uint8),
            "float zeros": lambda: rng.uniform(0, top, blocks).astype(dtype),
            "subscales": lambda: rng.integers(-128, 128, blocks, np.int8),
            "subminima": lambda: rng.integers(0, 64, blocks, np.int8),
            "minima": lambda: rng.normal(0, 0.01, spans).astype(dtype),
        }
        parts = {name.split()[-1]: choices[name]() for name in others}
        self.given = parts = {"codes": codes, "scales": choices["minima"](), **parts}
        self.packed = ag.BlockScaled.from_columns(
            lambda some: Columns(**{name: part[some] for name, part in parts.items()}),
            (depth, count), encoding, span, rounds,
        )  # fmt: skip

        def per_block(name, otherwise):
            part = parts.get(name, np.full(blocks, otherwise)).astype(np.float32)
            return part.repeat(
                span // self.block if name in parts and "sub" not in name else 1, 1
            ).T

        self.scales = per_block("scales", 1) * per_block("subscales", 1)
        self.minima = per_block("minima", 0) * per_block("subminima", 1)
        zeros = per_block("zeros", encoding.zero)
        self.float_zeros = zeros * ("float zeros" in others)
        values = (np.array(encoding.table)[codes] if encoding.table else codes).T
        self.steps = values - self.each_row(zeros - self.float_zeros, depth).astype(np.int64)

    def each_row(self, part, depth):
        return part.repeat(self.block, 0)[:depth]

    def weights(self):
        zeros, scales, minima = (
            self.each_row(part, len(self.steps))
            for part in (self.float_zeros, self.scales, self.minima)
        )
        return (self.steps.astype(np.float32) - zeros) * scales - minima

    @np.errstate(all="ignore")
    def times(self, x):
        """The documented arithmetic, bit for bit."""
        y = np.zeros((len(x), self.steps.shape[1]), np.float32)
        if not self.packed.rounds:
            for k, row in enumerate(self.weights()):
                y = fused_multiply_add(x[:, k, None], row, y).astype(np.float32)
            return y
        for n, first in enumerate(range(0, len(self.steps), self.block)):
            some = slice(first, first + self.block)
            scale = abs(x[:, some]).max(1, keepdims=True) / np.float32(127)
            q = np.nan_to_num(np.rint(x[:, some] / scale).clip(-127, 127)).astype(np.int64)
            total = q.sum(1, keepdims=True).astype(np.float32)
            term = (q @ self.steps[some]).astype(np.float32) - self.float_zeros[n] * total
            term = term * self.scales[n] - self.minima[n] * total
            y = fused_multiply_add(term, scale, y).astype(np.float32)
        return y


def activations(rows, depth, seed=1):
    """Ordinary rows, but for some with blocks that are zero, tiny, huge, infinite or NaN."""
    x = np.random.default_rng(seed).normal(size=(rows, depth)).astype(np.float32)
    x[1::8, :32], x[2::8], x[3::8, -16:] = 0, x[2::8] * 1e-42, x[3::8, -16:] * 1e30
    x[4::8, 3], x[5::8, -1], x[6::8] = np.inf, np.nan, np.sign(x[6::8]) * 1e-45
    x[7::8], x[12::8, 40:41] = 1, -np.nan
    return x
