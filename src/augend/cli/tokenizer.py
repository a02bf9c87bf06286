"""Text to tokens and back, by the `tokenizers` package, from a GGUF's vocabulary or a JSON file."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from augend.errors import AugendError, InputError, UnsupportedError
from augend.frontends.files import read_model
from augend.frontends.names import quoted, shortened

try:
    import tokenizers
    from tokenizers import decoders, models, normalizers, pre_tokenizers
except ImportError:
    raise UnsupportedError(
        "text needs the tokenizers package: pip install 'augend[decoders]'"
    ) from None

_PREFIX = "tokenizer.ggml."
_ADVICE = "give the model's tokenizer.json with --tokenizer"
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4
"""GGUF's types of token."""
_ENDINGS = (
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|end|>",
    "</s>",
    "<eos>",
)
"""A tokenizer.json does not say which special tokens end a text, and a GGUF file names only one."""
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,%d}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
"""How Llama 3 and Qwen cut text before they merge. They differ in the digits of a word."""
_FAMILIES = dict.fromkeys(("llama-bpe", "llama3", "llama-v3"), "llama3")
_FAMILIES |= {"qwen2": "qwen2", "deepseek-r1-qwen": "qwen2", "smollm": "smollm", "gpt-2": "gpt2"}
"""By GGUF's name for the pre-tokenizer."""


class Tokenizer(NamedTuple):
    """`before` and `after` go around a prompt. Any of `endings` ends a text."""

    inner: tokenizers.Tokenizer
    endings: frozenset[int]
    before: Sequence[int] = ()
    after: Sequence[int] = ()

    def encode(self, text: str) -> list[int]:
        if any("\ud800" <= letter <= "\udfff" for letter in text):
            raise InputError("the prompt has bytes that are not text in this locale; use UTF-8")
        return [*self.before, *self.inner.encode(text).ids, *self.after]

    def stream(self, prompt: Sequence[int], tokens: Iterable[int]) -> Iterator[str]:
        """The text that follows a prompt, in whole characters.

        The package's own stream raises if a model writes bytes that are not UTF-8.
        """
        # A token's text depends on those before it, as a first space is dropped.
        earlier, waiting = list(prompt), list[int]()
        for token in tokens:
            waiting.append(token)
            text = self.inner.decode(earlier + waiting)[len(self.inner.decode(earlier)) :]
            if text and not text.endswith("\N{REPLACEMENT CHARACTER}"):
                yield text
                earlier, waiting = waiting, []


def from_json(file: Path, metadata: Mapping[str, Any]) -> Tokenizer:
    """A GGUF file's `metadata`, which may be empty, adds to the tokens that end a text."""
    data, _ = read_model(file)
    with _reading(f"{quoted(str(file))} is not a tokenizer.json"):
        inner = tokenizers.Tokenizer.from_str(data.decode(json.detect_encoding(data)))
        # These are for batches of training data. A prompt must not be cut or padded.
        inner.no_truncation()
        inner.no_padding()
        return Tokenizer(inner, _endings(inner, metadata))


def from_gguf(metadata: Mapping[str, Any]) -> Tokenizer:
    stated = {key.removeprefix(_PREFIX): metadata[key] for key in metadata if _PREFIX in key}
    with _reading("the model's vocabulary is damaged"):
        kind = stated.get("model", "none")
        if kind not in ("gpt2", "llama"):
            problem = "no vocabulary" if kind == "none" else f"the unknown tokenizer {quoted(kind)}"
            raise UnsupportedError(f"the model has {problem}; {_ADVICE}")
        tokens = stated["tokens"]
        types = stated.get("token_type", [_NORMAL] * len(tokens))
        ids = {token: index for index, token in enumerate(tokens)}
        inner = _byte_level(ids, stated) if kind == "gpt2" else _sentence_piece(ids, types, stated)
        inner.add_tokens(
            [
                tokenizers.AddedToken(token, normalized=False, special=role != _USER_DEFINED)
                for token, role in zip(tokens, types, strict=True)
                if role in (_UNKNOWN, _CONTROL, _USER_DEFINED)
            ]
        )
        usually_begins = kind == "llama" or _FAMILIES[stated["pre"]] == "llama3"
        before = [stated["bos_token_id"]] if stated.get("add_bos_token", usually_begins) else []
        after = [stated["eos_token_id"]] if stated.get("add_eos_token") else []
        return Tokenizer(inner, _endings(inner, metadata), before, after)


@contextmanager
def _reading(problem: str) -> Iterator[None]:
    try:
        yield
    except AugendError:
        raise
    except Exception as error:  # The package raises nothing more exact.
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{problem} ({shortened(reason, 200)}); {_ADVICE}") from None


def _endings(inner: tokenizers.Tokenizer, metadata: Mapping[str, Any]) -> frozenset[int]:
    added = inner.get_added_tokens_decoder().items()
    named = (metadata.get(f"{_PREFIX}{role}_token_id") for role in ("eos", "eot", "eom"))
    usual = (index for index, token in added if token.special and token.content in _ENDINGS)
    return frozenset(index for index in (*named, *usual) if index is not None)


def _byte_level(ids: dict[str, int], stated: Mapping[str, Any]) -> tokenizers.Tokenizer:
    if not (family := _FAMILIES.get(name := stated.get("pre", "default"))):
        raise UnsupportedError(f"the model has the unknown pre-tokenizer {quoted(name)}; {_ADVICE}")
    merges = [tuple(merge.split(" ")) for merge in stated["merges"]]
    inner = tokenizers.Tokenizer(models.BPE(ids, merges, ignore_merges=family == "llama3"))
    cuts: list[Any] = []
    if digits := {"llama3": 3, "qwen2": 1}.get(family):
        cuts.append(pre_tokenizers.Split(tokenizers.Regex(_WORDS % digits), "isolated"))
    if family == "smollm":
        cuts.append(pre_tokenizers.Digits(individual_digits=True))
    if family == "qwen2":
        inner.normalizer = normalizers.NFC()
    cuts.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not digits))
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.Sequence(cuts), decoders.ByteLevel()
    return inner


def _sentence_piece(
    ids: dict[str, int], types: Sequence[int], stated: Mapping[str, Any]
) -> tokenizers.Tokenizer:
    """SentencePiece joins the neighbours that make the token of the highest score."""
    scores, space = stated["scores"], "\N{LOWER ONE EIGHTH BLOCK}"
    ranked = sorted((t for t in ids if types[ids[t]] == _NORMAL), key=lambda t: -scores[ids[t]])
    splits = ((token[:n], token[n:]) for token in ranked for n in range(1, len(token)))
    merges = [(left, right) for left, right in splits if left in ids and right in ids]
    unknown = next((token for token, index in ids.items() if types[index] == _UNKNOWN), None)
    inner = tokenizers.Tokenizer(models.BPE(ids, merges, unk_token=unknown, byte_fallback=True))
    prefixes = int(stated.get("add_space_prefix", True))
    inner.normalizer = normalizers.Sequence(
        [normalizers.Prepend(space)] * prefixes + [normalizers.Replace(" ", space)]
    )
    steps = decoders.Replace(space, " "), decoders.ByteFallback(), decoders.Fuse()
    inner.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=prefixes)])
    return inner
