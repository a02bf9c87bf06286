"""Winograd's convolution, and the bound that the report states for it."""

import numpy as np
import pytest
from kernels.conv.plain_convolution import wide_conv2d
from support import PATHS, assert_same, edgy, run, run_everywhere

import augend as ag

ALLOWED = ag.Precision(winograd=True)


def compiled(x, w, precision=ALLOWED, options=None, **settings):
    program = ag.compile(
        lambda x: ag.conv2d(x, w, **settings), x, precision=precision, **(options or {})
    )
    return program, program.report.to_dict()["accumulators"][0]


@pytest.mark.parametrize(
    ("shape", "outputs", "padding", "dtype"),
    [((2, 8, 5, 6), 9, 1, ag.f32), ((1, 16, 31, 18), 70, 0, ag.bf16),
     ((1, 9, 3, 3), 8, (0, 0, 2, 1), ag.f64), ((1, 64, 40, 40), 64, 1, ag.f32)],
)  # fmt: skip
def test_small_integers_stay_exact(shape, outputs, padding, dtype):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-4, 5, s).astype(dtype.numpy) for s in (shape, (outputs, shape[1], 3, 3)))

    def layer(x, w):
        return ag.maximum(ag.conv2d(x, w, np.arange(outputs, dtype=np.float32), padding=padding), 0)

    program = ag.compile(layer, x, w, precision=ALLOWED)
    assert program.report.to_dict()["accumulators"][0]["bound_kind"] == "winograd"
    expected = wide_conv2d(x, w, np.arange(outputs), padding=padding)
    assert_same(program(x, w), np.maximum(expected, 0))


def test_the_larger_error_is_stated_and_holds():
    rng = np.random.default_rng(1)
    x = (rng.uniform(0.5, 1, (1, 8, 8, 8)) * 1e4 ** rng.integers(0, 2, (8, 8))).astype(np.float32)
    w = (rng.uniform(0.5, 1, (8, 8, 3, 3)) * 1e4 ** (rng.random((3, 3)) < 0.2)).astype(np.float32)
    (program, entry), (_, direct) = compiled(x, w), compiled(x, w, ag.Precision())
    exact = wide_conv2d(x, w)
    error = abs(program(x) - exact)
    assert "bound_kind" not in direct
    assert (error > direct["error_bound"] * exact).any()
    tiles = np.lib.stride_tricks.sliding_window_view(x[0], (4, 4), (1, 2))[:, ::2, ::2].max((3, 4))
    magnitudes = np.einsum("ocij,chw->ohw", w.astype(float), tiles).repeat(2, 1).repeat(2, 2)
    assert (error <= entry["error_bound"] * magnitudes).all()
    assert "winograd" in str(program.report).lower()


def test_bits_depend_on_neither_path_nor_threads_nor_batch():
    rng = np.random.default_rng(2)
    x, w = (rng.standard_normal(shape, np.float32) for shape in ((2, 16, 21, 20), (72, 16, 3, 3)))
    whole = compiled(x, w, options={"threads": 2})[0](x)
    for path in (PATHS[0], PATHS[-1]):
        alone = compiled(x[1:], w, options={"threads": 1, "target": path})[0](x[1:])
        assert alone.tobytes() == whole[1:].tobytes()


@pytest.mark.parametrize(
    ("settings", "options"), [({"stride": 2}, {}), ({"dilation": 2}, {}), ({}, {"target": "trn2"})]
)
def test_other_convolutions_stay_direct(settings, options):
    x, w = np.ones((1, 8, 5, 5), np.float32), np.ones((8, 8, 3, 3), np.float32)
    assert "bound_kind" not in compiled(x, w, options=options, **settings)[1]


def takes_the_transform(program):
    return "wrap=True" in program.ir("tile") and "fn='shr'" in program.ir("tile")


@pytest.mark.parametrize("seed", range(4))
def test_bytes_are_exact_where_they_are_widened(seed):
    rng = np.random.default_rng(seed)
    types = [np.int8, np.uint8][seed % 2], [np.int8, np.uint8][seed // 2]
    x = edgy(rng, (1 + seed % 2, 17 + seed, 7 + seed, 9), types[0])
    w = edgy(rng, (16 + 7 * seed, x.shape[1], 3, 3), types[1])
    zx, zw = edgy(rng, (), x.dtype), edgy(rng, [(), len(w)][seed % 2], w.dtype)
    bias = rng.integers(-(2**29), 2**29, len(w), np.int32)

    def layer(x, zx):
        return ag.conv2d(x, w, bias, padding=(1, 0, 2, 1), zero_points=(zx, zw))

    examples = x, zx if seed < 2 else ag.const(zx)
    program, direct = (ag.compile(layer, *examples, target=t) for t in ("cpu:generic", "cpu:i8mm"))
    assert [takes_the_transform(program), takes_the_transform(direct)] == [True, False]
    result = (run if seed else run_everywhere)(program, *examples[: len(program.inputs)])
    assert_same(result, wide_conv2d(x, w, bias, padding=(1, 0, 2, 1), zero_points=(zx, zw)))
    own, other = (each.report.to_dict() for each in (program, direct))
    assert (own["accumulators"], own["checks"]) == (other["accumulators"], [])


@pytest.mark.parametrize("out_dtype", [None, ag.f32])
def test_a_wide_bias_only_has_to_fit_with_the_sum(out_dtype):
    x, w = edgy(np.random.default_rng(0), (1, 16, 8, 8), np.int8), np.ones((16, 16, 3, 3), np.int8)
    bias, settings = np.arange(-8, 8) << 27, {"out_dtype": out_dtype}
    program, _ = compiled(x, w, ag.Precision(), {"target": "cpu:generic"}, bias=bias, **settings)
    assert takes_the_transform(program)
    assert (program(x) == wide_conv2d(x, w, bias).astype(program(x).dtype)).all()


def as_text(x, w):
    program, _ = compiled(x, w, ag.Precision(), {"target": "cpu:generic"}, zero_points=(77, 0))
    return program.ir("graph"), program.constants


@pytest.mark.parametrize("mark", ["winograd=True", "limits=(0, 1)", "padded=((1, 1), (1, 1))"])
def test_a_text_cannot_claim_what_the_compiler_works_out(mark):
    x = np.ones((1, 16, 8, 8), np.int8)
    text, constants = as_text(x, np.ones((16, 16, 3, 3), np.int8))
    with pytest.raises(ag.UnsupportedError, match=f"{mark[:6]}.* is for the compiler to add"):
        ag.compile(ag.parse(text.replace("groups=1", f"groups=1, {mark}"), constants), x)


def test_a_zero_point_that_is_no_byte_stays_exact():
    x, w = np.ones((1, 16, 8, 8), np.int8), np.ones((16, 16, 3, 3), np.int8)
    text, constants = as_text(x, w)
    text = text.replace("value=77, dtype=i8", "value=20000, dtype=i32")
    program = ag.compile(ag.parse(text, constants), x, target="cpu:generic")
    assert (program(x) == -19999 * 144).all()


@pytest.mark.parametrize(("channels", "fits"), [(917, True), (918, False)])
def test_four_times_the_sum_must_fit(channels, fits):
    x, w = np.full((1, channels, 8, 8), 255, np.uint8), np.full((16, channels, 3, 3), -128, np.int8)
    program, _ = compiled(x, w, ag.Precision(), {"target": "cpu:generic"}, zero_points=(0, 127))
    assert takes_the_transform(program) == fits
    assert (program(x) == -255 * 255 * 9 * channels).all()


def tile_side(program):
    """The transformed image has two more terms than that along each axis."""
    return max(side for side in (2, 4) if f"shape=({side + 2}, {side + 2}, " in program.ir("tile"))


def hostile_image(channels):
    """Its tiles reach the limits of each transformed pixel."""
    signs = np.array([[1, 0, 0, 0, 1, 0], [0, 0, 0, 1, 1, 0], [0, 1, 0, 0, 1, 0], [1] * 6])
    line = np.pad(signs, ((0, 0), (0, 2))).ravel()
    return np.tile(np.uint8(255 * (line[:30, None] == line[:27])), (1, channels, 1, 1))


@pytest.mark.parametrize(
    ("weight", "channels", "side"),
    [(227, 64, 4), pytest.param(228, 32, 2, marks=pytest.mark.slow),
     pytest.param(227, 65, 2, marks=pytest.mark.slow)],
)  # fmt: skip
def test_large_tiles_are_exact_as_far_as_they_are_used(weight, channels, side):
    """They need weights that leave the transformed ones in i16, and sums of 26 bits."""
    rng, x = np.random.default_rng(0), hostile_image(channels)
    w = rng.integers(0, 2 * 100, (64, channels, 3, 3)).astype(np.uint8)
    w[0], w[1], w[2, :, 1], zero = weight, 0, weight, np.uint8(rng.integers(0, 100, 64))
    zero[:3] = 0, weight, 0
    settings = {"zero_points": (0, zero), "padding": (0, 1, 0, 2)}
    program, _ = compiled(x, w, ag.Precision(), {"target": "cpu:generic"}, **settings)
    assert tile_side(program) == side
    for image in (x, 255 - x, np.full_like(x, 255), edgy(rng, x.shape, np.uint8)):
        assert_same(program(image), wide_conv2d(image, w, **settings))


@pytest.mark.slow
@pytest.mark.parametrize("path", ["cpu:avx512", "cpu:avxvnni"])
def test_dot_products_give_way_only_in_large_layers(path):
    w = np.ones((128, 128, 3, 3), np.int8)
    for side, is_large in ((14, False), (112, True)):
        x = np.ones((1, 128, side, side), np.uint8)
        program, _ = compiled(x, w, ag.Precision(), {"target": path})
        assert takes_the_transform(program) == is_large
        assert path not in PATHS or (program(x) == 128 * 9).all()
