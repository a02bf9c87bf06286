"""Tries changed models, IR and kernels. Each must be refused by an error of ours, or run soundly.

`python -m robust.fuzzing KIND FIRST_SEED COUNT`, with `tests` on the path, makes a longer run.
"""

import ast
import random
import runpy
import sys
import tempfile
import warnings
from math import prod
from pathlib import Path

import numpy as np
from lang.test_random_kernels import SIDE
from robust import control_flow, mutations
from robust.guards import run_guarded

import augend as ag
from augend.cli.inputs import Example
from augend.frontends import import_model
from augend.frontends.regions import Regions
from augend.interp import interpret
from augend.ir.sizes import is_dynamic
from augend.ir.verifier import verify

_MOST_ELEMENTS = 1 << 16
"""A larger program is only read: it is sound, but slow to run."""


def _is_small(function):
    shapes = [value.shape for op in function.body.walk() for value in (*op.operands, *op.results)]
    shapes += [param.value.shape for param in function.params]
    # A size from data is limited by the memory that the call may take.
    shapes = [[n for n in shape if not is_dynamic(n)] for shape in shapes]
    ends = [end for op in function.body.walk() for span in op.spans for end in span[1:]]
    sizes = [*(prod(filter(None, shape)) for shape in shapes), *(abs(e.constant) for e in ends)]
    return max(sizes, default=0) <= _MOST_ELEMENTS


def _run(program, function, at_end, is_defined=True):
    """The interpreter says what integers it must give."""
    inputs = Example.of(program, {}).random_inputs()
    if program.target.is_simulated:
        program.simulate(*inputs)
        return
    outputs = run_guarded(program, inputs, at_end)
    if is_defined:
        for actual, expected in zip(outputs, interpret(function, *inputs), strict=True):
            if expected.dtype.kind in "iub" and all(x.dtype.kind in "iub" for x in inputs):
                np.testing.assert_array_equal(actual, expected)


def _try_model(data, seed):
    function = import_model(data, "model")
    graphs = function.graphs if isinstance(function, Regions) else [function]
    for graph in graphs:
        verify(graph)
    if not all(map(_is_small, graphs)):
        return
    if isinstance(function, Regions):
        with control_flow.guarded_program(data, seed % 2) as (program, call):
            call(Example.of(program, {}).random_inputs())
    else:
        _run(ag.load(data), function, seed % 2)


def _try_ir(case, seed):
    text, target = case
    function = ag.parse(text)
    if _is_small(function):
        given = (p.value for p in function.params if p.role in ("in", "out", "const"))
        examples = [np.zeros(value.shape, value.dtype.numpy) for value in given]
        # Below the graph level, text may read a buffer that it has not written.
        program = ag.compile(function, *examples, target=target)
        _run(program, function, seed % 2, is_defined=function.level == "graph")


def _try_kernel(source, seed):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntaxWarning)
        try:
            ast.parse(source)
            Path(folder, "kernel.py").write_text(source)
            kernel = runpy.run_path(Path(folder, "kernel.py"))["kernel"]
        except (SyntaxError, NameError):
            raise ag.KernelError("Python itself refuses it") from None
        x, w, c, y, z = (np.ones((SIDE, SIDE), t) for t in ("i1", "u1", "i1", "i4", "i4"))
        program = ag.compile(kernel, x, w, ag.const(c), y, z)
        if _is_small(program._compiled.function):
            _run(program, program._compiled.function, seed % 2)


KINDS = {
    "tosa": _try_model,
    "onnx": _try_model,
    "stablehlo": _try_model,
    "control_flow": control_flow.run,
    "ir": _try_ir,
    "kernel": _try_kernel,
}


def case(kind, seed):
    make = control_flow.case if kind == "control_flow" else getattr(mutations, kind)
    return make(random.Random(seed))


def is_accepted(kind, seed):
    made = case(kind, seed)
    try:
        KINDS[kind](made, seed)
    except ag.AugendError:
        return False
    except Exception as error:
        error.add_note(f"This is {kind} case {seed}.")
        raise
    return True


if __name__ == "__main__":
    kind, first, count = sys.argv[1], *map(int, sys.argv[2:])
    accepted = sum(is_accepted(kind, seed) for seed in range(first, first + count))
    print(f"{accepted} of {count} ran, and the others were refused.")
