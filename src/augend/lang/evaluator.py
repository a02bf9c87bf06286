"""Interprets a kernel's statements and their expressions, and inlines the helpers that it calls.

What is static is computed, and the rest emits IR.
"""

from __future__ import annotations

import ast
import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from augend.errors import AugendError
from augend.ir import ONE, ZERO, Builder, Index, Location, OpName
from augend.ir.index import Term, assume, combine, is_dimension
from augend.ir.inequalities import highest, lowest
from augend.ir.requirements import agree, at_most
from augend.ir.sizes import size_of
from augend.lang import habits
from augend.lang.arithmetic import symbolic
from augend.lang.arranging import gather, put
from augend.lang.control_flow import MOST_PARTS, Control
from augend.lang.loop_carried import Leave, LiveOut, Restart, RetryWithGuesses
from augend.lang.loop_indices import (
    LoopIndex,
    Parallel,
    as_index,
    as_kernel_value,
    as_loop_range,
    from_index,
    is_integer,
)
from augend.lang.runtime_integers import check_assertion, index_of
from augend.lang.scopes import Scope, leaves
from augend.lang.source import (
    MISSING,
    KernelDefinition,
    Reads,
    is_helper,
    syntax_of,
    written_through,
)
from augend.lang.trace import NeedsSymbol, Split, Trace, refusal
from augend.lang.values import Accumulator, Const, Out, Symbolic, Tile
from augend.numerics.block_scaled import BlockScaled
from augend.numerics.dtypes import boolean

DEEPEST_CALLS = 32
_LIST_CHANGES = ("append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort")
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod,
    ast.Pow: operator.pow, ast.LShift: operator.lshift, ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.MatMult: operator.matmul, ast.USub: operator.neg, ast.UAdd: operator.pos,
    ast.Invert: operator.invert, ast.Eq: operator.eq, ast.NotEq: operator.ne,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Is: operator.is_, ast.IsNot: operator.is_not,
    ast.In: lambda item, among: item in among, ast.NotIn: lambda item, among: item not in among,
}  # fmt: skip
_PASSED_ON = (
    AugendError,
    Split,
    NeedsSymbol,
    Leave,
    Restart,
    RetryWithGuesses,
    RecursionError,
    MemoryError,
)


class Region(NamedTuple):
    """A region op, such as `op.setup()`, which IR text opens with a `with` statement."""

    name: OpName


class Evaluator:
    def __init__(self, trace: Trace, live_out: LiveOut, reads: Reads) -> None:
        self.trace, self.builder, self.reads = trace, trace.builder, reads
        self.control = Control(trace, live_out)
        self.running: list[ast.AST] = []
        """The functions being interpreted, innermost last."""
        self.lists: dict[int, tuple[Any, ...]] = {}
        """A kernel's lists are tuples, but `x[[0, 1]]` must not be taken for `x[0, 1]`."""

    def locate(self, node: ast.expr | ast.stmt, scope: Scope) -> None:
        self.trace.locate(Location(scope.file, node.lineno, node.col_offset))

    def at(self, node: ast.expr | ast.stmt, scope: Scope, action: Callable[[], Any]) -> Any:
        """Does `action`, blaming `node` for whatever it raises or emits."""
        self.locate(node, scope)
        try:
            return as_kernel_value(action())
        except _PASSED_ON:
            raise
        except Exception as error:
            self.locate(node, scope)
            raise refusal(habits.explained(error)) from error

    def attribute(self, owner: Any, name: str) -> Any:
        if type(owner) in (list, tuple) and name in _LIST_CHANGES:
            raise refusal(
                f"a kernel's lists do not change, so they have no {name}; make a new one, as in "
                "parts = [*parts, part], or use a comprehension"
            )
        return self.reads.attribute(owner, name)

    def call(self, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if isinstance(function, KernelDefinition):
            return self.inline(function.function, arguments, keywords)
        if is_helper(function):
            return self.inline(function, arguments, keywords)
        result = habits.called(function, arguments, keywords)
        if function is tuple:
            return (*result,)  # A new one, which is not in `lists`.
        return self._listed(tuple(result)) if type(result) is list else result

    def _listed(self, items: tuple[Any, ...]) -> tuple[Any, ...]:
        self.lists[id(items)] = items
        return items

    def _key(self, node: ast.Subscript, scope: Scope) -> Any:
        key = self.evaluate(node.slice, scope)
        is_places = id(key) in self.lists and key and all(map(is_integer, key))
        return list(key) if is_places else key

    def inline(
        self, function: FunctionType, arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> Any:
        node = syntax_of(function)
        if node is None:
            raise refusal(
                f"the source of {function.__name__} cannot be found; define it in a file or a "
                "notebook, and load the file again after editing it"
            )
        bound = inspect.signature(function, follow_wrapped=False).bind(*arguments, **keywords)
        bound.apply_defaults()
        self.reads.definition(function)
        scope = Scope(
            function.__code__.co_filename,
            lambda name: self.reads.outer_name(function, name),
            dict(bound.arguments),
        )
        return self.run_function(node, scope)

    def closure(self, node: ast.Lambda | ast.FunctionDef, scope: Scope) -> Callable[..., Any]:
        spec, kind = node.args, inspect.Parameter
        plain = [*spec.posonlyargs, *spec.args]
        defaults = [None] * (len(plain) - len(spec.defaults)) + spec.defaults
        groups: list[tuple[Any, Sequence[Any], Sequence[Any]]] = [
            (kind.POSITIONAL_OR_KEYWORD, plain, defaults),
            (kind.VAR_POSITIONAL, [spec.vararg], [None]),
            (kind.KEYWORD_ONLY, spec.kwonlyargs, spec.kw_defaults),
            (kind.VAR_KEYWORD, [spec.kwarg], [None]),
        ]
        parameters = [
            kind(name.arg, how, default=self.evaluate(default, scope) if default else kind.empty)
            for how, names, values in groups
            for name, default in zip(names, values, strict=True)
            if name
        ]
        signature = inspect.Signature(parameters)

        def run(*arguments: Any, **keywords: Any) -> Any:
            bound = signature.bind(*arguments, **keywords)
            bound.apply_defaults()
            return self.run_function(node, scope.child(dict(bound.arguments)))

        return run

    def run_function(self, node: ast.Lambda | ast.FunctionDef, scope: Scope) -> Any:
        callers, location = self.trace.call_sites, self.builder.location
        if len(callers) >= DEEPEST_CALLS:
            raise refusal(f"helpers call each other more than {DEEPEST_CALLS} deep; use a loop")
        self.trace.call_sites = (*callers, location)
        self.running.append(node)
        try:
            if isinstance(node, ast.Lambda):
                return self.evaluate(node.body, scope)
            self.run(node.body, scope, ast.Return)
        except Leave as leave:
            return leave.value
        finally:
            self.running.pop()
            self.trace.call_sites, self.builder.location = callers, location
        return None

    def run(self, statements: list[ast.stmt], scope: Scope, skip: type | None = None) -> None:
        """`skip` is the kind of statement that does no more than skip the rest of these."""
        for place, statement in enumerate(statements):
            if skip and isinstance(statement, ast.If) and _ends_in(statement.body, skip):
                guard = partial(self._guard, statement, statements[place + 1 :], scope, skip)
                if self.at(statement, scope, guard):
                    return
            else:
                self.at(statement, scope, partial(self.execute, statement, scope))

    def _guard(self, node: ast.If, rest: list[ast.stmt], scope: Scope, skip: type) -> bool:
        """Runs `if ...: continue`. If only a call decides that, the `rest` becomes its `else`."""
        test = self._test(node.test, scope)
        if is_open := _is_open(test):
            node = ast.copy_location(ast.If(node.test, node.body[:-1], node.orelse + rest), node)
        self._branch(node, test, scope, skip if is_open else None)
        return is_open

    def execute(self, node: ast.stmt, scope: Scope) -> None:
        match node:
            case ast.Expr():
                self.evaluate(node.value, scope)
            case ast.Assign():
                self._assign_all(node.targets, node.value, scope)
            case ast.AnnAssign():
                if node.value is not None:
                    self._assign_all([node.target], node.value, scope)
            case ast.AugAssign():
                old, operand = self.evaluate(node.target, scope), self.evaluate(node.value, scope)
                self.locate(node, scope)
                new = self.binary(node.op, old, operand)
                if isinstance(node.target, ast.Name) and isinstance(old, Out):
                    old[...] = new  # As in NumPy, `view += x` writes through the view.
                else:
                    self.assign(node.target, new, scope)
            case ast.If():
                self._branch(node, self._test(node.test, scope), scope)
            case ast.For() if not node.orelse:
                self._loop(node, scope)
            case ast.While() if not node.orelse:
                self._while(node, scope)
            case ast.With(items=[ast.withitem(optional_vars=None) as item]):
                if not isinstance(region := self.evaluate(item.context_expr, scope), Region):
                    raise refusal("a kernel cannot use `with`; do that outside it")
                self.locate(node, scope)
                self.builder.region(region.name, lambda: self.run(node.body, scope))
            case ast.FunctionDef() if not node.decorator_list:
                scope.variables[node.name] = self.closure(node, scope)
            case ast.Return():
                raise Leave("return", node.value and self.evaluate(node.value, scope))
            case ast.Break() | ast.Continue():
                raise Leave(type(node).__name__.lower())
            case ast.Assert():
                self._assert(node, scope)
            case ast.Raise(exc=ast.expr() as error):
                exception = self.evaluate(error, scope)
                if not self._is_in_open_branch():
                    raise exception
                self.locate(node, scope)
                check_assertion(ZERO, str(exception))
            case ast.Pass():
                pass
            case _:
                raise refusal("a kernel cannot use this kind of statement; do that outside it")

    def _assign_all(self, targets: list[ast.expr], source: ast.expr, scope: Scope) -> None:
        outer = self.trace.assigning
        self.trace.assigning = targets[0].id if isinstance(targets[0], ast.Name) else outer
        try:
            value = self.evaluate(source, scope)
        finally:
            self.trace.assigning = outer
        for target in targets:
            self.assign(target, value, scope)

    def assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        match target:
            case ast.Name():
                scope.variables[target.id] = self._element_read(target, value)
            case ast.Tuple() | ast.List():
                items = self.at(target, scope, lambda: _unpack(target.elts, value))
                items = tuple(map(self._element_read, target.elts, items))
                for part, item in zip(target.elts, items, strict=True):
                    self.assign(part.value if isinstance(part, ast.Starred) else part, item, scope)
            case ast.Subscript():
                owner, key = self.evaluate(target.value, scope), self._key(target, scope)
                self.locate(target, scope)
                if not isinstance(owner, Symbolic | Accumulator):
                    raise refusal(
                        "only a view of an ag.Out can be written; a kernel's lists and NumPy "
                        "arrays do not change, so use ag.scratch(shape, dtype)"
                    )
                put(owner, key, value)
            case _:
                raise refusal("a kernel assigns only to variables and to views of an ag.Out")

    def _element_read(self, target: ast.expr, value: Any) -> Any:
        """As in NumPy, one element of an output is a value, which later stores leave alone."""
        if not isinstance(value, Out) or value.shape or not value.buffer.shape or self.trace.pinned:
            return value
        is_view = isinstance(target, ast.Name) and target.id in written_through(self.running[-1])
        return value if is_view else Tile(value.read())

    def _test(self, node: ast.expr, scope: Scope) -> Any:
        test = self.evaluate(node, scope)
        self.locate(node, scope)
        return from_index(test.index) if isinstance(test, LoopIndex) else test

    def _branch(self, node: ast.If, test: Any, scope: Scope, skip: type | None = None) -> None:
        if isinstance(test, LoopIndex):
            self.control.branch(node, scope, test.index, lambda arm: self.run(arm, scope, skip))
        else:
            self.run(node.body if test else node.orelse, scope)

    def _choice(self, node: ast.IfExp, scope: Scope) -> Any:
        """`a if test else b`, which is a branch if only a call decides the test."""
        if not _is_open(test := self._test(node.test, scope)):
            return self.evaluate(node.body if test else node.orelse, scope)
        name = ast.copy_location(ast.Name("this expression", ast.Store()), node)
        arms: list[list[ast.stmt]] = [
            [ast.copy_location(ast.Assign([name], arm), arm)] for arm in (node.body, node.orelse)
        ]
        own = scope.child({})
        self._branch(ast.If(node.test, *arms), test, own)
        self.locate(node, scope)
        return own.lookup(name.id)

    def _is_in_open_branch(self) -> bool:
        return any(condition.is_dynamic for condition in self.control.conditions)

    def _assert(self, node: ast.Assert, scope: Scope) -> None:
        """What is not known to hold, and cannot be required of the sizes, is tested as it runs."""
        test = self._test(node.test, scope)
        self.locate(node, scope)
        if isinstance(test, Symbolic) and not test.shape and test.dtype is boolean:
            test = from_index(index_of(test.read()))
        condition = test.index if _is_open(test) else Index(int(bool(test)))
        if _is_required(condition, self.builder):
            return
        reason = self.evaluate(node.msg, scope) if node.msg else ast.unparse(node.test)
        self.locate(node, scope)
        ends = (bound(condition, self.builder.ranges) for bound in (lowest, highest))
        if not any(ends) and not self._is_in_open_branch():
            raise refusal(f"this assertion fails: {reason}")
        check_assertion(condition, str(reason))

    def _loop(self, node: ast.For, scope: Scope) -> None:
        iterable = self.evaluate(node.iter, scope)
        self.locate(node, scope)

        def body(element: Any) -> None:
            self.assign(node.target, element, scope)
            with _catching("continue"):
                self.run(node.body, scope, ast.Continue)
            self.locate(node, scope)

        with _catching("break"):
            if isinstance(iterable, Parallel):
                self.control.parallel(node, scope, iterable, body)
            elif (space := as_loop_range(iterable)) is not None:
                self.control.sequential(node, scope, space, body)
            else:
                for element in iterable:
                    self.control.count_part()
                    body(element)

    def _while(self, node: ast.While, scope: Scope) -> None:
        with _catching("break"):
            for _ in range(MOST_PARTS):
                if not self.evaluate(node.test, scope):
                    return
                with _catching("continue"):
                    self.run(node.body, scope)
            self.locate(node, scope)
            raise refusal(f"`while` is unrolled, at most {MOST_PARTS} times; use `for` and range")

    def evaluate(self, node: ast.expr, scope: Scope) -> Any:
        def here(function: Callable[..., Any], *arguments: Any) -> Any:
            return self.at(node, scope, lambda: function(*arguments))

        def value(child: ast.expr | None) -> Any:
            return None if child is None else self.evaluate(child, scope)

        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return here(self._variable, node.id, scope)
            case ast.Tuple():
                return self._items(node.elts, scope)
            case ast.List():
                return self._listed(self._items(node.elts, scope))
            case ast.Slice():
                return slice(value(node.lower), value(node.upper), value(node.step))
            case ast.Attribute():
                return here(self.attribute, value(node.value), node.attr)
            case ast.Subscript():
                return here(_subscript, value(node.value), self._key(node, scope))
            case ast.BinOp():
                return here(self.binary, node.op, value(node.left), value(node.right))
            case ast.UnaryOp(op=ast.Not()):
                return here(_negation, value(node.operand))
            case ast.UnaryOp():
                return here(_OPERATORS[type(node.op)], value(node.operand))
            case ast.Compare():
                return here(self._comparison, node, value(node.left), 0, scope)
            case ast.BoolOp():
                return here(self._boolean, node, 0, scope)
            case ast.IfExp():
                return here(self._choice, node, scope)
            case ast.Call():
                return self._call(node, scope)
            case ast.Lambda():
                return self.closure(node, scope)
            case ast.ListComp() | ast.GeneratorExp():
                items = self._generate(node.elt, node.generators, scope.child({}))
                return self._listed(here(tuple, items))
            case ast.Dict() if None not in node.keys:
                return here(dict, zip(map(value, node.keys), map(value, node.values), strict=True))
            case ast.JoinedStr():
                return "".join(str(value(part)) for part in node.values)
            case ast.FormattedValue():
                return here(format, value(node.value), value(node.format_spec) or "")
        self.locate(node, scope)
        raise refusal("a kernel cannot use this kind of expression; compute it outside")

    def binary(self, kind: ast.operator, left: Any, right: Any) -> Any:
        return _applied(kind, left, right)

    def _variable(self, name: str, scope: Scope) -> Any:
        if (found := scope.lookup(name)) is MISSING:
            raise refusal(f"{name} is not defined here; assign it first, on every path")
        return found

    def _items(self, nodes: list[ast.expr], scope: Scope) -> tuple[Any, ...]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                many = self.evaluate(node.value, scope)
                items += self.at(node, scope, partial(tuple, many))
            else:
                items.append(self.evaluate(node, scope))
        return tuple(items)

    def _call(self, node: ast.Call, scope: Scope) -> Any:
        function, arguments = self.evaluate(node.func, scope), self._items(node.args, scope)
        pairs = [(keyword.arg, self.evaluate(keyword.value, scope)) for keyword in node.keywords]

        def call() -> Any:
            keywords: dict[str, Any] = {}
            for name, given in pairs:
                keywords |= given if name is None else {name: given}
            return self.call(function, arguments, keywords)

        return self.at(node, scope, call)

    def _comparison(self, node: ast.Compare, left: Any, step: int, scope: Scope) -> Any:
        right = self.evaluate(node.comparators[step], scope)
        self.locate(node, scope)
        sides = (tuple(map(as_kernel_value, x)) if type(x) is tuple else x for x in (left, right))
        is_identity = isinstance(node.ops[step], ast.Is | ast.IsNot)
        holds = _compared(node.ops[step], *((left, right) if is_identity else sides))
        if step + 1 == len(node.ops):
            return holds
        return self._short_circuit(
            holds, True, lambda: self._comparison(node, right, step + 1, scope)
        )

    def _boolean(self, node: ast.BoolOp, step: int, scope: Scope) -> Any:
        first = self.evaluate(node.values[step], scope)
        if step + 1 == len(node.values):
            return first
        is_and = isinstance(node.op, ast.And)
        return self._short_circuit(first, is_and, lambda: self._boolean(node, step + 1, scope))

    def _short_circuit(self, first: Any, is_and: bool, rest: Callable[[], Any]) -> Any:
        """Python's `and` or `or`. Two conditions on loop indices merge, without a loop split."""
        if isinstance(first, LoopIndex) and self._is_condition(first):
            emitted = len(self.builder.ops)
            try:
                with self.builder.within(assume(self.builder.ranges, first.index, is_and)):
                    second = rest()
                if len(self.builder.ops) == emitted and self._is_condition(second):
                    kind = "min" if is_and else "max"
                    return from_index(combine(kind, first.index, as_index(second)))
            except AugendError:
                pass  # It is raised again below if some iteration really gets this far.
        return rest() if bool(first) == is_and else first

    def _is_condition(self, value: Any) -> bool:
        if not isinstance(value, LoopIndex):
            return isinstance(value, int) and value in (0, 1)
        low, high = value.index.bounds(self.builder.ranges)
        return low >= 0 and high <= 1

    def _generate(
        self, item: ast.expr, loops: list[ast.comprehension], scope: Scope
    ) -> Iterator[Any]:
        if not loops:
            yield self.evaluate(item, scope)
            return
        for element in self.evaluate(loops[0].iter, scope):
            self.assign(loops[0].target, element, scope)
            if all(self.evaluate(test, scope) for test in loops[0].ifs):
                yield from self._generate(item, loops[1:], scope)


def _is_open(test: Any) -> bool:
    """Whether a condition is known only at run time."""
    return isinstance(test, LoopIndex) and test.index.is_dynamic


def _ends_in(statements: list[ast.stmt], kind: type) -> bool:
    return isinstance(statements[-1], kind) and getattr(statements[-1], "value", None) is None


def _is_required(test: Index, builder: Builder) -> bool:
    """Outside loops and branches, an assertion about dimensions is one that each call must meet."""
    if lowest(test, builder.ranges) > 0:
        return True
    if not builder.around and all(map(is_dimension, test.variables())):
        match test.constant, test.terms:
            case 0, ((Term("min", left, right), 1),):
                return _is_required(left, builder) and _is_required(right, builder)
            case 0, ((Term("==", left, right), 1),):
                return agree(size_of(left), size_of(right))
            case 0, ((Term("<", left, right), 1),):
                return at_most(size_of(left + 1), size_of(right))
            case 1, ((Term("<", left, right), -1),):
                return at_most(size_of(right), size_of(left))
    return False


def _compared(kind: ast.cmpop, left: Any, right: Any) -> Any:
    """Two shapes are equal under a condition, if only a call decides that."""
    are_alike = type(left) is type(right) is tuple and len(left) == len(right)
    if are_alike and isinstance(kind, ast.Eq | ast.NotEq):
        both = (*left, *right)
        if any(map(_is_open, both)) and all(map(is_integer, both)):
            tests = (as_index(a).equals(as_index(b)) for a, b in zip(left, right, strict=True))
            equal = from_index(reduce(partial(combine, "min"), tests))
            return equal if isinstance(kind, ast.Eq) else _negation(equal)
    return _applied(kind, left, right)


def _applied(kind: ast.operator | ast.cmpop, *sides: Any) -> Any:
    is_arithmetic = not isinstance(kind, ast.Is | ast.IsNot | ast.In | ast.NotIn)
    return _OPERATORS[type(kind)](*(habits.operands(*sides) if is_arithmetic else sides))


def _negation(value: Any) -> Any:
    if not isinstance(value, LoopIndex):
        return not value
    is_zero = value.index.equals(0)
    match value.index.terms:
        case ((atom, _),) if not isinstance(atom, str) and atom.kind in ("<", "=="):
            if value.index in (Index(0, {atom: 1}), Index(1, {atom: -1})):
                is_zero = ONE - value.index
    return from_index(is_zero)


def _subscript(owner: Any, key: Any) -> Any:
    varies = any(isinstance(leaf, Index) and not leaf.is_constant for leaf in leaves(key))
    parts = key if isinstance(key, tuple) else (key,)
    varies |= any(isinstance(part, Symbolic) for part in parts)
    if isinstance(owner, Const | BlockScaled) or (varies and isinstance(owner, np.ndarray)):
        owner = symbolic(owner)
    if isinstance(owner, Symbolic) and isinstance(key, Symbolic) and key.shape:
        return owner[key] if key.dtype is boolean else gather(owner, key)
    return owner[key]


@contextmanager
def _catching(keyword: str) -> Iterator[None]:
    try:
        yield
    except Leave as leave:
        if leave.keyword != keyword:
            raise


def _unpack(targets: list[ast.expr], value: Any) -> tuple[Any, ...]:
    items = tuple(value)
    star = next((i for i, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    if len(items) < len(targets) - 1 or (star is None and len(items) != len(targets)):
        raise ValueError(f"{len(items)} values cannot be unpacked into {len(targets)} variables")
    if star is None:
        return items
    end = len(items) - (len(targets) - star - 1)
    return (*items[:star], items[star:end], *items[end:])
