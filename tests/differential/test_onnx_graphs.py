"""Random ONNX graphs on the CPU and on the NPUs' simulators, against two other implementations.

For further seeds, give the first and their number:

    PYTHONPATH=tests python -m differential.test_onnx_graphs 1000 2000
"""

import sys
import traceback
from collections import Counter
from contextlib import suppress

import numpy as np
import onnx.printer
import pytest
from differential.random_graphs import random_graph
from frontends.onnx.graphs import load, onnx_runtime, results
from support import NPUS

import augend as ag


def agree(actual, expected, outputs):
    for ours, theirs, output in zip(actual, expected, outputs, strict=True):
        np.testing.assert_allclose(
            ours, theirs, rtol=0, atol=2 * output.error, err_msg=output.name, strict=True
        )


def references(proto, graph, outputs):
    """`onnx.reference` in f64 or i64, and ONNX Runtime where it has kernels for the types."""
    from onnxruntime.capi import onnxruntime_pybind11_state as errors

    yield [output.array for output in outputs]
    refusals = errors.NotImplemented, errors.Fail, errors.InvalidArgument, errors.RuntimeException
    if graph.suits_onnx_runtime:
        with suppress(*refusals):
            yield onnx_runtime(proto, graph.inputs)


def on_an_npu(proto, seed):
    """For the first that takes the graph. A refusal has to be of a type, or of an unproved sum."""
    for turn in range(len(NPUS)):
        try:
            return load(proto, target=NPUS[(seed + turn) % len(NPUS)])
        except ag.UnsupportedError:
            continue
        except ag.AccumulatorOverflowError as refusal:
            if "cannot be proved" not in str(refusal):
                raise
            break
    return None


def compare(seed):
    """Returns the names of the targets that ran, of ONNX Runtime if it did, and "regions" for a
    graph that has those, which no NPU takes."""
    graph = random_graph(seed)
    proto, outputs = graph.finish()
    try:
        expected = list(references(proto, graph, outputs))
        programs = [load(proto), *filter(None, [on_an_npu(proto, seed)])]
        for program in programs:
            actual = results(program, graph.inputs)
            for each in expected:
                agree(actual, each, outputs)
    except Exception as error:
        error.add_note(f"seed {seed}\n{onnx.printer.to_text(proto)}")
        raise
    names = [program.target.name for program in programs] + ["ONNX Runtime"] * (len(expected) - 1)
    return names + ["regions"] * bool(programs[0].report.to_dict().get("regions"))


@pytest.mark.parametrize("seed", range(8))
def test_a_few_graphs(seed):
    assert compare(seed)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(8, 108, 50))
def test_more_graphs(first):
    ran = Counter(name for seed in range(first, first + 50) for name in compare(seed))
    assert all(ran[name] for name in NPUS)
    assert sum(ran[name] for name in NPUS) >= (50 - ran["regions"]) // 2, "too many were refused"


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    ran, failed = Counter(), []
    for seed in range(first, first + count):
        try:
            ran.update(compare(seed))
        except Exception:
            traceback.print_exc(-3)
            failed.append(seed)
    print(f"ran {dict(ran)}; failed {failed}")
    sys.exit(bool(failed))
