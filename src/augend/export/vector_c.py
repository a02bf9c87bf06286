"""A vector instruction as a C function: plain loops around scalar arithmetic."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from augend.check.npu.instructions import Operand, Vector
from augend.export.c_syntax import Scope, block, call, counting, index_text
from augend.export.scalar_c import Expression, applied, stored_type, to_stored, value_type
from augend.ir import ZERO, Index, Op, Value
from augend.ir.expressions import tree
from augend.numerics.orders import PARTIALS


class VectorFunction:
    """It takes a pointer for each operand, the `indices`, and the status if it `can_fail`.

    A pointer is to the first element of its window, unless a subclass has its own `offset`.
    """

    def __init__(self, work: Vector, checks: Sequence[Op]) -> None:
        self.work, self._checks = work, checks
        self._ops = tree(work.op.operands[1])
        self._sources = {value: f"from{n}" for n, value in enumerate(work.loads)}
        self.can_fail = any(op.attrs.get("check") for op in self._ops)
        self.indices: dict[tuple[str, Index], str] = {}
        """The name of each parameter that is computed from loop indices, by type and value."""

    def parameter(self, index: Index, type: str = "long") -> str:
        return self.indices.setdefault((type, index), f"index{len(self.indices)}")

    def offset(self, operand: Operand, at: Sequence[Index]) -> str:
        """From the pointer to an element. `at` ends with its place along each of the axes."""
        pairs = zip(reversed(at), reversed(operand.window.strided()[1]), strict=False)
        return index_text(sum((place * stride for place, stride in pairs), ZERO))

    def load(self, operand: Operand, element: str) -> str:
        return element

    def store(self, element: str, value: str) -> str:
        return f"{element} = {value};"

    @property
    def kind(self) -> str:
        if any(op.name == "fold" for op in self._ops):
            return "reduce"
        return "compute" if self.work.functions else "copy" if self._sources else "fill"

    def pointers(self) -> list[str]:
        return ["char *to", *(f"const char *{name}" for name in self._sources.values())]

    def lines(self) -> list[str]:
        """The text that follows the function's name."""
        body, parameters = self.body(), self.pointers()
        parameters += [f"{type} {name}" for (type, _), name in self.indices.items()]
        parameters += ["uint32_t *status"] * self.can_fail
        return block(f"({', '.join(parameters)})", body)

    def body(self) -> list[str]:
        target, value = self.work.target, self.work.op.operands[1]
        shape, strides = target.window.shape, target.window.strided()[1]
        at = [Index.of(f"n{axis}") if n > 1 else ZERO for axis, n in enumerate(shape)]
        expression, lines = self._expression(at), list[str]()
        for drain in (op for op in self._ops if op.name == "drain"):
            lines += self._sum(drain.operands[0], *[ZERO, ZERO, *at][-2:])
            expression.names[drain.result] = "total"
        stored = to_stored(expression.value(value), value.dtype)
        lines += [*expression.lines, self.store(self._element("to", target, at), stored)]
        # The checker has shown that the elements can be computed in any order. This one writes
        # the target's cache lines one after another, since ET-SoC-1's harts hold only eight.
        for axis in sorted(range(len(shape)), key=lambda axis: abs(strides[axis])):
            if shape[axis] > 1:
                lines = block(counting(f"n{axis}", 0, shape[axis]), lines)
        return lines

    def _element(self, pointer: str, operand: Operand, at: Sequence[Index]) -> str:
        type = "const " * (pointer != "to") + stored_type(operand.buffer.type.dtype)
        return f"(({type} *){pointer})[{self.offset(operand, at)}]"

    def _expression(self, at: Sequence[Index]) -> Expression:
        def element(load: Op, entry: str | None) -> str:
            operand = self.work.loads[load.result]
            place = at if entry is None else [Index.of(f"(long){entry}")]
            return self.load(operand, self._element(self._sources[load.result], operand, place))

        expression = Expression(element, self._checks)
        for op in (op for op in self._ops if op.name == "index"):
            expression.names[op.result] = self.parameter(op.index, value_type(op.result.dtype))
        return expression

    def _sum(self, total: Value, row: Index, column: Index) -> list[str]:
        """Statements that leave one element of an accumulator in `total`."""
        op, dtype, k = total.op, total.dtype, Index.of("k")
        assert op is not None
        if op.name == "acc":
            start = self._expression((row, column))
            name = start.value(op.operands[0])
            return [f"{value_type(dtype)} total;", *block("", [*start.lines, f"total = {name};"])]
        lines, terms = self._sum(op.operands[0], row, column), op.operands[1]
        fn, is_down = op.attrs.get("fn", "add"), bool(op.attrs.get("columns"))
        count, joined = terms.shape[not is_down], partial(applied, fn, dtype)
        expression = self._expression((k, column) if is_down else (row, k))
        term, loop = expression.value(terms), counting("k", 0, count)
        if is_down or fn != "add" or dtype.is_integer or not count:
            return lines + block(loop, [*expression.lines, f"total = {joined('total', term)};"])
        # Floats along a row join partial sums, which are then added by halves.
        own, kept = f"partials[k % {PARTIALS}]", min(count, PARTIALS)
        added = f"{own} = k < {PARTIALS} ? {term} : {joined(own, term)};"
        in_partials = [
            f"{value_type(dtype)} partials[{kept}];",
            *block(loop, [*expression.lines, added]),
            f"for (int half = {PARTIALS // 2}; half; half /= 2) {{",
            f"    for (int low = 0; low < half && low + half < {kept}; low++)",
            f"        partials[low] = {joined('partials[low]', 'partials[low + half]')};",
            "}",
            f"total = {joined('total', 'partials[0]')};",
        ]
        return lines + block("", in_partials)


class VectorFunctions:
    """Code memory is small, so equal functions are printed once."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, ...], str] = {}

    def call(self, function: VectorFunction, pointers: Sequence[str], scope: Scope) -> str:
        """`pointers` are the operands', and a variable `status` must be in scope."""
        lines = tuple(function.lines())
        name = self._names.setdefault(lines, f"{function.kind}_{len(self._names)}")
        indices = (scope.text(index) for _, index in function.indices)
        return call(name, *pointers, *indices, *["&status"] * function.can_fail)

    def definitions(self) -> Iterator[list[str]]:
        for (head, *rest), name in self._names.items():
            yield [f"__attribute__((noinline)) static void {name}{head}", *rest]
