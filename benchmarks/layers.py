"""The convolutions that are raced alone: real networks' layers, and kinds that those lack."""

from __future__ import annotations

import csv
import random
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import NamedTuple

LIST = Path(__file__).resolve().parents[2] / "shared" / "data" / "conv-layers.csv"
REACHES = {"conv f32": (1.10, 0.9), "conv int8": (1.10, 0.9), "winograd": (1.6, 1.6)}
"""By group, for the geometric mean and for the worst."""

_LISTED_SAMPLE, _ADDED_SAMPLE, _WINOGRAD_SAMPLE = 16, 8, 6
_MOST_SAMPLED_PRODUCTS = 4 * 10**9
"""A larger layer takes minutes to race, so only the whole list has it."""


class Layer(NamedTuple):
    """A convolution of one image with channels first, and constant weights."""

    inputs: int
    outputs: int
    size: int
    """Of the filter, along each axis."""
    image: tuple[int, ...]
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    groups: int = 1
    is_transposed: bool = False
    group: str = "conv f32"

    @property
    def is_winograd(self) -> bool:
        return self.group == "winograd"

    @property
    def is_int8(self) -> bool:
        return self.group == "conv int8"

    @property
    def reach(self) -> float:
        return REACHES[self.group][1]

    @property
    def sizes(self) -> tuple[int, ...]:
        return (self.size,) * len(self.image)

    @property
    def result(self) -> tuple[int, ...]:
        growth = (self.size - 1) * self.dilation + 1 - 2 * self.padding
        if self.is_transposed:
            return tuple((n - 1) * self.stride + growth for n in self.image)
        return tuple((n - growth) // self.stride + 1 for n in self.image)

    @property
    def products(self) -> int:
        places = prod(self.image if self.is_transposed else self.result)
        return places * prod(self.sizes) * self.inputs * self.outputs // self.groups

    @property
    def name(self) -> str:
        kinds = {
            "depthwise": self.groups > 1,
            "transposed": self.is_transposed,
            "1-D": len(self.image) == 1,
        }
        steps = {"stride": self.stride, "dilation": self.dilation}
        words = [
            self.group,
            *(kind for kind, holds in kinds.items() if holds),
            f"{self.inputs}->{self.outputs}",
            "x".join(map(str, self.sizes)),
            *(f"{word} {step}" for word, step in steps.items() if step > 1),
            f"at {'x'.join(map(str, dict.fromkeys(self.image)))}",
        ]
        return " ".join(words)


def _listed() -> list[Layer]:
    if not LIST.is_file():
        return []
    columns = "cin", "cout", "kh", "h", "w", "stride", "pad", "dilation", "groups"
    with LIST.open(newline="") as file:
        rows = [[int(row[column]) for column in columns] for row in csv.DictReader(file)]
    layers = (
        Layer(inputs, outputs, size, (height, width), stride, padding, dilation, groups)
        for inputs, outputs, size, height, width, stride, padding, dilation, groups in rows
    )
    return list(dict.fromkeys(layers))


def _added() -> Iterator[Layer]:
    """Layers like those of mobile networks, ConvNeXt, speech models, vocoders and upsamplers."""
    for channels, size, side, stride in (
        (32, 3, 112, 1), (96, 3, 112, 2), (144, 3, 56, 1), (384, 3, 14, 1), (960, 3, 7, 1),
        (240, 5, 28, 1), (672, 5, 14, 2), (96, 7, 56, 1), (384, 7, 14, 1),
    ):  # fmt: skip
        yield Layer(channels, channels, size, (side, side), stride, size // 2, groups=channels)
    yield Layer(80, 384, 3, (3000,), padding=1)
    yield Layer(384, 384, 3, (3000,), stride=2, padding=1)
    yield Layer(1, 512, 10, (16000,), stride=5)
    yield Layer(128, 128, 7, (2048,), padding=9, dilation=3)
    yield Layer(256, 256, 31, (500,), padding=15, groups=256)
    yield Layer(256, 128, 2, (28, 28), stride=2, is_transposed=True)
    yield Layer(128, 64, 4, (32, 32), stride=2, padding=1, is_transposed=True)
    yield Layer(256, 128, 16, (200,), stride=8, padding=4, is_transposed=True)
    yield Layer(96, 160, 3, (37, 37), padding=1)
    yield Layer(40, 72, 3, (45, 80), padding=1)


def _suits_winograd(layer: Layer) -> bool:
    is_plain = layer.stride == layer.dilation == layer.groups == 1 and not layer.is_transposed
    return is_plain and layer.sizes == (3, 3) and min(layer.inputs, layer.outputs) >= 8


def rows(seed: int, every: bool) -> Iterator[Layer]:
    """A sample that is drawn from the seed, unless `every` layer is wanted."""
    draws, listed, added = random.Random(seed), _listed(), list(_added())

    def some(layers: list[Layer], count: int) -> list[Layer]:
        small = [layer for layer in layers if layer.products <= _MOST_SAMPLED_PRODUCTS]
        drawn = layers if every else draws.sample(small, min(count, len(small)))
        return [layer for layer in layers if layer in drawn]

    for group in ("conv f32", "conv int8"):
        for layer in some(listed, _LISTED_SAMPLE) + some(added, _ADDED_SAMPLE):
            yield layer._replace(group=group)
    for layer in some([*filter(_suits_winograd, listed + added)], _WINOGRAD_SAMPLE):
        yield layer._replace(group="winograd")
