"""Writes a Llama, Qwen 2 or Qwen 3 checkpoint as a GGUF file, with its vocabulary.

    python scripts/make_gguf.py HuggingFaceTB/SmolLM2-135M-Instruct smollm2.gguf --type Q8_0

The checkpoint is a repository on Hugging Face, or a folder, of safetensors. It needs the
`decoders` and `networks` extras. llama.cpp loads the result too.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

try:
    import gguf
    import ml_dtypes  # noqa: F401  It teaches NumPy, and so safetensors, bfloat16.
    import numpy as np
    from safetensors import SafetensorError, safe_open
except ImportError as error:
    raise SystemExit(f"This needs {error.name}: pip install '.[decoders,networks]'") from None

TYPES = ("F32", "F16", "Q8_0", "Q5_0", "Q4_0")
_ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
}
# GGUF stores only a name for the way that text is cut into words. These differ over digits.
_PRE_TOKENIZERS = {'"Digits"': "smollm", "p{N}{1,3}|": "llama-bpe", "p{N}|": "qwen2"}


def write_gguf(checkpoint: str, target: Path, kind: str = "Q8_0") -> None:
    folder = _folder(checkpoint)
    config = json.loads((folder / "config.json").read_bytes())
    if (name := config.get("model_type")) not in _ARCHITECTURES:
        raise ValueError(f"its model type is {name}, not one of {', '.join(_ARCHITECTURES)}")
    writer = gguf.GGUFWriter(target, name)
    writer.add_name(Path(checkpoint).name)
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if kind == "F32" else f"MOSTLY_{kind}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_sizes(writer, config)
    _add_vocabulary(writer, folder, config["vocab_size"])
    for tensor, weights in _tensors(folder, config):
        stored = gguf.GGMLQuantizationType[kind]
        if weights.ndim == 1 or weights.shape[-1] % gguf.GGML_QUANT_SIZES[stored][0]:
            stored = gguf.GGMLQuantizationType.F32
        writer.add_tensor(tensor, gguf.quantize(weights, stored), raw_dtype=stored)
    try:
        with closing(writer):
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
    except BaseException:  # A full disk or Ctrl-C must not leave a part in the next attempt's way.
        target.unlink(missing_ok=True)
        raise


def _folder(checkpoint: str) -> Path:
    if Path(checkpoint).is_dir():
        return Path(checkpoint)
    from huggingface_hub import snapshot_download

    wanted = ["*config.json", "tokenizer.json", "model*.safetensors"]
    return Path(snapshot_download(checkpoint, allow_patterns=wanted))


def _add_sizes(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    rotary = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if rotary.get("rope_type", rotary.get("type", "default")) != "default":
        raise ValueError("it scales its rotary embedding, which this script does not write")
    if config.get("use_sliding_window") or config.get("hidden_act", "silu") != "silu":
        raise ValueError("it has a sliding window or an activation other than SiLU")
    heads = config["num_attention_heads"]
    depth = config.get("head_dim") or config["hidden_size"] // heads
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads") or heads)
    writer.add_key_length(depth)
    writer.add_value_length(depth)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(depth)
    writer.add_rope_freq_base(float(rotary.get("rope_theta") or config.get("rope_theta", 10_000)))


def _add_vocabulary(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    cuts = json.dumps(tokenizer["pre_tokenizer"])
    known = [name for sign, name in _PRE_TOKENIZERS.items() if sign in cuts]
    if not known or '"ByteLevel"' not in cuts:
        print("This tokenizer is left out; give `augend generate` --tokenizer tokenizer.json")
        writer.add_tokenizer_model("none")
        return
    tokens = [(f"[PAD{index}]", gguf.TokenType.UNUSED) for index in range(size)]
    for text, index in tokenizer["model"]["vocab"].items():
        tokens[index] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(known[0])
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    gguf.SpecialVocab(folder, load_merges=True, n_vocab=size).add_to_gguf(writer, quiet=True)


def _tensors(folder: Path, config: dict[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    architecture = _ARCHITECTURES[config["model_type"]]
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"]}
    heads["k_proj"] = config.get("num_key_value_heads") or heads["q_proj"]
    if not (files := sorted(folder.glob("model*.safetensors"))):
        raise ValueError("it has no model.safetensors")
    for file in files:
        with safe_open(file, "numpy") as stored:
            for source in stored.keys():  # noqa: SIM118
                if source.endswith(".inv_freq"):
                    continue
                if not (name := names.get_name(source, (".weight", ".bias"))):
                    raise ValueError(f"GGUF has no name for its tensor {source}")
                weights = stored.get_tensor(source).astype(np.float32)
                count = heads.get(source.split(".")[-2])
                if count and architecture == gguf.MODEL_ARCH.LLAMA:
                    # The checkpoint rotates a head's halves, and GGUF's Llama its neighbours.
                    halves = weights.reshape(count, 2, -1, *weights.shape[1:])
                    weights = halves.swapaxes(1, 2).reshape(weights.shape)
                yield name, weights


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkpoint", help="a repository on Hugging Face, or a folder")
    parser.add_argument("file", type=Path, help="the GGUF file to write")
    parser.add_argument("--type", choices=TYPES, default="Q8_0", help="default: Q8_0")
    arguments = parser.parse_args()
    if arguments.file.exists():
        parser.exit(2, f"{arguments.file} exists; remove it, or give another name\n")
    try:
        write_gguf(arguments.checkpoint, arguments.file, arguments.type)
    except (ImportError, KeyError, OSError, SafetensorError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        parser.exit(2, f"{arguments.checkpoint} cannot be written as GGUF: {cause}\n")
