"""Sorts, scatters, running sums and recurrent layers between guard pages, and as C objects."""

from types import SimpleNamespace

import numpy as np
import pytest
from dynamic.comparing import as_tuple, assert_same_bits
from export.cpu.linking import launch
from frontends.onnx.flows import assert_agrees, floats, parsed
from frontends.onnx.test_recurrent import layer
from frontends.onnx.test_selection import detections
from robust.guards import run_guarded
from support import PATHS

import augend as ag

pytestmark = pytest.mark.slow


def sums_and_sorts():
    text = """g (float[a, b] x, int64[a, b] at) => (float[] y, int64[] i, float[] z)
        <int64[1] k = {3}, int64 axis = {1}> {
        sums = CumSum(x, axis)
        y, i = TopK(sums, k)
        z = ScatterElements<axis = 1, reduction = "add">(x, at, x)
    }"""
    shapes = (0, 3), (1, 3), (9, 33), (3, 70)
    return parsed(text), [(floats(*s), np.random.default_rng(0).integers(-3, 3, s)) for s in shapes]


def recurrent():
    sizes = (1, 1), (5, 3)
    layers = [layer("LSTM", *each, is_open=True, direction="bidirectional") for each in sizes]
    return layers[0][0].SerializeToString(), [tuple(inputs.values()) for _, inputs in layers]


def boxes():
    text = """g (float[a, n, 4] boxes, float[a, b, n] scores, int64[1] most, float[1] overlap,
        float[1] floor) => (int64[] y, float[] z) {
        y = NonMaxSuppression(boxes, scores, most, overlap, floor)
        z = Unique(scores)
    }"""
    sizes = (1, 1, 1), (2, 3, 33), (1, 2, 70)
    return parsed(text), [tuple(detections(*each).values()) for each in sizes]


@pytest.mark.parametrize("target", PATHS)
@pytest.mark.parametrize("case", [sums_and_sorts, recurrent, boxes])
def test_routines_stay_within_their_arrays(case, target):
    data, calls = case()
    program = assert_agrees(data, *calls, program=ag.load(data, target=target, threads=2))
    for number, call in enumerate(calls):
        for region, arrays in program._compiled.visits(call):
            guarded = run_guarded(SimpleNamespace(_compiled=region), arrays, at_end=number != 1)
            assert_same_bits(guarded, as_tuple(region.executable(*arrays)))


@pytest.mark.parametrize("case", [sums_and_sorts, recurrent])
def test_routines_run_as_c_objects(case, tmp_path):
    data, (*_, call) = case()
    shapes = {x.name: given.shape for x, given in zip(ag.load(data).inputs, call, strict=True)}
    ag.load(data, shapes=shapes).export(tmp_path)
    assert launch(tmp_path) == "PASS\n"
