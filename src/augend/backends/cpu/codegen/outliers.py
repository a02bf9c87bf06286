"""Moves the outliers of a packed panel of bytes to the list that follows it.

A *group* is four terms of every column, and a *step* is the one or two groups whose products share
their 16-bit sums. Each weight keeps what still fits in its sum: see `analysis.outliers`. The rest
goes into an *entry*, which serves a *window* of 16 terms. For each of 16 columns, it has two places
in the window and a factor for each. Entries are added in 16 bits too, in *runs* that cannot wrap.

If a sum's weights are 100 and 90, say, the panel gets 38 and 90, and the list a factor of 62.

The steps are taken from the last to the first, so a short last one is always trimmed. If the list
fills up, the first steps stay as they are, and are multiplied a slower way.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce
from math import ceil
from typing import NamedTuple

from augend.analysis.outliers import COLUMNS, LIMIT, RUN_LIMIT, WINDOW
from augend.backends.cpu.codegen import vectors
from augend.backends.cpu.codegen.code import Code, Reg, word
from augend.backends.cpu.codegen.nests import nested, panel_start
from augend.backends.cpu.codegen.tiles import Tiles
from augend.backends.cpu.codegen.vectors import compare, intrinsic, splat, vector
from augend.errors import KernelError
from augend.ir import ZERO, Index, Op, Panel
from augend.ir.index import combine
from augend.ir.sizes import is_dynamic
from augend.numerics.dtypes import i8, u8
from augend.numerics.integers import round_up
from augend.targets.record import Instruction

WORDS = vector("i16", COLUMNS)
"""A number for each column. Those of the panel's two vectors alternate."""
_WORDS_BYTES = 2 * COLUMNS
_HEAD_BYTES, _ENTRY_BYTES, _RUN_BYTES = 4 * COLUMNS + 8, 2 * _WORDS_BYTES + 4, _WORDS_BYTES + 4
_Body = Callable[[Index, Sequence[Reg]], Sequence[Reg]]


class _Sizes(NamedTuple):
    """Of one panel. The function that makes all the lists is given these."""

    depth: Index
    columns: Index
    entries: Index
    """The most that the list can have."""
    runs: Index
    head: Index
    """This and the rest are the first byte of each part of the list. `OutlierList` has a method
    for what each part holds. The head is `correction`, `untrimmed` and `runs`."""
    ends: Index
    windows: Index
    starts: Index
    factors: Index

    @staticmethod
    def of(layout: Panel, depth: int, columns: int, width: int) -> _Sizes:
        entries = (layout.spare - _fixed_bytes(layout.summed)) // (_ENTRY_BYTES + _RUN_BYTES // 2)
        # A step starts if the list is not yet full, and may add an entry and a run for each term.
        entries, runs = (n + 4 * layout.summed for n in (entries, entries // 2))
        head = round_up(depth, 4 * layout.summed) * width
        ends = head + _HEAD_BYTES
        starts = round_up(ends + 4 * (runs + entries), _WORDS_BYTES)
        parts = head, ends, ends + 4 * runs, starts, starts + runs * _WORDS_BYTES
        return _Sizes(*map(Index.of, (depth, columns, entries, runs, *parts)))


def _fixed_bytes(summed: int) -> int:
    """The head, the most padding, and the entries and runs of the step that fills the list."""
    padding = (summed - 1) * 4 * COLUMNS + _WORDS_BYTES
    return _HEAD_BYTES + padding + 4 * summed * (_ENTRY_BYTES + _RUN_BYTES)


def layout_for(depth: int, instruction: Instruction) -> Panel:
    entries = ceil(instruction.listed * depth / WINDOW)
    spare = _fixed_bytes(instruction.summed) + entries * (_ENTRY_BYTES + _RUN_BYTES // 2)
    return Panel(4, COLUMNS // 2, summed=instruction.summed, spare=spare)


class OutlierList(NamedTuple):
    """Gives the addresses in the panel at `base + first`. Single numbers have 32 bits."""

    code: Code
    base: Reg
    first: Index
    summed: int
    width: int
    sizes: _Sizes

    @staticmethod
    def of(tiles: Tiles, access: Op, place: Sequence[Index]) -> OutlierList:
        buffer = access.operands[0]
        layout, (depth, columns) = buffer.type.layout, buffer.shape[-2:]
        assert layout is not None
        fits = not is_dynamic(depth) and depth >= WINDOW and columns <= COLUMNS
        fits &= layout[:3] == (4, COLUMNS // 2, False) and layout.summed <= 2
        if not fits or buffer.dtype is not i8 or layout.spare < _fixed_bytes(layout.summed):
            problem = (
                f"a panel with outliers is of i8, and has room for their list, {COLUMNS} columns "
                f"at most, and a fixed number of rows that is {WINDOW} at least"
            )
            raise KernelError(access.location.explain(problem))
        width, first = round_up(columns, layout.lanes), panel_start(access, place)
        sizes = _Sizes.of(layout, depth, access.window.shape[-1], width)
        return OutlierList(
            tiles.code, tiles.frame.pointer(buffer), first, layout.summed, width, sizes
        )

    def at(self, offset: Index) -> Reg:
        return self.code.offset(self.base, self.first + offset)

    def group(self, number: Index) -> Reg:
        return self.at(number * 4 * self.width)

    def correction(self, column: int) -> Reg:
        """What takes all the runs' starting values out of that column's sum."""
        return self.at(self.sizes.head + 4 * column)

    def untrimmed(self) -> Reg:
        """How many of the first steps do not keep the limit."""
        return self.at(self.sizes.head + 4 * COLUMNS)

    def runs(self) -> Reg:
        return self.at(self.sizes.head + 4 * COLUMNS + 4)

    def start_of(self, run: Index) -> Reg:
        """The `WORDS` from which its sums start, so that they cannot end below 0."""
        return self.at(self.sizes.starts + run * _WORDS_BYTES)

    def end_of(self, run: Index) -> Reg:
        """The number of the entry that follows it."""
        return self.at(self.sizes.ends + run * 4)

    def window_of(self, entry: Index) -> Reg:
        """Its first term."""
        return self.at(self.sizes.windows + entry * 4)

    def entry(self, entry: Index) -> Reg:
        """The places, as `WORDS` of two bytes each, and then the factors."""
        return self.at(self.sizes.factors + entry * 2 * _WORDS_BYTES)


def as_index(code: Code, number: Reg) -> Index:
    name = code.fresh("#")
    code.known[name] = code.convert("zext", number, "i64")
    return Index.of(name)


class _Progress(NamedTuple):
    """The list so far, as the loops that make it carry it."""

    entries: Reg
    runs: Reg
    window: Reg
    """This and the next three describe the last entry."""
    places: Reg
    factors: Reg
    slots: Reg
    """1 where both of a column's bytes are free, 256 where the upper one is, and else 0."""
    magnitude: Reg
    """Of all the last run's factors."""
    start: Reg
    """Of the last run."""
    correction: Reg


def list_outliers(
    tiles: Tiles, store: Op, routine: Callable[[Hashable, str, Callable[[Code], None]], str]
) -> None:
    """Follows `nests.pack`, on the same store. `routine` names a function that layers share."""
    code, count = tiles.code, len(_Sizes._fields)

    def write(panel: OutlierList, own: Code) -> None:
        places = (own.offset(Reg("ptr", "%sizes"), Index(8 * n)) for n in range(count))
        sizes = _Sizes(*(as_index(own, own.let("i64", f"load i64, {at}")) for at in places))
        _make_list(panel._replace(code=own, base=Reg("ptr", "%panel"), first=ZERO, sizes=sizes))

    def call(place: Sequence[Index]) -> None:
        panel = OutlierList.of(tiles, store, place)
        table = code.let_at_entry("ptr", f"alloca [{count} x i64]")
        for n, size in enumerate(panel.sizes):
            code.do(f"store {code.index(size)}, {code.offset(table, Index(8 * n))}")
        key = "outliers", panel.summed, panel.width
        name = routine(key, "ptr %panel, ptr %sizes", partial(write, panel))
        code.do(f"call void {name}({panel.at(ZERO)}, {table})")

    nested(tiles, store.window.shape[:-2], call)


def _make_list(panel: OutlierList) -> None:
    """Three loops, over steps, their groups and their terms, hand each excess to `_listed`."""
    code, sizes = panel.code, panel.sizes
    terms, zeros, by_column = 4 * panel.summed, splat(0, WORDS), vector("i32", COLUMNS)
    cells = code.let_at_entry("ptr", f"alloca [{panel.summed} x {by_column}], align 64")

    def cell(group: Index) -> Reg:
        return code.offset(cells, group * 4 * COLUMNS)

    def backwards(count: Index | int, body: _Body, now: Sequence[Reg]) -> Sequence[Reg]:
        return code.loop(0, count, lambda done, now: body(done * -1 + count - 1, now), now)

    def group(step: Index, number: Index, now: Sequence[Reg]) -> Sequence[Reg]:
        excess = code.let(by_column, f"load {by_column}, {cell(number)}")

        def term(byte: Index, now: Sequence[Reg]) -> Sequence[Reg]:
            shift = vectors.spread_size(code, byte * -8 + 24, "i32", COLUMNS)
            own = code.binary("ashr", code.binary("shl", excess, shift), splat(24, by_column))
            own, at = code.convert("trunc", own, WORDS), step * terms + number * 4 + byte
            add = partial(_listed, code, panel, at, own, _Progress(*now))
            return code.choose(_any(code, "ne", own, 0), add, lambda: now)

        return backwards(4, term, now)

    def step(number: Index, now: Sequence[Reg]) -> Sequence[Reg]:
        """`now` is the number of the lowest trimmed step, and then a `_Progress`."""

        def trim() -> Sequence[Reg]:
            for n, excess in enumerate(_trimmed(code, panel, number)):
                code.do(f"store {excess}, {cell(Index(n))}")
            after = backwards(panel.summed, partial(group, number), now[1:])
            return [code.index(number), *after]

        limits = zip(now[1:3], (sizes.entries - terms, sizes.runs - terms), strict=True)
        fits = (code.let("i1", f"icmp sle {n}, {code.index(most).name}") for n, most in limits)
        return code.choose(code.binary("and", *fits), trim, lambda: now)

    # A run that is full makes the first outlier start one.
    start = [*[word(0)] * 3, *[zeros] * 3, splat(RUN_LIMIT, WORDS), zeros, splat(0, by_column)]
    untrimmed, *rest = backwards((sizes.depth + terms - 1) // terms, step, [word(0), *start])
    end, order = _Progress(*rest), [*range(0, COLUMNS, 2), *range(1, COLUMNS, 2)]
    correction = vectors.shuffle(code, end.correction, None, order)
    code.do(f"store {correction}, {panel.correction(0)}, align 1")
    _store_number(code, untrimmed, panel.untrimmed())
    _store_number(code, end.runs, panel.runs())


def _trimmed(code: Code, panel: OutlierList, step: Index) -> list[Reg]:
    """Makes the groups of a step keep the limit, and gives what each has lost.

    That is four bytes for each column, in the order of `WORDS`.
    """
    type, as_bytes = vector("i16", 2 * panel.width), vector("i8", 4 * panel.width)
    places = [panel.group(step * panel.summed + n) for n in range(panel.summed)]
    numbers = Reg(type, f"<{', '.join(f'i16 {n // 2}' for n in range(2 * panel.width))}>")
    columns = vectors.spread_size(code, panel.sizes.columns, "i16", 2 * panel.width)
    is_real, eight, groups = compare(code, "icmp slt", numbers, columns), splat(8, type), []
    # Packing has not cleared the columns past the last, nor a group that only fills up its step.
    for n, place in enumerate(places):
        first = code.index((step * panel.summed + n) * 4)
        exists = code.let("i1", f"icmp slt {first}, {code.index(panel.sizes.depth).name}")
        pairs = vectors.zero_unless(code, is_real, code.let(type, f"load {type}, {place}, align 1"))
        groups.append(vectors.zero_unless(code, exists, pairs))
    # A word holds two weights of one sum. Each is taken out into a word of its own.
    uppers = [upper for pairs in groups for upper in (code.binary("shl", pairs, eight), pairs)]
    kept = code.loop(0, 4, partial(_cut, code), [code.binary("ashr", x, eight) for x in uppers])
    order, lost = [lane // 2 + lane % 2 * COLUMNS // 2 for lane in range(COLUMNS)], []
    for place, pairs, low, high in zip(places, groups, kept[::2], kept[1::2], strict=True):
        halves = code.binary("and", low, splat(0xFF, type)), code.binary("shl", high, eight)
        trimmed = code.binary("or", *halves)
        code.do(f"store {trimmed}, {place}, align 1")
        excess = code.binary(
            "sub", *(code.convert("bitcast", x, as_bytes) for x in (pairs, trimmed))
        )
        excess = code.convert("bitcast", excess, vector("i32", panel.width))
        lost.append(vectors.shuffle(code, excess, None, order))
    return lost


def _cut(code: Code, turn: Index, weights: Sequence[Reg]) -> list[Reg]:
    """Takes the excess out of a sum's positive weights, and negates all for the next turn.

    In turns 0 and 1, only a weight that can give all of the excess does, since one outlier is
    cheaper than two. In turns 2 and 3 each gives what it has, so the limit then holds.
    """
    type = weights[0].type
    zeros, lanes = splat(0, type), vectors.parts(weights[0])[0]
    positives = [intrinsic(code, "smax", weight, zeros) for weight in weights]
    total = reduce(partial(code.binary, "add"), positives)
    excess = intrinsic(code, "usub.sat", total, splat(LIMIT, type))
    is_choosy, result = vectors.spread_size(code, turn.less(2) * -1, "i16", lanes), []
    for weight, positive in zip(weights, positives, strict=True):
        gives = compare(code, "icmp sge", positive, code.binary("and", excess, is_choosy))
        given = vectors.zero_unless(code, gives, intrinsic(code, "smin", positive, excess))
        excess = code.binary("sub", excess, given)
        result.append(code.binary("sub", given, weight))
    return result


def _listed(code: Code, panel: OutlierList, term: Index, excess: Reg, now: _Progress) -> _Progress:
    """Adds one term's excess to the last entry, or to a new one if it does not fit there."""
    zeros, eight, either = splat(0, WORDS), splat(8, WORDS), partial(code.binary, "or")
    is_outlier, size = compare(code, "icmp ne", excess, zeros), _magnitude(code, excess)
    magnitude = code.binary("add", now.magnitude, size)
    new_run = _any(code, "sgt", magnitude, RUN_LIMIT)
    is_full = _any(code, "eq", code.select(is_outlier, now.slots, splat(1, WORDS)), 0)
    partner = code.binary("ashr", code.binary("shl", now.factors, eight), eight)
    saturates = _any(code, "sgt", _magnitude(code, code.binary("add", partner, excess)), LIMIT)
    is_past = code.let("i1", f"icmp sgt {now.window}, {code.index(term).name}")
    new_entry = reduce(either, (new_run, is_full, saturates, is_past))

    entries, runs = (
        code.binary("add", count, code.convert("zext", is_new, "i64"))
        for count, is_new in ((now.entries, new_entry), (now.runs, new_run))
    )
    # A new window ends at this term, unless it would then start before the row.
    earliest = code.index(combine("max", term - (WINDOW - 1), ZERO))
    window = code.select(new_entry, earliest, now.window)
    slots = code.select(new_entry, splat(1, WORDS), now.slots)
    taken = vectors.zero_unless(code, is_outlier, slots)

    def with_byte(old: Reg, byte: Reg) -> Reg:
        return either(code.select(new_entry, zeros, old), code.binary("mul", taken, byte))

    place = vectors.spread_size(code, term - as_index(code, window), "i16", COLUMNS)
    places = with_byte(now.places, place)
    factors = with_byte(now.factors, code.binary("and", excess, splat(0xFF, WORDS)))
    lowest = code.binary("mul", intrinsic(code, "smin", excess, zeros), splat(u8.max, WORDS))
    start = code.binary("sub", code.select(new_run, zeros, now.start), lowest)

    entry, run = as_index(code, entries) - 1, as_index(code, runs) - 1
    code.do(f"store {vectors.joined(code, [places, factors])}, {panel.entry(entry)}, align 1")
    code.do(f"store {start}, {panel.start_of(run)}, align 1")
    _store_number(code, window, panel.window_of(entry))
    _store_number(code, entries, panel.end_of(run))
    slots = code.select(is_outlier, code.binary("shl", slots, eight), slots)
    magnitude = code.select(new_run, size, magnitude)
    correction = code.binary("add", now.correction, vectors.resize_items(code, lowest, 32))
    return _Progress(entries, runs, window, places, factors, slots, magnitude, start, correction)


def _magnitude(code: Code, words: Reg) -> Reg:
    return intrinsic(code, "abs", words, Reg("i1", "false"))


def _any(code: Code, test: str, words: Reg, number: int) -> Reg:
    found = compare(code, f"icmp {test}", words, splat(number, WORDS))
    return code.let("i1", f"icmp ne {code.convert('bitcast', found, f'i{COLUMNS}')}, 0")


def _store_number(code: Code, number: Reg, pointer: Reg) -> None:
    code.do(f"store {code.convert('trunc', number, 'i32')}, {pointer}, align 1")
