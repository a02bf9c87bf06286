"""The script that writes a checkpoint as GGUF, against the checkpoint's own model."""

import numpy as np
import pytest
from click.testing import CliRunner

import augend as ag
from augend.cli.commands import augend

pytestmark = pytest.mark.clients


@pytest.mark.parametrize("kind", ["qwen2", "qwen3"])
def test_a_folder_of_shards(tmp_path, kind):
    import torch
    from tokenizers import Tokenizer, models
    from transformers import AutoConfig, AutoModelForCausalLM

    from scripts.make_gguf import write_gguf

    torch.manual_seed(0)
    sizes = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
    config = AutoConfig.for_model(kind, rope_parameters={"rope_theta": 500.0}, **sizes, **heads)
    model = AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        parameter.normal_(float("norm" in name), 0.15)
    model.save_pretrained(tmp_path, max_shard_size="80KB")
    Tokenizer(models.BPE()).save(str(tmp_path / "tokenizer.json"))
    write_gguf(str(tmp_path), path := tmp_path / "model.gguf", "F32")
    logits = ag.load_decoder(path, 16, threads=1).session().append(range(16), all_logits=True)
    expected = model(torch.arange(16)[None]).logits[0].numpy()
    np.testing.assert_allclose(logits, expected, atol=1e-4 * abs(expected).max())


def test_a_write_that_fails_leaves_no_file(tmp_path, monkeypatch):
    import gguf

    from scripts import make_gguf

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(make_gguf, "_tensors", lambda *_: [])
    monkeypatch.setattr(gguf.GGUFWriter, "write_tensors_to_file", interrupt)
    with pytest.raises(KeyboardInterrupt):
        make_gguf.write_gguf("HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path / "smollm2.gguf")
    assert not list(tmp_path.iterdir())


def test_a_model_on_the_hub_gives_text(tmp_path):
    from scripts.make_gguf import write_gguf

    write_gguf("HuggingFaceTB/SmolLM2-135M-Instruct", path := tmp_path / "smollm2.gguf")
    command = ["generate", str(path), "--prompt", "The capital of France is", "--max-tokens", "2"]
    assert CliRunner().invoke(augend, command).stdout == " Paris.\n"
