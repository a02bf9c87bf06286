"""A decoder in float64 NumPy, written from the architectures' definitions."""

import numpy as np

from tests.frontends.gguf_files import opened, write_gguf


def rewrite(path, weights, keys=None, others=None):
    """Gives a file these f32 weights. `keys` are its architecture's, without their prefix."""
    metadata = dict(opened(path.read_bytes()).metadata) | (others or {})
    architecture = metadata.pop("general.architecture")
    metadata |= {f"{architecture}.{key}": value for key, value in (keys or {}).items()}
    tensors = {name: (np.float32(array), "F32") for name, array in weights.items()}
    return write_gguf(path, architecture, metadata, tensors)


def assert_close(logits, expected, share=2e-5):
    assert logits.shape == expected.shape
    assert logits.dtype == np.float32
    assert abs(logits - expected).max() <= share * abs(expected).max()


def _rotated(x, frequencies, magnitude, neighbours):
    """`x` is (tokens, heads, depth). Each pair is taken for a complex number."""
    half, x = len(frequencies), x.copy()
    real, imaginary = (
        (np.s_[..., 0 : 2 * half : 2], np.s_[..., 1 : 2 * half : 2])
        if neighbours
        else (np.s_[..., :half], np.s_[..., half : 2 * half])
    )
    turns = magnitude * np.exp(1j * np.arange(len(x))[:, None, None] * frequencies)
    turned = (x[real] + 1j * x[imaginary]) * turns
    x[real], x[imaginary] = turned.real, turned.imag
    return x


def reference_logits(
    weights, ids, architecture="llama", heads=4, frequencies=None, magnitude=1.0, scale=None
):
    """A row for each token. `weights` has the tensors by their GGUF names."""
    weights = {name: array.astype(np.float64) for name, array in weights.items()}
    count, depth = len(ids), len(weights["blk.0.attn_q.weight"]) // heads
    if frequencies is None:
        frequencies = 10_000.0 ** (-np.arange(0, depth, 2) / depth)

    def norm(name, x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weights[f"{name}.weight"]

    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    weights.setdefault("output.weight", weights["token_embd.weight"])
    x = weights["token_embd.weight"][ids]
    for block in (f"blk.{n}" for n in range(sum("ffn_up.weight" in name for name in weights))):
        q, k, v = (linear(f"{block}.attn_{part}", norm(f"{block}.attn_norm", x)) for part in "qkv")
        q, k = q.reshape(count, -1, depth), k.reshape(count, -1, depth)
        v = v.reshape(count, k.shape[1], -1)
        if architecture == "qwen3":
            q, k = norm(f"{block}.attn_q_norm", q), norm(f"{block}.attn_k_norm", k)
        q, k = (_rotated(y, frequencies, magnitude, architecture == "llama") for y in (q, k))
        k, v = (np.repeat(y, heads // y.shape[1], axis=1) for y in (k, v))
        scores = q.transpose(1, 0, 2) @ k.transpose(1, 2, 0) * (scale or depth**-0.5)
        scores = np.where(np.tri(count, dtype=bool), scores, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = shares / shares.sum(-1, keepdims=True) @ v.transpose(1, 0, 2)
        x = x + linear(f"{block}.attn_output", mixed.transpose(1, 0, 2).reshape(count, -1))
        gate, up = (
            linear(f"{block}.ffn_{n}", norm(f"{block}.ffn_norm", x)) for n in ("gate", "up")
        )
        x = x + linear(f"{block}.ffn_down", gate / (1 + np.exp(-gate)) * up)
    return linear("output", norm("output_norm", x))
