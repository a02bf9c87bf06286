"""Shapes, limits and widths that come from data."""

import itertools

import numpy as np
import pytest
from frontends.onnx.flows import assert_agrees, floats, parsed

import augend as ag

FAR = (1 << 63) - 1


def single(inputs, nodes, outputs="float[] y"):
    return parsed(f"m ({inputs}) => ({outputs}) {{ {nodes} }}".replace("[]", "[?]"))


def test_reshape_with_special_values():
    data = single("float[a, b] x, int64[3] s", "y = Reshape(x, s)")
    shapes = [2, 3, 4], [0, -1, 2], [-1, 0, 1], [24, 1, -1]
    program = assert_agrees(data, *((floats(4, 6), s) for s in shapes), (floats(0, 6), [0, 2, 3]))
    for shape in [5, 5, 1], [-1, -1, 2], [-2, 3, 4], [FAR, 1, 1], [1 << 30] * 3:
        with pytest.raises(ag.AugendError, match="Reshape 'y'"):
            program(floats(4, 6), shape)


def test_slice_with_any_limits_and_step():
    data = single(
        "float[2, n] x, int64[1] a, int64[1] b, int64[1] step",
        "axis = Constant<value_ints = [1]>() y = Slice(x, a, b, axis, step)",
    )
    limits = -9, -2, 0, 1, 5, 9
    calls = itertools.product((0, 1, 5), limits, (-FAR, *limits), (1, 2, -1, -3))
    program = assert_agrees(data, *((floats(2, n), [a], [b], [step]) for n, a, b, step in calls))
    np.testing.assert_array_equal(program(floats(2, 5), [1], [FAR], [FAR]), floats(2, 5)[:, 1:2])
    with pytest.raises(ag.InputError, match="step"):
        program(floats(2, 5), [0], [1], [0])


@pytest.mark.parametrize(("kind", "dtype"), [("int64", np.int64), ("float", np.float32)])
def test_range(kind, dtype):
    data = single(f"{kind} a, {kind} b, {kind} c", "y = Range(a, b, c)", f"{kind}[] y")
    calls = (0, 7, 2), (7, 0, -3), (3, 3, 1), (5, 1, 1), (-2, 4.5, 1.5)
    program = assert_agrees(data, *(map(dtype, call) for call in calls))
    for call in (0, 1, 0), (0, 1 << 40, 1):
        with pytest.raises(ag.InputError, match="Range 'y'"):
            program(*map(dtype, call))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad(mode):
    data = single("float[n, 4] x, int64[4] p", f'y = Pad<mode = "{mode}">(x, p)')
    widths = [0, 0, 0, 0], [1, 2, 2, 0], [0, -1, 1, 2]
    program = assert_agrees(data, *((floats(3, 4), p) for p in widths))
    with pytest.raises(ag.InputError, match="Pad 'y'"):
        program(floats(3, 4), [-3, 0, -3, 0])


@pytest.mark.slow
def test_expand_tile_and_split():
    data = single(
        "float[n, 1] x, int64[3] s, int64[2] r, int64[2] parts",
        "y = Expand(x, s) z = Tile(x, r) a, b = Split(x, parts)",
        "float[] y, float[] z, float[] a, float[] b",
    )
    x = floats(3, 1)
    program = assert_agrees(data, (x, [2, 3, 4], [2, 3], [1, 2]), (x, [1, 1, 0], [0, 1], [3, 0]))
    with pytest.raises(ag.InputError, match=r"Expand 'y'.* is 2, but the model needs it to be 3"):
        program(x, [2, 2, 4], [1, 1], [1, 2])
    with pytest.raises(ag.InputError, match=r"Split 'a'.* is 4, but .* from 0 to 3"):
        program(x, [2, 3, 4], [1, 1], [4, -1])


def test_a_size_is_refused_before_memory_is_taken():
    program = ag.load(single("int64[2] s", "y = ConstantOfShape(s)"))
    assert program([2, 0]).shape == (2, 0)
    with pytest.raises(ag.CapacityError, match="sizes that it has computed"):
        program([1 << 30, 1 << 30])
    with pytest.raises(ag.InputError, match="axis 1 is -1"):
        program([2, -1])
    assert program.stats.compiles == 0


def test_a_size_that_must_match_an_input_is_checked_and_does_not_limit_it():
    data = single(
        "float[n] x, int64[1] s", "z = ConstantOfShape<value = float[1] {2}>(s) y = Add(x, z)"
    )
    program = assert_agrees(data, (floats(3), [3]), (floats(0), [0]))
    assert program.outputs[0].shape == program.inputs[0].shape == (ag.Dim("n"),)
    with pytest.raises(ag.InputError, match="is 4, but the model needs it to be 3"):
        program(floats(3), [4])
