"""A model that runs as regions is a program like any other."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from frontends.onnx.flows import floats, parsed

import augend as ag
from augend.api.program import unwrap
from augend.driver import models

MODEL = parsed("""
    m (float[n, 2] x, int64 count) => (float[n, 2] y) <float[2, 2] w = {0, 1, 2, 0}> {
        y = Loop(count, , x) <body = b (int64 i, bool c, float[n, 2] s) => (bool d, float[n, 2] t) {
            d = Identity(c)
            t = MatMul(s, w)
        }>
    }""")
X = floats(3, 2)


@pytest.fixture(scope="module")
def program():
    return ag.load(MODEL, threads=1)


def test_calls_follow_the_usual_rules(program):
    before, out = program.stats, np.empty_like(X)
    assert program(X, 2, out=out) is out
    strided = program(np.asfortranarray(X), np.int32(2))
    for result in out, strided, program({"count": 2, "x": X}), program.submit(X, 2).result():
        np.testing.assert_array_equal(result, 2 * X)
    assert program.stats.calls - before.calls == 4
    assert program.stats.copied_bindings - before.copied_bindings == 3
    assert not np.shares_memory(program(X, 0), X)
    with pytest.raises(ag.InputError, match=r"'x' must have shape \(n, 2\)"):
        program.submit(X.T, 2)
    with pytest.raises(ag.InputError, match=r"'y' must have shape \(3, 2\)"):
        program(X, 2, out=out[:2])


def test_threads_and_growth(program):
    sizes = [1, 2, 3, 1500] * 4
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: program(floats(n, 2), 20), sizes))
    for n, result in zip(sizes, results, strict=True):
        np.testing.assert_array_equal(result, 1024 * floats(n, 2))
    assert program.report.to_dict()["dimensions"] == [{"name": "n", "min": 0, "capacity": 2048}]


def test_it_describes_itself(program):
    assert program.outputs[0].shape == (ag.Dim("n"), 2)
    assert [entry["op"] for entry in program.report.to_dict()["accumulators"]] == ["matmul"]
    assert "1 region" in str(program.report)
    assert "1 region" in program.report.to_html()
    assert all("= loop(v2, None, v1" in program.ir(level) for level in ("graph", "engine"))
    assert [x.tolist() for x in program.constants.values()] == [[[0, 1], [2, 0]]]
    sums, failure = unwrap(program).measure([np.ones((1, 2), np.float32), np.array(3)])
    assert failure is None
    assert [each.range for each in sums.values()] == [(1, 4)]


def test_a_cached_load_and_a_pickle_import_nothing(program, monkeypatch):
    stored = pickle.dumps(program)
    monkeypatch.setattr(models, "import_model", None)
    for again in ag.load(MODEL, threads=1), pickle.loads(stored):
        np.testing.assert_array_equal(again(X, 2), 2 * X)


def test_exports_and_npus_name_the_node(program, tmp_path):
    with pytest.raises(ag.UnsupportedError, match="Loop 'y' is decided as the model runs"):
        program.export(tmp_path / "out")
    with pytest.raises(ag.UnsupportedError, match="Loop 'y' is decided as the model runs"):
        ag.load(MODEL, shapes={"x": (3, 2)}, target="xdna2")


def test_a_seed_repeats_the_draws_and_survives_a_pickle():
    data = parsed("m (float[8] x) => (float[8] y) { y = RandomUniformLike(x) }")

    def draws(program):
        return [tuple(program(floats(8))) for _ in range(2)]

    seeded = ag.load(data, seed=7)
    first = draws(seeded)
    assert first == draws(ag.load(data, seed=7)) == draws(pickle.loads(pickle.dumps(seeded)))
    others = draws(ag.load(data, seed=8)) + draws(ag.load(data)) + draws(ag.load(data))
    assert len({*first, *others}) == 8
    with pytest.raises(ag.InputError, match="seed must be a whole number"):
        ag.load(data, seed=1.5)
