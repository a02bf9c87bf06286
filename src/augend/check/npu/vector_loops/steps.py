"""The steps of a vector loop, and the loop around which each is computed."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Generic, Literal, TypeAlias, TypeVar

from augend.check.npu.vector_loops.accesses import Access, Coordinate
from augend.ir import Op
from augend.numerics.dtypes import DType

T = TypeVar("T")

Kind: TypeAlias = Literal[
    "const", "index", "load", "lookup", "apply", "store",
    "carry", "update", "combine", "pad", "swap",
]  # fmt: skip


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    """One operation on whole vectors.

    | kind | operands | meaning |
    |---|---|---|
    | `const`, `index` | | `number`, or the value of the `op`, in every lane |
    | `load`, `store` | the value to store | moves the elements of `access` |
    | `lookup` | indices | the gather `op`, whose table is the operand that `access` names |
    | `apply` | those of `op` | an elementwise `op`. A check applies to the `active` lanes. |
    | `carry` | its first value | a variable that lasts through a loop |
    | `update` | a `carry`, a value | assigns to it |
    | `combine` | two | the function of the fold `op`, lane by lane |
    | `pad` | two | the first in the `active` lanes, and the second in the others |
    | `swap` | one | lane n gets lane `n ^ number` |

    In a masked loop, a store or a check also leaves out each lane that is not before the end of
    one of its `limits`. `variables` are the loop indices that it depends on.
    """

    kind: Kind
    dtype: DType
    operands: tuple[Step, ...] = ()
    op: Op | None = None
    access: Access | None = None
    active: tuple[bool, ...] = ()
    limits: tuple[Coordinate, ...] = ()
    number: float = 0
    variables: frozenset[str] = frozenset()
    serial: int = field(default_factory=count().__next__)
    """Steps are made op by op, for all the vectors of an iteration in turn."""


@dataclass(frozen=True, slots=True, eq=False)
class Loop(Generic[T]):
    """`name` counts from 0. A body may use what was computed before its loop."""

    name: str
    trips: int
    body: Nest[T]


Nest: TypeAlias = "Sequence[T | Loop[T]]"


def executions(nest: Nest[T], times: int = 1) -> Iterator[tuple[T, int]]:
    """Each step in the order of the text, with how often it runs."""
    for item in nest:
        if isinstance(item, Loop):
            body: Nest[T] = item.body
            yield from executions(body, times * item.trips)
        else:
            yield item, times


def total_trips(nest: Nest[T]) -> int:
    """The iterations of all its loops."""
    loops = (item for item in nest if isinstance(item, Loop))
    return sum(loop.trips * (1 + total_trips(loop.body)) for loop in loops)


def placed(effects: Nest[Step], hoists: int, given: frozenset[Step] = frozenset()) -> Nest[Step]:
    """Puts before each store, carry and update the steps that it needs.

    At most `hoists` invariants are kept through a loop, since each takes a register. The others
    are computed again, so one step may stand in several places, and a use means the latest.
    """
    nest: list[Step | Loop[Step]] = []
    ready = set(given)
    for item in effects:
        if isinstance(item, Step):
            nest += _closure([item], ready)
            given |= {item} if item.kind == "carry" else set()
            continue
        wanted = _invariants(item, given)
        inner = (len(_invariants(loop, given | set(wanted))) for loop in _loops(item.body))
        chosen = wanted[: max(hoists - max(inner, default=0), 0)]
        nest += _closure(chosen, ready)
        body = placed(item.body, hoists - len(chosen), given.union(chosen))
        nest.append(Loop(item.name, item.trips, body))
        ready = set(given)
    return tuple(nest)


def _closure(roots: Sequence[Step], ready: set[Step]) -> list[Step]:
    """The steps that `roots` need, operands first. It adds them to `ready`."""
    order: list[Step] = []
    pending = [(step, False) for step in reversed(roots)]
    while pending:
        step, is_finished = pending.pop()
        if is_finished:
            order.append(step)
        elif step not in ready:
            ready.add(step)
            pending += [(step, True), *((operand, False) for operand in step.operands[::-1])]
    return order


def _loops(nest: Nest[Step]) -> Iterable[Loop[Step]]:
    return (item for item in nest if isinstance(item, Loop))


def _names(loop: Loop[Step]) -> set[str]:
    return {loop.name}.union(*map(_names, _loops(loop.body)))


def _invariants(loop: Loop[Step], given: Container[Step]) -> list[Step]:
    """Those that a varying step uses. Constants come last, as they are the cheapest to repeat."""
    names, effects = _names(loop), [step for step, _ in executions(loop.body)]
    varying = (step for step in _closure(effects, set()) if not names.isdisjoint(step.variables))
    used = dict.fromkeys(operand for step in varying for operand in step.operands)
    found = (step for step in used if names.isdisjoint(step.variables) and step not in given)
    return sorted(found, key=lambda step: (step.kind == "const", not step.operands))
