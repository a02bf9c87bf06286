"""Binds the caller's arrays to an NPU program, and launches it on the simulator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from augend import sim
from augend.backends.lowered import Lowered
from augend.check.engine import Verified
from augend.driver.compiled import signature, slots_of
from augend.driver.hosting import Run, run_stages
from augend.errors import CapacityError
from augend.graph.host_stages import Place
from augend.numerics.dtypes import Array
from augend.runtime import binding, memory
from augend.runtime.plan import Slot


def simulate(
    program: Verified, slots: Sequence[Slot], inputs: Sequence[Any], chip: sim.Device | None = None
) -> tuple[Array, ...]:
    """Returns the outputs. As in a call, a kernel's `Out` arrays are also written in place."""
    objects = binding.arrange(slots, inputs, None)
    given = binding.check(slots, objects)
    memory.require(sum(slot.nbytes for slot in slots), "the simulator's arrays")
    try:
        # The chip has its own copy of every array, as it would in its own memory.
        pairs = zip(given, slots, strict=False)
        arrays = [np.array(array, slot.dtype, order="C") for array, slot in pairs]
        arrays += [np.zeros(slot.shape, slot.dtype) for slot in slots[len(given) :]]
        chip = chip or sim.Device(program.target)
        sim.launch(program.function, program.target, arrays, chip, program.findings)
    except MemoryError:
        raise CapacityError("there is no memory to simulate this; use smaller shapes") from None
    for index, slot in enumerate(slots[: len(given)]):
        if slot.role == "out":
            np.copyto(given[index], arrays[index])
            passed = objects[index]
            arrays[index] = passed if isinstance(passed, np.ndarray) else given[index]
    return tuple(array for array, slot in zip(arrays, slots, strict=True) if slot.role != "in")


def chip_run(lowered: Lowered, chip: sim.Device | None = None) -> Run:
    """Simulates only the part of a program that its chip runs."""
    return partial(simulate, lowered.engine, slots_of(signature(lowered.source)), chip=chip)


def simulate_stages(
    lowered: Lowered,
    on_host: Mapping[Place, Run],
    slots: Sequence[Slot],
    inputs: Sequence[Any],
    chip: sim.Device | None = None,
) -> tuple[Array, ...]:
    assert lowered.staged is not None
    given = binding.check(slots, binding.arrange(slots, inputs, None))
    tensors = run_stages(lowered.staged, {**on_host, "chip": chip_run(lowered, chip)}, given)
    return tuple(tensors[param.value] for param in lowered.staged.whole.params if param.is_written)
