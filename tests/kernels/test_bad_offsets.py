"""A write at a bad offset is an error, and leaves the tensor as it was."""

import numpy as np
import pytest
from support import assert_same

import augend as ag
from augend import sim
from kernels.bad_offset_cases import BAD, TABLE, each_head, launches

FAMILIES = ["ascend-a2", "trn2", "etsoc1"]
ERRORS = ag.InputError, ag.AccumulatorOverflowError


def in_place(program, *arguments):
    """`simulate` keeps a failed launch's outputs from its caller, so this launches by itself."""
    if not program.target.is_simulated:
        program(*arguments)
        return
    engine = program._compiled.lower().engine
    sim.launch(
        engine.function, engine.target, arguments, sim.Device(engine.target), engine.findings
    )


@pytest.mark.parametrize("target", ["cpu", *FAMILIES])
@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.slow] * (case != "gathered")) for case in BAD]
)
def test_nothing_is_written(case, target):
    kernel, ((arguments, expected), *bad) = launches(case)
    program = ag.compile(kernel, *arguments, target=target)
    in_place(program, *arguments)
    assert_same(arguments[-1], expected)
    for arguments, expected in bad:
        with pytest.raises(ERRORS):
            in_place(program, *arguments)
        assert_same(arguments[-1], expected)


@pytest.mark.parametrize("target", FAMILIES)
def test_only_the_bad_steps_of_a_loop_are_skipped(target):
    at, cache = np.int32([0, 2, 1, -1, 1, 0]), np.zeros((6, 2, 1024), np.float32)
    with pytest.raises(ag.InputError):
        in_place(ag.compile(each_head, TABLE, at, cache, target=target), TABLE, at, cache)
    assert (cache == (at[:, None] == np.arange(2))[..., None]).all()
