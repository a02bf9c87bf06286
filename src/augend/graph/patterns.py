"""Finds patterns of float ops in a graph, and replaces them.

A `Rule` looks at one op, the root. It follows the arithmetic back with `source`, `operands` and
`Matcher.factors`, which see through views, and then has `Matcher.covers` check those views.
Equal values are told by identity, so common subexpressions must have been shared.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from math import inf, isfinite, prod
from typing import NamedTuple

from augend.ir import Function, Op, ScalarName, Value, Values, Window
from augend.ir.expressions import constant_of, operands_of, producer, tree, users_of
from augend.ir.rewrite import Rewriter
from augend.ir.sizes import size_of
from augend.ir.window import broadcasts_to
from augend.numerics.dtypes import f32, f64

_DEEPEST_PRODUCT = 4
"""It bounds the work at each op, so that a long chain of products takes linear time."""
_DEFAULT_NAME = re.compile(r"(sum|mean|softmax|matmul)(_\d+)?")


def number(value: Value) -> float | None:
    return constant_of(producer(value))


def size_in(value: Value) -> int | None:
    """The run-time size that a value is filled with, in whatever type."""
    value = producer(value)
    while cast := value.made_by("cast"):
        value = producer(cast.operands[0])
    op = value.made_by("index")
    return size_of(op.index) if op else None


def _is_uniform(value: Value) -> bool:
    return number(value) is not None or size_in(value) is not None


def source(value: Value) -> Value:
    """Before views, and before the steps by which JAX guards against an empty axis."""
    value = producer(value)
    if op := value.made_by("map"):
        match op.attrs["fn"], *map(number, op.operands):
            case "max", float(start), None if start == -inf:
                return producer(op.operands[1])
            case "where", 1, None, float():
                return producer(op.operands[1])
    return value


def operands(value: Value, fn: ScalarName) -> Sequence[Value]:
    """Those of the `map` by `fn` that makes a value, or none."""
    return operands_of(source(value), fn)


def with_number(value: Value, fn: ScalarName) -> tuple[Value, float | None]:
    """`x` and `c`, if the value is `fn(x, c)` or `fn(c, x)`. Otherwise, itself and None."""
    pair = operands(value, fn)
    for x, other in zip(pair, reversed(pair), strict=True):
        if (known := number(other)) is not None:
            return x, known
    return value, None


class Factors(NamedTuple):
    """`coefficient * prod(above) / prod(below)`."""

    coefficient: float
    above: list[Value]
    below: list[Value]


class Matcher:
    def __init__(self, graph: Function) -> None:
        self.users, self.covered = users_of(graph), set[Op]()

    def factors(self, value: Value, depth: int = 0) -> Factors:
        """However the products and quotients are bracketed. One that is shared is one factor."""
        if (known := number(value)) and isfinite(known):
            return Factors(known, [], [])
        pair = operands(value, "mul") or operands(value, "div")
        is_shared = depth > 0 and any(len(self.users[v]) > 1 for v in (value, source(value)))
        if not pair or is_shared or depth == _DEEPEST_PRODUCT:
            return Factors(1.0, [value], [])
        (a, above, below), (b, more_above, more_below) = (self.factors(v, depth + 1) for v in pair)
        if operands(value, "div"):
            return Factors(a / b if b else inf, above + more_below, below + more_above)
        return Factors(a * b, above + more_above, below + more_below)

    def covers(
        self, root: Op, inputs: Sequence[Value], seen_as: dict[Value, Window] | None = None
    ) -> bool:
        """Whether the ops from `inputs` to `root` are a pattern's alone, and line up as they would
        with no views: every reduction, and the first input, has the shape of the whole.

        `seen_as` gives the value to start from, if not the root's result, as a window of the
        pattern's shape. It is filled with such a window for every value that is reached.
        """
        windows = seen_as or {root.result: Window.whole(root.result.shape)}
        ((top, whole),) = windows.items()
        ops = tree(top, stop=lambda op: op.result in inputs)
        inner = [op for op in ops if op.result not in inputs and not _is_uniform(op.result)]
        own = {root, *inner}
        if not all(own.issuperset(self.users[op.result]) for op in inner if op is not root):
            return False
        for op in reversed(inner):
            for operand in (v for v in op.operands if not _is_uniform(v)):
                window = _before(op, operand, windows[op.result])
                if window is None or not _same(window, windows.setdefault(operand, window)):
                    return False
        # Where no window is handed back, the inputs are used as they are.
        plain = inputs[:1] if seen_as else inputs
        if inputs[0].shape != whole.shape or not all(is_plain(v, windows.get(v)) for v in plain):
            return False
        self.covered |= own
        return True


def _same(a: Window, b: Window) -> bool:
    return a == b or a.strided() == b.strided()


def is_plain(value: Value, window: Window | None) -> bool:
    """Whether a window of a value is just its broadcast."""
    if window is None or not broadcasts_to(value.shape, window.shape):
        return False
    return _same(window, Window.whole(value.shape).broadcast(window.shape))


def _before(op: Op, operand: Value, window: Window) -> Window | None:
    """The window of an operand that makes this one of the result. None if there is none."""
    if op.name == "view":
        return op.window.select(window)
    if op.name == "reduce":
        is_aligned = operand.shape == window.shape and is_plain(op.result, window)
        return Window.whole(operand.shape) if is_aligned else None
    if op.name == "softmax":
        has_rows = operand.shape[-1] == window.shape[-1] and window.size == prod(operand.shape)
        return window if has_rows and _same(window, Window.whole(window.shape)) else None
    if operand.shape == op.result.shape:
        return window
    return Window.whole(operand.shape).broadcast(op.result.shape).select(window)


Replacement = Callable[["Replacer"], Value]
"""Emits what stands for a pattern, and gives the root's new result."""
Rule = Callable[[Matcher, Op], Replacement | None]


class Replacer(Rewriter):
    def __init__(self, graph: Function, replacements: dict[Op, Replacement]) -> None:
        super().__init__(graph)
        self._replacements = replacements
        for op in graph.body.ops:
            for name in op.attrs.get("names") or [op.attrs.get("name", "")]:
                self.builder.unique(name)

    def rewrite(self, op: Op) -> Values:
        replacement = self._replacements.get(op)
        return [replacement(self)] if replacement else self.copy(op)

    def names(self, composite: str, *old: str) -> tuple[str, ...]:
        """For the report. A sum keeps the name that a model has given it."""
        return tuple(
            self.builder.unique(composite) if _DEFAULT_NAME.fullmatch(n) else n for n in old
        )


def replace_patterns(graph: Function, rule: Rule) -> Function:
    """Later roots come first, so that the largest match wins.

    Narrow floats are left alone: each of their roundings is the program's own choice.
    """
    matcher, found = Matcher(graph), dict[Op, Replacement]()
    for op in reversed(graph.body.ops):
        is_float = op.results and op.result.dtype in (f32, f64) and 0 not in op.result.shape
        if is_float and op not in matcher.covered and (replacement := rule(matcher, op)):
            found[op] = replacement
    return Replacer(graph, found).run() if found else graph
