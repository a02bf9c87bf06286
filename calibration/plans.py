"""Prints how near each NPU's plans come to the roofline; see docs/reference/estimates.md."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import augend as ag
from augend.numerics.dtypes import DType

FLOATS = {"ascend-a2": ag.bf16, "xdna2": ag.bf16, "trn2": ag.bf16, "etsoc1": ag.f16}
"""The targets of the table, each with the float type that it multiplies fastest."""


class Work(NamedTuple):
    name: str
    function: Callable[..., Any]
    inputs: Sequence[tuple[int, ...]]
    weights: tuple[int, ...] | None = None
    """The shape of a last operand that is a constant."""

    def compile(self, target: str, dtype: DType) -> ag.Program:
        specs = [ag.Spec(shape, dtype) for shape in self.inputs]
        if self.weights is None:
            return ag.compile(self.function, *specs, target=target)
        weights = np.random.default_rng(0).integers(-127, 128, self.weights, np.int8)
        constant = weights.astype(dtype.numpy)
        return ag.compile(lambda x: self.function(x, constant), *specs, target=target)


def product(m: int, k: int, n: int) -> Work:
    return Work(f"{m} x {k} x {n}", ag.matmul, [(m, k)], (k, n))


def convolution(batch: int, channels: int, side: int, groups: int = 1) -> Work:
    name = f"3 x 3, batch {batch}, {channels} channels at {side}"
    return Work(
        f"depthwise {name}" if groups > 1 else name,
        partial(ag.conv2d, padding=1, groups=groups),
        [(batch, channels, side, side)],
        (channels, channels // groups, 3, 3),
    )


def attention(heads: int, tokens: int, depth: int) -> Work:
    name = f"attention, {heads} heads of {tokens} x {depth}"
    return Work(name, ag.attention, [(heads, tokens, depth)] * 3)


WORK = (
    product(4096, 4096, 4096),
    product(1, 4096, 4096),
    product(8, 4096, 4096),
    product(64, 65536, 64),
    convolution(8, 256, 56),
    convolution(1, 64, 56),
    convolution(1, 128, 56, groups=128),
    attention(8, 2048, 128),
)


def share_of_roofline(program: ag.Program) -> float:
    estimate = program.report.to_dict()["estimate"]
    return float(estimate["roofline_seconds"] / (estimate["seconds"] - estimate["launch_seconds"]))


def _cell(work: Work, target: str, is_integer: bool) -> str:
    program = work.compile(target, ag.i8 if is_integer else FLOATS[target])
    return f"{100 * share_of_roofline(program):.3g}"


def table(works: Sequence[Work], targets: Sequence[str], is_integer: bool) -> Iterator[str]:
    yield "| work, % of roofline | " + " | ".join(f"`{target}`" for target in targets) + " |"
    yield "|---" * (1 + len(targets)) + "|"
    for work in works:
        if not is_integer or work.weights:
            cells = (_cell(work, target, is_integer) for target in targets)
            yield f"| {work.name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m calibration.plans", description=__doc__)
    parser.add_argument("--only", default="", help="the rows whose names contain this")
    parser.add_argument("--target", action="append", choices=FLOATS)
    parser.add_argument("--int8", action="store_true")
    arguments = parser.parse_args()
    works = [work for work in WORK if arguments.only in work.name]
    for line in table(works, arguments.target or list(FLOATS), arguments.int8):
        print(line, flush=True)


if __name__ == "__main__":
    main()
