"""A model's own functions, and the bodies of ONNX's composite operators."""

import numpy as np
import onnx
import onnx.parser
import pytest
from frontends.onnx.graphs import assert_agree, load, model, node, normal, onnx_runtime, results

import augend as ag
from augend.frontends import limits
from augend.frontends.onnx import expansion

X = {"x": normal(2, 3)}


def parsed(main, *functions, opset=18, inner_opset=18):
    imports = '"my": 1, "com.microsoft": 1, "": '
    head = f'<domain: "my", opset_import: [{imports}{inner_opset}]>'
    return onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: [{imports}{opset}]>"
        f"main (float[n, 3] x) => (float[n, 3] y) {{ {main} }}"
        + "".join(f"{head} {function}" for function in functions)
    )


def test_nested_calls_with_attributes_and_optional_ports():
    proto = parsed(
        "t, u = my.Outer <slope = 0.5> (x) v = my.Outer (t) y = Sum(t, u, v)",
        "Outer <slope: float = 0.25> (a, high) => (b, c) {"
        "  t = my.Inner <alpha: float = @slope> (a) b = Clip(t, , high) c = my.Inner (b) }",
        "Inner <alpha> (a) => (t) { t = LeakyRelu <alpha: float = @alpha> (a) }",
    )
    t = np.where(X["x"] < 0, X["x"] / 2, X["x"])
    expected = np.where(t < 0, t * 1.26, t * 3)
    np.testing.assert_allclose(load(proto)(X), expected, rtol=1e-6)
    np.testing.assert_array_equal(load(proto, outputs=["t/t"])(X), t)


def test_a_function_has_its_own_opset():
    flat = """F (a) => (b) {
        c = Unsqueeze <axes = [0]> (a) d = Softmax(c) b = Squeeze <axes = [0]> (d) }"""
    weights = np.exp(X["x"])
    actual = load(parsed("y = my.F(x)", flat, inner_opset=9))(X)
    np.testing.assert_allclose(actual, weights / weights.sum(), rtol=1e-6)


def test_calls_in_subgraphs_and_subgraphs_in_functions():
    choice = """F (a) => (b) {
        zero = Constant <value_float = 0.0> () total = ReduceSum <keepdims = 0> (a)
        is_low = Less(total, zero)
        b = If(is_low) <then_branch = low () => (float[n, 3] x) { x = my.G(a) },
            else_branch = high () => (float[n, 3] z) { z = Shrink(a) }> }"""
    proto = parsed("t = my.F(x) y = my.F(t)", choice, "G (a) => (b) { b = com.microsoft.Gelu(a) }")
    program = load(proto)
    for x in (X["x"] + 1, X["x"] - 2):
        assert_agree([program(x)], onnx_runtime(proto, {"x": x}))


def test_recursion():
    proto = parsed("y = my.F(x)", "F (a) => (b) { b = my.G(a) }", "G (a) => (b) { b = my.F(a) }")
    with pytest.raises(ag.InputError, match="or a function calls itself"):
        load(proto)


def test_an_expansion_that_doubles_with_each_function(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LIST_LENGTH", 500)
    doubling = (f"F{n} (a) => (c) {{ b = my.F{n + 1}(a) c = my.F{n + 1}(b) }}" for n in range(60))
    with pytest.raises(ag.InputError, match="inlined it is over the limit of 500 nodes"):
        load(parsed("y = my.F0(x)", *doubling, "F60 (a) => (b) { b = Neg(a) }"))


def test_what_a_function_lacks_is_named_by_its_call():
    with pytest.raises(ag.UnsupportedError, match=r"my\.Absent: 'y'"):
        load(parsed("y = my.F(x)", "F (a) => (b) { b = my.Absent(a) }"))


def test_bodies_that_depend_on_types_and_have_composite_operators():
    """The types come through a node of a later opset than the model's."""
    nodes = [
        node("Gelu", "x", "a", domain="com.microsoft"),
        node("Shrink", "a", "b", lambd=0.1, bias=0.05),
        node("MeanVarianceNormalization", "b", "c", axes=[1]),
        node("SoftmaxCrossEntropyLoss", "c labels", reduction="none"),
    ]
    proto = model(nodes, X, {"labels": [2, 0]}, opset=13, shapes={"x": ["n", 3]})
    assert_agree(results(load(proto), X), onnx_runtime(proto, X))


def test_a_composite_node_is_held_to_its_schema():
    with pytest.raises(ag.InputError, match=r"Shrink 'y': .*attribute: gamma"):
        load(model([node("Shrink", "x", gamma=1.0)], X))


def test_a_crash_in_the_onnx_package_is_an_error(tmp_path, monkeypatch):
    (script := tmp_path / "crash.py").write_text("import os; os.kill(os.getpid(), 9)")
    monkeypatch.setattr(expansion, "_SCRIPT", script)
    with pytest.raises(ag.InputError, match="the onnx package crashed"):
        load(model([node("Shrink", "x", lambd=0.75)], X))


def test_external_weights_stay_where_they_are(tmp_path):
    w = normal(3, 4000)
    proto = model([node("MatMul", "x w", "a"), node("Shrink", "a")], X, {"w": w}, opset=9)
    expected = onnx_runtime(proto, X)
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True)
    assert expansion.with_rules(proto).ByteSize() < w.nbytes / 10
    assert_agree([ag.load(tmp_path / "model.onnx")(X)], expected)


def test_a_graph_that_each_call_wraps_in_another():
    wrap = "then_branch: graph = @g"
    for name in ["then_branch"] * 20 + ["g"]:
        wrap = f"{name} = wrap () => (float r) {{ r = If(a) <{wrap}> }}"
    calls = (f"F{n} <g> (a) => (b) {{ b = my.F{n + 1} <{wrap}> (a) }}" for n in range(60))
    with pytest.raises(ag.InputError, match=r"nest (too deeply|over 100 deep)"):
        load(parsed("y = my.F0(x)", *calls))
