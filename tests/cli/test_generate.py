"""`augend generate`, and the other commands on a decoder."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from frontends.gguf_files import tiny_decoder
from frontends.onnx.decoder_files import WORDS, decoder, expected_logits
from tokenizers import Tokenizer, models, pre_tokenizers

import augend as ag

LETTERS = "abcdefghijklmnopqrstuvwxyz"
VOCABULARY = {"model": "gpt2", "pre": "smollm", "tokens": [*LETTERS, "ab"], "merges": ["a b"]}
COMMAND = "generate tiny.gguf --threads 1 --context 16 --prompt cab"


def write(path, **changes):
    metadata = {f"tokenizer.ggml.{key}": x for key, x in (VOCABULARY | changes).items()}
    tiny_decoder(path, layers=1, vocabulary=27, seed=1, metadata=metadata)


@pytest.fixture
def greedy(cli):
    """Writes the model, and gives the text of the 15 tokens that its context has room for."""
    write("tiny.gguf")
    session, new, pieces = ag.load_decoder("tiny.gguf", 16, threads=1).session(), [2, 26], []
    for _ in range(15):
        new = [session.append(new).argmax()]
        pieces.append(VOCABULARY["tokens"][new[0]])
    return pieces


def test_it_prints_the_likeliest_text_and_the_rates(cli, greedy):
    result = cli(f"{COMMAND} --max-tokens 8")
    assert result.stdout == "".join(greedy[:8]) + "\n"
    assert "Prompt: 2 tokens" in result.stderr
    assert "Decoding: 7 tokens" in result.stderr


def test_a_seed_repeats_a_sample(cli, greedy):
    flags = [f"--temperature 2 --seed {n}" for n in (1, 1, -2)] + ["--temperature 1e-9"]
    first, again, other, cold = (cli(f"{COMMAND} --max-tokens 15 {x}").stdout for x in flags)
    assert first == again != other
    assert first != cold == "".join(greedy) + "\n"


def test_it_stops_before_the_end_of_text(cli, greedy):
    end = next(piece for piece in greedy if piece != greedy[0])
    write("tiny.gguf", eos_token_id=VOCABULARY["tokens"].index(end))
    assert cli(COMMAND).stdout == "".join(greedy[: greedy.index(end)]) + "\n"


def test_a_full_context_is_an_error_after_the_text_that_fits(cli, greedy):
    result = cli(COMMAND, 2)
    assert result.stdout == "".join(greedy) + "\n"
    assert "the context of 16 is full; give a larger --context" in result.stderr
    assert "prompt has 17 tokens, and the context holds 16" in cli(COMMAND + "z" * 15, 2).stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{COMMAND} --prompt ''", "the prompt is empty"),
        (f"{COMMAND}\udcff", "bytes that are not text"),
        (f"{COMMAND} --temperature nan", "the temperature is nan"),
        (f"{COMMAND} --tokenizer models.py", "'models.py' is not a tokenizer.json"),
        (f"{COMMAND} --tensor x", "takes no --shape or --tensor"),
        ("generate absent.gguf --prompt a", "'absent.gguf' does not exist"),
        ("generate models.py --prompt a", "give one with --tokenizer"),
        ("check tiny.gguf --shape x=1", "takes no --input, --shape or --tensor"),
        ("run tiny.gguf", "augend generate"),
    ],
)
def test_mistakes_are_named(cli, command, message):
    write("tiny.gguf")
    assert message in cli(command, 2).stderr


@pytest.mark.slow
def test_a_closed_pipe_ends_it_without_a_traceback(greedy):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "augend", *COMMAND.split()]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert result.returncode == 1
    assert result.stderr == "AugendError: standard output takes no more text (Broken pipe)\n"


@pytest.mark.slow
def test_an_onnx_decoder_finds_its_tokenizer(cli, tmp_path):
    (tmp_path / "onnx").mkdir()
    (tmp_path / "onnx/model.onnx").write_bytes((proto := decoder("grouped")).SerializeToString())
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(WORDS)}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save("tokenizer.json")
    text = cli("generate onnx/model.onnx --prompt 'w3 w1' --max-tokens 5 --threads 1").stdout
    tokens = [3, 1, *(int(word[1:]) for word in text.split())]
    assert len(tokens) == 7
    assert list(np.argmax(expected_logits(proto, tokens[:-1]), 1)[1:]) == tokens[2:]


def test_check_reports_on_a_step(cli, greedy):
    report = json.loads(cli("check tiny.gguf --threads 1 --context 16 --json").stdout)
    assert report == ag.load_decoder("tiny.gguf", 16, threads=1).report.to_dict()


def test_a_prompt_with_no_tokens_is_named(cli):
    write("tiny.gguf")
    assert "none of the prompt's letters" in cli("generate tiny.gguf --prompt 123", 2).stderr
