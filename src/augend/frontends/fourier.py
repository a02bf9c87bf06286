"""Discrete Fourier transforms in n log n steps, as products with small matrices.

An array has the shape (rows, parts, length): its real part and, unless it is real, its imaginary.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from augend.frontends.importing import Operand
from augend.lang.arranging import pad
from augend.lang.products import matmul
from augend.lang.trace import current
from augend.numerics.dtypes import Array
from augend.numerics.integers import ceil_div, next_power_of_two

_LONGEST_DIRECT = 128
"""Up to this length, one product is quicker than the passes between smaller ones."""
_USUAL_RADIX = 32


def _roots(steps: Array, length: int, sign: int) -> Array:
    """Powers of a root of unity. Those on the axes are exact."""
    roots = np.exp(sign * 2j * np.pi * (steps % length) / length)
    return np.asarray(np.where(4 * steps % length == 0, roots.round(), roots))


def _constant(values: Array, like: Any) -> Any:
    return Operand(np.ascontiguousarray(values, like.dtype.numpy), "fourier").array


def _matrix(x: Any, length: int, kept: int, sign: int) -> Array:
    """Its rows are the result's two parts, and its columns the parts of `x`."""
    roots = _roots(np.outer(np.arange(kept), np.arange(length)), length, sign)
    matrix: Array = np.block([[roots.real, -roots.imag], [roots.imag, roots.real]])
    return matrix[:, : x.shape[1] * length]


def _times(x: Any, factors: Array) -> Any:
    """Each element by a complex constant."""
    with current().at_full_width():
        if x.shape[1] == 1:
            return x * _constant(np.stack([factors.real, factors.imag]), x)
        crossed = _constant(np.stack([-factors.imag, factors.imag]), x)
        return x * _constant(factors.real, x) + x[:, ::-1] * crossed


def transformed(x: Any, sign: int, kept: int, name: str) -> Any:
    """The first `kept` sums of `x[j] * exp(sign * 2j * pi * j * k / length)`."""
    rows, parts, length = x.shape
    if length <= _LONGEST_DIRECT:
        matrix = _constant(_matrix(x, length, kept, sign).T, x)
        return matmul(x.reshape(rows, parts * length), matrix, name=name).reshape(rows, 2, kept)
    factors = [n for n in range(2, _LONGEST_DIRECT + 1) if length % n == 0]
    if not factors:
        return _by_convolution(x, sign, name)[..., :kept]
    # Cooley and Tukey's step: transform the columns, turn each element, and transform the rows.
    radix = min(factors, key=lambda n: abs(n - min(_USUAL_RADIX, length**0.5)))
    rest, matrix = length // radix, _constant(_matrix(x, radix, radix, sign), x)
    y = matmul(matrix, x.reshape(rows, parts * radix, rest), name=name)
    turns = _roots(np.outer(np.arange(radix), np.arange(rest)), length, sign)
    y = _times(y.reshape(rows, 2, radix, rest), turns)
    needed = ceil_div(kept, radix)
    y = transformed(y.transpose(0, 2, 1, 3).reshape(rows * radix, 2, rest), sign, needed, name)
    y = y.reshape(rows, radix, 2, needed).transpose(0, 2, 3, 1)
    return y.reshape(rows, 2, needed * radix)[..., :kept]


def _by_convolution(x: Any, sign: int, name: str) -> Any:
    """Bluestein's way for a length without small factors: a convolution with a chirp."""
    length = x.shape[2]
    padded, chirp = next_power_of_two(2 * length), _roots(np.arange(length) ** 2, 2 * length, sign)
    taps = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    spectrum = transformed(pad(_times(x, chirp), (0, 0, (0, padded - length))), -1, padded, name)
    return _times(transformed(_times(spectrum, np.fft.fft(taps) / padded), 1, length, name), chirp)
