"""Fourier transforms and mel filters. The last axis of a signal has its one or two parts."""

from __future__ import annotations

from math import isfinite, prod
from typing import Any

import numpy as np

from augend.errors import UnsupportedError
from augend.frontends.data_movement import check_positions
from augend.frontends.fourier import transformed
from augend.frontends.importing import Operand, folder
from augend.frontends.onnx.graph import Node, Operator, stated_type
from augend.frontends.shapes import shown
from augend.ir.requirements import at_most
from augend.ir.sizes import smaller
from augend.lang.arranging import concatenate, pad, windows
from augend.lang.trace import current


def _number(node: Node, given: Operand, what: str) -> int:
    return (node.numbers(node.scalar(given, what)) or [])[0]


def _parts(node: Node, x: Operand) -> int:
    node.need_rank(x, 2)
    problem = f"the signal has shape {shown(x.shape)}, whose last axis is neither 1 nor 2"
    node.need(int(x.shape[-1]) in (1, 2), problem)
    return x.shape[-1]


def _fitted(lines: Any, length: int) -> Any:
    """Cut, or padded with zeros."""
    kept = smaller(lines.shape[2], length)
    return pad(lines[..., :kept], (0, 0, (0, length - kept)))


def _spectrum(node: Node, lines: Any, sign: int, is_halved: bool) -> Any:
    check_positions(16 * (length := lines.shape[2]), "table of roots")
    return transformed(lines, sign, length // 2 + 1 if is_halved else length, node.layer)


@Operator("DFT", static=(1, 2))
def dft(
    node: Node, x: Operand, given_length: Operand | None = None, given_axis: Operand | None = None
) -> Any:
    parts, is_inverse = _parts(node, x), node.choice("inverse", 0, 1)
    axis = _number(node, given_axis, "the axis") if given_axis else node.attributes.get("axis", -2)
    axis, is_onesided = node.axis_of(x.ndim, int(axis)), node.choice("onesided", 0, 1)
    node.need(axis < x.ndim - 1, "its axis is that of the real and imaginary parts")
    size, others = x.shape[axis], [n for n in range(x.ndim - 1) if n != axis]
    usual = 2 * (size - 1) if is_inverse and is_onesided else size
    length = int(_number(node, given_length, "dft_length") if given_length else usual)
    node.need(length > 0, f"its length is {length}, but must be positive")
    batch, order = [x.shape[n] for n in others], [*others, x.ndim - 1, axis]
    node.checked_shape((*batch, length, 2))
    lines = x.wide.transpose(order).reshape(prod(batch), parts, size)
    if is_inverse and is_onesided:  # The missing half has the conjugates.
        half = _fitted(lines, length // 2 + 1)
        signs = Operand(np.array([[1], [-1]][:parts], half.dtype.numpy)).array
        with current().at_full_width():
            mirrored = half[..., (length - 1) // 2 : 0 : -1] * signs
        y = _spectrum(node, concatenate([half, mirrored], 2), 1, False)[:, :1]
    else:
        y = _spectrum(node, _fitted(lines, length), 1 if is_inverse else -1, is_onesided)
    with current().at_full_width():
        y = y / float(length) if is_inverse else y
    return y.reshape(*batch, *y.shape[1:]).transpose([order.index(n) for n in range(x.ndim)])


@Operator("STFT", static=(1, 3))
def stft(
    node: Node,
    x: Operand,
    given_step: Operand,
    window: Operand | None = None,
    given_length: Operand | None = None,
) -> Any:
    node.need(x.ndim in (2, 3), f"shape {shown(x.shape)} is no batch of signals")
    x = x if x.ndim == 3 else x.reshaped((*x.shape, 1))  # PyTorch leaves the last axis out.
    parts, (batch, size, _) = _parts(node, x), x.shape
    usual = window.size if window else size
    length = int(_number(node, given_length, "frame_length") if given_length else usual)
    step = int(_number(node, given_step, "frame_step"))
    node.need(step > 0 and length > 0, "its frame_step and frame_length must be positive")
    node.need(at_most(length, size), f"a frame of {length} does not fit a signal of {size}")
    frames = windows(x.wide, (1, length, 1), (1, step, 1))[..., 0, :, 0]
    count = node.checked_shape(frames.shape, "the table of its frames")[1]
    if window:
        node.need_shape(window, (length,), "the window")
        with current().at_full_width():
            frames = frames * window.wide
    is_onesided = node.choice("onesided", 1, 0)
    y = _spectrum(node, frames.reshape(batch * count, parts, length), -1, is_onesided)
    return y.reshape(batch, count, *y.shape[1:]).transpose(0, 1, 3, 2)


@Operator("MelWeightMatrix", static=(0, 1, 2, 3, 4), result_type=stated_type("output_datatype"))
def mel_weights(node: Node, *given: Operand) -> Any:
    bands, length, rate, low, high = (node.known(node.scalar(x, "an input")).item() for x in given)
    is_sound = min(bands, length, low, high) >= 0 and rate > 0 and isfinite(low + high)
    node.need(is_sound, "its sizes and frequencies must be finite and not negative")
    shape = node.checked_shape((length // 2 + 1, bands))
    if not folder().affords(prod(shape) + sum(shape)):
        raise UnsupportedError(f"{node.label}: it takes too long to compute; store it in the model")
    low, high = (2595 * np.log10(1 + hertz / 700) for hertz in (low, high))
    mels = low + np.arange(bands + 2) * ((high - low) / (bands + 2))
    edges = (length + 1) * (700 * (10 ** (mels / 2595) - 1)) // rate
    node.need(edges.max() <= shape[0], "its bands reach beyond half the sample rate")
    start, peak, end, place = edges[:-2], edges[1:-1], edges[2:], np.arange(shape[0])[:, None]
    rising = (place - start) / np.maximum(peak - start, 1)
    falling = (end - place) / np.maximum(end - peak, 1)
    weights = np.where(place == peak, 1, np.where(place < peak, rising, falling).clip(0))
    return Operand(weights.astype(node.dtype.numpy), "mel")
