"""A size from data that turns out to be 0 or 1, or not to suit the rest of the model."""

import numpy as np
import pytest
from frontends.onnx.flows import assert_agrees, floats, parsed

import augend as ag

slow = pytest.mark.slow
CALLS = [(floats(3, 4), np.arange(3) >= 3 - count) for count in range(4)]
"""By the number of rows that each keeps."""


def after_choosing(body, rows=3):
    return parsed(f"""g (float[{rows}, 4] x, bool[{rows}] c) => (float[] y) {{
        kept = Compress<axis = 0>(x, c)
        {body}
    }}""")


@pytest.mark.parametrize(
    ("body", "rows"),
    [
        ("y = Sub(kept, x)", 3),
        pytest.param("y = Max(x, kept, x)", "n", marks=slow),
        pytest.param("shape = Shape(x) y = Expand(kept, shape)", 3, marks=slow),
    ],
)
def test_one_row_broadcasts(body, rows):
    program = assert_agrees(after_choosing(body, rows), CALLS[1], CALLS[3])
    for call in CALLS[0], CALLS[2]:
        with pytest.raises(ag.InputError, match=r"is [02], but the model needs it to be 3"):
            program(*call)


def test_a_size_that_must_be_another_is_checked_before_it_is_used():
    program = assert_agrees(after_choosing("y = Concat<axis = 1>(kept, x)"), CALLS[3])
    with pytest.raises(ag.InputError, match="chosen is 2, but the model needs it to be 3"):
        program(*CALLS[2])


@slow
def test_squeeze_keeps_an_empty_axis():
    program = assert_agrees(after_choosing("y = Squeeze(kept)"), CALLS[0], *CALLS[2:])
    with pytest.raises(ag.InputError, match="with the axes to squeeze"):
        program(*CALLS[1])


@slow
def test_the_first_row_broadcasts_even_if_there_is_none():
    body = """start = Constant<value_ints = [0]>() end = Constant<value_ints = [1]>()
        first = Slice(kept, start, end) y = Sub(kept, first)"""
    assert_agrees(after_choosing(body), *CALLS)
