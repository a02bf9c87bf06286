"""Convolution layers from a table, and their estimated times against the roofline."""

from __future__ import annotations

import csv
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import augend as ag

_COLUMNS = ("n", "cin", "h", "w", "cout", "kh", "kw", "stride", "pad", "dilation", "groups")


class Layer(NamedTuple):
    """In f32 and NCHW."""

    network: str
    name: str
    image: tuple[int, ...]
    filters: tuple[int, ...]
    settings: dict[str, Any]

    def compile(self, target: str) -> ag.Program:
        x, w = (np.broadcast_to(np.float32(0), shape) for shape in (self.image, self.filters))
        return ag.compile(lambda x, w: ag.conv2d(x, w, **self.settings), x, w, target=target)


def read_layers(path: Path) -> list[Layer]:
    layers = []
    for row in csv.DictReader(path.read_text().splitlines()):
        n, cin, h, w, cout, kh, kw, stride, pad, dilation, groups = (int(row[c]) for c in _COLUMNS)
        settings = {"stride": stride, "padding": pad, "dilation": dilation, "groups": groups}
        shapes = (n, cin, h, w), (cout, cin // groups, kh, kw)
        layers.append(Layer(row["model"], row["layer"], *shapes, settings))
    return layers


def roofline_cycles(layer: Layer, program: ag.Program) -> tuple[float, float]:
    """To multiply at the chip's peak, and to move each tensor to or from its memory once."""
    fabric, (output,) = program.target.fabric, program.outputs
    (name,) = program.report.to_dict()["instructions"]
    peak = fabric.cores * fabric.workers * program.target.instruction(name).products_per_cycle
    sizes = [float(np.prod(shape)) for shape in (layer.image, layer.filters, output.shape)]
    if layer.filters[2:] == (1, 1):
        sizes[0] = sizes[2] / layer.filters[0] * layer.image[1]  # A stride leaves pixels unread.
    assert fabric.timing.bus is not None
    return sizes[2] * sizes[1] / layer.filters[0] / peak, fabric.timing.bus.cycles(
        0, 4 * sum(sizes)
    )


def table(layers: Sequence[Layer], target: str) -> Iterator[str]:
    yield "| network | shapes | limited by DRAM | roofline | estimate | share of roofline | range |"
    yield "|---|---|---|---|---|---|---|"
    for network, own in groupby(layers, lambda layer: layer.network):
        limits, estimates, hertz = [], [], 0.0
        for layer in own:
            program = layer.compile(target)
            limits.append(roofline_cycles(layer, program))
            estimates.append(program.report.to_dict()["estimate"]["cycles"])
            hertz = program.target.fabric.timing.hertz
        roofs = np.max(limits, axis=1)
        shares, bound = roofs / estimates, sum(moving > peak for peak, moving in limits)
        yield (
            f"| {network} | {len(roofs)} | {bound} | {roofs.sum() / hertz * 1e3:.2f} ms "
            f"| {sum(estimates) / hertz * 1e3:.2f} ms | {roofs.sum() / sum(estimates):.0%} "
            f"| {shares.min():.0%} to {shares.max():.0%} |"
        )
