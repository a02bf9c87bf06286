"""PyTorch: its plain products, and the oneDNN and MKL operators over prepacked weights."""

from __future__ import annotations

import platform
from collections.abc import Iterator

import torch

from benchmarks.convolutions import LayerWork
from benchmarks.work import ONLY_READS, UNSIGNED_ZERO_POINT, ZERO_POINTS, Contender, Work


def contenders(work: Work, threads: int) -> Iterator[Contender]:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    if work.is_float:
        yield from _floats(work)
        return
    # Without VNNI, `_int_mm` is a plain loop that takes seconds, and oneDNN's sums saturate.
    has_dot = torch.cpu._is_vnni_supported() or platform.machine() != "x86_64"
    if has_dot:
        yield from _integers(work)
    if work.case.constant and (has_dot or work.case.is_trained):
        yield _quantised_linear(work)
    if work.case.group == "gemv":
        ones = torch.ones(work.b.nbytes // 4)
        yield Contender("PyTorch sum", ones.sum, lambda total: bool(total == len(ones)), ONLY_READS)


def _integers(work: Work) -> Iterator[Contender]:
    a, b = torch.from_numpy(work.unsigned_a), torch.from_numpy(work.b)

    def int_mm(name: str, weights: torch.Tensor) -> Contender:
        c = torch.from_numpy(work.output())
        return Contender(
            name,
            lambda: torch._int_mm(a, weights, out=c),
            lambda _: work.matches(c.numpy(), (-128, 0)),  # It takes the u8 values as they are.
            "no zero points",
        )

    def corrected() -> Contender:
        c, (za, zb) = torch.from_numpy(work.output()), (UNSIGNED_ZERO_POINT, work.zero_points[1])
        row_factors = torch.full((len(b), 1), -zb, dtype=torch.int8)
        ones = torch.ones((1, len(b)), dtype=torch.uint8)

        def column_terms() -> torch.Tensor:
            return torch._int_mm(ones, b).sub_(len(b) * zb).mul_(-za)

        known = column_terms() if work.case.constant else None

        def call() -> None:
            torch._int_mm(a, b, out=c)
            if zb:
                c.add_(torch._int_mm(a, row_factors))
            c.add_(column_terms() if known is None else known)

        return Contender("PyTorch _int_mm, corrected", call, lambda _: work.matches(c.numpy()))

    yield corrected()
    yield int_mm("PyTorch _int_mm", b)
    if work.case.constant:
        yield int_mm("PyTorch _int_mm, transposed", b.T.contiguous().T)


def _quantised_linear(work: Work) -> Contender:
    a, b = torch.from_numpy(work.unsigned_a), torch.from_numpy(work.b)
    packed = torch.ops.onednn.qlinear_prepack(b.T.contiguous(), list(a.shape))
    scale, zero = torch.ones(1), torch.zeros(1, dtype=torch.int64)
    arguments = (a, 1.0, UNSIGNED_ZERO_POINT, packed, scale, zero, None, 1.0, 0)
    linear = torch.ops.onednn.qlinear_pointwise.default
    return Contender(
        "PyTorch oneDNN",
        lambda: linear(*arguments, torch.float32, "none", [], ""),
        lambda returned: work.admits(returned.numpy(), (ZERO_POINTS[0], 0)),
        "" if work.case.is_trained else "no weight zero point, f32 result",
    )


def _floats(work: Work) -> Iterator[Contender]:
    def is_right(returned: torch.Tensor) -> bool:
        return work.matches(returned.numpy())

    a, b, c = map(torch.from_numpy, (work.a, work.b, work.output()))
    yield Contender("PyTorch mm", lambda: torch.mm(a, b, out=c), is_right)
    if not work.case.constant or work.case.kind == "f64":
        return
    rows, weights = len(a), b.T.contiguous()
    for_onednn = torch.ops.mkldnn._reorder_linear_weight(weights, rows)
    onednn = torch.ops.mkldnn._linear_pointwise.default
    yield Contender("PyTorch oneDNN", lambda: onednn(a, for_onednn, None, "none", [], ""), is_right)
    if torch.backends.mkl.is_available():
        for_mkl = torch.ops.mkl._mkl_reorder_linear_weight(weights, rows)
        mkl = torch.ops.mkl._mkl_linear.default
        yield Contender("PyTorch MKL", lambda: mkl(a, for_mkl, weights, None, rows), is_right)


def in_16_bits(work: Work, threads: int) -> Iterator[Contender]:
    """Its result is rounded to 16 bits, which is counted as the same work."""
    narrow, has_kernels = {
        "bf16": (torch.bfloat16, torch.ops.mkldnn._is_mkldnn_bf16_supported()),
        "f16": (torch.float16, torch.ops.mkldnn._is_mkldnn_fp16_supported()),
    }[work.case.kind]
    a, b = (torch.from_numpy(x.view("i2")).view(narrow) for x in (work.a, work.b))

    def is_right(returned: torch.Tensor) -> bool:
        return work.matches(returned.float().numpy(), rounding=2**-8)

    # Without oneDNN's kernels, only a product of one row runs at a useful speed.
    if has_kernels or len(a) == 1:
        c = torch.empty((len(a), b.shape[1]), dtype=narrow)
        weights = b.T.contiguous().T if work.case.constant else b
        yield Contender("PyTorch mm", lambda: torch.mm(a, weights, out=c), is_right)
    if has_kernels and work.case.constant:
        packed = torch.ops.mkldnn._reorder_linear_weight(b.T.contiguous(), len(a))
        onednn = torch.ops.mkldnn._linear_pointwise.default
        yield Contender("PyTorch oneDNN", lambda: onednn(a, packed, None, "none", [], ""), is_right)


def convolutions(work: LayerWork, threads: int) -> Iterator[Contender]:
    """Only in f32. Its int8 kernels are oneDNN's, which OpenVINO races."""
    layer, rank = work.layer, len(work.layer.image)
    if layer.is_int8:
        return
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    x, w = torch.from_numpy(work.x), torch.from_numpy(work.w)
    stride, padding, dilation = ([n] * rank for n in (layer.stride, layer.padding, layer.dilation))

    def is_right(returned: torch.Tensor) -> bool:
        return work.matches(returned.numpy())

    plain = x, w, None, stride, padding, dilation, layer.is_transposed, [0] * rank, layer.groups
    yield Contender("PyTorch", lambda: torch.convolution(*plain), is_right)
    if layer.is_transposed or rank != 2:
        return
    steps = padding, stride, dilation, layer.groups
    packed = torch.ops.mkldnn._reorder_convolution_weight(w, *steps, list(x.shape))
    onednn, rest = (
        torch.ops.mkldnn._convolution_pointwise.default,
        (packed, None, *steps, "none", [], ""),
    )
    yield Contender("PyTorch oneDNN", lambda: onednn(x, *rest).contiguous(), is_right)
    last = x.contiguous(memory_format=torch.channels_last)
    yield Contender("PyTorch oneDNN, NHWC", lambda: onednn(last, *rest), is_right, "no transposes")
