"""Normalisations and softmax, in at least f32."""

from __future__ import annotations

from typing import Any

from augend.frontends.data_movement import channels_first, channels_last, positions
from augend.frontends.functions import log_plus_one
from augend.frontends.importing import Operand, filled
from augend.frontends.onnx.graph import Node, Operator, stated_type
from augend.frontends.onnx.operators.reductions import (
    Axes,
    largest,
    length,
    place_of_extreme,
    sum_of_magnitudes,
    summed,
)
from augend.frontends.onnx.types import type_name
from augend.frontends.powers import power
from augend.ir import Attrs
from augend.ir.sizes import most
from augend.lang.arithmetic import cast, exp, where
from augend.lang.decompositions import composite, standardized
from augend.lang.norms import BatchNorm
from augend.lang.pooling import pooled
from augend.lang.reductions import new_names
from augend.lang.trace import current
from augend.numerics.dtypes import f64


def _stashed(node: Node, x: Operand) -> Any:
    """The input in the `stash_type` of the inner steps, which is never below f32."""
    is_double = type_name(node.attributes.get("stash_type", 0)) == "double"
    return cast(x.array, f64) if is_double else x.wide


def _attributes(node: Node, axes: Axes, sums: int) -> Attrs:
    eps, names = node.attributes["epsilon"], new_names(node.layer, sums)
    return {"axes": axes, "eps": eps, "names": names, "result": node.rounded_to}


def _last_axes(node: Node, x: Operand, *parameters: Operand | None) -> Axes:
    for parameter in filter(None, parameters):
        node.need_broadcast(parameter, x.shape, "its scale or bias")
    return tuple(range(node.axis_of(x.ndim), x.ndim))


@Operator("LayerNormalization", result_type=stated_type("stash_type"))
def layer_norm(node: Node, x: Operand, scale: Operand, bias: Operand | None = None) -> Any:
    attrs, real = _attributes(node, _last_axes(node, x, scale, bias), 2), _stashed(node, x)
    statistics = []
    if node.gives(1) or node.gives(2):  # The composite op keeps these to itself.
        with current().at_full_width():
            y, mean, deviation = standardized(attrs, real)
            statistics = [mean, 1.0 / deviation]
    else:
        y = composite("layer_norm", real, **attrs)
    y = y * scale.wide
    return y + bias.wide if bias else y, *statistics


@Operator("RMSNormalization")
def rms_norm(node: Node, x: Operand, scale: Operand) -> Any:
    attrs = _attributes(node, _last_axes(node, x, scale), 1)
    return composite("rms_norm", _stashed(node, x), **attrs) * scale.wide


def _need_channels(node: Node, count: int, *parameters: Operand) -> None:
    for parameter in parameters:
        node.need_shape(parameter, (count,), "a parameter of the channels")


def _in_groups(node: Node, x: Operand, groups: int, count: int, *parameters: Operand) -> Any:
    """`count` is how many scales and biases there are."""
    batch = x.shape[0]
    _need_channels(node, count, *parameters)
    scale, bias = (parameter.reshaped((count, 1)).wide for parameter in parameters)
    if not x.size:
        return x
    attrs = _attributes(node, (2,), 2) | {"what": "group_norm"}
    y = composite("layer_norm", _stashed(node, x).reshape(batch, groups, -1), **attrs)
    return (y.reshape(batch, count, -1) * scale + bias).reshape(x.shape)


@Operator("InstanceNormalization")
def instance_norm(node: Node, x: Operand, scale: Operand, bias: Operand) -> Any:
    node.need_rank(x, 2)
    return _in_groups(node, x, x.shape[1], x.shape[1], scale, bias)


@Operator("GroupNormalization")
def group_norm(node: Node, x: Operand, scale: Operand, bias: Operand) -> Any:
    node.need_rank(x, 2)
    groups, channels = node.attributes["num_groups"], x.shape[1]
    node.need_multiple(channels, groups, f"{channels} channels make no {groups} groups")
    return _in_groups(node, x, groups, channels if node.version >= 21 else groups, scale, bias)


@Operator("BatchNormalization")
def batch_norm(node: Node, x: Operand, *parameters: Operand) -> Any:
    node.need_rank(x, 1)
    batch = x.array if x.ndim > 1 else x.array[:, None]
    _need_channels(node, batch.shape[1], *parameters)
    scale, bias, *running = (parameter.array for parameter in parameters)
    norm = BatchNorm(batch, node.attributes["epsilon"], 1, given=(scale, bias, *running))
    # Before opset 14, more outputs ask for training.
    if not node.attributes.get("training_mode", any(node.outputs[1:])):
        node.need(not any(node.outputs[1:]), "only training gives statistics")
        return norm.normalised(norm.statistics(*running), scale, bias).reshape(x.shape)
    statistics, momentum = norm.statistics(), node.attributes["momentum"]
    own = [statistics.mean.reshape(-1), statistics.var.reshape(-1)]
    pairs = zip(running, own, strict=True)
    updated = [cast(old, norm.dtype) * momentum + new * (1 - momentum) for old, new in pairs]
    return norm.normalised(statistics, scale, bias).reshape(x.shape), *updated, *own


@Operator("LpNormalization")
def unit_length(node: Node, x: Operand) -> Any:
    measure = length if node.choice("p", 2, 1) == 2 else sum_of_magnitudes
    with current().at_full_width():
        size = measure(node, x.array, (node.axis_of(x.ndim),))
        return where(size == 0, 0.0, x.wide / size)


@Operator("LRN")
def local_response_norm(node: Node, x: Operand) -> Any:
    node.need_rank(x, 2)
    size, alpha, beta, bias = (node.attributes[name] for name in ("size", "alpha", "beta", "bias"))
    node.need(size > 0, f"its size is {size}, but must be positive")
    real, others = channels_last(x.wide), x.ndim - 1
    if not x.size:
        return x
    reach = tuple(min(n, most(x.shape[1])) for n in ((size - 1) // 2, size // 2))
    sizes, padding = (*[1] * others, sum(reach) + 1), (*[0] * others, reach)
    with current().at_full_width():
        total = pooled(real * real, "add", sizes, 1, padding, 1, name=node.layer)
        factor = power(total * (alpha / size) + bias, filled(-beta, real.dtype))
        return channels_first(real * factor)


def _softmax_axes(node: Node, x: Operand) -> tuple[int, ...]:
    """Before opset 13, all from the given one on."""
    axis = node.axis_of(x.ndim)
    return (axis,) if node.version >= 13 else tuple(range(axis, x.ndim))


@Operator("Softmax")
def softmax(node: Node, x: Operand) -> Any:
    axes, names = _softmax_axes(node, x), new_names(node.layer, 1)
    return composite("softmax", x.array, axes=axes, names=names, result=node.rounded_to)


@Operator("LogSoftmax")
def log_softmax(node: Node, x: Operand) -> Any:
    """The largest term is 1, and is kept out of the sum so that it absorbs no small ones."""
    axes, real = _softmax_axes(node, x), x.wide
    with current().at_full_width():
        lowered = real - largest(real, "max", axes)
        is_top = lowered == 0
        tops = summed(node, cast(is_top, lowered.dtype), axes, "softmax")
        others = summed(node, where(is_top, 0.0, exp(lowered)), axes, "softmax")
        return lowered - log_plus_one(tops - 1.0 + others)


@Operator("Hardmax")
def hardmax(node: Node, x: Operand) -> Any:
    axis, *others = _softmax_axes(node, x)
    if not x.size:
        return x
    rows = x.array.reshape((*x.shape[:axis], -1)) if others else x.array
    chosen = place_of_extreme(rows, "max", axis) == positions(rows.ndim, axis, rows.shape[axis])
    return chosen.reshape(x.shape)
