"""StableHLO text, bytecode and portable artifacts to graph IR."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any

from augend.errors import InputError, UnsupportedError
from augend.frontends import limits
from augend.frontends.importing import Import, as_declared
from augend.frontends.names import chosen, quoted, refuse_unsupported
from augend.frontends.shapes import Given, input_shapes
from augend.frontends.stablehlo.module import ELEMENT_TYPES, Body, Declaration, Module, Node
from augend.frontends.stablehlo.operations import (
    ELEMENTWISE,
    ON_TRACED,
    OPERATIONS,
    SUPPORTED,
    unsupported_form,
)
from augend.frontends.stablehlo.reader import read_module
from augend.frontends.stablehlo.sizes import Traced, named_dimensions, static_form
from augend.ir import Function, Location, Shape
from augend.ir.sizes import NeedsFixedSize
from augend.lang.capture import finish_graph
from augend.lang.specs import with_sizes
from augend.lang.trace import current
from augend.lang.values import Tensor
from augend.numerics.floats import FORMATS, is_narrow

_ULPS = {"sqrt": 0.5, "exponential": 1.5, "log": 1.5, "rsqrt": 1.5}
"""The largest error, in units in the last place."""
_OTHER_ULPS, _NARROW_ULPS = 3, 1
_WITHIN_ONE = ("logistic", "tanh")


def import_stablehlo(data: bytes, name: str, shapes: Given) -> Function:
    module = read_module(data)
    # First, so that nobody is asked for shapes of a model that cannot run.
    _check_support(module)
    declared = dict(zip(module.input_names, named_dimensions(module.entry), strict=True))
    stated = input_shapes(declared, shapes)
    return with_sizes(list(stated.values()), partial(_translated, module, name, shapes.outputs))


def _translated(
    module: Module, name: str, wanted: Sequence[str], shapes: Sequence[Shape]
) -> Function:
    stored = sum(len(node.data) for body in module.functions.values() for node in body.nodes)
    with Import(name, stored).active() as trace:
        ports = zip(module.input_names, module.entry.arguments, shapes, strict=True)
        buffers = [trace.builder.param(key, "in", x.dtype, shape) for key, x, shape in ports]
        results = _inlined(module, [Traced(Tensor(buffer)) for buffer in buffers])
        # Its inner values have no names.
        outputs = {key: (key, x.array) for key, x in zip(module.output_names, results, strict=True)}
        return finish_graph(trace, dict(chosen(wanted or list(outputs), outputs)))


def _inlined(module: Module, inputs: Sequence[Traced]) -> list[Traced]:
    # A function's weights are stored once, however often it is called.
    constant = cache(_results)

    def run(body: Body, arguments: Sequence[Traced]) -> list[Traced]:
        values = dict(zip(body.arguments, arguments, strict=True))
        for node in body.nodes:
            operands = [values[operand] for operand in node.operands]
            if node.callee is not None:
                results = run(module.functions[node.callee], operands)
            else:
                results = _results(node, *operands) if operands else constant(node)
            values.update(zip(node.results, results, strict=True))
        return [values[value] for value in body.returned]

    return run(module.entry, inputs)


def _results(node: Node, *operands: Traced) -> list[Traced]:
    """Runs an operation's rule, and holds what it gives to what the file declares."""
    current().pinned = Location(node=node.label)
    try:
        made, results = _applied(*static_form(node, operands)), []
    except NeedsFixedSize as error:
        raise UnsupportedError(f"{node.label}: {error}") from None
    for x, declared in zip(made if isinstance(made, tuple) else (made,), node.results, strict=True):
        if problem := limits.shape_problem(x.shape, least=0):
            raise node.error(f"its result {problem}")
        if declared.dimensions is not None:
            sizes = (*x.shape, *[1] * len(declared.dimensions))
            pairs = zip(declared.dimensions, sizes, strict=False)
            wanted = tuple(n if isinstance(n, int) else own for n, own in pairs)
            node.need_sizes(x.shape, wanted, "its result")
        results.append(Traced(as_declared(x, declared.dtype), node, *operands))
    return results


def _applied(node: Node, operands: Sequence[Traced]) -> Any:
    if node.operation in ELEMENTWISE:
        for shape, other in pairwise(x.shape for x in operands if x.ndim):
            node.need_sizes(other, shape, "an operand")
    if node.operation in ON_TRACED:
        return ON_TRACED[node.operation](node, *operands)
    return OPERATIONS[node.operation](node, *(x.array for x in operands))


def _check_support(module: Module) -> None:
    """Finds everything that cannot be imported, so that one error lists it all."""
    functions, found = _reachable(module)
    for name, argument in zip(module.input_names, module.entry.arguments, strict=True):
        for kind in _unsupported_kinds([argument], f"input {quoted(name)}"):
            found.append((f"input with {kind}", quoted(name)))
    for function in functions:
        found += [
            (form, node.place) for node in function.nodes for form in _unsupported_forms(node)
        ]
    refuse_unsupported(found, "their places", "docs/models/stablehlo.md")
    if not module.entry.returned:
        raise InputError("the model returns nothing; export a function that has a result")


def _unsupported_forms(node: Node) -> Iterator[str]:
    has_rule = node.operation in SUPPORTED
    if not has_rule and node.callee is None:
        yield node.operation
        return
    forms = _unsupported_kinds(node.operands + node.results, f"{node.label}: a tensor")
    if has_rule and not forms and (form := unsupported_form(node) or _unmet_accuracy(node)):
        forms = [form]
    yield from (f"{node.operation} with {form}" for form in forms)


def _unsupported_kinds(values: Iterable[Declaration], owner: str) -> list[str]:
    kinds = set()
    for value in values:
        if value.element not in ELEMENT_TYPES:
            kinds.add(f"type {value.element}")
        elif 0 in value.shape:
            kinds.add("an empty tensor")
        elif problem := limits.shape_problem(value.shape):
            raise InputError(f"{owner} {problem}; make it smaller")
    return sorted(kinds)


def _unmet_accuracy(node: Node) -> str | None:
    """`result_accuracy` sets tolerances for a function's error, of which any one will do."""
    asked = node.attributes.get("result_accuracy")
    if not asked or asked["mode"] != "TOLERANCE" or not node.results:
        return None
    dtype = node.result.dtype
    if not dtype.is_float:
        return None
    ulps = _NARROW_ULPS if is_narrow(dtype) else _ULPS.get(node.operation, _OTHER_ULPS)
    relative = max(asked["rtol"], asked["atol"] if node.operation in _WITHIN_ONE else 0)
    if max(asked["ulps"], relative / (2 * FORMATS[dtype].unit)) >= ulps:
        return None
    return f"a result_accuracy finer than {ulps} units in the last place"


def _reachable(module: Module) -> tuple[list[Body], list[tuple[str, str]]]:
    """The functions that run, and the calls that cannot be inlined, with their places."""
    sizes: dict[str, tuple[int, int]] = {}
    refused = []

    def measure(name: str, callers: tuple[str, ...]) -> tuple[int, int]:
        """How many operations a function has once it is inlined, and how deep its calls nest."""
        _check_size(0, len(callers))
        if name not in sizes:
            nodes, stack = module.functions[name].nodes, (*callers, name)
            operations, depth = len(nodes), 0
            for node in nodes:
                if node.callee is None:
                    continue
                if node.callee in stack:
                    refused.append((f"{node.operation} with recursion", node.place))
                elif node.callee in module.functions:
                    more, inner_depth = measure(node.callee, stack)
                    operations, depth = operations + more, max(depth, inner_depth + 1)
                else:
                    form = f"{node.operation} with a function that has no body"
                    refused.append((form, node.place))
            _check_size(operations, depth)
            sizes[name] = operations, depth
        return sizes[name]

    measure(module.entry_name, ())
    return [body for name, body in module.functions.items() if name in sizes], refused


def _check_size(operations: int, depth: int) -> None:
    if depth > limits.MAX_CALL_DEPTH:
        raise InputError(
            f"calls nest deeper than the limit of {limits.MAX_CALL_DEPTH}; flatten the model"
        )
    if operations > limits.MAX_LIST_LENGTH:
        raise InputError(
            f"with its calls inlined, the model is over the limit of {limits.MAX_LIST_LENGTH:,} "
            "operations; split it"
        )
