"""Measurements of whole chips, and the estimates of Augend's own plans for the same work.

No figure of a record is fitted to any of these.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import augend as ag
from augend.driver.targets import find_target
from augend.numerics.dtypes import DType


class Row(NamedTuple):
    """The chip did `work` at the `measured` rate, in `unit`. `seconds` gives our estimate."""

    run: str
    measured: float
    unit: str
    work: float
    seconds: Callable[[], float]


def _seconds(
    function: Callable[..., Any],
    target: str | ag.Target,
    dtype: DType,
    *shapes: tuple[int, ...],
    launch: bool = True,
) -> float:
    examples = (np.broadcast_to(np.zeros((), dtype.numpy), shape) for shape in shapes)
    estimate = ag.compile(function, *examples, target=target).report.to_dict()["estimate"]
    return float(estimate["seconds"] - (0 if launch else estimate["launch_seconds"]))


def _product(a: Any, b: Any) -> Any:
    return ag.cast(ag.matmul(a, b), a.dtype)


def _convolution(x: Any, w: Any) -> Any:
    """The measured kernel multiplies by its padding. `padding=1` would guard against that."""
    padded = ag.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    return ag.cast(ag.conv2d(padded, w, layout="NHWC"), x.dtype)


def _attention_row(target: str, dtype: DType, tokens: int, depth: int, seconds: float) -> Row:
    run = f"{target}: {dtype} attention, {tokens} tokens, one head of {depth}"
    shapes, work = [(1, tokens, depth)] * 3, 4e-12 * tokens**2 * depth
    estimate = partial(_seconds, ag.attention, target, dtype, *shapes, launch=False)
    return Row(run, work / seconds, "TFLOPS", work, estimate)


def _ascend() -> Iterator[Row]:
    # zzc0721/torch-performance-test-data, issue 109: one user's 910B2, with PyTorch's launch.
    for dtype, rates in ((ag.bf16, (100, 248, 315, 301)), (ag.f32, (46, 77, 85, 80))):
        for n, rate in zip((1024, 2048, 4096, 8192), rates, strict=True):
            seconds = partial(_seconds, _product, "ascend-a2", dtype, (n, n), (n, n))
            yield Row(f"ascend-a2: {dtype}, {n} cubed", rate, "TFLOPS", 2e-12 * n**3, seconds)

    # pto-isa, kernels/manual/a2a3/conv2d_forward: a kernel's own time on the 24-core A3.
    for image, channels, taken in (
        ((4, 8, 48, 128), 1536, 32.2e-6),
        ((4, 16, 96, 512), 6144, 1097.9e-6),
    ):
        _, height, width, depth = image
        run = f"ascend-a2: f16 3x3 convolution, 4x{height}x{width}, {depth} to {channels} channels"
        shapes, work = (image, (channels, 3, 3, depth)), 18e-12 * float(np.prod(image)) * channels
        seconds = partial(_seconds, _convolution, "ascend-a2", ag.f16, *shapes, launch=False)
        yield Row(run, work / taken, "TFLOPS", work, seconds)

    # pto-isa, kernels/manual/common/flash_atten: a 910B2.
    for tokens, taken in ((1024, 20.960e-6), (4096, 88.902e-6), (32768, 3262.645e-6)):
        yield _attention_row("ascend-a2", ag.f16, tokens, 128, taken)


def _xdna() -> Iterator[Row]:
    # amd/IRON, krackan/small/latest.csv. Its GEMV has one core at work in each column.
    chip, (n, k) = find_target("xdna2"), (2048, 8192)
    for columns, rate in ((1, 13), (2, 24), (4, 39), (8, 43)):
        part = replace(chip, hardware=chip.fabric._replace(columns=columns, cores=4 * columns))
        seconds = partial(_seconds, ag.matmul, part, ag.bf16, (n, k), (k, 1))
        run = f"xdna2: bf16 GEMV, {n}x{k}, {columns} of 8 columns"
        yield Row(run, rate, "GB/s", 2e-9 * n * k, seconds)
    yield _attention_row("xdna2", ag.bf16, 16384, 64, 47.5e-3)


def _products(target: str, dtype: DType, rows: int, weights: dict[tuple[int, int], int]) -> float:
    """Of a model's products with its weights, each shape so many times, and nothing else."""
    return sum(
        count * _seconds(_product, target, dtype, (rows, k), (k, n), launch=False)
        for (k, n), count in weights.items()
    )


def _models() -> Iterator[Row]:
    # aws-neuron-sdk, trn1/throughput_data_encoder.csv: BERT-base has 12 layers.
    bert = {(768, 768): 4 * 12, (768, 3072): 12, (3072, 768): 12}
    seconds = partial(_products, "trn1", ag.bf16, 16 * 128, bert)
    # A kernel has one of the chip's two cores, and each core serves a batch.
    yield Row("trn1: bf16 BERT-base, 16x128 tokens", 3422, "texts/s", 2 * 16, seconds)

    # llama.cpp, pull requests 25659 and 26327. Llama-3.2-1B has 16 layers, and then its logits.
    llama = {(2048, 2048): 2 * 16, (2048, 512): 2 * 16, (2048, 8192): 2 * 16, (8192, 2048): 16}
    seconds = partial(_products, "etsoc1", ag.f16, 1, llama | {(2048, 128256): 1})
    yield Row("etsoc1: f16 Llama-3.2-1B, decoding", 9.5, "tokens/s", 1, seconds)
    seconds = partial(_products, "etsoc1", ag.f16, 512, {(2048, 8192): 1})
    work = 2e-12 * 512 * 2048 * 8192
    yield Row("etsoc1: f16 product, taken as 512x2048x8192", 5.25, "TFLOPS", work, seconds)


def rows() -> Iterator[Row]:
    yield from (*_ascend(), *_xdna(), *_models())
