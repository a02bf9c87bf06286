"""Groups a CPU program's steps into the layers that `augend bench` times."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

from augend.ir.core import Function, Location, Op, Value
from augend.ir.expressions import tree
from augend.ir.index import variables
from augend.ir.ops import is_product, terms_of
from augend.ir.rewrite import stored_buffers


def describe_layers(source: Function, steps: Sequence[Op]) -> list[dict[str, Any]]:
    """A layer is the steps from one place in the source. One place in a loop gives many."""
    products: dict[Location, set[str]] = defaultdict(set)
    for op in filter(is_product, source.body.ops):
        products[op.location].add(_product_text(op))
    layers: list[dict[str, Any]] = []
    place, summed = None, list[Value]()
    for end, step in enumerate(steps, start=1):
        inner = {op.result for op in step.walk() if op.name == "alloc"}
        written = sorted(stored_buffers(step) - inner, key=lambda buffer: str(buffer.type))
        if step.location != place or (summed and written != summed):
            place, summed = step.location, []
            layers.append({"name": str(place), "work": "", "multiplies": Counter()})
        layer, multiplies = layers[-1], _multiplies(step, {})
        layer["end"] = end
        layer["multiplies"] += multiplies
        if multiplies and len(products[place]) == 1:
            (layer["work"],) = products[place]
        elif multiplies or not layer["work"]:
            layer["work"] = "writes " + ", ".join(str(buffer.type) for buffer in written)
        summed = written if multiplies else summed
    return layers


def _product_text(op: Op) -> str:
    a, b = (operand.type for operand in op.operands[1:3])
    strides = op.attrs.get("strides", ())
    stride = f" stride {'x'.join(map(str, strides))}" * any(step > 1 for step in strides)
    return f"{'conv' if op.name == 'conv' else 'matmul'} {a} by {b}{stride}"


def _multiplies(op: Op, indices: Mapping[str, int]) -> Counter[str]:
    """How many each instruction makes in one run of `op`."""
    total = Counter[str]()
    if op.name == "store":
        for mma in (part for part in tree(op.operands[1]) if part.name == "mma"):
            total[mma.attrs["instruction"]] += prod(mma.result.shape) * terms_of(mma)
    if not op.blocks or not any(inner.name == "mma" for inner in op.walk()):
        return total
    block = op.blocks[op.name == "if" and not op.attrs["condition"].evaluate(indices)]
    control = (o for top in block.ops for o in top.walk() if o.blocks)
    deciding = variables(*(index for inner in control for index in inner.own_indices()))
    walked = {span.name: span.values(indices) for span in op.spans if span.name in deciding}
    repeats = prod(len(span.values(indices)) for span in op.spans if span.name not in deciding)
    for values in product(*walked.values()):
        within = {**indices, **dict(zip(walked, values, strict=True))}
        for inner in block.ops:
            if inner.blocks or inner.name == "store":
                total.update({name: n * repeats for name, n in _multiplies(inner, within).items()})
    return total
