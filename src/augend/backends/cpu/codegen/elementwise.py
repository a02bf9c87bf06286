"""The vectorised loop nest of an elementwise store, in the memory order of its destination."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod

from augend.backends.cpu.codegen import vectors
from augend.backends.cpu.codegen.code import Reg
from augend.backends.cpu.codegen.nests import in_steps, nested
from augend.backends.cpu.codegen.stencils import is_stencil, stencil
from augend.backends.cpu.codegen.tiles import Patch, Tiles, walked_loads
from augend.ir import ZERO, Index, Op
from augend.ir.expressions import tree
from augend.ir.sizes import is_dynamic, most, smaller, typical
from augend.ir.window import is_long
from augend.numerics.elementary import ROUTINES
from augend.numerics.floats import computed_in
from augend.numerics.integers import next_power_of_two

SIDE_BY_SIDE = 4
"""Routines such as `exp` are long dependency chains. This many vectors at once hide that."""

_LONG_SUM = 16
"""So many float additions in a row are such a chain too, as in a 5 x 5 depthwise filter."""

_UNROLL = 4
_SHORT_EXPRESSION = 8
_FEWEST_SHARED_OPS = 8
_FEWEST_TRANSPOSED, _MOST_INTERLEAVED = 3, 4
_BYTES_IN_A_LINE = 16
"""Of a square of bytes that is transposed, which is as far as one unpack instruction reaches."""
_PLANE_BYTES, _READ_AHEAD_BYTES = 1024, 128


def _loop_shape(tiles: Tiles, accesses: Sequence[Op], shape: Sequence[int]) -> list[int]:
    """Sorts the axes by the first access's strides, and merges those that are contiguous in all."""
    strides = [tiles.strides(op)[1] for op in accesses]
    long = [axis for axis, n in enumerate(shape) if is_long(n)] or [0]
    extents: list[int] = []
    kept: list[int] = []
    for axis in sorted(long, key=lambda axis: -abs(typical(strides[0][axis]))):
        if kept and all(steps[kept[-1]] == steps[axis] * shape[axis] for steps in strides):
            kept[-1], extents[-1] = axis, extents[-1] * shape[axis]
        else:
            kept.append(axis)
            extents.append(shape[axis])
    tiles.keep_axes(accesses, kept)
    return extents


def elementwise(tiles: Tiles, store: Op) -> None:
    """Picks the loop nest: interleaving, transposing, strips, or else plain rows."""
    parts, loads = tree(store.operands[1]), walked_loads(store.operands[1])
    *outer, extent = shape = _loop_shape(tiles, [store, *loads], store.window.shape or (1,))
    strided = [op for op in (store, *loads) if tiles.strides(op)[1][-1] not in (0, _item_bytes(op))]
    widest = min(4, max(computed_in(part.result.dtype).itemsize for part in parts))
    lanes = tiles.frame.target.processor.vector_bytes // (4 if strided else widest)
    if strided and _can_interleave(tiles, store, loads, shape):
        _interleaving(tiles, store, shape, lanes)
        return
    if not strided and is_stencil(store, shape) and not any(map(is_routine, parts)):
        stencil(tiles, store, shape, lanes)
        return
    narrow, is_long_sum = lanes, sum(map(_is_float_sum, parts)) >= _LONG_SUM
    if not strided and (is_long_sum or any(map(is_routine, parts))):
        lanes *= SIDE_BY_SIDE
    elif not strided and widest == 4 and tiles.packs(store.operands[0].dtype):
        lanes *= 2
    lanes = min(lanes, next_power_of_two(most(extent)))
    for axis in (
        axis for axis, n in enumerate(outer) if min(most(n), most(extent)) >= _FEWEST_TRANSPOSED
    ):
        turned = [op for op in strided if tiles.strides(op)[1][axis] == _item_bytes(op)]
        if turned and store not in turned:
            if all(_item_bytes(op) == 1 for op in turned) and widest <= 2:
                lanes = min(max(lanes, _BYTES_IN_A_LINE), next_power_of_two(most(extent)))
            _transposing(tiles, store, shape, axis, turned, lanes)
            return
    shared = [op for op in parts if tiles.axes_of(op.result) == {len(outer)}]
    if outer and len(shared) >= _FEWEST_SHARED_OPS and not is_long_sum:
        _in_strips(tiles, store, shape, lanes)
        return
    is_short = not strided and len(parts) <= _SHORT_EXPRESSION
    step = lanes * (_UNROLL if is_short and not is_dynamic(extent) else 1)

    def line(at: tuple[Index, ...]) -> None:
        def walk(start: int, length: int, step: int, lanes: int) -> None:
            def run(done: Index, count: int) -> None:
                for first in range(0, most(count), lanes):
                    place = (*at, done + start + first)
                    tiles.store(store, Patch(place, len(at), smaller(lanes, count - first), lanes))

            tiles.prepare(store.operands[1], Patch((*at, ZERO), len(at), lanes, lanes), len(at))
            in_steps(tiles, length, step, run)

        if is_dynamic(extent) and lanes > narrow:
            # A masked remainder costs a whole step, so it is taken one vector at a time.
            walk(0, whole := extent // step * step, step, lanes)
            walk(whole, extent - whole, narrow, narrow)
        else:
            walk(0, extent, step, lanes)

    nested(tiles, outer, line)


def _in_strips(tiles: Tiles, store: Op, shape: Sequence[int], lanes: int) -> None:
    """Walks down strips one vector wide, so that what all rows share stays in registers."""
    *outer, extent = shape
    is_small = typical(prod(shape)) * _item_bytes(store) <= tiles.frame.target.processor.l1_bytes
    cut = 0 if is_small else len(outer) - 1

    def sheet(before: tuple[Index, ...]) -> None:
        def strip(left: Index, count: int) -> None:
            def patch(*place: Index) -> Patch:
                return Patch((*before, *place, left), len(outer), count, lanes)

            inner = range(cut, len(outer))
            tiles.prepare(store.operands[1], patch(*[ZERO] * len(inner)), *inner)
            nested(tiles, outer[cut:], lambda place: tiles.store(store, patch(*place)))

        in_steps(tiles, extent, lanes, strip)

    nested(tiles, outer[:cut], sheet)


def is_routine(op: Op) -> bool:
    """Whether an op is a routine to interleave. Those of f64 would be too slow to compile."""
    return op.attrs.get("fn") in ROUTINES and op.result.dtype.bits < 64


def _is_float_sum(op: Op) -> bool:
    return op.attrs.get("fn") == "add" and op.result.dtype.is_float


def _item_bytes(access: Op) -> int:
    return access.operands[0].dtype.itemsize


def _can_interleave(tiles: Tiles, store: Op, loads: Sequence[Op], shape: Sequence[int]) -> bool:
    """Whether the store turns a few planes into dense pixels, as from CHW to HWC for RGB."""
    size, channels = _item_bytes(store), shape[-1]
    is_dense = tiles.strides(store)[1][-2:] == (channels * size, size)
    in_planes = (tiles.strides(op)[1][-2] in (0, _item_bytes(op)) for op in loads)
    is_few = is_dense and not is_dynamic(channels) and channels <= _MOST_INTERLEAVED
    if is_few and is_dynamic(shape[-2]) and not tiles.can_mask(size):
        return False
    return is_few and most(shape[-2]) > _MOST_INTERLEAVED and all(in_planes)


def _interleaving(tiles: Tiles, store: Op, shape: Sequence[int], lanes: int) -> None:
    *outer, pixels, channels = shape

    def run(at: tuple[Index, ...], start: Index, count: int) -> None:
        patches = [Patch((*at, start, Index(n)), len(at), count, lanes) for n in range(channels)]
        planes = [tiles.to_store(store, patch) for patch in patches]
        both = vectors.joined(tiles.code, (planes * 2)[:_MOST_INTERLEAVED])
        picks = [
            n % channels * lanes + n // channels % lanes for n in range(_MOST_INTERLEAVED * lanes)
        ]
        pixels = vectors.shuffle(tiles.code, both, None, picks)
        address = tiles.address(store, patches[0])
        vectors.store(
            tiles.code, address, pixels, count * channels, tiles.masked or is_dynamic(count)
        )

    nested(tiles, outer, lambda at: in_steps(tiles, pixels, lanes, partial(run, at)))


def _transposing(
    tiles: Tiles, store: Op, shape: Sequence[int], axis: int, turned: Sequence[Op], lanes: int
) -> None:
    """The `turned` loads are contiguous along `axis`, so squares of them are transposed."""
    code, last = tiles.code, len(shape) - 1
    sizes = {op: lanes * _item_bytes(op) for op in turned}
    squares = {
        op: code.let_at_entry("ptr", f"alloca [{lanes * size} x i8], align 64")
        for op, size in sizes.items()
    }

    def needs_prefetch(op: Op, across: int) -> bool:
        """Whether the rows are so far apart that the hardware prefetcher will not follow them."""
        return abs(typical(tiles.strides(op)[1][across])) > _PLANE_BYTES

    def square(others: tuple[Index, ...], top: Index, rows: int, left: Index, count: int) -> None:
        def place(row: Index, column: Index) -> tuple[Index, ...]:
            return (*others[:axis], row, *others[axis:], column)

        types = {}
        for op in turned:
            # Columns that turn out not to exist repeat the last one.
            columns = (left + smaller(n, count - 1) for n in range(most(count)))
            patches = [Patch(place(top, column), axis, rows, lanes) for column in columns]
            for patch in patches if needs_prefetch(op, last) else ():
                tiles.prefetch(op, patch, _READ_AHEAD_BYTES)
            lines = vectors.transposed(code, [tiles.load(op, patch) for patch in patches])
            for row, line in enumerate(lines[: most(rows)]):
                code.do(f"store {line}, {code.offset(squares[op], Index(row * sizes[op]))}")
            types[op] = lines[0].type

        def one_row(row: Index, _: int) -> None:
            def held(op: Op) -> Reg:
                pointer = code.offset(squares[op], row * sizes[op])
                return code.let(types[op], f"load {types[op]}, {pointer}")

            tiles.given = {op: held(op) for op in turned}
            tiles.store(store, patch := Patch(place(top + row, left), last, count, lanes))
            if needs_prefetch(store, axis):
                tiles.prefetch(store, patch, shape[last] * _item_bytes(store))

        is_short = len(tree(store.operands[1])) <= _SHORT_EXPRESSION // 2
        in_steps(tiles, rows, 1, one_row, lanes if is_short else 1)

    def plane(others: tuple[Index, ...]) -> None:
        def strip(top: Index, rows: int) -> None:
            in_steps(tiles, shape[last], lanes, lambda left, n: square(others, top, rows, left, n))

        in_steps(tiles, shape[axis], lanes, strip)

    nested(tiles, [*shape[:axis], *shape[axis + 1 : last]], plane)
