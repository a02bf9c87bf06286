"""Writes small GGUF files of seeded weights, in any type."""

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from augend.frontends.gguf.reader import GGUF

FLOAT_TYPES = ("F32", "F16", "BF16")
BLOCK_TYPES = ("Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K", "MXFP4")
# Where a block's f16 fields start, and their sizes for weights that spread by about 1.
_K_SCALES = {
    "Q4_K": {0: 1 / 200, 2: 1 / 27},
    "Q5_K": {0: 1 / 400, 2: 1 / 26},
    "Q6_K": {208: 1 / 1400},
}


def random_tensor(rng, kind, shape, spread=1.0):
    """Stored weights around zero. `gguf` cannot encode K types, so those are random blocks."""
    if kind not in _K_SCALES:
        return gguf.quantize(rng.normal(0, spread, shape).astype(np.float32), Type[kind])
    weights, nbytes = gguf.GGML_QUANT_SIZES[Type[kind]]
    blocks = rng.integers(0, 256, (np.prod(shape) // weights, nbytes), np.uint8)
    for at, size in _K_SCALES[kind].items():
        halves = rng.uniform(0.5, 1.5, (len(blocks), 1)) * size * spread
        blocks[:, at : at + 2] = halves.astype(np.float16).view(np.uint8)
    return blocks.reshape(*shape[:-1], -1)


def decoded(stored, kind):
    return gguf.dequantize(stored, Type[kind])


def write_gguf(path, architecture, metadata, tensors, **options):
    """`tensors` maps a name to what is stored, and its type. Metadata of None is left out."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in metadata.items():
        if type(value) is int and value >= 0:  # llama.cpp wants these unsigned.
            writer.add_uint32(key, value)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, (stored, kind) in tensors.items():
        writer.add_tensor(name, stored, raw_dtype=Type[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def opened(data):
    return GGUF(lambda start, length: data[start : start + length], len(data))


def tiny_decoder(
    path,
    kind="F32",
    architecture="llama",
    *,
    width=None,
    layers=2,
    heads=4,
    kv_heads=2,
    vocabulary=96,
    tied=False,
    seed=0,
    metadata=None,
):
    """Writes a Llama, Qwen 2 or Qwen 3, and gives each tensor's f32 values under its GGUF name."""
    rng, width = np.random.default_rng(seed), width or (256 if kind in _K_SCALES else 64)
    depth, hidden = width // heads, 2 * width
    queries, keys = heads * depth, kv_heads * depth
    layer = {"attn_norm.weight": (width,), "ffn_norm.weight": (width,)}
    for name, size in ("attn_q", queries), ("attn_k", keys), ("attn_v", keys):
        layer[f"{name}.weight"] = size, width
        if architecture == "qwen2":
            layer[f"{name}.bias"] = (size,)
    if architecture == "qwen3":
        layer |= {"attn_q_norm.weight": (depth,), "attn_k_norm.weight": (depth,)}
    layer |= {"attn_output.weight": (width, queries), "ffn_down.weight": (width, hidden)}
    layer |= {"ffn_gate.weight": (hidden, width), "ffn_up.weight": (hidden, width)}
    shapes = {"token_embd.weight": (vocabulary, width), "output_norm.weight": (width,)}
    shapes |= {} if tied else {"output.weight": (vocabulary, width)}
    shapes |= {f"blk.{n}.{name}": shape for n in range(layers) for name, shape in layer.items()}

    tensors = {}
    for name, shape in shapes.items():
        if len(shape) == 2:
            tensors[name] = random_tensor(rng, kind, shape, shape[1] ** -0.5), kind
        else:
            tensors[name] = random_tensor(rng, "F32", shape, 0.2) + ("norm" in name), "F32"
    sizes = {
        "vocab_size": vocabulary,
        "context_length": 512,
        "block_count": layers,
        "embedding_length": width,
        "feed_forward_length": hidden,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 10_000.0,
    }
    own = {f"{architecture}.{key}": value for key, value in sizes.items()}
    own["tokenizer.ggml.model"] = "none"
    write_gguf(path, architecture, own | (metadata or {}), tensors)
    return {name: decoded(*tensor) for name, tensor in tensors.items()}
