"""One convolution as an ONNX model, with seeded operands and the result that it must give."""

from __future__ import annotations

from functools import cached_property
from math import prod

import numpy as np
import onnx

from benchmarks.layers import Layer
from benchmarks.work import Array, aligned, trained_weights

_ZERO_POINT, _SCALE = 128, np.float32(0.05)
"""Of the image and of the result in int8."""
_STEPS_IN_A_DEVIATION = 32
_SATURATION = 0.2


class LayerWork:
    """In int8 the layer lies between u8 images, with a scale for each channel of its weights."""

    def __init__(self, layer: Layer) -> None:
        self.layer, random = layer, np.random.default_rng([*layer[:3], *layer.image])
        shape, depth = (1, layer.inputs, *layer.image), layer.inputs // layer.groups
        terms = depth * prod(layer.sizes)
        if layer.is_int8:
            steps = random.standard_normal(shape, np.float32) * _STEPS_IN_A_DEVIATION
            x = np.clip(np.rint(steps) + _ZERO_POINT, 0, 255).astype(np.uint8)
            columns = trained_weights(random, (terms, layer.outputs))
            self.scales = (1 / np.linalg.norm(columns, axis=0)).astype(np.float32)
        else:
            x = random.standard_normal(shape, np.float32)
            columns = random.standard_normal((terms, layer.outputs), np.float32)
        self._filters = columns.T.reshape(layer.outputs, depth, *layer.sizes)
        w = self._filters.swapaxes(0, 1) if layer.is_transposed else self._filters
        self.x, self.w = aligned(x), aligned(w)
        self.inputs = {"x": self.x}

    def output(self) -> Array:
        return aligned(np.zeros((1, self.layer.outputs, *self.layer.result), self.x.dtype))

    @cached_property
    def model(self) -> bytes:
        layer, node, constants = self.layer, onnx.helper.make_node, {"w": self.w}
        steps = {"strides": [layer.stride], "dilations": [layer.dilation]}
        steps["pads"] = [layer.padding] * 2
        attributes = {name: step * len(layer.image) for name, step in steps.items()}

        def convolution(x: str, w: str, y: str) -> onnx.NodeProto:
            op = "ConvTranspose" if layer.is_transposed else "Conv"
            return node(op, [x, w], [y], group=layer.groups, **attributes)

        nodes = [convolution("x", "w", "y")]
        if layer.is_int8:
            constants |= {"s": np.array(_SCALE), "z": np.array(_ZERO_POINT, np.uint8)}
            constants |= {"sw": self.scales, "zw": np.zeros(layer.outputs, np.int8)}
            nodes = [
                node("DequantizeLinear", ["x", "s", "z"], ["a"]),
                node("DequantizeLinear", ["w", "sw", "zw"], ["b"], axis=int(layer.is_transposed)),
                convolution("a", "b", "c"),
                node("QuantizeLinear", ["c", "s", "z"], ["y"]),
            ]
        dtype = onnx.helper.np_dtype_to_tensor_dtype(self.x.dtype)
        graph = onnx.helper.make_graph(
            nodes,
            "layer",
            [onnx.helper.make_tensor_value_info("x", dtype, self.x.shape)],
            [onnx.helper.make_tensor_value_info("y", dtype, (1, layer.outputs, *layer.result))],
            [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()],
        )
        opsets = [onnx.helper.make_opsetid("", 17)]
        return bytes(
            onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()
        )

    def _sums(self) -> Array:
        """In f64, tap by tap. A transposed layer adds each pixel to the results that it reaches."""
        layer, x = self.layer, self.x[0].astype(float) - _ZERO_POINT * self.layer.is_int8
        groups, margins = layer.groups, [(0, 0), *[(layer.padding,) * 2] * len(layer.image)]
        sums = np.zeros((layer.outputs, *layer.result))
        padded = np.pad(sums if layer.is_transposed else x, margins)
        places = layer.image if layer.is_transposed else layer.result
        for tap in np.ndindex(layer.sizes):
            starts = (slice(at * layer.dilation, None, layer.stride) for at in tap)
            seen = padded[:, *starts][:, *map(slice, places)]
            image, total = (x, seen) if layer.is_transposed else (seen, sums)
            w = self._filters[..., *tap].astype(float).reshape(groups, layer.outputs // groups, -1)
            total += (w @ image.reshape(groups, w.shape[-1], -1)).reshape(total.shape)
        inside = (slice(layer.padding, layer.padding + n) for n in layer.result)
        return padded[:, *inside] if layer.is_transposed else sums

    @cached_property
    def _expected(self) -> Array:
        if not self.layer.is_int8:
            return self._sums()
        steps = self._sums().T * self.scales
        return np.asarray(np.clip(steps + _ZERO_POINT, 0, 255).T)

    def matches(self, result: Array) -> bool:
        """Integers may be off by their rounding, and floats by that of their sums."""
        weights = abs(self._filters).reshape(self.layer.outputs, -1)
        slack = 0.501 if self.layer.is_int8 else 1e-5 * weights.sum(axis=1)
        gaps = abs(result[0] - self._expected).T
        return bool(np.all(gaps <= slack))

    def admits(self, result: Array) -> bool:
        """What a peer is held to. In int8 its sums of pairs may saturate."""
        if not self.layer.is_int8:
            return self.matches(result)
        gap, size = (np.linalg.norm(self._expected - x) for x in (result[0], _ZERO_POINT))
        return bool(gap <= _SATURATION * size)
