"""Convolutions by pixels, operands in words, staged depthwise filters, and loops over harts."""

import numpy as np
import pytest
from backends.npu.etsoc.chips import SMALL, assert_within_memories, plan_of, smaller
from export.etsoc.cards import assert_runs_as_charged, needs_compilers
from kernels.conv.plain_convolution import wide_conv2d
from support import assert_same, edgy, run, wide_matmul

import augend as ag
from augend.errors import KernelError

slow = pytest.mark.slow
TWO = smaller(2, 512)


def layer(dtype, image, outputs, taps=(3, 3), is_passed=False, target=TWO, **settings):
    """`image` is NCHW, whatever the layout. Gives the program, its inputs and the right result."""
    rng, is_integer = np.random.default_rng(0), np.issubdtype(dtype, np.integer)
    shapes = image, (outputs, image[1] // settings.get("groups", 1), *taps)
    x, w = (
        edgy(rng, shape, dtype) if is_integer else rng.integers(-8, 9, shape).astype(dtype)
        for shape in shapes
    )
    if settings.get("layout") == "NHWC":
        x, w = (np.ascontiguousarray(a.transpose(0, 2, 3, 1)) for a in (x, w))
    bias = rng.integers(-99, 99, outputs).astype(np.int32 if is_integer else np.float32)
    given = (x, w)[: 1 + is_passed]
    program = ag.compile(lambda x, w=w: ag.conv2d(x, w, bias, **settings), *given, target=target)
    assert_within_memories(program)
    expected = wide_conv2d(x, w, bias, **settings).astype(program.outputs[0].dtype.numpy)
    return program, given, expected


def is_by_pixels(program):
    """The left operand is then one matrix, of pixels by channels."""
    lefts = (x["largest"] for x in plan_of(program)["scratchpad"] if "left" in x["holds"])
    return all(shape.count(",") == 1 for shape in lefts)


BY_PIXELS = {
    "int8": (np.int8, (1, 64, 6, 13), 40, {"padding": 1, "zero_points": (5, 0)}),
    "f16": (np.float16, (1, 64, 6, 13), 40, {"padding": 1, "layout": "NHWC"}),
    "zero points": (np.int8, (1, 64, 6, 13), 40, {"padding": 1, "zero_points": (5, -3)}),
    "strided": (np.int8, (2, 36, 9, 12), 48, {"padding": 1, "stride": 2, "layout": "NHWC"}),
    "dilated": (np.int8, (1, 32, 8, 19), 33, {"padding": (2, 3), "dilation": (2, 3)}),
    "passed": (np.uint8, (1, 72, 5, 9), 32, {"padding": 1, "layout": "NHWC", "is_passed": True}),
    "one tap": (np.float32, (1, 20, 9, 9), 32, {"taps": (1, 1), "stride": 2, "layout": "NHWC"}),
    "grouped": (np.float32, (1, 32, 5, 6), 34, {"groups": 2, "padding": 2, "layout": "NHWC"}),
    "in chunks": (
        np.int8,
        (1, 452, 4, 6),
        16,
        {"padding": 1, "layout": "NHWC", "zero_points": (-7, 3), "target": SMALL},
    ),
    "in strips": (
        np.float16,
        (1, 32, 2, 150),
        16,
        {"padding": 1, "layout": "NHWC", "stride": (1, 2), "target": SMALL},
    ),
}
DEPTHWISE = {
    "f16": (np.float16, (1, 6, 7, 9), 6, {"padding": 1}),
    "int8": (np.int8, (2, 20, 9, 8), 20, {"padding": 1, "stride": 2, "zero_points": (-9, 4)}),
    "channels last": (np.uint8, (1, 24, 30, 31), 48, {"padding": 2, "layout": "NHWC"}),
    "in bands": (np.float32, (1, 3, 90, 70), 3, {"padding": 2, "dilation": 2, "target": SMALL}),
    "49 taps": (np.float16, (1, 8, 9, 9), 8, {"padding": 3, "taps": (7, 7), "is_passed": True}),
}


def cases(table, quick):
    return [pytest.param(*table[x], id=x, marks=[] if x == quick else slow) for x in table]


@pytest.mark.parametrize(("dtype", "image", "outputs", "settings"), cases(BY_PIXELS, "int8"))
def test_convolutions_by_pixels(dtype, image, outputs, settings):
    program, given, expected = layer(dtype, image, outputs, **settings)
    assert is_by_pixels(program)
    assert_same(program.simulate(*given).outputs[0], expected)


@pytest.mark.parametrize(("dtype", "image", "outputs", "settings"), cases(DEPTHWISE, "f16"))
def test_depthwise_filters_pad_nothing_in_dram(dtype, image, outputs, settings):
    program, given, expected = layer(dtype, image, outputs, groups=image[1], **settings)
    assert "op.barrier()" not in program.ir("engine")
    assert_same(program.simulate(*given).outputs[0], expected)


@pytest.mark.parametrize("groups", [pytest.param(1, marks=slow), 16])
def test_an_infinite_weight_does_not_meet_the_padding(groups):
    x, w = np.ones((1, 3, 3, 16), np.float32), np.ones((16, 3, 3, 16 // groups), np.float32)
    w[:, 0, 0] = np.inf
    settings = {"padding": 1, "groups": groups, "layout": "NHWC"}
    program = ag.compile(lambda x, w: ag.conv2d(x, w, **settings), x, w, target=TWO)
    (y,) = program.simulate(x, w).outputs
    expected = np.array([[4, 6, 4], [6, np.inf, np.inf], [4, np.inf, np.inf]]) * 16 / groups
    assert_same(y[0, :, :, 5], expected)


def loaded_bytes(program):
    return program.report.to_dict()["charged"]["routes"]["L2 scratchpad -> L1 scratchpad"]["bytes"]


@slow
@needs_compilers
@pytest.mark.parametrize("name", ["int8", "f16", "dilated"])
def test_exports_by_pixels_run_as_charged(name, tmp_path):
    dtype, image, outputs, settings = BY_PIXELS[name]
    program, given, expected = layer(dtype, image, outputs, **settings)
    assert_runs_as_charged(program, tmp_path, given, [expected])


def test_the_taps_of_a_row_share_their_left_lines():
    x, w = ag.Spec((1, 3, 18, 64), ag.i8), np.ones((16, 3, 3, 64), np.int8)
    program = ag.compile(lambda x: ag.conv2d(x, w, layout="NHWC"), x, target=smaller(1, 512))
    # Each of four tiles of 4 pixels loads 6 pixels and three filters' 16 lines, for each row.
    assert loaded_bytes(program) == 4 * 3 * (6 + 3 * 16) * 64


@pytest.mark.parametrize(
    ("sizes", "is_passed"),
    [((5, 136, 21), False), pytest.param((130, 68, 17), True, marks=slow)],
)
def test_right_operands_in_words(sizes, is_passed):
    rng, (m, k, n) = np.random.default_rng(1), sizes
    a, b = edgy(rng, (m, k), np.uint8), edgy(rng, (k, n), np.int8)
    given = (a, b)[: 1 + is_passed]
    program = ag.compile(lambda a, b=b: ag.matmul(a, b), *given, target=smaller(1, 512))
    assert plan_of(program)["scratchpad"][-1]["largest"].endswith(", 4]")
    assert_same(run(program, *given), wide_matmul(a, b))


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("((0, 4), (1, 1), (0, 1))", "((0, 1), (1, 1), (0, 8))", "name a matrix from column 0"),
        ("[0 : 8, 16 : 17, 0 : 4]", "[0 : 8, 15 : 16, 0 : 4]", "misaligned"),
    ],
)
def test_a_load_of_words_takes_whole_lines(right, wrong, words):
    a, b = np.ones((1, 32), np.int8), np.ones((32, 17), np.int8)
    program = ag.compile(lambda a: ag.matmul(a, b), a, target=smaller(1, 512))
    text = program.ir("engine")
    assert right in text
    with pytest.raises(KernelError, match=words):
        ag.compile(ag.parse(text.replace(right, wrong), constants=program.constants), a, target=TWO)


RAGGED = {
    "planes": (
        np.float32,
        (1, 6, 37, 35),
        6,
        {"padding": 1, "groups": 6, "target": smaller(4, 512)},
    ),
    "bands": (np.float16, (1, 32, 41, 27), 19, {"padding": 1, "target": smaller(3, 256)}),
}


@pytest.mark.parametrize(("dtype", "image", "outputs", "settings"), cases(RAGGED, "planes"))
def test_only_the_ends_of_ragged_runs_pass_the_caches_by(dtype, image, outputs, settings):
    program, given, expected = layer(dtype, image, outputs, **settings)
    counts = program.report.to_dict()["charged"]["instructions"]
    assert 0 < 8 * counts["fscwg.ps"] < expected.size / 3
    assert_same(program.simulate(*given).outputs[0], expected)


@slow
@needs_compilers
def test_an_export_of_ragged_runs_runs_as_charged(tmp_path):
    dtype, image, outputs, settings = RAGGED["planes"]
    program, given, expected = layer(dtype, image, outputs, **settings)
    assert_runs_as_charged(program, tmp_path, given, [expected])


def test_each_row_of_a_reduction_has_a_line_of_its_own():
    @ag.kernel
    def centred(x: ag.Tensor, y: ag.Out):
        for i in ag.parallel(ag.tiles(len(x), 64)):
            top = ag.scratch((64, 1), ag.f32)
            top[...] = ag.max(x[i], 1, keepdims=True)
            y[i] = x[i] - top

    x = np.random.default_rng(0).standard_normal((128, 512), np.float32)
    program = ag.compile(centred, x, y := np.zeros_like(x), target=TWO)
    assert "through" not in program.ir("engine")
    assert_same(run(program, x, y), x - x.max(1, keepdims=True))


def test_both_harts_share_vector_work():
    x = np.linspace(-3, 3, 1024, dtype=np.float32)
    program = ag.compile(ag.exp, x, target="etsoc1")
    text = program.ir("engine")
    alone = ag.compile(ag.parse(text.replace("workers=64", "workers=32")), x, target="etsoc1")
    both, one = (each.report.to_dict()["estimate"]["cycles"] for each in (program, alone))
    assert both == pytest.approx(one / 2, abs=1)
    np.testing.assert_allclose(run(program, x), np.exp(x.astype(np.float64)), rtol=3e-7)
    for wrong in ("lane='hart0'", "through=True, lane='hart1'"):
        with pytest.raises(KernelError, match="only cached vector ops"):
            ag.compile(ag.parse(text.replace("lane='hart1'", wrong, 1)), x, target="etsoc1")
