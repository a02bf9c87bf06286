"""The calling rules of a program with dimensions."""

import gc
import pickle
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import pytest
from runtime.kernels import in_child
from support import assert_same

import augend as ag
from augend.driver import compiled
from augend.runtime import dimensions

N = ag.Dim("n")
W = np.arange(-12, 12, dtype=np.int8).reshape(4, 6)
MODEL = """
    <ir_version: 10, opset_import: ["" : 21]>
    scores (float[batch, 2] x) => (float[batch, 3] y)
    <float[2, 3] w = {1, 2, 3, -4, 5, 6}> { y = MatMul(x, w) }
"""


def layer(x, bias):
    return ag.matmul(x, W) + ag.cast(bias, ag.i32)


def arrays(n):
    rng = np.random.default_rng(n)
    return rng.integers(-128, 128, (n, 4), np.int8), rng.integers(-128, 128, (n, 6), np.int8)


def expected(n):
    x, bias = arrays(n)
    return (x.astype(np.int64) @ W + bias).astype(np.int32)


def layer_for(rows):
    return ag.compile(layer, ag.Spec((rows, 4), ag.i8), ag.Spec((rows, 6), ag.i8))


@pytest.fixture(scope="module")
def bounded():
    return layer_for(ag.Dim("rows", max=2000))


@pytest.fixture
def growing():
    """Doubles a vector. The tests that use it share its compiles through the cache."""
    return ag.compile(lambda x: x + x, ag.Spec((N,), ag.f32))


def assert_doubles(program, n):
    assert_same(program(np.arange(n, dtype=np.float32)), np.arange(0, 2 * n, 2, dtype=np.float32))


@pytest.mark.parametrize(
    ("x", "bias", "out", "message"),
    [
        ((3, 4), (2, 6), (3, 6), "'rows' is 2 in input 'bias'.* must be 3, since 'rows' is 3 in"),
        ((3, 4), (1, 6), (3, 6), "'rows' is 1 in input 'bias'"),
        ((2001, 4), (2001, 6), (2001, 6), "'rows' is 2001 in input 'x', but must be at most 2000"),
        ((3, 4), (3, 6), (4, 6), "'rows' is 4 in output"),
        ((3, 5), (3, 6), (3, 6), r"'x' must have shape \(rows, 4\), but has shape \(3, 5\)"),
        ((4,), (3, 6), (3, 6), r"'x' must have shape \(rows, 4\), but has shape \(4,\)"),
    ],
)
def test_wrong_sizes_are_refused_before_anything_runs(bounded, x, bias, out, message):
    bounded(*arrays(3))
    before, out = bounded.stats, np.full(out, 7, np.int32)
    for call in bounded, bounded.submit:
        with pytest.raises(ag.InputError, match=message):
            call(np.ones(x, np.int8), np.ones(bias, np.int8), out=out)
    assert bounded.stats == before
    assert (out == 7).all()


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("n", [0, 1, 9, 2000])
def test_every_way_to_pass_arrays(bounded, n):
    (x, bias), wanted = arrays(n), expected(n)
    assert_same(bounded({"bias": bias, "x": x}), wanted)
    assert_same(bounded(Foreign(x), Foreign(bias)), wanted)
    assert_same(bounded(np.asfortranarray(x), np.repeat(bias, 2, axis=0)[::2]), wanted)
    assert_same(bounded.submit({"bias": bias, "x": x}).result(), wanted)
    if n:
        assert_same(bounded(x.tolist(), bias), wanted)
    for call in bounded, lambda *given, out: bounded.submit(*given, out=out).result():
        for out in np.zeros((n, 6), np.int32), np.zeros((6, n), np.int32).T:
            assert call(x, bias, out=out) is out
            assert_same(out, wanted)
    assert bounded.stats.compiles == 0


def test_a_repeated_shape_takes_the_native_path_even_with_out(bounded):
    out = np.empty((77, 6), np.int32)
    bounded(*arrays(77), out=out)
    assert bounded._entry(arrays(77), out) is out


def test_statistics_count_calls_of_every_size(bounded):
    before = bounded.stats
    futures = [bounded.submit(*arrays(n)) for n in range(100, 300)]
    for n, future in enumerate(futures, 100):
        assert_same(future.result(), expected(n))
    bounded(arrays(10)[0][::2], arrays(5)[1])
    gained = np.subtract(bounded.stats, before)
    assert gained[:4].tolist() == [201, 3 * 201 - 1, 1, 20]


def test_growth_compiles_once_for_each_doubling(tmp_path, monkeypatch):
    monkeypatch.setenv("AUGEND_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiled, "_FIRST_CAPACITY", 4)
    program, counts = ag.compile(lambda x: x + x, ag.Spec((N,), ag.f32)), []
    assert "high=4)" in program.ir("engine")
    for n in range(17):
        assert_doubles(program, n)
        counts.append(program.stats.compiles)
    assert counts == [0] * 5 + [1] * 4 + [2] * 8
    assert program.report.to_dict()["dimensions"] == [{"name": "n", "min": 0, "capacity": 16}]
    assert "high=16)" in program.ir("engine")
    assert program.inputs[0].shape == (N,)


@pytest.mark.parametrize("error", [ag.CapacityError("no memory"), KeyboardInterrupt()])
def test_a_failed_growth_leaves_the_program_usable(growing, error, monkeypatch):
    def fail(*_):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(compiled.Compiled, "of", fail)
        with pytest.raises(type(error)):
            assert_doubles(growing, 1025)
        assert_doubles(growing, 1024)
    assert growing.stats.compiles == 0
    assert growing.report.to_dict()["dimensions"][0]["capacity"] == 1024
    assert_doubles(growing, 1025)


def test_threads_and_a_fork_go_on_during_growth(growing, monkeypatch):
    started, may_finish, real = threading.Event(), threading.Event(), compiled.Compiled.of
    builds = []

    def slowly(*given):
        builds.append(given[-1])
        started.set()
        assert may_finish.wait(60)
        return real(*given)

    def grow_in_the_child():
        monkeypatch.undo()
        assert_doubles(growing, 2000)

    monkeypatch.setattr(compiled.Compiled, "of", slowly)
    with ThreadPoolExecutor(6) as threads:
        large = [threads.submit(assert_doubles, growing, n) for n in (1500, 1600, 1700)]
        try:
            assert started.wait(60)
            list(threads.map(lambda n: assert_doubles(growing, n), range(200)))
            in_child(grow_in_the_child)
        finally:
            may_finish.set()
        list(threads.map(lambda n: assert_doubles(growing, n), range(900, 1200)))
        for future in large:
            future.result()
    assert builds == [{"dim_n": 2048}]


def test_a_dropped_program_is_freed_at_once_and_its_work_goes_on():
    program = ag.compile(lambda x: x + x, ag.Spec((N,), ag.f32))
    executable, inner = program._compiled.executable, weakref.ref(program._compiled)
    futures = [program.submit(np.ones(n, np.float32)) for n in (5, 1500, 7)]
    gc.disable()
    try:
        del program
        assert inner() is None
    finally:
        gc.enable()
    assert [future.result().sum() for future in futures] == [10, 3000, 14]
    assert_doubles(executable, 2049)


def test_a_pickle_keeps_the_dimensions(bounded, growing):
    copy = pickle.loads(pickle.dumps(bounded))
    assert (copy.inputs, copy.outputs) == (bounded.inputs, bounded.outputs)
    assert_same(copy(*arrays(13)), expected(13))
    assert_same(next(iter(copy.constants.values())), W)
    assert_doubles(growing, 1500)
    assert_doubles(pickle.loads(pickle.dumps(growing)), 1800)


def test_a_model_grows_pickles_and_specialises_with_one_copy_of_its_weights():
    program = ag.load(onnx.parser.parse_model(MODEL).SerializeToString())
    w, x = np.float32([[1, 2, 3], [-4, 5, 6]]), np.arange(3000, dtype=np.float32).reshape(-1, 2)

    def weights(constants):
        return max(constants, key=len).ctypes.data

    first = program._compiled.executable.build.image
    assert_same(program(x), x @ w)
    assert weights(program._compiled.executable.build.image.constants) == weights(first.constants)
    fixed = program.with_shapes({"x": (64, 2)})
    assert fixed.outputs[0].shape == (64, 3)
    assert weights(fixed._compiled.executable._native.image.constants) == weights(first.constants)
    rows = ag.Dim("rows", max=9)
    copy = pickle.loads(pickle.dumps(program.with_shapes({"x": (rows, 2)})))
    assert copy.outputs[0].shape == (rows, 3)
    assert_same(copy(x[:9]), x[:9] @ w)


def test_an_npu_says_which_sizes_to_give():
    with pytest.raises(ag.UnsupportedError, match="trn2 needs fixed sizes; give a number for 'n'"):
        ag.compile(lambda x: x + x, ag.Spec((N,), ag.f32), target="trn2")


@pytest.fixture(scope="module")
def attention():
    spec = ag.Spec((ag.Dim("batch"), ag.Dim("heads"), ag.Dim("length"), 4), ag.f32)

    def scores(x):
        all_pairs = ag.matmul(x, ag.transpose(x, (0, 1, 3, 2)))
        return ag.sum(all_pairs * ag.max(all_pairs, axis=2, keepdims=True), axis=3)

    return ag.compile(scores, spec)


def test_memory_follows_the_real_sizes_and_not_the_capacities(attention):
    x = np.random.default_rng(0).integers(-3, 4, (2, 3, 50, 4)).astype(np.float32)
    pairs = x @ x.swapaxes(2, 3)
    assert_same(attention(x), (pairs * pairs.max(axis=2, keepdims=True)).sum(axis=3))
    assert attention.stats.retained_scratch_bytes < 1 << 20
    with pytest.raises(ag.CapacityError, match="scratch space"):
        attention(np.broadcast_to(np.float32(0), (1024, 1024, 1024, 4)))
    assert attention(x).shape == (2, 3, 50)


@pytest.mark.slow
def test_memory_stays_flat_over_a_thousand_shapes(attention):
    def held_after(shapes):
        for shape in shapes:
            attention(np.ones((*shape, 4), np.float32))
        garbage = gc.collect()  # It also empties Python's lists of free tuples.
        return tracemalloc.get_traced_memory()[0], garbage

    shapes = [(a + 1, b + 1, c + 1) for a, b, c in np.ndindex(10, 10, 12)][::-1]
    gc.collect()
    gc.disable()  # Nothing may wait for the collector.
    tracemalloc.start()
    try:
        (warm, _), scratch = held_after(shapes[:200]), attention.stats.retained_scratch_bytes
        held, garbage = held_after(shapes[200:])
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held - warm < 32 << 10
    assert (garbage, attention.stats.retained_scratch_bytes) == (0, scratch)


def test_a_dimensions_name_is_never_evaluated(monkeypatch):
    seen, real = [], dimensions._compiled
    monkeypatch.setattr(dimensions, "_compiled", lambda text: seen.append(text) or real(text))
    dims = ag.Dim("1 // 0 + ().__class__ \\1 é\n", max=5), ag.Dim("min", max=5)
    program = ag.compile(lambda x: x.reshape(-1), ag.Spec(dims, ag.f32))
    assert program(np.ones((2, 3), np.float32)).shape == (6,)
    assert program.inputs[0].shape == dims
    assert seen
    assert not any("." in text or "// 0" in text for text in seen)
    for text in "dim_n.real", "len(())", "[dim_n]", "'a'":
        with pytest.raises(ValueError, match="not a size"):
            dimensions.evaluate(text, {"dim_n": 1})
