"""The random operators. An element is a hash of its place and the call's key, so loops vectorise
and no result depends on the threads."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from augend.frontends.data_movement import positions
from augend.frontends.functions import low_bits
from augend.frontends.importing import Operand, filled, random_key
from augend.frontends.onnx.graph import Node, Operator, stated_type
from augend.frontends.onnx.operators.reductions import place_of_extreme
from augend.frontends.shapes import shown
from augend.ir import ScalarName, Shape
from augend.ir.requirements import at_most
from augend.lang.arithmetic import cast, elementwise, minimum
from augend.lang.trace import current
from augend.lang.trigonometry import sin_of_quarter_turns
from augend.lang.values import Tile
from augend.numerics.dtypes import DType, f32, f64, i32
from augend.numerics.floats import computed_in

_ROUNDS = (17, 0xED5AD4BB - (1 << 32)), (11, 0xAC4C1B51 - (1 << 32)), (15, 0x31848BAB)
_LAST_SHIFT = 14
_LIKE_THE_INPUT = stated_type("dtype", lambda types: types[0])


def _wrapping(fn: ScalarName, a: Any, b: Any) -> Any:
    return Tile(current().builder.emit("map", a.read(), cast(b, i32).read(), fn=fn, wrap=True))


def _top_bits(word: Any, count: int) -> Any:
    return (word >> 32 - count) & (1 << count) - 1


def _mixed(word: Any) -> Any:
    """Wellons's triple32 hash of an i32. Its steps fuse into one loop, which those of a cipher
    with two words of state, such as Threefry, do not."""
    for shift, factor in _ROUNDS:
        word = _wrapping("mul", word ^ _top_bits(word, 32 - shift), factor)
    return word ^ _top_bits(word, 32 - _LAST_SHIFT)


def _words(node: Node, shape: Shape) -> tuple[Any, Any]:
    """Two random i32 for each element, in flat lists."""
    key = low_bits(random_key(node.attributes.get("seed")), i32)
    place = positions(1, 0, prod(node.checked_shape(shape)))
    return _mixed(_mixed(place ^ key[0]) ^ key[1]), _mixed(_mixed(place ^ ~key[1]) ^ key[0])


def _uniform(node: Node, shape: Shape, dtype: DType) -> Any:
    """From 0 up to 1, in f32 or f64."""
    high, low = _words(node, shape)
    fraction = cast(_top_bits(high, 24), dtype) * 2.0**-24
    if dtype is f64:
        fraction = fraction + cast(_top_bits(low, 29), f64) * 2.0**-53
    return fraction.reshape(shape)


def _exponential(word: Any, dtype: DType) -> Any:
    """Always finite."""
    return -elementwise("log", (cast(_top_bits(word, 31), dtype) + 0.5) * 2.0**-31)


def _shape(node: Node, like: Operand | None) -> Shape:
    return like.shape if like else tuple(node.attributes["shape"])


@Operator("RandomUniform", "converts", result_type=stated_type("dtype"))
@Operator("RandomUniformLike", "converts", reads=0, result_type=_LIKE_THE_INPUT)
def uniform(node: Node, like: Operand | None = None) -> Any:
    low, high, dtype = node.attributes["low"], node.attributes["high"], node.dtype
    with current().at_full_width():
        y = cast(_uniform(node, _shape(node, like), computed_in(dtype)) * (high - low) + low, dtype)
        # Rounding must not reach the end of the range.
        ends = np.array([high, low]).astype(dtype.numpy)
        return minimum(y, filled(float(np.nextafter(*ends)), dtype)) if low < high else y


@Operator("RandomNormal", result_type=stated_type("dtype"))
@Operator("RandomNormalLike", reads=0, result_type=_LIKE_THE_INPUT)
def normal(node: Node, like: Operand | None = None) -> Any:
    """By Box and Muller's transform."""
    shape, dtype = _shape(node, like), computed_in(node.dtype)
    first, second = _words(node, shape)
    with current().at_full_width():
        radius = elementwise("sqrt", _exponential(first, dtype) * 2.0)
        y = radius * sin_of_quarter_turns(cast(second, dtype) * 2.0**-30)
        return (y * node.attributes["scale"] + node.attributes["mean"]).reshape(shape)


@Operator("Bernoulli", result_type=_LIKE_THE_INPUT)
def bernoulli(node: Node, chances: Operand) -> Any:
    with current().at_full_width():
        return _uniform(node, chances.shape, computed_in(chances.dtype)) < chances.wide


@Operator("Multinomial", result_type=stated_type("dtype"))
def multinomial(node: Node, logits: Operand) -> Any:
    """The class whose logit is largest after Gumbel's noise is added."""
    is_sound = logits.ndim == 2 and at_most(1, logits.shape[1])
    node.need(is_sound, f"shape {shown(logits.shape)} is no batch of classes")
    shape = logits.shape[0], node.attributes["sample_size"], logits.shape[1]
    with current().at_full_width():
        noise = -elementwise("log", _exponential(_words(node, shape)[0], f32) + 2.0**-32)
        return place_of_extreme(logits.wide[:, None] + noise.reshape(shape), "max", 2)[..., 0]
