"""Random ONNX graphs with dynamic dimensions, against programs for fixed shapes, bit for bit.

For further seeds, give the first and their number:

    PYTHONPATH=.:tests python -m differential.test_dynamic_graphs 1000 300
"""

import re
import sys
import traceback
from collections import Counter

import numpy as np
import onnx.printer
import pytest
from differential.random_graphs import random_graph
from frontends.onnx.graphs import load, results

import augend as ag
from augend.ir.sizes import NeedsFixedSize
from tests.dynamic.comparing import assert_same_bits


def open_dimensions(proto, graph):
    """Names most axes after their sizes, which need not mean that the nodes tie them together."""
    sizes = sorted({n for x in graph.inputs.values() for n in x.shape})
    # An axis of 1 is often there to broadcast.
    opened = [n for n in sizes if graph.chance(0.15 if n == 1 else 0.85)]
    for port in proto.graph.input:
        for axis in port.type.tensor_type.shape.dim:
            if axis.dim_value in opened:
                axis.dim_param = f"n{axis.dim_value}"
    return opened


def calls(graph, opened):
    """The graph's own inputs, and then others with a size of 0, of 1, and any."""
    yield graph.inputs
    for special in (0, 1, None) if opened else ():
        sizes = {n: graph.choose(n, graph.size(), n + 8) for n in opened if special is None}
        sizes |= {} if special is None else {graph.choose(*opened): special}
        yield {
            name: np.resize(
                x if x.size else np.ones(1, x.dtype), [sizes.get(n, n) for n in x.shape]
            )
            for name, x in graph.inputs.items()
        }


def outcome(proto, program, inputs):
    try:
        fixed = load(proto, shapes={name: x.shape for name, x in inputs.items()})
    except ag.AugendError:
        return "invalid"
    try:
        expected = results(fixed, inputs)
    except (ag.InputError, ag.AccumulatorOverflowError):
        with pytest.raises((ag.InputError, ag.AccumulatorOverflowError)):
            program(inputs)
        return "both raise"
    try:
        actual = results(program, inputs)
    except ag.InputError as error:
        # A 1 that broadcasts, or shapes that agree only because a tensor is empty.
        if not re.search(
            "dimension '|must have shape|is 1, but the model|needs it to be 1;", str(error)
        ):
            raise
        return "shapes refused"
    assert_same_bits(actual, expected, [x.shape for x in inputs.values()])
    return "same"


def compare(seed):
    graph = random_graph(seed, is_dynamic=True)
    proto, _ = graph.finish()
    opened = open_dimensions(proto, graph)
    try:
        program = load(proto)
        return [outcome(proto, program, inputs) for inputs in calls(graph, opened)]
    except NeedsFixedSize:
        return ["needs fixed sizes"]
    except Exception as error:
        error.add_note(f"seed {seed}\n{onnx.printer.to_text(proto)}")
        raise


@pytest.mark.parametrize("seed", range(3))
def test_a_few_graphs(seed):
    assert "same" in compare(seed)


@pytest.mark.slow
def test_more_graphs():
    seen = Counter(each for seed in range(3, 43) for each in compare(seed))
    assert seen["same"] >= 0.75 * seen.total()


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    seen, failed = Counter(), []
    for seed in range(first, first + count):
        try:
            seen.update(compare(seed))
        except Exception:
            traceback.print_exc(-3)
            failed.append(seed)
    print(f"saw {dict(seen)}; failed {failed}")
    sys.exit(bool(failed))
