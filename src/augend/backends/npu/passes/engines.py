"""Makes use of a second vector engine: for a subtraction that comes free with its exponential, and
for the steps of a pipelined loop that the first engine has no time for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from math import prod

from augend.backends.npu.passes.edits import Edits
from augend.ir import Builder, Function, Op, Ranges, Value
from augend.ir.builder import block_ranges
from augend.ir.expressions import operands_of, sources, tree
from augend.ir.window import REPEAT
from augend.numerics.dtypes import f32
from augend.numerics.integers import ceil_div
from augend.targets.record import Fabric, Target, VectorOp
from augend.targets.vector_ops import FREE, entries_for, is_bitcast, listing, matched_forms

_LEAST_COLUMNS = 128
"""A shorter instruction is not worth the events of a handover."""


def _is_a_column(value: Value) -> bool:
    ops = tree(value)
    axes = [op.window.axes[-2:] for op in ops if op.name == "load"]
    is_plain = all(op.name not in ("drain", "gather") for op in ops)
    return is_plain and all(x[1] == REPEAT for x in axes) and any(x[0] != REPEAT for x in axes)


def with_biases(builder: Builder, value: Value, fabric: Fabric) -> Value:
    """The same tile, with each exponential of a tile plus or minus a column as one instruction."""
    entries, ops = listing(fabric).get(("exp_of_sum", f32), ()), tree(value)
    uses, new = Counter(x for op in ops for x in op.operands), dict[Value, Value]()
    here = builder.location
    for op in ops if entries else ():
        builder.location, shape = op.location, op.result.shape
        is_exp = (
            op.attrs.get("fn") == "exp" and op.result.dtype is f32 and min(shape[-2:] or [0]) > 1
        )
        is_own = is_exp and uses[op.operands[0]] == 1
        added = operands_of(op.operands[0], "add") if is_own else ()
        terms = added or (operands_of(op.operands[0], "sub") if is_own else ())
        if terms and len(shape) > 1 and terms[1].shape == shape and _is_a_column(terms[1]):
            x, column = (new.get(term, term) for term in terms)
            bias = column if added else builder.emit("map", column, fn="neg")
            new[op.result] = builder.emit(
                "primitive", x, bias, kind="exp_of_sum", dtype=f32, instruction=entries[0].mnemonic
            )
        elif not new.keys().isdisjoint(op.operands):
            new[op.result] = builder.repeat(op, [new.get(x, x) for x in op.operands]).result
    builder.location = here
    return new.get(value, value)


def _instruction(store: Op) -> Op | None:
    named = (op for op in tree(store.operands[1]) if op.attrs.get("instruction", FREE) != FREE)
    return next((op for op in named if op.name != "mma" and not is_bitcast(op)), None)


def _entries(store: Op, fabric: Fabric) -> dict[str, VectorOp]:
    """By queue, the record's entries for a store's instruction. A spare one must surely fit."""
    if (op := _instruction(store)) is None:
        return {}
    found = {}
    forms = ["s" if x.made_by("const") else "t" for x in op.operands]
    buffers = store.operands[0], *sources(store.operands[1])
    is_plain = all(x.dtype.is_float for x in buffers)
    for entry in entries_for(op, fabric):
        queue = entry.lane or fabric.vector_lane
        fits = queue == store.attrs["lane"] or (is_plain and all(matched_forms(entry, forms)))
        if entry.mnemonic == op.attrs["instruction"] and fits:
            found[queue] = entry
    return found


def _stores(ops: Sequence[Op], ranges: Ranges, runs: float) -> Iterator[tuple[Op, float]]:
    """Each with about how often it runs. Two arms of a branch are taken to be equally likely."""
    for op in ops:
        if op.name == "store":
            yield op, runs
        for block, inner in zip(op.blocks, block_ranges(op, ranges), strict=False):
            turns = prod(inner[span.name][1] + 1 - inner[span.name][0] for span in op.spans)
            arms = max(sum(bool(each.ops) for each in op.blocks), 1)
            yield from _stores(block.ops, inner, runs * turns / arms)


def balance_engines(function: Function, target: Target) -> Function:
    """Moves the longest instructions first, for as long as that relieves the busier queue."""
    fabric, edits = target.fabric, Edits(function)
    partitions = target.memory_for("vectors").partitions
    for top in function.body.ops if partitions else ():
        stores = list(_stores([top], {}, 1))
        if not any(x.op and "ring" in x.op.attrs for op, _ in stores for x in op.operands[:1]):
            continue
        busy, times = Counter[str](), dict[Op, dict[str, int]]()
        for store, turns in stores:
            shapes = (op.result.shape for op in tree(store.operands[1]))
            *rows, columns = (1, *max(store.window.shape, *shapes, key=prod))
            runs = turns * ceil_div(prod(rows), partitions)
            own = {
                queue: int(runs * (x.cost or fabric.timing.vector).cycles(partitions, 4 * columns))
                for queue, x in _entries(store, fabric).items()
            }
            busy[store.attrs["lane"]] += own.get(store.attrs["lane"], 0)
            if len(own) > 1 and columns >= _LEAST_COLUMNS:
                times[store] = own
        for store in sorted(times, key=lambda store: -max(times[store].values())):
            now, own = store.attrs["lane"], times[store]
            best = min(own, key=lambda queue: busy[queue] + own[queue] * (queue != now))
            if best != now:
                busy.update({now: -own[now], best: own[best]})
                edits.attrs[store] = {"lane": best}
    return edits.run() if edits.attrs else function
