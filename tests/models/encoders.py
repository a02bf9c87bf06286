"""A small seeded text encoder, with the layers and the inputs that BERT's exported files have."""

import numpy as np

from benchmarks import graphs

WORDS, WIDTH, TOKENS = 500, 48, 16


def encoder(layers=1):
    random, weights = np.random.default_rng(0), {}

    def add(name, *shape, mean=0.0, spread=1.0):
        weights[f"bert.{name}"] = random.normal(mean, spread, shape).astype(np.float32)

    def linear(name, outputs, inputs):
        add(f"{name}.weight", outputs, inputs, spread=inputs**-0.5)
        add(f"{name}.bias", outputs, spread=0.1)

    def norm(name):
        add(f"{name}.LayerNorm.gamma", WIDTH, mean=1, spread=0.1)
        add(f"{name}.LayerNorm.beta", WIDTH, spread=0.1)

    for table, rows in ("word", WORDS), ("token_type", 2), ("position", TOKENS):
        add(f"embeddings.{table}_embeddings.weight", rows, WIDTH)
    norm("embeddings")
    for layer in (f"encoder.layer.{n}" for n in range(layers)):
        for part in "self.query", "self.key", "self.value", "output.dense":
            linear(f"{layer}.attention.{part}", WIDTH, WIDTH)
        linear(f"{layer}.intermediate.dense", 2 * WIDTH, WIDTH)
        linear(f"{layer}.output.dense", WIDTH, 2 * WIDTH)
        norm(f"{layer}.attention.output")
        norm(f"{layer}.output")
    return graphs.bert(weights)


def tokens():
    """They include both ends of the table, and ONNX's negative indices. The last two are masked."""
    ids, places = np.random.default_rng(1).integers(0, WORDS, (1, TOKENS)), np.arange(TOKENS)[None]
    ids[0, :4] = 0, WORDS - 1, -1, -WORDS
    return {
        "input_ids": ids,
        "attention_mask": (places < TOKENS - 2).astype(np.int64),
        "token_type_ids": (places >= TOKENS // 2).astype(np.int64),
    }
