"""`ag.print`: a kernel that prints gets extra results, which hold what each iteration showed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any

from augend.ir import ZERO, Block, Function, Index, Op, Param, Type, Value, Window
from augend.lang.arithmetic import symbolic
from augend.lang.loop_indices import LoopIndex
from augend.lang.runtime_integers import has_symbols
from augend.lang.trace import Trace, current, refusal
from augend.lang.values import Accumulator, Symbolic
from augend.numerics.dtypes import Array

_MOST_ELEMENTS = 1 << 22


def _pieces(item: Any) -> Iterator[str | Symbolic]:
    if isinstance(item, slice) and item.step is None:
        yield from (*_pieces(item.start), ":", *_pieces(item.stop))
    else:
        yield symbolic(item) if isinstance(item, Symbolic | LoopIndex | Accumulator) else str(item)


def _keep(template: str, tile: Symbolic) -> None:
    """Stores a tile in a new array, which has one more axis for each loop around this place."""
    trace = current()
    loops = {name: ends for name, ends in trace.builder.ranges.items() if ends[0] < ends[1]}
    shape = (*(last - first + 1 for first, last in loops.values()), *tile.shape)
    if prod(shape) > _MOST_ELEMENTS:
        raise refusal(
            f"this would print {prod(shape)} elements, and the limit is {_MOST_ELEMENTS}; print a "
            "part of the tile, or only under a condition such as `if i == 0`"
        )
    starts = [Index.of(name) - first for name, (first, _) in loops.items()] + [ZERO] * tile.ndim
    trace.printed.add(buffer := Value(Type("buffer", tile.dtype, shape)))
    trace.builder.store(buffer, tile.read(), Window.block(shape, starts, tile.shape), what=template)


def print(*items: Any) -> None:
    """Shows tiles, loop indices and plain values, when a kernel is called or simulated."""
    trace = current()
    if trace.builder.level == "graph":
        raise refusal("ag.print belongs in an @ag.kernel; a graph can return the array")
    if not trace.prints:
        return
    if has_symbols():
        raise refusal(
            "ag.print needs fixed sizes, and no limit or subscript from an array before it; pass "
            "numbers for those while you print"
        )
    text = f"{trace.builder.location.brief}:"
    for piece in (piece for item in items for piece in (" ", *_pieces(item))):
        if isinstance(piece, str):
            text += piece.replace("{", "{{").replace("}", "}}")
        else:
            _keep(text + "\n" * (piece.ndim > 1) + "{}", piece)
            text = ""
    _keep(text + "\n", symbolic(0))


def declare_printed(trace: Trace) -> None:
    """Makes results of the arrays that were stored to. A loop's abandoned captures left others."""
    builder = trace.builder
    for op in builder.finish().body.walk() if trace.printed else ():
        if op.name == "store" and op.operands[0] in trace.printed:
            builder.params.append(Param(builder.unique("printed"), "result", op.operands[0]))


def prints(kernel: Function) -> bool:
    return any(param.role == "result" for param in kernel.params)


def printed_text(kernel: Function, outputs: Sequence[Array]) -> str:
    """What a kernel printed, in program order, given its outputs."""
    written = zip((param for param in kernel.params if param.is_written), outputs, strict=True)
    arrays = {param.value: array for param, array in written if param.role == "result"}

    def is_shown(op: Op) -> bool:
        return op.name == "store" and op.operands[0] in arrays

    wanted = {op for op in kernel.body.walk() if any(map(is_shown, op.walk()))}

    def pieces(block: Block, indices: Mapping[str, int]) -> Iterator[str]:
        for op in filter(wanted.__contains__, block.ops):
            if op.name == "if":
                yield from pieces(op.blocks[not op.attrs["condition"].evaluate(indices)], indices)
            elif op.blocks:
                for inner in op.iterations(indices):
                    yield from pieces(op.blocks[0], inner)
            else:
                yield op.attrs["what"].format(str(op.window.of(arrays[op.operands[0]], indices)))

    return "".join(pieces(kernel.body, {})).replace(" \n", "\n")
