"""Programs that are pickled, and sent to other processes."""

import copy
import multiprocessing
import operator
import os
import pickle
import pickletools
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import pytest
from frontends.onnx.graphs import model, node
from support import assert_same, edgy, run, wide_matmul

import augend as ag
from augend.driver import build, options, targets

RNG = np.random.default_rng(0)
X, W = edgy(RNG, (5, 37), np.int8), edgy(RNG, (37, 19), np.int8)
EXPECTED = wide_matmul(X, W, -2, 3)


def layer(**options):
    return ag.compile(lambda x: ag.matmul(x, W, zero_points=(-2, 3)), X, **options)


@ag.kernel
def dense(x: ag.Tensor, w: ag.Tensor, y: ag.Out, zx: int, zw: int):
    for i, j in ag.parallel(ag.tiles(len(x), 4), ag.tiles(w.shape[1], 16)):
        acc = ag.acc((4, 16), ag.i32)
        for p in ag.tiles(len(w), 32):
            acc = ag.mma(acc, x[i, p], w[p, j], zero_points=(zx, zw))
        y[i, j] = ag.drain(acc)


def sent(program):
    arrived = pickle.loads(pickle.dumps(program))
    assert arrived is not program
    assert (arrived.inputs, arrived.outputs) == (program.inputs, program.outputs)
    assert arrived.target == program.target
    assert arrived.report.to_dict() == program.report.to_dict()
    return arrived


def from_state(state):
    program = ag.Program.__new__(ag.Program)
    program.__setstate__(state)
    return program


@pytest.fixture
def external(tmp_path):
    weights = W.astype(np.float32)
    shapes = {"x": ["rows", len(W)]}
    proto = model([node("MatMul", "x w")], {"x": weights.T}, {"w": weights}, shapes=shapes)
    onnx.save(proto, tmp_path / "dense.onnx", save_as_external_data=True, location="weights")
    return tmp_path / "dense.onnx"


def test_a_function_and_a_kernel_arrive_from_the_cache(monkeypatch):
    y = np.zeros(EXPECTED.shape, np.int32)
    function, kernel = layer(), ag.compile(dense, X, ag.const(W), y, -2, 3)
    monkeypatch.delattr(build, "build")
    assert_same(sent(sent(function))(X), EXPECTED)
    assert_same(sent(kernel)(X, y), EXPECTED)


def test_options_arrive_and_messages_keep_their_line(tmp_path, monkeypatch):
    def narrowed(x):
        return {"small": ag.cast(x @ np.float32([[1 + 2**-12]]), ag.i8), "x": x}

    x = np.float32([[127.48]])
    program = ag.compile(narrowed, x, precision=ag.Precision("matmul", "tf32"), threads=1)
    monkeypatch.setenv("AUGEND_CACHE_DIR", str(tmp_path))
    arrived = sent(program)
    assert arrived._compiled.options == program._compiled.options
    with pytest.raises(ag.AccumulatorOverflowError, match=r"test_pickling\.py:\d+"):
        arrived(x * 2)


def test_a_constants_bits_arrive():
    odd = np.uint16([0x7FC1, 0x8000, 0x0001]).view(ag.bf16)
    program = sent(ag.compile(lambda keep: ag.where(keep, odd, odd), np.ones(3, bool)))
    assert [c.tobytes() for c in program.constants.values()] == [odd.tobytes()]


def test_an_npu_and_a_target_of_ones_own():
    own = replace(targets.find_target("xdna2"), description="the same name, and another record")
    for target in ("ascend-a2", own):
        assert_same(run(sent(layer(target=target)), X), EXPECTED)


def test_what_the_machine_chose_is_chosen_again(monkeypatch):
    automatic = pickle.dumps(layer())
    named = pickle.dumps(
        layer(target=targets.host_target().name, threads=options.available_cores())
    )
    generic, here = targets.find_target("cpu:generic"), layer()
    monkeypatch.setattr(targets, "host_target", lambda: generic)
    monkeypatch.setattr(options, "available_cores", lambda: 77)
    assert pickle.loads(automatic)._compiled.options[:2] == (generic, 77)
    assert pickle.loads(named)._compiled.options[:2] == (
        targets.portable(here.target),
        here._compiled.options.threads,
    )


@pytest.mark.parametrize("target", ["cpu", "trn2"])
def test_a_model_brings_its_files_and_takes_other_shapes(external, target):
    program = ag.load(external, shapes={"x": np.int64([5, 37])}, target=target)
    data, x = pickle.dumps(program), X.astype(np.float32)
    for file in external.parent.iterdir():
        file.unlink()
    arrived = sent(pickle.loads(data))
    assert arrived.report.to_dict()["name"] == "dense"
    assert_same(run(arrived, x), wide_matmul(X, W))
    assert_same(run(sent(arrived.with_shapes({"x": (2, 37)})), x[:2]), wide_matmul(X[:2], W))


def test_a_model_whose_weights_have_changed_is_not_pickled(external):
    program = ag.load(external, shapes={"x": X.shape})
    external.with_name("weights").write_bytes(bytes(4 * W.size))
    with pytest.raises(ag.InputError, match="has changed"):
        pickle.dumps(program)


def test_a_pickle_names_nothing_private(external):
    for program in (layer(target="xdna2"), ag.load(external, shapes={"x": X.shape})):
        steps = pickletools.genops(pickle.dumps(program, 3))
        names = {name for step, name, _ in steps if step.name == "GLOBAL"}
        assert {name for name in names if not name.startswith("numpy")} == {"augend Program"}


def test_a_newer_format_names_its_version():
    state = layer().__getstate__() | {"format": 99, "version": "7.0"}
    with pytest.raises(ag.InputError, match=r"pickled by Augend 7\.0, .* upgrade"):
        from_state(state)


def test_a_copy_is_the_program_itself():
    program = layer()
    assert copy.copy(program) is copy.deepcopy(program) is program


def test_a_run_can_be_sent_back():
    launch = layer(target="ascend-a2").simulate(X)
    arrived = pickle.loads(pickle.dumps(launch))
    assert_same(*arrived.outputs, EXPECTED)
    assert (arrived.cycles, arrived.seconds) == (launch.cycles, launch.seconds)
    with pytest.raises(ag.InputError, match="no trace"):
        arrived.save_trace(os.devnull)


@pytest.mark.slow
def test_fresh_workers_run_batches_and_send_errors_back(tmp_path, monkeypatch):
    program = layer()
    monkeypatch.setitem(os.environ, "AUGEND_CACHE_DIR", str(tmp_path))
    batches = [edgy(RNG, X.shape, np.int8) for _ in range(6)]
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as workers:
        for x, y in zip(batches, workers.map(program, batches), strict=True):
            assert_same(y, wide_matmul(x, W, -2, 3))
        with pytest.raises(ag.InputError, match="must have shape"):
            workers.submit(operator.call, program, W).result()
