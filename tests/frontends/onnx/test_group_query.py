"""com.microsoft.GroupQueryAttention, against ONNX Runtime."""

import numpy as np
import pytest
from frontends.onnx.graphs import assert_agree, load, model, node, normal, onnx_runtime, results

import augend as ag

HEADS, SHARED, DEPTH = 4, 2, 32


def layer(ends, tokens, held, *, packed=False, turned=0, extra=(), shapes=(), **attributes):
    """A model and its inputs. Each sequence is `ends` long after it, its past `held`."""
    batch, widths = len(ends), [HEADS * DEPTH, SHARED * DEPTH, SHARED * DEPTH]
    qkv = normal(batch, tokens, sum(widths))
    parts = [qkv] if packed else np.split(qkv, np.cumsum(widths[:2]), 2)
    inputs = {name: x.copy() for name, x in zip("qkv", parts, strict=False)}
    names = "q - -" if packed else "q k v"
    if held is not None:
        inputs |= {f"p{x}": normal(batch, SHARED, held, DEPTH, seed=ord(x)) for x in "kv"}
    names += " - - last total" if held is None else " pk pv last total"
    inputs |= {"last": np.int32(ends) - 1, "total": np.array(max(ends), np.int32), **dict(extra)}
    angles = normal(16, turned // 2)
    tables = {"cos": np.cos(angles), "sin": np.sin(angles)} if turned else {}
    names += " cos sin" if turned else " - -"
    names += "".join(f" {name if name in inputs else '-'}" for name in ("places", "bias", "sink"))
    attributes |= {"num_heads": HEADS, "kv_num_heads": SHARED, "do_rotary": int(turned > 0)}
    only = node("GroupQueryAttention", names, "y keys values", domain="com.microsoft", **attributes)
    return model([only], inputs, tables, "y keys values", shapes=shapes), inputs


PLACES = {"places": np.int64([[3, 9, 1]])}
slow = pytest.mark.slow
CASES = [
    pytest.param(([6, 3], 1, 5), {"packed": True, "turned": 16}, id="sequences of two lengths"),
    pytest.param(([7], 3, 4), {"local_window_size": 3, "softcap": 2.0}, id="window", marks=slow),
    pytest.param(([5, 5], 5, None), {"scale": 0.3}, id="no past", marks=slow),
    pytest.param(([5], 5, 0), {"turned": 32, "rotary_interleaved": 1}, id="prompt", marks=slow),
    pytest.param(([6], 2, 9), {"turned": 32}, id="room to spare", marks=slow),
    pytest.param(([7], 3, 4), {"turned": 32, "extra": PLACES}, id="positions", marks=slow),
    pytest.param(([3], 3, 0), {"turned": 32, "extra": PLACES}, id="first positions", marks=slow),
    pytest.param(([7], 3, 4), {"extra": {"bias": normal(1, HEADS, 3, 7)}}, id="bias", marks=slow),
]


@pytest.mark.parametrize(("sizes", "options"), CASES)
def test_it_agrees_with_onnx_runtime(sizes, options):
    proto, inputs = layer(*sizes, **options)
    assert_agree(results(load(proto), inputs), onnx_runtime(proto, inputs))


@slow
def test_one_load_serves_a_padded_prompt_and_the_tokens_after_it():
    past = ("batch", SHARED, "past", DEPTH)
    shapes = {"q": ("batch", "tokens", 8 * DEPTH), "pk": past, "pv": past, "last": ("batch",)}
    proto, prompt = layer([4, 2], 4, 0, packed=True, turned=32, shapes=shapes)
    program = load(proto)
    ours, theirs = results(program, prompt), onnx_runtime(proto, prompt)
    # What the padding's own rows hold is left open.
    assert_agree([ours[0][0], ours[0][1, :2]], [theirs[0][0], theirs[0][1, :2]])
    _, step = layer([5, 3], 1, 4, packed=True)
    ours = results(program, step | {"pk": ours[1], "pv": ours[2]})
    assert_agree(ours, onnx_runtime(proto, step | {"pk": theirs[1], "pv": theirs[2]}))
    for last in ([5, 2], [4, -2]):
        with pytest.raises(ag.InputError):
            program(step | {"last": np.int32(last)})


@pytest.mark.parametrize(
    ("options", "form"),
    [
        ({"smooth_softmax": 1}, "smooth_softmax"),
        ({"k_quant_type": "PER_TENSOR"}, "a quantised cache"),
        ({"extra": {"sink": normal(HEADS)}}, "input 11"),
    ],
)
def test_other_forms_are_refused_by_name(options, form):
    with pytest.raises(ag.UnsupportedError, match=f"GroupQueryAttention with {form}"):
        load(layer([2], 2, None, **options)[0])
