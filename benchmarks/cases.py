"""The rows of the table, and the ratio that each should reach."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from benchmarks import layers, sweep
from benchmarks.layers import Layer

Kind = Literal["int8", "f32", "bf16", "f16", "f64", "fp8", "kernel"]


class Case(NamedTuple):
    """An M x K x N product. `constant` weights are known before the timing starts."""

    kind: Kind
    group: str
    shape: tuple[int, int, int]
    constant: bool
    reach: float

    @property
    def is_trained(self) -> bool:
        """Whether int8 weights are as training leaves them, and not uniform with a zero point."""
        return self.kind == "int8" and self.group in ("sweep", "gemv")

    @property
    def name(self) -> str:
        return f"{self.kind} {self.group} {'x'.join(map(str, self.shape))}"


class Model(NamedTuple):
    """One of MLPerf Tiny's, whose files are in ../shared/models."""

    title: str
    stem: str
    reach: float = 1.4

    @property
    def name(self) -> str:
        return f"model {self.title}"


class Network(NamedTuple):
    """An ONNX model, on one image or 128 tokens. `stem` is its name in `networks.py`."""

    group: str
    stem: str
    reach: float

    @property
    def is_winograd(self) -> bool:
        return "Winograd" in self.group

    @property
    def name(self) -> str:
        return f"{self.group} {self.stem}"


class Stream(NamedTuple):
    """A network's requests of many sizes, against the peers or our own fixed-shape programs."""

    stem: str
    reach: float
    is_against_fixed: bool = False

    @property
    def name(self) -> str:
        return f"any size {self.stem}{', against fixed' * self.is_against_fixed}"


class Shipped(NamedTuple):
    """A model of `shipped.py`, in our session against ONNX Runtime's."""

    stem: str
    reach: float = 0.95

    @property
    def name(self) -> str:
        return f"shipped {self.stem}"


EXPORTS = tuple(
    f"{model}-{exporter}"
    for model in ("mpnet", "t5", "dinov2", "detr", "unet", "lstm")
    for exporter in ("torchscript", "dynamo")
)
SHIPPED = "rapidocr-det", "rapidocr-cls", "rapidocr-rec", "silero-vad", "magika", "piper", *EXPORTS

Row = Case | Layer | Model | Network | Stream | Shipped


_SHORT_SWEEP = 6
_TINY = (2, 3, 2), (24, 48, 40), (64, 64, 32)
_LARGE = (128, 384, 1536), (1024, 1024, 1024)
_CONVOLUTIONAL = "resnet18", "resnet50", "mobilenetv2"


def mean_reaches(has_dot: bool) -> dict[str, float]:
    """Rows whose names start so get a line for their geometric mean, and one for their worst.

    `has_dot` says whether the target has an exact dot product of bytes, as VNNI has.
    """
    short = dict.fromkeys(("f32 per-call", "int8 per-call", "bf16", "f16", "f64", "fp8"), 1.0)
    int8 = dict.fromkeys(("int8 sweep", "int8 uniform"), 1.15 if has_dot else 1.0)
    convolutions = {group: mean for group, (mean, _) in layers.REACHES.items()}
    return {"f32 sweep": 1.10, **int8, **short, **convolutions, "shipped": 1.15}


def _products(seed: int, has_dot: bool) -> Iterator[Case]:
    shapes, worst_int8 = sweep.shapes(seed), 1.0 if has_dot else 0.9
    yield from (Case("f32", "sweep", shape, True, 0.95) for shape in shapes)
    for group in ("sweep", "uniform"):
        yield from (Case("int8", group, shape, True, worst_int8) for shape in shapes)
    few = shapes[:_SHORT_SWEEP]
    for kind in ("f32", "int8"):
        yield from (Case(kind, "per-call", shape, False, 1.0) for shape in few)
    for kind in ("bf16", "f16", "f64", "fp8"):
        yield from (Case(kind, "constant", shape, True, 1.0) for shape in few)
    for is_constant, group in ((True, "tiny constant"), (False, "tiny per-call")):
        yield from (Case("int8", group, shape, is_constant, 3.0) for shape in _TINY)
    yield Case("int8", "gemv", (1, 4096, 4096), True, 1.2)
    yield from (Case("kernel", "dense_relu", shape, True, 0.9) for shape in _LARGE)


def rows(seed: int, has_dot: bool, every_layer: bool = False) -> list[Row]:
    return [
        *_products(seed, has_dot),
        *layers.rows(seed, every_layer),
        Model("anomaly", "ad01_int8"),
        Model("keywords", "kws_int8"),
        Model("ResNet-8", "resnet8_int8"),
        *(Network("network", stem, 1.10) for stem in _CONVOLUTIONAL),
        *(Network("network", f"{stem}-int8", 1.20) for stem in _CONVOLUTIONAL),
        Network("network with Winograd", "resnet18", 1.4),
        *(Network("network", stem, 1.15) for stem in ("minilm", "bert", "vit")),
        *(Network("network", f"{stem}-int8", 1.30) for stem in ("minilm", "bert")),
        *(Stream(stem, 1.1) for stem in ("minilm", "minilm-int8", "distilgpt2")),
        *(Stream(stem, 0.93, is_against_fixed=True) for stem in ("minilm", "minilm-int8")),
        Stream("resnet18-any-size", 1.0),
        *map(Shipped, SHIPPED),
    ]
