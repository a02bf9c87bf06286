"""Vector ops run on the packed unit, by the instructions that the estimate charged."""

import numpy as np
import pytest
from export.etsoc.cards import assert_runs_as_charged, needs_compilers
from export.etsoc.packed_cases import PACKED_CASES

import augend as ag

pytestmark = [needs_compilers, pytest.mark.slow]


@pytest.mark.parametrize("case", PACKED_CASES)
def test_they_give_numpys_bits_or_else_the_simulators(case, tmp_path):
    with np.errstate(all="ignore"):
        function, inputs, expected = PACKED_CASES[case]()
    program = ag.compile(function, *inputs, target="etsoc1")
    simulated = program.simulate(*inputs).outputs
    for actual, wanted in zip(simulated, expected or simulated, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)
    assert not assert_runs_as_charged(program, tmp_path, inputs, simulated)["scalar_loops"]


def test_a_scalar_loop_is_named_and_still_right(tmp_path):
    x = np.arange(60, dtype=np.int64).reshape(3, 20) ** 9
    program = ag.compile(lambda x: ag.sqrt(ag.cast(ag.max(x, 1), ag.f32)), x, target="etsoc1")
    charged = assert_runs_as_charged(program, tmp_path, [x], [np.sqrt(np.float32(x.max(1)))])
    assert ("fold max on i64", 60) in [(x["what"], x["elements"]) for x in charged["scalar_loops"]]
