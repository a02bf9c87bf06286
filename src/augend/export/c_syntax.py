"""Lines of C and C++: blocks, calls, indices, and a program's loops and branches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from augend.ir import ONE, Index, Op, Ranges, Span
from augend.ir.builder import block_ranges, loop_ranges
from augend.ir.index import Atom, Term

_INDEX_CALLS = {"//": "ag_floordiv", "%": "ag_mod", "min": "ag_min", "max": "ag_max"}


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


def block(head: str, body: Iterable[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *indented(body), "}"]


def counting(name: str, start: object, stop: object, step: int = 1) -> str:
    """The head of a `for` loop. A `long` is one register wide on each of these chips."""
    advance = f"{name}++" if step == 1 else f"{name} += {step}"
    return f"for (long {name} = {start}; {name} < {stop}; {advance})"


def call(function: str, *arguments: object) -> str:
    return f"{function}({', '.join(map(str, arguments))});"


def file(*parts: Sequence[str]) -> str:
    return "\n\n".join("\n".join(part) for part in parts if part) + "\n"


def index_text(
    index: Index, variable: Callable[[str], str] = str, number: Callable[[int], str] = str
) -> str:
    """`variable` gives the C for a loop index, whose name may be a user's, and `number` that for
    the constant and the factors of the outermost sum."""

    def atom_text(atom: Atom) -> str:
        if isinstance(atom, str):
            return variable(atom)
        left, right = (index_text(side, variable) for side in (atom.left, atom.right))
        if atom.kind in _INDEX_CALLS:
            return f"{_INDEX_CALLS[atom.kind]}({left}, {right})"
        return f"(({left}) * ({right}))" if atom.kind == "*" else f"({left} {atom.kind} {right})"

    parts = [
        atom_text(atom) if factor == 1 else f"{number(factor)} * {atom_text(atom)}"
        for atom, factor in index.terms
    ]
    if index.constant or not parts:
        parts.append(number(index.constant))
    return " + ".join(parts).replace("+ -1 * ", "- ").replace("+ -", "- ")


@dataclass(frozen=True)
class Scope:
    """The loop indices around an op: their ranges, and their names in the text.

    Those names are generated, which keeps the user's own out of an export.
    """

    names: Mapping[str, str] = field(default_factory=dict)
    ranges: Ranges = field(default_factory=dict)

    def within(self, spans: Sequence[Span]) -> Self:
        own = {span.name: f"i{n}" for n, span in enumerate(spans, len(self.names))}
        return replace(self, names={**self.names, **own}, ranges=loop_ranges(spans, self.ranges))

    def text(self, index: Index) -> str:
        return index_text(index.simplify(self.ranges), self.names.__getitem__)

    def control(self, op: Op, printed: Callable[[Sequence[Op], Self], list[str]]) -> list[str]:
        """A branch or plain loop around its `printed` blocks, or nothing if they are empty."""
        if op.name != "if":
            body = printed(op.blocks[0].ops, self.within(op.spans))
            return body and self.loops(op.spans, body)
        arms = zip(op.blocks, block_ranges(op, self.ranges), strict=True)
        then, otherwise = (printed(arm.ops, replace(self, ranges=ranges)) for arm, ranges in arms)
        if then:
            return self.branch(op.attrs["condition"], then, otherwise)
        return otherwise and self.branch(ONE - op.attrs["condition"], otherwise, [])

    def loops(self, spans: Sequence[Span], body: list[str]) -> list[str]:
        names = self.within(spans).names
        for name, start, stop in reversed(spans):
            body = self.loop(names[name], self.text(start), self.text(stop), body)
        return body

    def loop(self, name: str, start: str, stop: str, body: list[str]) -> list[str]:
        return block(counting(name, start, stop), body)

    def branch(self, condition: Index, then: list[str], otherwise: list[str]) -> list[str]:
        lines = block(f"if ({self._test(condition)})", then)
        return lines[:-1] + block("} else", otherwise) if otherwise else lines

    def _test(self, index: Index) -> str:
        match (index := index.simplify(self.ranges)).constant, index.terms:
            case 0, ((Term("<" | "==" as kind, left, right), 1),):
                return f"{self.text(left)} {kind} {self.text(right)}"
            case 1, ((Term("<" | "==" as kind, left, right), -1),):
                return f"{self.text(left)} {'>=' if kind == '<' else '!='} {self.text(right)}"
        return f"{self.text(index)} != 0"
