"""Models as their authors ship them or as PyTorch exports them, and inputs like their clients'."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from importlib import metadata
from pathlib import Path

import numpy as np

from benchmarks.cases import EXPORTS
from benchmarks.networks import built, downloaded, images
from benchmarks.work import Array, Contender

_PACKAGED = {
    "rapidocr-det": ("rapidocr", "rapidocr/models/PP-OCRv6_det_small.onnx"),
    "rapidocr-cls": ("rapidocr", "rapidocr/models/ch_ppocr_mobile_v2.0_cls_mobile.onnx"),
    "rapidocr-rec": ("rapidocr", "rapidocr/models/PP-OCRv6_rec_small.onnx"),
    "silero-vad": ("silero-vad", "silero_vad/data/silero_vad.onnx"),
    "magika": ("magika", "magika/models/standard_v3_3/model.onnx"),
}
_VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_IMAGES = {
    "rapidocr-det": ("x", 1, 736, 992),
    "rapidocr-cls": ("x", 6, 48, 192),
    "rapidocr-rec": ("x", 6, 48, 320),
    "dinov2": ("pixel_values", 1, 224, 224),
    "detr": ("pixel_values", 1, 480, 640),
    "unet": ("image", 1, 256, 256),
}
"""The input's name, and its usual batch, height and width."""
_TOLERANCE = 2e-4
LINES = (
    "The quick brown fox jumps over the lazy dog.",
    "Invoice 2041 is due on 17 March.",
    "Platform 9, departures to Lisbon",
)


def onnx_file(name: str) -> Path:
    """The file of one of `cases.SHIPPED`."""
    if name in _PACKAGED:
        package, file = _PACKAGED[name]
        return Path(str(metadata.distribution(package).locate_file(file)))
    if name == "piper":
        downloaded(_VOICE[0], f"{_VOICE[1]}.json")  # Its client looks for this beside the model.
        return downloaded(*_VOICE)
    assert name in EXPORTS, name
    return built(name, partial(_export, name))


def _export(name: str, target: Path) -> None:
    from benchmarks.exports import export

    model, exporter = name.split("-")
    export(model, exporter, seeded_inputs(name, is_small=True), target)


def seeded_inputs(name: str, seed: int = 0, *, is_small: bool = False) -> dict[str, Array]:
    """One usual call's inputs, or a batch of two smaller ones."""
    random, model = np.random.default_rng(seed), name.split("-")[0] if name in EXPORTS else name
    batch, length = (2, 23) if is_small else (1, 128)
    if model in _IMAGES:
        key, usual, height, width = _IMAGES[model]
        if is_small:
            height, width = (48, 96) if height == 48 else (128, 160)
        shape = (batch if is_small else usual, 3, height, width)
        return {key: _printed(*shape) if key == "x" else images(random, shape)}
    if model == "silero-vad":
        return {
            "input": random.normal(0, 0.1, (batch, 576)).astype(np.float32),
            "state": random.normal(0, 0.3, (2, batch, 128)).astype(np.float32),
            "sr": np.array(16_000),
        }
    if model == "magika":
        text = np.frombuffer(" ".join(random.choice(LINES, 200)).encode(), np.uint8)
        return {"bytes": text[: batch * 2048].reshape(batch, 2048).astype(np.int32)}
    if model == "piper":
        # Phonemes alternate with padding, between the marks for the start and the end.
        spoken = [n for phoneme in random.integers(14, 39, length // 2) for n in (phoneme, 0)]
        return {
            "input": np.array([[1, 0, *spoken, 2]]),
            "input_lengths": np.array([len(spoken) + 3]),
            "scales": np.array([0, 1, 0], np.float32),  # No noise, and the usual pace.
        }
    tokens = {"input_ids": random.integers(1000, 30_000, (batch, length))}
    mask = np.tile(np.arange(length) < length - length // 8, (batch, 1)).astype(np.int64)
    return tokens if model == "lstm" else tokens | {"attention_mask": mask}


def page(height: int, width: int, first: int = 0) -> Array:
    """An RGB image of `LINES`, repeated from the `first` on."""
    from PIL import Image, ImageDraw

    draw = ImageDraw.Draw(image := Image.new("RGB", (width, height), "white"))
    for row, top in enumerate(range(6, height - 40, 80), first):
        draw.text((10, top), LINES[row % len(LINES)], "black", font_size=30)
    return np.array(image)


def _printed(batch: int, _: int, height: int, width: int) -> Array:
    pages = np.stack([page(height, width, first) for first in range(batch)])
    return np.ascontiguousarray(pages.transpose(0, 3, 1, 2) / 127.5 - 1, np.float32)


def agree(results: Sequence[Array], expected: Sequence[Array]) -> bool:
    """Whether each output has the expected shape and type, and is off only by rounding."""
    return all(
        (x.shape, x.dtype) == (y.shape, y.dtype)
        and np.linalg.norm(x - y) <= _TOLERANCE * np.linalg.norm(y)
        for x, y in zip(results, expected, strict=True)
    )


def contenders(name: str, threads: int, target: str) -> list[Contender]:
    """Our session and ONNX Runtime's, made and run as a client would."""
    import onnxruntime

    import augend.onnxruntime

    path, inputs, calls = onnx_file(name), seeded_inputs(name), {}
    for title, module, keywords in (
        ("Augend", augend.onnxruntime, {"target": target}),
        ("ONNX Runtime", onnxruntime, {}),
    ):
        options = module.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
        options.log_severity_level = 3  # It would warn in each call of a wrongly declared shape.
        calls[title] = partial(module.InferenceSession(path, options, **keywords).run, None, inputs)
    is_right = partial(agree, expected=calls["ONNX Runtime"]())
    return [Contender(title, call, is_right) for title, call in calls.items()]
