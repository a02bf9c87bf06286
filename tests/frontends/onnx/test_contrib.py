"""Single operators of `com.microsoft`, in the forms that the tools' files do not reach."""

import numpy as np
import pytest
from frontends.onnx.graphs import (
    assert_agree,
    integers,
    load,
    model,
    node,
    normal,
    onnx_runtime,
    results,
)

import augend as ag

f32, i32 = np.float32, np.int32
GIVEN = {
    "x": normal(2, 3, 8),
    "memory": normal(2, 5, 8),
    "heads": normal(2, 2, 5, 4),
    "past": normal(2, 2, 2, 2, 4),
    "image": normal(2, 4, 5, 6),
    "matrix": normal(3, 8),
    "codes": integers(np.uint8, 2, 3, 8),
    "pixels": integers(np.uint8, 2, 5, 6, 4),
    "lengths": i32([3, 1]),
    "mask": i32([[1, 1, 0], [0, 1, 1]]),
    "long_mask": i32([[1, 1, 0, 1, 1], [1, 0, 1, 1, 0]]),
    "square_mask": i32(normal(2, 3, 3) > -0.8),
    "ids": i32([[1, 0, 4], [2, 2, 3]]),
    "positions": np.int64([[1, 0, 4], [2, 2, 3]]),
    "first": np.int64([1]),
}
STORED = {
    "w": normal(8, 24) / 3,
    "wide": normal(8, 28) / 3,
    "b": normal(24),
    "wide_b": normal(28),
    "g": normal(8),
    "h": normal(8, seed=1),
    "table": normal(5, 8),
    "pairs": normal(1, 2, 3, 3),
    "filters": normal(4, 4, 1, 1),
    "cos": np.cos(normal(9, 2)),
    "sin": np.sin(normal(9, 2)),
    "wq": integers(np.int8, 8, 24) // 2,
    "filters_q": integers(np.int8, 3, 4, 2, 2) // 2,
    "table_q": integers(np.uint8, 5, 8),
    "gq": integers(np.uint8, 8),
    "ws": np.linspace(0.002, 0.004, 24, dtype=f32),
    "wz": integers(np.int8, 24) // 16,
    "choice": normal(3, 8) > 0,
    "s": f32(0.02),
    "t": f32(1 / 256),
    "z": np.uint8(120),
    "o": np.uint8(0),
    "io": np.int8(0),
    "z16": np.uint16(999),
}


def case(operator, inputs, outputs="y", **attributes):
    made = node(operator, inputs, outputs, domain="com.microsoft", **attributes)
    return pytest.param(made, id=f"{operator}({inputs}) {' '.join(attributes)}")


def model_of(made, is_dynamic=False):
    inputs, stored = ({n: each[n] for n in made.input if n in each} for each in (GIVEN, STORED))
    names = {3: "tokens", 5: "others"}
    shapes = {n: [names.get(size, size) for size in x.shape] for n, x in inputs.items()}
    outputs = " ".join(filter(None, made.output))
    return model([made], inputs, stored, outputs, 13, shapes if is_dynamic else ()), inputs


CASES = [
    case("FusedConv", "image filters - image", activation="Clip", activation_params=[-1.0, 2.0]),
    case("FusedConv", "image filters", activation="HardSigmoid", activation_params=[0.3, 0.4]),
    case("FusedGemm", "matrix w b", activation="LeakyRelu", activation_alpha=0.2, alpha=0.5),
    case("FusedMatMul", "x memory", transB=1, alpha=0.25),
    case("FusedMatMul", "heads heads", transA=1, transBatchA=1, transBatchB=1),
    case("FastGelu", "x g"),
    case("QuickGelu", "x"),
    case("SkipLayerNormalization", "x x g h g", "y - - total", epsilon=0.1),
    case("SkipSimplifiedLayerNormalization", "x matrix g h", "y - - total"),
    case("EmbedLayerNormalization", "ids mask table table table g h mask", "y n total"),
    case("EmbedLayerNormalization", "ids - table table - g h - ids", "y n"),
    case("Attention", "x w b lengths", num_heads=2),
    case("Attention", "x w b mask - pairs", num_heads=2, scale=0.3, mask_filter_value=-2.0),
    case("Attention", "x wide wide_b square_mask", num_heads=2, qkv_hidden_sizes=[8, 8, 12]),
    case("Attention", "x w b long_mask past", "y present", num_heads=2, unidirectional=1),
    case("Attention", "x w b mask", num_heads=4, unidirectional=1),
    case("QAttention", "codes wq b s ws mask z wz", num_heads=2),
    case("MultiHeadAttention", "x memory memory b long_mask", num_heads=2),
    case("MultiHeadAttention", "x heads heads b", num_heads=2),
    case("MultiHeadAttention", "x x x - - - heads heads", "y k v", num_heads=2, unidirectional=1),
    case("MultiHeadAttention", "x memory memory", num_heads=2, unidirectional=1),
    case("MultiHeadAttention", "x x x - lengths pairs", num_heads=2),
    case("RotaryEmbedding", "x positions cos sin"),
    case("RotaryEmbedding", "heads first cos sin", interleaved=1),
    case("RotaryEmbedding", "x first cos sin", num_heads=1, rotary_embedding_dim=4),
    case("QuantizeLinear", "x t z16"),
    case("DequantizeLinear", "wq ws wz", axis=1),
    case("QLinearSoftmax", "codes s z t o", axis=1, opset=13),
    case("QLinearSoftmax", "codes s z t o", axis=1, opset=11),
    case("QLinearWhere", "choice codes s z gq t o s z"),
    case("QLinearConv", "pixels s z filters_q t io s z", channels_last=1, pads=[1, 0, 0, 1]),
    case("QLinearAveragePool", "pixels s z s z", channels_last=1, kernel_shape=[3, 1]),
    case("QLinearGlobalAveragePool", "pixels s z s z", channels_last=1),
    case("NhwcMaxPool", "pixels", kernel_shape=[2, 3]),
    case("MatMulIntegerToFloat", "codes wq s ws z wz b"),
    case("DynamicQuantizeMatMul", "x wq ws wz b"),
    case(
        "QEmbedLayerNormalization",
        "ids mask table_q table_q table_q gq gq mask s t s t s z o z z o",
        "y n",
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize("made", CASES)
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_against_onnx_runtime(made, is_dynamic):
    proto, inputs = model_of(made, is_dynamic)
    assert_agree(results(load(proto), inputs), onnx_runtime(proto, inputs), steps=1)


@pytest.mark.parametrize(
    ("made", "form"),
    [
        (*case("Attention", "x w b", num_heads=2, do_rotary=1).values, "do_rotary"),
        (*case("Attention", "x w b - - - first", num_heads=2).values, "input 6"),
        (*case("MultiHeadAttention", "x", num_heads=2).values, "packed inputs"),
        (*case("SkipLayerNormalization", "x x g", "y mean").values, "output 1"),
        (*case("FusedConv", "image filters", activation="Exp").values, "activation Exp"),
        (*case("Gelu", "x", novel=1).values, "novel"),
    ],
)
def test_a_form_that_is_not_implemented_is_refused_by_name(made, form):
    with pytest.raises(ag.UnsupportedError, match=f"microsoft.{made.op_type} with {form}: 'y'"):
        load(model_of(made)[0])


@pytest.mark.parametrize(
    ("made", "problem"),
    [
        (*case("Attention", "x w").values, "its attribute num_heads is missing"),
        (*case("Attention", "x w", num_heads="2").values, "its num_heads is of the wrong kind"),
        (*case("Attention", "x", num_heads=2).values, "its input weights is missing"),
        (*case("Attention", "x w", num_heads=3).values, "Reshape 'y'"),
    ],
)
def test_a_damaged_node(made, problem):
    with pytest.raises(ag.InputError, match=problem):
        load(model_of(made)[0])


def test_files_for_one_machine_are_refused_with_advice():
    reorder = node("ReorderInput", "image", domain="com.microsoft.nchwc")
    with pytest.raises(ag.UnsupportedError, match="ORT_ENABLE_EXTENDED"):
        load(model_of(reorder)[0])
    with pytest.raises(ag.InputError, match="is in ONNX Runtime's own format"):
        ag.load(b"\x14\0\0\0ORTM" + bytes(40))
