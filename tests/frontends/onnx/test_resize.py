"""Resize against ONNX Runtime. ONNX's node tests cover each attribute once more."""

import numpy as np
import pytest
from frontends.onnx.graphs import assert_agree, integers, load, model, node, normal, onnx_runtime
from frontends.onnx.sized import assert_any_size, assert_on_npu, single

import augend as ag

IMAGE = {"x": ("n", 3, "h", "w")}
slow = pytest.mark.slow


def scaled(scales, x=None, shapes=IMAGE, kind="half_pixel", **attributes):
    inputs = {"x": normal(2, 3, 5, 10) if x is None else x}
    constants = {"s": np.array([1, 1, *scales], np.float32)}
    attributes["coordinate_transformation_mode"] = kind
    return single("Resize", inputs, constants, 19, "x - s", shapes, **attributes)


def like_another(**attributes):
    nodes = [node("Shape", "other", "s"), node("Resize", "x - - s", **attributes)]
    inputs = {"x": normal(2, 3, 5, 10), "other": normal(2, 3, 5, 10)}
    return model(nodes, inputs, shapes=IMAGE | {"other": ("n", 3, "a", "b")})


@pytest.mark.parametrize(
    "attributes", [{"kind": "asymmetric", "nearest_mode": "floor"}, {"mode": "linear"}], ids=str
)
def test_whole_factors_need_no_lookup(attributes):
    calls = ({"x": normal(*shape)} for shape in [(2, 3, 5, 10), (1, 3, 1, 1)])
    program = assert_any_size(scaled((2, 3), **attributes), *calls)
    assert "gather" not in program.ir("graph")
    assert program(normal(2, 3, 0, 4)).shape == (2, 3, 0, 12)


@slow
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_on_an_npu(mode):
    assert_on_npu(scaled((2, 2), shapes=(), mode=mode), {"x": normal(2, 3, 5, 10)})


@slow
@pytest.mark.parametrize(
    ("scales", "attributes"),
    [
        ((0.6, 0.7), {"kind": "asymmetric", "nearest_mode": "floor"}),
        ((1.5, 0.5), {"kind": "align_corners", "mode": "linear"}),
        ((1.3, 2), {"kind": "half_pixel_symmetric", "mode": "cubic", "exclude_outside": 1}),
        ((0.5, 0.25), {"mode": "linear", "antialias": 1}),
    ],
    ids=str,
)
def test_other_scales(scales, attributes):
    calls = ({"x": normal(*shape)} for shape in [(2, 3, 5, 10), (1, 3, 12, 8)])
    assert_any_size(scaled(scales, **attributes), *calls)


@slow
@pytest.mark.parametrize(
    "attributes",
    [
        {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
        {"mode": "linear"},
        {"mode": "cubic", "antialias": 1},
    ],
    ids=str,
)
def test_sizes_that_are_dimensions(attributes):
    """The fixed program of the first call has whole factors, and so takes the other path."""
    sizes = [(15, 20), (1, 1), (3, 23), (25, 6)]
    calls = ({"x": normal(2, 3, 5, 10), "other": normal(2, 3, *size)} for size in sizes)
    assert_any_size(like_another(**attributes), *calls)


@slow
def test_sizes_and_scales_from_data():
    x = normal(1, 2, 5, 6)
    for names, given in [("x - - s", np.array([7, 4])), ("x - s", np.array([1.5, 0.7], "f"))]:
        proto = single("Resize", {"x": x, "s": given}, names=names, axes=[2, 3], mode="linear")
        program = load(proto)
        for inputs in {"x": x, "s": given}, {"x": x, "s": given * 2}:
            assert_agree([program(inputs)], onnx_runtime(proto, inputs))
        with pytest.raises(ag.InputError):
            program(x, -given)


def test_integers_are_rounded_and_saturated():
    x = integers(np.uint8, 1, 2, 4, 4)
    real = onnx_runtime(scaled((1, 2), x.astype("f"), (), mode="cubic"), {"x": x.astype("f")})[0]
    assert real.max() > 256 or real.min() < -1
    assert_agree(
        [load(scaled((1, 2), x, (), mode="cubic"))(x)], [real.round().clip(0, 255).astype("B")]
    )


@pytest.mark.parametrize("scale", [0, -1, np.nan, np.inf, 1e9])
def test_bad_scales_are_refused(scale):
    with pytest.raises(ag.InputError, match="Resize"):
        load(scaled((1, scale), shapes=()))
