"""Winograd's convolution, and the bound that the report states for it."""

import numpy as np
import pytest
from convolution.plain_convolution import wide_conv2d
from support import PATHS, assert_same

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
