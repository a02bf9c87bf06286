"""What the two cores of a logical NeuronCore must agree on: shared tensors, and their barriers.

NKI's barrier is on one tensor, so one of the program's becomes one for each tensor that needs it.
"""

from __future__ import annotations

from collections import defaultdict

from augend.check.npu.program import Program
from augend.ir import Op, Value


def is_spread(op: Op) -> bool:
    return op.attrs.get("cores", 1) > 1


def _has_barrier(op: Op) -> bool:
    return any(part.name == "barrier" for part in op.walk())


def barriers_before(program: Program) -> dict[Op, list[Value]]:
    """By outermost op, the tensors on which the cores meet before it.

    Only core 0 runs a loop or branch that holds a barrier, so the cores meet around the whole op.
    """
    tops = program.function.body.ops
    # Each access is the place of its outermost op, and whether it writes.
    accesses: dict[Value, list[tuple[int, bool]]] = defaultdict(list)
    for place, top in enumerate(tops):
        for work in program.work_in(top):
            for number, (buffer, _) in enumerate(work.operands):
                if buffer.is_shared and buffer.can_change:
                    accesses[buffer.value].append((place, number == 0))
    edges = [n + after for n, top in enumerate(tops) if _has_barrier(top) for after in (0, 1)]

    found: dict[Op, list[Value]] = defaultdict(list)
    for tensor, own in accesses.items():
        unordered: set[tuple[int, bool]] = set()
        for place, writes in own:
            rivals = (
                earlier
                for earlier, wrote in unordered
                if (wrote or writes) and (is_spread(tops[earlier]) or is_spread(tops[place]))
            )
            edge = max((edge for edge in edges if edge <= place), default=0)
            if any(earlier < edge for earlier in rivals):
                found[tops[edge]].append(tensor)
                unordered = {access for access in unordered if access[0] >= edge}
            unordered.add((place, writes))
    return found
