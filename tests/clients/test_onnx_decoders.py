"""Decoders that PyTorch exports from transformers with their past, against those models."""

import warnings

import numpy as np
import pytest

import augend as ag

pytestmark = pytest.mark.clients

SIZES = {"vocab_size": 96, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}
SIZES |= {"max_position_embeddings": 128, "initializer_range": 0.2}
GROUPED = {"intermediate_size": 96, "num_key_value_heads": 2, "head_dim": 16}


def exported(path, kind, options, attention, exporter):
    """Writes the model with Optimum's names, and gives it."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | options)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)

    class WithPast(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, ids, mask, positions, keys, values):
            past = transformers.DynamicCache()
            past.update(keys, values, 0)
            given = {"attention_mask": mask, "position_ids": positions, "past_key_values": past}
            logits = self.model(ids, use_cache=True, **given).logits
            return logits, past.layers[0].keys, past.layers[0].values

    heads = options.get("num_key_value_heads", 4)
    examples = {
        "input_ids": torch.ones(2, 3, dtype=torch.int64),
        "attention_mask": torch.ones(2, 8, dtype=torch.int64),
        "position_ids": torch.arange(5, 8).repeat(2, 1),
        **{f"past_key_values.0.{x}": torch.zeros(2, heads, 5, 16) for x in ("key", "value")},
    }
    lengths = {1: "tokens"}, {1: "total"}, {1: "tokens"}, {2: "past"}, {2: "past"}
    axes = {name: {0: "batch"} | length for name, length in zip(examples, lengths, strict=True)}
    settings = {"dynamic_shapes": tuple(axes.values()), "opset_version": exporter}
    if exporter == "torchscript":
        settings = {"dynamo": False, "dynamic_axes": axes, "opset_version": 17}
    names = {"input_names": list(examples), "output_names": ["logits", "keys", "values"]}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        arguments = WithPast().eval(), tuple(examples.values()), path
        torch.onnx.export(*arguments, verbose=False, **names, **settings)
    return lambda tokens: model(torch.from_numpy(tokens)[None]).logits[0].detach().numpy()


@pytest.mark.parametrize(
    ("kind", "options", "attention", "exporter", "is_causal"),
    [
        ("llama", GROUPED, "sdpa", 18, True),
        ("qwen3", GROUPED, "sdpa", 23, True),
        ("gpt2", {}, "eager", "torchscript", True),
        ("gemma2", GROUPED | {"sliding_window": 9}, "eager", "torchscript", False),
    ],
)
def test_an_export_decodes_as_its_model(tmp_path, kind, options, attention, exporter, is_causal):
    reference = exported(path := tmp_path / "model.onnx", kind, options, attention, exporter)
    tokens = np.random.default_rng(0).integers(0, 96, 40)
    model, expected = ag.load_decoder(path, threads=1), reference(tokens)
    whole = model.session().append(tokens, all_logits=True)
    assert abs(whole - expected).max() <= 1e-4 * abs(expected).max()
    session = model.session()
    assert np.array_equal(whole, [session.append(token) for token in tokens])
    assert ("trailing" in model.ir("graph")) == is_causal
