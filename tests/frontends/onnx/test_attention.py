"""Attention and RotaryEmbedding with dynamic sizes. ONNX's node tests cover their attributes."""

import numpy as np
import pytest
from frontends.onnx.graphs import assert_agree, load, model, node, normal, onnx_runtime
from frontends.onnx.sized import assert_any_size, assert_on_npu, single
from onnx.reference import ReferenceEvaluator

import augend as ag

slow = pytest.mark.slow


def reference(proto, inputs):
    return ReferenceEvaluator(proto).run(None, inputs)


def step(tokens, past):
    sizes = {"q": (2, tokens, 16), "k": (2, tokens, 8), "v": (2, tokens, 8)}
    sizes |= {"m": (tokens, past + tokens), "pk": (2, 2, past, 4), "pv": (2, 2, past, 4)}
    return {name: normal(*size, seed=n) for n, (name, size) in enumerate(sizes.items())}


@pytest.mark.parametrize("softcap", [0.0, pytest.param(2.0, marks=slow)])
def test_a_decoder_with_grouped_heads_and_a_past(softcap):
    shapes = {"q": ("b", "t", 16), "k": ("b", "t", 8), "v": ("b", "t", 8), "m": ("t", "all")}
    shapes |= dict.fromkeys(("pk", "pv"), ("b", 2, "past", 4))
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    nodes = [node("Attention", "q k v m pk pv", "y a b", is_causal=1, softcap=softcap, **heads)]
    proto = model(nodes, step(3, 2), outputs="y a b", opset=24, shapes=shapes)
    program = assert_any_size(proto, step(3, 2), step(5, 0), step(1, 7), reference=reference)
    assert ("attention" in program.ir("graph")) == (not softcap)
    assert program(step(0, 0))[0].shape == (2, 0, 16)


@slow
def test_on_an_npu():
    inputs = {name: normal(1, 2, 5, 8, seed=n) for n, name in enumerate("qkv")}
    assert_on_npu(single("Attention", inputs, opset=23, is_causal=1), inputs)


@slow
@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    calls = [{"x": normal(2, 3, n, 8), "p": np.arange(2 * n).reshape(2, n)} for n in (5, 1)]
    tables = {"c": normal(10, 3), "s": normal(10, 3, seed=1)}
    shapes = {"x": ("b", 3, "t", 8), "p": ("b", "t")}
    attributes = {"interleaved": interleaved, "rotary_embedding_dim": 6}
    proto = single("RotaryEmbedding", calls[0], tables, 23, "x c s p", shapes, **attributes)
    program = assert_any_size(proto, *calls, reference=reference)
    with pytest.raises(ag.InputError, match="RotaryEmbedding"):
        program(calls[0]["x"], calls[0]["p"] + 1)


def test_a_mask_of_one_column_broadcasts_in_opset_23():
    inputs = {name: normal(1, 1, 3, 4, seed=n) for n, name in enumerate("qkv")}
    column = normal(3, 1)
    proto = single("Attention", inputs, {"m": np.tile(column, 3)}, 23, "q k v m")
    result = load(single("Attention", inputs, {"m": column}, 23, "q k v m"))(inputs)
    np.testing.assert_allclose(result, reference(proto, inputs)[0], atol=1e-5)


def test_heads_that_cannot_be_shared_are_refused():
    inputs = {"q": normal(1, 3, 2, 4), "k": normal(1, 2, 2, 4), "v": normal(1, 2, 2, 4)}
    with pytest.raises(ag.InputError, match="3 heads cannot share 2"):
        load(single("Attention", inputs, opset=23))


def test_the_spelling_of_pytorchs_exporters_is_recognised():
    inputs = {name: normal(2, 3, 5, 8, seed=n) for n, name in enumerate("qkv")}
    inputs["m"] = normal(2, 1, 5, 5) > 0
    inputs["m"][0, 0, 2], inputs["q"][1, 1, 1] = False, np.nan
    constants = {"root": np.float32(8**-0.25), "zero": np.float32(0), "low": np.float32(-np.inf)}
    nodes = [
        node("Transpose", "k", "t", perm=[0, 1, 3, 2]),
        node("Mul", "q root", "a"),
        node("Mul", "t root", "b"),
        node("MatMul", "a b", "scores"),
        node("Where", "m zero low", "bias"),
        node("Add", "scores bias", "masked"),
        node("Softmax", "masked", "weights"),
        node("IsNaN", "weights", "bad"),
        node("Where", "bad zero weights", "cleared"),
        node("MatMul", "cleared v"),
    ]
    proto = model(nodes, inputs, constants)
    program = load(proto)
    assert "op.attention" in program.ir("graph")
    assert_agree([program(inputs)], onnx_runtime(proto, inputs))
