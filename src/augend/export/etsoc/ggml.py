"""The entry that llama.cpp's ET back end calls for GGML_OP_CONV_2D."""

from __future__ import annotations

from typing import NamedTuple

from augend.export.source import Source, Tensor
from augend.ir import Op, Value, Window
from augend.ir.expressions import constant_of
from augend.numerics.dtypes import f32

ENTRY = "entry_point"
_CHANNELS_LAST, _CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_ROLES = ("filter", "image", "result")

_TEXT = """\
/* GGML_OP_CONV_2D, for the one shape that was planned. Any other fails the launch. */

#include "ggml.h"
#include "kernel.h"

static const int64_t filter_ne[] = {shapes[0]};
static const int64_t image_ne[] = {shapes[1]};
static const int64_t result_ne[] = {shapes[2]};
static const int32_t op_params[] = {op_params};
static _Alignas(64) char scratch[{scratch_bytes}] __attribute__((section(".data")));

int {entry}(const struct et_ggml_convolution *given, void *environment) {{
    (void)environment;
    if (!et_ggml_fits(&given->filter, filter_ne)) return -1;
    if (!et_ggml_fits(&given->image, image_ne)) return -1;
    if (!et_ggml_fits(&given->result, result_ne)) return -1;
    for (unsigned n = 0; n < sizeof op_params / sizeof *op_params; n++) {{
        if (given->result.op_params[n] != op_params[n]) return -1;
    }}
    return {launch}(&(struct {name}_arguments){{
        .{tensors[0].name} = given->filter.data,
        .{tensors[1].name} = given->image.data,
        .{tensors[2].name} = given->result.data,
        .scratch = scratch,
    }});
}}
"""


class Convolution(NamedTuple):
    """`op_params` are the strides, the padding and the dilations, each across and then down."""

    tensors: tuple[Tensor, ...]
    op_params: tuple[int, ...]


def _before_transposing(value: Value, order: tuple[int, ...]) -> Value | None:
    """The value or buffer of which this is the transpose by `order`, if any. The builder may have
    dropped that view, or folded it into a load."""
    op = value.made_by("view", "load")
    if op is None:
        shape = Window.whole(value.shape)
        return value if shape.transpose(order).strided() == shape.strided() else None
    source = op.operands[0]
    if len(source.shape) != len(order):
        return None
    wanted = Window.whole(source.shape).transpose(order)
    if (op.window.shape, op.window.strided()) != (wanted.shape, wanted.strided()):
        return None
    load = source.made_by("load")
    if load is None:
        return source
    return load.operands[0] if load.window == Window.whole(load.operands[0].shape) else None


def _op_params(conv: Op) -> tuple[int, ...] | None:
    befores, afters = zip(*conv.attrs["padding"], strict=True)
    if conv.attrs["groups"] != 1 or befores != afters or constant_of(conv.operands[0]) != 0:
        return None
    return (*conv.attrs["strides"][::-1], *befores[::-1], *conv.attrs["dilations"][::-1])


def as_convolution(source: Source) -> Convolution | None:
    """None unless the program is exactly GGML's op: f32, NCHW, with the filter as an input."""
    graph = source.graph
    stores = [op for op in graph.body.ops if op.name == "store"] if graph else []
    if graph is None or len(stores) != 1 or len(source.tensors) != len(_ROLES):
        return None
    (result, value), window = stores[0].operands, stores[0].window
    sums = _before_transposing(value, _CHANNELS_FIRST) if len(value.shape) == 4 else None
    conv = sums and sums.made_by("conv")
    if not conv or window != Window.whole(result.shape) or not (op_params := _op_params(conv)):
        return None
    image, filter = (_before_transposing(x, _CHANNELS_LAST) for x in conv.operands[1:3])
    labels: dict[Value | None, str] = {param.value: param.name for param in graph.params}
    named: dict[str | None, Tensor] = {tensor.label: tensor for tensor in source.tensors}
    found = (named.get(labels.get(buffer)) for buffer in (filter, image, result))
    tensors = tuple(dict.fromkeys(x for x in found if x and x.value.dtype is f32))
    is_plain = [tensor.role for tensor in tensors] == ["in", "in", "out"]
    return Convolution(tensors, op_params) if is_plain else None


def _listed(numbers: tuple[int, ...]) -> str:
    return f"{{{', '.join(map(str, numbers))}}}"


def entry(source: Source, convolution: Convolution, launch: str, scratch_bytes: int) -> str:
    return _TEXT.format(
        entry=ENTRY,
        name=source.name,
        launch=launch,
        tensors=convolution.tensors,
        shapes=[_listed(tensor.value.shape[::-1]) for tensor in convolution.tensors],
        op_params=_listed(convolution.op_params),
        scratch_bytes=scratch_bytes or 1,
    )
