"""Helpers for loop nests, and the nests that pack an operand into panels or sum its rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from augend.backends.cpu.codegen import vectors
from augend.backends.cpu.codegen.code import Code, Reg
from augend.backends.cpu.codegen.dots import multiply_add
from augend.backends.cpu.codegen.floats import survives_flushing, to_memory
from augend.backends.cpu.codegen.tiles import Patch, Tiles, walked_loads
from augend.backends.cpu.codegen.vectors import element, splat, vector
from augend.errors import KernelError
from augend.ir import ZERO, Index, Op, Panel, Window
from augend.ir.index import combine
from augend.ir.sizes import is_dynamic, most, smaller, typical
from augend.ir.window import row_major
from augend.numerics.dtypes import bf16
from augend.numerics.integers import ceil_div, next_power_of_two, round_up
from augend.runtime.memory import CACHE_LINE

_MOST_STREAMS, _STREAM_AHEAD_BYTES = 32, 512

SHORT_LOOP = 8
"""A loop of up to this many cheap iterations is unrolled: its exit costs as much as its work."""


def in_steps(
    tiles: Tiles,
    extent: int,
    step: int,
    body: Callable[[Index, int], None],
    unroll: int = 1,
    needs_count: bool = False,
) -> None:
    """Strip-mines: emits `body(start, count)` in a loop of full steps, then for the remainder.

    If `extent` is a size, so is the remainder's count. A body that `needs_count` to be a plain
    number gets the remainder one element at a time.
    """

    def part(start: Index, count: int) -> None:
        body(start, count)
        tiles.report_faults()

    tiles.report_faults()
    code, done = tiles.code, 0
    if not is_dynamic(extent) or most(extent) > step or needs_count or step == 1:
        code.loop(0, extent // step, lambda index, _: part(index * step, step), unroll=unroll)
        done = extent // step * step
    if is_dynamic(rest := extent - done) and needs_count:
        code.loop(done, extent, lambda index, _: part(index, 1))
    elif is_dynamic(rest):
        code.when(Index.of(rest), lambda: part(Index.of(done), rest))
    elif rest:
        part(Index.of(done), rest)


def over_terms(
    code: Code,
    count: int,
    step: int,
    add: Callable[[Index, int, Sequence[Reg]], Sequence[Reg]],
    totals: Sequence[Reg],
) -> Sequence[Reg]:
    """Like `in_steps`, for `add(start, count, totals)`, which gives the new totals."""
    totals = code.loop(0, count // step, lambda k, now: add(k * step, step, now), totals)
    rest = count % step
    return code.loop(
        0, smaller(rest, 1), lambda _, now: add(Index.of(count - rest), rest, now), totals
    )


def nested(tiles: Tiles, shape: Sequence[int], body: Callable[[tuple[Index, ...]], None]) -> None:
    """Emits a loop nest over `shape`, with `body(indices)` innermost."""

    def nest(at: tuple[Index, ...]) -> None:
        if len(at) == len(shape):
            body(at)
        else:
            in_steps(tiles, shape[len(at)], 1, lambda index, _: nest((*at, index)))

    nest(())


def panel_start(op: Op, place: Sequence[Index]) -> Index:
    """The first byte of one panel in the stack that a load or store of a packed buffer covers."""
    buffer, window = op.operands[0], op.window
    # A panel has room for the most rows and columns that a run-time size can have.
    pairs = zip(window.shape[-2:], buffer.shape[-2:], strict=False)
    outer, shape = (
        list(window.starts[:-2]),
        (*window.shape[:-2], *(n if is_dynamic(n) else room for n, room in pairs)),
    )
    if window != Window.block(buffer.shape, (*outer, 0, 0), shape) or is_dynamic(buffer.shape[-1]):
        raise KernelError(op.location.explain("a packed buffer is accessed in whole panels"))
    for axis, step in enumerate(place, len(outer) - len(place)):
        outer[axis] += step
    pitches = row_major(buffer.type.stored_shape)
    offset = sum((start * pitch for start, pitch in zip(outer, pitches, strict=False)), ZERO)
    return offset * buffer.dtype.itemsize


def panel_flag(tiles: Tiles, op: Op, place: Sequence[Index]) -> Reg | None:
    """The address of a flagged panel's last word, which is 0 only if it has no subnormal."""
    buffer = op.operands[0]
    layout, size = buffer.type.layout, buffer.type._replace(shape=buffer.shape[-2:]).nbytes
    if not (layout and layout.flagged and buffer.dtype is bf16 and size):
        return None
    return tiles.code.offset(tiles.frame.pointer(buffer), panel_start(op, place) + size - 8)


def pack(tiles: Tiles, store: Op, layout: Panel) -> None:
    nested(tiles, store.window.shape[:-2], partial(_pack_panel, tiles, store, layout))


def _pack_panel(tiles: Tiles, store: Op, layout: Panel, place: tuple[Index, ...]) -> None:
    code, (buffer, value), start = tiles.code, store.operands, panel_start(store, place)
    (depth, used), columns, size = store.window.shape[-2:], buffer.shape[-1], buffer.dtype.itemsize
    loads, cache = walked_loads(value), tiles.frame.target.processor.l2_bytes
    is_dense = all(tiles.strides(op)[1][-1] in (0, op.result.dtype.itemsize) for op in loads)
    # The next shallow panel continues these rows, so prefetch it if the source is far beyond L2.
    large = (op for op in loads if typical(op.operands[0].type.nbytes) > 16 * cache)
    streamed = list(large) if is_dense and most(depth) <= _MOST_STREAMS else []

    ahead = _STREAM_AHEAD_BYTES
    if is_dense and not streamed and columns * size == CACHE_LINE:
        # The hardware prefetcher sees no stream in one cache line from each of many rows.
        streamed, ahead = (
            [op for op in loads if typical(op.operands[0].type.nbytes) > cache],
            CACHE_LINE,
        )

    if flag := panel_flag(tiles, store, place):
        code.do(f"store i64 0, {flag}")

    def note_subnormals(*packed: Reg) -> None:
        if flag:
            kept = survives_flushing(code, packed)
            mask = code.convert("bitcast", kept, f"i{vectors.parts(kept)[0]}")
            found = code.let("i1", f"icmp ne {mask}, -1")
            code.branch(found, lambda: code.do(f"store i64 -1, {flag}"), rare=True)

    def address(top: Index, left: Index) -> Reg:
        row = layout.place(top, buffer.shape[-2])
        offset = row * round_up(columns, layout.lanes) + left * layout.group
        return code.offset(tiles.frame.pointer(buffer), start + offset * size)

    def write(top: Index, rows: int, left: Index, count: int, lanes: int) -> Reg:
        patch = Patch((*place, top, left), len(place) + 1, count, lanes, layout.group, rows)
        packed = to_memory(code, tiles.evaluate(value, patch), buffer.dtype)
        for op, row in product(streamed, range(most(rows))):
            tiles.prefetch(op, replace(patch, at=(*place, top + row, left)), ahead)
        if rows != layout.group:
            # Zero rows make whatever the other operand has there count for nothing.
            packed = vectors.zero_unless(code, patch.active(code), packed)
        stored = round_up(most(count), layout.lanes) * layout.group
        vectors.store(code, address(top, left), packed, stored, False)
        return packed

    def row_group(top: Index, rows: int) -> None:
        widest = tiles.frame.target.processor.vector_bytes // size
        lanes = max(layout.lanes, min(widest, next_power_of_two(columns)))
        lefts = range(0, columns, lanes)
        note_subnormals(
            *[write(top, rows, Index(left), smaller(lanes, used - left), lanes) for left in lefts]
        )

    def strip(left: Index, count: int) -> None:
        rows = partial(write, left=left, count=count, lanes=layout.lanes)
        in_steps(tiles, depth, layout.group, lambda top, n: note_subnormals(rows(top, n)))

    unit = layout.group * size
    tall = layout.lanes * layout.group

    def square(left: Index, count: int, top: Index, rows: int) -> None:
        """Treats each column's group of rows as one integer, and transposes those."""
        units = []
        for column in range(count):
            # Columns that turn out not to exist repeat the last one.
            at = (
                combine("min", left + column, Index.of(used - 1))
                if is_dynamic(used)
                else left + column
            )
            patch = Patch((*place, top, at), len(place), rows, tall)
            terms = to_memory(code, tiles.evaluate(value, patch), buffer.dtype)
            if rows % layout.group:
                terms = vectors.zero_unless(code, vectors.first_lanes(code, rows, tall), terms)
            note_subnormals(terms)
            units.append(code.convert("bitcast", terms, vector(f"i{8 * unit}", layout.lanes)))
        lines = vectors.transposed(code, units, runs_once=buffer in tiles.frame.layout.lasting)
        lines_used = ceil_div(rows, layout.group)
        order = range(most(lines_used))
        for row, line in ((n, lines[n]) for n in (order[::-1] if is_dynamic(rows) else order)):
            # A line past the last is stored first, and in its place.
            at = top + smaller(row, lines_used - 1) * layout.group
            code.do(f"store {line}, {address(at, left)}, align 1")

    def transposed_strip(left: Index, count: int) -> None:
        in_steps(tiles, depth, tall, partial(square, left, count))

    is_column_major = all(tiles.strides(op)[1][-2] in (0, op.result.dtype.itemsize) for op in loads)
    # The loop order is chosen to read the source in memory order.
    if is_dense:
        in_steps(tiles, depth, layout.group, row_group, SHORT_LOOP)
    elif is_column_major and unit <= 8 and min(columns, most(depth) // layout.group) > 2:
        in_steps(tiles, columns, layout.lanes, transposed_strip)
    elif is_dynamic(used):
        for left in range(0, columns, layout.lanes):
            strip(Index(left), smaller(layout.lanes, used - left))
    else:
        in_steps(tiles, columns, layout.lanes, strip)


def row_sums(tiles: Tiles, store: Op, fold: Op) -> None:
    """Sums rows by multiplying them with a vector of ones, in the product's own instruction."""
    code, source = tiles.code, fold.operands[1]
    instruction = tiles.frame.target.instruction(fold.attrs["instruction"])
    (rows, depth), lanes = source.shape, instruction.rows * instruction.columns
    step = instruction.columns * instruction.depth
    # An instruction with several rows adds each to every column, so only one column has ones.
    ones = [int(instruction.rows == 1 or n < instruction.depth) for n in range(step)]
    item = element(instruction.b)
    weights = Reg(vector(item, step), f"<{', '.join(f'{item} {one}' for one in ones)}>")
    acc = fold.operands[0].op
    assert acc is not None

    def block(top: Index, count: int) -> None:
        def add(start: Index, terms: int, totals: Sequence[Reg]) -> list[Reg]:
            patches = [Patch((top + row, start), 1, terms, step) for row in range(count)]
            parts = [tiles.evaluate(source, patch) for patch in patches]
            # Only a load that moves along the row has zeros after its last term.
            if terms != step and not (source.made_by("load") and 1 in tiles.axes_of(source)):
                active = vectors.first_lanes(code, terms, step)
                parts = [vectors.zero_unless(code, active, part) for part in parts]
            pairs = zip(totals, parts, strict=True)
            return [multiply_add(code, instruction, total, part, weights) for total, part in pairs]

        zero = splat(0, vector(element(instruction.acc), lanes))
        totals = over_terms(code, depth, step, add, [zero] * count)
        patch = Patch((top, ZERO), 0, count, next_power_of_two(count))
        padded = [*totals, *[zero] * (patch.lanes - count)]
        sums = lane_totals(code, padded, partial(code.binary, "add"))
        sums = code.binary("add", sums, tiles.evaluate(acc.operands[0], patch))
        tiles.sums = lambda _: sums
        tiles.store(store, patch)

    in_steps(tiles, rows, min(lanes, 8), block, needs_count=True)


def lane_totals(code: Code, totals: list[Reg], add: Callable[[Reg, Reg], Reg]) -> Reg:
    """Horizontal sums by a tree of shuffles: lane n of the result is the total of vector n."""
    wanted = len(totals)
    span = vectors.parts(totals[0])[0]
    while span > 1:
        lanes = vectors.parts(totals[0])[0] * min(len(totals), 2)
        span //= 2
        low = [lane for lane in range(lanes) if lane // span % 2 == 0]
        pairs = zip(totals[::2], totals[1::2] or totals, strict=True)
        totals = [
            add(*(vectors.shuffle(code, a, b, [lane + by for lane in low]) for by in (0, span)))
            for a, b in pairs
        ]
    return vectors.resized(code, totals[0], wanted)
