"""Takes a sequence of tokens through a decoder's step, with state that outlives each call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from augend.errors import InputError
from augend.numerics.dtypes import Array, f32
from augend.runtime import binding, memory
from augend.runtime.dimensions import Signature, evaluate
from augend.runtime.dynamic import Caller
from augend.runtime.plan import Slot


class Steps(NamedTuple):
    """A program that takes `ids`, `earlier`, its state and `logits`, in that order."""

    state: Sequence[Slot]
    most_tokens: int
    """In one call."""
    context: int
    vocabulary: int

    @staticmethod
    def of(signature: Signature) -> Steps:
        ids, earlier, *state, logits = signature.slots
        limits = {each.symbol: each.high for each in signature.dimensions}

        def most(slot: Slot) -> int:
            """The length of an input, in a step of one token."""
            size = str(slot.shape[0])
            return int(evaluate(limits.get(size, size), dict.fromkeys(limits, 1)))

        return Steps(state, most(ids), most(earlier) + 1, logits.shape[1])

    def new_state(self) -> list[Array]:
        return memory.on_demand(self.state, "a session's keys and values")

    def checked(self, token_ids: Any, length: int) -> Array:
        """The ids that are to follow `length` others."""
        if isinstance(token_ids, range):
            if token_ids[self.context :]:  # It may be too long to make a list of, or to count.
                raise self._full(length, "that many")
            token_ids = list(token_ids)
        if isinstance(token_ids, str | bytes):
            raise InputError("token_ids is text; give its ids, from the model's tokenizer")
        ids = binding.as_array(token_ids, "token_ids")
        if ids.ndim > 1 or not ids.size:
            raise InputError(f"token_ids has shape {ids.shape}; give a list of at least one id")
        if ids.dtype.kind not in "iu":
            raise InputError(f"token_ids holds {ids.dtype}; give integers, as a tokenizer does")
        if length + ids.size > self.context:
            raise self._full(length, f"{ids.size:,}")
        for token in ids.reshape(-1).tolist():
            if not 0 <= token < self.vocabulary:
                raise InputError(
                    f"token {token} is outside the vocabulary, whose ids are 0 to "
                    f"{self.vocabulary - 1}; use the model's own tokenizer"
                )
        return ids.astype(np.int32).reshape(-1)

    def _full(self, length: int, given: str) -> InputError:
        return InputError(
            f"the context of {self.context:,} tokens has room for {self.context - length:,} "
            f"more, not {given}; rewind, or load the model with a larger context"
        )

    def run(
        self, call: Caller, ids: Array, length: int, state: Sequence[Array], rows: int
    ) -> Array:
        """The logits of the last `rows` ids. It changes no state of the first `length` tokens."""
        logits = memory.empty(Slot("logits", f32.numpy, (rows, self.vocabulary), "out"))
        skipped = len(ids) - rows
        for start in range(0, len(ids), self.most_tokens):
            end = start + self.most_tokens
            own = logits[max(start - skipped, 0) : max(end - skipped, 0)]
            call((ids[start:end], np.empty(length + start, np.int32), *state, own))
        return logits
