"""Branches and loops, for every format. What is decided at load is inlined."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from augend.errors import InputError, UnsupportedError
from augend.frontends.importing import Operand, check_size, importing
from augend.frontends.sequences import Form, Held, Items, form_of, passed, stepped
from augend.frontends.subgraphs import Body, Emit, Shared, common, traced
from augend.ir.sizes import is_dynamic, larger, least
from augend.numerics.dtypes import i64

Iteration = Callable[[Operand, list[Held], list[Held]], tuple[Operand | None, Sequence[Held]]]
"""From its number, the carried values and the shared ones, to the condition and carried values."""

_UNROLLED = {False: (8, 1000), True: (1024, 100_000)}
"""The most iterations and ops to unroll, by whether the target has no other way to run a loop."""


def known_number(x: Operand) -> int | None:
    """Its one number, if that is known at load."""
    return x.sizes[0] if x.sizes and not is_dynamic(*x.sizes) else None


def branch(which: Operand, branches: Sequence[Emit], values: list[Held]) -> Sequence[Held | None]:
    """The results of the branch that `which` picks, or of the last if it picks none."""
    trace, last = importing(), len(branches) - 1
    if (chosen := known_number(which)) is None:
        shared, bodies, errors = list(map(Shared, values)), list[Body](), list[InputError]()
        for emit in branches:
            try:
                bodies.append(traced(emit, (), shared))
            except InputError as error:  # These shapes do not suit it, so it fails if it is taken.
                errors.append(error)
                bodies.append(_failing(error, len(values)))
        if len(errors) == len(branches):
            raise errors[-1]
        columns = zip(*([(f, b) for f in b.forms if f] for b in bodies if b.forms), strict=True)
        if all(forms := [common(*options) for options in columns]):
            reads = [passed(which), *(x.passed(n, bodies) for n, x in enumerate(shared))]
            scripts = [body.script for body in bodies]
            return stepped("branch", reads, list(filter(None, forms)), scripts=scripts)
        # A tensor has one rank, so the model gets the branch that suits the rest of it.
        chosen = trace.guesses.setdefault(trace.site, last)
        advice = "its branches give different ranks, so give the inputs fixed shapes for the other"
        check_size(which, chosen, "its condition", advice)
    with trace.inside(chosen):
        return branches[chosen if 0 <= chosen < last else last](values)


def _failing(error: InputError, inputs: int) -> Body:
    step = {"kind": "fail", "message": str(error), "reads": [], "writes": 0}
    return Body({"inputs": inputs, "steps": [step], "outputs": []}, [], {}, lambda size: size)


def loop(
    count: Operand | None,
    going: Operand | None,
    carried: list[Held],
    values: list[Held],
    iterate: Iteration,
) -> tuple[Sequence[Held], int | None]:
    """Iterates up to `count` times while `going`. Gives the carried values, and the number of
    iterations if that follows from sizes. `values` are shared with the body."""
    if unrolled := _unrolled(count, going, carried, values, iterate):
        return unrolled
    trace, split, shared = importing(), 1 + len(carried), list(map(Shared, values))

    def emit(given: list[Held]) -> list[Held | None]:
        assert isinstance(given[0], Operand)
        truth, results = iterate(given[0], given[1:split], given[split:])
        return [None if _holds(truth) else truth, *results]

    def body_for(forms: list[Form]) -> Body:
        return traced(emit, [Form(i64, ()), *forms], shared)

    initial = list(map(form_of, carried))
    if _is_idle(count, going):
        with suppress(InputError):  # What it collects is empty, but has the body's shapes.
            initial = _after(initial, body_for(initial), keeps=True)
        pairs = zip(carried, initial, strict=True)
        return [Items(f, x.known, x.buffer) if isinstance(x, Items) else x for x, f in pairs], 0

    # A first value is often a 0 that broadcasts, so the first iteration may need its own body.
    first = last = body_for(initial)
    forms, wider = initial, _after(initial, first, keeps=False)
    while wider != forms:
        forms, last = wider, body_for(wider)
        wider = _after(forms, last, keeps=True)
    whole = [common((a, None), (b, None)) for a, b in zip(initial, forms, strict=True)]
    bodies = [last] if whole == forms else [first, last]

    is_counted = _holds(going) and not any(body.forms[0] for body in bodies)
    if is_counted and count is None:
        raise InputError(f"{trace.where}: its condition is always true, so it never ends")
    trips = larger(count.sizes[0], 0) if is_counted and count and count.sizes else None
    if trips is None or not least(trips):
        forms = [form or other for form, other in zip(whole, forms, strict=True)]
    reads = [passed(count), None if _holds(going) else passed(going), *map(passed, carried)]
    reads += (x.passed(split + place, bodies) for place, x in enumerate(shared))
    results = stepped(
        "loop",
        reads,
        forms,
        scripts=[body.script for body in bodies],
        counts=any(body.reads(0) for body in bodies),
        lists=[place for place, form in enumerate(forms) if form.is_sequence],
        must_run=None in whole,
    )
    return results, trips


def _holds(truth: Operand | None) -> bool:
    return truth is None or known_number(truth) == 1


def _is_idle(count: Operand | None, going: Operand | None, done: int = 0) -> bool:
    """Whether a loop is known to stop after `done` iterations."""
    limit = known_number(count) if count else None
    return (limit is not None and done >= limit) or (going and known_number(going)) == 0


def _after(forms: list[Form], body: Body, keeps: bool) -> list[Form]:
    """The carried values' forms after an iteration. If it `keeps`, they cover the old ones too."""
    after = []
    for old, new in zip(forms, filter(None, body.forms[1:]), strict=True):
        both = common((old, None), (new, body))
        if both != old and not keeps and not old.is_sequence:
            both = common((new, body))
        if both is None:
            raise UnsupportedError(
                f"{importing().where}: the rank of a value keeps changing from one iteration to "
                "the next; export the model with one rank for it"
            )
        after.append(both)
    return after


def _unrolled(
    count: Operand | None,
    going: Operand | None,
    carried: Sequence[Held],
    values: list[Held],
    iterate: Iteration,
) -> tuple[Sequence[Held], int] | None:
    """None unless it is short and all of it folds. The ops of a failed attempt are never used."""
    trace = importing()
    most, ops = _UNROLLED[trace.must_fix]
    cuts, ops = len(trace.cuts), ops + len(trace.builder.ops)
    if count and not _is_idle(count, None, most):
        return None
    if _is_idle(count, going):
        return None
    for done in itertools.count():
        if len(trace.cuts) == cuts and _is_idle(count, going, done):
            return carried, done
        if len(trace.cuts) > cuts or not _holds(going):
            break
        if done == most or len(trace.builder.ops) > ops:
            break
        with trace.inside(done):
            going, carried = iterate(Operand(np.array(done, np.int64)), list(carried), values)
    del trace.cuts[cuts:]
    return None
