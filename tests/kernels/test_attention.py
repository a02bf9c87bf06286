"""The library's attention kernel, against float64 and against the op's separate steps."""

import numpy as np
import pytest
from backends.npu.test_resident_tiles import assert_exports
from export.iron.test_moves import assert_runs_as_charged
from support import NPUS, PATHS, assert_same, run

import augend as ag
from augend.backends.npu.integer_attention import power_of_two
from augend.backends.npu.queue_attention import QueueAttention
from augend.backends.npu.queue_backend import QueueBackend
from augend.backends.npu.worker_backend import WorkerBackend
from augend.driver.options import resolve
from augend.driver.pipeline import with_precision
from augend.kernels.attention import Attention
from augend.lang.capture import capture_graph


def exact(q, k, v, mask=None, causal=False, scale=None):
    q, k, v = (x.astype(float) for x in (q, k, v))
    k, v = (np.repeat(x, len(q) // len(x), 0) for x in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        y = weights @ v / weights.sum(-1, keepdims=True)
    is_hidden = (scores == -np.inf).all(-1, keepdims=True)
    return np.where(is_hidden & (mask is not None), 0, y)


def operands(queries, keys, dtype=ag.f32, heads=(2, 1), depth=8, width=12):
    shapes = (heads[0], queries, depth), (heads[1], keys, depth), (heads[1], keys, width)
    rng = np.random.default_rng(queries + keys)
    return [rng.standard_normal(shape).astype(dtype.numpy) for shape in shapes]


def narrow_type(target):
    return ag.f16 if target == "etsoc1" else ag.bf16


def is_in_blocks(program):
    return any(op.name == "attention" for op in program._compiled.lower().source.body.ops)


@pytest.fixture
def small_blocks(monkeypatch, tmp_path):
    """Every NPU takes its kernel, in blocks of 16 queries and 32 keys."""
    monkeypatch.setenv("AUGEND_CACHE_DIR", str(tmp_path))
    for kind in (*QueueBackend.kernels, *WorkerBackend.kernels):
        if issubclass(kind, Attention):
            monkeypatch.setattr(kind, "block", lambda self: (16, 32))
            monkeypatch.setattr(kind, "cost", lambda self: 0)


def awkward_mask(queries, keys):
    """Rows that are hidden wholly, at first or at the end, and that have inf, NaN or a jump."""
    mask = np.zeros((queries, keys), np.float32)
    mask[0] = mask[1, :-2] = mask[2, 2:] = -np.inf
    mask[3, 1], mask[4, -1], mask[5, 1], mask[6, -1] = np.inf, np.inf, np.nan, np.nan
    mask[7, -1], mask[8, 1], mask[9] = 300, 3e38, -1000
    return mask


def test_long_attention_on_the_cpu():
    inputs, mask = operands(70, 2100), awkward_mask(70, 2100)
    program = ag.compile(lambda q, k, v, mask: ag.attention(q, k, v, mask=mask), *inputs, mask)
    np.testing.assert_allclose(program(*inputs, mask), exact(*inputs, mask), atol=1e-5)
    sums = program.report.to_dict()["accumulators"]
    assert [(s["op"], s["terms"]) for s in sums] == [
        ("matmul", 8),
        ("softmax", 2100),
        ("matmul", 2100),
    ]
    assert is_in_blocks(program)


@pytest.mark.slow
def test_the_bits_depend_on_no_threads_processor_or_run_time_size():
    def causal(q, k, v):
        return ag.attention(q, k, v, causal=True)

    m, n = ag.Dim("m", max=4000), ag.Dim("n", max=4000)
    specs = (ag.Spec(shape, ag.f32) for shape in [(2, m, 8), (1, n, 8), (1, n, 12)])
    dynamic = ag.compile(causal, *specs, threads=2)
    for place, sizes in enumerate([(1100, 1030), (1090, 2100), (70, 1024), (3, 0)]):
        inputs = operands(*sizes)
        inputs[0][0, 1], inputs[1][0, :, 0] = (-np.inf, *[0] * 7), 1  # All its scores are -inf.
        fixed = ag.compile(causal, *inputs, threads=1, target=PATHS[place % len(PATHS)])
        assert is_in_blocks(fixed) == (sizes[1] > 1024)
        assert_same(y := dynamic(*inputs), fixed(*inputs))
        np.testing.assert_allclose(y, exact(*inputs, causal=True) if sizes[1] else 0, atol=1e-5)


@pytest.mark.slow
def test_auto_cast_rounds_the_weights_though_it_spares_widened_values():
    (q, k, v), n = operands(5, 70), ag.Dim("n", max=2000)
    v, precision = v.astype(np.float16), ag.Precision(auto_cast="matmul")
    specs = ag.Spec((1, n, 8), ag.f32), ag.Spec((1, n, 12), ag.f16)
    dynamic, fixed = (
        ag.compile(ag.attention, q, *each, precision=precision) for each in (specs, (k, v))
    )
    assert_same(dynamic(q, k, v), fixed(q, k, v))
    assert dynamic.report.to_dict()["accumulators"][2]["error_bound"] > 2**-8


@pytest.mark.slow
@pytest.mark.parametrize("target", NPUS)
def test_hidden_infinite_and_nan_rows(target, small_blocks):
    inputs, mask = operands(16, 64, narrow_type(target), heads=(1, 1)), awkward_mask(16, 64)
    program = ag.compile(lambda *x: ag.attention(*x, mask=mask), *inputs, target=target)
    assert is_in_blocks(program)
    np.testing.assert_allclose(run(program, *inputs).astype(float), exact(*inputs, mask), atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("target", [name for name in NPUS if name != "xdna2"])
def test_causal_and_grouped(target, small_blocks):
    inputs = operands(48, 44, narrow_type(target), heads=(4, 2))
    program = ag.compile(lambda *x: ag.attention(*x, causal=True), *inputs, target=target)
    y = run(program, *inputs).astype(float)
    np.testing.assert_allclose(y, exact(*inputs, causal=True), atol=0.02)


QUEUED = "ascend-a2", "trn2"


@pytest.mark.slow
@pytest.mark.parametrize("target", QUEUED)
@pytest.mark.parametrize(
    ("queries", "keys", "causal"), [(40, 90, True), (56, 9, True), (21, 75, False)]
)
def test_blocks_of_different_widths(target, queries, keys, causal, small_blocks):
    inputs, mask = operands(queries, keys, ag.bf16), awkward_mask(queries, keys)
    mask[-1], mask[-2, :-3] = -np.inf, -np.inf
    program = ag.compile(
        lambda *x: ag.attention(*x, mask=mask, causal=causal), *inputs, target=target
    )
    assert is_in_blocks(program)
    y = run(program, *inputs).astype(float)
    np.testing.assert_allclose(y, exact(*inputs, mask, causal=causal), atol=0.02)


def test_causal_without_heads():
    inputs = operands(9, 9, ag.bf16, heads=(1, 1))
    matrices = [x[0] for x in inputs]
    program = ag.compile(lambda *x: ag.attention(*x, causal=True), *matrices, target="trn2")
    assert is_in_blocks(program)
    y = run(program, *matrices).astype(float)
    np.testing.assert_allclose(y, exact(*inputs, causal=True)[0], atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("target", QUEUED)
def test_the_causal_mask_hides_scores_that_are_not_finite(
    target, small_blocks, monkeypatch, tmp_path
):
    monkeypatch.setattr(
        QueueAttention, "block", lambda self: (256 if target == "trn2" else 128, 512)
    )
    q, k, v = operands(600, 600, ag.bf16, heads=(2, 2))
    k[0, 590, 0], k[0, 400, 0], k[1, 300, 0] = np.inf, np.nan, np.nan
    program = ag.compile(
        lambda *x: ag.cast(ag.attention(*x, causal=True), ag.f32), q, k, v, target=target
    )
    with np.errstate(invalid="ignore"):
        expected = exact(q, k, v, causal=True)
    assert np.isfinite(expected[:, :300]).all()
    np.testing.assert_allclose(run(program, q, k, v), expected, atol=0.02)
    assert "ring=True" in str(program.ir("engine"))
    assert_exports(program, tmp_path / "export", tolerance=2**-7)


@pytest.mark.slow
@pytest.mark.parametrize("target", QUEUED)
def test_causal_is_quicker_and_ragged_little_slower(target):
    def seconds(tokens, causal=False):
        specs = [ag.Spec((8, tokens, 128), ag.bf16)] * 3
        program = ag.compile(lambda *x: ag.attention(*x, causal=causal), *specs, target=target)
        return program.report.to_dict()["estimate"]["seconds"]

    plain = seconds(2048)
    assert seconds(2048, causal=True) < 0.82 * plain
    assert seconds(3001) < 1.25 * plain * (3001 / 2048) ** 2


@pytest.mark.slow
def test_xdna2_runs_its_own_blocks_as_charged(tmp_path):
    inputs, mask = operands(148, 140, ag.bf16), np.arange(140) % 5 > 0
    program = ag.compile(
        lambda *x: ag.attention(*x, mask=mask, causal=True), *inputs, target="xdna2"
    )
    assert is_in_blocks(program)
    (y,) = program.simulate(*inputs).outputs
    np.testing.assert_allclose(y.astype(float), exact(*inputs, mask, causal=True), atol=0.02)
    assert_runs_as_charged(program, tmp_path)


def test_powers_of_two_in_integers():
    powers = np.linspace(-126, 0, 100_001, dtype=np.float32)
    powers[:3] = -np.inf, -1e30, -127
    y = ag.compile(lambda x: power_of_two(x * 2.0**23), powers)(powers)
    np.testing.assert_allclose(y, 2 ** powers.astype(float), rtol=2e-7, atol=2.0**-127)
    assert not y[:3].any()
    assert y[-1] == 1


def exported_attention(q, k, v, mask, fill, clears):
    """As a model's file spells it."""
    weights = ag.softmax(ag.where(mask, q @ k.T * 0.25, fill))
    return (ag.where(weights != weights, 0.0, weights) if clears else weights) @ v


@pytest.mark.slow
@pytest.mark.parametrize("target", ["ascend-a2", "xdna2"])
def test_recognised_forms_under_auto_cast(target, small_blocks):
    forms = (-np.inf, False), (-np.inf, True), (-1e9, False)
    inputs, mask = operands(16, 64, heads=(3, 3)), np.isfinite(awkward_mask(16, 64))
    inputs[0][:, 10, 0] = np.nan

    def layers(q, k, v, mask):
        return [exported_attention(q[n], k[n], v[n], mask, *form) for n, form in enumerate(forms)]

    precision = ag.Precision(auto_cast="matmul", auto_cast_type=narrow_type(target).name)
    program = ag.compile(layers, *inputs, mask, target=target, precision=precision)
    assert is_in_blocks(program)
    on_cpu = ag.compile(layers, *inputs, mask, precision=precision)
    for ours, steps in zip(run(program, *inputs, mask), on_cpu(*inputs, mask), strict=True):
        np.testing.assert_allclose(ours, steps, atol=0.02)
    sums, theirs = (each.report.to_dict()["accumulators"] for each in (program, on_cpu))
    for key in ("name", "op", "terms", "operand_format", "output_rounding", "decided_by"):
        assert [each[key] for each in sums] == [each[key] for each in theirs]


def test_the_bounds_cover_sums_that_fade_in_every_block():
    """Scores that rise by whole numbers have weights whose only error is that of `exp`."""
    q, k, v = np.ones((1, 1, 1), np.float32), *np.zeros((2, 1, 8192, 1), np.float32)
    k[0, :, 0], v[0, :, 0] = np.arange(8192) // 1024, np.random.default_rng(0).random(8192)
    program = ag.compile(ag.attention, q, k, v)
    _, of_weights, of_values = (s["error_bound"] for s in program.report.to_dict()["accumulators"])
    assert of_weights > (1024 // 32 + 2 * 7) * 2**-24
    assert of_values > (8192 + 7) * 2**-24
    assert abs(program(q, k, v) / exact(q, k, v) - 1) < of_weights + of_values


def test_few_queries_leave_many_keys_to_all_the_cores():
    def is_whole(heads, queries, keys):
        specs = (ag.Spec((heads, n, 128), ag.bf16) for n in (queries, keys, keys))
        graph = capture_graph(ag.attention, tuple(specs))
        settled = with_precision(graph, resolve("ascend-a2"))
        return any(op.name == "attention" for op in settled.body.ops)

    assert is_whole(12, 128, 128)
    assert is_whole(32, 1, 8192)
    assert not is_whole(1, 1, 8192)
