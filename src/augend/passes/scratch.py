"""Dead-store elimination for `ag.scratch`: drops a zero fill that is overwritten before a read."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from augend.ir import Function, Op, Value, Window
from augend.ir.expressions import constant_of
from augend.ir.index import variables
from augend.ir.rewrite import replace_ops, stored_buffers
from augend.numerics.dtypes import Array


def _mark_stores(ops: Sequence[Op], buffer: Value, at: Mapping[str, int], written: Array) -> None:
    """Sets `written` for the elements that `ops` are sure to store. `at` has the known indices."""
    for op in (op for op in ops if buffer in stored_buffers(op)):
        if not variables(*op.own_indices()) <= at.keys():
            if op.name == "if":
                arms = written.copy(), written.copy()
                for block, arm in zip(op.blocks, arms, strict=True):
                    _mark_stores(block.ops, buffer, at, arm)
                np.logical_and(*arms, out=written)
        elif op.name == "store":
            op.window.of(written, at)[...] = True
        elif op.name == "if":
            taken = op.blocks[0 if op.attrs["condition"].evaluate(at) else 1]
            _mark_stores(taken.ops, buffer, at, written)
        else:
            for inner in op.iterations(at):
                _mark_stores(op.blocks[0].ops, buffer, inner, written)


def _is_overwritten(buffer: Value, later: Sequence[Op]) -> bool:
    def has_no_read(top: Op) -> bool:
        reads = (op for op in top.walk() if op.name == "load" or op.attrs.get("atomic"))
        return all(op.operands[0] is not buffer for op in reads)

    written = np.zeros(buffer.shape, bool)
    _mark_stores(list(itertools.takewhile(has_no_read, later)), buffer, {}, written)
    return bool(written.all())


def _dead_fills(function: Function) -> Iterator[Op]:
    for block in (function.body, *(inner for op in function.body.walk() for inner in op.blocks)):
        for place, op in enumerate(block.ops):
            is_fill = op.name == "store" and constant_of(op.operands[1]) == 0
            if is_fill and op.operands[0].op in block.ops[max(place - 2, 0) : place]:
                is_whole = op.window == Window.whole(op.operands[0].shape)
                if (
                    is_whole
                    and not op.is_dynamic
                    and _is_overwritten(op.operands[0], block.ops[place + 1 :])
                ):
                    yield op


def drop_fills(function: Function) -> Function:
    fills = set(_dead_fills(function) if function.level == "tile" else ())
    return replace_ops(function, fills.__contains__, lambda *_: (), keep_accumulators=True)
