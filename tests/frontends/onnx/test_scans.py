"""Running sums and scatters."""

import numpy as np
import pytest
from frontends.onnx.graphs import assert_agree, load, model, node, normal, onnx_runtime, results
from onnx.reference import ReferenceEvaluator

import augend as ag
from tests.dynamic.comparing import assert_passes_agree, assert_same_bits
from tests.support import NPUS

MOST, LEAST = np.iinfo(np.int64).max, np.iinfo(np.int64).min


def single(operator, inputs, constants=(), shapes=(), opset=29, **attributes):
    names = " ".join([*inputs, *dict(constants)])
    nodes = [node(operator, names, **attributes)]
    return model(nodes, inputs, constants, opset=opset, shapes=shapes)


def running(x, operator="CumSum", axis=-1, shape=None, **attributes):
    shapes = {"x": shape or x.shape}
    return single(operator, {"x": x}, {"axis": np.int64(axis)}, shapes, **attributes)


def test_a_long_running_sum_is_within_its_bound():
    x = abs(normal(2, 100_000))
    program = load(running(x))
    (entry,) = program.report.to_dict()["accumulators"]
    assert entry["terms"] == 100_000
    assert entry["error_bound"] < 700 * 2.0**-24
    np.testing.assert_allclose(program(x), x.cumsum(1, np.float64), rtol=entry["error_bound"])


@pytest.mark.slow
def test_a_running_sum_has_the_bits_of_a_sum_down_a_column():
    x = normal(600, 1) * (np.arange(600) > 2)[:, None].astype(np.float32)
    column_sums = ag.sum(np.triu(np.broadcast_to(x, (600, 600))), axis=0)
    assert_same_bits(load(running(x, axis=0))(x)[:, 0], column_sums)


@pytest.mark.slow
@pytest.mark.parametrize("operator", ["CumSum", "CumProd", "LogCumSumExp"])
def test_any_size_has_the_bits_of_its_fixed_shape(operator):
    def made(x, shape=None):
        if operator == "LogCumSumExp":
            return single(operator, {"x": x}, shapes={"x": shape or x.shape}, axis=1)
        return running(x, operator, 1, shape, reverse=1, exclusive=1)

    for axes in ("ab", "abc"):
        program = load(made(normal(*[1] * len(axes)), tuple(axes)), threads=2)
        for shape in ((0, 2, 2), (2, 0, 2), (1, 1, 1), (11, 513, 19)):
            x = normal(*shape[: len(axes)]) / 8 + 1
            assert_same_bits(program(x), load(made(x))(x), shape)
    assert_passes_agree(load(made(x := x[:1, :260, :2])), [x])
    np.testing.assert_allclose(program(x), *ReferenceEvaluator(made(x)).run(None, {"x": x}), 1e-5)


def test_only_a_result_has_to_fit():
    x = np.int32([2**31 - 1, 0, 1])
    assert load(running(x, exclusive=1))(x).tolist() == [0, 2**31 - 1, 2**31 - 1]
    with pytest.raises(ag.AccumulatorOverflowError):
        load(running(x))(x)
    with pytest.raises(ag.AccumulatorOverflowError):
        load(running(x := np.int64([2**32, 2**31]), "CumProd"))(x)


@pytest.mark.slow
@pytest.mark.parametrize("target", NPUS)
def test_an_npu_simulates_running_sums_and_refuses_to_scatter(target):
    x = normal(3, 20, 5)
    nodes = [
        node("CumSum", "x one", "y", reverse=1),
        node("Greater", "x zero", "mask"),
        node("Cast", "mask", "ones", to=6),
        node("CumSum", "ones two", "z", exclusive=1),
    ]
    constants = {"one": np.int64(1), "two": np.int64(2), "zero": np.float32(0)}
    proto = model(nodes, {"x": x}, constants, "y z")
    assert_agree(results(load(proto, target=target), {"x": x}), onnx_runtime(proto, {"x": x}))
    inputs = {"x": x, "i": np.int32([[1]]), "u": x[:1]}
    with pytest.raises(ag.UnsupportedError, match=r"cannot scatter.*another target"):
        load(single("ScatterND", inputs), target=target)


def test_a_scatter_adds_in_order_and_checks_its_indices():
    rng = np.random.default_rng(0)
    inputs = {"x": normal(5, 40), "i": rng.integers(-5, 5, (30, 33)), "u": normal(30, 33)}
    proto = single("ScatterElements", inputs, opset=21, reduction="add")
    program = load(proto)
    assert_same_bits(program(inputs), *onnx_runtime(proto, inputs))
    assert [entry["terms"] for entry in program.report.to_dict()["accumulators"]] == [991]
    for index in (5, -6, 2**32):
        inputs["i"][7, 32] = index
        with pytest.raises(ag.InputError, match="an index is outside -5 to 4"):
            program(inputs)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.int64, np.bool_])
def test_scatters_of_any_size_agree_with_the_reference(dtype):
    rng, shapes = np.random.default_rng(0), {"x": "abc", "i": ("n", 2), "u": "nc"}
    reductions = ["none", "add", "mul", "max", "min", "mean"][: 5 if dtype is np.bool_ else 6]
    nodes = [node("ScatterND", "x i u", name, reduction=name) for name in reductions]
    program = None
    for a, b, c, n in ((2, 3, 37, 6), (1, 1, 1, 1), (2, 2, 0, 3), (2, 2, 3, 0), (0, 1, 1, 0)):
        x, u = (rng.integers(-2, 3, shape).astype(dtype) for shape in ((a, b, c), (n, c)))
        inputs = {"x": x, "i": rng.integers((-a, -b), (a or 1, b), (n, 2)), "u": u}
        proto = model(nodes, inputs, (), " ".join(reductions), 29, shapes)
        program = program or load(proto)
        assert_agree(program(inputs), ReferenceEvaluator(proto).run(None, inputs))


@pytest.mark.slow
def test_only_the_result_of_a_scatter_has_to_fit():
    inputs = {"x": np.int64([MOST, 0]), "i": np.int64([0, 0]), "u": np.int64([MOST, LEAST])}
    add, mean = (load(single("ScatterElements", inputs, reduction=fn)) for fn in ("add", "mean"))
    assert add(inputs).tolist() == [MOST - 1, 0]
    assert_passes_agree(add, list(inputs.values()))
    inputs["u"][1] = MOST
    assert mean(inputs).tolist() == [MOST, 0]
    with pytest.raises(ag.AccumulatorOverflowError):
        add(inputs)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_a_cache_of_any_size_is_updated_in_its_result(mode):
    shapes, program = {"x": ("n", 2, "room", 4), "u": ("n", 2, "new", 4), "i": "n"}, None
    for n, room, new in ((0, 3, 1), (1, 0, 0), (1, 1, 1), (3, 9, 4)):
        starts = np.int64([room - new, 0, 2 if mode == "linear" else 7][:n])
        inputs = {"x": normal(n, 2, room, 4), "u": normal(n, 2, new, 4, seed=1), "i": starts}
        proto = single("TensorScatter", inputs, shapes=shapes, mode=mode)
        program = program or load(proto)
        assert_same_bits(program(inputs), *ReferenceEvaluator(proto).run(None, inputs))
    assert "op.alloc(dtype=f32" not in str(program.ir("tile"))
    if mode == "linear":
        with pytest.raises(ag.InputError, match="a write index is outside"):
            program(inputs | {"i": starts + 1})


@pytest.mark.slow
def test_the_measured_errors_are_within_their_bounds():
    inputs = {"x": normal(300, dtype=np.float16), "i": np.arange(300) % 2}
    nodes = [node("CumSum", "x axis"), node("ScatterElements", "x i x", "z", reduction="add")]
    program = load(model(nodes, inputs, {"axis": np.int64(0)}, "y z", shapes={"x": "n", "i": "n"}))
    found, _ = program._compiled.measure(list(inputs.values()))
    for entry in program.report.to_dict()["accumulators"]:
        assert 0 < found.pop(entry["name"]).error <= min(entry["error_bound"], 2.0**-10)
    assert not found
