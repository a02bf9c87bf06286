"""llama.cpp through its C interface, so that neither its sampler nor its Python class is timed."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np

SETTINGS = {
    "llama.cpp": {"flash_attn_type": llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED},
    "llama.cpp, no flash": {"flash_attn_type": llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED},
}
"""Which is the faster depends on the work. A cache in f32 is slower with either."""

_SILENCE = llama_cpp.llama_log_callback(lambda level, text, data: None)
llama_cpp.llama_log_set(_SILENCE, None)
llama_cpp.llama_backend_init()


def quantize(source: Path, target: Path, kind: str) -> None:
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(options)):
        raise RuntimeError(f"llama.cpp cannot quantise {source}")


@cache
def _model(path: Path) -> Any:
    return llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())


class Session:
    """It has the methods of Augend's sessions."""

    def __init__(self, path: Path, context: int, threads: int, **settings: int) -> None:
        options = llama_cpp.llama_context_default_params()
        settings |= {"n_ctx": context, "n_threads": threads, "n_threads_batch": threads}
        for name, value in settings.items():
            setattr(options, name, value)
        self._context = llama_cpp.llama_init_from_model(_model(path), options)
        self._words = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(_model(path)))
        self._batch, self._length = llama_cpp.llama_batch_init(context, 0, 1), 0
        weakref.finalize(self, llama_cpp.llama_free, self._context)
        weakref.finalize(self, llama_cpp.llama_batch_free, self._batch)

    def append(self, tokens: Sequence[int], all_logits: bool = False) -> np.ndarray:
        """The next call overwrites the result."""
        batch = self._batch
        batch.n_tokens = count = len(tokens)
        for n, token in enumerate(tokens):
            batch.token[n], batch.pos[n] = token, self._length + n
            batch.n_seq_id[n], batch.seq_id[n][0] = 1, 0
            batch.logits[n] = all_logits or n == count - 1
        if llama_cpp.llama_decode(self._context, batch):
            raise RuntimeError("llama.cpp cannot decode the batch")
        self._length += count
        shape = (count, self._words) if all_logits else (self._words,)
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits(self._context), shape)

    def rewind(self, length: int) -> None:
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self._context), 0, length, -1)
        self._length = length
