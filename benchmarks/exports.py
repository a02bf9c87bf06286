"""Models that PyTorch exports, with the dynamic axes that their users would ask for.

Weights come from Hugging Face, except the U-Net's and the LSTM's, which are seeded.
"""

from __future__ import annotations

import re
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.networks import downloaded
from benchmarks.work import Array


class _Outputs(nn.Module):
    """Takes a transformers model's inputs in order, and gives the named fields of its result."""

    def __init__(self, model: nn.Module, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, inputs, strict=True)))
        return tuple(result[name] for name in self.outputs)


def _block(inputs: int, outputs: int) -> nn.Module:
    layers = []
    for depth in (inputs, outputs):
        layers += [nn.Conv2d(depth, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class _UNet(nn.Module):
    """It goes up in both of the usual ways: by a transposed convolution, and by interpolation."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList([_block(3, 32), _block(32, 64), _block(64, 128)])
        self.bottom, self.head = _block(128, 256), nn.Conv2d(32, 2, 1)
        self.up = nn.ModuleList(
            [
                nn.ConvTranspose2d(256, 128, 2, stride=2),
                nn.ConvTranspose2d(128, 64, 2, stride=2),
                nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
            ]
        )
        self.merge = nn.ModuleList([_block(256, 128), _block(128, 64), _block(96, 32)])

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for down in self.down:
            skips.append(x := down(x))
            x = nn.functional.max_pool2d(x, 2)
        x = self.bottom(x)
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


class _Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(30_000, 128), nn.Linear(512, 17)
        self.lstm = nn.LSTM(128, 256, num_layers=2, batch_first=True, bidirectional=True)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.lstm(self.embedding(tokens))[0])


_RESNET_NAMES = {
    r"model\.conv1": "model.embedder.embedder.convolution",
    r"model\.bn1": "model.embedder.embedder.normalization",
    r"layer(\d)\.": lambda found: f"encoder.stages.{int(found[1]) - 1}.layers.",
    r"conv(\d)": lambda found: f"layer.{int(found[1]) - 1}.convolution",
    r"bn(\d)": lambda found: f"layer.{int(found[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
}


def _detr() -> nn.Module:
    """Its weights go into transformers' own ResNet, since timm's would need torchvision."""
    import transformers
    from safetensors.torch import load_file

    weights = load_file(downloaded("facebook/detr-resnet-50", "model.safetensors"))
    for old, new in _RESNET_NAMES.items():
        weights = {re.sub(old, new, name): x for name, x in weights.items()}
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig(backbone_config=backbone, num_labels=91)
    model, found = transformers.DetrForObjectDetection.from_pretrained(
        None, config=config, state_dict=weights, output_loading_info=True
    )
    assert not found["missing_keys"], found["missing_keys"]
    return model


def _module(model: str, inputs: list[str]) -> tuple[nn.Module, list[str]]:
    """The module, and the names of its outputs."""
    if model in ("unet", "lstm"):
        torch.manual_seed(0)
        return _UNet() if model == "unet" else _Tagger(), ["logits"]
    import transformers

    if model == "detr":
        return _Outputs(_detr(), inputs, outputs := ["logits", "pred_boxes"]), outputs
    kind, repository = {
        "mpnet": ("MPNetModel", "sentence-transformers/all-mpnet-base-v2"),
        "t5": ("T5EncoderModel", "google-t5/t5-small"),
        "dinov2": ("Dinov2Model", "facebook/dinov2-small"),
    }[model]
    loaded = getattr(transformers, kind).from_pretrained(repository)
    return _Outputs(loaded, inputs, outputs := ["last_hidden_state"]), outputs


def export(model: str, exporter: str, examples: dict[str, Array], target: Path) -> None:
    """The examples' batch must be more than 1, or the dynamo exporter fixes it."""
    axes = {
        name: {0: "batch", 2: "height", 3: "width"} if x.ndim == 4 else {0: "batch", 1: "tokens"}
        for name, x in examples.items()
    }
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        module, outputs = _module(model, list(examples))
        options: dict[str, Any] = {"dynamo": False, "dynamic_axes": axes, "opset_version": 17}
        if exporter == "dynamo":
            shapes = tuple(axes.values())
            options = {"dynamic_shapes": (shapes,) if isinstance(module, _Outputs) else shapes}
        torch.onnx.export(
            module.eval(),
            tuple(map(torch.from_numpy, examples.values())),
            target,
            input_names=list(examples),
            output_names=outputs,
            external_data=False,
            verbose=False,
            **options,
        )
