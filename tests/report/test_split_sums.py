"""What a report says of a sum holds for all of it, however it is split."""

import re

import numpy as np
import pytest
from export.export_cases import manifest_of
from report import split_sums
from support import assert_same, run

import augend as ag
from augend.report.measuring import with_measurement

TERM = 128 * 128
WITH_ATOMICS = ["cpu", "ascend-a2", "ascend-a5", "etsoc1"]


def entries(program):
    return program.report.to_dict()["accumulators"]


def measured(program, *inputs):
    facts = with_measurement(program.report._facts, program._compiled.measure(inputs))
    (entry,) = facts["accumulators"]
    return entry["measured"]


def error_of(result, exact):
    return abs(result.astype(np.float64) / exact - 1).max()


def product(x, w, p, init=None):
    kind = ag.i32 if x.dtype == ag.i8 else ag.f32
    return ag.mma(ag.acc((len(x), w.shape[1]), kind, init=init), x[:, p], w[p])


@ag.kernel
def split_k(x: ag.Tensor, w: ag.Tensor, y: ag.Out, size, how, start=0):
    if start is not None:
        y[...] = start
    if how == "atomic":
        for p in ag.parallel(ag.tiles(len(w), size)):
            ag.store(y, product(x, w, p), atomic=True)
    else:
        for p in ag.tiles(len(w), size):
            y[...] = product(x, w, p, y) if how == "init" else y + ag.drain(product(x, w, p))


def extremes(k):
    return np.full((1, k), -128, np.int8), np.full((k, 16), -128, np.int8), np.zeros((1, 16), "i4")


@pytest.mark.parametrize("target", ["cpu", "ascend-a2"])
def test_the_bound_covers_1024_atomic_stores(target):
    x, w = np.ones((1, 16384), ag.f16), np.full((16384, 16), 1.06, ag.f16)
    y = np.zeros((1, 16), ag.f16)
    program = ag.compile(split_k, x, w, y, 16, "atomic", None, target=target)
    (entry,) = entries(program)
    result = program(x, w, y) if target == "cpu" else program.simulate(x, w, y).outputs[0]
    assert 0.04 < error_of(result, 16384 * float(w[0, 0])) <= entry["error_bound"] < 0.65
    assert (entry["terms"], entry["output_rounding"]) == (16384, "f16")


@pytest.mark.parametrize("how", ["init", "add"])
def test_the_bound_covers_a_sum_that_is_continued_from_bf16(how):
    x, w, y = np.ones((1, 1024), ag.bf16), np.ones((1024, 1), ag.bf16), np.zeros((1, 1), ag.bf16)
    program = ag.compile(split_k, x, w, y, 1, how)
    assert run(program, x, w, y) == 256
    (entry,) = entries(program)
    assert entry["terms"] == 1024
    assert entry["error_bound"] >= 0.75


@pytest.mark.parametrize("how", ["atomic", "init", "add"])
def test_the_whole_sum_is_measured(how):
    x, w, y = np.ones((1, 32), ag.bf16), np.ones((32, 1), ag.bf16), np.zeros((1, 1), ag.bf16)
    found = measured(ag.compile(split_k, x, w, y, 1, how, 256), x, w, y)
    assert (found["range"][1], found["error"]) == (288, 32 / 288)


@pytest.mark.parametrize("start", [None, 0])
@pytest.mark.parametrize("target", WITH_ATOMICS)
def test_129_atomic_stores_cannot_be_proved(target, start):
    arguments = (*extremes(129 * 1024), 1024, "atomic", start)
    options = [{"overflow": "prove"}, *[{}] * (target != "cpu")]
    for chosen in options:
        with pytest.raises(ag.AccumulatorOverflowError, match="cannot be proved") as caught:
            ag.compile(split_k, *arguments, target=target, **chosen)
        assert caught.value.range[1] == 129 * 1024 * TERM + (2**31 - 1) * (start is None)
        assert ("y[...] = 0" in str(caught.value)) == (start is None)


@pytest.mark.parametrize("how", ["atomic", "init", "add"])
@pytest.mark.parametrize("target", ["cpu", "ascend-a2"])
def test_the_proof_ends_exactly_where_the_sum_can_overflow(target, how):
    arrays, room = extremes(300 * 32), 2**31 - 1 - 300 * 32 * TERM
    program = ag.compile(split_k, *arrays, 32, how, room, overflow="prove", target=target)
    (entry,) = entries(program)
    assert (entry["verdict"], entry["terms"], entry["range"][1]) == ("proved", 9600, 2**31 - 1)
    assert not program.report.to_dict()["checks"]
    assert target != "cpu" or (run(program, *arrays) == 2**31 - 1).all()
    with pytest.raises(ag.AccumulatorOverflowError, match="cannot be proved"):
        ag.compile(split_k, *arrays, 32, how, room + 1, overflow="prove", target=target)


@pytest.mark.parametrize("how", ["atomic", "init", "add"])
def test_the_cpu_checks_a_sum_that_starts_from_an_output(how):
    x, w, y = extremes(64)
    program = ag.compile(split_k, x, w, y, 16, how, None)
    assert [entry["verdict"] for entry in entries(program)] == ["checked"]
    assert "no sum can" not in str(program.report)
    assert (run(program, x, w, y + 5) == 64 * TERM + 5).all()
    with pytest.raises(ag.AccumulatorOverflowError):
        program(x, w, y + (2**31 - 64 * TERM))


def test_an_npu_checks_plain_additions_as_the_refusal_says():
    x, w, y = extremes(64)
    program = ag.compile(split_k, x, w, y, 16, "add", None, target="ascend-a2")
    assert [entry["verdict"] for entry in entries(program)] == ["checked"]
    with pytest.raises(ag.AccumulatorOverflowError):
        program.simulate(x, w, y + (2**31 - 64 * TERM))


@ag.kernel
def overlap_add(x: ag.Tensor, y: ag.Out, cleared):
    y[:cleared] = 0
    for i in ag.parallel(range(len(x))):
        ag.store(y[i : i + 3], x[i], atomic=True)


def test_each_element_counts_only_the_stores_that_reach_it():
    x, y = np.full((6, 3, 16), -128, np.int8), np.ones((8, 16), np.int16)
    program = ag.compile(overlap_add, x, y, 8, target="ascend-a2")
    (entry,) = entries(program)
    assert (entry["terms"], entry["range"], entry["verdict"]) == (3, [-384, 381], "proved")
    assert_same(run(program, x, y)[:, 0], np.int16([1, 2, 3, 3, 3, 3, 2, 1]) * -128)
    with pytest.raises(ag.AccumulatorOverflowError, match="can hold anything"):
        ag.compile(overlap_add, x, y, 7, target="ascend-a2")


@ag.kernel
def recurrence(x: ag.Tensor, y: ag.Out, count, step):
    a, b = ag.cast(x, y.dtype), ag.cast(x, y.dtype)
    for _ in range(count):
        a, b = step(a, b, x)
    y[...] = b


@pytest.mark.parametrize(
    ("step", "count", "highest"),
    [
        (lambda a, b, x: (a, b + x), 8_000_000, 255 * 8_000_001),
        (lambda a, b, x: (a + x, a + b), 5000, None),
        (lambda a, b, x: (b, a + b), 40, None),
        (lambda a, b, x: (b, a + b), 20, 255 * 17711),
    ],
)
def test_a_long_loop_is_proved_only_if_it_fits(step, count, highest):
    x, y = np.uint8([255]), np.int32([0])
    program = ag.compile(recurrence, x, y, count, step)
    verdicts = {entry["verdict"] for entry in entries(program)}
    if highest:
        assert verdicts == {"proved"}
        assert run(program, x, y) == highest == entries(program)[0]["range"][1]
    else:
        assert verdicts == {"checked"}
        with pytest.raises(ag.AccumulatorOverflowError):
            program(x, y)


@pytest.mark.parametrize("how", ["atomic", "init"])
def test_engine_text_has_the_kernels_bound(how):
    x, w, y = np.ones((1, 640), ag.f16), np.ones((640, 16), ag.f16), np.zeros((1, 16), ag.f16)
    program = ag.compile(split_k, x, w, y, 16, how, target="ascend-a2")
    text = ag.parse(program.ir("engine"))
    (entry,) = entries(ag.compile(text, x, w, y, 16, how, target="ascend-a2"))
    assert entry["terms"] == 640
    assert entry["error_bound"] == pytest.approx(entries(program)[0]["error_bound"], rel=0.05)


def test_engine_text_is_proved_as_its_kernel_is():
    arguments = (*extremes(640), 64, "atomic")
    text = ag.compile(split_k, *arguments, target="ascend-a2").ir("engine")
    program = ag.compile(ag.parse(text), *arguments, target="ascend-a2")
    assert (run(program, *arguments[:3]) == 640 * TERM).all()
    with pytest.raises(ag.AccumulatorOverflowError, match="atomic sum cannot be proved"):
        ag.compile(
            ag.parse(text.replace("value=0,", f"value={2**31 - 9**7},")),
            *arguments,
            target="ascend-a2",
        )


def test_products_added_in_a_graph_are_one_sum():
    x, w, _ = extremes(100_000)
    program = ag.compile(lambda x, w: x @ w + x[:, ::-1] @ w, x, w)
    assert {(e["terms"], e["verdict"]) for e in entries(program)} == {(200_000, "checked")}
    with pytest.raises(ag.AccumulatorOverflowError, match="cannot be proved"):
        ag.compile(lambda x, w: x @ w + x[:, ::-1] @ w, x, w, overflow="prove")


def test_a_bias_and_a_residual_stream_are_not_pieces():
    x = np.ones((4, 4), np.float32)

    def layers(x):
        hidden = x @ x + x
        return hidden + ag.maximum(hidden, 0) @ x

    assert [entry["terms"] for entry in entries(ag.compile(layers, x))] == [4, 4]


def test_a_sum_of_i64_can_overflow():
    x = np.full(3, 2**62 + 1)
    program = ag.compile(lambda x: ag.sum(x), x)
    (entry,) = entries(program)
    assert measured(program, x)["range"] == [3 * 2**62 + 3] * 2
    assert (entry["verdict"], entry["range"]) == ("checked", [-3 * 2**63, 3 * 2**63 - 3])


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 100))]
)
def test_random_split_sums(seed):
    split_sums.check(seed)


@ag.kernel
def rounded_later(x: ag.Tensor, w: ag.Tensor, y: ag.Out):
    kept = ag.scratch((1, 16), ag.f32)
    kept[...] = product(x, w, slice(None))
    y[...] = ag.cast(kept.T, ag.bf16).T


def test_a_rounding_counts_however_the_sum_reaches_it():
    x, w, y = np.ones((1, 257), ag.f16), np.ones((257, 16), ag.f16), np.zeros((1, 16), np.float32)
    program = ag.compile(rounded_later, x, w, y)
    error = error_of(run(program, x, w, y), 257)
    assert 0.003 < error <= entries(program)[0]["error_bound"] < 0.004
    assert measured(program, x, w, y)["error"] == pytest.approx(error)


@pytest.mark.parametrize(
    ("target", "how", "start", "claims"),
    [
        ("ascend-a2", "atomic", 0, []),
        ("ascend-a2", "add", None, ["a sum fits i32"]),
        ("cpu", "atomic", None, ["a sum fits i32"]),
    ],
)
def test_a_manifest_has_the_checks_of_a_split_sum(target, how, start, claims, tmp_path):
    ag.compile(split_k, *extremes(64), 16, how, start, target=target).export(tmp_path)
    assert [check["what"] for check in manifest_of(tmp_path)["checks"]] == claims


def test_a_check_that_text_asks_for_in_vain_is_not_listed(tmp_path):
    x, y = np.ones((1, 16), np.int8), np.zeros((1, 16), np.int32)
    text = ag.compile(recurrence, x, y, 0, None, target="ascend-a2").ir("engine")
    marked = re.sub(r"(op.store\(buf\d+, t\d+,)( lane='vector.V')", r"\1 check=True,\2", text)
    assert marked != text
    ag.compile(ag.parse(marked), x, y, 0, None, target="ascend-a2").export(tmp_path)
    assert manifest_of(tmp_path)["checks"] == []
