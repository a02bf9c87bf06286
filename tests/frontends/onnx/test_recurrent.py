"""LSTM, GRU and RNN, against ONNX Runtime and the interpreter."""

import numpy as np
import pytest
from frontends.onnx.graphs import assert_agree, load, model, node, normal, onnx_runtime, results

import augend as ag
from tests.dynamic.comparing import assert_passes_agree, assert_same_bits
from tests.support import NPUS

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
OPEN = {"x": ("t", "n", 6), "lens": ("n",), "h": (None, "n", None), "c": (None, "n", None)}


def layer(operator, steps=5, batch=3, size=7, given="b lens h c p", is_open=False, **attributes):
    """A model and its inputs. `given` has the optional ones."""
    ways, width = 1 + (attributes.get("direction") == "bidirectional"), GATES[operator] * size
    names = ["b", "lens", "h", "c", "p"][: 5 if operator == "LSTM" else 3]
    names = [name if name in given.split() else "-" for name in names]
    arrays = {
        "w": normal(ways, width, 6) / 2,
        "r": normal(ways, width, size, seed=1) / size**0.5,
        "b": normal(ways, 2 * width),
        "p": normal(ways, 3 * size),
        "x": normal(steps, batch, 6),
        "lens": np.resize(np.int32([steps, steps // 2, 0]), batch),
        "h": normal(ways, batch, size, seed=2),
        "c": normal(ways, batch, size, seed=3),
    }
    used = {name: arrays[name] for name in ("x", "w", "r", *names) if name != "-"}
    inputs = {name: used.pop(name) for name in OPEN if name in used}
    shapes = {
        name: [n or own for n, own in zip(OPEN[name], x.shape, strict=True)]
        for name, x in inputs.items()
        if is_open
    }
    outputs = "y yh yc" if operator == "LSTM" else "y yh"
    nodes = [node(operator, " ".join(["x w r", *names]), outputs, hidden_size=size, **attributes)]
    return model(nodes, inputs, used, outputs, shapes=shapes), inputs


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


BOTH = {"direction": "bidirectional"}
CASES = [
    ("LSTM", BOTH | {"clip": 1.5}),
    ("GRU", {"direction": "reverse", "linear_before_reset": 1}),
    slow("LSTM", {"given": "", "size": 70, "batch": 9}),
    slow("LSTM", {"input_forget": 1, "steps": 1, "batch": 1, "given": "b h c"}),
    slow("LSTM", BOTH | {
        "activations": ["HardSigmoid", "Softsign", "ScaledTanh", "Sigmoid", "Elu", "Affine"],
        "activation_alpha": [0.3, 1.5, 0.7, 0.5],
        "activation_beta": [0.4, 0.6, 0.1],
    }),
    slow("GRU", BOTH | {"clip": 0.8}),
    slow("RNN", {}),
    slow("RNN", BOTH | {"activations": ["Relu", "Softplus"], "given": "b h"}),
    slow("RNN", BOTH | {
        "activations": ["LeakyRelu", "ThresholdedRelu"],
        "activation_alpha": [0.2, 0.3],
        "activation_beta": [0.0, 0.0],
    }),
]  # fmt: skip


@pytest.mark.parametrize(("operator", "options"), CASES)
def test_a_layer_agrees_with_onnx_runtime(operator, options):
    proto, inputs = layer(operator, **options)
    assert_agree(results(load(proto), inputs), onnx_runtime(proto, inputs))


@pytest.mark.slow
@pytest.mark.parametrize("operator", GATES)
def test_every_pass_keeps_the_bits(operator):
    proto, inputs = layer(operator, steps=2, **BOTH)
    assert_passes_agree(load(proto), list(inputs.values()))


@pytest.mark.slow
@pytest.mark.parametrize(("operator", "threads"), [("LSTM", 2), ("GRU", 1)])
def test_any_length_and_batch_has_the_bits_of_its_fixed_shape(operator, threads):
    program = load(layer(operator, is_open=True, **BOTH)[0], threads=threads)
    for steps, batch in ((0, 2), (3, 0), (1, 1), (40, 11)):
        proto, inputs = layer(operator, steps, batch, **BOTH)
        assert_same_bits(program(inputs), load(proto, threads=1)(inputs), (steps, batch))


def test_both_sums_are_reported_and_bad_lengths_are_refused():
    proto, inputs = layer("LSTM", **BOTH, clip=1.5)
    program = load(proto)
    first, second = program.report.to_dict()["accumulators"]
    assert (first["terms"], second["terms"], second["name"]) == (6, 7, "y.recurrent")
    assert second["error_bound"] == pytest.approx(7 * 2.0**-24, rel=1e-5)
    for length in (-1, 6):
        with pytest.raises(ag.InputError, match="a sequence's length is outside 0 to 5"):
            program(inputs | {"lens": np.int32([1, length, 1])})


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"activations": ["Gelu", "Tanh"]}, "no activation 'gelu'"),
        ({"activations": ["Tanh"]}, "1 activations, not 2"),
        ({"direction": "sideways"}, "direction is sideways"),
        ({"clip": -1.0}, "clip is not positive"),
        ({"layout": 1}, "sequence_lens has shape"),
    ],
)
def test_a_bad_layer_is_refused(options, problem):
    with pytest.raises(ag.InputError, match=problem):
        load(layer("GRU", **options)[0])


@pytest.mark.slow
@pytest.mark.parametrize("target", NPUS)
@pytest.mark.parametrize("operator", ["LSTM", "GRU"])
def test_an_npu_simulates_a_layer(operator, target):
    proto, inputs = layer(operator, steps=3, size=16, **BOTH)
    narrow = ag.Precision(auto_cast="matmul") if target == "xdna2" else ag.Precision()
    program = load(proto, target=target, precision=narrow)
    for ours, theirs in zip(results(program, inputs), onnx_runtime(proto, inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=0.03 if target == "xdna2" else 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("auto_cast", ["none", "matmul"])
def test_the_measured_error_of_the_state_is_within_its_bound(auto_cast):
    proto, inputs = layer("GRU", is_open=True)
    program = load(proto, precision=ag.Precision(auto_cast=auto_cast))
    entry = program.report.to_dict()["accumulators"][1]
    assert entry["operand_format"] == ("f32" if auto_cast == "none" else "bf16")
    found, failure = program._compiled.measure(list(inputs.values()))
    assert failure is None
    assert entry["error_bound"] / 50 < found[entry["name"]].error <= entry["error_bound"]
