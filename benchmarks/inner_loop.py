"""Finds the loop that does the multiplying in a program's assembly."""

from __future__ import annotations

import re

_MULTIPLY = re.compile(r"\b(vpdp|v?pmadd|vfmadd|v?pmul|v?mulp|[su]+dot|[su]+mmla|fmla|[su]?mla)")
_LABEL = re.compile(r"\.LBB\w+")


def multiplying_loops(assembly: str) -> list[list[str]]:
    """The lines of each loop that multiplies and has no loop inside."""
    lines = [re.sub(r"\s+(#\s|//).*", "", line).expandtabs() for line in assembly.splitlines()]
    lines = [line for line in lines if line.strip() and not line.lstrip().startswith(".p2align")]
    labels = {line[:-1]: number for number, line in enumerate(lines) if line.endswith(":")}
    loops = [
        range(labels[label], number + 1)
        for number, line in enumerate(lines)
        for label in _LABEL.findall(line)
        if labels.get(label, number) < number
    ]
    innermost = [
        lines[loop.start : loop.stop]
        for loop in loops
        if not any(other != loop and other[0] in loop and other[-1] in loop for other in loops)
    ]
    return list(filter(multiplications, innermost))


def inner_loop(assembly: str) -> str:
    """The loop with the most multiplications."""
    if not (best := max(multiplying_loops(assembly), key=multiplications, default=[])):
        return "no loop multiplies: the product is fully unrolled"
    count = sum(not line.endswith(":") for line in best)
    return "\n".join([*best, "", f"{multiplications(best)} of {count} instructions multiply"])


def multiplications(lines: list[str]) -> int:
    return sum(bool(_MULTIPLY.search(line)) for line in lines)
