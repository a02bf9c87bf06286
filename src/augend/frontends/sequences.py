"""Sequences of tensors, and how they and tensors pass through the steps of a script."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from augend.errors import UnsupportedError
from augend.frontends.importing import Operand, drafted, importing
from augend.ir import Type, Value
from augend.ir.requirements import Update
from augend.lang.values import Tensor
from augend.numerics.dtypes import DType


class Form(NamedTuple):
    """The type of a tensor, or of a sequence's tensors. A size is None if it varies."""

    dtype: DType
    shape: tuple[int | None, ...] | None
    """None for a sequence that has never had a tensor."""
    is_sequence: bool = False

    def updated(self, update: Update) -> Form:
        shape = self.shape and tuple(None if n is None else update(n) for n in self.shape)
        return self._replace(shape=shape)


class Items:
    """A sequence, or an optional value as a sequence of at most one.

    Its tensors are `known` one by one while their positions are. Otherwise the script has a list,
    for which the `buffer` stands.
    """

    def __init__(
        self, form: Form, known: Sequence[Held] | None, buffer: Value | None = None
    ) -> None:
        self.form, self.known, self.buffer = form._replace(is_sequence=True), known, buffer
        self.dtype = form.dtype

    def drafted(self, update: Update) -> Items:
        known = self.known and [redrafted(x, update) for x in self.known]
        return Items(self.form.updated(update), known, self.buffer)


Held: TypeAlias = Operand | Items


def redrafted(x: Held, update: Update) -> Held:
    return x.drafted(update) if isinstance(x, Items) else drafted(x, update)


def listed(dtype: DType, known: Sequence[Held]) -> Items:
    return Items(Form(dtype, None), known)


def covering(first: Form, *others: Form) -> Form:
    """The form of a sequence that has tensors of all these."""
    shapes = [form.shape for form in (first, *others) if form.shape is not None]
    if len(set(map(len, shapes))) > 1:
        raise UnsupportedError(
            f"{importing().where}: a sequence whose positions are known only at run time has "
            "tensors of different ranks; export the model with one rank for them"
        )
    axes = zip(*shapes, strict=True)
    shape = tuple(sizes[0] if all(n == sizes[0] for n in sizes) else None for sizes in axes)
    return Form(first.dtype, shape if shapes else None, True)


def form_of(x: Held) -> Form:
    if isinstance(x, Operand):
        return Form(x.dtype, x.shape)
    return covering(x.form, *map(form_of, x.known or ()))


def passed(x: Held | None) -> Value | None:
    """What a step reads for it."""
    trace = importing()
    if not isinstance(x, Items):
        return None if x is None else trace.read(x)
    if x.known is None:
        return x.buffer
    if any(isinstance(each, Items) for each in x.known):
        raise UnsupportedError(
            f"{trace.where}: an optional sequence passes through a branch or a loop; export the "
            "model with a plain sequence"
        )
    buffer = Value(Type("buffer", x.dtype, ()))
    trace.cut("sequence", list(map(passed, x.known)), [buffer])
    return buffer


def opened(form: Form) -> tuple[Value, Held]:
    """A buffer that a step will fill, and its value. A tensor's sizes must all be known."""
    if form.is_sequence:
        buffer = Value(Type("buffer", form.dtype, ()))
        return buffer, Items(form, None, buffer)
    shape: Any = form.shape
    buffer = Value(Type("buffer", form.dtype, shape))
    return buffer, Operand(Tensor(buffer))


def received(form: Form, place: int, turn: Hashable = None) -> tuple[Value, Held]:
    """Like `opened`, and adds the steps that give a new dimension to each size that varies."""
    trace, shape = importing(), list(form.shape or ())
    if form.is_sequence:
        return opened(form)
    new = {axis: trace.new_size((turn, place, axis)) for axis, n in enumerate(shape) if n is None}
    sizes = tuple(new[axis][1] if axis in new else n for axis, n in enumerate(shape))
    buffer, x = opened(form._replace(shape=sizes))
    for axis, (name, size) in new.items():
        trace.bind(buffer, axis, name, size, f"the size of its value {place} along axis {axis}")
    return buffer, x


def stepped(
    kind: str, reads: Sequence[Value | None], forms: Sequence[Form], **data: Any
) -> list[Any]:
    """Adds a step to the script, and gives its results."""
    writes, turn = list[Value](), importing().turn(kind)
    importing().cut(kind, reads, writes, **data)
    results = [received(form, place, turn) for place, form in enumerate(forms)]
    writes += (buffer for buffer, _ in results)
    return [x for _, x in results]


def inserted(items: Items, x: Operand, position: Operand | None = None) -> Items:
    """At the end, or at a position that only the script will check."""
    if items.known is not None and position is None:
        return Items(items.form, [*items.known, x])
    reads = [passed(items), passed(x), passed(position)]
    result: Items = stepped("insert", reads, [covering(form_of(items), form_of(x))])[0]
    return result
