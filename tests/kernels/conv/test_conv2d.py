"""conv2d against wide NumPy, on every target that has the type."""

import numpy as np
import pytest
from kernels.conv.plain_convolution import wide_conv2d
from support import NPUS, PATHS, assert_same, edgy, run, run_everywhere, verdicts, wide_rescale

import augend as ag
from augend.driver.targets import find_target

TARGETS = ["cpu", *NPUS]


def multiplied_floats(target):
    taken = {unit.a for unit in find_target(target).instructions}
    types = [ag.f32, ag.bf16, ag.f16]
    return types if target.startswith("cpu") else [dtype for dtype in types if dtype in taken]


def random_layer(rng, dtype, depths=(1, 1, 3, 4, 17), widths=(1, 2, 7, 16, 33, 70), side=14):
    """Floats are small integers, so that every order of summation gives the same."""

    def pick(choices, count=None):
        return rng.choice(choices, count).tolist() if count else int(rng.choice(choices))

    groups, depth, width = pick([1, 1, 1, 2, 5]), pick(depths), pick(widths)
    shapes = (
        (pick([1, 1, 2]), groups * depth, *rng.integers(5, side, 2)),
        (groups * width, depth, *pick([1, 1, 2, 3, 3], 2)),
    )
    settings = {
        "stride": pick([1, 1, 2, 3], 2),
        "padding": pick([0, 1, 1, 3], 4) if rng.random() < 0.6 else 0,
        "dilation": pick([1, 1, 2], 2),
        "groups": groups,
        "layout": "NHWC" if rng.random() < 0.5 else "NCHW",
    }
    if dtype.is_float:
        x, w = (rng.integers(-4, 5, shape).astype(dtype.numpy) for shape in shapes)
    else:
        x, w = edgy(rng, shapes[0], dtype.numpy), edgy(rng, shapes[1], np.int8)
        per_channel = rng.integers(-128, 128, len(w))
        settings["zero_points"] = pick([0, 7, dtype.min]), [0, 3, per_channel][pick([0, 1, 2])]
    if settings["layout"] == "NHWC":
        x, w = (np.ascontiguousarray(array.transpose(0, 2, 3, 1)) for array in (x, w))
    bias = rng.integers(-99, 99, len(w)).astype(np.float32 if dtype.is_float else np.int32)
    return x, w, bias, settings


def check_layer(rng, layer, runner=run, **options):
    x, w, bias, settings = layer
    is_constant = rng.random() < 0.6
    program = ag.compile(
        lambda x, w: ag.conv2d(x, w, bias, **settings),
        x,
        ag.const(w) if is_constant else w,
        **options,
    )
    result = runner(program, x) if is_constant else runner(program, x, w)
    assert_same(result, wide_conv2d(x, w, bias, **settings), bias.dtype)
    (entry,) = program.report.to_dict()["accumulators"]
    assert (entry["op"], entry["terms"]) == ("conv2d", w[0].size)
    assert entry["verdict"] in ("proved", "bounded")


@pytest.mark.parametrize("seed", range(40))
def test_random_layers_on_the_cpu(seed):
    rng = np.random.default_rng(seed)
    dtype = [ag.i8, ag.u8, ag.f32, ag.i8, ag.bf16, ag.f16, ag.f32][seed % 7]
    runner = run_everywhere if seed % 8 == 0 else run
    check_layer(rng, random_layer(rng, dtype), runner, target=PATHS[seed % len(PATHS)])


@pytest.mark.parametrize("seed", range(10))
def test_deep_float_layers_skip_their_padding(seed):
    rng = np.random.default_rng(seed)
    layer = random_layer(rng, [ag.f32, ag.bf16][seed % 2], (64, 129, 300), (1, 20, 70), side=30)
    check_layer(rng, layer, target=PATHS[seed % max(len(PATHS) - 1, 1)], threads=1 + seed % 3)


@pytest.mark.parametrize("target", NPUS)
@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 10))]
)
def test_random_layers_on_npus(target, seed):
    rng, floats = np.random.default_rng([seed, len(target)]), multiplied_floats(target)
    dtype = floats[seed // 2 % len(floats)] if seed % 2 else [ag.i8, ag.u8][seed // 2 % 2]
    check_layer(rng, random_layer(rng, dtype, widths=(1, 2, 7, 20), side=10), target=target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("groups", [1, 8], ids=["dense", "depthwise"])
def test_a_quantised_layer_is_fused_and_exact(target, groups):
    rng = np.random.default_rng(0)
    x, w = edgy(rng, (1, 6, 7, 8), np.int8), edgy(rng, (8, 3, 3, 8 // groups), np.int8)
    bias, multiplier = (rng.integers(*limits, 8, np.int32) for limits in ((-999, 999), (1, 2**31)))
    settings = {
        "padding": 1,
        "groups": groups,
        "layout": "NHWC",
        "zero_points": (-5, w[:, 0, 0, 0]),
    }

    def layer(x):
        return ag.rescale(ag.conv2d(x, w, bias, **settings), multiplier, 40, zero_points=(0, 3))

    program = ag.compile(layer, x, target=target)
    expected = wide_rescale(wide_conv2d(x, w, bias, **settings), multiplier, 40, zout=3)
    assert_same(run(program, x), expected, np.int8)
    assert verdicts(program) == ["proved"]
    if target == "cpu":
        assert "op.alloc(dtype=i32, shape=(1, 6" not in program.ir("engine")


@pytest.mark.parametrize("target", TARGETS)
def test_strides_are_not_ignored(target):
    dtype = multiplied_floats(target)[0].numpy
    channels_last = np.array([[[[1, 10], [2, 20]]]], dtype)
    x, w = channels_last.transpose(0, 3, 1, 2), np.ones((1, 2, 1, 1), dtype)
    program = ag.compile(ag.conv2d, x, w, target=target)
    result = program(x, w) if target == "cpu" else program.simulate(x, w).outputs[0]
    assert_same(result, [[[[11, 22]]]])


@pytest.mark.parametrize("target", [*PATHS, *NPUS])
def test_padding_is_never_stale_scratch(target):
    """The first image fills every buffer with NaN, and the second one reuses them."""
    ones = np.ones((1, 1, 3, 3), multiplied_floats(target)[0].numpy)

    def twice(large, x):
        return ag.conv2d(large, ones, padding=2), ag.conv2d(x, ones, padding=1)

    large = np.full((1, 1, 9, 9), np.nan, ones.dtype)
    program = ag.compile(twice, large, ones, target=target)
    for _ in range(2):
        assert_same(run(program, large, ones)[1], [[[[4, 6, 4], [6, 9, 6], [4, 6, 4]]]])


@pytest.mark.parametrize(
    ("channels", "outputs", "size", "groups"),
    [(3, 20, 5, 1), (40, 24, 3, 1), (130, 70, 3, 1), (70, 9, 1, 1), (24, 24, 3, 24), (24, 8, 2, 4)],
)
def test_f32_bits_depend_on_neither_path_nor_threads_nor_batch(channels, outputs, size, groups):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3, channels, 17, 16), np.float32)
    w = rng.standard_normal((outputs, channels // groups, size, size), np.float32)

    def layer(x):
        return ag.conv2d(x, w, padding=size // 2, groups=groups)

    whole = ag.compile(layer, x, threads=2)(x)
    for path in PATHS:
        alone = ag.compile(layer, x[1:2], threads=1, target=path)(x[1:2])
        assert alone.tobytes() == whole[1:2].tobytes(), path


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("groups", [1, 12])
def test_float_sums_keep_their_bound(target, groups):
    rng, dtype = np.random.default_rng(1), multiplied_floats(target)[-1].numpy
    x = (rng.uniform(0.5, 1, (1, 12, 6, 6)) * 2.0 ** rng.integers(-6, 6, (6, 6))).astype(dtype)
    w = rng.uniform(0.5, 1, (12, 12 // groups, 3, 3)).astype(dtype)
    program = ag.compile(lambda x: ag.conv2d(x, w, groups=groups), x, target=target)
    exact, (entry,) = wide_conv2d(x, w, groups=groups), program.report.to_dict()["accumulators"]
    assert (abs(run(program, x) - exact) <= entry["error_bound"] * exact).all()
    assert entry["error_bound"] < 1e-4


def test_auto_cast_narrows_the_operands():
    x, w = np.float32([[[[1 + 2**-9, -1]]]]), np.ones((1, 1, 1, 2), np.float32)
    assert ag.conv2d(x, w).item() == 2**-9
    program = ag.compile(ag.conv2d, x, w, precision=ag.Precision(auto_cast="matmul"))
    assert program(x, w).item() == 0
    assert program.report.to_dict()["accumulators"][0]["operand_format"] == "bf16"


def test_no_buffer_is_as_large_as_an_im2col_matrix():
    for dtype in (np.int8, np.float32, np.float16):
        x, w = np.zeros((1, 32, 256, 256), dtype), np.ones((32, 32, 3, 3), dtype)
        program = ag.compile(lambda x, w=w: ag.conv2d(x, w, padding=1), x, threads=2)
        memories = program.report.to_dict()["memories"]
        scratch = sum(m["used_bytes"] for m in memories if m["name"] != "packed")
        # One padded image, widened at most, and each thread's band.
        assert scratch < 2.5 * x.nbytes


@pytest.mark.parametrize("target", ["cpu", "cpu:generic", "ascend-a2"])
def test_layers_hand_on_their_results(target):
    """Through transposes, into the next layer's padding, and to a second user."""
    rng = np.random.default_rng(2)
    x = rng.integers(-2, 3, (2, 5, 7, 6)).astype(np.float32)
    first, second = (rng.integers(-1, 2, (5, 5, 3, 3)).astype(np.float32) for _ in range(2))

    def block(x, conv=ag.conv2d, largest=ag.maximum):
        inner = largest(conv(x, first, padding=1) + x, 0)
        outer = conv(inner, second, padding=(2, 0, 1, 1)) + inner
        return outer.reshape(2, -1), conv(outer, first[..., :1, :1], stride=2).transpose(3, 0, 2, 1)

    results = run_everywhere(ag.compile(block, x, target=target), x)
    for result, expected in zip(results, block(x, wide_conv2d, np.maximum), strict=True):
        assert_same(result, expected)


@pytest.mark.parametrize("groups", [1, 2], ids=["dense", "depthwise"])
def test_a_sum_that_may_overflow_is_checked_or_refused(groups):
    x, w = np.full((1, 2, 3, 3), 100, np.int8), np.full((2, 2 // groups, 2, 2), 100, np.int8)
    bias = np.full(2, 2**31 - 1, np.int32)

    def layer(x):
        return ag.conv2d(x, w, bias, groups=groups)

    program = ag.compile(layer, x)
    assert verdicts(program) == ["checked"]
    assert_same(program(-x), wide_conv2d(-x, w, bias, groups=groups))
    with pytest.raises(ag.AccumulatorOverflowError, match="does not fit i32"):
        program(x)
    for options in ({"overflow": "prove"}, {"target": "xdna2"}):
        with pytest.raises(ag.AccumulatorOverflowError, match="conv2d cannot be proved"):
            ag.compile(layer, x, **options)
    wide = ag.conv2d(x, w, bias, groups=groups, out_dtype=ag.i64)
    assert_same(wide, wide_conv2d(x, w, bias, groups=groups), np.int64)


@pytest.mark.parametrize("groups", [1, 3])
def test_wider_types(groups):
    rng, settings = np.random.default_rng(3), {"padding": 1, "groups": groups}
    x, w = edgy(rng, (1, 3, 5, 5), np.int16), edgy(rng, (6, 3 // groups, 3, 3), np.int16)
    expected = wide_conv2d(x, w, **settings, zero_points=(-32768, 9))
    assert_same(ag.conv2d(x, w, **settings, zero_points=(-32768, 9)), expected, np.int64)
    doubles = ag.conv2d(x.astype(float), w.astype(np.float32), **settings)
    assert_same(doubles, wide_conv2d(x, w, **settings), np.float64)


def test_a_direct_call_takes_zero_points_as_arrays_and_fills_out():
    rng = np.random.default_rng(4)
    x, w = edgy(rng, (1, 3, 6, 5), np.int8), edgy(rng, (4, 3, 2, 2), np.uint8)
    out = np.zeros((1, 4, 7, 6), np.int32)
    for zx in (-128, 90):
        zeros = np.array(zx, np.int8), edgy(rng, 4, np.uint8)
        assert ag.conv2d(x, w, padding=1, zero_points=zeros, out=out) is out
        assert_same(out, wide_conv2d(x, w, padding=1, zero_points=zeros))


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
@pytest.mark.parametrize(
    ("image", "filters"),
    [((0, 2, 4, 4), (3, 2, 3, 3)), ((1, 2, 4, 4), (0, 2, 3, 3)), ((1, 0, 4, 4), (3, 0, 3, 3)),
     ((1, 2, 0, 4), (3, 2, 2, 2)), ((1, 128, 0, 4), (3, 128, 2, 2))],
)  # fmt: skip
def test_empty_arrays(dtype, image, filters):
    x, w, bias = np.ones(image, dtype), np.ones(filters, dtype), np.arange(filters[0], dtype=dtype)
    assert_same(ag.conv2d(x, w, bias, padding=np.array(1)), wide_conv2d(x, w, bias, padding=1))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layout": "CHWN"}, "layout must be"),
        ({"layout": "NHWC"}, "does not suit groups=1"),
        ({"groups": 2}, "does not suit groups=2"),
        ({"stride": 0}, "stride is 0"),
        ({"padding": -1}, "padding is -1"),
        ({"padding": (1, 1, 1)}, "padding is"),
        ({"padding": "same"}, "padding"),
        ({"dilation": 3}, r"spans \(7, 7\)"),
        ({"bias": np.zeros(3, np.int32)}, "each of 4 channels"),
        ({"zero_points": ([1, 2], 0)}, "give one value"),
        ({"zero_points": (0, 200)}, "outside -128 to 127"),
    ],
)
def test_wrong_settings_are_explained(settings, message):
    with pytest.raises(ag.InputError, match=message):
        ag.conv2d(np.ones((1, 2, 5, 5), np.int8), np.ones((4, 2, 3, 3), np.int8), **settings)


@pytest.mark.parametrize("channels", [3, 64])
def test_constant_filters_are_arranged_once(channels):
    x, w = np.ones((1, channels, 5, 5), np.uint8), np.ones((4, channels, 3, 3), np.int8)
    program = ag.compile(ag.conv2d, x, ag.const(w))
    assert_same(program(x), wide_conv2d(x, w))
    per_call = (
        op for op in program._compiled.lower().engine.function.body.ops if op.name != "setup"
    )
    filters = program._compiled.function.params[1].value
    assert all(filters not in part.operands for op in per_call for part in op.walk())


@pytest.mark.parametrize(
    ("image", "filters", "groups"),
    [
        ((83, 6, 7), (83, 1, 5, 5), 83),
        ((20, 8, 5), (20, 1, 7, 7), 20),
        ((128, 29, 1), (24, 128, 5, 1), 1),
    ],
    ids=["depthwise 5 x 5", "depthwise 7 x 7", "thin"],
)
def test_large_filters_and_thin_images(image, filters, groups):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-9, 9, shape).astype(np.float32) for shape in ((2, *image), filters))
    options = {"padding": (filters[2] // 2, filters[3] // 2), "groups": groups}
    result = ag.compile(lambda x: ag.conv2d(x, w, **options), x)(x)
    np.testing.assert_array_equal(result, wide_conv2d(x, w, **options))
