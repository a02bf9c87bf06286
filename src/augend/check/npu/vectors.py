"""Decodes a store on a vector queue, and refuses an op that is neither listed nor marked scalar."""

from __future__ import annotations

from augend.check.errors import refuse
from augend.check.npu.instructions import Input, Vector, Work
from augend.ir import Op, Shape, Type, Value
from augend.ir.expressions import constant_of, tree
from augend.ir.ops import is_elementwise
from augend.ir.scalar import identity
from augend.targets.layout import size_in
from augend.targets.partitions import forms_in
from augend.targets.record import Target, VectorOp
from augend.targets.vector_ops import (
    FORMS,
    FREE,
    SCALAR,
    entries_for,
    forms_of,
    is_bitcast,
    matched_forms,
    scalar_entry,
    signature,
)

_LEAVES = ("load", "const", "index")


def decode_vector(work: Work, target: Target) -> Vector:
    for buffer, _ in work.operands:
        if buffer.memory.holds not in work.queue.spec.reaches:
            problem = f"{work.queue} cannot reach {buffer}"
            raise refuse(work.op, f"{problem}; move it to the vector memory")
    if work.is_atomic or work.phase:
        raise refuse(work.op, "a vector op is neither atomic nor phased; put that on a move")
    return (_fused if target.fabric.is_programmable else _single)(work, target)


def _is_function(op: Op) -> bool:
    return is_elementwise(op) or op.name in ("gather", "fold")


def _too_much(work: Work, what: str) -> Exception:
    problem = f"{work.queue} runs one {what} on loads and constants"
    return refuse(work.op, f"{problem}; store each step to a buffer")


def _entry(work: Work, function: Op, forms: list[str], target: Target) -> VectorOp:
    """The instruction that an op names. It must take operands of these forms, on this queue."""
    fabric, mnemonic = target.fabric, function.attrs.get("instruction")
    what = "{} on {}".format(*signature(function))
    if mnemonic == SCALAR:
        if loop := scalar_entry(function, fabric):
            return loop
        raise refuse(work.op, f"{target.name} has no scalar unit for {what}; drop the instruction")
    named = [entry for entry in entries_for(function, fabric) if entry.mnemonic == mnemonic]
    if not named:
        problem = f"{target.name} has no instruction {mnemonic!r} for {what}"
        raise refuse(work.op, f"{problem}; leave it out, and one is chosen")
    fitting = [entry for entry in named if all(matched_forms(entry, forms))]
    if not fitting:
        wanted = ", then ".join(" or ".join(FORMS[x] for x in own) for own in named[0].forms)
        raise refuse(work.op, f"{mnemonic} takes {wanted}; copy the operands to that form")
    queues = [entry.lane or fabric.vector_lane for entry in fitting]
    if fabric.is_programmable or work.queue.spec.name in queues:
        return fitting[0 if fabric.is_programmable else queues.index(work.queue.spec.name)]
    raise refuse(work.op, f"{work.queue} cannot run this op; use lane={queues[0]!r}")


def _fused(work: Work, target: Target) -> Vector:
    parts = [op for op in tree(work.op.operands[1]) if op.name not in (*_LEAVES, "acc", "drain")]
    if not all(map(_is_function, parts)):
        raise _too_much(work, "expression")

    def forms(op: Op) -> list[str]:
        names = (value.op and value.op.name for value in op.operands[op.name == "fold" :])
        return ["st" if name == "const" else "it" if name == "index" else "t" for name in names]

    entries = {op: _entry(work, op, forms(op), target) for op in parts if not is_bitcast(op)}
    dtype = work.target.buffer.type.dtype
    return Vector(work.op, work.queue, work.target, work.loads, tuple(parts), entries, (), dtype)


def _inside(value: Value, outermost_first: tuple[str, str]) -> tuple[Value, list[Op]]:
    """What a value is made from by bitcasts and a free cast, and those ops."""
    passed = []
    for kind in outermost_first:
        while (op := value.op) and op.attrs.get("kind", op.name) == kind:
            if kind == "cast" and op.attrs.get("instruction") != FREE:
                break
            passed.append(op)
            value = op.operands[0]
            if kind == "cast":
                break
    return value, passed


def _input(work: Work, value: Value, shape: Shape, casts: list[Op]) -> Input:
    """Its form has every letter that describes it."""
    leaf, passed = _inside(value, ("cast", "bitcast"))
    if (op := leaf.made_by("load", "const", "index")) is None:
        raise _too_much(work, "op")
    casts += (own := [each for each in passed if each.name == "cast"])
    dtype = (own[0].operands[0] if own else value).dtype
    if op.name != "load":
        if passed:
            raise _too_much(work, "op")
        return Input(dtype, "s" if op.name == "const" else "i", None, op.attrs["value"])
    operand = work.loads[leaf]
    if operand.buffer.memory.partitions:
        return Input(dtype, forms_in(operand.end, shape, work.target.end), operand, None)
    return Input(dtype, forms_of(op.window, operand.buffer.type.shape, shape), operand, None)


def _single(work: Work, target: Target) -> Vector:
    value, passed = _inside(work.op.operands[1], ("bitcast", "cast"))
    casts = [op for op in passed if op.name == "cast"]
    written, function = (casts[0].result if casts else value).dtype, value.op
    assert function is not None
    shape, operands = work.target.window.shape, function.operands
    if function.name == "drain" and (fold := operands[0].made_by("fold")):
        function, shape, operands = fold, fold.operands[1].shape, fold.operands[1:]
        _check_start(work, fold)
    if function.name in _LEAVES:
        raise refuse(work.op, "a fill or a copy names its instruction; use op.primitive for it")
    if not _is_function(function):
        raise _too_much(work, "op")
    shapes = [operands[0].shape if function.name == "gather" else shape, *[shape] * 3]
    inputs = [_input(work, x, own, casts) for x, own in zip(operands, shapes, strict=False)]
    forms = [each.form for each in inputs]
    entry = _entry(work, function, forms, target)
    for cast in casts:
        outer = cast.result if cast in passed else cast.operands[0]
        if outer.dtype not in entry.converts or not entries_for(cast, target.fabric):
            problem = f"{entry.mnemonic} cannot convert {outer.dtype} as it runs"
            raise refuse(work.op, f"{problem}; give the cast a store of its own")
    _check_size(work, entry, shape, target)
    matched = zip(inputs, matched_forms(entry, forms), strict=True)
    inputs = [each._replace(form=form) for each, form in matched]
    parts = (function,), {function: entry}, tuple(inputs), written
    return Vector(work.op, work.queue, work.target, work.loads, *parts)


def _check_start(work: Work, fold: Op) -> None:
    acc, fn = fold.operands[0].made_by("acc"), fold.attrs.get("fn", "add")
    if acc is None or constant_of(acc.operands[0]) != identity(fn, fold.result.dtype):
        problem = f"{fold.attrs.get('instruction')} has no initial value"
        raise refuse(work.op, f"{problem}; leave the instruction out, and it is added afterwards")


def _check_size(work: Work, entry: VectorOp, shape: Shape, target: Target) -> None:
    extents = (1, 1, *shape)[-2:]
    if entry.limit and any(n > most for n, most in zip(extents, entry.limit, strict=True)):
        most = " x ".join(map(str, entry.limit))
        raise refuse(work.op, f"{entry.mnemonic} takes at most {most}; use smaller tiles")
    for buffer, window in work.operands if entry.scratch else ():
        size = size_in(buffer.memory, Type("tile", buffer.type.dtype, window.distinct_shape))
        if size > (room := target.fabric.routine_bytes):
            problem = f"{entry.mnemonic} has scratch for {room} bytes, not {size}"
            raise refuse(work.op, f"{problem}; use smaller tiles")
