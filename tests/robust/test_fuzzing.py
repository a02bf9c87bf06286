"""A few seeded rounds of each fuzzer, and what longer runs and reading have found."""

import numpy as np
import onnx
import pytest
from frontends.onnx.graphs import load, model, node
from robust.fuzzing import is_accepted

import augend as ag
from augend.frontends.stablehlo import bindings, reader
from augend.runtime import memory

ROUNDS = {"tosa": 80, "onnx": 80, "stablehlo": 60, "control_flow": 50, "ir": 60, "kernel": 20}
X, Y = 'x: op.tensor("in", i32, (4,))', 'y: op.tensor("result", i32, (4,))'


@pytest.mark.slow
@pytest.mark.parametrize("kind", ROUNDS)
def test_a_changed_input_is_refused_or_runs_soundly(kind, monkeypatch):
    # A child for each file would take minutes. None of these seeds crashes MLIR's parser.
    monkeypatch.setattr(
        reader, "describe", lambda *file: b"\n" + b"".join(bindings.describe(*file))
    )
    accepted = sum(is_accepted(kind, seed) for seed in range(ROUNDS[kind]))
    assert 0.1 < accepted / ROUNDS[kind] < 0.9


def text(body, *parameters):
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    return f'@op.tile("f")\ndef f({", ".join((X, Y, *parameters))}):\n{lines}'


def constant(value):
    return f"op.const(value={value}, dtype=i32, shape=(4,))"


IR_FINDINGS = {
    "only with numbers": text("a = (0,) * 99999999999"),
    "computes only with": text('a = "%2000000000d" % 1'),
    "write the value out": text("a = (1,)\n" + "a = a + a\n" * 60),
    "nested tuples": text("a = (1,)\n" + "a = (a, a)\n" * 60 + "x[a]"),
    "over 128 bits": text("a = 3\n" + "a = a * a\n" * 60),
    "two or more": text("a = max(x)"),
    "only be called": text("a = max"),
    "straight into": text("a, b = range(9999999999999)"),
    "has no In": text("a = 1 in x"),
    "cannot be unpacked": text("a, b = op.const(value=1, dtype=i32, shape=(99999999999,))"),
    "characters": text("for i in range(4):\n a = i\n" + " a = (a + i) // 3 + a % 5\n" * 60),
    "below 2.62": text(f"for i in range({10**23}):\n op.store(y, op.load(x))"),
    "nests too deeply": text(
        "".join(" " * n + f"for i{n} in range(2):\n" for n in range(98)) + " " * 98 + "pass"
    ),
    "100 dimensions": text("pass", f'z: op.tensor("result", i32, {(1,) * 100})'),
    "a type and a shape": text("pass", 'z: op.tensor("result", float, (2,))'),
    "as strings": text("pass", "k: op.fixed(1, None)"),
    "the shift must be": text(
        f"op.rescale(op.load(x), {constant(1)}, {constant(-35)}, {constant(0)}, dtype=i32, "
        "rounding='single')"
    ),
}


@pytest.mark.parametrize("message", IR_FINDINGS)
def test_ir_that_crashed_or_hung(message):
    with pytest.raises(ag.KernelError, match=rf"<ir>:\d+: .*{message}"):
        ag.parse(IR_FINDINGS[message])


def test_a_stored_tensor_without_a_name_is_not_an_omitted_input():
    x = np.float32([-5, 5])
    proto = model([node("Clip", "x - high")], {"x": x}, {"high": np.float32(1), "": np.float32(0)})
    assert load(proto)(x).tolist() == [-5, 1]


@pytest.fixture
def small_machine(monkeypatch):
    monkeypatch.setattr(memory, "machine_bytes", lambda: 100 << 20)


@pytest.mark.usefixtures("small_machine")
def test_weights_beyond_the_machines_memory_are_not_read(tmp_path):
    names = [f"w{n}" for n in range(200)]
    proto = model([node("Sum", " ".join(names))], {})
    for name in names:
        stored = proto.graph.initializer.add(
            name=name, data_type=1, dims=[1 << 18], data_location=1
        )
        stored.external_data.add(key="location", value="absent")
    onnx.save(proto, tmp_path / "model.onnx")
    with pytest.raises(ag.InputError, match="take 209,715,200 bytes, over the limit"):
        ag.load(tmp_path / "model.onnx")


@pytest.mark.usefixtures("small_machine")
def test_tables_of_positions_count_as_memory():
    proto = model([node("ArgMax", "x")], {"x": np.int8([0])}, shapes={"x": [1 << 25]})
    with pytest.raises(ag.CapacityError, match="the model's constants"):
        load(proto)


@pytest.mark.usefixtures("small_machine")
def test_a_result_beyond_the_machines_memory():
    column = np.zeros((1 << 13, 1), np.float32)
    with pytest.raises(ag.CapacityError, match="268,435,456 bytes for 'output'"):
        ag.maximum(column, column.T)


@pytest.mark.usefixtures("small_machine")
def test_a_simulation_beyond_the_machines_memory():
    x = np.zeros(512, np.float32)
    program = load(model([node("Expand", "x s")], {"x": x}, {"s": [1 << 16, 512]}), target="trn2")
    with pytest.raises(ag.CapacityError, match="the simulator's arrays"):
        program.simulate(x)


def test_nodes_are_counted_before_they_are_parsed(monkeypatch):
    empty_nodes = b"\x08\x08" + b"\x3a\x80\x80\x80\x01" + b"\x0a\x00" * (1 << 20)
    monkeypatch.delattr("augend.frontends.onnx.parsed")
    with pytest.raises(ag.InputError, match="model: it is over the limit of 200,000 nodes"):
        ag.load(empty_nodes)
