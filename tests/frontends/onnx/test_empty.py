"""Empty tensors in every operator, against ONNX's shape inference and its reference evaluator."""

import re

import numpy as np
import pytest
from frontends.onnx.graphs import load, model, node, normal, results
from onnx import TensorProto, shape_inference
from onnx.reference import ReferenceEvaluator

from augend.frontends import import_model
from augend.frontends.onnx.operators import OPERATORS
from augend.interp import interpret

OPSET = 24
SIZES = {"n": 2, "c": 4, "h": 6, "w": 4, "m": 2, "k": 3}
SCALE, ZERO = np.float32(0.5), np.uint8(3)
WINDOW = {"kernel_shape": [2, 2], "pads": [1, 1, 1, 1]}
UNARY = """
    Abs Ceil Celu Dropout DynamicQuantizeLinear Elu Erf Exp Flatten Floor Gelu HardSigmoid HardSwish
    Hardmax Identity IsInf IsNaN LeakyRelu Log LogSoftmax LpNormalization Mish Neg Reciprocal Relu
    Round Selu Shape Sigmoid Sign Size Softmax Softplus Softsign Sqrt Swish Tanh ThresholdedRelu
    Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan EyeLike Transpose Trilu
"""
BINARY = """
    Add CastLike Div Equal Greater GreaterOrEqual LayerNormalization Less LessOrEqual Max Mean Min
    Mul PRelu Pow RMSNormalization Sub Sum
"""


def each(operators, *inputs):
    return [(name, inputs, {}) for name in operators.split()]


# A string is an input, with a letter for each size that is made 0 in turn, and perhaps a type.
FORMS = [
    *each(UNARY, "nc"),
    *each(BINARY, "nc", "c"),
    *each("BitwiseAnd BitwiseOr BitwiseXor Div Mod Pow", "nc int64", "c int64"),
    *each("And Or Xor", "nc bool", "c bool"),
    *((name, [x, [1]], {}) for name in OPERATORS if "Reduce" in name for x in ("nc", "nc int64")
      if x == "nc" or "Log" not in name),
    *((name, ["nc3"], {"axis": 2}) for name in ("ArgMax", "ArgMin")),
    *((name, ["nchw"], WINDOW) for name in ("AveragePool", "LpPool", "MaxPool")),
    *((f"Global{name}Pool", ["nchw"], {}) for name in ("Average", "Lp", "Max")),
    ("BatchNormalization", ["nch", "c", "c", "c", "c"], {}),
    ("BitwiseNot", ["nc int32"], {}),
    ("Cast", ["nc"], {"to": TensorProto.INT32}),
    ("Clip", ["nc", SCALE], {}),
    ("Concat", ["nc", "mc"], {"axis": 0}),
    ("Conv", ["nchw", "mc22", "m"], WINDOW),
    ("ConvInteger", ["nchw uint8", "mc22 uint8", ZERO, ZERO], WINDOW),
    ("ConvTranspose", ["nchw", "cm33", "m"], {"strides": [2, 2]}),
    ("CumSum", ["nc", np.int64(1)], {}),
    ("DepthToSpace", ["nchw"], {"blocksize": 2}),
    ("DequantizeLinear", ["nc uint8", "c", "c uint8"], {}),
    ("DequantizeLinear", ["nc uint8", "nc"], {"block_size": 1}),
    ("Expand", ["nc", [3, 1, 1]], {}),
    ("Gather", ["n3c", "m int64"], {"axis": 1}),
    ("GatherElements", ["n3", "nm int64"], {"axis": 1}),
    ("GatherND", ["n3c", "nm1 int64"], {"batch_dims": 1}),
    ("Gemm", ["nk", "km", "m"], {"alpha": 2.0}),
    ("Gemm", ["nk int64", "km int64", "m int64"], {}),
    ("GroupNormalization", ["nch", "c", "c"], {"num_groups": 2}),
    ("InstanceNormalization", ["nch", "c", "c"], {}),
    ("MatMul", ["cnk", "km"], {}),
    ("MatMul", ["nk int32", "k int32"], {}),
    ("MatMulInteger", ["nk uint8", "km uint8", ZERO, "m uint8"], {}),
    ("Not", ["nc bool"], {}),
    ("Pad", ["nc", [1, 0, 0, 2]], {}),
    ("Pad", ["n3", [0, 1, 0, 2]], {"mode": "reflect"}),
    ("QLinearConv", ["nchw uint8", SCALE, ZERO, "mc22 uint8", "m", "m uint8", SCALE, ZERO,
                     "m int32"], WINDOW),
    ("QLinearMatMul", ["nk uint8", SCALE, ZERO, "km uint8", SCALE, ZERO, SCALE, ZERO], {}),
    ("QuantizeLinear", ["nc", "c", "c uint8"], {}),
    ("QuantizeLinear", ["nc", "nc"], {"block_size": 1}),
    ("Reshape", ["nc4", [0, 0, 2, 2]], {}),
    ("Slice", ["nc", [-1], [-(2**63)], [1], [-1]], {}),
    ("SpaceToDepth", ["nchw"], {"blocksize": 2}),
    ("Split", ["nc"], {"num_outputs": 2}),
    ("Squeeze", ["n1c"], {}),
    ("Tile", ["nc", [2, 3]], {}),
    ("Unsqueeze", ["nc", [1]], {}),
    ("Where", ["c bool", "nc", "c"], {}),
    ("Attention", ["n2hc", "n1wc", "n1wk"], {"is_causal": 1}),
    ("BitShift", ["nc uint8", "c uint8"], {"direction": "LEFT"}),
    ("Col2Im", ["nc4", [3, 3], [2, 2]], {}),
    ("DeformConv", ["nc33", "mc22", "n822"], {}),
    ("Det", ["nkk"], {}),
    ("DFT", ["nc41"], {}),
    ("Einsum", ["nk", "kkm"], {"equation": "ij,jjk"}),
    ("GridSample", ["nc33", "nhw2"], {}),
    ("LRN", ["nchw"], {"size": 3}),
    ("OneHot", ["nc int64", np.int64(3), [0, 1]], {}),
    ("Resize", ["nchw", np.zeros(0, "f"), np.array([1, 1, 1.5, 2], "f")], {"mode": "linear"}),
    ("ReverseSequence", ["3nc", "n int64"], {}),
    ("RoiAlign", ["2c33", "n4", "n int64"], {"sampling_ratio": 2}),
    ("RotaryEmbedding", ["nmh4", "nh2", "nh2"], {}),
    ("STFT", ["n81", np.int64(2), np.ones(4, "f")], {}),
]  # fmt: skip
WITHOUT_REFERENCE = ("Attention", "ConvTranspose", "GlobalMaxPool", "MaxPool", "ReduceMean")
"""The reference evaluator fails on these, or divides 0 by 0 in integers."""
UNTRIED = """
    Constant ConstantOfShape Range Expm1 Log1p MelWeightMatrix RandomNormal RandomUniform
    Bernoulli Multinomial RandomNormalLike RandomUniformLike MaxRoiPool AffineGrid
    Compress CumProd GRU LSTM LogCumSumExp MaxUnpool NonMaxSuppression NonZero RNN ScatterElements
    ScatterND TensorScatter TopK Unique
"""
"""These have no tensor to empty, are newer than `OPSET`, or do not run on an NPU or in the
interpreter. The last two rows have tests of their own."""
CONTROL = re.compile(r"If|Loop|Scan|Optional.*|.*Sequence.*|com\..*")
OUTPUTS = {"DynamicQuantizeLinear": "y s z", "MaxPool": "y i", "Split": "y z", "Dropout": "y m"}


def example(form, empty):
    letters, kind = (*form.split(), "float32")[:2]
    shape = [0 if n == empty else SIZES.get(n) or int(n) for n in letters]
    return (normal(*shape) ** 2 % 1 + 1).astype(kind)


def variants(operator, forms, attributes):
    names, outputs = [f"x{n}" for n in range(len(forms))], OUTPUTS.get(operator, "y")
    nodes = [node(operator, " ".join(names), outputs, **attributes)]
    given = dict(zip(names, forms, strict=True))
    varying = {name: form for name, form in given.items() if isinstance(form, str)}
    constants = {name: form for name, form in given.items() if name not in varying}
    for empty in sorted({n for form in varying.values() for n in form.split()[0]} & SIZES.keys()):
        inputs = {name: example(form, empty) for name, form in varying.items()}
        yield model(nodes, inputs, constants, outputs, OPSET), inputs
        yield model(nodes, {}, constants | inputs, outputs, OPSET), {}


def assert_sound(proto, inputs, outputs):
    inferred = shape_inference.infer_shapes(proto, strict_mode=True).graph.output
    shapes = [tuple(n.dim_value for n in port.type.tensor_type.shape.dim) for port in inferred]
    assert [x.shape for x in outputs] == shapes
    operator = proto.graph.node[0].op_type
    if outputs[0].size and operator not in WITHOUT_REFERENCE:
        np.testing.assert_allclose(outputs[0], ReferenceEvaluator(proto).run(None, inputs)[0])


def test_every_operator_that_has_an_input_is_tried():
    untried = OPERATORS.keys() - {form[0] for form in FORMS}
    assert {name for name in untried if not CONTROL.fullmatch(name)} == set(UNTRIED.split())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("target", ["cpu", "trn2"])
def test_each_axis_may_be_empty(target):
    for form in FORMS:
        for proto, inputs in variants(*form):
            if inputs:
                outputs = results(load(proto, target=target), inputs)
            else:
                outputs = interpret(import_model(proto.SerializeToString(), "model"))
            assert_sound(proto, inputs, outputs)


def test_an_empty_batch_of_blocks():
    x = {"x": normal(0, 1, 2, 2)}
    assert load(model([node("SpaceToDepth", "x", blocksize=2)], x))(x).shape == (0, 4, 1, 1)


def test_a_transposed_convolution_of_nothing_is_its_bias():
    inputs = {"x": normal(1, 0, 2), "w": normal(0, 2, 2), "b": np.float32([3, 4])}
    program = load(model([node("ConvTranspose", "x w b", strides=[2])], inputs))
    assert program(inputs).tolist() == [[[3] * 4, [4] * 4]]
