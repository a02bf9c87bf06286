"""Searches, by timing, for a quicker schedule than the model's. All give the same bits."""

from __future__ import annotations

import statistics
import timeit
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import log2
from typing import Any, NamedTuple

import numpy as np

from augend.analysis.points import Batch, values_in
from augend.backends.cpu import blocking
from augend.backends.cpu.backend import CpuBackend
from augend.backends.cpu.blocking import Block, product_name
from augend.driver import pipeline
from augend.driver.options import Options
from augend.driver.program import CompiledProgram
from augend.ir import Index, Type
from augend.ir.sizes import dimensions_of, is_dynamic
from augend.lang.capture import capture_graph
from augend.lang.products import matmul
from augend.lang.values import Const
from augend.numerics.dtypes import Array
from augend.numerics.samples import sample
from augend.targets.cores import with_core

_CANDIDATES, _ROUNDS, _BURST_SECONDS = 10, 9, 0.002
_WORTH_KEEPING = 0.99
"""A schedule must take less than this share of the time, so that noise seldom chooses it."""
_OTHER_CACHES = ("l2_bytes", 0.5), ("l2_bytes", 2), ("l1_bytes", 0.5), ("l1_bytes", 2)


class Product(NamedTuple):
    a: Type
    b: Type
    b_is_constant: bool


def relative_times(calls: Sequence[Callable[[], object]], rounds: int = _ROUNDS) -> list[float]:
    """Each call's time over the first's. Speed drifts, so the first is timed around each other."""
    first, *others = calls
    first()
    count = max(1, round(_BURST_SECONDS / timeit.timeit(first, number=1)))

    def seconds(call: Callable[[], object]) -> float:
        call()
        return timeit.timeit(call, number=count)

    ratios: list[list[float]] = [[] for _ in others]
    before = seconds(first)
    for _ in range(rounds):
        for call, own in zip(others, ratios, strict=True):
            time, after = seconds(call), seconds(first)
            own.append(2 * time / (before + after))
            before = after
    return [1.0, *map(statistics.median, ratios)]


def candidates(product: Product, options: Options, count: int = _CANDIDATES) -> list[Block]:
    """The model's choice, and then the best of its others that are unlike all before them."""
    question = options.target, options.threads, *product
    blocks = [blocking.block_shape(*question)]
    for block in blocking.ranked_blocks(*question):
        # A block's columns matter least, so they must differ more.
        gaps = [[abs(log2(x / y)) for x, y in zip(block, b, strict=True)] for b in blocks]
        if len(blocks) < count and all(m + n / 4 + k >= 1.5 for m, n, k in gaps):
            blocks.append(block)
    return blocks


def calls_in_blocks(
    product: Product, options: Options, blocks: Sequence[Block]
) -> list[Callable[[], object]]:
    """For each block, a call of a product of fixed sizes alone, on random operands."""
    random = np.random.default_rng(0)
    a, b = (sample(random, x.shape, x.dtype, (-100, 100)) for x in product[:2])
    graph = capture_graph(matmul, (a, Const(b) if product.b_is_constant else b))
    inputs, name = [a] if product.b_is_constant else [a, b], product_name(*product)
    programs = (CompiledProgram(graph, options._replace(blocks=((name, b),))) for b in blocks)
    return _calls(programs, inputs)


def _calls(programs: Iterable[CompiledProgram], inputs: Sequence[Array]) -> list[Callable[[], Any]]:
    """The programs all write into the first one's results."""
    first, *others = programs
    results = first.run(inputs)
    out = results[0] if len(results) == 1 else tuple(results)
    return [partial(each.executable.call, tuple(inputs), out) for each in (first, *others)]


@dataclass(frozen=True)
class _Listing(CpuBackend):
    products: dict[Product, None] = field(default_factory=dict)

    def block_shape(self, a: Type, b: Type, b_is_constant: bool) -> Block:
        self.products[Product(a, b, b_is_constant)] = None
        return super().block_shape(a, b, b_is_constant)


def _at_sizes(type: Type, sizes: Mapping[str, int]) -> Type:
    point: Batch = {each: np.array([sizes[str(each.dim)]]) for each in dimensions_of(type.shape)}
    numbers = (values_in(Index.of(n), point)[0] if is_dynamic(n) else n for n in type.shape)
    return type._replace(shape=tuple(map(int, numbers)))


def _quicker_blocks(
    program: CompiledProgram, sizes: Mapping[str, int]
) -> Iterator[tuple[str, Block]]:
    options = program.options
    listing = _Listing(options.target, options.threads)
    pipeline.to_tile(pipeline.with_precision(program.function, options), listing)
    for product in listing.products:
        a, b = (_at_sizes(x, sizes) for x in product[:2])
        blocks = candidates(product, options)
        if len(blocks) > 1 and 0 not in (*a.shape, *b.shape):
            times = relative_times(calls_in_blocks(product._replace(a=a, b=b), options, blocks))
            if min(times) < _WORTH_KEEPING:
                yield product_name(*product), blocks[times.index(min(times))]


def tuned(
    program: CompiledProgram, inputs: Sequence[Array], sizes: Mapping[str, int]
) -> tuple[Options, float]:
    """The best options found, and their time over the program's. `sizes` are those of `inputs`.

    Every kernel sizes its blocks by the caches, so those are first taken to be smaller and larger.
    Each product's blocks are then timed alone. Only what makes the whole program quicker is kept.
    """
    best, share = program, 1.0

    def attempt(options: Options) -> None:
        nonlocal best, share
        other = CompiledProgram(lambda: program.source, options)
        calls = _calls([best, other], inputs)
        # A second race keeps out most of those that won by luck.
        if all((time := relative_times(calls)[1]) < _WORTH_KEEPING for _ in range(2)):
            best, share = other, share * time

    for name, factor in _OTHER_CACHES:
        size = int(getattr(program.target.processor, name) * factor)
        attempt(best.options._replace(target=with_core(best.target, {name: size})))
    if blocks := tuple(_quicker_blocks(best, sizes)):
        attempt(best.options._replace(blocks=blocks))
    return best.options, share
