"""`ag.load_decoder`, the `Decoder` that it gives, and that one's sessions."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, Any

from augend.api.program import Program, unwrap
from augend.driver.options import resolve
from augend.errors import InputError
from augend.host.float_modes import in_default_modes
from augend.numerics.arguments import as_flag, is_whole
from augend.numerics.dtypes import Array
from augend.report import Report
from augend.runtime.decoding import Steps
from augend.runtime.dynamic import Caller, DynamicExecutable
from augend.runtime.executable import Stats
from augend.targets.record import Target

if TYPE_CHECKING:
    from onnx import ModelProto


@in_default_modes
def load_decoder(
    path_or_bytes: str | os.PathLike[str] | bytes | ModelProto,
    context: int | None = None,
    **options: Any,
) -> Decoder:
    """Compiles a language model for sessions of up to `context` tokens."""
    from augend.driver.decoders import DecoderModel

    return Decoder(Program(DecoderModel(path_or_bytes, resolve(**options), context).compile(None)))


class Decoder:
    """Made by `ag.load_decoder`. It holds the code and the weights, which its sessions share."""

    __module__ = "augend"  # Pickles name it, and must not depend on a private module.

    def __init__(self, step: Program) -> None:
        self._step, self._steps = step, Steps.of(unwrap(step).signature)

    @property
    def context(self) -> int:
        """The most tokens that a session holds."""
        return self._steps.context

    @property
    def vocabulary(self) -> int:
        """The number of token ids, and of logits for each token."""
        return self._steps.vocabulary

    @property
    def target(self) -> Target:
        return self._step.target

    @property
    def report(self) -> Report:
        return self._step.report

    @property
    def stats(self) -> Stats:
        """As a program's, for the steps of all its sessions."""
        return self._step.stats

    def ir(self, level: str) -> str:
        """One step as text."""
        return self._step.ir(level)

    def session(self) -> Session:
        """An empty one. Its cache of keys and values takes memory as it fills."""
        program = unwrap(self._step).executable
        assert isinstance(program, DynamicExecutable)
        return Session(self._steps, Caller(program))

    def __getstate__(self) -> dict[str, Any]:
        return self._step.__getstate__()

    @in_default_modes
    def __setstate__(self, state: dict[str, Any]) -> None:
        from augend.driver.decoders import DecoderModel
        from augend.driver.pickling import from_state

        Decoder.__init__(self, Program(from_state(state, DecoderModel)))

    def __copy__(self) -> Decoder:
        """A decoder is immutable, so it is its own copy."""
        return self

    def __deepcopy__(self, _: object) -> Decoder:
        return self

    def __repr__(self) -> str:
        name = unwrap(self._step).facts["name"]
        return f"<augend.Decoder {name} for {self.target.name}, context {self.context}>"


class Session:
    """A sequence of tokens, with their keys and values. A call that raises leaves it as it was.

    Sessions may run on different threads at once. Calls on one session take turns.
    """

    __module__ = "augend"

    def __init__(self, steps: Steps, caller: Caller) -> None:
        self._steps, self._state, self._length = steps, steps.new_state(), 0
        self._caller = caller
        self._locks: dict[int, threading.Lock] = {}

    @property
    def _lock(self) -> threading.Lock:
        """A child process gets a new one, since a fork may have copied one that was held."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def __len__(self) -> int:
        return self._length

    def __bool__(self) -> bool:
        return True

    def append(self, token_ids: Any, all_logits: bool = False) -> Array:
        """Adds tokens. Gives f32 logits after the last or, with `all_logits`, a row for each."""
        all_logits = as_flag(all_logits, "all_logits")
        with self._lock:
            ids = self._steps.checked(token_ids, self._length)
            rows = len(ids) if all_logits else 1
            logits = self._steps.run(self._caller, ids, self._length, self._state, rows)
            logits = logits if all_logits else logits[0]
            self._length += ids.size
            return logits

    def rewind(self, length: int) -> None:
        """Keeps the first `length` tokens."""
        with self._lock:
            if not (is_whole(length) and 0 <= length <= self._length):
                raise InputError(
                    f"rewind takes the number of tokens to keep, from 0 to {self._length}, "
                    f"not {length!r}"
                )
            self._length = int(length)

    def __reduce__(self) -> Any:
        """A copy would share the cache, and each would overwrite the other's tokens."""
        raise TypeError("a session cannot be copied or pickled; append its tokens to a new one")

    def __repr__(self) -> str:
        return f"<augend.Session with {self._length} of {self._steps.context} tokens>"
