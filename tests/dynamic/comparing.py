"""Compares a program that has dimensions with what each shape gives by itself."""

import numpy as np

import augend as ag
from augend.driver.pipeline import lower
from augend.interp import interpret
from augend.ir.verifier import verify
from augend.lang.capture import capture_graph
from augend.numerics.samples import sample


def example(rng, spec, sizes):
    shape = tuple(sizes[n.name] if isinstance(n, ag.Dim) else n for n in spec.shape)
    return sample(rng, shape, spec.dtype)


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def assert_same_bits(actual, expected, label=""):
    for ours, theirs in zip(as_tuple(actual), as_tuple(expected), strict=True):
        np.testing.assert_array_equal(ours, theirs, err_msg=str(label), strict=True)
        is_number = ours == ours
        assert ours[is_number].tobytes() == theirs[is_number].tobytes(), label


def assert_passes_agree(program, inputs):
    """The IR after every pass verifies, reads back, and gives the program's result."""
    expected = program(*map(np.copy, inputs))

    def watch(name, function):
        verify(function)
        assert str(ag.parse(str(function), function.constants)) == str(function), name
        assert_same_bits(expected, interpret(function, *inputs), name)

    watch("capture", program._compiled.source)
    lower(program._compiled.function, program._compiled.options, watch)


def assert_like_fixed(function, specs, every_size, **options):
    """The reference is the interpreter, on the graph that is captured for just that shape."""
    rng, program = np.random.default_rng(0), ag.compile(function, *specs, **options)
    for sizes in every_size:
        inputs = [example(rng, spec, sizes) for spec in specs]
        assert_same_bits(
            program(*inputs), interpret(capture_graph(function, inputs), *inputs), sizes
        )
    assert program.stats.compiles == 0
    return program
