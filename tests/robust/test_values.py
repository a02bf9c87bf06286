"""Counts, sizes and indices at their extremes, given in a call between guard pages."""

from contextlib import suppress

import numpy as np
import onnx.parser
import pytest
from robust import control_flow

import augend as ag

pytestmark = pytest.mark.slow
EXTREMES = (-(2**63), -(2**31) - 1, -5, -1, 0, 4, 5, 2**31, 2**32 + 1, 2**61, 2**63 - 1)
BODY = "body = b (int64 i, bool go, float[] a) => (bool on, float[] b"
USES = [
    "y = Expand(column, n)",
    "s = Concat <axis = 0> (n, n) y = ConstantOfShape(s)",
    "s = Concat <axis = 0> (n, last) y = Reshape(x, s)",
    "s = Concat <axis = 0> (one, n) y = Tile(x, s)",
    "s = Concat <axis = 0> (n, one, one, n) y = Pad(x, s)",
    "y = Slice(x, n, last, one)",
    "k = Squeeze(n) r = Range(zero, k, unit) y = Gather(x, r)",
    "y, places = TopK(x, n)",
    "s = Concat <axis = 0> (n, n) y = Resize(x, , , s)",
    "s = Concat <axis = 0> (n, one) y = GatherND(x, s)",
    "row = Gather(x, zero) y = ScatterND(x, n, row)",
    's = Expand(n, square) y = ScatterElements <reduction = "add"> (x, s, x)',
    "row = Gather(x, zero) v = Slice(row, one, three) y = OneHot(n, unit, v)",
    "s = Tile(n, four) y = ReverseSequence(x, s)",
    "q = SplitToSequence(x) k = Squeeze(n) y = SequenceAt(q, k)",
    "f = Cast <to = 1> (n) s = Concat <axis = 0> (one, one, square) image = Reshape(x, s)"
    " t = Concat <axis = 0> (one, one, one, two) at = Expand(f, t) y = GridSample(image, at)",
    f"k = Squeeze(n) y = Loop(k, , x) <{BODY}) {{ on = Identity(go) b = Neg(a) }}>",
    f"k = Squeeze(n) y = Loop(k, , x) <{BODY}) "
    "{ on = Identity(go) b = Concat <axis = 0> (a, a) }>",
    f"k = Squeeze(n) z, y = Loop(k, , x) <{BODY}, float[] c) "
    "{ on = Identity(go) b = Neg(a) c = Gather(a, i) }>",
]


@pytest.mark.parametrize("nodes", USES)
def test_a_call_ends_or_yields(nodes):
    proto = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        main (float[4, 4] x, int64[1] n) => (float[] y)
        <int64 zero = {{0}}, int64 unit = {{1}}, int64[1] last = {{-1}}, int64[1] one = {{1}},
         int64[1] two = {{2}}, int64[1] three = {{3}}, int64[1] four = {{4}},
         int64[2] square = {{4, 4}}, float[2, 1] column = {{1, 2}}> {{ {nodes} }}""")
    x = np.ones((4, 4), np.float32)
    with control_flow.guarded_program(proto.SerializeToString(), at_end=True) as (_, call):
        assert call([x, np.int64([2])]).size
        for n in EXTREMES:
            with suppress(ag.InputError, ag.CapacityError, ag.AccumulatorOverflowError):
                call([x, np.int64([n])])
