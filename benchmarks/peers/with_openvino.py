"""OpenVINO, with the latency hint, f32 precision and tensors that share our memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import openvino
import openvino.opset13 as ops

from benchmarks.convolutions import LayerWork
from benchmarks.work import (
    UNSIGNED_ZERO_POINT,
    ZERO_POINTS,
    Array,
    Contender,
    NetworkWork,
    Server,
    Work,
)

# Its int8 kernels are chosen by matching a dequantisation, and a scale of one is folded away first.
_SCALE = 0.5

_core = cache(openvino.Core)


def contenders(work: Work, threads: int) -> Iterator[Contender]:
    if work.case.kind == "f64":  # It would compute in f32.
        return
    arrays = [work.a if work.is_float else work.unsigned_a]
    arrays += [] if work.case.constant else [work.b]
    parameters = [ops.parameter(array.shape, array.dtype) for array in arrays]
    a, b = parameters[0], ops.constant(work.b) if work.case.constant else parameters[1]
    if not work.is_float:
        a, b = _quantised(a, 0, UNSIGNED_ZERO_POINT), _quantised(b, -128, 0)
    tensors = [openvino.Tensor(array, shared_memory=True) for array in arrays]
    c = work.output(np.float32)
    call = _request(ops.matmul(a, b, False, False), parameters, tensors, c, "f32", threads)
    if work.is_float:
        yield Contender("OpenVINO", call, lambda _: work.matches(c))
    else:
        yield Contender(
            "OpenVINO",
            call,
            lambda _: work.admits(c / _SCALE**2, (ZERO_POINTS[0], 0)),
            "" if work.case.is_trained else "no weight zero point, f32 result",
        )


def in_16_bits(work: Work, threads: int) -> Iterator[Contender]:
    """Without bf16 instructions it computes in f32, from weights that stay compressed."""
    narrow = getattr(openvino.Type, work.case.kind)
    a, b = (openvino.Tensor(x.view(np.float16), x.shape, narrow) for x in (work.a, work.b))
    tensors = [a] if work.case.constant else [a, b]
    parameters = [ops.parameter(tensor.shape, narrow) for tensor in tensors]
    operands = parameters[0], ops.constant(b) if work.case.constant else parameters[1]
    product = ops.matmul(*(ops.convert(x, np.float32) for x in operands), False, False)
    has_bf16 = "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    hint = "bf16" if has_bf16 and work.case.kind == "bf16" else "f32"
    c = work.output()
    call = _request(product, parameters, tensors, c, hint, threads)
    yield Contender("OpenVINO", call, lambda _: work.matches(c, rounding=2**-8))


def convolutions(work: LayerWork, threads: int) -> Iterator[Contender]:
    x, y = openvino.Tensor(work.x, shared_memory=True), work.output()
    call = _bound(_core().read_model(work.model), [x], y, "f32", threads)
    yield Contender("OpenVINO", call, lambda _: work.admits(y))


def networks(work: NetworkWork, threads: int) -> Iterator[Contender]:
    model, y = _core().read_model(work.path), work.output()
    model.reshape({name: list(x.shape) for name, x in work.inputs.items()})
    arrays = (work.inputs[tensor.any_name] for tensor in model.inputs)
    tensors = [openvino.Tensor(array, shared_memory=True) for array in arrays]
    yield Contender(
        "OpenVINO", _bound(model, tensors, y, "f32", threads), lambda _: work.matches(y)
    )


def servers(path: Path, threads: int) -> Iterator[Server]:
    """Two requests take turns, so that one's outputs can be the other's inputs without a copy."""
    model = _compiled(path, "f32", threads)
    turns = cycle([model.create_infer_request() for _ in range(2)])
    yield Server(
        "OpenVINO", lambda x: next(turns).infer(x, share_inputs=True, share_outputs=True).to_tuple()
    )


def _request(
    result: Any, parameters: list[Any], tensors: list[Any], c: Array, hint: str, threads: int
) -> Callable[[], Any]:
    return _bound(openvino.Model([result], parameters), tensors, c, hint, threads)


def _compiled(model: Any, hint: str, threads: int) -> Any:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": hint,
        "INFERENCE_NUM_THREADS": threads,
    }
    return _core().compile_model(model, "CPU", settings)


def _bound(model: Any, tensors: list[Any], c: Array, hint: str, threads: int) -> Callable[[], Any]:
    request = _compiled(model, hint, threads).create_infer_request()
    for position, tensor in enumerate(tensors):
        request.set_input_tensor(position, tensor)
    request.set_output_tensor(openvino.Tensor(c, shared_memory=True))
    return lambda: request.infer(share_outputs=True)


def _quantised(node: Any, lowest: int, zero_point: int) -> Any:
    """Without a FakeQuantize in the model, OpenVINO would multiply in floating point."""
    limits = np.array([lowest, lowest + 255], np.float32)
    real_limits = (limits - zero_point) * _SCALE
    return ops.fake_quantize(ops.convert(node, np.float32), *limits, *real_limits, 256)
