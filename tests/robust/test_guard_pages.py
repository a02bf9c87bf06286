"""Generated code on ragged shapes, with a forbidden page beside every buffer that it has."""

import contextlib
import itertools
import os

import numpy as np
import pytest
from dynamic import test_kernels, test_runtime_integers
from dynamic.comparing import assert_same_bits, example
from robust.guards import run_guarded
from support import PATHS, edgy

import augend as ag
from augend.interp import interpret

RNG = np.random.default_rng(0)


def values(shape, dtype):
    """Floats are small whole numbers, whose sums are exact in any order."""
    is_integer = np.dtype(dtype).kind in "iu"
    return edgy(RNG, shape, dtype) if is_integer else RNG.integers(-3, 4, shape).astype(dtype)


def products(dtype):
    a, b, w = values((7, 35), dtype), values((35, 21), dtype), values((35, 67), dtype)
    return lambda a, b: (a @ b, a @ w, a[0] @ w, b.T @ a.T, a @ b[:, 0]), a, b


def convolutions(dtype):
    x, w, each = (
        values((1, 5, 9, 11), dtype),
        values((19, 5, 3, 3), dtype),
        values((5, 1, 3, 3), dtype),
    )
    zeros = (3, -2) if dtype == np.int8 else None

    def layers(x, last, given):
        return (
            ag.conv2d(x, w, padding=1, zero_points=zeros),
            ag.conv2d(x, given, stride=2, dilation=(1, 2)),
            ag.conv2d(last, w[:, :, :1, :1].transpose(0, 2, 3, 1), layout="NHWC"),
            ag.conv2d(last, w.transpose(0, 2, 3, 1), layout="NHWC"),
            ag.conv2d(last, each.transpose(0, 2, 3, 1), groups=5, layout="NHWC"),
        )

    return layers, x, x.transpose(0, 2, 3, 1).copy(), w[:3]


def pools(dtype):
    def pooled(x):
        return (
            ag.max_pool2d(x, 3, stride=2, padding=1),
            ag.max_pool2d(x, 2, layout="NHWC"),
            ag.avg_pool2d(x, 2, stride=1),
            ag.avg_pool2d(x, (1, 2), layout="NHWC"),
        )

    return pooled, values((1, 5, 7, 19), dtype)


def reductions(dtype):
    def reduced(x):
        return *(fn(x, axis) for fn in (ag.sum, ag.max) for axis in (0, 2, None)), ag.min(x.T, 1)

    return reduced, values((3, 5, 67), dtype)


def lookups(dtype):
    def moved(table, places):
        ends = ag.gather(table, places), ag.gather(table[::-1], places[::2])
        return *ends, table[1::3], ag.pad(table, ((2, 3),)), ag.cast(table[::-1], ag.f64)

    return moved, values(37, dtype), np.int32([0, 36, *RNG.integers(0, 37, 19), 0, 36])


def cases():
    for family in (products, convolutions, pools, reductions, lookups):
        for dtype in (np.int8, np.float32, ag.bf16.numpy.type):
            # Narrow floats differ only in their loads and stores, which one path covers.
            for path in PATHS if dtype in (np.int8, np.float32) else PATHS[:1]:
                is_quick = path == PATHS[0] and dtype is np.int8
                name = f"{family.__name__}-{dtype.__name__}-{path}"
                yield pytest.param(
                    family, dtype, path, id=name, marks=[pytest.mark.slow][is_quick:]
                )


@pytest.mark.parametrize(("family", "dtype", "path"), list(cases()))
def test_nothing_is_touched_outside_a_buffer(family, dtype, path):
    function, *inputs = family(dtype)
    program = ag.compile(function, *inputs, target=path)
    expected = interpret(program._compiled.function, *inputs)
    for at_end in (False, True):
        for actual, wanted in zip(run_guarded(program, inputs, at_end), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)


M, K, N = (ag.Dim(name) for name in "mkn")
RAGGED = [
    (0, 0, 0),
    (1, 1, 1),
    (2, 0, 3),
    (0, 3, 2),
    (3, 2, 0),
    (7, 35, 21),
    (13, 3, 67),
    (6, 64, 16),
]


def any_products(dtype):
    w = values((35, 67), dtype)
    return lambda a, b, x: (a @ b, x @ w, b.T @ a.T), (M, K), (K, N), (M, 35)


def any_convolutions(dtype):
    w, each = values((19, 5, 3, 3), dtype), values((5, 3, 3, 1), dtype)
    zeros = (3, -2) if dtype == np.int8 else None

    def layers(x, last):
        return (
            ag.conv2d(x, w, padding=1, stride=(1, 2), zero_points=zeros),
            ag.conv2d(last, each, padding=1, groups=5, layout="NHWC"),
        )

    return layers, (1, 5, M, K), (2, M, N, 5)


def any_reductions(dtype):
    return lambda x: (ag.sum(x, 0), ag.sum(x, 2), ag.sum(x), ag.max(ag.pad(x, 1), 1)), (M, K, N)


def any_elementwise(dtype):
    def mapped(x, y):
        return x[::-1] * y[:, ::-1], x.T + 1, ag.cast(x[:, 1::3], ag.f64), ag.concatenate([x, y], 1)

    return mapped, (M, N), (M, N)


def assert_guarded(program, inputs):
    expected = interpret(program._compiled.function, *inputs)
    for at_end in (False, True):
        assert_same_bits(run_guarded(program, inputs, at_end), expected, [x.shape for x in inputs])


def run_ragged(function, specs, least=0, **options):
    program = ag.compile(function, *specs, **options)
    for sizes in (dict(zip("mkn", each, strict=True)) for each in RAGGED if min(each) >= least):
        arrays = [example(RNG, spec, sizes) for spec in specs if isinstance(spec, ag.Spec)]
        assert_guarded(program, [values(x.shape, x.dtype) for x in arrays])


def settings(number):
    """A path and a thread count for a case, in turn. `AUGEND_EVERY_PATH=1` gives them all."""
    every = [{"target": path, "threads": threads} for path in PATHS for threads in (1, 2)]
    return every if os.environ.get("AUGEND_EVERY_PATH") else [every[number % len(every)]]


FAMILIES = any_products, any_convolutions, any_reductions, any_elementwise
GRAPHS = list(itertools.product(FAMILIES, (np.int8, np.float32, ag.bf16.numpy.type)))


@pytest.mark.slow
@pytest.mark.parametrize(("family", "dtype"), GRAPHS)
def test_graphs_of_any_size(family, dtype):
    (function, *shapes), least = family(dtype), int(family is any_convolutions)
    for options in settings(GRAPHS.index((family, dtype))):
        run_ragged(function, [ag.Spec(shape, dtype) for shape in shapes], least, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("function", "specs", "least"), test_kernels.CASES)
def test_kernels_of_any_size(function, specs, least):
    for options in settings(function.__code__.co_firstlineno):
        run_ragged(ag.kernel(function), specs, least, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("made", "at"), test_runtime_integers.CASES)
def test_any_integers_from_an_array(made, at):
    x, limits = test_runtime_integers.X, np.iinfo(at.dtype)
    for options in settings(len(at)):
        program, y = test_runtime_integers.compiled(made, at, **options), x.astype(np.int32)
        assert_guarded(program, [x, at, y])
        for bad, at_end in itertools.product((limits.min, limits.max, 12, 13), (False, True)):
            with contextlib.suppress(ag.InputError, ag.AccumulatorOverflowError):
                run_guarded(program, [x, np.append(at[:-1], at.dtype.type(bad)), y], at_end)
