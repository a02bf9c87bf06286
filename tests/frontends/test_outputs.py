"""`outputs=` gives any named tensor."""

import pickle

import numpy as np
import onnx.parser
import pytest
from frontends.cases.sums import layer
from frontends.writer import write

import augend as ag

MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 21]>
    steps (float[n] x) => (string[n] text) <float two = {2}> {
        doubled = Mul(x, two)
        positive = Relu(doubled)
        text = Cast<to = 8>(positive)
    }
""").SerializeToString()


def test_inner_tensors_need_none_of_the_nodes_after_them():
    x = np.float32([-1, 3])
    program = ag.load(MODEL, outputs=["positive", "x", "doubled"])
    for each in program, program.with_shapes({"x": (2,)}), pickle.loads(pickle.dumps(program)):
        assert [tensor.name for tensor in each.outputs] == ["positive", "x", "doubled"]
        np.testing.assert_array_equal(each(x), [[0, 6], [-1, 3], [-2, 6]])
    np.testing.assert_array_equal(ag.load(MODEL, outputs=["doubled"])(x), [-2, 6])


def test_a_tosa_tensor():
    model, inputs, (sums, _) = layer()
    np.testing.assert_array_equal(ag.load(write(model), outputs=["y"])(*inputs), sums)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [(["double"], "the nearest are 'doubled'"), ("doubled", "lists names"), ([], "lists names")],
)
def test_wrong_names(outputs, message):
    with pytest.raises(ag.InputError, match=message):
        ag.load(MODEL, outputs=outputs)
