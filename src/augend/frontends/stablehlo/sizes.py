"""Dynamic shapes: the dimensions' names, JAX's arithmetic and assertions, and the dynamic ops."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from augend.errors import InputError, UnsupportedError
from augend.frontends.importing import Operand, of_sizes
from augend.frontends.names import listed, quoted, shortened
from augend.frontends.shapes import Declared
from augend.frontends.size_arithmetic import MOST_SIZES
from augend.frontends.stablehlo.module import Body, Node
from augend.ir import Index
from augend.ir.requirements import agree, at_most
from augend.ir.sizes import dimensions_of, is_dynamic, least
from augend.lang.arithmetic import where
from augend.lang.values import Symbolic

ASSERTION = "custom_call @shape_assertion"
DYNAMIC_WINDOW = "custom_call @stablehlo.dynamic_reduce_window"
_WINDOW = "window_dimensions", "window_strides", "base_dilations", "window_dilations", "padding"
STATIC_FORMS = {
    "dynamic_broadcast_in_dim": ("broadcast_in_dim", "shape"),
    "dynamic_conv": ("convolution", "padding"),
    "dynamic_gather": ("gather", "slice_sizes"),
    "dynamic_iota": ("iota", "shape"),
    "dynamic_pad": ("pad", "edge_padding_low", "edge_padding_high", "interior_padding"),
    "dynamic_reshape": ("reshape", "shape"),
    DYNAMIC_WINDOW: ("reduce_window", *_WINDOW),
}
"""The operation that each one is, once its last operands have become these attributes."""

_SPECIFICATION = re.compile(r"\.shape = \(([^=]*?),?\)(?=,(?:kw)?args|\. )")
_DIMENSION_OR_BRACKET = re.compile(r"[(),]|[^(),]+")
_LONGEST_REASON = 300

_QUOTIENT = "divide(a, b)"
_FLOOR_DIVIDE = (
    f"select(and(NE(sign(a), sign(b)), NE(remainder(a, b), 0)), subtract({_QUOTIENT}, 1), "
    f"{_QUOTIENT})"
)
_REST = "remainder(a, b)"
_MODULO = f"select(and(NE(LT({_REST}, 0), LT(b, 0)), NE({_REST}, 0)), add({_REST}, b), {_REST})"
_IDIOM_DEPTH = 5


class Traced(Operand):
    """A tensor, with the operation that made it and that one's operands."""

    def __init__(self, array: Symbolic, node: Node | None = None, *operands: Traced) -> None:
        super().__init__(array)
        self.operands = operands
        self.operation = node and node.attributes.get("comparison_direction", node.operation)


def named_dimensions(entry: Body) -> list[Declared]:
    """The inputs' shapes. Only the message of JAX's assertions has its names for the dimensions."""
    shapes = [x.dimensions for x in entry.arguments]
    assertion = next((node for node in entry.nodes if node.operation == ASSERTION), None)
    texts = _SPECIFICATION.findall(_message(assertion)) if assertion else []
    dynamic = [(place, shape) for place, shape in enumerate(shapes) if shape and None in shape]
    named = list(map(_split, texts))
    if list(map(len, named)) == [len(shape) for _, shape in dynamic]:
        for (place, shape), names in zip(dynamic, named, strict=True):
            pairs = zip(shape, names, strict=True)
            shapes[place] = tuple(shortened(name) if n is None else n for n, name in pairs)
    return shapes


def _message(assertion: Node) -> str:
    return str(assertion.attributes.get("error_message", ""))


def _split(shape: str) -> list[str]:
    """At the commas, except those in a formula such as `floordiv(n, 2)`."""
    names, depth = [""], 0
    for part in _DIMENSION_OR_BRACKET.findall(shape):
        depth += (part == "(") - (part == ")")
        if part == "," and not depth:
            names.append("")
        else:
            names[-1] += part
    return [name.strip() for name in names]


def is_as_jax_writes(call: Node) -> bool:
    """MLIR does not verify a custom call."""
    given = call.operands
    if call.operation == ASSERTION:
        are_integers = all(x.dimensions == () and not x.dtype.is_float for x in given)
        return bool(given) and are_integers and not call.results
    return (
        (len(given), len(call.results)) == (2 + len(_WINDOW), 1)
        and given[0].dtype is given[1].dtype is call.result.dtype
        and given[1].dimensions == ()
        and all(x.dtype.is_integer and len(x.shape) == len(x.dimensions or ()) for x in given[2:])
    )


def known(node: Node, x: Operand) -> list[int]:
    """The integers of an operand that decides a shape."""
    node.need(at_most(x.size, MOST_SIZES), f"it is given {x.size} sizes, which is too many")
    if x.sizes is None:
        raise UnsupportedError(
            f"{node.label}: it needs sizes that depend on data, or on arithmetic that Augend "
            "cannot follow, such as a division by a dimension; give the inputs fixed shapes"
        )
    return x.sizes


def static_form(node: Node, operands: Sequence[Traced]) -> tuple[Node, Sequence[Traced]]:
    if node.operation not in STATIC_FORMS:
        return node, operands
    operation, *names = STATIC_FORMS[node.operation]
    kept = len(operands) - len(names)
    given = {name: known(node, x) for name, x in zip(names, operands[kept:], strict=True)}
    static = replace(node, operation=operation, attributes={**node.attributes, **given})
    return static, operands[:kept]


def dimension_size(node: Node, x: Traced) -> Any:
    return of_sizes([x.shape[node.attributes["dimension"]]], (), node.result.dtype).array


def select(node: Node, test: Traced, chosen: Traced, other: Traced) -> Any:
    """JAX spells `//` and `%` with truncating operations, in which sizes would never cancel."""
    if not other.ndim and other.dtype.is_integer and other.operation in ("divide", "remainder"):
        a, b = other.operands
        parts = (_spelled(x, a, b, _IDIOM_DEPTH) for x in (test, chosen, other))
        idiom = f"select({', '.join(parts)})"
        if idiom in (_FLOOR_DIVIDE, _MODULO) and a.sizes and b.sizes:
            (size,), (divisor,) = a.sizes, b.sizes
            if (quotient := _floor_divided(size, divisor)) is not None:
                result = quotient if idiom == _FLOOR_DIVIDE else size - quotient * divisor
                return of_sizes([result], (), other.dtype).array
    return where(test.array, chosen.array, other.array)


def _spelled(x: Traced, a: Traced, b: Traced, depth: int) -> str:
    if x is a or x is b:
        return "a" if x is a else "b"
    if x.operation == "constant" and not x.ndim:
        return str(x.values)
    if not depth or len(x.operands) > 2:
        return "..."
    return f"{x.operation}({', '.join(_spelled(each, a, b, depth - 1) for each in x.operands)})"


def _floor_divided(size: int, divisor: int) -> int | None:
    if is_dynamic(divisor) or divisor < 1:
        # As in `jnp.roll`, the remainder may only count from the other end.
        rests = {quotient: size - quotient * divisor for quotient in (0, -1)}
        return next((q for q, n in rests.items() if least(n) >= 0 < least(divisor - n)), None)
    # JAX rounds up as `-(-n // 2)`. Only in the form `(n + 1) // 2` do such quotients merge.
    if all(factor < 0 for _, factor in Index.of(size).terms):
        return -((divisor - 1 - size) // divisor)
    return size // divisor


def assertion(node: Node, test: Traced, *shown: Traced) -> tuple[()]:
    """Narrows the dimensions until it holds, so that each call is checked before anything runs."""
    (truth,) = known(node, test)
    holds = truth == 1
    if is_dynamic(truth) and test.operation in ("EQ", "GE"):
        left, right = (known(node, x)[0] for x in test.operands)
        holds = agree(left, right) if test.operation == "EQ" else at_most(right, left)
    if holds:
        return ()
    reason = _message(node).partition(" Using the following")[0].strip()
    for place, x in enumerate(shown):
        reason = reason.replace(f"{{{place}}}", str(known(node, x)[0]))
    reason = shortened(reason.removesuffix("."), _LONGEST_REASON) or f"{node.label} fails"
    if not is_dynamic(truth):
        raise InputError(f"the shapes given do not suit the model ({reason}); choose others")
    names = listed([quoted(str(symbol.dim)) for symbol in dimensions_of([truth])])
    raise UnsupportedError(
        f"an assertion is no limit that Augend can put on the dimensions ({reason}); "
        f"give {names} a fixed size"
    )
