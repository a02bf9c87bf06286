"""ONNX Runtime, with IO binding and u8 x s8 operands."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from benchmarks.convolutions import LayerWork
from benchmarks.work import (
    UNSIGNED_ZERO_POINT,
    Array,
    Contender,
    NetworkWork,
    Server,
    Work,
    aligned,
)


def contenders(work: Work, threads: int) -> Iterator[Contender]:
    """Without VNNI, its u8 x s8 products saturate, and only the u8 x u8 ones are exact."""
    yield _product("ONNX Runtime", work, work.b, work.zero_points[1], threads)
    if not work.is_float and not work.case.is_trained:
        unsigned = aligned(work.b.view(np.uint8) ^ 0x80)
        yield _product("ONNX Runtime, u8 x u8", work, unsigned, work.zero_points[1] + 128, threads)


def _product(name: str, work: Work, b: Array, zero_point: int, threads: int) -> Contender:
    inputs = {"a": work.a if work.is_float else work.unsigned_a}
    constants: dict[str, Array] = {}
    (constants if work.case.constant else inputs)["b"] = b
    if not work.is_float:
        constants["za"] = np.array(UNSIGNED_ZERO_POINT, np.uint8)
        constants["zb"] = np.array(zero_point, b.dtype)
    c = work.output()
    model = _model("MatMul" if work.is_float else "MatMulInteger", inputs, constants, c)
    call = _bound(model, inputs, c, threads)
    # The binding holds only the addresses of the inputs.
    return Contender(name, call, lambda _, kept=inputs: work.admits(c))


def _forms(
    model: bytes | Path, work: LayerWork | NetworkWork, accepts: Callable[..., bool], threads: int
) -> Iterator[Contender]:
    """Its usual form, and its exact one too if the first saturates too much."""
    call = _bound(model, work.inputs, y := work.output(), threads)
    yield Contender("ONNX Runtime", call, lambda _: accepts(y))
    call()
    if not accepts(y):
        call = _bound(model, work.inputs, z := work.output(), threads, is_exact=True)
        yield Contender("ONNX Runtime, u8 x u8", call, lambda _: accepts(z))


def convolutions(work: LayerWork, threads: int) -> Iterator[Contender]:
    return _forms(work.model, work, work.admits, threads)


def networks(work: NetworkWork, threads: int) -> Iterator[Contender]:
    return _forms(work.path, work, work.matches, threads)


def servers(path: Path, threads: int) -> Iterator[Server]:
    """`run` copies neither the inputs nor the outputs."""
    session = onnxruntime.InferenceSession(path, _options(threads, is_exact=False))
    yield Server("ONNX Runtime", partial(session.run, None))


def reference_server(path: Path) -> Server:
    """Its integer products do not saturate."""
    session = onnxruntime.InferenceSession(path, _options(1, is_exact=True))
    return Server("reference", partial(session.run, None))


def _options(threads: int, is_exact: bool) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    if is_exact:
        options.add_session_config_entry("session.x64quantprecision", "1")
    return options


def _bound(
    model: bytes | Path, inputs: dict[str, Array], c: Array, threads: int, is_exact: bool = False
) -> Callable[[], Any]:
    options = _options(threads, is_exact)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_input(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    binding.bind_output(session.get_outputs()[0].name, "cpu", 0, c.dtype, c.shape, c.ctypes.data)
    run = session.run_with_iobinding
    return lambda: run(binding)


def _model(op: str, inputs: dict[str, Array], constants: dict[str, Array], c: Array) -> bytes:
    def declared(name: str, array: Array) -> onnx.ValueInfoProto:
        dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        return onnx.helper.make_tensor_value_info(name, dtype, array.shape)

    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op, [*inputs, *constants], ["c"])],
        "product",
        [declared(name, array) for name, array in inputs.items()],
        [declared("c", c)],
        [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [onnx.helper.make_opsetid("", 17)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9)
    return bytes(model.SerializeToString())
