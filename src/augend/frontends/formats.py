"""Tells what a file is from its content. Nothing in it is unpacked or run."""

from __future__ import annotations

import re
from typing import Literal, TypeAlias

from augend.errors import InputError

Format: TypeAlias = Literal["TOSA", "ONNX", "StableHLO"]

_HEAD_BYTES = 1 << 16
_MLIR_BYTECODE = b"ML\xefR"
_MLIR_TEXT = rb'(?m)^[ \t]*"?(builtin\.)?(module|func\.func)\b'

_GIVE_MODEL = "give an ONNX model, a TOSA 1.0 flatbuffer or StableHLO"
_FROM_PYTORCH = "export the model to ONNX with torch.onnx.export"
_SERIALIZE = "write it as a flatbuffer with `tosa-translate --serialize` from tosa-tools"

_FORMATS: tuple[tuple[bytes, Format], ...] = (
    (rb"....TOSA", "TOSA"),
    # A protocol buffer with a small IR version, then the tag of another field of a model.
    (rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", "ONNX"),
)

# How a file starts, what it is, and what to do.
_OTHER_FILES = (
    (rb"\Z", "is empty", "download or export it again"),
    (
        rb"version https://git-lfs",
        "is a Git LFS pointer, not the model itself",
        "fetch the model with `git lfs pull`",
    ),
    (
        rb"....TFL3",
        "is a TFLite model",
        "convert it to TOSA 1.0 with tosa-converter-for-tflite, as docs/models/tosa.md shows",
    ),
    (rb"....ORTM", "is in ONNX Runtime's own format", "give the .onnx file that it was made from"),
    (rb"....ET\d\d", "is a PyTorch (ExecuTorch) program", "give the .tosa file made on export"),
    (rb"PK\x03\x04.*(data\.pkl|archive_format)", "is a PyTorch file", _FROM_PYTORCH),
    (rb"\x80[\x02-\x05]", "is a Python pickle, such as an old PyTorch file", _FROM_PYTORCH),
    (rb"\x93NUMPY|PK\x03\x04.{26,300}\.npy", "holds NumPy arrays, not a model", _GIVE_MODEL),
    (rb"PK\x03\x04|\x1f\x8b", "is a compressed archive", "unpack it and give the model inside"),
    (rb'....\0\0\0\0\{"', "is a safetensors file, which holds weights but no graph", _GIVE_MODEL),
    (rb"GGUF", "is a GGUF file", "load it with ag.load_decoder, or run `augend generate`"),
    (rb"\x89HDF", "is an HDF5 file, such as a Keras model", "convert it to TFLite, then to TOSA"),
    (rb"(?i)\s*<(!doctype|html)", "is a web page, not a model", "download the raw file"),
    (rb"\s*\{", "is JSON text", _GIVE_MODEL),
    (rb".{1,7}\Z", "is cut off: it has only a few bytes", "download or export it again"),
)


def kind_of(head: bytes) -> str | None:
    """What a file that starts like this is, as a sentence goes on after its name."""
    models = ((start, f"is a model in {kind}'s format") for start, kind in _FORMATS)
    known = (*models, *(row[:2] for row in _OTHER_FILES))
    found = (what for start, what in known if re.match(start, head, re.DOTALL))
    return next((what.removesuffix(", not a model") for what in found), None)


def recognise(data: bytes, name: str) -> Format:
    """The model's format. Any other file is an InputError that says what it is."""
    head = data[:_HEAD_BYTES]
    for start, kind in _FORMATS:
        if re.match(start, head, re.DOTALL):
            return kind
    for start, what, advice in _OTHER_FILES:
        if re.match(start, head, re.DOTALL):
            raise InputError(f"{name} {what}; {advice}")
    if head.startswith(_MLIR_BYTECODE) or re.search(_MLIR_TEXT, head):
        # Bytecode keeps the names of its dialects near its end.
        if b"stablehlo" in data or b"vhlo" in data:
            return "StableHLO"
        if b"tosa" in data:
            raise InputError(f"{name} is TOSA in MLIR form; {_SERIALIZE}")
        # A small function from JAX may have no operation of StableHLO's own.
        if b"chlo" in data or b"mhlo" in data:
            return "StableHLO"
        raise InputError(f"{name} is MLIR of a dialect that Augend does not read; {_GIVE_MODEL}")
    if re.search(_MLIR_BYTECODE + rb".StableHLO_v", data, re.DOTALL):
        raise InputError(
            f"{name} has StableHLO inside it, as the result of jax.export's serialize() has; "
            "give the `mlir_module_serialized` of the exported function"
        )
    raise InputError(
        f"{name} is not in a model format that Augend knows, or is corrupt; {_GIVE_MODEL}"
    )
