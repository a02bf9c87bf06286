"""Augend's contenders."""

from __future__ import annotations

from typing import Any

import numpy as np

import augend as ag
from benchmarks.convolutions import LayerWork
from benchmarks.dense_relu import dense_relu
from benchmarks.work import ONLY_READS, ZERO_POINTS, Contender, NetworkWork, Work, aligned

_RUNS = 64


def matmul(work: Work, **options: Any) -> tuple[ag.Program, Contender]:
    a, b, c = work.a, work.b, work.output()
    zero_points = None if work.is_float else work.zero_points
    weights = ag.const(b) if work.case.constant else b
    program = ag.compile(
        lambda x, w: ag.matmul(x, w, zero_points=zero_points), a, weights, **options
    )
    call = (lambda: program(a, out=c)) if work.case.constant else (lambda: program(a, b, out=c))
    return program, Contender("ag.matmul", call, lambda _: work.matches(c))


def eager_matmul(work: Work) -> Contender:
    """The call that looks its program up each time."""
    a, b, c = work.a, work.b, work.output()
    zero_points = None if work.is_float else work.zero_points
    return Contender(
        "eager ag.matmul",
        lambda: ag.matmul(a, b, zero_points=zero_points, out=c),
        lambda _: work.matches(c),
    )


def reading(work: Work, **options: Any) -> Contender:
    """Measures the bandwidth: the threads take the maxima of long runs of a copy of the weights."""
    words = aligned(work.b).view(np.int32).reshape(_RUNS, -1)
    program = ag.compile(lambda x: ag.max(x, axis=1), words, **options)
    found = np.empty(_RUNS, np.int32)
    return Contender(
        "ag.max",
        lambda: program(words, out=found),
        lambda _: np.array_equal(found, words.max(axis=1)),
        ONLY_READS,
    )


def users_kernel(work: Work, **options: Any) -> tuple[ag.Program, Contender]:
    x, y = work.a, work.output()
    constants = ag.const(work.b), ag.const(work.bias)
    program = ag.compile(dense_relu, x, *constants, y, *ZERO_POINTS, **options)
    expected = np.maximum(work.product(*ZERO_POINTS) + work.bias, 0)
    return program, Contender(
        "dense_relu", lambda: program(x, y), lambda _: np.array_equal(y, expected)
    )


def convolution(work: LayerWork, **options: Any) -> tuple[ag.Program, Contender]:
    x, y, precision = work.x, work.output(), ag.Precision(winograd=work.layer.is_winograd)
    program = ag.load(work.model, precision=precision, **options)
    return program, Contender("Augend", lambda: program(x, out=y), lambda _: work.matches(y))


def network(work: NetworkWork, **options: Any) -> tuple[ag.Program, Contender]:
    program = ag.load(
        work.path, shapes={name: x.shape for name, x in work.inputs.items()}, **options
    )
    inputs, y = [work.inputs[tensor.name] for tensor in program.inputs], work.output()
    return program, Contender("Augend", lambda: program(*inputs, out=y), lambda _: work.matches(y))
