"""Convolution in bands on Ascend and Trainium: its values, its exports and its speed."""

import ml_dtypes
import numpy as np
import pytest
from export.nki.launching import assert_charged_as_executed, launch
from export.pto.test_text import assert_runs, export_program
from kernels.conv.plain_convolution import wide_conv2d
from kernels.conv.test_nonfinite import over_real_pixels, signed, spoiled
from support import assert_same, run

import augend as ag
from calibration.plans import convolution, share_of_roofline

slow, bf16 = pytest.mark.slow, ml_dtypes.bfloat16
CHIPS = ["ascend-a2", "trn2"]
LAYERS = {
    "tall": (bf16, (1, 32, 53, 30), (48, 32, 3, 3), {"padding": 1}),
    "deep bytes": (np.int8, (1, 300, 9, 14), (136, 300, 3, 3), {"padding": 1}),
    "many images": (bf16, (5, 16, 29, 14), (144, 16, 3, 3), {"padding": 1, "layout": "NHWC"}),
    "zero points": (np.int8, (2, 40, 11, 9), (20, 40, 5, 5), {"padding": 2, "zero_points": (7, 3)}),
    "stem": (np.float32, (1, 3, 31, 33), (16, 3, 7, 7), {"padding": 3, "stride": 2}),
    "shortcut": (bf16, (2, 24, 13, 12), (40, 24, 1, 1), {"stride": 2, "layout": "NHWC"}),
    "unpadded": (bf16, (1, 16, 40, 18), (16, 16, 3, 3), {"dilation": (2, 1)}),
    "wide": (bf16, (1, 4, 3, 600), (8, 2, 3, 3), {"padding": (0, 1, 2, 1), "groups": 2}),
    "one column": (np.float32, (2, 300, 48, 16), (7, 300, 3, 1), {"padding": (1, 0)}),
    "one channel": (bf16, (1, 1, 28, 28), (8, 1, 3, 3), {"padding": 1}),
}


def operands(dtype, image, filters, settings):
    """Floats are small integers, so that every order of summation gives the same."""
    rng, most = np.random.default_rng(0), 127 if dtype is np.int8 else 4
    order = (0, 2, 3, 1) if settings.get("layout") == "NHWC" else (0, 1, 2, 3)
    shapes = ([shape[axis] for axis in order] for shape in (image, filters))
    return [rng.integers(-most, most + 1, shape).astype(dtype) for shape in shapes]


def compiled(target, dtype, image, filters, settings):
    x, w = operands(dtype, image, filters, settings)
    return ag.compile(lambda x: ag.conv2d(x, w, **settings), x, target=target), x, w


@pytest.mark.parametrize("target", CHIPS)
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[slow] * (name != "tall")) for name in LAYERS]
)
def test_a_layer_is_exact_and_its_export_executes_what_was_charged(name, target, tmp_path):
    program, x, w = compiled(target, *LAYERS[name])
    result = run(program, x)
    assert_same(result, wide_conv2d(x, w, **LAYERS[name][3]))
    if target == "trn2":
        program.export(tmp_path)
        assert_same(launch(tmp_path, x)[0], result)
        assert_charged_as_executed(program)
        assert "spilled" not in program.ir("engine")
    else:
        export_program(tmp_path, program)
        assert_runs(tmp_path)


@pytest.mark.parametrize("target", CHIPS)
def test_channels_first_need_no_transpose(target):
    charged = compiled(target, *LAYERS["tall"])[0].report.to_dict()["charged"]
    assert not [name for name in charged["instructions"] if "trans" in name]


def test_a_filters_rows_share_the_pixels_that_ascend_stages():
    routes = compiled("ascend-a2", *LAYERS["tall"])[0].report.to_dict()["charged"]["routes"]
    staged, cut = (routes[name]["moves"] for name in ("GM -> L1", "L1 -> L0B"))
    assert 3 * staged == 4 * cut


@pytest.mark.parametrize("target", CHIPS)
@pytest.mark.parametrize(
    ("image", "settings"),
    [
        ((1, 8, 9, 7), {"padding": 1}),
        pytest.param((2, 4, 8, 11), {"padding": 2, "dilation": 2, "stride": 2}, marks=slow),
        pytest.param((1, 4, 3, 530), {"padding": 1}, marks=slow),
        pytest.param((1, 4, 1, 1), {"padding": 1}, marks=slow),
    ],
)
def test_passed_weights_skip_the_padding_in_one_convolution(target, image, settings):
    x, w = signed(image, np.float32), spoiled((8, image[1], 3, 3), np.float32)
    program = ag.compile(lambda x, w: ag.conv2d(x, w, **settings), x, w, target=target)
    with np.errstate(invalid="ignore"):
        assert_same(run(program, x, w), over_real_pixels(x, w, **settings))
    assert "i8" not in program.ir("tile")


@slow
@pytest.mark.parametrize("dtype", [ag.bf16, ag.i8], ids=str)
@pytest.mark.parametrize(
    ("target", "batch", "channels", "share"),
    [
        ("ascend-a2", 8, 256, 0.6),
        ("ascend-a2", 1, 64, 0.2),
        ("trn2", 8, 256, 0.5),
        ("trn2", 1, 64, 0.05),
    ],
)
def test_shares_of_the_roofline(target, batch, channels, share, dtype):
    program = convolution(batch, channels, 56).compile(target, dtype)
    assert share_of_roofline(program) >= share * (0.8 if dtype is ag.i8 else 1)


@slow
@pytest.mark.parametrize(
    ("target", "image", "filters", "padding", "most"),
    [
        ("ascend-a2", (1, 80, 1, 3000), (128, 80, 1, 3), (0, 1), 12_000),
        ("trn2", (1, 64, 2000, 1), (64, 64, 3, 1), (1, 0), 250_000),
    ],
)
def test_one_long_line_or_column_takes_no_bands(target, image, filters, padding, most):
    program, x, w = compiled(target, bf16, image, filters, {"padding": padding})
    assert_same(program.simulate(x).outputs[0], wide_conv2d(x, w, padding=padding))
    assert program.report.to_dict()["estimate"]["cycles"] < most


def test_the_filter_of_one_output_channel_is_not_fetched_element_by_element(tmp_path):
    program, x, w = compiled("trn2", bf16, (2, 128, 2, 33), (1, 128, 3, 3), {"padding": 1})
    assert program.report.to_dict()["estimate"]["cycles"] < 60_000
    program.export(tmp_path)
    assert_same(launch(tmp_path, x)[0], wide_conv2d(x, w, padding=1))
    assert_charged_as_executed(program)
