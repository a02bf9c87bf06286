"""Operators that read or write by place, with dynamic sizes and against ONNX Runtime."""

import numpy as np
import pytest
from frontends.onnx.graphs import load, normal
from frontends.onnx.sized import assert_any_size, single

import augend as ag

pytestmark = pytest.mark.slow
IMAGE = {"x": ("n", 4, "h", "w")}


@pytest.mark.parametrize(
    ("mode", "padding", "aligned"),
    [
        ("linear", "zeros", 0),
        ("nearest", "reflection", 1),
        ("linear", "reflection", 0),
        ("cubic", "border", 1),
    ],
)
def test_grid_sample(mode, padding, aligned):
    calls = [{"x": normal(2, 4, *size), "g": normal(2, 3, 5, 2) * 2} for size in [(5, 6), (2, 9)]]
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
    proto = single("GridSample", calls[0], shapes=IMAGE | {"g": ("n", "a", "b", 2)}, **attributes)
    program = assert_any_size(proto, *calls)
    wild = np.resize(np.array([np.nan, np.inf, -1e30], "f"), (2, 3, 5, 2))
    assert program(normal(2, 4, 1, 1), wild).shape == (2, 4, 3, 5)


def test_affine_grid():
    calls = [{"x": normal(n, 2, 3), "size": np.array([n, 1, 4, n + 2])} for n in (2, 1)]
    assert_any_size(single("AffineGrid", calls[0], shapes={"x": ("n", 2, 3)}), *calls)


def boxes(count):
    corners = np.random.default_rng(count).uniform(-2, 12, (count, 2, 2))
    return np.sort(corners, 1).reshape(count, 4).astype("f")


@pytest.mark.parametrize(("mode", "ratio"), [("avg", 0), ("max", 2)])
def test_roi_align(mode, ratio):
    calls = [{"x": normal(2, 4, 9, 8), "r": boxes(n), "i": np.arange(n) % 2} for n in (6, 1, 0)]
    attributes = {"mode": mode, "sampling_ratio": ratio, "output_height": 2, "output_width": 3}
    shapes = IMAGE | {"r": ("k", 4), "i": ("k",)}
    program = assert_any_size(
        single("RoiAlign", calls[0], opset=21, shapes=shapes, **attributes), *calls
    )
    with pytest.raises(ag.InputError, match="index of a region's image"):
        program(calls[0] | {"i": np.arange(6)})


def test_max_roi_pool():
    calls = [{"x": normal(2, 4, 9, 8), "r": np.insert(boxes(n), 0, 1, 1)} for n in (6, 1)]
    shapes = IMAGE | {"r": ("k", 5)}
    proto = single("MaxRoiPool", calls[0], opset=21, shapes=shapes, pooled_shape=[2, 3])
    assert_any_size(proto, *calls)


def test_deform_conv():
    def call(h, w):
        return {"x": normal(2, 4, h, w), "o": normal(2, 24, h, w - 1), "m": normal(2, 12, h, w - 1)}

    constants = {"w": normal(6, 2, 3, 2), "b": normal(6)}
    shapes = IMAGE | {"o": ("n", 24, "a", "b"), "m": ("n", 12, "a", "b")}
    attributes = {"group": 2, "offset_group": 2, "pads": [1, 0, 1, 0]}
    proto = single("DeformConv", call(4, 5), constants, 22, "x w o b m", shapes, **attributes)
    assert_any_size(proto, call(4, 5), call(1, 2))


def test_col2im():
    constants = {"image": np.array([7, 8]), "block": np.array([3, 2])}
    attributes = {"strides": [2, 1], "dilations": [1, 3], "pads": [1, 0, 1, 1]}
    calls = [{"x": normal(n, 12, 24)} for n in (2, 1)]
    proto = single("Col2Im", calls[0], constants, shapes={"x": ("n", 12, 24)}, **attributes)
    assert_any_size(proto, *calls)


def test_lrn():
    calls = [{"x": normal(2, 4, *size) * 9} for size in [(3, 5), (1, 1)]]
    assert_any_size(single("LRN", calls[0], shapes=IMAGE, size=3, alpha=0.1), *calls)


def test_one_hot_and_eye_like():
    calls = [{"x": np.arange(-6, 6).reshape(shape)} for shape in [(3, 4), (12, 1)]]
    constants, shapes = {"depth": np.int64(5), "values": np.array([2, 7], "f")}, {"x": ("a", "b")}
    assert_any_size(single("OneHot", calls[0], constants, shapes=shapes, axis=1), *calls)
    assert_any_size(single("EyeLike", calls[0], shapes=shapes, k=-1), *calls)


def test_reverse_sequence():
    inputs = {"x": normal(4, 3, 2), "n": np.array([4, 1, 3])}
    proto = single("ReverseSequence", inputs, shapes={"x": ("t", "b", 2), "n": ("b",)})
    assert_any_size(proto, inputs)
    with pytest.raises(ag.InputError, match="a sequence's length"):
        load(proto)(inputs["x"], inputs["n"] + 1)
