"""Einsum and Det."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from itertools import combinations
from math import prod
from typing import Any, NamedTuple

from augend.errors import UnsupportedError
from augend.frontends.data_movement import looked_up, positions
from augend.frontends.importing import Operand, filled
from augend.frontends.names import quoted
from augend.frontends.onnx.graph import Node, Operator
from augend.frontends.onnx.operators.products import mat_mul
from augend.frontends.onnx.operators.reductions import place_of_extreme, summed
from augend.frontends.shapes import shown
from augend.ir.requirements import agree
from augend.ir.sizes import typical
from augend.lang.arithmetic import cast, where, widened
from augend.lang.products import matmul
from augend.lang.trace import current
from augend.numerics.dtypes import i32, i64

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")
_MOST_OPERANDS, _LARGEST_MATRIX = 64, 128
Label = str | int
"""A letter, or the place of an axis in the ellipsis, counted from its end."""


class _Term(NamedTuple):
    array: Any
    labels: list[Label]

    def arranged(self, *groups: Sequence[Label]) -> Any:
        """With one axis for each group of labels, which has one element if it has none of them."""
        places = [[self.labels.index(n) for n in group if n in self.labels] for group in groups]
        sizes = [prod(self.array.shape[place] for place in group) for group in places]
        return self.array.transpose([place for group in places for place in group]).reshape(sizes)


def _labels(term: str, rank: int) -> list[Label]:
    before, dots, after = term.partition("...")
    return [*before, *(range(len(before + after) - rank, 0) if dots else ()), *after]


def _parsed(node: Node, operands: Sequence[Operand]) -> tuple[list[list[Label]], list[Label]]:
    """The labels of each operand, and those of the result."""
    equation = node.attributes["equation"].replace(" ", "")
    left, arrow, right = equation.partition("->")
    terms, problem = left.split(","), f"its equation {quoted(equation)} does not suit its inputs"
    node.need(len(terms) == len(operands) and all(map(_TERM.fullmatch, (*terms, right))), problem)
    labels = [_labels(term, x.ndim) for term, x in zip(terms, operands, strict=True)]
    node.need([len(own) for own in labels] == [x.ndim for x in operands], problem)
    known = {label for own in labels for label in own}
    if not arrow:
        right = "..." + "".join(sorted(n for n in left if n.isalpha() and left.count(n) == 1))
    dotted = sum(isinstance(label, int) for label in known)
    result = _labels(right, dotted + len(right.replace("...", "")))
    node.need(known.issuperset(result) and len(set(result)) == len(result), problem)
    return labels, result


def _distinct(x: Operand, labels: Sequence[Label], sizes: dict[Label, int]) -> _Term:
    """Without the axes that broadcast, and along the diagonal of those that share a label."""
    kept = [n for n, size in zip(labels, x.shape, strict=True) if size != 1 or sizes[n] == 1]
    array, own = x.array.reshape([sizes[n] for n in kept]), list(dict.fromkeys(kept))
    if own != kept:
        ramps = [positions(len(own), own.index(n), sizes[n]) for n in kept]
        array = looked_up(array, ramps).reshape([sizes[n] for n in own])
    return _Term(array, own)


def _reduced(node: Node, term: _Term, needed: Collection[Label]) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    if not axes:
        return term
    total = summed(node, term.array, axes)
    shape = [n for axis, n in enumerate(total.shape) if axis not in axes]
    return _Term(total.reshape(shape), [label for label in term.labels if label in needed])


def _product(
    node: Node, a: _Term, b: _Term, needed: Collection[Label], sizes: dict[Label, int]
) -> _Term:
    a, b = _reduced(node, a, {*needed, *b.labels}), _reduced(node, b, {*needed, *a.labels})
    batch, inner = ([n for n in a.labels if n in b.labels and (n in needed) == k] for k in (1, 0))
    rows, columns = ([n for n in x.labels if n not in (*batch, *inner)] for x in (a, b))
    labels = [*batch, *rows, *columns]
    shape = node.checked_shape([sizes[label] for label in labels], "a partial result")
    stack = [[label] for label in batch]
    left, right = a.arranged(*stack, rows, inner), b.arranged(*stack, inner, columns)
    if not inner:
        y = (widened(left) if left.dtype.is_float else cast(left, i64)) * right
    elif left.dtype.is_float or max(left.dtype.bits, right.dtype.bits) <= 16:
        y = matmul(left, right, name=node.layer)
    else:
        y = mat_mul(node, Operand(left), Operand(right))
    return _Term(y.reshape(shape), labels)


@Operator("Einsum", "multiplies")
def einsum(node: Node, *operands: Operand) -> Any:
    """Multiplies two operands at a time: those whose product is smallest beside themselves."""
    if len(operands) > _MOST_OPERANDS:
        raise UnsupportedError(f"{node.label}: it has over {_MOST_OPERANDS} operands; split it")
    (labels, result), sizes = _parsed(node, operands), dict[Label, int]()
    for x, own in zip(operands, labels, strict=True):
        for label, size in zip(own, x.shape, strict=True):
            sizes[label] = size if sizes.get(label, 1) == 1 else sizes[label]
            problem = f"an axis of shape {shown(x.shape)} should have {sizes[label]} elements"
            node.need(size == 1 or agree(size, sizes[label]), problem)
    terms = {n: _distinct(x, labels[n], sizes) for n, x in enumerate(operands)}

    def needed_after(pair: tuple[int, int]) -> set[Label]:
        return set(result).union(*(term.labels for n, term in terms.items() if n not in pair))

    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        a, b = (set(terms[n].labels) for n in pair)
        groups = (a | b) & needed_after(pair), a, b, a | b
        made, *used, work = (prod(typical(sizes[n]) for n in group) for group in groups)
        return made - sum(used), work

    while len(terms) > 1:
        first, second = pair = min(combinations(terms, 2), key=cost)
        terms[first] = _product(node, terms[first], terms[second], needed_after(pair), sizes)
        del terms[second]
    return _reduced(node, terms[0], result).arranged(*([label] for label in result))


@Operator("Det")
def determinant(node: Node, x: Operand) -> Any:
    """Gaussian elimination with partial pivoting, of all the matrices at once."""
    node.need_rank(x, 2)
    node.need(agree(*x.shape[-2:]), f"shape {shown(x.shape)} has no square matrices")
    size, count = int(x.shape[-1]), prod(x.shape[:-2])
    if size > _LARGEST_MATRIX:
        raise UnsupportedError(
            f"{node.label}: its matrices have {size} rows, over the limit of {_LARGEST_MATRIX}; "
            "compute the determinant outside the model"
        )
    a = x.wide.reshape(count, size, size)
    result: Any = filled(1, a.dtype, (count, 1, 1))
    with current().at_full_width():
        for rows in range(size, 0, -1):
            chosen = cast(place_of_extreme(abs(a[..., :1]), "max", 1), i32)
            row = looked_up(a, [positions(3, 0, count), chosen, positions(1, 0, rows)])
            pivot = row[..., :1]
            result = result * where(chosen == 0, pivot, -pivot)
            if rows > 1:
                rest = where(positions(3, 1, rows - 1) + 1 == chosen, a[:, :1], a[:, 1:])
                a = rest[..., 1:] - rest[..., :1] / where(pivot == 0, 1.0, pivot) * row[..., 1:]
    return result.reshape(x.shape[:-2])
