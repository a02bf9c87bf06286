"""On AVX2, sums in 16 bits stay exact whatever the constant weights are."""

import pickle
from functools import partial

import numpy as np
import pytest
from export.cpu.linking import launch
from export.export_cases import arrays_of
from robust.guards import run_guarded
from support import PATHS, assert_same, edgy, run_everywhere, wide_matmul

import augend as ag
from augend.passes import prove
from augend.runtime import memory

pytestmark = pytest.mark.skipif("cpu:avx2" not in PATHS, reason="needs AVX2")
SUMMED = "vpmaddubsw.sum1", "vpmaddubsw.sum2", "vpmaddubsw.sum2few"


def trained(rng, shape, largest=127):
    normal = rng.normal(size=shape)
    return np.rint(normal * largest / abs(normal).max(0)).astype(np.int8)


def instructions(program):
    return program.report.to_dict()["instructions"]


@pytest.fixture(params=SUMMED)
def forced(request, monkeypatch, tmp_path):
    """The instruction is used even where the estimate would advise against it."""
    monkeypatch.setenv("AUGEND_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(
        prove, "summing_instruction", lambda target, *_: target.instruction(request.param)
    )
    return request.param


def assert_exact(program, a, expected):
    for at_end in (False, True):
        assert_same(run_guarded(program, [a], at_end)[0], expected)


def test_hostile_weights(forced):
    rng, depth = np.random.default_rng(0), 83
    lone = np.eye(depth, dtype=np.int8)
    panels = [np.full((depth, 16), n, np.int8) for n in (127, -128, 65, -65, 64, 33, -33, 32)]
    panels += [edgy(rng, (depth, 32), np.int8), trained(rng, (depth, 32))]
    # Large weights at every place, with a second one in the same pair, sum, window or run.
    panels += [n * (lone + np.roll(lone, by, 0)) for n in (127, -128) for by in (1, 3, 4, 17)]
    w = np.concatenate(panels, 1).astype(np.int8)
    a = np.uint8(
        [np.full(depth, 255), *(255 * (rng.random((4, depth)) < 0.5)), *(255 * (w.T[130:138] > 0))]
    )
    program = ag.compile(lambda a: a @ w, a, target="cpu:avx2")
    assert instructions(program) == [forced]
    assert_exact(program, a, wide_matmul(a, w))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 7))]
)
def test_random_shapes_types_and_zero_points(forced, seed):
    rng = np.random.default_rng([seed, SUMMED.index(forced)])
    m, k, n = rng.integers((3, 16, 1), (20, 300, 50)).tolist()
    a_type, w_type = rng.choice([np.int8, np.uint8], 2)
    w = edgy(rng, (k, n), np.int8) if seed % 3 == 2 else trained(rng, (k, n))
    w = (w.astype(int) + 128 * (w_type is np.uint8)).astype(w_type)
    za, zw = a_type(rng.integers(100)), edgy(rng, n, w_type) if seed % 2 else w_type(0)
    rows = ag.Dim("rows", max=32) if seed % 4 == 1 else m
    program = ag.compile(
        lambda a: ag.matmul(a, w, zero_points=(za, zw)),
        ag.Spec((rows, k), a_type),
        target="cpu:avx2",
        threads=1 + seed % 2,
    )
    assert forced in instructions(program)
    for count in [m] if rows == m else [1, 2, 3, m]:
        a = edgy(rng, (count, k), a_type)
        assert_exact(program, a, wide_matmul(a, w, za, zw))


@pytest.mark.slow
@pytest.mark.parametrize("depth", [17, 20, 22, 31])
@pytest.mark.parametrize("forced", SUMMED[:2], indirect=True)
def test_a_short_last_step_beside_a_full_list(forced, depth):
    rng = np.random.default_rng(depth)
    w = np.hstack([np.full((depth, 16), -128, np.int8), edgy(rng, (depth, 5), np.int8)])
    a = np.uint8([np.full(depth, 255), *edgy(rng, (3, depth), np.uint8)])
    assert_exact(ag.compile(lambda a: a @ w, a, target="cpu:avx2"), a, wide_matmul(a, w))


def test_a_pickle_has_the_list_and_nothing_stale_in_its_spare_room(monkeypatch, tmp_path):
    monkeypatch.setenv("AUGEND_CACHE_DIR", str(tmp_path))
    allocate = memory._aligned_bytes

    def stale(*arguments):
        block = allocate(*arguments)
        block[:] = 0xA5
        return block

    monkeypatch.setattr(memory, "_aligned_bytes", stale)
    rng = np.random.default_rng(8)
    a, w = edgy(rng, (3, 64), np.uint8), trained(rng, (64, 16))
    program = ag.compile(lambda a: a @ w, a, target="cpu:avx2")
    assert instructions(program) == ["vpmaddubsw.sum1"]
    pickled = pickle.dumps(program)
    assert_same(pickle.loads(pickled)(a), wide_matmul(a, w))
    for stored in (pickled, *(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())):
        assert b"\xa5" * 32 not in stored


@ag.kernel
def stacked(a: ag.Tensor, w: ag.Tensor, y: ag.Out):
    y[...] = ag.drain(ag.mma(ag.acc(y.shape, ag.i32), a, w, zero_points=(-3, 2)))


@pytest.mark.parametrize("forced", ["vpmaddubsw.sum2"], indirect=True)
def test_a_kernels_stack_of_matrices(forced):
    rng = np.random.default_rng(1)
    a, w = edgy(rng, (3, 7, 45), np.int8), trained(rng, (3, 45, 21))
    program = ag.compile(stacked, a, ag.const(w), ag.Spec((7, 21), ag.i32), target="cpu:avx2")
    assert forced in instructions(program)
    assert_same(
        run_everywhere(program, a, np.zeros((7, 21), np.int32)), wide_matmul(a, w, -3, 2).sum(0)
    )


def test_layers_that_share_code_have_their_own_lists():
    rng = np.random.default_rng(2)
    a, weights = edgy(rng, (8, 256), np.uint8), [trained(rng, (256, 32), 90) for _ in range(3)]
    # The estimate sees only the first panel.
    weights[1][:, 16:] = 90
    program = ag.compile(lambda a: tuple(a @ w for w in weights), a, target="cpu:avx2")
    assert instructions(program) == ["vpmaddubsw.sum2"]
    for actual, w in zip(program(a), weights, strict=True):
        assert_same(actual, wide_matmul(a, w))
    assert any("stays within 32640" in note for note in program.report.to_dict()["notes"])


@pytest.mark.parametrize(
    ("largest", "chosen"),
    [(40, "vpmaddubsw.sum2few"), (127, "vpmaddubsw.sum1"), (None, "vpmaddwd")],
)
def test_larger_weights_take_shorter_sums(largest, chosen):
    rng = np.random.default_rng(3)
    w = trained(rng, (64, 32), largest) if largest else edgy(rng, (64, 32), np.int8)
    program = ag.compile(lambda a: a @ w, ag.Spec((8, 64), ag.u8), target="cpu:avx2")
    assert instructions(program) == [chosen]


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "chosen"), [(4, "vpmaddubsw.sum1"), (48, "vpmaddubsw.sum2")])
def test_four_rows_take_the_sums_that_fit_one_block(rows, chosen):
    w = trained(np.random.default_rng(9), (1024, 16))
    program = ag.compile(lambda a: a @ w, ag.Spec((rows, 1024), ag.u8), target="cpu:avx2")
    assert instructions(program) == [chosen]


@pytest.mark.parametrize("rows", [7, ag.Dim("rows", max=9)])
def test_a_routine_is_applied_to_the_held_sums(rows):
    rng = np.random.default_rng(4)
    a, w = edgy(rng, (7, 32), np.uint8), trained(rng, (32, 40), 40)
    scale, spec = np.float32(2**-14), ag.Spec((rows, 32), ag.u8)
    program = ag.compile(lambda a: ag.tanh(ag.cast(a @ w, ag.f32) * scale), spec, target="cpu:avx2")
    assert "alloc(dtype=i32" in str(program.ir("engine"))
    np.testing.assert_allclose(program(a), np.tanh(wide_matmul(a, w) * 2.0**-14), rtol=1e-6)


@pytest.mark.slow
def test_an_export_makes_its_own_lists(tmp_path):
    w = trained(np.random.default_rng(5), (300, 40))
    program = ag.compile(lambda a: a @ w, ag.Spec((9, 300), ag.u8), target="cpu:avx2")
    assert set(instructions(program)) < set(SUMMED)
    program.export(tmp_path)
    given = (x for name, x in arrays_of(tmp_path, "file").items() if name.startswith("in_"))
    (expected,) = arrays_of(tmp_path, "expected").values()
    assert_same(expected, wide_matmul(next(given), w))
    assert launch(tmp_path) == "PASS\n"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_random_convolutions(seed):
    rng = np.random.default_rng([6, seed])
    size, stride, groups = int(rng.choice([1, 3, 5])), 1 + seed % 2, 1 + (seed % 4 == 2)
    depth, outputs, side = rng.integers((48, 3, 6), (90, 30, 12)).tolist()
    size += size == 3 and stride == 1  # Winograd's transform would take it.
    w = trained(rng, (depth * size * size, groups * outputs), 100).T
    w = w.reshape(groups * outputs, depth, size, size)
    x = edgy(rng, (1, groups * depth, side, side), (np.uint8, np.int8)[seed % 3 == 0])
    settings = {"stride": stride, "padding": size // 2, "groups": groups, "zero_points": (5, 0)}
    program = ag.compile(
        lambda x: ag.conv2d(x, w, **settings).transpose(0, 2, 3, 1),
        x,
        target="cpu:avx2",
        threads=1 + seed % 2,
    )
    assert set(instructions(program)) & set(SUMMED)
    padded = np.pad(x[0].astype(np.int64) - 5, [(0, 0), *[(size // 2,) * 2] * 2])
    taps = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))
    taps = taps[:, ::stride, ::stride].reshape(groups, depth, *taps[0, ::stride, ::stride].shape)
    sums = np.einsum("gchwst,gocst->hwgo", taps, w.reshape(groups, outputs, depth, size, size))
    assert_exact(program, x, sums.reshape(1, *sums.shape[:2], -1))


@pytest.mark.slow
def test_a_sum_of_64_bits_and_one_that_is_cut_into_chunks():
    rng = np.random.default_rng(7)
    for depth in (64, 300_000):
        w, a = abs(trained(rng, (depth, 3))) | 32, edgy(rng, (3, depth), np.uint8)
        product = partial(ag.matmul, out_dtype=ag.i64)
        program = ag.compile(product, a, ag.const(w), target="cpu:avx2")
        assert_same(program(a), wide_matmul(a, w))
