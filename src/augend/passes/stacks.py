"""Lowers an `mma` of two stacks of matrices, which sums over the stack, to a loop of 2-D ones."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence, Set

from augend.analysis.chains import families
from augend.ir import Builder, Function, Index, Op, Shape, Span, Value, Values, Window
from augend.ir.rewrite import Rewriter, replace_ops


def layer(builder: Builder, stack: Value, place: Sequence[Index | int]) -> Value:
    """`stack[*place]`: the tile at an index along the leading axes."""
    shape = stack.shape[len(place) :]
    return builder.view(stack, Window.block(stack.shape, (*place, *[0] * len(shape)), shape))


def over_stack(
    builder: Builder, stack: Shape, start: Value, step: Callable[[Value, list[Index]], Value]
) -> Value:
    """Emits a loop nest over the shape `stack`, which carries a value through `step`."""

    def nest(value: Value, place: list[Index]) -> Value:
        if len(place) == len(stack):
            return step(value, place)
        name = builder.index_name("tap")
        span = Span.of(name, 0, stack[len(place)])
        return builder.loop([span], [value], lambda v: [nest(v[0], [*place, Index.of(span.name)])])[
            0
        ]

    return nest(start, [])


def _unstacked(old: Rewriter, op: Op) -> Values:
    builder, (start, a, b, *zeros) = old.builder, old.mapped(op.operands)

    def add(total: Value, place: list[Index]) -> Value:
        matrices = (layer(builder, stack, place) for stack in (a, b))
        return builder.emit("mma", total, *matrices, *zeros, **op.attrs)

    return [over_stack(builder, a.shape[:-2], start, add)]


def unstack_products(
    function: Function, names: Container[str] | None = None, kept: Set[Op] = frozenset()
) -> Function:
    """If `names` is given, only the products that add to those accumulators are lowered. Those that
    are `kept` never are."""
    ops = list(function.body.walk())
    products = {op for op in ops if op.name == "mma" and len(op.operands[1].shape) > 2} - kept
    if products and names is not None:
        family_of = families(function)
        starts = (op for op in ops if op.name == "acc" and op.attrs.get("name", "acc") in names)
        chosen = {value for op in starts for value in family_of[op.result]}
        products = {op for op in products if op.result in chosen}
    return replace_ops(function, products.__contains__, _unstacked, keep_accumulators=True)
