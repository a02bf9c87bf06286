"""The passes on the activations of products with block-scaled weights."""

from __future__ import annotations

from collections.abc import Hashable

from augend.ir import Function, Op, Value, Values
from augend.ir.block_rules import ROUNDED, encoding_of
from augend.ir.rewrite import Rewriter, replace_ops
from augend.lang.block_scaled import round_blocks, whole_blocks
from augend.lang.trace import Trace
from augend.lang.values import Tile
from augend.numerics.dtypes import i8


def _takes_floats(op: Op) -> bool:
    return op.name == "block_matmul" and op.operands[0].dtype is not i8


def set_rounding(graph: Function, rounds: bool) -> Function:
    """Overrules what each product asks for."""
    return replace_ops(graph, _takes_floats, lambda old, op: old.copy(op, rounds=rounds))


def prepare_activations(graph: Function) -> Function:
    """Pads them to whole blocks in f32, and rounds them if asked: once for all that share them."""
    done: dict[Hashable, list[Value]] = {}

    def prepared(old: Rewriter, op: Op) -> Values:
        (x, *parts), encoding = old.mapped(op.operands), encoding_of(op)
        depth, rounds = encoding.stored_depth(x.shape[1]), op.attrs.get("rounds", False)
        if (key := (x, depth, rounds and encoding.block)) not in done:
            with Trace(old.builder).active():
                whole = whole_blocks(Tile(x), encoding)
                arrays = round_blocks(whole, encoding.block) if rounds else [whole]
                done[key] = [array.read() for array in arrays]
        (x, *more), extras = done[key], (*op.attrs.get("extras", ()), *ROUNDED * rounds)
        attrs = op.attrs | {"shape": (depth, op.result.shape[1])}
        if extras:
            attrs["extras"] = extras
        return [old.builder.emit(op.name, x, *parts, *more, **attrs)]

    return replace_ops(graph, _takes_floats, prepared)
