"""The entry that llama.cpp's ET back end calls for GGML_OP_CONV_2D."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from augend.errors import InputError
from augend.export.etsoc.memory import LINE
from augend.export.source import Scratch, Source, Tensor, bundled_text
from augend.ir import Op, Value, Window
from augend.ir.expressions import constant_of
from augend.numerics.dtypes import f32

ENTRY = "entry_point"
_CHANNELS_LAST, _CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_ROLES = ("filter", "image", "result")
SUPPORTS = "ag_et_supports_op"

_SUPPORTS = """\
/* The convolutions that ggml.c runs. The host and the kernel both decide by this one table.
   On the host, in C or C++, include GGML's own ggml.h first. */
#ifndef AUGEND_GGML_SUPPORTS_H
#define AUGEND_GGML_SUPPORTS_H

#include <stdint.h>

/* Extents are innermost first. `op_params` are the strides, the padding and the dilations. */
static const struct ag_et_shape {{
    int64_t filter[4], image[4], result[4];
    int32_t op_params[6];
}} ag_et_shapes[] = {{
{rows}}};

/* Whether it is f32, has these extents, and is dense. */
static inline int ag_et_fits(const struct ggml_tensor *tensor, const int64_t ne[4]) {{
    uint64_t stride = 4;
    for (int axis = 0; axis < 4; stride *= ne[axis++]) {{
        if (tensor->ne[axis] != ne[axis] || (ne[axis] > 1 && tensor->nb[axis] != stride)) return 0;
    }}
    return tensor->type == GGML_TYPE_F32;
}}

/* Its place in the table, or -1. */
static inline int ag_et_find(const struct ggml_tensor *filter, const struct ggml_tensor *image,
                             const struct ggml_tensor *result) {{
    for (int place = 0; place < {count}; place++) {{
        const struct ag_et_shape *shape = &ag_et_shapes[place];
        int fits = ag_et_fits(filter, shape->filter) && ag_et_fits(image, shape->image);
        for (int n = 0; n < 6; n++) fits = fits && result->op_params[n] == shape->op_params[n];
        if (fits && ag_et_fits(result, shape->result)) return place;
    }}
    return -1;
}}

#ifndef AUGEND_GGML_DEVICE_H
/* For the back end's supports_op, which runs before tensors have addresses. The back end must align
   what it allocates to 64 bytes, so only a view can start inside a line. */
static inline int {supports}(const struct ggml_tensor *op) {{
    if (op->op != GGML_OP_CONV_2D) return 0;
    if ((op->src[0]->view_offs | op->src[1]->view_offs | op->view_offs) % 64) return 0;
    return ag_et_find(op->src[0], op->src[1], op) >= 0;
}}
#endif

#endif
"""

_ENTRY = """\
/* GGML_OP_CONV_2D, for the shapes in ggml_supports.h. Any other fails the launch. */

#include "ggml_device.h"
#include "ggml_supports.h"
{includes}
static _Alignas(64) char scratch[{scratch_bytes}] __attribute__((section(".data"), unused));

int {entry}(const struct et_ggml_convolution *given, void *environment) {{
    const struct ggml_tensor *filter = &given->filter, *image = &given->image;
    const struct ggml_tensor *result = &given->result;
    (void)environment;
    if (!et_starts_line(filter) || !et_starts_line(image) || !et_starts_line(result)) return -1;
    switch (ag_et_find(filter, image, result)) {{
{cases}    }}
    return -1;
}}
"""

_CASE = """\
    case {place}:
        return {name}_launch(&(struct {name}_arguments){{
            .{tensors[0].name} = filter->data,
            .{tensors[1].name} = image->data,
            .{tensors[2].name} = result->data,
            .scratch = scratch,
        }});
"""


class Convolution(NamedTuple):
    """`op_params` are the strides, the padding and the dilations, each across and then down."""

    source: Source
    tensors: tuple[Tensor, ...]
    op_params: tuple[int, ...]

    @property
    def extents(self) -> dict[str, tuple[int, ...]]:
        """By role, the innermost first."""
        return {role: x.shape[::-1] for role, x in zip(_ROLES, self.tensors, strict=True)}

    @property
    def row(self) -> str:
        lists = (f"{{{', '.join(map(str, x))}}}" for x in (*self.extents.values(), self.op_params))
        return f"    {{{', '.join(lists)}}},\n"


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
    return Convolution(source, tensors, op_params) if is_plain else None


def files(convolutions: Mapping[str, Convolution]) -> dict[str, str]:
    """The keys are the folders that their kernels are in."""
    firsts: dict[str, str] = {}
    for folder, convolution in convolutions.items():
        if (first := firsts.setdefault(convolution.row, folder)) != folder:
            raise InputError(
                f"the programs {first!r} and {folder!r} are the same convolution, so GGML's entry "
                "cannot choose between them; leave one out"
            )
    own = convolutions.values()
    cases = (
        _CASE.format(place=place, name=each.source.name, tensors=each.tensors)
        for place, each in enumerate(own)
    )
    entry = _ENTRY.format(
        entry=ENTRY,
        includes="".join(f'#include "{PurePosixPath(x, "kernel.h")}"\n' for x in convolutions),
        scratch_bytes=max(Scratch.of(each.source.decoded(), LINE).nbytes for each in own) or 1,
        cases="".join(cases),
    )
    return {
        "ggml.c": entry,
        "ggml_device.h": bundled_text("etsoc", "bundled", "ggml_device.h"),
        "ggml_supports.h": _SUPPORTS.format(
            rows="".join(firsts), count=len(own), supports=SUPPORTS
        ),
    }


def facts(convolutions: Mapping[str, Convolution]) -> dict[str, object]:
    """For the manifest."""
    shapes = [
        {"folder": folder, **each.extents, "op_params": each.op_params}
        for folder, each in convolutions.items()
    ]
    return {"entry": ENTRY, "supports": SUPPORTS, "shapes": shapes}
