"""Engine IR by hand, with one op of the language in each store, and generated IR read back."""

import numpy as np
import pytest
from backends.npu.legalize.lowering import CHIPS, record
from support import assert_same, edgy, run, wide_rescale

import augend as ag

QUEUES = {
    "ascend-a2": ("UB", "vector.MTE2", "vector.V", "vector.MTE3"),
    "trn2": ("SBUF", "dma.in", "vector", "dma.out"),
}
RESCALE = """op.rescale(op.load(a), op.const(value=1234567891, dtype=i32, shape=()),
        op.const(value=40, dtype=i32, shape=()), op.const(value=3, dtype=i32, shape=()),
        dtype=i8, rounding="double")"""


def written(target, x, dtype, step, shape=None, filler=0):
    """`filler` more bytes of the vector memory are in use."""
    (memory, inward, vector, outward), shape = QUEUES[target], shape or x.shape
    source, second = ag.Spec(x.shape, x.dtype).dtype, x.nbytes if filler else 131072
    filled = f"""
    c = op.alloc(dtype=i32, shape=({filler // 4},), memory="{memory}", address=98304)
    op.store(c, op.const(value=0, dtype=i32, shape=()), lane="{vector}")"""
    text = f"""
@op.engine("step")
def step(x: op.tensor("in", {source}, {x.shape}), y: op.tensor("result", {dtype}, {shape})):
    a = op.alloc(dtype={source}, shape={x.shape}, memory="{memory}", address=0)
    b = op.alloc(dtype={dtype}, shape={shape}, memory="{memory}", address={second})
    op.store(a, op.load(x), lane="{inward}")
    op.signal(lane="{inward}", to="{vector}", event=0)
    op.wait(lane="{vector}", source="{inward}", event=0){filled * bool(filler)}
    op.store(b, {step}, lane="{vector}")
    op.signal(lane="{vector}", to="{outward}", event=1)
    op.wait(lane="{outward}", source="{vector}", event=1)
    op.store(y, op.load(b), lane="{outward}")
"""
    return ag.compile(ag.parse(text), x, target=target)


def scalar_loops(program):
    return [loop["what"] for loop in program.report.to_dict()["charged"]["scalar_loops"]]


@pytest.mark.parametrize("target", QUEUES)
@pytest.mark.parametrize(
    "shape",
    [
        pytest.param((96, 200), marks=pytest.mark.slow),
        (40,),
        pytest.param((2, 3, 32), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_rescale_finds_room_for_its_steps(target, shape, tmp_path):
    x = np.random.default_rng(0).integers(-150_000, 150_000, shape, np.int32)
    program = written(target, x, ag.i8, RESCALE)
    assert_same(run(program, x), wide_rescale(x, 1234567891, 40, zout=3, rounding="double"))
    assert not scalar_loops(program)
    if len(shape) < 3:  # PTO has no move of a stack.
        program.export(tmp_path)
        assert (tmp_path / "manifest.json").exists()


@pytest.mark.parametrize("target", QUEUES)
def test_tanh_and_sums(target):
    x = np.linspace(-4, 4, 640, dtype=np.float32).reshape(10, 64)
    program = written(target, x, ag.f32, 'op.map(op.load(a), fn="tanh")')
    np.testing.assert_allclose(run(program, x), np.tanh(x.astype(float)), rtol=3e-7)
    start = "op.acc(op.const(value=7, dtype=i32, shape=()), dtype=i32, shape=(10, 1))"
    x = edgy(np.random.default_rng(0), (10, 64), np.int8)
    program = written(target, x, ag.i32, f"op.drain(op.fold({start}, op.load(a)))", (10, 1))
    assert_same(run(program, x), x.sum(1, keepdims=True) + 7)


@pytest.mark.parametrize("target", QUEUES)
def test_a_failed_check_has_the_message_of_its_op(target):
    x = np.full((4, 64), 127, np.int32)
    program = written(target, x, ag.i8, "op.cast(op.load(a), dtype=i8)")
    assert (run(program, x) == 127).all()
    x[3, 63] = 128
    with pytest.raises(ag.AccumulatorOverflowError, match="narrowed from i32 does not fit i8"):
        run(program, x)


def test_with_no_room_a_step_is_a_scalar_loop():
    x = np.random.default_rng(0).integers(-150_000, 150_000, (96, 256), np.int32)
    room = record("ascend-a2").memory("UB").capacity - 98304
    program = written("ascend-a2", x, ag.i8, RESCALE, filler=room)
    assert_same(run(program, x), wide_rescale(x, 1234567891, 40, zout=3, rounding="double"))
    assert scalar_loops(program) == ["rescale on i32"]
    assert "Scalar loops" in str(program.report)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ('op.map(op.load(a), fn="tanh", instruction="ttanh")', "no instruction 'ttanh' for tanh"),
        ('op.map(op.load(a), fn="exp", instruction="tlog")', "no instruction 'tlog' for exp"),
        ('op.map(op.load(a), op.load(a), fn="add", instruction="tadds")', "tadds takes a tile"),
    ],
)
def test_the_verifier_refuses_what_is_not_listed(step, message):
    with pytest.raises(ag.AugendError, match=message):
        written("ascend-a2", np.ones((4, 64), np.float32), ag.f32, step)


@pytest.mark.slow
@pytest.mark.parametrize("target", CHIPS[1:])
def test_legal_ir_compiles_to_itself(target):

    def steps(x):
        return ag.rescale(ag.cast(x / 3.0, ag.i16), 1234567891, 36)

    x = np.linspace(-9000, 9000, 256, dtype=np.float32).reshape(4, 64)
    first = ag.compile(steps, x, target=target)
    again = ag.compile(ag.parse(first.ir("engine")), x, target=target)
    assert again.ir("engine") == first.ir("engine")
    assert_same(run(again, x), wide_rescale(np.rint(x / 3).astype(int), 1234567891, 36))


@pytest.mark.parametrize(
    ("fn", "dtype"), [("max", np.int32), pytest.param("min", np.int64, marks=pytest.mark.slow)]
)
def test_extremes_that_f32_cannot_tell_apart(fn, dtype):
    """Trainium folds only floats."""
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    x = rng.integers(info.min, info.max, (6, 1), dtype) ^ rng.integers(0, 9, (6, 40), dtype)
    x[0, :2] = info.min, info.max
    expected = getattr(x, fn)(1, keepdims=True)
    generated = ag.compile(lambda x: getattr(ag, fn)(x, axis=1, keepdims=True), x, target="trn2")
    assert_same(run(generated, x), expected)
