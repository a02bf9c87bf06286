"""Gives each op of a legal expression a store of its own, for units that take one op at a time.

An op is computed only for the rows and columns in which it differs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from augend.backends.npu.passes.moves import slice_of
from augend.backends.npu.passes.selection import Held, Place, Selector, sample, summed_axis
from augend.ir import Index, Op, Shape, Value, Window
from augend.ir.expressions import Restrictor, constant_of, initial_value
from augend.ir.scalar import identity
from augend.numerics.dtypes import DType, boolean, f32
from augend.numerics.integers import round_up
from augend.passes.split import in_blocks
from augend.targets.vector_ops import SCALAR, entries_for, is_bitcast, matched_forms

Users = dict[Value, list[Op | None]]
"""None stands for a use outside the expression."""
_NUMBER = Window.whole(())
_LONGEST_ROW = 1024
"""In bytes. A fold of columns cuts longer rows, so that it can take several at once."""
_SCALE_ADD = sample("primitive", f32, f32, f32, kind="scale_add", dtype=f32)


def _in_order(*roots: Value) -> list[Op]:
    """The ops that compute these tiles, without the terms of folds and the tables of gathers."""
    order, seen, pending = list[Op](), set[Op](), list[Value | Op](reversed(roots))
    while pending:
        if isinstance(top := pending.pop(), Op):
            order.append(top)
        elif (op := top.op) is not None and op not in seen:
            seen.add(op)
            pending.append(op)
            if op.name not in ("load", "drain"):
                pending += op.operands[op.name == "gather" :][::-1]
    return order


def _only_user(value: Value, users: Users) -> Op | None:
    return users[value][0] if len(users[value]) == 1 else None


def _is_in_f32(op: Op, fn: str) -> bool:
    is_listed = op.name == "map" and op.attrs["instruction"] != SCALAR
    return is_listed and op.attrs["fn"] == fn and op.result.dtype is f32


def _is_listed_cast(op: Op) -> bool:
    return op.name == "cast" and op.attrs["instruction"] != SCALAR


class Steps:
    """A fold takes at most `terms` at once. `fetch` gives a load from the chip for any load."""

    def __init__(self, selector: Selector, terms: int, fetch: Callable[[Op], Value]) -> None:
        self.selector, self.terms, self.fetch = selector, terms, fetch
        self.builder, self.fabric = selector.builder, selector.fabric

    def store(self, place: Place, value: Value) -> None:
        if held := self._computed(value, place[1].shape, place):
            self.selector.copy(held, place[1].shape, place)

    def held(self, value: Value, shape: Shape) -> Held:
        held = self._computed(value, shape, None)
        assert held is not None
        return held

    def _computed(self, value: Value, shape: Shape, place: Place | None) -> Held | None:
        """Gives None if the last instruction could write straight to `place`."""
        guards = list[Op]()
        while guard := value.made_by("guard"):
            guards.insert(0, guard)
            value = guard.operands[-1]
        roots = [*(guard.operands[0] for guard in guards), value]
        ops = _in_order(*roots)
        users: Users = defaultdict(list)
        for op in ops:
            for operand in dict.fromkeys(op.operands):
                users[operand].append(op)
        for root in roots:
            users[root].append(None)
        done, here = dict[Value, Held](), self.builder.location
        scaled = dict[Op, list[Held]]()
        for op in (op for op in ops if op.result not in done):
            self.builder.location = op.location
            if self._joins_its_sum(op, users, done, shape, scaled):
                continue
            if not self._takes_an_instruction(op, users, done):
                done[op.result] = self._without_one(op, done)
            else:
                cast = self._cast_on_writing(op, users)
                made = (cast or op).result
                outer = (
                    user.result if (user := _only_user(made, users)) and is_bitcast(user) else made
                )
                is_last = outer is value and users[value] == [None]
                own = (done[x] for x in op.operands[op.name == "gather" :] if x in done)
                operands = [*scaled.get(op, ()), *own]
                step = _SCALE_ADD if op in scaled else op
                done[made] = self._run(step, operands, shape, place if is_last else None, cast)
                if place and is_last:
                    break
            while guards and guards[0].operands[0] in done:
                self._guard(guards[0], done[guards.pop(0).operands[0]])
        else:
            self.builder.location = here
            return done[value]
        self.builder.location = here
        return None

    def _joins_its_sum(
        self,
        op: Op,
        users: Users,
        done: dict[Value, Held],
        shape: Shape,
        scaled: dict[Op, list[Held]],
    ) -> bool:
        """Whether a tile times a column can be left to the addition that follows. If so, `scaled`
        gets that addition, with those two."""
        add, selector = _only_user(op.result, users), self.selector
        if not (add and _is_in_f32(op, "mul") and _is_in_f32(add, "add")) or add in scaled:
            return False
        others = [x for x in add.operands if x is not op.result and not x.made_by("const", "index")]
        x, column = sorted((done[x] for x in op.operands), key=lambda x: -x.window.size)
        is_listed = others and entries_for(_SCALE_ADD, self.fabric)
        if not (is_listed and x.window.shape == shape and selector.is_a_column(column, shape)):
            return False
        if column.cast:  # No instruction converts the operand that it takes by partitions.
            column = selector.run(column.cast, [column._replace(cast=None)], column.window.shape)
        scaled[add] = [x, column]
        return True

    def _converts(self, op: Op | None, dtype: DType) -> bool:
        """Whether an op's instruction reads and writes this type for free."""
        if op is None or op.name not in ("map", "primitive") or is_bitcast(op):
            return False
        named = (e for e in entries_for(op, self.fabric) if e.mnemonic == op.attrs["instruction"])
        return dtype in next((entry.converts for entry in named), ())

    def _takes_an_instruction(self, op: Op, users: Users, done: dict[Value, Held]) -> bool:
        """The users of a cast may make it as they read."""
        if op.name in ("load", "const", "index", "drain", "guard") or is_bitcast(op):
            return False
        if not _is_listed_cast(op) or done[op.operands[0]].buffer is None:
            return True
        source, dtype = op.operands[0].dtype, op.result.dtype
        return not all(
            user and user.operands[-1].dtype is dtype and self._converts(user, source)
            for user in users[op.result]
        )

    def _cast_on_writing(self, op: Op, users: Users) -> Op | None:
        user = _only_user(op.result, users)
        is_free = user and _is_listed_cast(user) and self._converts(op, user.result.dtype)
        return user if is_free else None

    def _without_one(self, op: Op, done: dict[Value, Held]) -> Held:
        if op.name == "drain":
            return self._summed(op)
        if op.name == "load":
            load = self.fetch(op).op
            assert load is not None
            return Held.of(load.operands[0], load.window)
        if not op.operands:
            return Held(op.attrs["value"], _NUMBER, op.result.dtype)
        source = done[op.operands[-1]]
        if op.name == "guard":
            self._guard(op, done[op.operands[0]])
            return source
        if op.name == "cast":
            return source._replace(cast=op)
        source = (
            source if source.buffer else self.selector.copy(source, (1, 1)[-len(op.result.shape) :])
        )
        return source._replace(dtype=op.result.dtype)

    def _run(
        self, op: Op, operands: list[Held], shape: Shape, place: Place | None, cast: Op | None
    ) -> Held:
        # A mask cannot be broadcast.
        if place is None and not (self.fabric.masks and op.result.dtype is boolean):
            shape = np.broadcast_shapes((1,) * len(shape), *(x.window.shape for x in operands))
        if op.name == "gather":
            own = op.operands[0].shape
            table = self.held(op.operands[0], own)
            # Each partition reads only itself, and so needs the whole table.
            rows = shape[:-1] if self.selector.memory.partitions else ()
            operands.insert(0, self.selector.tile(table, (*rows, *own)))
            operands[0] = operands[0]._replace(window=operands[0].window.broadcast((*rows, *own)))
        return self.selector.run(op, operands, shape, place, cast)

    def _guard(self, op: Op, failed: Held) -> None:
        """Where the instruction takes one element, the others are first folded into it."""
        self.builder.location, selector = op.location, self.selector
        guard, shape = sample("guard", failed.dtype, **op.attrs), (1, 1, *failed.window.shape)[-2:]
        if not any(all(matched_forms(entry, "t")) for entry in entries_for(guard, self.fabric)):
            for axis in (axis for axis in (1, 0) if shape[axis] > 1):
                failed = self._largest(failed, shape, axis)
                shape = failed.window.shape
        selector.run(guard, [selector.tile(failed, shape)], shape)

    def _largest(self, x: Held, shape: Shape, axis: int) -> Held:
        """Of truth values, which are folded as floats if their own type cannot be."""
        selector, own = self.selector, x.dtype
        dtype = f32 if own is boolean else own
        if dtype is not own:
            x = selector.run(sample("cast", own, dtype=dtype), [x], shape)
        x, zero = selector.tile(x, shape), Held(0.0 if dtype.is_float else 0, _NUMBER, dtype)

        def terms(part: Window) -> Held:
            assert x.buffer is not None
            return x._replace(window=Restrictor.select(x.buffer, x.window.broadcast(shape), part))

        fold = sample("fold", dtype, dtype, fn="max", columns=axis == 0)
        x = self._folded(fold, shape, shape[axis], zero, terms)
        is_set = sample("map", dtype, dtype, fn="ne")
        return x if dtype is own else selector.run(is_set, [x, zero], x.window.shape)

    def _summed(self, drain: Op) -> Held:
        fold = drain.operands[0].op
        assert fold is not None
        source, start, dtype = fold.operands[1], initial_value(fold), fold.result.dtype
        fn = fold.attrs.get("fn", "add")

        def terms(part: Window) -> Held:
            is_whole = part.shape == source.shape
            tile = source if is_whole else Restrictor(self.builder).part(source, part)
            return self.held(tile, part.shape)

        # Adding a float sum to +0 makes one of -0 into +0.
        is_idle = constant_of(start) == identity(fn, dtype) and (fn != "add" or dtype.is_integer)
        first = self.held(start, drain.result.shape)
        return self._folded(fold, source.shape, self.terms, first, terms, is_idle)

    def _most_terms(self, fold: Op, most: int) -> int:
        axis = summed_axis(fold)
        for entry in entries_for(fold, self.fabric):
            most = min(most, entry.limit[axis]) if entry.limit else most
            if entry.scratch:
                terms, least = fold.operands[1], self.selector.memory.alignment
                # Short rows stay whole, since an instruction pays for each.
                row = min(round_up(terms.shape[-1] * terms.dtype.itemsize, least), _LONGEST_ROW)
                each = terms.dtype.itemsize if axis else row
                most = min(most, self.fabric.routine_bytes // each)
        return most

    def _folded(
        self,
        fold: Op,
        shape: Shape,
        most: int,
        start: Held,
        terms: Callable[[Window], Held],
        is_idle: bool = True,
    ) -> Held:
        """Joins `start` with the folds of parts of the terms. If it `is_idle`, it changes none."""
        selector, axis, most = self.selector, summed_axis(fold), self._most_terms(fold, most)
        fn, dtype = fold.attrs.get("fn", "add"), fold.result.dtype
        ways = {entry.overflow for entry in selector.catalogue.entries(fn, dtype)} or {"wraps"}
        wraps = fn == "add" and dtype.is_integer and "wraps" in ways
        join = sample("map", dtype, dtype, fn=fn, wrap=wraps)
        sums = (shape[0], 1) if axis else (1, shape[1])

        def folded(part: Window) -> Held:
            return selector.run(fold, [terms(part)], part.shape)

        if shape[axis] <= most:
            whole = folded(Window.whole(shape))
            return whole if is_idle else selector.run(join, [start, whole], sums)
        place = selector.temporary(dtype, sums)
        total = selector.copy(start, sums, place)

        def add(first: Index, count: int) -> None:
            selector.run(join, [total, folded(slice_of(shape, axis, first, count))], sums, place)

        in_blocks(self.builder, "terms", shape[axis], most, add)
        return total
