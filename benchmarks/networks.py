"""Real networks as files, downloaded or built when first asked for, and inputs for them.

Weights come from Hugging Face, except MobileNetV2's, which are seeded.
"""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.work import Array

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "augend-networks"
_CALIBRATION_SEEDS = range(100, 108)
_TEXT_NETWORKS = ("minilm", "bert")
DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"


def downloaded(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, file)
    return Path(cached if isinstance(cached, str) else hf_hub_download(repository, file))


def _written(architecture: str, repository: str | None, target: Path, **options: Any) -> None:
    from safetensors.numpy import load_file

    from benchmarks import graphs

    weights = [load_file(downloaded(repository, "model.safetensors"))] if repository else []
    target.write_bytes(getattr(graphs, architecture)(*weights, **options).SerializeToString())


def _beside(source: str, target: Path) -> Path:
    """A copy, as the quantiser writes next to its input and two may be at work."""
    return Path(shutil.copy(onnx_file(source), target.parent))


def _static(source: str, form: str, activations: str, target: Path) -> None:
    """Weights are i8, with a scale for each channel."""
    from onnxruntime import quantization

    class Images(quantization.CalibrationDataReader):
        batches: Iterator[Any] = (seeded_inputs(source, seed) for seed in _CALIBRATION_SEEDS)

        def get_next(self) -> Any:
            return next(self.batches, None)

    quantization.quantize_static(
        _beside(source, target),
        target,
        Images(),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType[activations],
        per_channel=True,
    )


def _dynamic(source: str, target: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(_beside(source, target), target, per_channel=True)


_PUBLISHED = {"minilm": "onnx/model.onnx", "minilm-int8": "onnx/model_quantized.onnx"}
_BUILT: dict[str, Callable[[Path], None]] = {
    "resnet18": partial(_written, "resnet", "timm/resnet18.a1_in1k"),
    "resnet18-any-size": partial(
        _written, "resnet", "timm/resnet18.a1_in1k", sides=("height", "width")
    ),
    "resnet18-int8": partial(_static, "resnet18", "QDQ", "QUInt8"),
    "resnet18-int8-signed": partial(_static, "resnet18", "QDQ", "QInt8"),
    "resnet18-int8-qlinear": partial(_static, "resnet18", "QOperator", "QUInt8"),
    "resnet50": partial(_written, "resnet", "timm/resnet50.a1_in1k"),
    "resnet50-int8": partial(_static, "resnet50", "QDQ", "QUInt8"),
    "mobilenetv2": partial(_written, "mobilenet_v2", None),
    "mobilenetv2-int8": partial(_static, "mobilenetv2", "QDQ", "QUInt8"),
    "bert": partial(_written, "bert", "google-bert/bert-base-uncased"),
    "bert-int8": partial(_dynamic, "bert"),
    "vit": partial(_written, "vit", "google/vit-base-patch16-224"),
    "distilgpt2": partial(_written, "gpt2", "distilbert/distilgpt2"),
}
NETWORKS = (*_BUILT, *_PUBLISHED)


def onnx_file(name: str) -> Path:
    """The file of one of `NETWORKS`. Its batch and length are dynamic."""
    if name in _PUBLISHED:
        return downloaded("Xenova/all-MiniLM-L6-v2", _PUBLISHED[name])
    return built(name, _BUILT[name])


def gguf_file(kind: str) -> Path:
    """SmolLM2-135M in "F32", or as llama.cpp quantises it to a type such as "Q4_0"."""

    def write(target: Path) -> None:
        if kind == "F32":
            from scripts.make_gguf import write_gguf

            write_gguf(DECODER, target, kind)
        else:
            from benchmarks.peers.with_llama_cpp import quantize

            quantize(gguf_file("F32"), target, kind)

    return built(f"smollm2-{kind}", write, ".gguf")


def built(name: str, write: Callable[[Path], None], suffix: str = ".onnx") -> Path:
    """The file that `write` makes, which is kept for later runs."""
    path = _CACHE / f"{name}{suffix}"
    if not path.exists():
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        _CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_CACHE) as folder:
            write(unfinished := Path(folder) / path.name)
            unfinished.replace(path)
    return path


def seeded_inputs(name: str, seed: int = 0, batch: int = 1, length: int = 128) -> dict[str, Array]:
    """Images with detail at every scale, or tokens whose last eighth is masked."""
    random = np.random.default_rng(seed)
    if name == "distilgpt2":
        return decoder_inputs(random.integers(0, 50_000, (batch, length)))
    if name.startswith(_TEXT_NETWORKS):
        places = np.tile(np.arange(length), (batch, 1))
        return {
            "input_ids": random.integers(1000, 30000, (batch, length)),
            "attention_mask": (places < length - length // 8).astype(np.int64),
            "token_type_ids": (places >= length // 2).astype(np.int64),
        }
    return {"image": images(random, (batch, 3, 224, 224))}


def images(random: np.random.Generator, shape: tuple[int, int, int, int]) -> Array:
    """The sides must be multiples of 32."""
    *lead, height, width = shape
    octaves = [
        np.kron(random.normal(0, 0.4, (*lead, height // n, width // n)), np.ones((n, n)))
        for n in (1, 2, 4, 8, 16, 32)
    ]
    return np.sum(octaves, axis=0).astype(np.float32)


def decoder_inputs(tokens: Array, past: Sequence[Array] = ()) -> dict[str, Array]:
    """For distilgpt2. `past` is what the call before gave after its logits, or is empty."""
    (batch, length), parts = tokens.shape, [f"{n}.{x}" for n in range(6) for x in ("key", "value")]
    past = past or [np.zeros((batch, 12, 0, 64), np.float32)] * len(parts)
    start = past[0].shape[2]
    return {
        "input_ids": tokens,
        **{f"past_key_values.{part}": x for part, x in zip(parts, past, strict=True)},
        "attention_mask": np.ones((batch, start + length), np.int64),
        "position_ids": np.tile(np.arange(start, start + length), (batch, 1)),
    }
