"""StableHLO text, bytecode and portable artifacts to graph IR."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any

from augend.errors import InputError, UnsupportedError
from augend.frontends import control, limits
from augend.frontends.importing import Import, Operand, as_declared, importing
from augend.frontends.names import chosen, quoted, refuse_unsupported
from augend.frontends.regions import Regions
from augend.frontends.sequences import Held, inserted, listed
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
from augend.frontends.stablehlo.stacking import overwritten, slice_and_starts, sole_update
from augend.ir import Function, Location, Shape
from augend.ir.sizes import NeedsFixedSize
from augend.lang.capture import finish_graph
from augend.lang.specs import with_sizes
from augend.lang.trace import current
from augend.lang.values import Tensor
from augend.numerics.dtypes import i64
from augend.numerics.floats import FORMATS, is_narrow

_ULPS = {"sqrt": 0.5, "exponential": 1.5, "log": 1.5, "rsqrt": 1.5}
"""The largest error, in units in the last place."""
_OTHER_ULPS, _NARROW_ULPS = 3, 1
_CONTROL = ("while", "case", "if")
_WITHIN_ONE = ("logistic", "tanh")


def import_stablehlo(data: bytes, name: str, shapes: Given) -> Function | Regions:
    module = read_module(data)
    # First, so that nobody is asked for shapes of a model that cannot run.
    _check_support(module)
    declared = dict(zip(module.input_names, named_dimensions(module.entry), strict=True))
    stated = input_shapes(declared, shapes)
    return with_sizes(list(stated.values()), partial(_translated, module, name, shapes))


def _translated(
    module: Module, name: str, given: Given, shapes: Sequence[Shape]
) -> Function | Regions:
    stored = sum(len(node.data) for body in module.functions.values() for node in body.walk())
    with (trace := Import(name, stored, given.must_fix)).active():
        ports = zip(module.input_names, module.entry.arguments, shapes, strict=True)
        buffers = [trace.builder.param(key, "in", x.dtype, shape) for key, x, shape in ports]
        results = _Inliner(module).run(module.entry, [Traced(Tensor(x)) for x in buffers], {})
        # Its inner values have no names.
        outputs = {key: (key, x) for key, x in zip(module.output_names, results, strict=True)}
        named = dict(chosen(given.outputs or list(outputs), outputs))
        if trace.cuts:
            return trace.finish_regions(list(named.items()))
        return finish_graph(trace, {key: x.array for key, x in named.items()})


class _Inliner:
    def __init__(self, module: Module) -> None:
        self._functions = module.functions
        # A function's weights are stored once in a graph, however often it is called.
        self._constant = cache(lambda trace, node: _results(node))

    def run(
        self, body: Body, arguments: Sequence[Any], outer: Mapping[Declaration, Any]
    ) -> list[Traced]:
        trace, given = importing(), {**outer, **dict(zip(body.arguments, arguments, strict=True))}
        values = {key: _as_traced(x) for key, x in given.items()}
        for node in body.nodes:
            operands = [values[operand] for operand in node.operands]
            if node.callee is not None:
                with trace.inside(node):
                    results = self.run(self._functions[node.callee], operands, {})
            elif node.bodies:
                trace.at(node.label, node)
                shared = {x: values[x] for inner in node.bodies for x in inner.captured()}
                rule = self._loop if node.operation == "while" else self._branch
                results = list(map(_as_traced, rule(node, operands, shared)))
            else:
                results = _results(node, *operands) if operands else self._constant(trace, node)
            values.update(zip(node.results, results, strict=True))
        return [values[value] for value in body.returned]

    def _inner(self, body: Body, arguments: Sequence[Any], outer: Any) -> list[Traced]:
        importing().spend(len(body.nodes))
        return self.run(body, arguments, dict(outer))

    def _branch(
        self, node: Node, operands: list[Traced], shared: dict[Declaration, Traced]
    ) -> Sequence[Any]:
        def emit(body: Body, values: Sequence[Any]) -> list[Traced]:
            return self._inner(body, (), zip(shared, values, strict=True))

        bodies = node.bodies[::-1] if node.operation == "if" else node.bodies
        return control.branch(operands[0], [partial(emit, x) for x in bodies], [*shared.values()])

    def _loop(
        self, node: Node, operands: list[Traced], shared: dict[Declaration, Traced]
    ) -> Sequence[Any]:
        """What the body only hands on is shared with it, so that a weight stays a constant.

        So is an array that it only writes slices of, as `lax.scan` does. The slices and their
        starts are collected and written afterwards, or each iteration would copy the array.
        """
        test, body = node.bodies
        places = range(len(operands))
        updates = {n: x for n in places if (x := sole_update(self._functions, test, body, n))}
        still = [n for n in places if body.returned[n] is body.arguments[n] or n in updates]
        moving = [n for n in places if n not in still]

        def merged(carried: Sequence[Any], kept: Sequence[Any]) -> list[Any]:
            values = dict(zip(still + moving, [*kept, *carried], strict=False))
            return [values[n] for n in places]

        def iterate(_: Operand, carried: Sequence[Any], values: Sequence[Any]) -> Any:
            outer = dict(zip(shared, values[len(still) :], strict=True))
            results = self._inner(body, merged(carried, values[: len(still)]), outer)
            written = (x for n in updates for x in slice_and_starts(results[n]))
            lists = map(inserted, carried[len(moving) :], written)
            return self._inner(test, results, outer)[0], [*(results[n] for n in moving), *lists]

        with importing().inside(test):
            (going,) = self._inner(test, operands, shared)
        carried: list[Held] = [operands[n] for n in moving]
        carried += (listed(dtype, ()) for n in updates for dtype in (operands[n].dtype, i64))
        kept = [operands[n] for n in still]
        results, _ = control.loop(None, going, carried, [*kept, *shared.values()], iterate)
        final, lists = merged(results, kept), iter(results[len(moving) :])
        for n, update in updates.items():
            final[n] = overwritten(update, final[n], next(lists), next(lists))
        return final


def _as_traced(x: Operand) -> Traced:
    return x if isinstance(x, Traced) else Traced(x.array)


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
            (form, node.place) for node in function.walk() for form in _unsupported_forms(node)
        ]
    refuse_unsupported(found, "their places", "docs/models/stablehlo.md")
    if not module.entry.returned:
        raise InputError("the model returns nothing; export a function that has a result")


def _unsupported_forms(node: Node) -> Iterator[str]:
    has_rule = node.operation in SUPPORTED
    if not has_rule and node.callee is None and node.operation not in _CONTROL:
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
            nodes, stack = module.functions[name].walk(), (*callers, name)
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
