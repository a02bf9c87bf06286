"""Writes networks as ONNX graphs, in the operators that PyTorch's exporter uses for them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from benchmarks.work import Array

Weights = Mapping[str, Array]
_SIDES = 224, 224
_LOGITS = {"logits": (TensorProto.FLOAT, ["batch", 1000])}
_HEADS = 12


class _Graph:
    """`graph.Add(a, b)` appends a node and gives its result's name. Arrays become initializers."""

    def __init__(self, weights: Weights, opset: int) -> None:
        self.weights, self.opset, self.scope = weights, opset, ""
        self.nodes: list[Any] = []
        self.initializers: list[TensorProto] = []

    def __getattr__(self, operator: str) -> Any:
        def append(*inputs: Any, result: str = "", **attributes: Any) -> str:
            name = f"{self.scope}/{operator}_{len(self.nodes)}"
            names = [self._named(x, f"{name}.{place}") for place, x in enumerate(inputs)]
            result = result or f"{name}_output"
            self.nodes.append(helper.make_node(operator, names, [result], name, **attributes))
            return result

        return append

    def split(self, x: str, sizes: Sequence[int], axis: int) -> list[str]:
        parts = [self.Split(x, sizes, axis=axis)]
        parts += [f"{parts[0]}_{n}" for n in range(1, len(sizes))]
        self.nodes[-1].output.extend(parts[1:])
        return parts

    def _named(self, given: Any, name: str) -> str:
        if isinstance(given, str):
            return given
        values = np.asarray(given)
        values = values.astype(np.float32) if values.dtype.kind == "f" else values
        self.initializers.append(numpy_helper.from_array(values, name))
        return name

    def layer(self, scope: str, *parts: str) -> list[Array]:
        """Enters a layer, and gives its weights."""
        self.scope = scope
        return [self.weights[f"{scope}.{part}"] for part in parts or ("weight", "bias")]

    def model(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> ModelProto:
        ports = [
            [helper.make_tensor_value_info(name, *kind) for name, kind in side.items()]
            for side in (inputs, outputs)
        ]
        graph = helper.make_graph(self.nodes, "network", *ports, self.initializers)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def _convolution(graph: _Graph, x: str, conv: str, norm: str, stride: int = 1) -> str:
    """With its batch norm folded in."""
    scale, bias, mean, var = graph.layer(norm, "weight", "bias", "running_mean", "running_var")
    (w,), factor = graph.layer(conv, "weight"), scale / np.sqrt(var + np.float32(1e-5))
    size, folded = w.shape[-1], (w * factor[:, None, None, None], bias - mean * factor)
    return graph.Conv(
        x, *folded, kernel_shape=[size] * 2, pads=[size // 2] * 4, strides=[stride] * 2
    )


def _image(sides: Sequence[int | str] = _SIDES) -> dict[str, Any]:
    return {"image": (TensorProto.FLOAT, ["batch", 3, *sides])}


def _classified(graph: _Graph, x: str, w: Array, bias: Array) -> None:
    graph.Gemm(graph.Flatten(graph.GlobalAveragePool(x)), w, bias, transB=1, result="logits")


def resnet(weights: Weights, sides: Sequence[int | str] = _SIDES) -> ModelProto:
    """From timm's weights, which tell the depth and the kind of block."""
    graph = _Graph(weights, 17)
    x = graph.Relu(_convolution(graph, "image", "conv1", "bn1", 2))
    x = graph.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    blocks = sorted({name[: name.index(".conv1")] for name in weights if ".conv1" in name})
    for block in blocks:
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        depth, y = 3 if f"{block}.conv3.weight" in weights else 2, x
        for n in range(1, depth + 1):
            step = stride if n == depth - 1 else 1
            y = _convolution(graph, y, f"{block}.conv{n}", f"{block}.bn{n}", step)
            y = y if n == depth else graph.Relu(y)
        if f"{block}.downsample.0.weight" in weights:
            x = _convolution(graph, x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = graph.Relu(graph.Add(y, x))
    _classified(graph, x, *graph.layer("fc"))
    return graph.model(_image(sides), _LOGITS)


_MOBILE_STAGES = (
    (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2),
    (6, 320, 1, 1),
)  # fmt: skip
"""Each stage's expansion, channels, blocks and stride."""


def mobilenet_v2() -> ModelProto:
    """With seeded weights, whose sizes keep the activations near 1."""
    graph, random = _Graph({}, 17), np.random.default_rng(0)

    def layer(x: str, shape: Sequence[int], is_linear: bool = False, **more: Any) -> str:
        deviation, size = np.sqrt((1 if is_linear else 2) / np.prod(shape[1:])), shape[-1]
        w, bias = random.normal(0, deviation, shape), random.normal(0, 0.05, shape[0])
        y = graph.Conv(x, w, bias, kernel_shape=[size] * 2, pads=[size // 2] * 4, **more)
        return y if is_linear else graph.Clip(y, 0.0, 6.0)

    x, channels = layer("image", (32, 3, 3, 3), strides=[2, 2]), 32
    for stage, (expansion, outputs, blocks, stride) in enumerate(_MOBILE_STAGES):
        for block in range(blocks):
            graph.scope, wide = f"blocks.{stage}.{block}", channels * expansion
            y = x if expansion == 1 else layer(x, (wide, channels, 1, 1))
            y = layer(y, (wide, 1, 3, 3), group=wide, strides=[1 if block else stride] * 2)
            y = layer(y, (outputs, wide, 1, 1), is_linear=True)
            x, channels = graph.Add(x, y) if block else y, outputs
    graph.scope = "head"
    x = layer(x, (1280, channels, 1, 1))
    _classified(graph, x, random.normal(0, 0.03, (1000, 1280)), np.zeros(1000))
    return graph.model(_image(), _LOGITS)


def _linear(graph: _Graph, x: str, scope: str) -> str:
    w, bias = graph.layer(scope)
    return graph.Add(bias, graph.MatMul(x, w.T))


def _normalised(graph: _Graph, x: str, scope: str, *parts: str, result: str = "") -> str:
    return graph.LayerNormalization(x, *graph.layer(scope, *parts), epsilon=1e-12, result=result)


def _attention(graph: _Graph, x: str, scope: str, mask: str | None = None) -> str:
    query, key, value = (
        graph.Transpose(
            graph.Reshape(_linear(graph, x, f"{scope}.{part}"), [0, 0, _HEADS, -1]), perm=order
        )
        for part, order in (("query", [0, 2, 1, 3]), ("key", [0, 2, 3, 1]), ("value", [0, 2, 1, 3]))
    )
    graph.scope = scope
    scores = graph.Div(graph.MatMul(query, key), 8.0)
    shares = graph.Softmax(scores if mask is None else graph.Add(scores, mask), axis=-1)
    return graph.Reshape(
        graph.Transpose(graph.MatMul(shares, value), perm=[0, 2, 1, 3]), [0, 0, -1]
    )


def _layers(weights: Weights, prefix: str) -> list[str]:
    count = sum(name.endswith("intermediate.dense.bias") for name in weights)
    return [f"{prefix}.encoder.layer.{n}" for n in range(count)]


def bert(weights: Weights) -> ModelProto:
    """In opset 17, which has LayerNormalization but not Gelu."""
    graph, parts = _Graph(weights, 17), ("gamma", "beta")
    words, kinds, places = graph.layer(
        "bert.embeddings", *(f"{s}_embeddings.weight" for s in ("word", "token_type", "position"))
    )
    length = graph.Unsqueeze(graph.Gather(graph.Shape("input_ids"), 1), [0])
    positions = graph.Slice(np.arange(len(places))[None], [0], length, [1])
    x = graph.Add(graph.Gather(words, "input_ids"), graph.Gather(kinds, "token_type_ids"))
    x = graph.Add(x, graph.Gather(places, positions))
    x = _normalised(graph, x, "bert.embeddings.LayerNorm", *parts)
    seen = graph.Cast(graph.Unsqueeze("attention_mask", [1, 2]), to=TensorProto.FLOAT)
    mask = graph.Mul(graph.Sub(1.0, seen), np.finfo(np.float32).min)
    for layer in _layers(weights, "bert"):
        y = _attention(graph, x, f"{layer}.attention.self", mask)
        y = graph.Add(_linear(graph, y, f"{layer}.attention.output.dense"), x)
        x = _normalised(graph, y, f"{layer}.attention.output.LayerNorm", *parts)
        y = _linear(graph, x, f"{layer}.intermediate.dense")
        y = graph.Mul(graph.Mul(y, graph.Add(graph.Erf(graph.Div(y, np.sqrt(2))), 1.0)), 0.5)
        y = graph.Add(_linear(graph, y, f"{layer}.output.dense"), x)
        x = _normalised(graph, y, f"{layer}.output.LayerNorm", *parts)
    graph.Identity(x, result="last_hidden_state")
    tokens = TensorProto.INT64, ["batch", "length"]
    return graph.model(
        dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), tokens),
        {"last_hidden_state": (TensorProto.FLOAT, ["batch", "length", words.shape[1]])},
    )


def vit(weights: Weights) -> ModelProto:
    """In opset 20, which has Gelu."""
    graph = _Graph(weights, 20)
    w, bias = graph.layer("vit.embeddings.patch_embeddings.projection")
    x = graph.Conv("image", w, bias, kernel_shape=w.shape[2:], strides=w.shape[2:])
    token, places = graph.layer("vit.embeddings", "cls_token", "position_embeddings")
    patches = graph.Transpose(graph.Reshape(x, [0, 0, -1]), perm=[0, 2, 1])
    tokens = graph.Expand(token, graph.Concat(graph.Shape("image", end=1), [1, 1], axis=0))
    x = graph.Add(graph.Concat(tokens, patches, axis=1), places)
    for layer in _layers(weights, "vit"):
        y = _normalised(graph, x, f"{layer}.layernorm_before")
        y = _attention(graph, y, f"{layer}.attention.attention")
        x = graph.Add(_linear(graph, y, f"{layer}.attention.output.dense"), x)
        y = _normalised(graph, x, f"{layer}.layernorm_after")
        y = graph.Gelu(_linear(graph, y, f"{layer}.intermediate.dense"))
        x = graph.Add(_linear(graph, y, f"{layer}.output.dense"), x)
    first = graph.Gather(_normalised(graph, x, "vit.layernorm"), 0, axis=1)
    graph.Gemm(first, *graph.layer("classifier"), transB=1, result="logits")
    return graph.model(_image(), _LOGITS)


def _size(graph: _Graph, x: str, axis: int) -> str:
    return graph.Unsqueeze(graph.Gather(graph.Shape(x), axis), [0])


def _projected(graph: _Graph, x: str, scope: str) -> str:
    """GPT-2's Conv1D, which is a Gemm between two reshapes."""
    w, bias = graph.layer(scope)
    rows = graph.Reshape(x, graph.Concat([-1], _size(graph, x, 2), axis=0))
    shape = graph.Concat(_size(graph, x, 0), _size(graph, x, 1), [len(bias)], axis=0)
    return graph.Reshape(graph.Gemm(rows, w, bias), shape)


def _cached_attention(graph: _Graph, x: str, layer: int, triangle: str, mask: str) -> str:
    scope, lowest = f"transformer.h.{layer}.attn", np.finfo(np.float32).min
    joined = _projected(graph, x, f"{scope}.c_attn")
    width, lead = len(graph.layer(f"{scope}.c_proj")[1]), [_size(graph, x, axis) for axis in (0, 1)]
    graph.scope, heads = scope, graph.Concat(*lead, [_HEADS, width // _HEADS], axis=0)
    query, *new = (
        graph.Transpose(graph.Reshape(part, heads), perm=[0, 2, 1, 3])
        for part in graph.split(joined, [width] * 3, axis=2)
    )
    key, value = (
        graph.Concat(f"past_key_values.{layer}.{kind}", y, axis=2, result=f"present.{layer}.{kind}")
        for kind, y in zip(("key", "value"), new, strict=True)
    )
    depth = graph.Cast(graph.Gather(graph.Shape(value), 3), to=TensorProto.FLOAT)
    scores = graph.MatMul(query, graph.Transpose(key, perm=[0, 1, 3, 2]))
    scores, keys = graph.Div(scores, graph.Pow(depth, 0.5)), _size(graph, key, 2)
    rows = graph.Slice(triangle, graph.Sub(keys, _size(graph, query, 2)), keys, [2])
    scores = graph.Where(graph.Slice(rows, [0], keys, [3]), scores, lowest)
    y = graph.MatMul(graph.Softmax(graph.Add(scores, mask), axis=-1), value)
    y = graph.Reshape(graph.Transpose(y, perm=[0, 2, 1, 3]), graph.Concat(*lead, [width], axis=0))
    return _projected(graph, y, f"{scope}.c_proj")


def gpt2(weights: Weights) -> ModelProto:
    """With past keys and values, under the names that Optimum gives the tensors and dimensions."""
    graph, layers = _Graph(weights, 17), range(sum("ln_1.bias" in name for name in weights))

    def normalised(x: str, scope: str) -> str:
        return graph.LayerNormalization(x, *graph.layer(f"transformer.{scope}"), epsilon=1e-5)

    words, places = graph.layer("transformer", "wte.weight", "wpe.weight")
    x = graph.Add(graph.Gather(words, "input_ids"), graph.Gather(places, "position_ids"))
    seen = graph.Cast(graph.Unsqueeze("attention_mask", [1, 2]), to=TensorProto.FLOAT)
    mask = graph.Mul(graph.Sub(1.0, seen), np.finfo(np.float32).min)
    triangle = graph.Identity(np.tri(len(places), dtype=bool)[None, None])
    for n in layers:
        x = graph.Add(_cached_attention(graph, normalised(x, f"h.{n}.ln_1"), n, triangle, mask), x)
        y = _projected(graph, normalised(x, f"h.{n}.ln_2"), f"transformer.h.{n}.mlp.c_fc")
        inner = graph.Mul(graph.Add(y, graph.Mul(graph.Pow(y, 3.0), 0.044715)), np.sqrt(2 / np.pi))
        y = graph.Mul(graph.Mul(y, 0.5), graph.Add(graph.Tanh(inner), 1.0))
        x = graph.Add(x, _projected(graph, y, f"transformer.h.{n}.mlp.c_proj"))
    graph.MatMul(normalised(x, "ln_f"), words.T, result="logits")

    def caches(prefix: str, length: str) -> dict[str, Any]:
        kind = TensorProto.FLOAT, ["batch_size", _HEADS, length, words.shape[1] // _HEADS]
        return {f"{prefix}.{n}.{part}": kind for n in layers for part in ("key", "value")}

    tokens, total = ["batch_size", "sequence_length"], "past_sequence_length + 1"
    inputs = {
        "input_ids": (TensorProto.INT64, tokens),
        **caches("past_key_values", "past_sequence_length"),
        "attention_mask": (TensorProto.INT64, ["batch_size", total]),
        "position_ids": (TensorProto.INT64, tokens),
    }
    logits = {"logits": (TensorProto.FLOAT, [*tokens, len(words)])}
    return graph.model(inputs, logits | caches("present", total))
