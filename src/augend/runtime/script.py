"""Runs a script: the regions of a model, and the branches, loops and sizes between them.

A script is plain data. Its values are numbered slots: 0 holds None, the inputs follow, and each
step adds what it writes. Arrays pass from one region to the next as they are, and none is changed.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
from blake3 import blake3

from augend.errors import InputError
from augend.numerics.dtypes import Array, as_dtype
from augend.runtime import sequences
from augend.runtime.dimensions import evaluate, listed
from augend.runtime.sequences import Step

Script = dict[str, Any]
"""How many `inputs` it takes, its `steps`, and the slots of its `outputs`."""
Sizes = dict[str, int]
Action = Callable[..., Sequence[Any]]
"""Takes the dimensions so far and what a step reads, and gives what it writes."""
Region = tuple[Callable[..., Any], Callable[..., Any]]
"""An executable's `entry` and its `call`."""


def steps_of(script: Script) -> Iterator[Step]:
    """Those inside its branches and loops too."""
    for step in script["steps"]:
        yield step
        for inner in step.get("scripts", ()):
            yield from steps_of(inner)


class Linker:
    """Makes a function of each step, so that a call decodes nothing."""

    def __init__(self, regions: Sequence[Region], seed: int | None) -> None:
        self._regions, self._seed, self._streams = regions, seed, itertools.count()

    def link(self, script: Script) -> Action:
        outputs = script["outputs"]
        last = {slot: n for n, step in enumerate(script["steps"]) for slot in step["reads"]}
        steps = []
        for n, step in enumerate(script["steps"]):
            dead = [slot for slot in step["reads"] if last[slot] == n and slot not in outputs]
            make = getattr(self, f"_{step['kind']}", self._on_sequences)
            steps.append((make(step), step["reads"], dead))

        def run(sizes: Sizes, *inputs: Any) -> list[Any]:
            slots = [None, *inputs]
            read = slots.__getitem__
            for action, reads, dead in steps:
                slots += action(sizes, *map(read, reads))
                for slot in dead:
                    slots[slot] = None
            return list(map(read, outputs))

        return run

    def _run(self, step: Step) -> Action:
        """Calls a region. An empty argument carries each of the `dimensions`."""
        (entry, call), hidden = self._regions[step["region"]], step["dimensions"]
        is_single = step["writes"] == 1

        def run(sizes: Sizes, *arrays: Array) -> Any:
            for name in hidden:
                arrays += (np.empty((0, sizes[name]), np.uint8),)
            if (results := entry(arrays, None)) is None:
                results = call(arrays, None)
            return (results,) if is_single else results

        return run

    def _number(self, step: Step) -> Action:
        """Makes an array of what follows from sizes alone."""
        text, dtype = step["text"], as_dtype(step["dtype"]).numpy
        return lambda sizes: (np.array(evaluate(text, sizes), dtype),)

    def _bind(self, step: Step) -> Action:
        """Gives a dimension an array's one number, or its size along an `axis`, and checks it."""
        axis, name = step["axis"], step["name"]
        limits = listed((step["low"], step["high"], step["size"]))

        def bind(sizes: Sizes, array: Array | None) -> tuple[()]:
            if array is not None:
                sizes[name] = int(array.item()) if axis is None else array.shape[axis]
            value = sizes[name]
            low, high, size = evaluate(limits, sizes)
            if value == size and low <= value <= high:
                return ()
            wanted = f"from {low} to {high}" if value == size else size
            problem = f"{step['what']} is {value}, but the model needs it to be {wanted}"
            raise InputError(f"{step['where']}: {problem}; {step['advice']}")

        return bind

    def _reshape(self, step: Step) -> Action:
        def reshape(sizes: Sizes, array: Array) -> tuple[Array]:
            shape = evaluate(step["shape"], sizes)
            if prod(shape) != array.size or prod(filter(None, shape)) >> 56:
                raise InputError(
                    f"{step['where']}: an array of shape {array.shape} cannot be reshaped to "
                    f"{shape}; check the values passed"
                )
            return (array.reshape(shape),)

        return reshape

    def _key(self, step: Step) -> Action:
        """Two new words of 32 bits. With a seed, they depend only on how many went before."""
        seeds, stream, calls = (self._seed, step["seed"]), next(self._streams), itertools.count()

        def key(sizes: Sizes) -> tuple[Array]:
            if seeds == (None, None):
                bits = os.urandom(8)
            else:
                bits = blake3(repr((seeds, stream, next(calls))).encode()).digest(8)
            return (np.frombuffer(bits, "<u4").astype(np.int64),)

        return key

    def _fail(self, step: Step) -> Action:
        def fail(sizes: Sizes) -> tuple[()]:
            raise InputError(step["message"])

        return fail

    def _branch(self, step: Step) -> Action:
        """Runs the script that a number picks, or the last if there is no such."""
        branches = dict(enumerate(map(self.link, step["scripts"])))
        last = branches[len(branches) - 1]
        return lambda sizes, which, *shared: branches.get(which.item(), last)(sizes.copy(), *shared)

    def _loop(self, step: Step) -> Action:
        """A body takes the iteration's number and the values, and gives a condition and those that
        are carried. A condition or a count may be None. The first iteration may have its own body.
        """
        bodies, split, growing = [*map(self.link, step["scripts"])], step["writes"], step["lists"]
        counts, must_run = step["counts"], step["must_run"]

        def loop(sizes: Sizes, count: Any, going: Any, *values: Any) -> Sequence[Any]:
            carried: Sequence[Any] = values[:split]
            shared, body, done = values[split:], bodies[0], 0
            limit = float("inf") if count is None else count.item()
            while done < limit and (going is None or going):
                number = np.array(done, np.int64) if counts else None
                going, *carried = body(sizes.copy(), number, *carried, *shared)
                body, done = bodies[-1], done + 1
                if growing:
                    sequences.check_room(step, sum([carried[place].nbytes for place in growing]))
            if must_run and not done:
                raise InputError(
                    f"{step['where']}: its body changes the rank of a tensor, so it has to run at "
                    "least once; export the model with a first value of the final rank"
                )
            return carried

        return loop

    def _on_sequences(self, step: Step) -> Action:
        function = sequences.STEPS[step["kind"]]
        return lambda sizes, *values: (function(step, *values),)


def listing(script: Script, indent: str = "") -> Iterator[str]:
    """The script as lines for people to read."""

    def names(slots: Sequence[int]) -> str:
        return ", ".join(f"v{slot}" if slot else "None" for slot in slots)

    count = 1 + script["inputs"]
    yield f"{indent}script({names(range(1, count))}):"
    for step in script["steps"]:
        written = names(range(count, count := count + step["writes"])) or step.get("symbol")
        name = f"region_{step['region']}" if "region" in step else step["kind"]
        given = step.get("text") or names(step["reads"])
        if step["kind"] == "bind":
            given = given if any(step["reads"]) else step["name"]
            given += "" if step["axis"] is None else f".shape[{step['axis']}]"
            given += f", from {step['low']} to {step['high']}"
        line = f"{name}({given})"
        line = f"{written} = {line}" if written else line
        yield f"{indent}    {line}" + (f"  at {step['where']}" if "where" in step else "")
        for inner in step.get("scripts", ()):
            yield from listing(inner, indent + " " * 8)
    yield f"{indent}    return {names(script['outputs'])}"
