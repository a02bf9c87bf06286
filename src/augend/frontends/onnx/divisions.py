"""Refuses a decoder whose logits would depend on how its tokens are divided among steps."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from augend.errors import UnsupportedError
from augend.frontends.decoding import Step
from augend.frontends.onnx.causal import SUMS, Probe, Unknown, constants_of
from augend.ir import Function, Index, Op, Value
from augend.ir.sizes import is_dynamic, most


def check_divisions(graph: Function, step: Step) -> None:
    """Each row of a step must be what that token would give in a step of its own."""
    if not is_dynamic(step.tokens):
        return
    suspects, constants = dict(_from_lengths(graph, step)), constants_of(graph)
    longest = most(step.tokens)
    # Any length at which the arithmetic changes is inside one of these steps.
    for past in (0, *range(1, step.context - 1, longest - 1)) if suspects else ():
        end = min(past + longest, step.context)
        alone, first = Probe(step, past + 1, constants, 1), Probe(step, end, constants, end - past)
        for value, user in suspects.items():
            row: Any = tuple(slice(1 if is_dynamic(n) else None) for n in value.shape)
            with suppress(Unknown):
                if not np.array_equal(alone.result(value, {}), first.result(value, {})[row], True):
                    raise UnsupportedError(
                        f"{user.location.node}: what it does to a token changes with the number of "
                        f"tokens after it, as in dynamic rotary scaling{_advice(past)}"
                    )


def _advice(past: int) -> str:
    return f"; give a context of at most {past + 1:,}" if past > 1 else "; export it without that"


def _from_lengths(graph: Function, step: Step) -> Iterator[tuple[Value, Op]]:
    """The numbers and conditions that follow from a step's length, each with an op that applies it
    to the tokens. Masks, which have an axis of keys, are left to `causal.py`."""
    of_tokens = {param.value for param in graph.params if not param.is_constant}
    of_length, length = set[Value](), Index.of(step.tokens).name
    for op in graph.body.ops:
        summed = [op.operands[0].shape[axis] for axis in _folded_axes(op)]
        if op.name in SUMS or not of_tokens.isdisjoint(op.operands):
            if step.tokens in summed:
                raise UnsupportedError(
                    f"{op.location.node}: it combines the tokens of a call outside an attention, "
                    "so the logits would depend on how they are divided among calls; use ag.load"
                )
            of_tokens.update(op.results)
            for x in of_length.intersection(op.operands):
                is_by_rows = all(n == step.tokens for n in x.shape if is_dynamic(n))
                if is_by_rows and not x.dtype.is_integer:
                    yield x, op
        elif (
            is_dynamic(*summed)
            or (isinstance(size := op.attrs.get("value"), Index) and length in size.variables())
            or not of_length.isdisjoint(op.operands)
        ):
            of_length.update(op.results)


def _folded_axes(op: Op) -> tuple[int, ...]:
    if op.name == "scan":
        return (1,)
    return op.attrs["axes"] if op.name == "reduce" else ()
