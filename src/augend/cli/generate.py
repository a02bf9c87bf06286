"""`augend generate`: continues a text with a decoder."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

import augend as ag
from augend.cli.models import is_gguf
from augend.cli.terminal import say
from augend.cli.tokenizer import Tokenizer, from_gguf, from_json
from augend.errors import AugendError, InputError
from augend.frontends import gguf_metadata
from augend.frontends.names import quoted
from augend.numerics.dtypes import Array
from augend.wording import counted, duration, printable

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def generate_text(
    model: str,
    prompt: str,
    most_tokens: int,
    temperature: float,
    tokenizer_file: Path | None,
    options: dict[str, Any],
) -> None:
    if not prompt:
        raise InputError("the prompt is empty; give some text for the model to continue")
    if not 0 <= temperature < np.inf:
        raise InputError(f"the temperature is {temperature}; give 0, or a positive number")
    start, tokenizer = perf_counter(), _tokenizer(model, tokenizer_file)
    if not (ids := tokenizer.encode(prompt)):
        raise InputError("the model's vocabulary has none of the prompt's letters; use others")
    decoder = ag.load_decoder(model, **options)
    if len(ids) > decoder.context:
        raise InputError(
            f"the prompt has {counted(len(ids), 'token')}, and the context holds "
            f"{decoder.context:,}; shorten it, or give a larger --context"
        )
    loaded, seed = perf_counter(), options.get("seed")
    random = np.random.default_rng(seed and seed % 2**64)
    session, seconds = decoder.session(), list[float]()

    def tokens(new: list[int]) -> Iterator[int]:
        while len(session) < decoder.context:
            began = perf_counter()
            new = [_chosen(session.append(new), temperature, random)]
            seconds.append(perf_counter() - began)
            yield new[0]
        raise InputError(f"the context of {decoder.context:,} is full; give a larger --context")

    text = takewhile(lambda token: token not in tokenizer.endings, islice(tokens(ids), most_tokens))
    try:
        for piece in tokenizer.stream(ids, text):
            _write(piece)
    except InputError:
        _write("\n")
        raise
    _write("\n")
    say(f"Loaded in {duration(loaded - start)}.", err=True)
    say(f"Prompt: {_rate(len(ids), seconds[0])}.", err=True)
    if seconds[1:]:
        say(f"Decoding: {_rate(len(seconds) - 1, sum(seconds[1:]))}.", err=True)


def _tokenizer(model: str, file: Path | None) -> Tokenizer:
    metadata: Mapping[str, Any] = {}
    if is_gguf(model):
        with open(model, "rb") as opened:
            read = partial(os.pread, opened.fileno())
            size, name = os.fstat(opened.fileno()).st_size, Path(model).stem
            metadata = gguf_metadata(lambda start, length: read(length, start), size, name)
        if not file:
            return from_gguf(metadata)
    # On the hub, ONNX files are beside the tokenizer or in a folder of their own.
    nearby = (folder / "tokenizer.json" for folder in Path(model).absolute().parents[:2])
    if not (file := file or next(filter(os.path.isfile, nearby), None)):
        problem = "has no tokenizer.json beside it; give one with --tokenizer"
        is_there = os.path.exists(model)
        raise InputError(f"{quoted(model)} {problem if is_there else 'does not exist'}")
    return from_json(file, metadata)


def _chosen(logits: Array, temperature: float, random: np.random.Generator) -> int:
    if not np.isfinite(logits.max()):
        raise InputError("the model's logits are not finite; download or write the file again")
    if temperature:
        # The largest after adding this noise is a sample of the softmax.
        logits = logits + temperature * random.gumbel(size=logits.size)
    return int(logits.argmax())


def _write(text: str) -> None:
    if sys.stdout is None:
        raise AugendError("standard output is closed, so the text has nowhere to go")
    if sys.stdout.isatty():  # A model must not be able to steer the terminal.
        text = _CONTROLS.sub(lambda found: printable(found[0]), text)
    try:
        sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
        sys.stdout.buffer.flush()
    except OSError as error:
        # Python would otherwise try the write again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise AugendError(f"standard output takes no more text ({error.strerror})") from None


def _rate(tokens: int, seconds: float) -> str:
    return f"{counted(tokens, 'token')}, {tokens / seconds:.1f} tokens/s"
