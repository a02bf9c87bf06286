"""ONNX decoders through `ag.load_decoder`, against ONNX Runtime."""

import re

import numpy as np
import onnx
import pytest
from frontends.onnx.decoder_files import POSITIONS, WORDS, decoder, expected_logits
from frontends.onnx.graphs import model, node, normal

import augend as ag

TOKENS = np.random.default_rng(0).integers(0, WORDS, POSITIONS)
slow = pytest.mark.slow


def assert_decodes(loaded, expected, tolerance=2e-5):
    tokens, session = TOKENS[: len(expected)], loaded.session()
    whole = session.append(tokens, all_logits=True)
    assert abs(whole - expected).max() <= tolerance * abs(expected).max()
    session.rewind(0)
    for piece in np.split(tokens, [1, 2, 9, 10, 27, len(tokens) - 1]):
        logits = session.append(piece)
        assert logits.tobytes() == whole[len(session) - 1].tobytes()
    assert loaded.stats.compiles == 0


FORMS = {
    "steps": ("steps", {}, True),
    "merged": ("steps", {"merged": True}, True),
    "GroupQueryAttention": ("grouped", {"attributes": ", scale=0.2", "layers": 2}, True),
    "Attention in f16": ("standard", {"half": True}, True),
    "a window in a mask": ("steps", {"window": POSITIONS - 10}, False),
    "a window and a cap": ("grouped", {"attributes": ", local_window_size=7, softcap=2.0"}, False),
    "heads in turn": ("steps", {"repeat_axis": [1], "repeats": [1, 2, 1, 1, 1]}, False),
}


@pytest.mark.parametrize("name", [pytest.param(x, marks=[slow] * (x != "steps")) for x in FORMS])
def test_logits_are_right_and_do_not_depend_on_the_calls(name):
    form, options, is_causal = FORMS[name]
    loaded = ag.load_decoder(proto := decoder(form, **options), threads=1)
    assert (loaded.context, loaded.vocabulary) == (POSITIONS, WORDS)
    assert_decodes(loaded, expected_logits(proto, TOKENS), 1e-2 if "f16" in name else 2e-5)
    graph = loaded.ir("graph")
    assert ("trailing" in graph) == is_causal
    assert not re.search(r"op\.concat.*past", graph)
    assert re.search(rf"op\.contract.*\[rows, {WORDS}\]", graph)


@slow
def test_dynamic_quantisation_has_a_scale_for_each_token(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    # Weights of 7 bits keep ONNX Runtime's products from saturating.
    options = {"reduce_range": True, "extra_options": {"DefaultTensorType": onnx.TensorProto.FLOAT}}
    quantize_dynamic(decoder("grouped"), path := tmp_path / "int8.onnx", ["MatMul"], **options)
    one_at_a_time = expected_logits(onnx.load(path), TOKENS[:30], pieces=30)
    assert_decodes(ag.load_decoder(path, context=40, threads=1), one_at_a_time, 1e-2)


def replacing(old, new):
    return {"edit": lambda text: text.replace(old, new)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nearest": -POSITIONS}, "lets a token attend to later ones"),
        (replacing("attention_mask", "padding"), "input 'padding' is none of input_ids"),
        (replacing("tokens] input_ids", "1] input_ids"), "not one for any number of tokens"),
        (replacing("(past_key0, new_key0)", "(new_key0, past_key0)"), "'past_key0' is not just"),
        (replacing("] present_key0,", "] new_key0,"), "no output is 'past_key0' with the new"),
    ],
)
def test_a_model_that_a_session_cannot_serve_is_refused(options, message):
    with pytest.raises(ag.UnsupportedError, match=message):
        ag.load_decoder(decoder("steps", **options), context=20)


def before_the_head(nodes):
    return replacing("logits = MatMul(n1,", f"{nodes} logits = MatMul(last,")


@pytest.mark.parametrize(
    "nodes", ["mean = ReduceMean(n1, at_1) last = Sub(n1, mean)", "last = CumSum(n1, one)"]
)
def test_tokens_may_meet_only_in_an_attention(nodes):
    with pytest.raises(ag.UnsupportedError, match="combines the tokens of a call outside"):
        ag.load_decoder(decoder("steps", **before_the_head(nodes)), context=20)


@pytest.mark.parametrize(
    "length",
    [
        "length = Identity(total)",
        pytest.param("length = ReduceMax<keepdims=0>(position_ids)", marks=slow),
    ],
)
def test_arithmetic_that_changes_with_the_length_limits_the_context(length):
    """Long-context rotary embeddings switch their frequencies like this."""
    nodes = """
        limit = Constant<value_int=200>()
        is_long = Greater(length, limit)
        factor = Where(is_long, nothing, half)
        last = Mul(n1, factor)"""
    proto = decoder("steps", **before_the_head(length + nodes))
    with pytest.raises(ag.UnsupportedError, match=r"tokens after it.* context of at most 129"):
        ag.load_decoder(proto)
    if "Max" in length:
        assert_decodes(ag.load_decoder(proto, 200), expected_logits(proto, TOKENS[:200]))


def test_another_kind_of_model_is_refused():
    with pytest.raises(ag.UnsupportedError, match=r"not a decoder.*no input holds past keys"):
        ag.load_decoder(model([node("Relu", "x")], {"x": normal(3)}))


def test_a_context_beyond_the_table_of_positions_is_refused():
    with pytest.raises(ag.InputError, match="it has 300 positions, so its context cannot be 301"):
        ag.load_decoder(decoder("grouped"), context=POSITIONS + 1)
