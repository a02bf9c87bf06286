"""Right operands that lie as the matrix unit reads them, with each column's terms in words.

A tensor load can interleave plain rows itself, but it takes a request for each. Of 8-bit terms that
is a quarter of a line. Such an operand is a view, as [..., terms, columns], of a buffer that lies
as [..., words, columns, terms of a word].
"""

from __future__ import annotations

from augend.ir import ZERO, Builder, Function, Index, Op, Shape, Value, Values, Window
from augend.ir.expressions import NeedsCopy, Restrictor, producer, sources
from augend.ir.rewrite import Rewriter
from augend.ir.window import Axis
from augend.targets.paths import move_cost
from augend.targets.record import Instruction, Target


def gains_by_words(target: Target, unit: Instruction) -> bool:
    """Whether a line of words loads more quickly than the rows that make it."""
    load = move_cost(target, target.memory_for("vectors"), target.memory_for("right"))
    row = target.limits(unit)[2] * unit.b.itemsize
    return load.cycles(1, unit.depth * row) < load.cycles(unit.depth, row)


def has_whole_words(shape: Shape, depth: int) -> bool:
    return shape[-2] % depth == 0 and shape[-2] > depth and shape[-1] > 1


def word_order(shape: Shape, depth: int) -> Window:
    """The elements of a right operand as [..., words, columns, terms of a word]."""
    *stack, terms, columns = shape
    axes = [Axis(axis, 1) for axis in range(len(stack))]
    axes += Axis(len(stack), depth), Axis(len(stack) + 1, 1), Axis(len(stack), 1)
    return Window.make(shape, [ZERO] * len(shape), axes, (*stack, terms // depth, columns, depth))


def _last_two_swapped(shape: Shape) -> Window:
    last = len(shape) - 1
    return Window.whole(shape).transpose((*range(last - 1), last, last - 1))


def as_operand(builder: Builder, words: Value) -> Value:
    """The operand that a tile in `word_order` stands for."""
    *stack, count, columns, depth = words.shape
    by_terms = builder.view(words, _last_two_swapped(words.shape))
    return builder.view(by_terms, Window.whole((*stack, count * depth, columns)))


def words_of(builder: Builder, operand: Value) -> Value | None:
    """The tile from which `as_operand` has made this, if it has."""
    if (view := operand.made_by("view")) is None:
        return None
    (by_terms,), shape = view.operands, operand.shape
    is_split = len(by_terms.shape) == len(shape) + 1 and by_terms.shape[:-3] == shape[:-2]
    if not is_split or by_terms.shape[-1] != shape[-1] or view.window != Window.whole(shape):
        return None
    return Restrictor(builder).part(by_terms, _last_two_swapped(by_terms.shape))


def block_of_words(words: Value, block: Window) -> Window:
    """Where a block of the operand is in its `words`. It has to start and end at a word."""
    (*starts, top, left), depth = block.starts, words.shape[-1]
    *stack, terms, columns = block.shape
    shape = *stack, terms // depth, columns, depth
    return Window.block(words.shape, (*starts, Index.of(top) // depth, left, 0), shape)


class Parts(Restrictor):
    """It also takes blocks of operands that lie in words."""

    def compute(self, value: Value, window: Window) -> Value:
        if (words := words_of(self.builder, value)) is None:
            return super().compute(value, window)
        return as_operand(self.builder, self.part(words, block_of_words(words, window)))


class _Arrange(Rewriter):
    def __init__(self, function: Function, target: Target) -> None:
        super().__init__(function)
        self.target, self.constants = target, function.constant_values().keys()

    def rewrite(self, op: Op) -> Values:
        if op.name != "mma":
            return self.copy(op)
        total, a, b = self.mapped(op.operands)
        unit = self.target.instruction(op.attrs["instruction"])
        in_words = gains_by_words(self.target, unit) and has_whole_words(b.shape, unit.depth)
        a, b = self._arranged(a, 0), self._arranged(b, unit.depth if in_words else 0)
        return [self.builder.emit("mma", total, a, b, **op.attrs)]

    def _arranged(self, operand: Value, depth: int) -> Value:
        """In words of `depth` terms, or with none in dense rows."""
        if not self.constants >= sources(operand):
            return operand
        builder, parts, whole = self.builder, _ThroughCopies(self.builder), Window.whole
        try:
            tile = parts.part(
                operand, word_order(operand.shape, depth) if depth else whole(operand.shape)
            )
        except NeedsCopy:
            return operand
        if depth:
            return as_operand(builder, builder.emit("copy", tile))
        load = producer(operand).made_by("load") and tile.made_by("load")
        is_scattered = load and load.window.strided()[1][-1] not in (0, 1)
        return builder.emit("copy", tile) if is_scattered else operand


class _ThroughCopies(Restrictor):
    def compute(self, value: Value, window: Window) -> Value:
        copy = value.made_by("copy")
        return self.part(copy.operands[0], window) if copy else super().compute(value, window)


def arrange_constants(function: Function, target: Target) -> Function:
    """Copies constant operands into the order in which they load best, for `stage_copies` to hoist.
    Packing them is then a copy of whole vectors."""
    return _Arrange(function, target).run()
