"""A model of the stack that a core's code needs, since AMD's compiler is not at hand to say.

Vectors are computed in the order of the text. Those that are live at once go to the stack if the
registers cannot hold them, and all of them do around a call.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from operator import itemgetter

from augend.check.errors import too_large
from augend.check.npu.core_code.loops import VectorCode, is_scalar, likeness, vector_code
from augend.check.npu.core_code.products import matrix_sums
from augend.check.npu.core_code.tally import CALL, LANES, REGISTER_BYTES
from augend.check.npu.core_code.transposes import STACK_BYTES, transpose_of
from augend.check.npu.instructions import Vector
from augend.check.npu.program import Program
from augend.check.npu.resources import used_bytes
from augend.check.npu.vector_loops.steps import Loop, Nest, Step
from augend.numerics.dtypes import boolean
from augend.numerics.integers import round_up

_RESERVED = 896
"""The bytes of stack that lie outside the record's capacity. It also has what a plan leaves."""
_FRAMES = 256
"""For the scalars and return addresses of the entry, a stage, a loop and a routine."""
_REGISTERS = 12 * REGISTER_BYTES
_ROUTINE = 2 * 4 * LANES
"""A routine may pass two vectors of words through memory."""

_NEEDS: dict[Hashable, int] = {}
_MOST_REMEMBERED = 4096


def _live(nest: Nest[Step], live: set[Step]) -> Iterator[tuple[Step, set[Step]]]:
    """Each step, from the last, with the others that outlast it. `live` has those that are used
    after the nest, and ends with those that are needed before it."""
    for item in reversed(nest):
        if isinstance(item, Loop):
            # What one trip takes from outside, the next needs too.
            list(_live(item.body, outer := set[Step]()))
            live |= outer
            yield from _live(item.body, set(live))
        else:
            live.discard(item)
            yield item, live
            live.update(item.operands)


def _spilled(code: VectorCode) -> int:
    def size(step: Step) -> int:
        is_vector = step not in code.immediates and step.dtype is not boolean
        return LANES * step.dtype.itemsize if is_vector else 4

    def at(step: Step, others: set[Step]) -> int:
        if code.tally(step)[CALL]:
            return sum(map(size, others)) + _ROUTINE
        return sum(map(size, {step, *step.operands, *others})) - _REGISTERS

    return max(0, *(at(*each) for each in _live(code.nest, set())))


def _needs(program: Program) -> Iterator[tuple[int, Vector]]:
    """The bytes of stack for each vector loop."""
    stores = (work for work in program.work.values() if isinstance(work, Vector))
    for work in (work for work in stores if work.target.window.size and not is_scalar(work)):
        if matrix_sums(work, program.target):
            continue
        if transpose_of(work):
            yield _FRAMES + STACK_BYTES, work
            continue
        if (nbytes := _NEEDS.get(key := likeness(work))) is None:
            if len(_NEEDS) >= _MOST_REMEMBERED:
                _NEEDS.clear()
            nbytes = _NEEDS[key] = round_up(_FRAMES + _spilled(vector_code(work)), REGISTER_BYTES)
        yield nbytes, work


def checked_stack(program: Program) -> int:
    """The bytes that the stack needs. Refuses a plan that does not leave them.

    All stages share one layout, so the deepest loop must fit beside the fullest stage.
    """
    target, memory = program.target, program.target.memory_for("vectors")
    nbytes, work = max(_needs(program), key=itemgetter(0), default=(_FRAMES, None))
    capacity, used = target.capacity_of(memory), used_bytes(program)[memory.physical]
    if work and capacity is not None and nbytes > (left := _RESERVED + capacity - used):
        raise too_large(
            work.op,
            f"this step needs about {nbytes} bytes of stack, but the plan leaves {left} in "
            f"{memory.physical}; use smaller blocks",
        )
    return nbytes
