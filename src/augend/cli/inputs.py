"""A program's inputs: read from the files of `--input`, or drawn at random."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

import augend as ag
from augend.api.program import unwrap
from augend.cli.arrays import read_arrays
from augend.cli.terminal import say
from augend.errors import InputError
from augend.numerics.dtypes import Array, DType, as_dtype
from augend.numerics.floats import is_narrow
from augend.numerics.samples import sample
from augend.runtime import memory
from augend.runtime.binding import as_array
from augend.runtime.conversions import exactly
from augend.runtime.plan import Slot
from augend.wording import sizes_text

SEED = 0


def written_inputs(program: ag.Program) -> set[str]:
    """The names of a kernel's `Out` arrays, which start as zeros unless they are given."""
    return {port.name for port in program.inputs} & {port.name for port in program.outputs}


class Example(NamedTuple):
    """The sizes of one call: each dimension's by its name, and each array's shape."""

    sizes: dict[str, int]
    inputs: list[Slot]
    outputs: list[Slot]

    @staticmethod
    def of(program: ag.Program, chosen: Mapping[str, int]) -> Example:
        signature = unwrap(program).signature
        names = [dimension.name for dimension in signature.dimensions]
        for name in (name for name in chosen if name not in names):
            known = f"its dimensions are {', '.join(map(repr, names))}" if names else "it has none"
            raise InputError(f"--size names {name!r}, which is no dimension of the model; {known}")
        values, slots = signature.example(chosen)
        inputs = [slot for slot in slots if slot.role != "result"]
        return Example(signature.named(values), inputs, [s for s in slots if s.role != "in"])

    @staticmethod
    def like(program: ag.Program, given: Mapping[str, Array]) -> Example:
        """For arrays by name. Those of a wrong rank are left for the call to refuse."""
        signature, chosen = unwrap(program).signature, {}
        for dimension in signature.dimensions:
            slot = signature.slots[dimension.place]
            if slot.name in given and given[slot.name].ndim == len(slot.shape):
                chosen[dimension.name] = given[slot.name].shape[dimension.axis]
        return Example.of(program, chosen)

    def say(self) -> None:
        if self.sizes:
            say(f"The sizes are {sizes_text(self.sizes)}. Choose others with --size NAME=N.")

    def random_inputs(self) -> list[Array]:
        typed = [(slot, as_dtype(slot.dtype)) for slot in self.inputs]
        # Each float is drawn as an f64 first.
        sizes = (prod(slot.shape) * (t.itemsize + 8 * t.is_float) for slot, t in typed)
        memory.require(sum(sizes), "random inputs")
        random = np.random.default_rng(SEED)
        return [
            np.zeros(s.shape, s.dtype) if s.role == "out" else _random(random, s.shape, dtype)
            for s, dtype in typed
        ]


def _random(random: np.random.Generator, shape: tuple[int, ...], dtype: DType) -> Array:
    # Wide integers are biases, indices or masks, and 0 and 1 suit them all.
    is_wide = dtype.is_integer and dtype.bits > 16
    return sample(random, shape, dtype, (0, 1)) if is_wide else sample(random, shape, dtype)


def read_inputs(
    arguments: Sequence[str], names: Sequence[str], written: Collection[str] = ()
) -> dict[str, Array]:
    """Matches the files' arrays to inputs: by name first, then the unnamed ones in order."""
    listing = f"the model's inputs are {', '.join(map(repr, names)) or 'none'}"
    given: dict[str, Array] = {}
    unnamed = []
    for argument in arguments:
        for name, array in _arrays(argument, names):
            if name is None:
                unnamed.append(array)
            elif name not in names:
                raise InputError(f"{argument} gives an unknown input {name!r}; {listing}")
            elif name in given:
                raise InputError(f"the input {name!r} is given twice; drop one --input")
            else:
                given[name] = array

    unfilled = [name for name in names if name not in given]
    if len(unnamed) > len(unfilled):
        raise InputError(f"{len(given) + len(unnamed)} arrays are given, but {listing}")
    if len(unnamed) < len(unfilled):
        unfilled = [name for name in unfilled if name not in written]
    if missing := unfilled[len(unnamed) :]:
        raise InputError(f"no array for {', '.join(map(repr, missing))}; add --input NAME=FILE")
    if len(unnamed) > len(unfilled):
        raise InputError(f"it is unclear which inputs are given; use --input NAME=FILE: {listing}")
    given.update(zip(unfilled, unnamed, strict=True))
    return given


def in_order(program: ag.Program, given: Mapping[str, Array]) -> list[Array]:
    return [
        _converted(given[name], name, as_dtype(dtype)) if name in given else np.zeros(shape, dtype)
        for name, dtype, shape, _ in Example.like(program, given).inputs
    ]


def _converted(array: Array, name: str, dtype: DType) -> Array:
    """Accepts any type whose values convert exactly, as a file's type is often an accident."""
    if array.dtype.newbyteorder("=") == dtype.numpy:
        return array
    # NumPy's files have no name for bf16 or fp8, so those come as raw bytes or as wider floats.
    is_nameless = is_narrow(dtype) and dtype.numpy.kind != "f"
    if is_nameless and array.dtype == np.dtype(f"V{dtype.itemsize}"):
        return array.view(dtype.numpy)
    converted = exactly(as_array(array, f"input {name!r}"), dtype.numpy)
    if converted is None:
        way = "round" if dtype.is_float else "quantise"
        raise InputError(
            f"input {name!r} must be {dtype.numpy}, but its file holds {array.dtype.name} values "
            f"that do not convert without loss; {way} them to {dtype.numpy} before you save them"
        )
    return converted


def _arrays(argument: str, names: Sequence[str]) -> Iterator[tuple[str | None, Array]]:
    """The arrays of one `[NAME=]FILE`, each with the input that it is for, if it says."""
    name, file = _split(argument, names)
    content = read_arrays(file)
    if not isinstance(content, dict):
        yield name, content
    elif name in content:
        yield name, content[name]
    elif len(content) == 1 and (name is not None or len(names) == 1):
        yield name, next(iter(content.values()))
    elif name is not None:
        raise InputError(f"{file} has no array called {name!r}; it has {list(content)}")
    else:
        for position, (key, array) in enumerate(content.items()):
            saved_without_name = key == f"arr_{position}" and key not in names
            yield None if saved_without_name else key, array


def _split(argument: str, names: Sequence[str]) -> tuple[str | None, str]:
    """Splits `[NAME=]FILE`, in which both the name and the path may contain an equals sign."""
    if "=" not in argument or os.path.exists(argument):
        return None, argument
    known = [name for name in names if argument.startswith(f"{name}=")]
    name = max(known, key=len, default=argument.partition("=")[0])
    return name, argument[len(name) + 1 :]
