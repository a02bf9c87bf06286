"""Models from the cache, and models for other shapes."""

import copy
import gc
import os
import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import onnx
import pytest
from frontends.models import Model
from frontends.writer import write
from onnx import helper, numpy_helper
from support import assert_same

import augend as ag
from augend.driver import models
from augend.runtime import cache
from augend.runtime.weights import Weights

DEPTH, WIDTH = 1100, 1024
RANDOM = np.random.default_rng(0)
X = RANDOM.integers(-128, 128, (1, 40, DEPTH), np.int8)
W, OTHER_W = RANDOM.integers(-128, 128, (2, 1, DEPTH, WIDTH), np.int8)


def dense(weights):
    model = Model()
    x, zero = model.input((1, -1, DEPTH), name="x"), model.const(np.zeros(1, np.int8))
    operands = x, model.const(weights, "weights"), zero, zero
    return write(model.returning(model.op("MATMUL", operands, (1, -1, WIDTH), "INT32", "y")))


DENSE, OTHER_DENSE = dense(W), dense(OTHER_W)


def onnx_dense(weights, **fields):
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    x, y = (
        helper.make_tensor_value_info(n, 1, ["rows", k])
        for n, k in zip("xy", weights.shape, strict=True)
    )
    tensor = numpy_helper.from_array(weights, "w")
    tensor.MergeFrom(onnx.TensorProto(**fields))
    graph = helper.make_graph([node], "dense", [x], [y], [tensor])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def rows(count):
    return {"x": (1, count, DEPTH)}


def assert_multiplies_by(program, weights):
    x = X[:, : program.inputs[0].shape[1]]
    assert_same(program(x), (x.astype(float) @ weights.astype(float)).astype(np.int32))


def largest(program):
    return max(program._compiled.executable._native.image.constants, key=len)


def shared_bytes(first, second):
    """A short last block of columns is packed apart, so the weights may be several arrays."""
    ours, theirs = (
        program._compiled.executable._native.image.constants for program in (first, second)
    )
    return sum(x.nbytes for x in ours if any(np.shares_memory(x, y) for y in theirs))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AUGEND_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def file(tmp_path, folder):
    (tmp_path / "dense.tosa").write_bytes(DENSE)
    return tmp_path / "dense.tosa"


@pytest.fixture
def imports(monkeypatch):
    """Grows by one each time a model is imported."""
    seen, real = [], models.import_model
    monkeypatch.setattr(models, "import_model", lambda *given: seen.append(1) or real(*given))
    return seen


def test_a_cached_model_is_imported_only_to_be_shown(file, imports):
    shapes = rows(8)
    cold, cached = ag.load(file, shapes=shapes), ag.load(file, shapes=shapes)
    assert_multiplies_by(cached, W)
    assert (cached.inputs, cached.outputs, repr(cached)) == (cold.inputs, cold.outputs, repr(cold))
    assert (cached.report.to_dict(), len(imports)) == (cold.report.to_dict(), 1)
    shapes.clear()
    file.unlink()
    cached = copy.deepcopy(cached)
    assert_same(cached.constants["weights"], W)
    assert cached.ir("engine") == cold.ir("engine")


def test_a_cached_model_loads_no_importer_and_no_pass(file):
    ag.load(file, shapes=rows(8))
    script = (
        "import sys, numpy, augend\n"
        f"augend.load(sys.argv[1], shapes={rows(8)})(numpy.ones((1, 8, {DEPTH}), 'i1'))\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script, file], text=True).split()
    ours = (f"augend.{name}" for name in ("frontends.tosa", "kernels", "passes", "backends", "sim"))
    assert {"onnx", "rich", "flatbuffers", *ours}.isdisjoint(loaded)


def test_other_contents_with_the_same_size_and_time_are_another_model(file):
    first, before = ag.load(file, shapes=rows(8)), file.stat()
    file.write_bytes(OTHER_DENSE)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_multiplies_by(ag.load(file, shapes=rows(8)), OTHER_W)
    assert_multiplies_by(first, W)
    for use in (lambda: first.constants, lambda: first.with_shapes(rows(9))):
        with pytest.raises(ag.InputError, match="has changed since the model was loaded"):
            use()


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\x55"),
    ],
)
def test_lost_or_damaged_weights_are_packed_again(file, folder, imports, damage):
    ag.load(file, shapes=rows(8))
    damage(max(folder.iterdir(), key=lambda path: path.stat().st_size))
    for _ in range(2):
        assert_multiplies_by(ag.load(file, shapes=rows(8)), W)
    assert len(imports) == 2


def test_weights_too_large_for_the_cache_stay_out_of_it(file, folder, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", W.nbytes)
    for _ in range(2):
        assert_multiplies_by(ag.load(file, shapes=rows(8)), W)
    assert sum(path.stat().st_size for path in folder.iterdir()) < W.nbytes


def test_other_shapes_use_the_same_memory(file, folder, imports):
    for _ in ("cold", "cached"):
        first = ag.load(file, shapes=rows(24))
        second = first.with_shapes(rows(40))
        assert shared_bytes(first, second) >= W.nbytes
        assert np.shares_memory(largest(first), largest(second))
        del first
        assert_multiplies_by(second, W)
    assert len(imports) == 2
    assert sum(path.stat().st_size for path in folder.iterdir()) < 1.5 * largest(second).nbytes


def test_a_plan_that_differs_shares_the_rest_and_drops_its_arena():
    first, second = np.arange(256, dtype=np.uint8), np.arange(256, dtype=np.uint8)
    second[200] = 0
    family = Weights()
    kept = family.adopt([], np.split(first, 2))[1]
    same, other = family.adopt([], np.split(second, 2))[1]
    assert same is kept[0]
    assert_same(other, second[128:])
    assert not np.shares_memory(other, second)


def test_a_loaded_model_holds_neither_its_file_nor_its_raw_weights(file):
    ag.load(DENSE, shapes=rows(8))  # The compiler's modules are loaded now.
    tracemalloc.start()
    try:
        program = ag.load(file, shapes=rows(8))
        gc.collect()
        large = [t.size for t in tracemalloc.take_snapshot().traces if t.size >= W.nbytes]
    finally:
        tracemalloc.stop()
    # An arena of this size is mapped, and is not traced.
    assert large == []
    # Packed weights are twice as large where the processor multiplies 16-bit integers.
    assert (
        sum(map(len, program._compiled.executable._native.image.constants))
        < 1.1 * largest(program).nbytes
    )


def test_external_data_is_part_of_the_model(tmp_path, folder, imports):
    x, w = np.ones((1, 3), np.float32), np.ones((3, 2), np.float32)
    model = onnx_dense(w)
    path, data = tmp_path / "dense.onnx", tmp_path / "weights"
    onnx.save(model, path, save_as_external_data=True, location=data.name, size_threshold=0)
    load = partial(ag.load, path, shapes={"x": x.shape})
    _, cached = load(), load()
    assert len(imports) == 1
    data.write_bytes((2 * w).tobytes())
    assert_same(load()(x), x @ (2 * w))
    assert_same(cached(x), x @ w)
    for rows in (1, 5):
        with pytest.raises(ag.InputError, match="'weights' has changed"):
            cached.with_shapes({"x": (rows, 3)})
    data.unlink()
    with pytest.raises(ag.InputError, match="put it beside the model"):
        load()


@pytest.mark.parametrize("fields", [{}, {"data_location": 0, "doc_string": "after the data"}])
def test_an_onnx_files_weights_are_in_memory_once_as_it_is_loaded(tmp_path, folder, fields):
    x, w = X[0, :8].astype(np.float32) // 16, np.tile(W[0], 4).astype(np.float32)
    onnx.save(onnx_dense(w, **fields), path := tmp_path / "dense.onnx")
    ag.load(onnx_dense(w[:, :8]).SerializeToString(), shapes={"x": x.shape})
    tracemalloc.start()
    try:
        program = ag.load(path, shapes={"x": x.shape})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert w.nbytes < peak < 1.5 * w.nbytes
    assert_same(program(x), x @ w)


@pytest.mark.parametrize("end", [-1, -40, 1 << 21])
def test_a_large_onnx_file_that_is_cut_off(tmp_path, end):
    content = onnx_dense(W[0].astype(np.float32)).SerializeToString()
    (path := tmp_path / "dense.onnx").write_bytes(content[:end])
    with pytest.raises(ag.InputError, match="cut off or corrupt"):
        ag.load(path, shapes={"x": (1, DEPTH)})


def test_a_large_tensor_with_too_few_bytes(tmp_path):
    onnx.save(onnx_dense(W[0].astype(np.float32), dims=[2]), path := tmp_path / "dense.onnx")
    with pytest.raises(ag.InputError, match=r"tensor 'w' .* corrupt"):
        ag.load(path, shapes={"x": (1, DEPTH)})
