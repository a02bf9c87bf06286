"""Files that ONNX Runtime's sessions, transformer optimiser and quantisers write."""

from collections import Counter

import numpy as np
import onnx
import pytest
from frontends.onnx.graphs import assert_agree, model, node, normal, onnx_runtime, results

import augend as ag
from augend.driver.pipeline import optimize, simplify
from augend.frontends import import_model
from benchmarks import graphs

pytestmark = pytest.mark.slow
WIDTH = 768


def bert():
    layer = "bert.encoder.layer.0"
    dense = {f"attention.self.{part}": (WIDTH, WIDTH) for part in ("query", "key", "value")}
    dense |= {"attention.output.dense": (WIDTH, WIDTH)}
    dense |= {"intermediate.dense": (32, WIDTH), "output.dense": (WIDTH, 32)}
    shapes = {f"{layer}.{name}.weight": shape for name, shape in dense.items()}
    shapes |= {f"{layer}.{name}.bias": shape[:1] for name, shape in dense.items()}
    for norm in ("bert.embeddings", f"{layer}.attention.output", f"{layer}.output"):
        shapes |= {f"{norm}.LayerNorm.{part}": (WIDTH,) for part in ("gamma", "beta")}
    for table, rows in {"word": 9, "token_type": 2, "position": 7}.items():
        shapes[f"bert.embeddings.{table}_embeddings.weight"] = (rows, WIDTH)
    weights = {
        name: normal(*shape, seed=seed) / (30 if len(shape) > 1 else 1)
        for seed, (name, shape) in enumerate(shapes.items())
    }
    ids = np.int64([[1, 5, 8, 2, 0], [3, 3, 7, 0, 0]])
    inputs = {"input_ids": ids, "attention_mask": np.int64(ids > 0), "token_type_ids": ids % 2}
    proto = graphs.bert(weights)
    # The optimiser knows a mask only if it gets its axes one at a time.
    (spread,) = (each for each in proto.graph.node if each.input[0] == "attention_mask")
    spread.input[:] = "rows", "one"
    proto.graph.node.insert(0, node("Unsqueeze", "attention_mask one", "rows"))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.int64([1]), "one"))
    return proto, inputs


def cnn():
    nodes = [
        node("Conv", "x w b", "c1", pads=[1] * 4),
        node("Relu", "c1", "r1"),
        node("MaxPool", "r1", "p1", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "p1 v b", "c2"),
        node("Add", "c2 p1", "a2"),
        node("Clip", "a2 low high", "r2"),
        node("Conv", "r2 v", "c3"),
        node("Sigmoid", "c3", "s3"),
        node("Mul", "c3 s3", "m3"),
        node("Concat", "m3 r2", "j", axis=1),
        node("AveragePool", "j", "p2", kernel_shape=[2, 2]),
        node("GlobalAveragePool", "p2", "p3"),
        node("Flatten", "p3", "f"),
        node("Gemm", "f d b", "g"),
        node("LeakyRelu", "g", "l", alpha=0.2),
        node("Softmax", "l"),
    ]
    stored = {"w": normal(8, 3, 3, 3) / 5, "v": normal(8, 8, 1, 1) / 3, "d": normal(16, 8) / 4}
    stored |= {"b": normal(8), "low": np.float32(0), "high": np.float32(6)}
    inputs = {"x": normal(2, 3, 8, 8)}
    proto = model(nodes, inputs, stored, opset=17, shapes={"x": ["n", 3, 8, 8]})
    proto.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return proto, inputs


def lstm():
    stored = {"w": normal(2, 32, 6) / 3, "r": normal(2, 32, 8) / 3, "b": normal(2, 64) / 3}
    inputs, layer = {"x": normal(5, 2, 6)}, {"hidden_size": 8, "direction": "bidirectional"}
    proto = model([node("LSTM", "x w r b", **layer)], inputs, stored, opset=17)
    proto.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return proto, inputs


def saved(path, _, level="EXTENDED"):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 4, str(path)
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = getattr(levels, f"ORT_ENABLE_{level}")
    onnxruntime.InferenceSession(path.read_bytes(), options)


def saved_for_this_machine(path, inputs):
    saved(path, inputs, "ALL")


def fused(path, _):
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(path), num_heads=12, hidden_size=WIDTH, opt_level=0).save_model_to_file(
        str(path)
    )


def dynamic(path, _):
    from onnxruntime.quantization import quantize_dynamic

    extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(path, path, per_channel=True, reduce_range=True, extra_options=extra)


def static(path, inputs, form="QOperator", **extra):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        get_next = iter([inputs, None]).__next__

    options = {"activation_type": quantization.QuantType.QUInt8, "extra_options": extra}
    form = getattr(quantization.QuantFormat, form)
    quantization.quantize_static(path, path, Reader(), form, reduce_range=True, **options)


def contrib_qdq(path, inputs):
    static(path, inputs, "QDQ", UseQDQContribOps=True)


def written(folder, network, *tools):
    """The file, its inputs and its operators of ONNX Runtime's own."""
    proto, inputs = network()
    onnx.save(proto, path := folder / "model.onnx")
    for tool in tools:
        tool(path, inputs)
    return path, inputs, {each.op_type for each in onnx.load(path).graph.node if each.domain}


def plan(path):
    """How many of each op there are, but for those that only arrange or combine elements."""
    ops = optimize(simplify(import_model(path.read_bytes(), "model"))).body.ops
    names = "contract", "conv", "attention", "softmax", "layer_norm", "gelu", "pool"
    return Counter((op.name, str(op.result.dtype)) for op in ops if op.name in names)


@pytest.mark.parametrize(
    ("network", "tool", "expected"),
    [
        (cnn, saved, {"FusedConv", "FusedGemm", "QuickGelu"}),
        (bert, saved, {"BiasGelu", "FusedMatMul"}),
        (bert, fused, {"Attention", "SkipLayerNormalization", "BiasGelu"}),
    ],
)
def test_an_optimised_file_gets_the_plan_of_its_original(network, tool, expected, tmp_path):
    original = plan(written(tmp_path, network)[0])
    path, inputs, operators = written(tmp_path, network, tool)
    assert expected <= operators
    assert plan(path) == original
    assert_agree(results(ag.load(path), inputs), onnx_runtime(path, inputs))


@pytest.mark.parametrize(
    ("network", "tools", "expected"),
    [
        (cnn, [static], {"QLinearSoftmax", "QGemm"}),
        (cnn, [contrib_qdq], {"QuantizeLinear", "DequantizeLinear"}),
        (cnn, [static, saved_for_this_machine], {"QLinearConv"}),
        (bert, [dynamic, saved], {"MatMulIntegerToFloat", "DynamicQuantizeMatMul"}),
        (bert, [fused, dynamic], {"QAttention"}),
    ],
)
def test_a_quantised_file_has_integer_products(network, tools, expected, tmp_path):
    path, inputs, operators = written(tmp_path, network, *tools)
    assert expected <= operators
    assert not {("contract", "f32"), ("conv", "f32")} & plan(path).keys()
    (ours,), (theirs,) = results(ag.load(path), inputs), onnx_runtime(path, inputs)
    # A value that rounds the other way moves later ones by a step.
    assert np.linalg.norm(ours - theirs) < 0.01 * np.linalg.norm(theirs)


def test_a_quantised_lstm(tmp_path):
    path, inputs, operators = written(tmp_path, lstm, dynamic)
    assert operators == {"DynamicQuantizeLSTM"}
    assert_agree(results(ag.load(path), inputs), onnx_runtime(path, inputs))
