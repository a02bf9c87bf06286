"""The loop nest of a store that slides a filter over an array, as a depthwise convolution does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from augend.backends.cpu.codegen.nests import in_steps, nested
from augend.backends.cpu.codegen.tiles import Patch, Tiles, walked_loads
from augend.ir import ZERO, Index, Op
from augend.ir.expressions import sources, tree
from augend.ir.index import combine
from augend.ir.sizes import is_dynamic
from augend.numerics.integers import ceil_div, next_power_of_two, round_up

_FEWEST_TAPS = 3
_NEIGHBOURS = range(4, 8)
"""So many sums hide the latency of an addition, and fit 16 registers with their pixels."""
_MANY_TAPS, _LONG_STRIP = 16, 24


def _taps(store: Op) -> int:
    """The most loads of one buffer, if there are as many products."""
    loads = Counter(op.operands[0] for op in walked_loads(store.operands[1]))
    products = sum(op.attrs.get("fn") == "mul" for op in tree(store.operands[1]))
    return min(products, max(loads.values(), default=0))


def _multiplies_integers(store: Op) -> bool:
    products = (op for op in tree(store.operands[1]) if op.attrs.get("fn") == "mul")
    return sum(op.result.dtype.is_integer for op in products) >= _FEWEST_TAPS


def is_stencil(store: Op, shape: Sequence[int]) -> bool:
    return len(shape) > 1 and not is_dynamic(shape[-1]) and _taps(store) >= _FEWEST_TAPS


def stencil(tiles: Tiles, store: Op, shape: Sequence[int], lanes: int) -> None:
    """Each step makes a vector of a few neighbouring rows, which share their loads."""
    (*outer, height, width), (buffer, value) = shape, store.operands
    down, across = len(outer), len(outer) + 1
    parts, in_pairs = tree(value, stop=lambda op: op.name == "gather"), _multiplies_integers(store)
    # Pairs of words take the sums of two vectors at once.
    lanes = min(lanes * (2 if in_pairs and not tiles.masked else 1), next_power_of_two(width))

    def cover(extent: int, step: int, body: Callable[[Index, int], None]) -> None:
        """A last step that goes back over the one before needs no code of its own."""
        if is_dynamic(extent) or extent <= step or buffer in sources(value):
            in_steps(tiles, extent, step, body, needs_count=is_dynamic(extent))
            return

        def whole(index: Index, _: int) -> None:
            start = index * step
            body(combine("min", start, Index(extent - step)) if extent % step else start, step)

        in_steps(tiles, ceil_div(extent, step), 1, whole)

    def patch(before: tuple[Index, ...], row: Index, left: Index, count: int = lanes) -> Patch:
        return Patch((*before, row, left), across, count, lanes)

    def block(before: tuple[Index, ...], top: Index, rows: int, left: Index, count: int) -> None:
        patches = [patch(before, top + row, left, count) for row in range(rows)]
        # LLVM merges equal loads only if no store comes between them.
        for op in (op for op in parts if op.attrs.get("fn") == "add" and not in_pairs):
            for each in patches:
                tiles.evaluate(op.result, each)
        for each in patches:
            tiles.evaluate(value, each)
        for each in patches:
            tiles.store(store, each)

    def in_rows(before: tuple[Index, ...]) -> None:
        choices = _NEIGHBOURS[: 1 if is_dynamic(height) or _taps(store) > _MANY_TAPS else None]
        step = min(choices, key=lambda n: 0 if is_dynamic(height) else round_up(height, n))
        tiles.prepare(value, patch(before, ZERO, ZERO), down, across)
        cover(height, step, lambda *rows: cover(width, lanes, partial(block, before, *rows)))

    def in_strips(before: tuple[Index, ...]) -> None:
        """Weights that are taken in pairs must be interleaved, so a whole strip shares that."""
        is_long = not is_dynamic(height) and height >= _LONG_STRIP
        step = _NEIGHBOURS[0] if is_long and _taps(store) <= _MANY_TAPS else 1

        def strip(left: Index, count: int) -> None:
            tiles.prepare(value, patch(before, ZERO, left, count), down)
            cover(height, step, lambda top, rows: block(before, top, rows, left, count))

        tiles.prepare(value, patch(before, ZERO, ZERO), down, across)
        cover(width, lanes, strip)

    nested(tiles, outer, in_strips if in_pairs else in_rows)
