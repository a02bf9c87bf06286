"""Parses IR text, by interpreting it as a kernel that can see only `op`, types and phases.

The text is a subset of Python, in which short text cannot use much time or memory.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from augend.errors import InputError, KernelError
from augend.ir import (
    Attrs,
    Builder,
    Function,
    Grid,
    Index,
    Location,
    OpName,
    Panel,
    Shape,
    Value,
    Window,
)
from augend.ir.attributes import Activation
from augend.ir.core import LEVELS, Fixed, Role
from augend.ir.dim import UNBOUNDED, Dim
from augend.ir.expressions import constant_of
from augend.ir.index import Symbol
from augend.ir.inequalities import highest, lowest
from augend.ir.ops import OPS, REGIONS
from augend.ir.phases import AccPhase, StorePhase
from augend.ir.sizes import DIMENSION, INTEGER, Size, is_dynamic, symbols_of
from augend.ir.type_rules import are_sizes
from augend.ir.verifier import verify
from augend.ir.window import REPEAT, Axis
from augend.lang.capture import checked_array, evaluate
from augend.lang.evaluator import Evaluator, Region
from augend.lang.loop_indices import LoopIndex, Parallel, as_index, parallel
from augend.lang.rescaling import SCALING_LIMITS
from augend.lang.scopes import Scope
from augend.lang.source import MISSING
from augend.lang.trace import Trace, current, refusal
from augend.lang.values import Accumulator, Extent, Tensor, Tile
from augend.numerics.dtypes import BY_NAME, Array, DType, i64

FILE = "<ir>"
LONGEST_TEXT = 1 << 26
_WIDEST_INTEGER_BITS = 128
_LONGEST_INDEX = 10_000
_ALLOWED = (
    ast.arguments, ast.arg, ast.For, ast.If, ast.With, ast.withitem, ast.Assign, ast.Expr, ast.Pass,
    ast.Call, ast.keyword, ast.Name, ast.Constant, ast.Tuple, ast.Subscript, ast.Slice, ast.BinOp,
    ast.UnaryOp, ast.Compare, ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod, ast.USub,
    ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.expr_context,
)  # fmt: skip


def definition(text: str) -> ast.FunctionDef:
    if not isinstance(text, str):
        raise InputError(f"ag.parse takes the text of program.ir(level), not {type(text).__name__}")
    if len(text) > LONGEST_TEXT:
        raise InputError(f"the text is over the limit of {LONGEST_TEXT:,} characters; split it")
    try:
        statements = ast.parse(text.removeprefix("\ufeff")).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line = getattr(error, "lineno", None) or 1
        raise KernelError(f"{FILE}:{line}: this is not valid IR: {error.args[0]}") from None
    if len(statements) != 1 or not isinstance(statements[0], ast.FunctionDef):
        raise KernelError(f"{FILE}: IR text is one function, as program.ir(level) prints it")
    for parent in ast.walk(statements[0]):
        for node in ast.iter_child_nodes(parent):
            match node:
                case ast.Attribute(ast.Name("op"), word, ast.Load()) if not word.startswith("_"):
                    pass
                case ast.Attribute(ast.Name("ag"), "AccPhase" | "StorePhase", ast.Load()):
                    pass
                case ast.Attribute(ast.Attribute(ast.Name("ag")), word) if word.isupper():
                    pass
                case ast.Call(ast.Name("range")) if not _is_loop(parent):
                    raise _refusal_at(node, "range goes straight into a `for` or op.parallel")
                case ast.Call(ast.Name("min" | "max"), [] | [_]):
                    raise _refusal_at(node, "min and max take two or more integers")
                case ast.Name("range" | "min" | "max") if getattr(parent, "func", None) is not node:
                    raise _refusal_at(node, f"{node.id} can only be called")
                case _ if not isinstance(node, _ALLOWED):
                    problem = f"IR text has no {type(node).__name__}; use op's calls"
                    raise _refusal_at(node if hasattr(node, "lineno") else parent, problem)
    return statements[0]


def _is_loop(node: ast.AST) -> bool:
    match node:
        case ast.For() | ast.Call(ast.Attribute(attr="parallel")):
            return True
    return False


def _refusal_at(node: ast.AST, problem: str) -> KernelError:
    return KernelError(Location(FILE, getattr(node, "lineno", 1)).explain(problem))


class TextEvaluator(Evaluator):
    """Limits the size of each value, which could otherwise double with every line."""

    def binary(self, kind: ast.operator, left: Any, right: Any) -> Any:
        if any(isinstance(operand, str | bytes | tuple) for operand in (left, right)):
            raise refusal("IR text computes only with numbers; write the value out")
        result = super().binary(kind, left, right)
        if isinstance(result, int) and result.bit_length() > _WIDEST_INTEGER_BITS:
            raise refusal(f"this number has over {_WIDEST_INTEGER_BITS} bits")
        return result

    def assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        is_tuple = isinstance(value, tuple)
        if isinstance(target, ast.Tuple) and not is_tuple:
            raise refusal("this is one value, so it cannot be unpacked")
        if isinstance(target, ast.Name) and is_tuple and any(isinstance(x, tuple) for x in value):
            raise refusal("a variable cannot hold nested tuples; write them in place")
        if isinstance(value, LoopIndex) and len(str(value.index)) > _LONGEST_INDEX:
            raise refusal(
                f"this index takes over {_LONGEST_INDEX:,} characters to write out; simplify it"
            )
        super().assign(target, value, scope)


_NON_INTEGER_TYPES = (bool, tuple[bool, ...], tuple[str, ...], tuple[tuple[Activation, ...], ...])
"""Attributes of these types hold no integers, so `_has_strict_integers` is not asked of them."""
_ROLES = ("in", "out", "const", "captured", "result")


def parse(text: str, constants: Mapping[str, Any] | None = None) -> Function:
    node = definition(text)
    if not isinstance(constants, Mapping | None):
        raise InputError(f"constants must map names to arrays, not be {type(constants).__name__}")
    match node.decorator_list:
        case [ast.Call(ast.Attribute(attr=stated), [ast.Constant(str(name))])] if stated in LEVELS:
            level = next(level for level in LEVELS if level == stated)
        case _:
            raise KernelError(
                f'{FILE}: the text must start with @op.graph("name"), .tile or .engine'
            )

    def body(evaluator: Evaluator) -> None:
        scope = Scope(FILE, lambda identifier: _NAMES.get(identifier, MISSING), {})
        variables: dict[str, Any] = {}
        for argument in node.args.args:
            declare = argument.annotation and evaluator.evaluate(argument.annotation, scope)
            if isinstance(declare, _Dimension):
                scope.variables[argument.arg] = evaluator.at(
                    node, scope, partial(declare.named, argument.arg, scope.variables)
                )
                continue
            if not isinstance(declare, _Declaration):
                raise KernelError(f"{FILE}: {argument.arg} needs op.tensor(...) or op.fixed(...)")
            action = partial(declare.apply, argument.arg, len(variables), constants or {})
            variables[argument.arg] = evaluator.at(node, scope, action)
        evaluator.run(node.body, scope.child(variables))

    function, _ = evaluate(lambda: Trace(Builder(name, level)), body, TextEvaluator)
    verify(function)
    if unbound := set(function.dimensions) - function.dimension_axes().keys():
        raise KernelError(f"{FILE}: {min(unbound)} must be the size of an axis of an argument")
    return function


class _Declaration:
    def __init__(self, apply: Callable[[str, int, Mapping[str, Any]], Any]) -> None:
        self.apply = apply


class _Dimension:
    """`op.dim`: an `ag.Dim`, and any further limits that the program needs it to keep to."""

    def __init__(self, name: str, max: int | None = None, low: Any = 0, high: Any = None) -> None:
        self.dim = Dim(name, max)
        self.most = UNBOUNDED if max is None else max
        self.limits = _limits(low, self.most if high is None else high)

    def named(self, name: str, earlier: Mapping[str, LoopIndex]) -> LoopIndex:
        low, high = self.limits
        is_sound = 0 <= lowest(low) <= highest(high) <= self.most
        if not (is_sound and re.fullmatch(rf"{DIMENSION}\w+", name, re.ASCII)):
            raise refusal(f"{name} needs the prefix {DIMENSION}, and limits from 0 to its max")
        labels = (
            each.dim.name for each in symbols_of(x.index for x in earlier.values()) if each.dim
        )
        if name in earlier or self.dim.name in labels:
            raise refusal(f"the dimension {name} is declared twice")
        return LoopIndex(Index.of(Symbol(name, low, high, self.dim)))


def _limits(*ends: Any) -> list[Index]:
    return [Index.of(current().size(as_index(end))) for end in ends]


def _symbol(name: str, low: Any, high: Any) -> Symbol:
    if not (isinstance(name, str) and re.fullmatch(rf"{INTEGER}\w+", name, re.ASCII)):
        raise TypeError(f"a symbol's name starts with {INTEGER}")
    first, last = _limits(low, high)
    if not i64.holds(lowest(first), highest(last)) or not i64.holds(lowest(last), highest(first)):
        raise TypeError("a symbol's limits are values of i64")
    return Symbol(name, first, last)


def _sized(attr: Any) -> Any:
    """With a size for each index in it."""
    if type(attr) is tuple:
        return tuple(map(_sized, attr))
    is_size = isinstance(attr, LoopIndex) and attr.index.is_dynamic
    return current().size(attr.index) if is_size else attr


def _are_integers(*tuples: Any) -> bool:
    return all(
        isinstance(part, tuple) and all(type(n) in (int, Size) for n in part) for part in tuples
    )


def _tensor(
    role: Role, dtype: DType, shape: Shape, name: str = "", values: Any = None
) -> _Declaration:
    shape = _sized(shape)

    def apply(argument: str, position: int, constants: Mapping[str, Any]) -> Tensor:
        builder, label = current().builder, name or argument
        if not isinstance(name, str):
            raise refusal(f"the name of {argument} must be a string, not {name!r}")
        is_shape = _are_integers(shape) and are_sizes(*shape)
        is_shape = is_shape and (role not in ("const", "captured") or not is_dynamic(*shape))
        if not (role in _ROLES and isinstance(dtype, DType) and is_shape):
            raise refusal(f"{argument} needs a role among {_ROLES}, a type and a shape")
        buffer = builder.param(label, role, dtype, shape)
        if builder.params[-1].is_constant:
            if label in constants:
                given = checked_array(builder.params[-1], constants[label])
                builder.constants[label] = given.astype(dtype.numpy, order="C")
            elif values is not None:
                builder.constants[label] = _listed(values, dtype).reshape(shape)
            elif role == "captured":
                raise InputError(
                    f"the text names the constant {label!r}; pass constants=program.constants"
                )
        return Tensor(buffer)

    return _Declaration(apply)


def _listed(values: Any, dtype: DType) -> Array:
    """A constant's literal values. Their types are checked, since NumPy would convert any."""
    kinds = (int, float) if dtype.is_float else (int,) if dtype.is_integer else (bool,)
    if not all(type(n) in kinds for n in np.array(values, object).flat):
        raise TypeError(f"these are not values of {dtype}")
    return np.array(values, dtype.numpy)


def _fixed_argument(name: str, text: str) -> _Declaration:
    """`op.fixed`: an argument that is not a tensor, and whose value was compiled into the body."""
    if not (isinstance(name, str) and isinstance(text, str)):
        raise TypeError("op.fixed takes a name and the text of a value, both as strings")
    return _Declaration(lambda _, at, __: current().builder.fixed.append(Fixed(name, at, text)))


def _window(base: Shape, starts: tuple[Any, ...], axes: tuple[Any, ...], shape: Shape) -> Window:
    base, shape = _sized(base), _sized(shape)
    is_listed = isinstance(starts, tuple) and isinstance(axes, tuple)
    if not (is_listed and _are_integers(base, shape, *(a for a in axes if a is not None))):
        raise TypeError("a window's shapes and axes are tuples of plain integers")
    moves = [REPEAT if axis is None else Axis(*axis) for axis in axes]
    return Window.make(tuple(base), [as_index(start) for start in starts], moves, tuple(shape))


def _panel(
    group: int,
    lanes: int,
    flagged: bool = False,
    summed: int = 0,
    spare: int = 0,
    halved: bool = False,
) -> Panel:
    if not all(type(n) is int and n > 0 and n & (n - 1) == 0 for n in (group, lanes)):
        raise TypeError("a panel's group and lanes are powers of two")
    if flagged is not False and (flagged is not True or group * lanes < 4):
        raise TypeError("flagged is True or False, and True needs group * lanes to be at least 4")
    if not all(type(n) is int and n >= 0 for n in (summed, spare)):
        raise TypeError("a panel's summed and spare are counts")
    if halved is not False and (halved is not True or group > 1 or flagged or summed or spare):
        raise TypeError("halved is True or False, and True needs a plain panel whose group is 1")
    return Panel(group, lanes, flagged, summed, spare, halved)


def _parallel(
    *spaces: Any, cores: int | None = None, workers: int | None = None, grid: Any = None
) -> Parallel:
    if any(n is not None and (type(n) is not int or n < 1) for n in (cores, workers)):
        raise TypeError("cores and workers are positive integers")
    if grid is not None and not _are_integers(grid):
        raise TypeError("a grid is three integers")
    return Parallel(
        parallel(*spaces).spaces, cores=cores, workers=workers, grid=grid and Grid(*grid)
    )


def _check_scaling(operands: list[Value]) -> None:
    """Checks a constant multiplier and shift, as `ag.rescale` does. The op itself does not."""
    for operand, (low, high, what) in zip(operands[1:], SCALING_LIMITS, strict=False):
        if (known := constant_of(operand)) is not None and not low <= known <= high:
            raise refusal(f"{what} must be from {low} to {high}, not {known}")


def _has_strict_integers(attr: Any) -> bool:
    """False for a bool, and for a tuple that holds one or a float, string or None. Comparing values
    would not find these, since `True == 1.0 == 1`."""
    if type(attr) is tuple:
        return all(
            _has_strict_integers(part) and not isinstance(part, float | str | None) for part in attr
        )
    return not isinstance(attr, bool)


def _emit(name: OpName, /, *operands: Any, **attrs: Any) -> Any:
    builder, values = current().builder, []
    for operand in operands:
        if isinstance(operand, Tensor):
            attrs.setdefault("window", operand.window)
            values.append(operand.buffer)
        elif isinstance(operand, Tile | Accumulator):
            values.append(operand.value)
        else:
            raise refusal(f"an operand of {name} must be the result of another op")
    if name == "rescale":
        _check_scaling(values)
    if name == "index" and "value" in attrs:
        attrs["value"] = as_index(attrs["value"])
    kinds = {key: Attrs.__annotations__[key] for key in OPS[name].attributes}
    if name == "barrier":
        kinds["workers"] = bool  # On a loop it is a count.
    for key, attr in attrs.items():
        # The builder drops False attributes and a store's `phase=0`, so it would not refuse them.
        is_valid_phase = key != "phase" or isinstance(attr, AccPhase | StorePhase | None)
        is_valid = kinds.get(key) in _NON_INTEGER_TYPES or _has_strict_integers(attr)
        if key not in kinds or not (is_valid_phase and is_valid):
            raise refusal(f"{name} does not take {key}={attr!r}")
    attrs = {key: as_index(x) if kinds.get(key) is Index else _sized(x) for key, x in attrs.items()}
    for result in builder.append(name, *values, **attrs).results:
        if result.type.kind == "acc":
            return Accumulator(result, Extent(result.shape))
        return Tensor(result) if result.type.kind == "buffer" else Tile(result)
    return LoopIndex(Index.of(attrs["binds"])) if "binds" in attrs else None


_OP = SimpleNamespace(
    tensor=_tensor,
    fixed=_fixed_argument,
    dim=_Dimension,
    symbol=_symbol,
    window=_window,
    panel=_panel,
    parallel=_parallel,
    **{name: partial(Region, name) for name in REGIONS},
    **{name: partial(_emit, name) for name, spec in OPS.items() if spec.kind != "control"},
)
_NAMES: dict[str, Any] = {
    "op": _OP,
    "ag": SimpleNamespace(AccPhase=AccPhase, StorePhase=StorePhase),
    "range": range,
    "min": min,
    "max": max,
    "float": float,
    **BY_NAME,
}
