"""Runs one node with dynamic dimensions and with fixed ones, beside ONNX Runtime."""

import numpy as np
from frontends.onnx.graphs import assert_agree, load, model, node, onnx_runtime, results


def single(operator, inputs, constants=(), opset=22, names=None, shapes=(), **attributes):
    names = names or " ".join([*inputs, *dict(constants)])
    nodes = [node(operator, names, **attributes)]
    return model(nodes, inputs, constants, opset=opset, shapes=shapes)


def assert_any_size(proto, *calls, reference=onnx_runtime):
    """The first call has the bits of a program for its shapes, and all agree with `reference`."""
    program = load(proto)
    for inputs in calls:
        assert_agree(results(program, inputs), reference(proto, inputs))
    fixed = load(proto, shapes={name: x.shape for name, x in calls[0].items()})
    for ours, theirs in zip(results(program, calls[0]), results(fixed, calls[0]), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    return program


def assert_on_npu(proto, inputs, target="ascend-a2"):
    assert_agree(results(load(proto, target=target), inputs), onnx_runtime(proto, inputs))
