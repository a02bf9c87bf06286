"""Decoders against the `transformers` models that their GGUF files are written from."""

import numpy as np
import pytest

import augend as ag
from tests.frontends.gguf_decoding import assert_close
from tests.frontends.gguf_files import write_gguf

pytestmark = pytest.mark.clients

SIZES = {
    "vocab_size": ("vocab_size", 200),
    "max_position_embeddings": ("context_length", 1024),
    "num_hidden_layers": ("block_count", 2),
    "hidden_size": ("embedding_length", 96),
    "intermediate_size": ("feed_forward_length", 160),
    "num_attention_heads": ("attention.head_count", 6),
    "num_key_value_heads": ("attention.head_count_kv", 2),
    "rms_norm_eps": ("attention.layer_norm_rms_epsilon", 1e-6),
}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
YARN_KEYS = {"type": "yarn", "factor": 4.0, "original_context_length": 256}
CASES = {
    "llama 3": ("llama", {}, LLAMA3 | {"original_max_position_embeddings": 128}, {}),
    "llama linear": (
        "llama",
        {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True},
        {"rope_type": "linear", "factor": 2.0},
        {"type": "linear", "factor": 2.0},
    ),
    "qwen2 yarn": ("qwen2", {}, YARN, YARN_KEYS),
    "qwen3": ("qwen3", {"head_dim": 32, "tie_word_embeddings": True}, {"rope_type": "default"}, {}),
    "qwen3 tuned yarn": (
        "qwen3",
        {"head_dim": 32},
        YARN | {"beta_fast": 8.0, "beta_slow": 2.0, "attention_factor": 1.5},
        YARN_KEYS | {"yarn_beta_fast": 8.0, "yarn_beta_slow": 2.0, "yarn_attn_factor": 1.5},
    ),
}


def tensors_of(model, architecture):
    import gguf

    config, tensors = model.config, {}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], 2)
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, parameter in model.named_parameters():
        array = parameter.detach().numpy()
        if architecture == "llama" and (count := heads.get(name.split(".")[-2])):
            array = array.reshape(count, 2, -1, array.size // len(array)).swapaxes(1, 2)
        tensors[names.get_name(name, (".weight", ".bias"))] = array.reshape(parameter.shape), "F32"
    return tensors


def logits_of(model, ids):
    import torch

    with torch.no_grad():
        return model(torch.tensor(ids)[None]).logits[0].numpy()


@pytest.mark.parametrize("case", CASES)
def test_seeded_models(tmp_path, case):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    architecture, settings, rotary, scaling = CASES[case]
    settings = settings | {name: value for name, (_, value) in SIZES.items()}
    config = AutoConfig.for_model(
        architecture, rope_parameters=rotary | {"rope_theta": 500.0}, **settings
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config).eval()
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, float("norm" in name), 0.15)
    tensors, depth = tensors_of(model, architecture), settings.get("head_dim", 16)
    if rotary["rope_type"] == "llama3":
        divisors = 500 ** -(np.arange(8) / 8) / model.model.rotary_emb.inv_freq.numpy()
        tensors["rope_freqs.weight"] = np.float32(divisors), "F32"
    keys = dict(SIZES.values()) | {f"rope.scaling.{key}": x for key, x in scaling.items()}
    keys |= {"rope.freq_base": 500.0, "attention.key_length": depth}
    keys["attention.value_length"] = depth
    metadata = {f"{architecture}.{key}": value for key, value in keys.items()}
    path = write_gguf(tmp_path / "seeded.gguf", architecture, metadata, tensors)
    ids = np.random.default_rng(0).integers(0, 200, 300)
    logits = ag.load_decoder(path).session().append(ids, all_logits=True)
    assert_close(logits, logits_of(model, ids), 1e-4)
