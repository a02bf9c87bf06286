"""Writes docs/reference/support.md: every operation, run or simulated on every target."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import augend as ag
from augend.driver.targets import all_targets
from augend.interp import interpret
from augend.numerics.blocks import Columns, Encoding

PAGE = Path(__file__).parents[1] / "docs/reference/support.md"
TARGETS = ["cpu", *(target.name for target in all_targets() if target.is_simulated)]

_INTRODUCTION = """\
# What runs where

You can tell from this page which targets take an operation in a given type. Each was compiled at
one small shape, and then run on the CPU or simulated for an NPU. It *runs* if its result agreed
with the reference interpreter, exactly for integers and closely for floats. Weights are constants
unless the name says otherwise. Larger shapes have [limits of their own](numerics.md#sums), and
`augend check MODEL --target T` answers for a model.

`python scripts/make_support_table.py` writes this page, and `make test-slow` checks it.
"""

_REASONS = {
    r"mean of integers is an f64": "its result is f64",
    r"cannot compute with (\w+)|computes in (\w+), which": "no {}",
    r"cannot multiply \w+ by \w+ into (f16|bf16)": "no {} sums",
    r"cannot multiply (\w+)": "no {} product",
    r"has no integer product": "not exact in f32",
    r"bias is not a constant": "may overflow",
    r"vector unit of \S+ has no \w+ on (\w+)": "no {} arithmetic",
}
"""A few words for a cell, from a pattern in the refusal's message."""


class Row(NamedTuple):
    name: str
    function: Callable[..., Any]
    inputs: tuple[np.ndarray, ...]
    tolerance: float = 1e-5


def _array(dtype: Any, *shape: int) -> np.ndarray:
    random = np.random.default_rng([*shape, 0])
    if dtype.is_float:
        return (random.integers(1, 8, shape) / 4).astype(dtype.numpy)
    return random.integers(max(dtype.min, -100), 100, shape).astype(dtype.numpy)


def _product(label: str, left: Any, right: Any = None, **keywords: Any) -> Row:
    w = _array(right or left, 32, 16)
    return Row(f"`matmul` {label}", lambda a: ag.matmul(a, w, **keywords), (_array(left, 8, 32),))


def _block_product(label: str, rounds: bool) -> Row:
    columns = Columns(_array(ag.u8, 16, 64) % 16, _array(ag.f16, 16, 2))
    w = ag.BlockScaled.from_columns(lambda _: columns, (64, 16), Encoding(4, 32, 8), rounds=rounds)
    return Row(f"`matmul` {label}", lambda a: a @ w, (_array(ag.f32, 1, 64),))


def _convolution(label: str, dtype: Any, groups: int = 1, **keywords: Any) -> Row:
    x, w = _array(dtype, 1, 6, 6, 8), _array(dtype, 8, 3, 3, 8 // groups)
    keywords |= {"groups": groups, "padding": 1, "layout": "NHWC"}
    return Row(f"`conv2d` {label}", lambda x: ag.conv2d(x, w, **keywords), (x,))


def rows() -> Iterator[Row]:
    i8, f32, matrix = ag.i8, ag.f32, (8, 32)
    a, w, bias, x = (
        _array(i8, *matrix),
        _array(i8, 32, 16),
        _array(ag.i32, 16),
        _array(f32, *matrix),
    )
    zero = np.array(3, np.int8)
    yield _product("i8, zero points and bias", i8, zero_points=(-2, 3), bias=bias)
    yield _product("u8 by i8", ag.u8, i8)
    yield _product("u8", ag.u8)
    yield _product("i8 into i64", i8, out_dtype=ag.i64)
    yield _product("i16 by i8", ag.i16, i8)
    yield Row(
        "`matmul` i16, weights per call", ag.matmul, (_array(ag.i16, *matrix), w.astype(np.int16))
    )
    yield Row(
        "`matmul` i8, batched, weights per call",
        ag.matmul,
        (_array(i8, 2, 8, 32), _array(i8, 2, 32, 16)),
    )
    yield Row(
        "`matmul` i8, zero point per call",
        lambda a, z: ag.matmul(a, w, zero_points=(z, 0)),
        (a, zero),
    )
    yield Row("`matmul` i8, i32 bias per call", lambda a, b: ag.matmul(a, w, bias=b), (a, bias))
    yield Row(
        "`matmul` i8, i16 bias per call",
        lambda a, b: ag.matmul(a, w, bias=b),
        (a, bias.astype(np.int16)),
    )
    for dtype in (ag.fp8_e4m3, ag.fp8_e4m3fn, ag.fp8_e5m2, ag.f16, ag.bf16, f32, ag.f64):
        yield _product(dtype.name, dtype)
    for algorithm in ("TF32_TF32_F32", "BF16_BF16_F32_X3", "F16_F16_F16"):
        yield _product(algorithm, f32, algorithm=algorithm)
    yield _block_product("f32 by block-scaled weights", rounds=False)
    yield _block_product("block-scaled weights, i8 activations", rounds=True)
    yield _convolution("i8, zero points", i8, zero_points=(-2, 3))
    yield _convolution("i8, strided and dilated", i8, stride=2, dilation=2)
    yield _convolution("i8, in groups", i8, groups=2)
    yield _convolution("i8, depthwise", i8, groups=8)
    yield Row(
        "`conv2d` i8, NCHW, weights per call",
        ag.conv2d,
        (_array(i8, 1, 8, 6, 6), _array(i8, 8, 8, 3, 3)),
    )
    for dtype in (ag.f16, ag.bf16, f32):
        yield _convolution(dtype.name, dtype)
    yield _convolution("f32, depthwise", f32, groups=8)
    for dtype in (i8, f32):
        image, values = _array(dtype, 1, 4, 6, 6), _array(dtype, *matrix)
        for pool in (ag.avg_pool2d, ag.max_pool2d):
            yield Row(f"`{pool.__name__}` {dtype}", lambda x, pool=pool: pool(x, 2), (image,))
        for fold in (ag.sum, ag.mean, ag.max, ag.min):
            yield Row(f"`{fold.__name__}` {dtype}", lambda x, fold=fold: fold(x, axis=1), (values,))
    yield Row("`mean` i8, cast to f32 first", lambda x: ag.mean(ag.cast(x, f32), axis=1), (a,))
    yield Row("`batch_norm` f32", ag.batch_norm, (x,))
    yield Row("`batch_norm_grad` f32", ag.batch_norm_grad, (x, x[::-1].copy()))
    for name in ("softmax", "layer_norm", "rms_norm", "gelu", "sigmoid"):
        yield Row(f"`{name}` f32", getattr(ag, name), (x,))
    for dtype in (ag.bf16, f32):
        heads = _array(dtype, 2, 8, 16)
        # An online softmax rounds its weights before it divides them, and the steps do so after.
        tolerance = 1e-5 if dtype is f32 else 2**-7 * float(abs(heads).max())
        causal = partial(ag.attention, causal=True)
        yield Row(f"`attention` {dtype}", causal, (heads,) * 3, tolerance)
    for name in ("exp", "log", "sqrt", "sin", "cos", "tanh", "erf"):
        yield Row(f"`{name}` f32", getattr(ag, name), (x,))
    yield Row("`quantize` f32 to i8", lambda x: ag.quantize(x, 0.125, 3), (x,))
    yield Row("`dequantize` i8 to f32", lambda x: ag.dequantize(x, 0.125, 3), (a,))
    wide = _array(ag.i32, *matrix)
    yield Row(
        "`rescale` i32 to i8", lambda x: ag.rescale(x, 1 << 30, 33, rounding="double"), (wide,)
    )
    yield Row("`cast` f32 to i8", lambda x: ag.cast(x, i8, saturate=True), (x,))
    yield Row("`cast` i8 to f32", lambda x: ag.cast(x, f32), (a,))
    for dtype in (ag.f16, ag.bf16):
        yield Row(f"`cast` f32 to {dtype}", lambda x, to=dtype: ag.cast(x, to), (x,))
    yield Row(
        "`+ - * // % << >> & ^` i32", lambda x: (x * x + x - 1) // 3 % 7 << 2 >> 1 & 9 ^ x, (wide,)
    )
    yield Row("`+ - *` i64", lambda x: x * x + x - 1, (wide.astype(np.int64),))
    yield Row("`+ - * /` f32", lambda x: (x * x + x - 1) / x, (x,))
    for dtype in (i8, f32):
        choose = lambda x: ag.where(x > 1, ag.minimum(x, 2), ag.maximum(x, 1))  # noqa: E731
        yield Row(f"`where`, `minimum`, `maximum` {dtype}", choose, (_array(dtype, *matrix),))
    yield Row("`transpose`, `reshape` i8", lambda x: ag.reshape(ag.transpose(x), (16, 16)), (a,))
    yield Row("`pad`, `windows` i8", lambda x: ag.windows(ag.pad(x, 1), (2, 2), 2), (a,))
    yield Row("`concatenate`, `arange` i8", lambda x: ag.concatenate([x, x]) + ag.arange(32), (a,))
    table = _array(i8, 256)
    yield Row("`gather` i8", lambda x: ag.gather(table, x), (_array(ag.u8, *matrix),))
    words = _array(ag.f32, 300, 64)
    yield Row(
        "`gather` f32, rows of a large table", lambda x: ag.gather(words, x), (_array(ag.u8, 8),)
    )


def outcome(row: Row, target: str) -> ag.AugendError | None:
    """The refusal, if there is one. A wrong result is an `AssertionError`."""
    try:
        program = ag.compile(row.function, *row.inputs, target=target)
    except ag.AugendError as refusal:
        return refusal
    results = (
        program.simulate(*row.inputs).outputs
        if program.target.is_simulated
        else program(*row.inputs)
    )
    results = results if isinstance(results, tuple) else (results,)
    for result, expected in zip(
        results, interpret(program._compiled.function, *row.inputs), strict=True
    ):
        doubles = result.astype(np.float64), expected.astype(np.float64)
        is_close = result.dtype.kind not in "iub" and np.allclose(*doubles, 1e-5, row.tolerance)
        assert is_close or np.array_equal(result, expected), f"{row.name} is wrong on {target}"
    return None


def _reason(refusal: ag.AugendError) -> str:
    for pattern, words in _REASONS.items():
        if found := re.search(pattern, str(refusal)):
            return words.format(*filter(None, found.groups()))
    raise ValueError(f"add a few words for this refusal to _REASONS: {refusal}")


def _message(refusal: ag.AugendError) -> str:
    """Without its place, which is in this file."""
    text = str(refusal).partition("\n")[0]
    return re.sub(rf"( at | \()?{re.escape(__file__)}:\d+(: |\))?", "", text)


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _bullets(names: list[str]) -> Iterator[str]:
    """One for each run of names that share their operation, and one for all other names."""
    others = []
    for operation, group in groupby(names, lambda name: name[: name.index("`", 1) + 1]):
        alike = list(group)
        if len(alike) > 2:
            forms = (name.removeprefix(f"{operation} ") for name in alike)
            yield f"- {operation}: {'; '.join(forms)}"
        else:
            others += alike
    yield f"- {'; '.join(others)}"


def page() -> str:
    everywhere, table = [], []
    examples: dict[str, ag.AugendError] = {}
    for row in rows():
        refusals = [outcome(row, target) for target in TARGETS]
        for refusal in filter(None, refusals):
            examples.setdefault(_reason(refusal), refusal)
        if any(refusals):
            cells = (_reason(refusal) if refusal else "**runs**" for refusal in refusals)
            table.append(_line(row.name, *cells))
        else:
            everywhere.append(row.name)
    lines = [_INTRODUCTION, "## On every target", "", *_bullets(everywhere), ""]
    lines += ["## On some targets", "", _line("operation", *(f"`{name}`" for name in TARGETS))]
    lines += ["|---" * (1 + len(TARGETS)) + "|", *table, ""]
    lines += ["## Refusals", "", "Each reason is shown with the message of its first cell.", ""]
    lines += [_line("reason", "error", "message"), "|---|---|---|"]
    for reason, refusal in examples.items():
        lines.append(_line(reason, f"`{type(refusal).__name__}`", _message(refusal)))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
