"""Chrome's trace format, which Perfetto opens: a process per core, and a track per queue."""

from __future__ import annotations

import json
from typing import Any

from augend.backends.npu.estimate.clocks import QueueTimes
from augend.check.npu.instructions import AtOffset, Move, Product, Vector, Work


def _label(work: Work) -> str:
    if isinstance(work, AtOffset):
        return f"{_label(work.plain)} at an offset"
    if isinstance(work, Move):
        return f"{work.source.buffer.memory.space} to {work.target.buffer.memory.space}"
    if isinstance(work, Product):
        return work.instruction.name
    if not isinstance(work, Vector):
        return work.op.name
    names = (str(function.attrs.get("fn", function.name)) for function in work.functions)
    return ", ".join(dict.fromkeys(names)) or "copy"


def _numbered(name: str, number: int, count: int) -> str:
    """With leading zeros, since viewers sort by name."""
    return f"{name} {number:0{len(str(count - 1))}}"


def chrome_trace(times: QueueTimes) -> str:
    target, fabric = times.target, times.target.fabric
    microseconds = 1e6 / fabric.timing.hertz
    queues = [(queue, unit) for queue in fabric.lanes for unit in range(queue.units)]
    names: dict[tuple[int, int], str] = {}
    events: list[dict[str, Any]] = []
    for core, worker, (work, start, end) in times.spans():
        track = 1 + (core * fabric.workers + worker) * len(queues) + queues.index(work.queue)
        owner = _numbered(fabric.names[1], worker, fabric.workers) + " "
        names[core + 1, track] = owner * fabric.has_workers + str(work.queue)
        details = {
            "source": str(work.op.location),
            "shape": (work.plain if isinstance(work, AtOffset) else work).target.window.shape,
            "cycles": round(end - start),
        }
        # Whole nanoseconds, so that no viewer's rounding makes neighbours overlap.
        first, last = (round(cycles * microseconds, 3) for cycles in (start, end))
        timing = {"ts": first, "dur": round(last - first, 3), "pid": core + 1, "tid": track}
        events.append({"name": _label(work), "ph": "X", **timing, "args": details})
    for (process, track), name in names.items():
        where = {"ph": "M", "pid": process, "tid": track}
        core_name = _numbered(fabric.names[0], process - 1, fabric.cores)
        events.append({"name": "process_name", **where, "args": {"name": core_name}})
        events.append({"name": "thread_name", **where, "args": {"name": name}})
    about = {"target": target.name, "times": "estimated by a simulator, not measured"}
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ns", "otherData": about})
