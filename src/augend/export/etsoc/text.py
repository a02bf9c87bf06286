"""Blocks and calls of C."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def block(head: str, body: Iterable[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"    {line}" if line else "" for line in body), "}"]


def counting(name: str, start: object, stop: object, step: int = 1) -> str:
    advance = f"{name}++" if step == 1 else f"{name} += {step}"
    return f"for (int64_t {name} = {start}; {name} < {stop}; {advance})"


def nest(heads: Sequence[str], body: list[str]) -> list[str]:
    for head in reversed(heads):
        body = block(head, body)
    return body


def call(function: str, *arguments: object) -> str:
    return f"{function}({', '.join(map(str, arguments))});"


def file(*parts: Sequence[str]) -> str:
    return "\n\n".join("\n".join(part) for part in parts if part) + "\n"
