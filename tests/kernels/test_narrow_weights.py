"""Weights of under a byte stay that narrow in a user's kernel."""

import pickle

import numpy as np
import pytest
from block_weights import KINDS, Matrix

import augend as ag

NPUS = "ascend-a2", "xdna2", "trn2", "etsoc1"


@ag.kernel
def nibbles(x, w, y: ag.Out):
    """A byte of `w` has a weight for each half of the terms."""
    half = w.shape[0]
    for i, j in ag.parallel(ag.tiles(y.shape[0], 32), ag.tiles(y.shape[1], 64)):
        acc = ag.acc((32, 64), ag.i32)
        for p in ag.tiles(half, 128):
            acc = ag.mma(acc, x[i, :half][:, p], ag.cast(w[p, j] & 15, ag.i8))
            acc = ag.mma(acc, x[i, half:][:, p], ag.cast(w[p, j] >> 4, ag.i8))
        y[i, j] = ag.drain(acc)


def nibble_case(rows, half, width):
    rng = np.random.default_rng(0)
    x = rng.integers(-128, 128, (rows, 2 * half), np.int8)
    w = rng.integers(0, 256, (half, width), np.uint8)
    exact = x.astype(np.int64) @ np.concatenate([w & 15, w >> 4])
    return x, w, np.zeros(exact.shape, np.int32), exact


def used_bytes(program):
    return {each["name"]: each["used_bytes"] for each in program.report.to_dict()["memories"]}


def test_nibbles_are_not_unpacked_ahead_of_their_use():
    x, w, y, exact = nibble_case(64, 512, 1024)
    program = ag.compile(nibbles, x, ag.const(w), y, threads=1)
    program(x, y)
    np.testing.assert_array_equal(y, exact)
    memories = used_bytes(program)
    assert memories.pop("packed") <= w.nbytes
    assert sum(memories.values()) < w.nbytes


@pytest.mark.slow
@pytest.mark.parametrize("target", NPUS)
def test_an_npu_unpacks_nibbles_on_the_chip(target, tmp_path):
    x, w, y, exact = nibble_case(32, 128, 128)
    program = ag.compile(nibbles, x, ag.const(w), y, target=target)
    program.simulate(x, y)
    np.testing.assert_array_equal(y, exact)
    program.export(tmp_path)
    assert sum(file.stat().st_size for file in (tmp_path / "constants").iterdir()) == w.nbytes


@ag.kernel
def layer(x, w, y: ag.Out, columns=32, depth=128):
    for j in ag.parallel(ag.tiles(y.shape[1], columns)):
        acc = ag.acc((x.shape[0], columns), ag.f32)
        for p in ag.tiles(x.shape[1], depth):
            acc = ag.mma(acc, x[:, p], w[p, j])
        y[:, j] = ag.drain(acc)


def layer_case(kind, depth, count):
    x = np.random.default_rng(0).standard_normal((3, depth), np.float32)
    return x, Matrix(kind, depth, count), np.zeros((3, count), np.float32)


@pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=() if k == "Q4_K" else pytest.mark.slow) for k in KINDS]
)
def test_slices_of_block_scaled_weights_are_multiplied(kind):
    x, matrix, y = layer_case(kind, 512 if "K" in kind else 300, 70)
    layer(x, matrix.packed, y)
    np.testing.assert_array_equal(y, matrix.times(x))


def test_block_scaled_weights_stay_narrow_in_memory_and_in_an_export(tmp_path):
    x, matrix, y = layer_case("Q4_0", 1024, 1024)
    program = ag.compile(layer, x, ag.const(matrix.packed), y, threads=1)
    assert matrix.packed.nbytes <= sum(used_bytes(program).values()) < 1.2 * matrix.packed.nbytes
    program.export(tmp_path)
    assert next(tmp_path.glob("*.o")).stat().st_size < 1.1 * matrix.packed.nbytes
    pickle.loads(pickle.dumps(program))(x, y)
    np.testing.assert_allclose(y, x.astype(np.float64) @ matrix.weights(), atol=1e-4)


@pytest.mark.slow
def test_tiles_need_not_start_at_blocks():
    x, matrix, y = layer_case("Q5_0", 150, 50)
    layer(x, matrix.packed, y, 7, 20)
    np.testing.assert_array_equal(y, matrix.times(x))


@pytest.mark.slow
@pytest.mark.parametrize(
    "view",
    [
        lambda w, i: w[i, 3:40:5],
        lambda w, i: w[::-3, i],
        lambda w, i: w.T[i : i + 20, 95:30:-2],
        lambda w, i: w[:, 5:][i * 2 + 1],
        lambda w, i: w.reshape(-1)[i : i + 70],
    ],
)
def test_any_view_has_the_dequantised_values(view):
    matrix = Matrix("2 bits, integer zeros", 100, 45)
    weights = matrix.packed

    @ag.kernel
    def views(y: ag.Out):
        for i in range(25):
            y[i] = view(weights[:], i)

    expected = np.stack([view(matrix.weights(), i) for i in range(25)])
    views(y := np.zeros_like(expected))
    np.testing.assert_array_equal(y, expected)


def test_a_column_is_chosen_by_an_array():
    @ag.kernel
    def columns(w, ids, y: ag.Out):
        for i in range(ids.shape[0]):
            y[i] = w[:, int(ids[i])]

    matrix, ids, y = Matrix("Q8_0", 64, 40), np.array([39, 0, 17]), np.zeros((3, 64), np.float32)
    program = ag.compile(columns, matrix.packed, ids, y)
    program(ids, y)
    np.testing.assert_array_equal(y, matrix.weights().T[ids])
    with pytest.raises(ag.InputError, match="index"):
        program(ids + 1, y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "kind"), [("xdna2", "MXFP4"), ("trn2", "Q4_0"), ("etsoc1", "Q4_0")]
)
def test_an_npu_unpacks_block_scaled_tiles(target, kind, tmp_path):
    x, matrix, y = layer_case(kind, 128, 64)
    precision = ag.Precision("matmul", "f16" if target == "etsoc1" else "bf16")
    program = ag.compile(layer, x, matrix.packed, y, target=target, precision=precision)
    program.simulate(x, y)
    assert (abs(y - x @ matrix.weights()) <= 2**-7 * abs(x) @ abs(matrix.weights())).all()
    program.export(tmp_path)
    size = sum(file.stat().st_size for file in (tmp_path / "constants").iterdir())
    assert size < 1.2 * matrix.packed.nbytes


@pytest.mark.parametrize("block", [12, pytest.param(48, marks=pytest.mark.slow)])
def test_a_kernel_does_not_see_the_padding_of_odd_blocks(block):
    rng = np.random.default_rng(0)
    codes, scales = rng.integers(0, 16, (300, 40)), rng.integers(1, 4, (-(-300 // block), 40))
    x, y = rng.integers(-9, 9, (3, 300)).astype(np.float32), np.empty((3, 40), np.float32)
    ag.compile(layer, x, ag.BlockScaled(codes, scales, block=block, zero_points=8), y)(x, y)
    np.testing.assert_array_equal(y, x @ ((codes - 8) * scales.repeat(block, 0)[:300]))
