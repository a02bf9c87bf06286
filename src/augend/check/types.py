"""Refuses element types that the target does not have, and ops that are not for users."""

from __future__ import annotations

from collections.abc import Mapping

from augend.check.refusals import CUT_SHORT, ONLY_AT_THE_EDGES, is_in_a_model, said_once
from augend.errors import KernelError, UnsupportedError
from augend.ir import Function, Op, Window
from augend.ir.attributes import MEANS, sum_kind
from augend.numerics.dtypes import DType, f64
from augend.numerics.floats import FP8
from augend.targets.record import Target

_PLANNED = {"cores", "instruction", "lane", "layout", "memory", "ranges", "through", "workers"}
_PLANNED_OPS = ("copy", "fold", "setup", "job", "dynamic_slice", "dynamic_update")
_PREPARED = {"kernel", "limits", "padded", "winograd"}
_SUBSCRIPTED = {"scatter": "scatter", "argsort": "sort", "suppress": "suppress boxes"}
_SOURCES_OF_F64 = (
    "As in NumPy, f64 also comes from np.sqrt(n) or np.zeros(shape), from an i32 with a float, "
    "and from ag.where of two Python floats: use math.sqrt, ag.zeros, ag.cast or np.float32"
)


def _check_algorithms(function: Function, target: Target) -> None:
    """The types that an algorithm converts to are not in the user's code, so it is named."""
    problems = []
    for op in (op for op in function.body.walk() if "algorithm" in op.attrs):
        given, formats = op.attrs["given"], (*op.attrs["formats"], op.result.dtype)
        lacking = next((dtype for dtype in formats if dtype not in target.types), None)
        if lacking is None or any(dtype not in target.types for dtype in given):
            continue
        kept = [dtype.name for dtype in FP8 if lacking in FP8 and dtype in target.types]
        way_out = f"cast both to {' or '.join(kept)} first, or " if kept else ""
        problem = (
            f"{op.attrs['algorithm']} on {given[0]} and {given[1]} operands computes in {lacking}, "
            f"which {target.name} does not have; {way_out}use another algorithm or target"
        )
        problems.append((op.location, problem))
    if problems:
        raise said_once(problems)


def _is_integer_mean(op: Op) -> bool:
    return sum_kind(op.attrs) in MEANS and op.result.dtype.is_integer


def _lacking_types(op: Op, target: Target) -> list[DType]:
    """The parts of block-scaled weights get types that the target has when they are laid out."""
    operands = op.operands[:1] if op.name == "block_matmul" else op.operands
    return [v.dtype for v in (*operands, *op.results) if v.dtype not in target.types]


def lacking_step(op: Op, target: Target) -> str | None:
    """What the target cannot do that an op asks for, in words that follow "cannot"."""
    if lacking := _lacking_types(op, target):
        return f"compute with {lacking[0]}"
    return _SUBSCRIPTED.get(op.name) if target.is_simulated else None


def _refusal_of_model(steps: Mapping[Op, str], target: Target) -> UnsupportedError:
    def problem(op: Op, step: str) -> str:
        if lacking := _lacking_types(op, target):
            own = "f32" if lacking[0].is_float else "i32"
            return f"{target.name} cannot {step}; use the model's {own} form, or another target"
        return f"{target.name} cannot {step}, {ONLY_AT_THE_EDGES}; {CUT_SHORT}"

    return said_once((op.location, problem(op, step)) for op, step in steps.items())


def check_types(function: Function, target: Target) -> None:
    _check_algorithms(function, target)
    parts = {v.op for op in function.body.ops if op.name == "block_matmul" for v in op.operands[1:]}
    ops = (op for op in function.body.walk() if op not in parts)
    steps = {op: step for op in ops if (step := lacking_step(op, target))}
    if any(is_in_a_model(op.location) for op in steps):
        raise _refusal_of_model(steps, target)
    places = {f"{t} at {op.location}": None for op in steps for t in _lacking_types(op, target)}
    if places:
        have = ", ".join(dtype.name for dtype in target.types if dtype.is_integer or dtype.is_float)
        way_out = f"Convert to one of {have} first"
        if any(f64 in _lacking_types(op, target) for op in steps):
            way_out += f". {_SOURCES_OF_F64}"
        if f64 not in target.types and any(map(_is_integer_mean, function.body.walk())):
            way_out = "The mean of integers is an f64: cast them to f32 first, or rescale their sum"
        raise UnsupportedError(f"{target.name} cannot compute with {'; '.join(places)}. {way_out}")
    if steps:
        why = "as that takes subscripts from an array; run this part on the CPU"
        raise said_once(
            (op.location, f"{target.name} cannot {s}, {why}") for op, s in steps.items()
        )


def check_unplanned(function: Function) -> None:
    """Refuses IR text with ops or attributes that only later passes may add."""
    updated = {param.value for param in function.params if param.role == "out"}
    for op in function.body.ops if function.level == "graph" else ():
        is_part = op.name == "store" and op.window != Window.whole(op.operands[0].shape)
        if (is_part and op.operands[0] not in updated) or op.name in ("alloc", "rows"):
            problem = "a graph stores whole results, and leaves its buffers to the compiler"
            raise KernelError(op.location.explain(problem))
        if prepared := _PREPARED & op.attrs.keys():
            problem = f"{min(prepared)} is for the compiler to add to a product; leave it out"
            raise UnsupportedError(op.location.explain(problem))
    for op in function.body.walk() if function.level != "engine" else ():
        if op.name == "lookup":
            problem = "lookup is for the compiler to add; use gather, or write engine IR"
            raise UnsupportedError(op.location.explain(problem))
    for op in function.body.walk() if function.level == "tile" else ():
        planned = _PLANNED & op.attrs.keys()
        if planned or op.name in _PLANNED_OPS:
            what = planned.pop() if planned else op.name
            problem = (
                f"{what} is for the compiler to add at the tile level; leave it out, or write "
                "engine IR"
            )
            raise UnsupportedError(op.location.explain(problem))
