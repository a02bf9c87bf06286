"""Tokenizers from a GGUF file's vocabulary and from JSON."""

from pydoc_data.topics import topics

import pytest
import tokenizers
from frontends.gguf_files import opened

import augend as ag
from augend.cli.tokenizer import from_gguf, from_json

BYTES = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, BYTE = 1, 2, 3, 4, 6


def built(**stated):
    return from_gguf({f"tokenizer.ggml.{key}": value for key, value in stated.items()})


def byte_level(pre="smollm", **changes):
    added = {"<s>": CONTROL, "<|im_end|>": CONTROL, "<think>": USER_DEFINED}
    tokens = [*added, *BYTES, "12", "123", "1234", "-a", "xyz"]
    stated = {"model": "gpt2", "pre": pre, "tokens": tokens, "bos_token_id": 0, "eos_token_id": 5}
    stated["token_type"] = [added.get(token, NORMAL) for token in tokens]
    return built(**stated | {"merges": ["1 2", "12 3", "123 4", "- a"]} | changes)


def sentence_piece(**changes):
    scores = {"▁": -9.0, "a": -8.0, "b": -7.0, "c": -6.0, "ab": -3.0, "bc": -2.0, "▁a": -4.0}
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256)), *scores]
    stated = {"model": "llama", "tokens": tokens, "bos_token_id": 1, "eos_token_id": 2}
    stated["token_type"] = [UNKNOWN, CONTROL, CONTROL, *[BYTE] * 256, *[NORMAL] * len(scores)]
    return built(**stated | {"scores": [scores.get(token, 0.0) for token in tokens]} | changes)


def pieces(tokenizer, text):
    return " ".join(map(tokenizer.inner.id_to_token, tokenizer.encode(text)))


@pytest.mark.parametrize(
    ("pre", "expected"),
    [
        ("gpt-2", "1234 - a <think> x y z"),
        ("smollm", "1 2 3 4 - a <think> x y z"),
        ("qwen2", "1 2 3 4 -a <think> x y z"),
        ("llama-bpe", "<s> 123 4 -a <think> xyz"),
    ],
)
def test_each_family_cuts_text_its_own_way(pre, expected):
    assert pieces(byte_level(pre), "1234-a<think>xyz") == expected


def test_sentence_piece_merges_by_score_and_falls_back_on_bytes():
    assert pieces(sentence_piece(), "abc abé</s>") == "<s> ▁a bc ▁ ab <0xC3> <0xA9> </s>"
    flags = {"add_bos_token": False, "add_eos_token": True, "add_space_prefix": False}
    assert pieces(sentence_piece(**flags), "a") == "a </s>"


def test_a_text_ends_at_the_stated_token_and_at_the_usual_ones():
    assert byte_level().endings == {1, 5}


@pytest.mark.parametrize("make", [byte_level, sentence_piece])
def test_a_stream_has_whole_characters_and_keeps_its_spaces(make):
    tokenizer = make()
    prompt, whole = tokenizer.encode("c"), tokenizer.encode("c a 語🦙<s> b🦙")
    streamed = list(tokenizer.stream(prompt, whole[len(prompt) : -1]))
    assert "".join(streamed).replace("  ", " ") == " a 語🦙 b"
    assert {"語", "🦙"} <= set(streamed)


def test_a_stream_survives_bytes_that_are_no_text():
    tokenizer = sentence_piece()
    tokens = map(tokenizer.inner.token_to_id, ["<0x0A>", "<0xE2>", "a", "b"])
    assert "".join(tokenizer.stream([1], tokens)) == "\n\N{REPLACEMENT CHARACTER}ab"


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"model": "bert"}, ag.UnsupportedError, "unknown tokenizer 'bert'"),
        ({"model": "none"}, ag.UnsupportedError, "no vocabulary"),
        ({"pre": "tekken"}, ag.UnsupportedError, "unknown pre-tokenizer 'tekken'"),
        ({"merges": ["x absent"]}, ag.InputError, "vocabulary is damaged"),
        ({"token_type": [NORMAL]}, ag.InputError, "vocabulary is damaged"),
    ],
)
def test_another_vocabulary_is_refused_with_a_way_out(changes, error, message):
    with pytest.raises(error, match=f"{message}.*--tokenizer"):
        byte_level(**changes)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_json_file_neither_cuts_nor_pads_a_prompt(tmp_path, encoding):
    inner = byte_level().inner
    inner.enable_truncation(2)
    inner.enable_padding(length=9)
    (file := tmp_path / "tokenizer.json").write_text(inner.to_str(), encoding)
    tokenizer = from_json(file, {})
    assert (pieces(tokenizer, "xyz"), tokenizer.endings) == ("x y z", {1})


@pytest.mark.networks
def test_a_written_vocabulary_gives_the_tokens_of_the_models_own_tokenizer():
    from benchmarks.networks import DECODER, downloaded, gguf_file

    ours = from_gguf(opened(gguf_file("F32").read_bytes()).metadata)
    theirs = tokenizers.Tokenizer.from_file(str(downloaded(DECODER, "tokenizer.json")))
    text = f"<|im_start|>It's 2025年,  naïve\r\n🦙\t<|im_end|>{topics['formatstrings']}"
    assert ours.encode(text) == theirs.encode(text).ids
    assert ours.endings == {0, 2}
