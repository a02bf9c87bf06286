"""The shapes that a model declares, and the `shapes` option, which fixes the open ones."""

from __future__ import annotations

import operator
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from itertools import islice
from typing import Any, NamedTuple, TypeAlias, cast

from augend.errors import InputError
from augend.frontends.limits import shape_problem
from augend.frontends.names import listed, quoted, shortened
from augend.ir import Shape
from augend.ir.dim import Dim
from augend.lang.specs import OpenShape
from augend.runtime.conversions import shape_advice
from augend.wording import printable

Declared: TypeAlias = tuple[int | str | None, ...] | None
"""A dynamic dimension is its name, or None. So is a shape whose rank is open too."""

_MOST_FLAGS = 16


class MissingShapes(InputError):
    """Has the names of all the inputs, for a caller that can find their shapes."""

    inputs: Sequence[str] = ()


def agrees(declared: Declared, shape: Shape) -> bool:
    if declared is None:
        return True
    pairs = zip(declared, shape, strict=False)
    return len(declared) == len(shape) and all(n == m for n, m in pairs if isinstance(n, int))


def shown(shape: Declared) -> str:
    if shape is None:
        return "[...]"
    return f"[{', '.join('?' if n is None else shortened(str(n)) for n in shape)}]"


class Given(NamedTuple):
    """The user's `shapes` and `outputs`, and whether the target needs fixed sizes."""

    shapes: Mapping[str, Sequence[int | Dim]] | None = None
    must_fix: bool = False
    outputs: Sequence[str] = ()


def input_shapes(
    declared: Mapping[str, Declared], option: Given, least: int = 1
) -> dict[str, OpenShape]:
    """The full shape of each input. A dimension's name carries its size to the other inputs."""
    given = _given(option.shapes, least)
    for name, shape in given.items():
        if name not in declared:
            known = listed([quoted(other) for other in declared]) or "none"
            raise InputError(
                f"a shape is given for {quoted(name)}, which is not among the inputs: {known}"
            )
        if not agrees(declared[name], shape):
            fixed = [n if isinstance(n, int) else None for n in declared[name] or ()]
            advice = shape_advice(fixed, shape)
            raise InputError(
                f"input {quoted(name)} has shape {shown(declared[name])}, so it cannot be "
                f"{shown(shape)}; only dynamic dimensions (?) can be chosen"
                + (f". If that is the shape of your array x, {advice}" if advice else "")
            )
    sizes = _named_sizes(declared, given)
    filled = {
        name: given.get(name, shape and tuple(sizes.get(n, n) for n in shape))
        for name, shape in declared.items()
    }
    is_enough = _is_fixed if option.must_fix else lambda shape: shape is not None
    if missing := {name: shape for name, shape in filled.items() if not is_enough(shape)}:
        error = MissingShapes(_ask_for(missing))
        error.inputs = list(declared)
        raise error
    return {
        name: tuple(
            n if isinstance(n, int | Dim) else Dim(n or f"{name}[{axis}]")
            for axis, n in enumerate(shape or ())
        )
        for name, shape in filled.items()
    }


def with_own_names(shapes: Mapping[str, OpenShape], option: Given) -> dict[str, OpenShape]:
    """Each axis with a dimension of its own, unless the user has given it one."""
    given = {n for shape in _given(option.shapes, 0).values() for n in shape}
    uses = Counter[str]()

    def own(n: int | Dim) -> int | Dim:
        if not isinstance(n, Dim) or n in given:
            return n
        uses[n.name] += 1
        return n if uses[n.name] == 1 else Dim(f"{n.name}#{uses[n.name]}")

    return {name: tuple(map(own, shape)) for name, shape in shapes.items()}


def fixed_shapes(declared: Mapping[str, Declared], option: Given) -> dict[str, Shape]:
    """For a format whose importer needs a number for every dimension."""
    return cast(dict[str, Shape], input_shapes(declared, option._replace(must_fix=True)))


def _is_fixed(shape: Any) -> bool:
    return shape is not None and all(isinstance(n, int) for n in shape)


def _named_sizes(declared: Mapping[str, Declared], given: Mapping[str, Shape]) -> dict[object, int]:
    """Some exporters use one name for different sizes. Such a name carries none."""
    seen: defaultdict[str, set[int]] = defaultdict(set)
    for name, shape in given.items():
        for dimension, size in zip(declared[name] or (), shape, strict=False):
            if isinstance(dimension, str):
                seen[dimension].add(size)
    return {dimension: sizes.pop() for dimension, sizes in seen.items() if len(sizes) == 1}


def _given(shapes: Mapping[str, Sequence[Any]] | None, least: int) -> dict[str, Any]:
    try:
        pairs = () if shapes is None else shapes.items()
        given = {printable(name): _sizes(shape) for name, shape in pairs}
    except (AttributeError, TypeError):
        raise InputError(
            "shapes maps the names of inputs to whole numbers and ag.Dim, as in "
            'shapes={"x": (1, ag.Dim("tokens", max=512))}'
        ) from None
    for name, shape in given.items():
        if problem := shape_problem([1 if isinstance(n, Dim) else n for n in shape], least=least):
            raise InputError(f"the shape given for {quoted(name)} {problem}")
    return given


def _sizes(shape: Sequence[int]) -> Shape:
    if isinstance(shape, str | bytes | Mapping | Set):
        raise TypeError
    sizes = tuple(shape)
    if any(isinstance(n, bool) for n in sizes):
        raise TypeError
    return tuple(n if isinstance(n, Dim) else operator.index(n) for n in sizes)


def _example(shape: Declared) -> Shape:
    return (1, 128) if shape is None else tuple(n if isinstance(n, int) else 1 for n in shape)


def _ask_for(missing: Mapping[str, Declared]) -> str:
    inputs = listed([f"{quoted(name)} {shown(shape)}" for name, shape in missing.items()])
    examples = {name: _example(shape) for name, shape in islice(missing.items(), _MOST_FLAGS)}
    flags = " ".join(
        "--shape " + shlex.quote(f"{name}={'x'.join(map(str, shape))}")
        for name, shape in examples.items()
    )
    subject = f"input {inputs} has" if len(missing) == 1 else f"inputs {inputs} have"
    return f"{subject} dynamic dimensions; choose them, as in {flags} or shapes={examples}"
