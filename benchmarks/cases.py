"""The rows of the table, and the ratio that each should reach."""

from __future__ import annotations

from typing import Literal, NamedTuple

Kind = Literal["int8", "f32", "bf16", "kernel"]


class Case(NamedTuple):
    """An M x K x N product. `constant` weights are known before the timing starts."""

    kind: Kind
    group: str
    shape: tuple[int, int, int]
    constant: bool
    reach: float

    @property
    def name(self) -> str:
        weights = "constant" if self.constant else "per-call"
        return f"{self.kind} {self.group} {'x'.join(map(str, self.shape))} {weights}"


class Layer(NamedTuple):
    """An f32 NCHW convolution of one square image, with constant weights and padding k // 2."""

    group: str
    inputs: int
    outputs: int
    size: int
    side: int
    stride: int = 1

    @property
    def is_winograd(self) -> bool:
        return "winograd" in self.group

    @property
    def reach(self) -> float:
        return 1.5 if self.is_winograd else 1.0

    @property
    def name(self) -> str:
        step = f" stride {self.stride}" * (self.stride > 1)
        shape = f"{self.inputs}->{self.outputs} {self.size}x{self.size}{step} at {self.side}"
        return f"{self.group} {shape}"

    @property
    def result_side(self) -> int:
        return (self.side - 1) // self.stride + 1


class Model(NamedTuple):
    """One of MLPerf Tiny's, whose files are in ../shared/models."""

    title: str
    stem: str
    reach: float = 1.0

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


SHIPPED_MEAN_REACH = 1.15
EXPORTS = tuple(
    f"{model}-{exporter}"
    for model in ("mpnet", "t5", "dinov2", "detr", "unet", "lstm")
    for exporter in ("torchscript", "dynamo")
)
SHIPPED = "rapidocr-det", "rapidocr-cls", "rapidocr-rec", "silero-vad", "magika", "piper", *EXPORTS

Row = Case | Layer | Model | Network | Stream | Shipped


def _rows(
    kind: Kind, group: str, shapes: str, *, constant: float = 0, per_call: float = 0
) -> list[Case]:
    """One row per shape for each way of passing the weights that is given a ratio."""
    sizes = [[int(size) for size in shape.split("x")] for shape in shapes.split()]
    return [
        Case(kind, group, (m, k, n), is_constant, reach)
        for is_constant, reach in ((True, constant), (False, per_call))
        if reach
        for m, k, n in sizes
    ]


_LARGE = "128x384x1536 512x512x512 1024x1024x1024"
_OTHER_NETWORKS = "resnet50", "mobilenetv2", "bert", "vit"
_SQUARES = (64, 64, 3, 56), (256, 256, 3, 14)
_OTHERS = (128, 128, 3, 28), (96, 160, 3, 37), (512, 512, 3, 7)

CASES: list[Row] = [
    *_rows("int8", "tiny", "2x3x2 32x64x32 64x64x32", constant=3.0, per_call=3.0),
    *_rows("int8", "large", _LARGE, constant=1.05, per_call=1.05),
    *_rows("int8", "gemv", "1x4096x4096", constant=1.2, per_call=3.0),
    *_rows("int8", "ragged", "37x1001x53 197x768x1000", constant=1.05, per_call=1.05),
    *_rows("kernel", "dense_relu", _LARGE, constant=0.9),
    *_rows("f32", "tiny", "64x64x64", per_call=1.2),
    *_rows("f32", "large", "512x512x512 1024x1024x1024", constant=1.0, per_call=1.0),
    *_rows("f32", "gemv", "1x4096x4096", constant=1.0, per_call=1.0),
    *_rows("bf16", "large", "512x512x512 1024x1024x1024", constant=1.0, per_call=1.0),
    *_rows("bf16", "gemv", "1x4096x4096", constant=1.0, per_call=1.0),
    *(Layer(group, *shape) for group in ("conv", "winograd") for shape in _SQUARES),
    Layer("conv", 3, 64, 7, 224, 2),
    Layer("conv", 256, 64, 1, 56),
    Model("anomaly", "ad01_int8"), Model("keywords", "kws_int8"), Model("ResNet-8", "resnet8_int8"),
    Network("network", "resnet18-int8", 1.15),
    Network("network", "resnet18", 1.05), Network("network with Winograd", "resnet18", 1.4),
    Network("network", "minilm-int8", 1.25), Network("network", "minilm", 1.05),
    *(Stream(stem, 1.1) for stem in ("minilm", "minilm-int8", "distilgpt2")),
    *(Stream(stem, 0.93, is_against_fixed=True) for stem in ("minilm", "minilm-int8")),
    Stream("resnet18-any-size", 1.0),
    *map(Shipped, SHIPPED),
    # Other shapes of the same classes, to show that nothing is tuned to the ones above.
    *_rows("int8", "unlisted tiny", "5x7x3 24x48x40", per_call=3.0),
    *_rows("int8", "unlisted large", "256x1024x256 384x1536x384 640x640x1280",
           constant=1.05, per_call=1.05),
    *_rows("int8", "unlisted gemv", "1x3072x5120", constant=1.2, per_call=3.0),
    *_rows("int8", "unlisted ragged", "61x515x93 301x333x777", constant=1.05, per_call=1.05),
    *(Layer(f"unlisted {group}", *shape) for group in ("conv", "winograd") for shape in _OTHERS),
    Layer("unlisted conv", 64, 128, 3, 56, 2),
    Layer("unlisted conv", 3, 32, 3, 208),
    Layer("unlisted conv", 128, 512, 1, 28),
    *(Network("unlisted network", stem, 1.05) for stem in _OTHER_NETWORKS),
    *(Network("unlisted network", f"{stem}-int8", 1.15) for stem in ("resnet50", "mobilenetv2")),
    Network("unlisted network", "bert-int8", 1.25),
]  # fmt: skip
